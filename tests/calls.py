"""Valid arguments for any op, at any shape."""

import collections
import functools
import inspect
import math

import numpy as np
from image_calls import channel_norm_arguments, convolution_arguments, pooling_arguments

from pkc import contracts
from pkc.contracts import QUANTIZED, function_of
from pkc.contracts.formats import FORMATS, decode, type_of
from pkc.contracts.gguf_formats import BLOCKS, with_scales
from pkc.testing import BFloat16Bits

RECURRENCES = [each.op for each in contracts.recurrences.CONTRACTS]
OF_IMAGES = {each.op: convolution_arguments for each in contracts.convolution.CONTRACTS}
OF_IMAGES |= {each.op: pooling_arguments for each in contracts.pooling.CONTRACTS}
OF_IMAGES |= {each.op: channel_norm_arguments for each in contracts.channel_norms.CONTRACTS}
BY_VALUES = ["_matmul_by_values", "_linear_by_values"]
PRODUCTS = ["matmul", "linear", "linear_backward", "attention", "attention_backward", *BY_VALUES]
FAMILIES_OF_MAPS = ("dropout", "activations", "gelu", "functions", "bias")
ELEMENTWISE = [each.op for name in FAMILIES_OF_MAPS for each in getattr(contracts, name).CONTRACTS]
ELEMENTWISE = [
    *(op for op in ELEMENTWISE if op != "_rotate"),
    "_fused_arithmetic",
]  # a rotation mixes the halves of a row
UPDATED = {"bias_add_inplace": ["x"], "adamw": ["param", "m", "v"]}  # the arguments that an op writes to


@functools.cache
def parameters(op):
    every = inspect.signature(function_of(op)).parameters
    return {name: each for name, each in every.items() if name != "_statistics"}


@functools.cache
def _examples(op):
    """By parameter: each value that the op's contract gives it, beside the shape of that case's data."""
    found = collections.defaultdict(list)
    for case in contracts.cases(op, "float32"):
        for name, value in case.arguments.items():
            found[name].append((value, np.shape(case.arguments[data_name(case.arguments)])))
    return found


def _as_in_contract(op, name, shapes, floats, random):
    """For a parameter with no rule below. An array is shaped like the data, its rows or its columns, as it is there."""
    examples = _examples(op)[name]
    assert examples, f"the contract of {op} never passes {name}, so no test can draw it"
    value, _ = examples[random.integers(len(examples))]
    if not isinstance(value, np.ndarray):
        return value
    for part, shape in zip((slice(None), slice(-1), slice(-1, None)), shapes, strict=True):
        if all(np.shape(example) == data[part] for example, data in examples):
            return floats(shape)
    raise AssertionError(f"{name} of {op} needs a rule in arguments_for")


