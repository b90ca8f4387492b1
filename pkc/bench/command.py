"""Time each op beside a copy and every installed peer."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import itertools
import json
import multiprocessing
import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pkc
from pkc import info
from pkc.bench import earlier, ggml_peer, report
from pkc.bench.measure import PEERS, measure, peers_for
from pkc.bench.workloads import CORE, MODES, WORKLOADS, Cell, Shape
from pkc.contracts import FORMATS
from pkc.terminal import BACKENDS, add_names, chosen, progress, require

CPU_SHAPES = [(1, 64), (64, 1024), (8192, 10), (512, 50257)]
GPU_SHAPES = [(2**28 // width, width) for width in (4096, 32000, 50256, 50257, 128256, 262144)] + [
    (1, 64),
    (1, 128256),
    (32, 128256),
]
# pkc's and NumPy's large results get huge pages. Without these, the peers' time would mostly be page faults.
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# Where pkc reuses its output, a peer that has to allocate gets memory that malloc has kept.
KEPT_MEMORY = {"GLIBC_TUNABLES": f"glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**40}"}
HOLD_TO_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",  # which would return code compiled for AVX-512
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
CANNOT_BE_HELD = ["ggml", "onnxruntime", "xnnpack"]
SELECTORS = ["ops", "shapes", "types", "backends", "threads", "modes"]


def _shapes(text: str) -> list[Shape]:
    parts = text.lower().split(",")
    if not all(re.fullmatch(r"[1-9]\d*(x[1-9]\d*)+", part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not ROWSxWIDTH, such as 64x1024")
    return [tuple(map(int, part.split("x"))) for part in parts]


def _count(text: str) -> int:
    if not text.isdigit() or not 1 <= int(text) <= earlier.MOST_THREADS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count from 1 to {earlier.MOST_THREADS}")
    return int(text)


def _output(text: str) -> Path:
    if not Path(text).parent.is_dir() or Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return Path(text)


def _build(text: str) -> str:
    folder = str(Path(text).expanduser().resolve())
    if not ggml_peer.library_in(folder):
        raise argparse.ArgumentTypeError(f"{text!r} has no libggml-cpu: tools/build_llama_cpp.sh builds one")
    return folder


def add_options(parser: argparse.ArgumentParser) -> None:
    add_names(parser, "--ops", [*WORKLOADS, "all"], "the first eight")
    parser.add_argument(
        "--shapes",
        type=_shapes,
        nargs="+",
        metavar="ROWSxWIDTH",
        help="the _axis ops also take more axes, and products ROWSxKxCOLUMNS (default: a set for the device)",
    )
    add_names(parser, "--types", FORMATS, "float32")
    add_names(parser, "--backends", ["auto", *BACKENDS], "auto; avx2 holds the peers to AVX2")
    parser.add_argument(
        "--threads", type=lambda text: list(map(_count, text.split(","))), nargs="+", metavar="N", help="default: 1"
    )
    add_names(parser, "--modes", MODES, "out. " + ". ".join(f"{mode}: {what}" for mode, what in MODES.items()))
    add_names(parser, "--peers", [*PEERS, "none"], "all")
    parser.add_argument(
        "--ggml",
        type=_build,
        metavar="FOLDER",
        help="a build of llama.cpp for this processor, which is the peer ggml of the quantised linear_* ops",
    )
    parser.add_argument("--rounds", type=_count, default=7, help="each time is the median of this many (default: 7)")
    parser.add_argument("--json", type=_output, metavar="FILE", help="write the report here")
    parser.add_argument(
        "--compare",
        type=earlier.read,
        metavar="FILE",
        help="show each cell beside this earlier JSON report's. With no other choice of cells, run that report's",
    )
    parser.add_argument("--plot", type=_output, metavar="FILE", help="draw a plot here (needs matplotlib)")


def _pin(threads: int) -> None:
    """JAX sizes its pool from the cores that it may use, and has no other setting."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])


def _holds_peers(backend: str) -> bool:
    """Whether the peers would use wider vectors than this backend does."""
    return backend == "avx2" and "avx512" in pkc.backends()


