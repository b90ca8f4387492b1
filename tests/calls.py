"""Valid arguments for any op, at any shape."""

import inspect

import numpy as np

import pkc
from pkc.contracts.formats import canonical_bits, decode, type_of
from pkc.testing import BFloat16Bits


def parameters(op):
    return inspect.signature(getattr(pkc, op)).parameters


def arguments_for(op, shape, format, random, options=True):
    """With `options`, each keyword is used some of the time."""
    names = parameters(op)
    axis = int(random.integers(len(shape))) if "axis" in names and options and random.random() < 0.5 else len(shape) - 1
    width, rows = shape[axis], shape[:axis] + shape[axis + 1 :]

    def floats(shape, scale=3):
        return format.encode(np.asarray(random.standard_normal(shape) * scale))

    def labels(shape):
        return np.where(random.random(shape) < 0.15, -100, random.integers(width, size=shape))

    def sometimes():
        return options and random.random() < 0.35

    picks = (*rows, 3) if sometimes() else rows
    required = {
        "bias": lambda: floats(shape[-1:]),
        "mask": lambda: random.random(shape) < 0.7 if random.random() < 0.5 else floats(shape),
        "targets": lambda: floats(shape, 0.1) if sometimes() else labels(rows),
        "index": lambda: labels(picks),
        "dlogprobs": lambda: floats(picks),
        "dloss": lambda: floats(rows),
        "dy": lambda: floats(rows if op == "logsumexp_backward" else shape),
        "p": lambda: 0.3,
        "seed": lambda: 2**63 + 11,
        "cap": lambda: 5.0,
    }
    optional = {
        "offset": lambda: 2**32 - 5,
        "row_stride": lambda: width + 3,
        "return_mask": lambda: True,
        "reduction": lambda: str(random.choice(["none", "sum"])),
        "weight": lambda: floats((width,)),
        "label_smoothing": lambda: 0.1,
        "z_loss": lambda: 0.01,
        "softcap": lambda: 5.0,
        "denominator": lambda: np.array(7),
        "temperature": lambda: 0.7,
        "return_entropy": lambda: True,
        "dentropy": lambda: floats(rows),
        "keepdims": lambda: True,
        "dtype": lambda: format.computing.name,
    }
    given = {name: required.get(name, lambda: floats(shape))() for name, p in names.items() if p.default is p.empty}
    given |= {name: optional[name]() for name in names if name in optional and sometimes()}
    return given | ({"axis": axis} if "axis" in names else {})


def data_name(arguments):
    return next(name for name in ("x", "logits", "gate", "dy") if name in arguments)


def is_array(value):
    return isinstance(value, np.ndarray | BFloat16Bits)


def changed(array, change):
    """Applies a NumPy function to an array of any of the types."""
    return BFloat16Bits(change(array.bits)) if isinstance(array, BFloat16Bits) else change(array)


def each_array(arguments, change):
    return {name: changed(value, change) if is_array(value) else value for name, value in arguments.items()}


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def fingerprint(results):
    return [(type_of(result), decode(result).shape, canonical_bits(decode(result)).tobytes()) for result in results]


def plain_results(op, arguments):
    """What every backend and layout must give. The contracts tie it to the exact values."""
    return as_list(getattr(pkc, op)(**each_array(arguments, np.copy), backend="scalar"))