def _product_arguments(op, shape, floats, random, options):
    """Without `options`, a narrow product is square, so that its result has the data's shape."""
    depth, most = shape[-1], min(max(40, 200_000 // max(math.prod(shape), 1)), 5000)
    if depth <= 160 and (not options or random.random() < 0.3):
        columns = depth
    else:
        columns = int(min(most, 2 ** random.uniform(0, 12))) if options else 33
    x = floats(shape)
    if "matmul" in op:
        batch = [length if random.random() < 0.6 else 1 for length in shape[:-2]][random.integers(len(shape)) :]
        is_vector = options and random.random() < 0.1
        return {"a": x, "b": floats((depth,) if is_vector else (*batch, depth, columns))}
    if op == "linear_backward":
        return {"dy": floats((*shape[:-1], columns)), "x": x, "weight": floats((columns, depth))}
    bias = {"bias": floats((columns,))} if options and random.random() < 0.5 else {}
    return {"x": x, "weight": floats((columns, depth))} | bias


def _with_probabilities(arguments, format, random):
    """In none, some or all of each factor's lines along k."""
    for name in sorted(arguments.keys() - {"bias"}):
        values = decode(arguments[name])
        axis = -2 if name == "b" and values.ndim > 1 else -1
        totals = abs(values).sum(axis, keepdims=True)
        is_changed = random.random(totals.shape) < random.choice([0, 0.1, 1])
        arguments[name] = format.encode(np.where(is_changed, abs(values) / np.maximum(totals, 1), values))
    return arguments


def _attention_arguments(op, shape, floats, random, options):
    """q has about the elements of `shape`, in four axes. Without `options`, the result has its shape."""

    def pick(*values):
        return values[random.integers(len(values)) if options else 0]

    batch, heads, queries, width = (math.prod(shape[:-3]), *(1, 1, 1, *shape)[-3:])
    if options and width > 600:
        queries, width = min(queries * (width // 100), 300), width % 100 + 1
    shared = pick(*(count for count in range(heads, 0, -1) if heads % count == 0))
    most = max(4, min(700, 2_000_000 // max(1, batch * heads * max(queries, 8) * max(width, 16))))
    keys = int(min(most, 2 ** random.uniform(0, 10))) if options else 3
    values = pick(width, width, int(random.integers(1, 140)))
    arguments = {"dy": floats((batch, heads, queries, values), 1)} if op == "attention_backward" else {}
    arguments["q"] = floats((batch, heads, queries, width), 1)
    arguments |= {"k": floats((batch, shared, keys, width), 1), "v": floats((batch, shared, keys, values), 1)}
    if not options:
        return arguments
    scores = [pick(length, 1) for length in (batch, heads, queries)] + [pick(keys, keys, keys, 1)]
    scores = scores[pick(0, 0, 1, 2, 3) :]
    first, end = np.sort(random.integers(scores[-1] + 1, size=(2, *scores[:-1], 1)), axis=0)
    window = (first <= np.arange(scores[-1])) & (np.arange(scores[-1]) < end)
    masks = [window, random.random(scores) < 0.7, floats(scores)]
    extras = {"mask": pick(*masks), "causal": True, "scale": pick(0.3, -1.0, 20.0)}
    return arguments | {name: value for name, value in extras.items() if random.random() < 0.5}


def _recurrence_arguments(op, shape, format, random, options):
    """The data has the last axis of `shape` as its width, or as its heads, but for a limit on the work."""

    def pick(*values):
        return values[random.integers(len(values)) if options else 0]

    def uniform(low, high, *shape):
        return format.encode(random.uniform(low, high, shape))

    columns = shape[-1] if shape[-1] <= 200 else shape[-1] % 200 + 1
    batch, groups, size = pick(1, 2), pick(1, 1, 2, 3), pick(3, 1, 16, 32, int(random.integers(1, 70)))
    group_size, width = pick((2, columns), (1, columns), (columns, 1))
    heads, work = groups * group_size, min(20 * math.prod(shape), 200_000)
    tokens = max(2, min(work // max(1, batch * heads * width * size), pick(40, 17, 70))) - pick(0, 1)
    data, keys, by_row = (batch, tokens, heads, width), (batch, tokens, groups, size), pick((), (size,))
    if "scan" in op:
        state = (batch, heads, width, size)
        arrays = {"x": uniform(-2, 2, *data), "dt": uniform(0, 1, *data[:3]), "a": uniform(-2, 0, heads, *by_row)}
        arrays |= {"b": uniform(-2, 2, *keys), "c": uniform(-2, 2, *keys)}
    else:
        state = (batch, heads, size, width)
        arrays = {"q": uniform(-2, 2, *keys), "k": uniform(-(size**-0.5), size**-0.5, *keys)}
        arrays |= {"v": uniform(-2, 2, *data), "g": uniform(-1, 0, *data[:3], *by_row)}
        arrays["beta"] = uniform(0, 1, *data[:3])
    if pick(True, True, False):
        arrays["state"] = uniform(-2, 2, *state)
    if not op.endswith("_backward"):
        return arrays
    return {"dy": uniform(-2, 2, *data), "dstate": pick(uniform(-2, 2, *state), None)} | arrays


def random_blocks(random, format, outputs, inputs):
    count, size = BLOCKS[format]
    scales = random.standard_normal((2, outputs * inputs // count)) / 256
    return with_scales(random.integers(256, size=(outputs, inputs // count * size)), format, scales)


def _quantized_arguments(op, shape, floats, random, options):
    """The inputs are about the last axis of `shape`. Without `options` the weight is square."""
    formats = list(BLOCKS)[: 5 if op == "quantize" else None]
    format = formats[random.integers(len(formats)) if options else 1]
    count, rows = BLOCKS[format][0], math.prod(shape[:-1])
    inputs = -(-min(shape[-1], 2000) // count) * count
    most = max(2, min(300, 3_000_000 // max(rows * inputs, 1)))
    outputs = int(random.integers(1, most)) if options else inputs
    if op == "quantize":
        return {"x": floats((min(rows, 300), inputs)), "format": format}
    weight = {"blocks": random_blocks(random, format, outputs, inputs), "format": format}
    if op == "dequantize":
        return weight | ({"index": random.integers(outputs, size=shape[:-1])} if options and rows < 300 else {})
    rows = shape[:-1] if rows * inputs < 1_000_000 else (300,)
    if op == "quantized_linear_backward":
        return {"dy": floats((*rows, outputs))} | weight
    extras = {"bias": floats((outputs,)), "activations": "float"}
    return (
        {"x": floats((*rows, inputs))} | weight | {n: v for n, v in extras.items() if options and random.random() < 0.3}
    )


def _rotation_arguments(shape, floats, random, options):
    """x has about the elements of `shape`, in four axes and of an even width."""
    *counts, width = (math.prod(shape[:-3]), *(1, 1, 1, *shape)[-3:])
    batch, heads, rows = map(int, random.permutation(counts)) if options else counts
    width += width % 2
    tables = {name: floats((1 if options and random.random() < 0.5 else batch, rows, width)) for name in ("cos", "sin")}
    return {"x": floats((batch, heads, rows, width))} | tables


def _ctc_arguments(shape, floats):
    """Each frame is a launch, so there are not many."""
    frames, *frame = shape if len(shape) > 1 else (1, *shape)
    start = floats((*frame[:-1], frame[-1] + 2))
    return {"x": floats((min(frames, 64), *frame)), "barrier": floats(frame), "start": start}


def shape_of(array):
    return np.shape(getattr(array, "bits", array))


def result_shape(op, arguments):
    """Of the result that `out` takes."""
    if op in ("matmul", "linear", "attention", "convolution", "max_pool", "avg_pool", *BY_VALUES, *QUANTIZED):
        return shape_of(plain_results(op, arguments)[0])
    return shape_of(arguments[data_name(arguments)])


def arguments_for(op, shape, format, random, options=True, axis=None):
    """With `options`, each keyword is used some of the time."""
    names = parameters(op)
    if axis is None:
        moves = "axis" in names and options and random.random() < 0.5
        axis = int(random.integers(len(shape))) if moves else len(shape) - 1
    width, rows = shape[axis], shape[:axis] + shape[axis + 1 :]

    def floats(shape, scale=3):
        return format.encode(np.asarray(random.standard_normal(shape) * scale))

    def labels(shape):
        return np.where(random.random(shape) < 0.15, ignored, random.integers(width, size=shape))

    def sometimes():
        return options and random.random() < 0.35

    def one_of(*values):
        return values[random.integers(len(values)) if options else 0]

    def summed_axes():
        return one_of(None, tuple(map(int, random.permutation(len(shape))[: random.integers(len(shape) + 1)])))

    def temperature():
        has_own = "token_logprobs" in op and sometimes()
        return format.encode(np.asarray(random.uniform(0.01, 2, rows))) if has_own else one_of(0.7, 0.01)

    table_rows = one_of(3, 1, 300) if "rows" in names and width < 5000 else 3
    if op in BY_VALUES and options:
        return _with_probabilities(_product_arguments(op, shape, floats, random, options), format, random)
    if op in PRODUCTS:
        draw = _attention_arguments if "attention" in op else _product_arguments
        return draw(op, shape, floats, random, options)
    if op in QUANTIZED:
        return _quantized_arguments(op, shape, floats, random, options)
    if op in RECURRENCES:
        return _recurrence_arguments(op, shape, format, random, options)
    if op in OF_IMAGES:
        return OF_IMAGES[op](op, shape, floats, random, options)
    if op == "_rotate":
        return _rotation_arguments(shape, floats, random, options)
    if op == "_ctc_paths":
        return _ctc_arguments(shape, floats)
    picks = (*rows, one_of(3, 1, 2, 9)) if sometimes() else rows
    ignored = one_of(0, -1) if "ignore_index" in names and sometimes() else -100
    rules = {
        "axis": lambda: summed_axes() if op in ("sum", "mean", "norm") and sometimes() else axis,
        "x": lambda: floats(shape),
        "y": lambda: one_of(floats(shape), 2, -0.3, floats(())),
        "v": lambda: format.encode(random.random(shape)),
        "form": lambda: one_of("product", "quotient", "lerp", "multiply", "divide", "choose", "clamp"),
        "high": lambda: one_of(0.0, 0.7, 6.0),
        "a": lambda: floats(shape),
        "b": lambda: floats(shape),
        "rows": lambda: table_rows,
        "padding_index": lambda: one_of(0, -1),
        "bias": lambda: floats(shape[-1:]),
        "mask": lambda: random.random(shape) < 0.7 if random.random() < 0.5 else floats(shape),
        "targets": lambda: floats(shape, 0.1) if sometimes() else labels(rows),
        "index": lambda: random.integers(table_rows, size=rows) if "rows" in names else labels(picks),
        "dlogprobs": lambda: floats(picks),
        "dloss": lambda: floats(rows),
        "dy": lambda: floats(rows if op in ("logsumexp_backward", "entropy_backward") else shape),
        "p": lambda: one_of(0.3, 0.0, 0.9, 1 - 1e-9),
        "seed": lambda: random.integers(99, size=rows) if op == "sample" and sometimes() else one_of(2**63 + 11, 5),
        "offset": lambda: one_of(2**32 - 5, 2**64 - 9),
        "row_stride": lambda: width + one_of(3, 0),
        "reduction": lambda: one_of("none", "sum"),
        "ignore_index": lambda: ignored,
        "weight": lambda: floats((width,), 3 if format.name == "float16" else one_of(3, 3, 3, 1e30, 1e-30)),
        "denominator": lambda: one_of(np.array(7), 0.5, 1e30),
        "temperature": temperature,
        "softcap": lambda: one_of(7.5, 30.0),
        "keepdims": lambda: True,
        "dtype": lambda: one_of(*contracts.FORMATS),
    }

    def draw(name):
        if name in rules:
            return rules[name]()
        return _as_in_contract(op, name, (shape, rows, (width,)), floats, random)

    always = {"axis"} | ({"ignore_index"} if ignored != -100 else set())
    given = {
        name: draw(name)
        for name, parameter in names.items()
        if name not in ("out", "backend") and (parameter.default is parameter.empty or name in always or sometimes())
    }
    # Without ml_dtypes, a bfloat16 result needs bfloat16 data.
    if given.get("dtype") == "bfloat16" and format.name != "bfloat16":
        del given["dtype"]
    if op == "_fused_arithmetic" and given["form"] not in ("quotient", "choose") and sometimes():
        given["b"] = None
    for name in (
        sorted(given.keys() & {"dy", "up", "mask", "residual", "y", "bias", "a", "b"}) if op in ELEMENTWISE else ()
    ):
        if is_array(given[name]) and options and random.random() < 0.2:
            part = [one_of(length, 1) for length in shape][random.integers(len(shape) + 1) :]
            given[name] = floats(tuple(part)) if name != data_name(given) else given[name]
    return given


def data_name(arguments):
    if "beta" in arguments:  # the delta rule
        return "v"
    return next((name for name in ("x", "logits", "gate", "q", "dy") if name in arguments), next(iter(arguments)))


def is_array(value):
    return isinstance(value, np.ndarray | BFloat16Bits)


def changed(array, change):
    """Applies a NumPy function to an array of any of the types."""
    return BFloat16Bits(change(array.bits)) if isinstance(array, BFloat16Bits) else change(array)


def each_array(arguments, change):
    return {name: changed(value, change) if is_array(value) else value for name, value in arguments.items()}


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def _fingerprint_of(result):
    """A NaN's sign and payload are free. Floats keep their own type, since widening them takes longer than an op."""
    type = type_of(result)
    if type not in FORMATS:
        values = decode(result)
        return type, values.shape, values.tobytes()
    format = FORMATS[type]
    stored = np.asarray(getattr(result, "bits", result))
    bits = stored.view(np.dtype(f"u{stored.itemsize}").newbyteorder(stored.dtype.byteorder))
    all_but_sign = 2 ** (8 * bits.itemsize - 1) - 1
    infinity = all_but_sign + 1 - 2 ** (format.precision - 1)
    canonical = bits.astype(f"u{bits.itemsize}", order="C")
    canonical[(canonical & all_but_sign) > infinity] = all_but_sign
    return type, bits.shape, canonical.tobytes()


def fingerprint(results):
    return [_fingerprint_of(result) for result in results]


def plain_results(op, arguments):
    """What every backend and layout must give. The contracts tie it to the exact values."""
    dense = each_array(arguments, lambda array: array.astype(array.dtype.newbyteorder("="), order="C"))
    return as_list(function_of(op)(**dense, backend="scalar"))


def call(op, arguments, run):
    """Runs an op in a runner's place. An array that is passed twice stays one array there."""
    sent = {id(value): run.send(value) for value in arguments.values() if is_array(value)}
    placed = {name: sent.get(id(value), value) for name, value in arguments.items()}
    return [run.fetch(result) for result in as_list(function_of(op)(**placed, backend=run.backend))]