@contextlib.contextmanager
def _worker(backend: str, threads: int, mode: str, ggml: str | None) -> Iterator[ProcessPoolExecutor]:
    """A new process, because peers read their instruction set, thread count and allocator settings as they start."""
    saved = os.environ.copy()
    os.environ.update(HUGE_PAGES | (KEPT_MEMORY if mode == "out" else {}))
    # OpenBLAS's idle threads would spin, and slow the next contender.
    os.environ.update({"OPENBLAS_NUM_THREADS": str(threads), "OPENBLAS_THREAD_TIMEOUT": "16"})
    # OpenBLAS does not know every processor with AVX-512, and would run its AVX2 kernels there.
    os.environ.update({"OPENBLAS_CORETYPE": "SkylakeX"} if "avx512" in pkc.backends() else {})
    os.environ.update(HOLD_TO_AVX2 if _holds_peers(backend) else {})
    os.environ.update({ggml_peer.FOLDER: ggml} if ggml else {})
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            if backend != "cuda":
                pool.submit(_pin, threads).result()
            yield pool
    finally:
        os.environ.clear()
        os.environ.update(saved)


def _missing(packages: list[str]) -> list[str]:
    return [package for package in packages if importlib.util.find_spec(package) is None]


def _default_shapes(op: str, backend: str) -> Sequence[Shape]:
    axes = WORKLOADS[op].axes
    return axes.shapes if axes else GPU_SHAPES if backend == "cuda" else CPU_SHAPES


def _cells(options: argparse.Namespace) -> list[Cell]:
    if options.compare and all(getattr(options, name) is None for name in SELECTORS):
        return list(options.compare.results)
    ops = chosen(options.ops, CORE)
    cells = [
        Cell(op, shape, type, mode, backend, threads)
        for backend in chosen(options.backends, ["auto"])
        for threads in chosen(options.threads, [1])
        for mode in chosen(options.modes, ["out"])
        for type in chosen(options.types, ["float32"])
        for op in (WORKLOADS if "all" in ops else ops)
        for shape in chosen(options.shapes, _default_shapes(op, backend))
    ]
    return [cell for cell in cells if cell.exists]


def _version(peer: str, options: argparse.Namespace) -> str:
    if peer == "ggml":
        return str(ggml_peer.library(options.ggml).version().decode())
    return importlib.metadata.version(PEERS[peer][2][-1])


def run(options: argparse.Namespace) -> int:
    cells = _cells(options)
    if not cells:
        sys.exit("pkc: none of these ops has these modes and shapes; see --shapes in --help")
    backends = list(dict.fromkeys(cell.backend for cell in cells))
    require(backends)
    needs = ["matplotlib"] * bool(options.plot)
    needs += ["ml_dtypes"] * any(cell.type == "bfloat16" and not cell.uses_tensors for cell in cells)
    needs += ["torch"] * any(cell.uses_tensors for cell in cells)
    needs += ["jax"] * any(cell.mode == "jax" for cell in cells)
    if lacking := _missing(needs):
        sys.exit(f"pkc: these options need {' and '.join(lacking)}, which pkc's 'bench' extra installs")
    asked = [p for p in chosen(options.peers, PEERS) if any(p in peers_for(c.mode, c.backend) for c in cells)]
    missing = {
        peer: f"{' and '.join(lacking)} not installed" for peer in asked if (lacking := _missing(PEERS[peer][2]))
    }

    if not any(cell.workload.format for cell in cells):
        asked = [peer for peer in asked if peer != "ggml"]
    elif "ggml" in asked and not options.ggml:
        missing["ggml"] = "no --ggml"

    results: list[dict[str, Any]] = []
    for (backend, threads, mode), group in itertools.groupby(cells, lambda c: (c.backend, c.threads, c.mode)):
        peers = [peer for peer in peers_for(mode, backend) if peer in asked and peer not in missing]
        left_out = {peer: report.LEFT_OUT for peer in peers if peer in CANNOT_BE_HELD and _holds_peers(backend)}
        peers = [peer for peer in peers if peer not in left_out]
        with _worker(backend, threads, mode, options.ggml) as worker:
            for cell in progress(list(group), f"{backend} on {threads}, cells"):
                results.append(worker.submit(measure, cell, peers, options.rounds).result())
                results[-1]["absent"] |= left_out

    machine = info.machine()
    hardware = machine["gpu"] if backends == ["cuda"] else machine["cpu"]
    print(f"{hardware}\n{report.text(results, options.compare and options.compare.results)}")
    if options.compare and options.compare.processor not in (None, machine["cpu"]):
        print(f"The earlier report is from another processor: {options.compare.processor}")
    for peer, why in missing.items():
        print(f"Missing peer: {peer} ({why})")
    if options.json:
        versions = {peer: _version(peer, options) for peer in asked if peer not in missing}
        content = {
            "format_version": earlier.FORMAT_VERSION,
            "machine": machine,
            "peers": versions,
            "missing_peers": missing,
            "cells": results,
        }
        options.json.write_text(json.dumps(content, indent=1) + "\n")
    if options.plot:
        report.plot(results, hardware, options.plot)
    return 0
