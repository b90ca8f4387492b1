"""Time whole models inside pkc.torch.reproducible, beside stock PyTorch and its compilers."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import pkc
from pkc import info
from pkc.bench.command import HUGE_PAGES
from pkc.terminal import add_names, chosen, progress, table

CASES = ["embed", "prefill", "decode_1", "decode_8", "train"]
RECURRENT = ["mamba", "mamba2", "falcon_h1", "granitemoehybrid", "qwen3_5_text"]
VISION_AND_AUDIO = ["resnet", "resnet_train", "convnext", "mobilenet", "wav2vec2", "unet", "lstm"]
OWN_WAYS = ["unpatched", "patched", "compiled", "patched_compiled"]
WAYS = [*OWN_WAYS, "inductor", "onnxruntime"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add_names(parser, "--cases", [*CASES, "tiny", *RECURRENT, *VISION_AND_AUDIO], "the first five")
    add_names(parser, "--ways", WAYS, "all; the last two take minutes to prepare")
    add_names(parser, "--types", ["float32", "bfloat16"], "float32")
    parser.add_argument("--threads", type=int, nargs="+", metavar="N", help="(default: 1 and all)")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="(default: 7)")
    parser.add_argument("--no-onnx", action="store_true", help="leave out ONNX Runtime")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write a JSON report")


def _text(cells: list[dict[str, Any]]) -> str:
    ways = [way for way in WAYS if any(way in cell["ratios"] for cell in cells)]
    own = [way for way in ways if way in OWN_WAYS]
    speeds = [["case", "type", "threads", "stock ms", *ways]]
    for cell in cells:
        ratios = [f"{cell['ratios'][way]:.2f}" if way in cell["ratios"] else "" for way in ways]
        speeds.append(
            [cell["case"], cell["type"], str(cell["threads"]), f"{cell['seconds']['stock'] * 1e3:.0f}", *ratios]
        )
    for dtype in dict.fromkeys(cell["type"] for cell in cells):
        columns = [[cell["ratios"].get(way) for cell in cells if cell["type"] == dtype] for way in ways]
        means = [f"{statistics.geometric_mean(each):.2f}" if all(each) else "" for each in columns]
        speeds.append(["geometric mean", dtype, "", "", *means])
    costs = [["case", "type", *own, "seconds of recording"]]
    for cell in [cell for cell in cells if cell["threads"] == cells[0]["threads"]]:
        peaks, seconds = cell["peak_bytes"], cell["recording_seconds"].values()
        shares = [f"{peaks[way] / peaks['stock']:.2f}" if way in peaks else "" for way in own]
        costs.append([cell["case"], cell["type"], *shares, f"{max(seconds):.2f}" if seconds else ""])
    return f"Speed as a multiple of stock PyTorch's:\n{table(speeds)}\n\nPeak memory, likewise:\n{table(costs)}"


def run(options: argparse.Namespace) -> int:
    counts = list(dict.fromkeys(options.threads or [1, pkc.get_num_threads()]))
    if min(*counts, options.rounds) < 1:
        print("pkc: --threads and --rounds must be at least 1", file=sys.stderr)
        return 2
    ways = [way for way in chosen(options.ways, WAYS) if not (options.no_onnx and way == "onnxruntime")]
    cells = []
    for case, dtype in progress(
        list(itertools.product(chosen(options.cases, CASES), chosen(options.types, ["float32"]))), "models"
    ):
        # Huge pages are chosen as a process starts.
        task = json.dumps([case, dtype, counts, options.rounds, ways])
        command = [sys.executable, "-m", "pkc.bench.models", task]
        done = subprocess.run(command, env=os.environ | HUGE_PAGES, capture_output=True, text=True)
        if done.returncode:
            print(
                f"{done.stderr[-2000:]}\npkc: {case} failed; it needs pkc's `bench` extra and its models",
                file=sys.stderr,
            )
            return 2
        cells += json.loads(done.stdout.splitlines()[-1])
    print(_text(cells))
    if options.json:
        options.json.write_text(json.dumps({"format_version": 1, "machine": info.machine(), "cells": cells}, indent=1))
    return 0
