"""Convolution, norms, pooling, resizing, padding and sampling inside the block."""

import json
import math
import random
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from accuracy import assert_accurate
from draws import SEED, TIMES
from families import assert_same_bits
from released_images import hashes

import pkc.torch as pt
from pkc.torch.block.operators.images import layouts

IMAGE = (2, 3, 9, 11)


def test_what_was_released_keeps_its_bits():
    with pt.reproducible():
        assert hashes() == json.loads((Path(__file__).parent / "stored" / "image_hashes.json").read_text())


def test_any_convolution_is_near_float64s_and_has_pytorchs_strides(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # which some of these shapes crash
    draws = random.Random(SEED)
    for _ in range(round(120 * TIMES)):
        axes, groups, is_transposed = draws.randint(1, 3), draws.choice([1, 1, 2, 9]), draws.random() < 0.4
        size, stride, dilation, padding = (
            [draws.choice(each) for _ in range(axes)] for each in ([1, 2, 3], [1, 1, 2, 3], [1, 1, 2], [0, 1])
        )
        inputs, outputs = draws.choice([1, 3, 10]), draws.choice([1, 2, 18])
        x = torch.randn(2, groups * inputs, *[draws.randint(5, 8) for _ in range(axes)])
        weight = torch.randn(*((groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)), *size)
        options = (
            stride,
            padding,
            dilation,
            is_transposed,
            [draws.randrange(step) * is_transposed for step in stride],
            groups,
        )
        assert_accurate(
            lambda *arrays, options=options: torch.convolution(*arrays, *options),
            x,
            weight,
            torch.randn(groups * outputs),
            roundings=40,
        )
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        expected = torch.convolution(x, weight, None, *options)
        with pt.reproducible():
            assert torch.convolution(x, weight, None, *options).squeeze().stride() == expected.squeeze().stride()


def test_a_convolution_that_crashes_onednn_runs():
    x = torch.ones(3, 8, 14, 1).contiguous(memory_format=torch.channels_last)
    with pt.reproducible():
        assert F.conv2d(x, torch.ones(270, 8, 2, 1), None, (7, 2), (3, 1), (9, 2)).shape == (3, 270, 2, 2)


def resizing(mode, shape, **options):
    return (lambda x: F.interpolate(x, mode=mode, **options)), shape


CALLS = {
    "max_pool1d": (lambda x: F.max_pool1d(x, 3, 2, 1, 2, ceil_mode=True), (2, 3, 20)),
    "max_pool2d": (lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), IMAGE),
    "max_pool3d": (lambda x: F.max_pool3d(x, (2, 3, 2), 1), IMAGE),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, 2, divisor_override=3), IMAGE),
    "adaptive_max_pool2d": (lambda x: F.adaptive_max_pool2d(x, (4, 13), True), IMAGE),
    "adaptive_avg_pool2d": (lambda x: (F.adaptive_avg_pool2d(x, (4, 5)), F.adaptive_avg_pool2d(x, (3, 1))), IMAGE),
    "adaptive_avg_pool3d": (lambda x: F.adaptive_avg_pool3d(x, (2, 4, 12)), IMAGE),
    "lp_pool2d": (lambda x: F.lp_pool2d(x, 2, 2), IMAGE),
    "max_unpool2d": (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), (2, 3, 8, 10)),
    "fractional": (lambda x: F.fractional_max_pool2d(x, 2, 5, _random_samples=x.new_full((2, 3, 2), 0.3)), IMAGE),
    "local_response_norm": (lambda x: F.local_response_norm(x, 2), IMAGE),
    "twice the nearest": resizing("nearest", IMAGE, scale_factor=2),
    "nearest": resizing("nearest", IMAGE, size=(14, 5)),
    "nearest-exact": resizing("nearest-exact", (1, 2, 3, 4, 5), size=(7, 3, 9)),
    "linear": resizing("linear", (2, 3, 20), scale_factor=1.7),
    "trilinear": resizing("trilinear", (1, 2, 3, 4, 5), size=(7, 4, 3), align_corners=True),
    "bilinear": resizing("bilinear", IMAGE, size=(18, 22)),
    "bicubic": resizing("bicubic", IMAGE, size=(18, 22)),
    "antialiased bilinear": resizing("bilinear", IMAGE, size=(4, 15), antialias=True),
    "antialiased bicubic": resizing("bicubic", IMAGE, scale_factor=0.45, antialias=True),
    **{
        f"pad {mode}": (lambda x, mode=mode: F.pad(x, (2, -1, 3, 1), mode), IMAGE)
        for mode in ("reflect", "replicate", "circular")
    },
    "pad of a volume": (lambda x: F.pad(x, (1, 2, 0, 3, 2, 1), "reflect"), IMAGE),
    "weight_norm": (
        lambda v: [torch._weight_norm(v, g, dim) for g, dim in ((v[:, :1, :1], 0), (v[:1, :1], 2))],
        (4, 3, 5),
    ),
    "affine_grid": (lambda theta: F.affine_grid(theta, IMAGE, False), (2, 2, 3)),
}
if hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"):
    CALLS["lanczos"] = resizing("lanczos", IMAGE, size=(5, 17), antialias=True)


