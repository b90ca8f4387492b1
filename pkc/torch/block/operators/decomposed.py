"""Operators that no transformer spends its time in. PyTorch's own decompositions write them with the others."""

import functools
from typing import Any

import torch
from torch import Tensor

from pkc.torch.block.replacements import OutOfRange, replaces, require
from pkc.torch.core import private_api

NAMES = """
    elu_backward mish mish_backward
    hardsigmoid_backward hardswish_backward glu glu_backward
    log_sigmoid_forward log_sigmoid_backward _prelu_kernel _prelu_kernel_backward logit logit_backward
    smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward
    binary_cross_entropy_backward xlogy special_entr logaddexp native_layer_norm_backward native_dropout_backward
    addr trace renorm unfold_backward col2im
""".split()  # noqa: SIM905


@functools.cache
def decomposition(name: str) -> Any:
    packet = getattr(torch.ops.aten, name)
    return private_api.decompositions[getattr(packet, "default" if "default" in packet.overloads() else "Tensor")]


def _replace(name: str) -> None:
    replaces(name)(lambda *arguments, **keywords: decomposition(name)(*arguments, **keywords))


for _name in NAMES:
    _replace(_name)


@replaces("binary_cross_entropy")
def binary_cross_entropy(probabilities: Tensor, target: Tensor, *options: Any) -> Any:
    for name, each in (("input", probabilities), ("target", target)):
        require(bool(((each >= 0) & (each <= 1)).all()), f"all elements of {name} should be between 0 and 1")
    return decomposition("binary_cross_entropy")(probabilities, target, *options)


def _classes(x: Tensor, target: Tensor) -> Tensor:
    """As the decompositions take them: int64, and with no axis for a single row."""
    return target.long().reshape(()) if x.ndim == 1 else target.long()


def _replace_nll_loss(name: str) -> None:
    @replaces(f"{name}_forward")
    def forward(x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int) -> Any:
        target = _classes(x, target)
        classes = x.shape[min(x.ndim - 1, 1)]
        # On a GPU, where this would make the host wait, the kernel that gathers asserts as PyTorch's does.
        if target.is_cpu and len(wrong := target[((target < 0) | (target >= classes)) & (target != ignored)]):
            raise OutOfRange(f"Target {int(wrong[0])} is out of bounds.")
        return decomposition(f"{name}_forward")(x, target, weight, reduction, ignored)

    @replaces(f"{name}_backward")
    def backward(dy: Tensor, x: Tensor, target: Tensor, *options: Any) -> Any:
        return decomposition(f"{name}_backward")(dy, x, _classes(x, target), *options)


_replace_nll_loss("nll_loss")
_replace_nll_loss("nll_loss2d")
