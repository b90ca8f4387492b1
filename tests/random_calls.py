"""Draws a whole call of any op: its options, types, shape, values, each operand's layout, its output and threads."""

import copy
import math
from dataclasses import dataclass

import numpy as np
from calls import UPDATED, arguments_for, changed, data_name, each_array, is_array, parameters, result_shape

from pkc.contracts import FORMATS
from pkc.contracts.formats import decode, type_of

# The lengths at which a loop changes its method: vectors, unrolled steps, groups, tiles, aligned heads, pieces and
# buffers on a CPU, and warps, blocks and clusters on a GPU.
WIDTHS = [
    1,
    2,
    3,
    4,
    8,
    16,
    24,
    32,
    64,
    100,
    128,
    256,
    496,
    512,
    1024,
    1984,
    2048,
    3968,
    4096,
    7936,
    8192,
    17920,
    35840,
    2**18,
]
# Whole vectors of rows come twice: a row that is exactly one vector from the next looks contiguous.
ROWS = [1, 2, 3, 4, 4, 8, 8, 16, 16, 32, 64, 128, 132, 256, 512, 4096, 16384]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
CACHE_LINE = 64
UNTOUCHED = 0xFF  # fills the gaps between elements, and reads as NaN


def pick(random, values):
    return values[random.integers(len(values))]


