"""Lets a model's commonest calls skip their general kernels, and so their rehearsals. The bits are the same."""

import functools
from typing import Any

import torch
from torch import float32

import pkc
from pkc._kernels import _attention_in_order_of_q, _FastPath, _fused_arithmetic, _linear_by_values
from pkc.records import RECORDS
from pkc.records.record import Function
from pkc.torch.block.original_kernel import OriginalKernel, constant

_WIDE = (float32, torch.float64)
_UNARY = {record.in_pytorch: getattr(pkc, name) for name, record in RECORDS.items() if record.in_pytorch}


def _with_number(original: Function, divides: bool) -> Function:
    def kernel(a: Any, b: Any, alpha: Any = None) -> Any:
        # A GPU would multiply by the reciprocal of a divisor that is on the host.
        if type(b) not in (float, int) or alpha is not None or a.dtype not in _WIDE or (divides and not a.is_cpu):
            return NotImplemented
        return original(a, constant(b, a.dtype))

    return kernel


def _conversion(original: Function) -> Function:
    """Processors differ only where they make integers or float16."""

    def kernel(destination: Any, source: Any, *options: Any) -> Any:
        dtype = destination.dtype
        is_exact = isinstance(source, torch.Tensor) and (dtype is source.dtype or dtype in (float32, torch.bfloat16))
        return original(destination, source, *options) if is_exact else NotImplemented

    return kernel


@functools.cache
def _square() -> Function:
    """It is first called while PyTorch's own product is still in place."""
    multiply = OriginalKernel.at("aten::mul.Tensor", "CPU").on_tensors

    def kernel(x: Any, exponent: Any) -> Any:
        return multiply(x, x) if exponent == 2 and type(exponent) is not complex and x.is_cpu else NotImplemented

    return kernel


def _clamp(view: Any, low: Any = None, high: Any = None) -> Any:
    """One pass, where the general way takes a second for the zeros."""
    limits_fit = all(type(each) in (int, float) and abs(each) < 2**24 for each in (low, high))
    if not limits_fit or view.source.dtype is not float32:
        return NotImplemented
    return _fused_arithmetic("clamp", view, view, view, low, high=high)


def _mean_of_rows(view: Any, dim: Any, keepdim: bool = False, **options: Any) -> Any:
    if options or dim != [-1] or view.source.dtype is not float32:
        return NotImplemented
    return pkc.mean(view, -1, keepdims=keepdim)


def with_fast_path(original: OriginalKernel, general: Function) -> Function:
    below_autograd = functools.partial(_FastPath, general=general, one_type=True, is_dispatched=True)
    # For floats of one type, PyTorch's own kernels copy exactly, and take one IEEE operation for each element.
    if_alike = functools.partial(below_autograd, original.on_tensors, only_tensors=True)
    match name := original.name.removeprefix("aten::"):
        case "add.Tensor" | "sub.Tensor" | "mul.Tensor" | "add_.Tensor" | "sub_.Tensor" | "mul_.Tensor":
            return if_alike(general=below_autograd(_with_number(original.on_tensors, divides=False)))
        case "div.Tensor" | "div_.Tensor":
            return if_alike(general=below_autograd(_with_number(original.on_tensors, divides=True)))
        case "neg":
            return if_alike()
        case "copy_":
            return if_alike(general=below_autograd(_conversion(original.on_tensors), one_type=False))
        case "pow.Tensor_Scalar":
            return below_autograd(_square())
        case "clamp":
            return below_autograd(_clamp, views=True)
        case "mean.dim":
            return below_autograd(_mean_of_rows, views=True)
        case "linear":
            return _FastPath(_linear_by_values, general, one_type=True, views=True)
        case "scaled_dot_product_attention":
            return _FastPath(_attention_in_order_of_q, general, views=True)
    return below_autograd(_UNARY[name], views=True) if name in _UNARY else general
