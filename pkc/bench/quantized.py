"""Times a product with quantised weights: pkc, a read of the packed bytes, ggml and ONNX Runtime, interleaved.

A model reads each weight once in a pass, so each contender goes through more copies of the weight than a cache holds.
"""

import importlib
import statistics
from dataclasses import asdict
from typing import Any

import numpy as np

import pkc
from pkc.bench.measure import fastest, timer_of
from pkc.bench.workloads import ArrayMaker, Cell, Contender, NotOffered
from pkc.contracts.gguf_formats import BLOCKS, with_scales

STREAMED_BYTES = 2**28
MOST_MULTIPLY_ADDS = 2**33  # in a round. With so many rows, the weights' time in memory no longer counts.
QUANTIZED_PEERS = {"ggml": "ggml_peer", "onnxruntime": "onnx_quantized"}


def _blocks(maker: ArrayMaker, format: str, outputs: int, inputs: int) -> Any:
    count, size = BLOCKS[format]
    bytes = maker.random.integers(256, size=(outputs, inputs // count * size), dtype=np.uint8)
    if format == "Q8_0":
        bytes[bytes == 128] = 0  # which no quantiser makes, and ggml gets wrong
    return with_scales(bytes, format, (maker.uniform((2, outputs * inputs // count)) + 1) / 1024)


def _error(found: Any, expected: Any) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def measure(cell: Cell, peers: list[str], rounds: int) -> dict[str, Any]:
    pkc.set_num_threads(cell.threads)
    (rows, inputs, outputs), format, maker = cell.shape, cell.workload.format, ArrayMaker(cell.type)
    blocks = _blocks(maker, format, outputs, inputs)
    copies = max(1, min(-(-STREAMED_BYTES // blocks.nbytes), MOST_MULTIPLY_ADDS // (rows * inputs * outputs), 1024))
    stack = pkc.QuantizedWeight(np.broadcast_to(blocks, (copies, *blocks.shape)), format)
    x, out = (maker.buffer(maker.typed(maker.normal((rows, width)))) for width in (inputs, outputs))
    names = {
        "pkc": pkc,
        "x": x,
        "out": out,
        "backend": cell.backend,
        "weights": [stack[each] for each in range(copies)],
    }
    own = Contender(f"[{cell.workload.forward.format(', out=out, backend=backend')} for weight in weights][-1]", names)
    read = fastest([f"read(panels, {streams})" for streams in (1, 2, 4)], {"panels": stack._panels})
    contenders, absent = {"pkc": own, "read": read}, {}
    expected = np.array(eval(own.expression, own.names), np.float32)
    for peer in [each for each in peers if each in QUANTIZED_PEERS]:
        try:
            if cell.type != "float32":
                raise NotOffered
            contender = importlib.import_module(f"pkc.bench.{QUANTIZED_PEERS[peer]}").product(cell, x, blocks, copies)
            # ONNX Runtime has to round the weights of most formats again.
            if _error(eval(contender.expression, contender.names), expected) < (0.02 if peer == "ggml" else 0.2):
                contenders[peer] = contender
            else:
                absent[peer] = "disagrees"
        except NotOffered:
            absent[peer] = "not offered"
        except Exception as error:
            absent[peer] = f"failed: {type(error).__name__}: {str(error)[:200]}"
    timers = {name: timer_of(contender, on_gpu=False) for name, contender in contenders.items()}
    # With several threads each runs twice, since the last one's idle threads spin for a while.
    samples = [
        {name: [timer() for _ in range(min(cell.threads, 2))][-1] / copies for name, timer in timers.items()}
        for _ in range(rounds)
    ]
    return asdict(cell) | {
        "peak_bytes": {},
        "seconds": {name: statistics.median(sample[name] for sample in samples) for name in timers},
        "absent": absent,
        "least_traffic": None,
        "timed": {name: contender.describes or contender.expression for name, contender in contenders.items()},
    }
