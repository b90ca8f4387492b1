"""Times pkc.llm beside a native llama.cpp, on the same GGUF files.

    tools/build_llama_cpp.sh FOLDER llama
    PYTHONPATH=tools python -m bench_llm FOLDER [--models 135m 1b] [--json docs/benchmarks/generation.json]

It needs a C++ compiler and sentencepiece, downloads SmolLM2-135M, and keeps 6 GB of files in FOLDER/gguf.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from check_gguf.peer import Peer

import pkc
from bench_llm import files, speculation
from pkc import info

HERE = Path(__file__).parent
MIXES = ["Q8_0", "Q4_0", "Q4_K_M"]
# For each work, the settings of llama.cpp that are tried. peer.cpp says what they mean.
WORKS = {"prompt": [0, 1], "decode": [0, 1], "decode_2048": [0, 1], "decode_8": [0, 1, 2, 3]}
ROUNDS = {"135m": 9, "1b": 3}  # short runs vary more
FIRST_PROMPT = "Once"


class Contender:
    """A process that stays loaded, and runs only while it is asked."""

    def __init__(self, *command: Any) -> None:
        self._process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def speed(self, work: str, threads: int, setting: int) -> float:
        print(work, threads, setting, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def close(self) -> None:
        self._process.stdin.close()
        self._process.wait()


def _file_of(maker: Peer, folder: Path, model: str, mix: str) -> Path:
    """A process of its own makes it, since a later child's peak memory would start at this one's."""
    child = multiprocessing.get_context("fork").Process(target=files.make, args=(maker, folder, model, mix))
    child.start()
    child.join()
    if child.exitcode:
        raise RuntimeError(f"could not make {model} in {mix}")
    return folder / f"{model}.{mix}.gguf"


def _first_token(command: list[Any], line: str) -> dict[str, float]:
    """The seconds until a new process has written something, and its peak memory once it has ended."""
    start = time.perf_counter()
    process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    process.stdin.write(line.encode())
    process.stdin.close()
    process.stdout.read(1)
    seconds = time.perf_counter() - start
    process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return {"seconds": seconds, "peak_bytes": usage.ru_maxrss * 1024}


def _start_of(path: Path, program: Path, threads: int) -> dict[str, Any]:
    """Both go on to decode 32 tokens, so that the peak has a recorded program and a cache in it."""
    own = [sys.executable, "-m", "pkc", "generate", path, FIRST_PROMPT, "--max-tokens=33", "--ignore-eos", "--seed=0"]
    theirs = _first_token([program, path], f"first {threads} 1\ndecode {threads} 1\n")
    return {"pkc": _first_token(own, ""), "llama.cpp": theirs}


def _race(own: Contender, peer: Contender, work: str, threads: int, rounds: int) -> dict[str, Any]:
    """llama.cpp's settings take turns for a third of the rounds, and then the best one takes turns with pkc."""
    trials = [(peer.speed(work, threads, each), each) for _ in range(rounds // 3) for each in WORKS[work]]
    _, setting = max(trials)
    pairs = [(own.speed(work, threads, 0), peer.speed(work, threads, setting)) for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    return {"work": work, "threads": threads, "setting": setting, "pkc": ours, "llama.cpp": theirs, "ratio": ratio}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="a folder from tools/build_llama_cpp.sh")
    parser.add_argument("--models", nargs="+", choices=files.MODELS, default=list(files.MODELS))
    parser.add_argument("--mixes", nargs="+", default=MIXES)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--threads", nargs="+", type=int, default=[pkc.get_num_threads(), 1])
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    build = options.build.resolve()
    source, folder, program = (build / "source").resolve(), build / "gguf", build / "bench_peer"
    folder.mkdir(exist_ok=True)
    maker = Peer(build, source, folder)
    subprocess.run(["c++", "-O2", HERE / "peer.cpp", *maker.flags, "-o", program], check=True)

    cells, starts = [], []
    for model, mix in itertools.product(options.models, options.mixes):
        path = _file_of(maker, folder, model, mix)
        name = {"model": model, "mix": mix}
        own, peer = Contender(sys.executable, "-m", "bench_llm.own", path), Contender(program, path)
        for work in options.works:
            own.speed(work, max(options.threads), 0)  # it records its programs, and fills its context
            for threads in dict.fromkeys(options.threads):
                cells.append(name | _race(own, peer, work, threads, ROUNDS[model]))
                print(cells[-1], flush=True)
        own.close()
        peer.close()
        starts.append(name | {"file_bytes": path.stat().st_size} | _start_of(path, program, max(options.threads)))
        print(starts[-1], flush=True)
    guesses = speculation.gains(_file_of(maker, folder, "135m", "Q8_0"), options.threads, ROUNDS["135m"])
    print(*guesses, sep="\n")
    if options.json:
        report = {"format_version": 1, "machine": info.machine(), "peer": source.parents[1].name, "starts": starts}
        options.json.write_text(json.dumps(report | {"speculation": guesses, "cells": cells}))


if __name__ == "__main__":
    main()
