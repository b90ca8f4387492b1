"""GGUF's quantised formats in NumPy, apart from the kernels: a weight is `scale * code + offset`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pkc._kernels import _QUANTIZED_BLOCKS
from pkc.contracts.formats import Array

BLOCKS: dict[str, tuple[int, int]] = _QUANTIZED_BLOCKS  # the weights in a block, and its bytes
# Where a block's float16 scale lies, and any offset. MXFP4 has an exponent in its first byte instead.
FLOATS_AT: dict[str, tuple[int, ...]] = dict.fromkeys(BLOCKS, (0,))
FLOATS_AT |= dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2))
FLOATS_AT |= {"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,), "MXFP4": ()}
_NON_LINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_FLOAT_4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


def _fields(blocks: Array, start: int, count: int, bits: int, run: int) -> Array:
    """`count` fields from byte `start` on. They fill the lowest bits of `run` bytes, then the next bits, and so on."""
    place = np.arange(count)
    in_run = run * 8 // bits
    return np.asarray(
        blocks[:, start + place // in_run * run + place % run] >> place % in_run // run * bits & 2**bits - 1
    )


def _six_bits(blocks: Array) -> tuple[Array, Array]:
    """The factors and the minimums of Q4_K and Q5_K."""
    first, last = blocks[:, 4:12].astype(int), _fields(blocks, 12, 8, 4, 4)
    factors, minimums = np.split(np.stack([first % 64, last + first // 64 * 16], 1), 2, -1)
    return factors.reshape(-1, 8), minimums.reshape(-1, 8)


def _integers(blocks: Array, format: str) -> tuple[Any, Any, Any]:
    """For each block: its codes, the factors of its scale, and those of its offset."""

    def fields(start: int, count: int, bits: int, run: int) -> Array:
        return _fields(blocks, start, count, bits, run)

    ones = np.ones((len(blocks), 1), int)
    match format:
        case "Q8_0":
            return blocks[:, 2:].view(np.int8), ones, None
        case "Q4_0":
            return fields(2, 32, 4, 16) - 8, ones, None
        case "Q4_1":
            return fields(4, 32, 4, 16), ones, ones
        case "Q5_0":
            return fields(6, 32, 4, 16) + 16 * fields(2, 32, 1, 1) - 16, ones, None
        case "Q5_1":
            return fields(8, 32, 4, 16) + 16 * fields(4, 32, 1, 1), ones, ones
        case "Q2_K":
            return fields(16, 256, 2, 32), blocks[:, :16] % 16, blocks[:, :16] // 16
        case "Q3_K":
            factors = fields(96, 16, 4, 8) + 16 * fields(104, 16, 2, 4) - 32
            return fields(32, 256, 2, 32) + 4 * fields(0, 256, 1, 32) - 4, factors, None
        case "Q4_K":
            return fields(16, 256, 4, 32), *_six_bits(blocks)
        case "Q5_K":
            return fields(48, 256, 4, 32) + 16 * fields(16, 256, 1, 32), *_six_bits(blocks)
        case "Q6_K":
            return fields(0, 256, 4, 64) + 16 * fields(128, 256, 2, 32) - 32, blocks[:, 192:208].view(np.int8), None
        case "IQ4_NL":
            return _NON_LINEAR[fields(2, 32, 4, 16)], ones, None
        case "IQ4_XS":
            return _NON_LINEAR[fields(8, 256, 4, 16)], fields(4, 8, 4, 1) + 16 * fields(2, 8, 2, 1) - 32, None
    return _FLOAT_4[fields(1, 32, 4, 16)], ones, None


def parts_of(blocks: Array, format: str) -> tuple[Array, Array]:
    """The two exact terms of each weight, in float64. Where there is no offset the second is -0, which adds nothing."""
    count, size = BLOCKS[format]
    shape = (*blocks.shape[:-1], blocks.shape[-1] // size * count)
    blocks = np.ascontiguousarray(blocks).reshape(-1, size)
    codes, factors, minimums = _integers(blocks, format)
    floats = [blocks[:, at : at + 2].view(np.float16).astype(np.float64) for at in FLOATS_AT[format]]
    scale = floats[0] if floats else np.exp2(blocks[:, :1] - 128.0)
    scaled = (scale * factors).repeat(count // factors.shape[1], 1) * codes
    if minimums is None:
        return scaled.reshape(shape), np.full(shape, -0.0)
    offsets = (floats[1] if count == 32 else -floats[1]) * minimums
    return scaled.reshape(shape), offsets.repeat(count // minimums.shape[1], 1).reshape(shape)


def with_scales(bytes: Array, format: str, scales: Sequence[Array] | Array) -> Array:
    """Makes any bytes into blocks with these scales and offsets, of which there is one for each block."""
    blocks = bytes.astype(np.uint8).reshape(-1, BLOCKS[format][1])
    for at, values in zip(FLOATS_AT[format], scales, strict=False):
        blocks[:, at : at + 2] = np.asarray(values, np.float16).reshape(-1, 1).view(np.uint8)
    if format == "MXFP4":
        blocks[:, 0] = 128 + np.frexp(np.ravel(scales[0]))[1]
    return blocks.reshape(bytes.shape)
