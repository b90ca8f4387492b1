"""The contracts of convolution and its gradients."""

import itertools
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting, size_of
from pkc.contracts.workload import Axes, Workload
from pkc.records.windows import convolved_shape, for_each_axis

_DEFAULTS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "transposed": False, "output_padding": 0}
# The shapes of x and the weight, and the options.
_CALLS: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
    ((1, 2, 5), (3, 2, 2), {}),
    ((2, 2, 3, 4), (2, 1, 2, 3), {"padding": 1, "groups": 2}),
    ((2, 2, 3), (2, 3, 3), {"stride": 2, "transposed": True, "output_padding": 1}),
    ((2, 31, 9, 8), (19, 31, 3, 3), {"padding": 1}),  # two runs of terms
    ((3, 3, 30, 41), (7, 3, 5, 4), {"stride": (2, 3), "padding": (2, 0)}),  # several boxes, and runs of windows
    ((2, 19, 11, 13), (19, 1, 7, 7), {"padding": 3, "groups": 19}),  # depthwise
    ((2, 18, 40), (27, 2, 3), {"dilation": 17, "groups": 9}),  # lanes across groups, and taps far apart
    ((1, 5, 4, 5), (261, 5, 1, 1), {"stride": 2}),  # two runs of outputs
    ((2, 33, 5, 7), (17, 33, 1, 1), {}),
    ((1, 4, 4, 5, 6), (6, 2, 2, 3, 2), {"padding": 1, "dilation": (1, 1, 2), "groups": 2}),
    ((2, 6, 5, 4), (6, 9, 4, 3), {"stride": (2, 1), "padding": 1, "groups": 2, "transposed": True}),
    ((1, 2, 18, 19), (2, 1, 17, 17), {"groups": 2}),  # a window longer than a run
    ((0, 3, 9), (2, 3, 4), {}),
]


def _calls(draws: Draws) -> Iterator[tuple[dict[str, Any], tuple[int, ...]]]:
    for shape, weight_shape, options in _CALLS:
        x, weight = draws.bell(shape), draws.bell(weight_shape, 0.3)
        geometry: dict[str, Any] = _DEFAULTS | options
        yield {"x": x, "weight": weight} | options, tuple(convolved_shape(x, weight, **geometry))


def cases(draws: Draws) -> Iterator[Case]:
    for number, (arguments, shape) in enumerate(_calls(draws)):
        yield Case(arguments | ({"bias": draws.bell(shape[1:2])} if number % 2 else {}))


def backward_cases(draws: Draws) -> Iterator[Case]:
    for arguments, shape in _calls(draws):
        yield Case({"dy": draws.bell(shape)} | arguments)


