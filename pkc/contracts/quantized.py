"""The contracts of quantised weights."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

import pkc
from pkc.contracts import quantized_calls  # noqa: F401
from pkc.contracts.draws import Draws
from pkc.contracts.formats import FORMATS, Array, same_bits
from pkc.contracts.gguf_formats import BLOCKS, parts_of, with_scales
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting, size_of
from pkc.contracts.products import exact_product
from pkc.contracts.workload import Axes, Workload

MADE_BY_PKC = list(BLOCKS)[:5]
SINGLE = FORMATS["float32"]


def _blocks(draws: Draws, format: str, outputs: int, inputs: int) -> Array:
    """Random bytes, under scales that give weights of about 1 at most."""
    count, size = BLOCKS[format]
    scales = draws.uniform((2, outputs * inputs // count), -1, 1) / (128 if count == 32 else 4096)
    return with_scales(draws.integers((outputs, inputs // count * size), 256), format, scales)


def _weights(blocks: Array, format: str) -> Array:
    scaled, offsets = parts_of(blocks, format)
    return SINGLE.round(SINGLE.round(scaled) + offsets)


# ---- Making and expanding them


def quantize_cases(draws: Draws) -> Iterator[Case]:
    halves = np.tile(np.arange(-16, 16) / 2, (2, 1)) * [[1], [-0.25]]
    for format in MADE_BY_PKC:
        for x in (draws.bell((19, 96)), draws.any_size((5, 64), -20, 10), halves, np.zeros((1, 32)), np.zeros((0, 32))):
            yield Case({"x": x, "format": format})


def quantize(setting: Setting, x: Array, format: str) -> list[Expected]:
    values = x.reshape(-1, 32).astype(np.float32)
    bits, has_offset = int(format[1]), format.endswith("_1")
    least = values.min(1, keepdims=True)
    extreme = np.take_along_axis(values, abs(values).argmax(1)[:, None], 1)
    if has_offset:
        scale, values = (values.max(1, keepdims=True) - least) / np.float32(2**bits - 1), values - least
    else:
        scale = abs(extreme) / np.float32(127) if bits == 8 else extreme / np.float32(-(2 ** (bits - 1)))
    scaled = values * np.where(scale == 0, np.float32(0), 1 / scale)
    parts = [each.astype(np.float16).view(np.uint8) for each in (scale, least)[: 1 + has_offset]]
    if bits == 8:
        parts.append(np.trunc(scaled + np.copysign(0.5, scaled.astype(np.float64))).astype(np.int8).view(np.uint8))
    else:
        codes = np.minimum(scaled + np.float32(0.5 if has_offset else 2 ** (bits - 1) + 0.5), 2**bits - 1).astype(
            np.uint8
        )
        parts += [np.packbits(codes >> 4, 1, "little")] * (bits == 5) + [codes[:, :16] % 16 + (codes[:, 16:] << 4)]
    return [Expected(np.hstack(parts).reshape(len(x), x.shape[1] // 32 * BLOCKS[format][1]), type="uint8")]


def dequantize_cases(draws: Draws) -> Iterator[Case]:
    for format, (count, size) in BLOCKS.items():
        blocks = draws.integers((19, size * (3 if count == 32 else 1)), 256).astype(np.uint8)
        yield Case({"blocks": blocks, "format": format})
        yield Case({"blocks": blocks, "format": format, "index": draws.integers((2, 3), 19)})


def dequantize(setting: Setting, blocks: Array, format: str, index: Any = ...) -> list[Expected]:
    return [Expected(_weights(blocks, format)[index], type="float32")]


def _gives_its_bytes_back(run: Runner, draws: Draws) -> list[bool]:
    drawn = {format: draws.integers((19, 2 * size), 256).astype(np.uint8) for format, (_, size) in BLOCKS.items()}
    weights = {format: pkc.QuantizedWeight(run.send(blocks), format) for format, blocks in drawn.items()}
    return [np.array_equal(run.fetch(weights[format].blocks()), blocks) for format, blocks in drawn.items()]


def _is_within_a_step(run: Runner, draws: Draws) -> list[bool]:
    x = draws.bell((9, 32))
    steps = {format: 2.02 * abs(x).max(1, keepdims=True) / 2 ** int(format[1]) for format in MADE_BY_PKC}
    found = {format: run("quantize", x, format).astype(np.uint8) for format in MADE_BY_PKC}
    return [bool((abs(_weights(blocks, format) - x) <= steps[format]).all()) for format, blocks in found.items()]


# ---- Their product


def linear_cases(draws: Draws) -> Iterator[Case]:
    for format, (count, _) in BLOCKS.items():
        for rows, outputs, blocks in [((), 5, 1), ((7,), 35, 2), ((2, 35), 17, 1 if count > 32 else 5)]:
            x, bias = draws.bell((*rows, blocks * count)), {"bias": draws.bell((outputs,))} if rows else {}
            yield Case({"x": x, "blocks": _blocks(draws, format, outputs, blocks * count), "format": format} | bias)
    # Rows from the least floats to huge ones, and a block of zeros.
    x = draws.format.round(draws.bell((6, 64)) * np.exp2([[-147], [-135], [-120], [-22], [0], [0]]))
    x[4, 32:] = 0
    x[5] = draws.format.round(x[5] * min(draws.format.largest, SINGLE.largest) / 256)
    for format in ("Q8_0", "Q4_1"):
        yield Case({"x": x, "blocks": _blocks(draws, format, 3, 64), "format": format})


def quantized_linear(setting: Setting, x: Array, blocks: Array, format: str, bias: Any = 0) -> list[Expected]:
    weights, count = _weights(blocks, format), BLOCKS[format][0]
    value = exact_product(setting, x, weights.T, bias).value
    steps = abs(x).reshape(*x.shape[:-1], -1, count).max(-1).repeat(count, -1) / 127
    sizes, links = sum(map(abs, parts_of(blocks, format))), x.shape[-1] // count
    of_rounding = (steps / 2 + 64 * SINGLE.smallest) @ abs(weights).T
    of_sums = (links + 6) * 2.0**-24 * (abs(x) + steps / 2) @ np.transpose(sizes) + links * SINGLE.smallest
    return [Expected(value, size_of(of_rounding + of_sums) + SINGLE.rounding_error(value) + 2.0**-24 * size_of(bias))]


def backward_cases(draws: Draws) -> Iterator[Case]:
    for format, (count, _) in BLOCKS.items():
        yield Case({"dy": draws.bell((2, 19)), "blocks": _blocks(draws, format, 19, count), "format": format})


def quantized_linear_backward(setting: Setting, dy: Array, blocks: Array, format: str) -> list[Expected]:
    return [exact_product(setting, dy, _weights(blocks, format))]


def _adds_integers_exactly(run: Runner, draws: Draws) -> list[bool]:
    """With a step and scales of 1, the only rounding is that of one block's sum. The first rows are the extremes."""
    held = []
    for format, (count, size) in BLOCKS.items():
        bytes = np.vstack([np.full((4, size), [[0], [255], [128], [127]]), draws.integers((15, size), 256)])
        blocks = with_scales(bytes, format, [np.full(19, 2.0**-12), np.zeros(19)])
        x = np.vstack([np.full((2, count), [[127], [-127]]), draws.integers((4, count), 255) - 127]) * 1.0
        x[2:, 0] = 127
        expected = run.format.round(SINGLE.round(x @ parts_of(blocks, format)[0].T)) + 0.0
        held += [same_bits(run("quantized_linear", x[:rows], blocks, format), expected[:rows]) for rows in (1, 6)]
    return held


