"""Puts the compiled shortcuts of pyx/call/torch_shortcuts.pxi before the kernels of a model's commonest operators."""

import functools
from functools import partial

import torch

import pkc
from pkc import _kernels
from pkc.torch.block.original_kernel import Key, OriginalKernel, cached_constant
from pkc.torch.core.registry import Function

_USUAL = (Key.AutogradCPU, Key.AutogradCUDA, Key.ADInplaceOrView, Key.BackendSelect, Key.CPU, Key.CUDA)
# A call with any other key has a subclass, another layout, a mode or a transform of torch.func.
UNUSUAL_KEYS = ~functools.reduce(int.__or__, (torch._C.DispatchKeySet(key).raw_repr() for key in _USUAL))
_ORIGINAL_PRODUCT = OriginalKernel.at("aten::mul.Tensor", "CPU")


def with_shortcut(original: OriginalKernel, general: Function) -> Function:
    match name := original.name.removeprefix("aten::"):
        case "add.Tensor" | "sub.Tensor" | "mul.Tensor" | "add_.Tensor" | "sub_.Tensor" | "mul_.Tensor":
            return partial(_kernels._arithmetic_shortcut, general, original.on_tensors, cached_constant, False)
        case "div.Tensor" | "div_.Tensor":
            return partial(_kernels._arithmetic_shortcut, general, original.on_tensors, cached_constant, True)
        case "copy_":
            return partial(_kernels._copy_shortcut, general, original.on_tensors)
        case "pow.Tensor_Scalar":
            return partial(_kernels._square_shortcut, general, _ORIGINAL_PRODUCT.on_tensors)
        case "rsqrt" | "silu" | "sigmoid" | "tanh":
            return partial(_kernels._function_shortcut, general, getattr(pkc, name))
        case "mean.dim":
            return partial(_kernels._mean_shortcut, general)
        case "linear":
            return partial(_kernels._linear_shortcut, general, UNUSUAL_KEYS)
        case "scaled_dot_product_attention":
            return partial(_kernels._attention_shortcut, general, UNUSUAL_KEYS)
    return general
