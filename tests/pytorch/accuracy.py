"""Compares a function of float32 tensors inside the block with stock PyTorch's in float64."""

import torch
from torch.utils._pytree import tree_leaves

import pkc.torch as pt

U = 2.0**-24


def with_gradients(function, inputs):
    """Each result's gradient is a fixed pattern of small whole numbers."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    results = tree_leaves(function(*leaves))
    live = [each for each in results if each.requires_grad]
    upstream = [(torch.arange(each.numel()) % 7 - 2).view(each.shape).to(each) for each in live]
    return [each.detach() for each in results] + list(torch.autograd.grad(live, leaves, upstream) if live else ())


def widest(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def assert_accurate(function, *inputs, roundings=4, gradient_roundings=None):
    """Within so many roundings of each result's largest magnitude. It must have the same bits in any layout."""
    exact = with_gradients(function, list(map(widest, inputs)))
    with pt.reproducible():
        found = with_gradients(function, inputs)
        reordered = with_gradients(
            function,
            [each.permute(*range(each.ndim)[::-1]).contiguous().permute(*range(each.ndim)[::-1]) for each in inputs],
        )
    for number, (ours, again, theirs) in enumerate(zip(found, reordered, exact, strict=True)):
        assert torch.equal(ours, again), f"result {number} changes with the layout"
        allowed = gradient_roundings if gradient_roundings and number >= len(found) - len(inputs) else roundings
        error = (widest(ours) - theirs).abs().max() / theirs.abs().max().clamp_min(1e-300) / U
        assert ours.shape == theirs.shape and error <= allowed, f"result {number} is {error:.1f} roundings off"
