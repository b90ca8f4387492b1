"""Valid arguments for the ops on arrays of (batch, channels, *space). x has about the elements of `shape`."""

import math

import numpy as np

from pkc.records.windows import convolved_shape, pooled_shape


def _picker(random, options):
    return lambda *values: values[random.integers(len(values)) if options else 0]


def _space(places, axes, random):
    lengths = []
    for left in range(axes, 1, -1):
        lengths.append(max(1, round(places ** (1 / left) * random.uniform(0.5, 1.3))))
        places = max(1, places // lengths[-1])
    return [*lengths, max(places, 1)]


def _blank(shape):
    return np.broadcast_to(0, shape)


def convolution_arguments(op, shape, floats, random, options):
    """Without `options`, the result has the shape of x."""
    pick, elements = _picker(random, options), math.prod(shape)
    if not options:
        x_shape = (math.prod(shape[:-1]), 1, max(shape[-1], 1))
        arguments = {"x": floats(x_shape), "weight": floats((1, 1, 3)), "padding": 1}
        return ({} if op == "convolution" else {"dy": floats(x_shape)}) | arguments
    axes, elements = pick(1, 2, 2, 3), min(elements, 300_000)
    counts = [count for count in (1, 1, 1, 2, 3, 8, 17, 40, 270) if count * count <= 30 * elements]
    groups, inputs, outputs = pick(*counts[:-1]), pick(*counts), pick(*counts)
    if groups > 2:
        inputs, outputs = min(inputs, pick(1, 1, 4)), min(outputs, pick(1, 1, 9))
    size = [pick(1, 1, 2, 3, 3, 3, *[(), (7, 300), (5, 17), (2,)][axes]) for _ in range(axes)]
    size = (
        [min(each, max(3, elements // 10)) for each in size]
        if inputs * outputs * groups < 300
        else [min(each, 3) for each in size]
    )
    stride, padding, dilation = (
        [pick(*values) for _ in range(axes)] for values in ((1, 1, 1, 2, 3, 6), (0, 0, 1, 3), (1, 1, 1, 2, 5))
    )
    is_transposed, batch = pick(False, False, False, True), pick(1, 1, 2, 5)
    work = inputs * outputs * groups * math.prod(size)
    places = min(elements // (batch * groups * inputs), 300 * elements // (batch * work))
    places //= math.prod(stride) if is_transposed else 1
    reaches = [(taps - 1) * step - 2 * gap for taps, step, gap in zip(size, dilation, padding, strict=True)]
    space = [
        max(length, 1 + (-reach if is_transposed else reach))
        for length, reach in zip(_space(places, axes, random), reaches, strict=True)
    ]
    geometry = {"stride": tuple(stride), "padding": tuple(padding), "dilation": tuple(dilation), "groups": groups}
    geometry |= {
        "transposed": is_transposed,
        "output_padding": tuple(int(random.integers(step)) * is_transposed for step in stride),
    }
    x_shape = (batch, groups * inputs, *space)
    weight_shape = (groups * inputs, outputs, *size) if is_transposed else (groups * outputs, inputs, *size)
    arguments = {"x": floats(x_shape), "weight": floats(weight_shape, 0.3)} | geometry
    if op == "convolution":
        return arguments | pick({}, {"bias": floats((groups * outputs,))})
    return {"dy": floats(convolved_shape(_blank(x_shape), _blank(weight_shape), **geometry))} | arguments


def pooling_arguments(op, shape, floats, random, options):
    pick, axes = _picker(random, options), int(random.integers(1, 4)) if options else 1
    batch, channels = pick(math.prod(shape[:-1]), 1, 3) if not options else pick(1, 3), pick(1, 2, 8, 19, 40)
    space = (
        _space(min(math.prod(shape), 600_000) // (batch * channels), axes, random) if options else [max(shape[-1], 1)]
    )
    size = tuple(min(pick(1, 2, 3, 3, 7), length + 2) for length in space)
    geometry = {"size": size}
    if pick(False, False, False, True):
        geometry["adaptive"] = True
    elif options:
        padding = tuple(
            max(pick(0, taps // 2), (taps - length + 1) // 2) for taps, length in zip(size, space, strict=True)
        )
        geometry |= {"stride": pick(None, 1, 2, 5), "padding": padding, "ceil_mode": pick(False, True)}
        if "max" in op and min(space) > 13:
            geometry["dilation"] = pick(1, 2)
    x_shape = (batch, channels, *space)
    extras = pick({}, {"count_include_pad": False}, {"divisor_override": -3}) if "avg" in op else {}
    upstream = {"dy": floats(pooled_shape(_blank(x_shape), **geometry))} if op.endswith("_backward") else {}
    return upstream | {"x": floats(x_shape)} | geometry | extras


def channel_norm_arguments(op, shape, floats, random, options):
    pick = _picker(random, options)
    shape = (1, *shape)[-max(len(shape), 2) :]
    channels = shape[1]
    arguments = ({"dy": floats(shape)} if op.endswith("_backward") else {}) | {"x": floats(shape)}
    for name in ["weight"] if op.endswith("_backward") else ["weight", "bias"]:
        arguments |= pick({}, {name: floats((channels,))})
    if "group" in op:
        arguments["groups"] = pick(*[count for count in (1, 2, 3, 32, max(channels, 1)) if channels % count == 0])
    elif pick(False, True):
        arguments |= {"mean": floats((channels,)), "variance": floats((channels,))}  # some of which give NaN
    return arguments | pick({}, {"eps": 0.0}, {"eps": 0.1})