def near(random, thresholds, most):
    length = pick(random, [each for each in thresholds if each <= max(most, 1)])
    anywhere = int(random.integers(-length // 2, length))
    return max(1, length + pick(random, [0, 0, 0, 0, -1, 1, 3, anywhere]))


def draw_shape(random, elements):
    """The lengths of the axes that count rows, and the width."""
    width = near(random, WIDTHS, elements // pick(random, [1, 4, 16]))
    rows = []
    for _ in range(pick(random, [0, 1, 1, 1, 2, 2, 3])):
        rows.insert(0, near(random, ROWS, elements // (width * math.prod(rows))))
    return rows, width


def aligned_bytes(count):
    memory = np.full(count + CACHE_LINE, UNTOUCHED, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:count]


def relaid(array, random, order, swaps):
    """The same values in another memory order, with gaps, backwards, at another alignment or in another byte order.

    Half are dense and in `order`, where that fits, since the fastest paths need every operand to agree.
    """
    dense = random.random() < 0.5
    if len(order) != array.ndim or (not dense and random.random() < 0.4):
        order = random.permutation(array.ndim)
    steps = [1 if dense else pick(random, [1, 1, 1, 1, 1, 2, 3, -1]) for _ in order]
    gaps = [0 if dense else pick(random, [0, 0, 3, -array.shape[axis] % 16]) for axis in order]
    padded = [array.shape[axis] * abs(step) + gap for axis, step, gap in zip(order, steps, gaps, strict=True)]
    swapped = swaps and array.dtype != np.uint16 and random.random() < 0.05
    offset = pick(random, [0, 16, int(random.integers(CACHE_LINE)) // array.itemsize * array.itemsize])
    offset += random.random() < 0.05
    memory = aligned_bytes(offset + math.prod(padded) * array.itemsize)[offset:]
    view = memory.view(array.dtype.newbyteorder() if swapped else array.dtype).reshape(padded)
    view = view[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*(slice(array.shape[axis]) for axis in order), ...)].transpose(np.argsort(order))
    view[...] = array
    return view


def repeated(array, axis):
    """Along one axis, with a stride of 0. Unlike np.broadcast_to's, DLPack can export it."""
    strides = [0 if each == axis else stride for each, stride in enumerate(array.strides)]
    return np.lib.stride_tricks.as_strided(array, array.shape, strides)


def with_special_values(array, random, may_spoil_rows):
    values = decode(array).copy()
    specials = [-np.inf, -np.inf, 0.0, -0.0, 90.0, -110.0, values.max(), 3e4, 1e-40] + [np.inf, np.nan] * may_spoil_rows
    for _ in range(random.integers(1, 4)):
        share = pick(random, [1 / values.size, 0.01, 0.4])
        values[random.random(values.shape) < share] = pick(random, specials)
    if not may_spoil_rows:
        values[..., 0] = np.maximum(values[..., 0], -1)
    return FORMATS[type_of(array)].encode(values)


def retyped(array, random):
    """Of another type of its own kind."""
    if type_of(array) in FORMATS:
        return pick(random, list(FORMATS.values())).encode(decode(array))
    if array.dtype == bool:
        return array.astype(pick(random, INTEGERS))
    other = array.astype(pick(random, INTEGERS))
    return other if np.array_equal(other, array) else array


@dataclass
class RandomCall:
    op: str
    arguments: dict
    order: list  # of the data's axes in memory
    threads: int
    random: np.random.Generator

    @classmethod
    def draw(cls, op, random, elements):
        rows, width = draw_shape(random, elements)
        axis = pick(random, [len(rows), max(len(rows) - 1, 0), int(random.integers(len(rows) + 1))])
        axis = axis if "axis" in parameters(op) else len(rows)
        shape = (*rows[:axis], width, *rows[axis:])
        format = FORMATS[pick(random, ["float32", *FORMATS])]
        arguments = arguments_for(op, shape, format, random, axis=axis)
        for name, value in arguments.items():
            takes_any_value = name != "temperature" and op != "quantize"
            if is_array(value) and type_of(value) in FORMATS and random.random() < 0.15 and takes_any_value:
                arguments[name] = value = with_special_values(value, random, op != "sample")
            # Attention refuses a mask of integers, and these two ops take arrays of one type.
            keeps_type = op in ("_rotate", "_ctc_paths")
            keeps_type |= "attention" in op and getattr(value, "dtype", 0) == np.bool_
            may_retype = name not in (data_name(arguments), "blocks") and not keeps_type
            if is_array(value) and may_retype and random.random() < 0.25:
                arguments[name] = value = retyped(value, random)
            if is_array(value) and stored(value).ndim and random.random() < 0.05 and name not in UPDATED.get(op, ()):
                along = random.integers(stored(value).ndim)
                arguments[name] = changed(value, lambda array, along=along: repeated(array, along))
        order = list(random.permutation(len(shape))) if random.random() < 0.3 else list(range(len(shape)))
        return cls(op, arguments, order, pick(random, [1, 2, 3, 7]), random)

    def laid_out(self, on_host):
        """The arguments in fresh memory, and perhaps an output. The layouts are the same at each call."""
        random = copy.deepcopy(self.random)

        def lay_out(array):
            if 0 not in array.strides or array.size == 1:
                return relaid(array, random, self.order, on_host)
            return repeated(relaid(array, random, self.order, on_host), array.strides.index(0))

        arguments = each_array(self.arguments, lay_out)
        if "out" not in parameters(self.op) or random.random() < 0.3:
            return arguments
        data = self.arguments[data_name(arguments)]
        shape = result_shape(self.op, self.arguments)
        element = FORMATS[arguments.get("dtype", type_of(data))].encode([77.0])
        blank = changed(element, lambda array: np.full(shape, array[0]))
        inputs = [value for value in arguments.values() if is_array(value) and could_hold(value, blank)]
        if inputs and random.random() < 0.4:
            return arguments | {"out": pick(random, inputs)}
        return arguments | {"out": changed(blank, lay_out)}

    def __str__(self):
        def shown(value):
            if not is_array(value):
                return repr(value)
            array = stored(value)
            return f"<{type_of(value)} {array.shape}, strides {array.strides}, at {array.ctypes.data % CACHE_LINE}>"

        arguments = ", ".join(f"{name}={shown(value)}" for name, value in self.laid_out(True).items())
        return f"{self.op}({arguments}) on {self.threads} threads"


def stored(array):
    return getattr(array, "bits", array)


def could_hold(array, result):
    return (type_of(array), stored(array).shape) == (type_of(result), stored(result).shape) and all(
        stored(array).strides
    )


def memory_around(array):
    """All the bytes of the allocation that a laid-out array lies in."""
    memory = stored(array)
    while getattr(memory, "base", None) is not None:
        memory = memory.base
    return memory