class _Windows:
    """The windows that slide over an image and give the maps. Each array has an axis for the groups in its products."""

    def __init__(self, image: Any, maps: Any, weight: Any, options: dict[str, Any]) -> None:
        """It takes their shapes."""
        self.groups, self.shapes = options["groups"], (tuple(image), tuple(maps), tuple(weight))
        named = [options[name] for name in ("stride", "padding", "dilation")]
        self.axes = for_each_axis(SimpleNamespace(shape=image), maps[2:], weight[2:], *named)
        # The far side has room for every window.
        self.padding = [
            (0, 0),
            (0, 0),
            *[(gap, count * step + size * spacing) for _, count, size, step, gap, spacing in self.axes],
        ]

    def taps(self) -> Iterator[tuple[Any, Any]]:
        """Each one's index in the weight, and that of its elements in the padded image."""
        for tap in itertools.product(*map(range, self.shapes[2][2:])):
            starts = [
                (place * spacing, count, step)
                for place, (_, count, _, step, _, spacing) in zip(tap, self.axes, strict=True)
            ]
            yield (..., *tap), (..., *[slice(start, start + count * step, step) for start, count, step in starts])

    def grouped(self, array: Any) -> Any:
        """(batch, groups, channels, places)"""
        return array.reshape(len(array), self.groups, array.shape[1] // self.groups, math.prod(array.shape[2:]))

    def by_group(self, weights: Any) -> Any:
        return weights.reshape(self.groups, -1, weights.shape[1])

    def maps(self, image: Any, weight: Any) -> Any:
        padded = np.pad(image, self.padding)
        terms = (self.by_group(weight[tap]) @ self.grouped(padded[under]) for tap, under in self.taps())
        return np.reshape(sum(terms), self.shapes[1])

    def image(self, maps: Any, weight: Any) -> Any:
        padded: Any = np.pad(np.zeros(self.shapes[0], maps.dtype), self.padding)
        for tap, under in self.taps():
            padded[under] += (self.by_group(weight[tap]).swapaxes(1, 2) @ self.grouped(maps)).reshape(
                padded[under].shape
            )
        return padded[(..., *[slice(gap, gap + length) for length, _, _, _, gap, _ in self.axes])]

    def weight(self, image: Any, maps: Any) -> Any:
        padded, weight = np.pad(image, self.padding), np.zeros(self.shapes[2], maps.dtype)
        for tap, under in self.taps():
            weight[tap] = (
                (self.grouped(maps) @ self.grouped(padded[under]).swapaxes(2, 3)).sum(0).reshape(weight.shape[:2])
            )
        return weight

    def expected(self, setting: Setting, form: str, a: Array, b: Array) -> Expected:
        _, maps, weight = self.shapes
        terms = {
            "maps": math.prod(weight[1:]),
            "image": weight[0] // self.groups,
            "weight": maps[0] * math.prod(maps[2:]),
        }[form]
        taps = math.prod(weight[2:]) if form == "image" else 0
        computing, product = setting.format.computing, getattr(self, form)
        roundings = min(terms, 256) + terms / 256 + 1 + taps
        error = (
            roundings * 2.0**-computing.precision * product(abs(a), abs(b)) + terms * (taps + 1) * computing.smallest
        )
        return Expected(product(setting.maths.lift(a), setting.maths.lift(b)), error)


def _windows_of(x: Array, weight: Array, options: dict[str, Any]) -> tuple[_Windows, bool]:
    options = _DEFAULTS | options
    shapes = x.shape, convolved_shape(x, weight, **options)
    image, maps = shapes[::-1] if options["transposed"] else shapes
    return _Windows(image, maps, weight.shape, options), bool(options["transposed"])


def convolution(setting: Setting, x: Array, weight: Array, bias: Any = None, **options: Any) -> list[Expected]:
    windows, is_transposed = _windows_of(x, weight, options)
    product = windows.expected(setting, "image" if is_transposed else "maps", x, weight)
    if bias is None:
        return [product]
    y = product.value + bias.reshape(-1, *[1] * (x.ndim - 2))
    return [Expected(y, product.error + setting.ulp(size_of(y) + product.error) / 2)]


def input_backward(setting: Setting, dy: Array, x: Array, weight: Array, **options: Any) -> list[Expected]:
    windows, is_transposed = _windows_of(x, weight, options)
    return [windows.expected(setting, "maps" if is_transposed else "image", dy, weight)]


def weight_backward(setting: Setting, dy: Array, x: Array, weight: Array, **options: Any) -> list[Expected]:
    windows, is_transposed = _windows_of(x, weight, options)
    return [windows.expected(setting, "weight", *((dy, x) if is_transposed else (x, dy)))]


def _unfolded(x: Array) -> Array:
    """For 3 x 3 windows with a padding of 1: (batch, height, width, channels and taps)."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return windows.transpose(0, 2, 3, 1, 4, 5).reshape(len(x), *x.shape[2:], -1)


def _is_linear_on_windows(run: Runner, draws: Draws) -> bool:
    x, weight, bias = draws.bell((2, 31, 5, 4)), draws.bell((3, 31, 3, 3)), draws.bell((3,))
    weight[0, 0, 0, 0] = np.inf  # which the padding's zeros meet
    y = run("linear", _unfolded(x), weight.reshape(3, -1), bias)
    return same_bits(run("convolution", x, weight, bias, padding=1), y.transpose(0, 3, 1, 2))


def _ignores_other_samples_and_groups(run: Runner, draws: Draws) -> bool:
    x, weight = draws.bell((3, 18, 7, 5)), draws.bell((18, 2, 3, 3))
    together = run("convolution", x, weight, padding=1, groups=9)
    return same_bits(together[1:2, 4:6], run("convolution", x[1:2, 4:6], weight[4:6], padding=1))


def _is_the_transpose(run: Runner, draws: Draws) -> bool:
    dy, weight = draws.bell((2, 5, 4)), draws.bell((5, 3, 3))
    dx = run("convolution_input_backward", dy, np.zeros((2, 3, 9)), weight, stride=2)
    return same_bits(dx, run("convolution", dy, weight, stride=2, transposed=True))


def _makes_up_no_terms(run: Runner, _: Draws) -> Any:
    dx = run(
        "convolution_input_backward", np.ones((1, 1, 2)), np.zeros((1, 1, 5)), np.array([[[np.inf, 1.0]]]), stride=2
    )
    return dx == [np.inf, 1, np.inf, 1, 0]


def _is_a_product_over_windows(run: Runner, draws: Draws) -> bool:
    x, dy = draws.bell((3, 2, 23, 19)), draws.bell((3, 3, 23, 19))
    product = run("matmul", dy.swapaxes(0, 1).reshape(3, -1), _unfolded(x).reshape(-1, 18))
    return same_bits(
        run("convolution_weight_backward", dy, x, np.zeros((3, 2, 3, 3)), padding=1).reshape(3, -1), product
    )


_BOUND = "that of a product of its terms"
CONTRACTS = [
    Contract(
        "convolution",
        _BOUND,
        cases,
        convolution,
        {
            "it has the bits of linear on the unfolded windows": _is_linear_on_windows,
            "other samples and groups change no bit": _ignores_other_samples_and_groups,
        },
    ),
    Contract(
        "convolution_input_backward",
        _BOUND,
        backward_cases,
        input_backward,
        {
            "it has the bits of the transposed convolution": _is_the_transpose,
            "an infinite weight reaches only the elements under its tap": _makes_up_no_terms,
        },
    ),
    Contract(
        "convolution_weight_backward",
        _BOUND,
        backward_cases,
        weight_backward,
        {"it has the bits of matmul over the unfolded windows": _is_a_product_over_windows},
    ),
]


def _workload(options: str, axes: Axes) -> Workload:
    gradients = [f"pkc.convolution_{name}_backward(dy, x, weight, {options}{{0}})" for name in ("input", "weight")]
    return Workload(
        "x weight",
        0,
        f"pkc.convolution(x, weight, {options}{{}})",
        f"({gradients[0]}, {gradients[1]})",
        f"pt.convolution(x, weight, {options})",
        gradients="x weight",
        takes_out=False,
        axes=axes,
        peers={"torch": f"F.conv2d(x, weight, {options})"},
    )


# A shape has the letters of its `Axes`: the batch, the channels, the height and the width.
WORKLOADS = {
    "convolution": _workload(
        "padding=1",
        Axes(
            "nchw",
            {"x": "nchw", "weight": "cc33", "out": "nchw"},
            [(8, 64, 56, 56), (8, 256, 14, 14), (1, 512, 7, 7)],
            lambda n, c, h, w: 9 * n * c * c * h * w,
        ),
    ),
    "depthwise_convolution": _workload(
        "padding=3, groups=x.shape[1]",
        Axes(
            "nchw",
            {"x": "nchw", "weight": "c177", "out": "nchw"},
            [(8, 96, 56, 56), (8, 384, 14, 14)],
            lambda n, c, h, w: 49 * n * c * h * w,
        ),
    ),
}