def _ignores_other_rows_and_outputs(run: Runner, draws: Draws) -> list[bool]:
    held = []
    for format in BLOCKS:
        x, blocks = draws.bell((7, 512)), _blocks(draws, format, 37, 512)
        x[0, 300], x[1, 5] = np.nan, -np.inf
        whole = run("quantized_linear", x, blocks, format)
        held += [
            bool(np.isnan(whole[:2]).all()),
            same_bits(run("quantized_linear", x[3], blocks[5:8], format), whole[3, 5:8]),
        ]
    return held


@contextlib.contextmanager
def without_instructions(*names: str) -> Iterator[None]:
    pkc._kernels._leave_out_integer_instructions(*names)
    try:
        yield
    finally:
        pkc._kernels._leave_out_integer_instructions()


def _ignores_the_instructions(run: Runner, draws: Draws) -> list[bool]:
    """A backend uses the best integer instructions that the processor has. Its others must agree."""
    sets, held = pkc._kernels._integer_instructions().get(run.backend, []), []
    for format in BLOCKS if len(sets) > 1 else ():
        x, blocks = draws.bell((7, 512)), _blocks(draws, format, 37, 512)
        expected = run("quantized_linear", x, blocks, format)
        for kept in range(1, len(sets)):
            with without_instructions(*sets[kept:]):
                held += [
                    same_bits(run("quantized_linear", x[:rows], blocks, format), expected[:rows]) for rows in (1, 7)
                ]
    return held


def _can_leave_x_as_it_is(run: Runner, draws: Draws) -> bool:
    x, blocks, bias = draws.bell((3, 512)), _blocks(draws, "Q4_K", 37, 512), draws.bell((37,))
    expected = run("linear", x, _weights(blocks, "Q4_K").astype(np.float32), bias)
    return same_bits(run("quantized_linear", x, blocks, "Q4_K", bias, activations="float"), expected)


def _is_matmul(run: Runner, draws: Draws) -> bool:
    dy, blocks = draws.bell((3, 300)), _blocks(draws, "Q5_0", 300, 96)
    expected = run("matmul", dy, _weights(blocks, "Q5_0").astype(np.float32))
    return same_bits(run("quantized_linear_backward", dy, blocks, "Q5_0"), expected)


CONTRACTS = [
    Contract(
        "quantize",
        "the bytes of gguf.quantize",
        quantize_cases,
        quantize,
        {"a weight moves by a step at most": _is_within_a_step},
    ),
    Contract(
        "dequantize",
        "the bits of gguf.dequantize",
        dequantize_cases,
        dequantize,
        {"any bytes come back as they were": _gives_its_bytes_back},
    ),
    Contract(
        "quantized_linear",
        "half a step of x times each weight, and b + 6 roundings of the sum of its terms' sizes, in b blocks",
        linear_cases,
        quantized_linear,
        {
            "integers add up exactly": _adds_integers_exactly,
            "other rows and outputs change no bit, and a NaN spoils its row": _ignores_other_rows_and_outputs,
            "every set of integer instructions has the same bits": _ignores_the_instructions,
            'activations="float" has the bits of linear': _can_leave_x_as_it_is,
        },
    ),
    Contract(
        "quantized_linear_backward",
        "that of matmul",
        backward_cases,
        quantized_linear_backward,
        {"it has the bits of matmul": _is_matmul},
    ),
]

# Rows, inputs and outputs: the MLPs of a model of 135M weights, and of one of 8B.
_SHAPES = [(rows, *each) for rows in (1, 8, 256) for each in [(576, 1536), (1536, 576), (4096, 14336), (14336, 4096)]]
WORKLOADS = {
    f"linear_{format.lower()}": Workload(
        "x",
        1,
        "pkc.linear(x, weight{})",
        axes=Axes("mkn", {"x": "mk", "out": "mn"}, _SHAPES, lambda m, k, n: m * k * n),
        format=format,
    )
    for format in BLOCKS
}