@pytest.mark.parametrize("name", CALLS)
def test_it_is_near_float64_and_ignores_the_batch(name):
    function, shape = CALLS[name]
    x = torch.randn(shape)
    assert_accurate(function, x, roundings=10)
    if (
        "fractional" not in name
        and shape == IMAGE
        and isinstance(together := pt.reproducible()(function)(x), torch.Tensor)
    ):
        assert_same_bits(pt.reproducible()(function)(x[1:]), together[1:])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "axes"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)])
def test_grid_sample(mode, axes, padding):
    x, grid = torch.randn(2, 3, *(4, 5, 6)[:axes]), torch.randn(2, *(3, 7, 2)[:axes], axes) * 1.5
    for aligns in (False, True):
        assert_accurate(
            lambda x, grid, aligns=aligns: F.grid_sample(x, grid, mode, padding, aligns), x, grid, roundings=10
        )


def test_bytes_are_resized_as_pytorch_does_where_its_kernels_agree():
    draws = random.Random(SEED)
    for _ in range(round(200 * TIMES)):
        x = torch.randint(256, (2, *[draws.randint(1, most) for most in (6, 60, 60)]), dtype=torch.uint8)
        options = {"size": [draws.randint(2, 50) for _ in range(2)], "mode": draws.choice(["bilinear", "bicubic"])}
        options |= {name: draws.random() < 0.5 for name in ("antialias", "align_corners")}
        assert torch.equal(pt.reproducible()(F.interpolate)(x, **options), F.interpolate(x, **options))


def test_bytes_resized_to_a_width_of_one_are_near_the_floats():
    x = torch.randint(256, (2, 1, 3, 14), dtype=torch.uint8)
    found = pt.reproducible()(F.interpolate)(x, (22, 1), mode="bilinear")
    assert (found - F.interpolate(x.double(), (22, 1), mode="bilinear")).abs().max() <= 1


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "adaptive_avg_pool2d"])
@pt.reproducible()
def test_planes_that_are_taken_a_few_at_a_time_keep_their_bits(name, monkeypatch):
    x = torch.randn(IMAGE)
    whole = CALLS[name][0](x)
    monkeypatch.setitem(layouts._CHUNK, "cpu", 400)
    assert all(map(torch.equal, CALLS[name][0](x), whole))


def test_a_nan_in_a_grid_and_an_empty_transposed_convolution_end_as_in_pytorch():
    x, grid = torch.randn(1, 1, 3, 4), torch.tensor([[[[math.nan, 0.3], [0.1, math.inf]]]])
    for padding in ("border", "reflection"):
        arguments = x, grid, "bilinear", padding, False
        torch.testing.assert_close(pt.reproducible()(F.grid_sample)(*arguments), F.grid_sample(*arguments))
    with pt.reproducible(), pytest.raises(RuntimeError, match="too small"):
        F.conv_transpose1d(torch.ones(1, 1, 2), torch.ones(1, 1, 1), padding=1)


def test_a_batch_norms_statistics_are_pytorchs_at_the_ends_of_the_range():
    x = torch.tensor([[1, math.inf, -math.inf, 5, 3e19, 1000.25], [math.inf, -math.inf, 2, 5, 4e19, 1000.5]])
    expected, found = torch.zeros(2, 6, dtype=torch.float64), torch.zeros(2, 6)
    F.batch_norm(x.double(), *expected, training=True, momentum=1)
    pt.reproducible()(F.batch_norm)(x, *found, training=True, momentum=1)
    torch.testing.assert_close(found.double(), expected, equal_nan=True, atol=0, rtol=1e-6)
