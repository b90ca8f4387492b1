"""What a module has in place of a weight that is quantised, so that any code that reads the weight still works."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pkc.torch import pickles
from pkc.torch.core import private_api
from pkc.torch.core.conversions import as_autocast_would
from pkc.torch.ops.quantized import dequantize, quantized_linear

# What a tensor of the same shape, type and device answers rightly.
_PROPERTIES = "shape dtype device ndim layout requires_grad grad grad_fn is_cpu is_cuda is_meta is_leaf is_nested"
_METHODS = "size dim numel nelement is_floating_point __len__ __hash__"
_DESCRIBING = {getattr(Tensor, name).__get__ for name in _PROPERTIES.split()}
_DESCRIBING |= {getattr(Tensor, name) for name in _METHODS.split()}
_IN_PLACE_OPERATORS = {f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow")} | {
    "__setitem__",
    "__set__",
}


class PackedTensor(Tensor):
    """It has the weights' shape, type and device. A product or a look-up uses the packed weights, any other reader gets
    them expanded, and a write is an error.
    """

    packed: Any  # the pkc.QuantizedWeight
    is_transposed: bool  # its last two axes are then (inputs, outputs)
    _is_hf_initialized = True  # so that transformers never draws it again

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function in _DESCRIBING:
            return super().__torch_function__(function, (cls,), arguments, keywords)  # type: ignore[no-untyped-call]
        name = getattr(function, "__name__", "")
        writes = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith(("__", "requires_grad_")))
        written = next(iter(arguments), keywords.get("tensor")) if writes else keywords.get("out")
        if isinstance(written, cls):
            raise RuntimeError(
                f"a weight that is quantised to {written.packed.format} cannot be changed. "
                "Change it, or merge its adapters, before you quantise it"
            )
        if (
            function in _PACKED_WAYS
            and (result := _PACKED_WAYS[function](*arguments, **keywords)) is not NotImplemented
        ):
            return result
        arguments, keywords = private_api.tree_map_only(cls, expanded, (arguments, keywords))
        return function(*arguments, **keywords)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pickles.restore, ("packed_tensor", self.packed, self.dtype, self.is_transposed)

    def __deepcopy__(self, memo: Any) -> "PackedTensor":
        return packed_tensor(copy.deepcopy(self.packed, memo), self.dtype, self.is_transposed)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{self.packed.format} weights of shape {tuple(self.shape)}, as {self.dtype} on {self.device}>"


def packed_tensor(packed: Any, dtype: torch.dtype, is_transposed: bool = False) -> PackedTensor:
    shape = (*packed.shape[:-2], *packed.shape[:-3:-1]) if is_transposed else packed.shape
    # Code that goes round `__torch_function__` finds NaN, and so cannot be wrong unnoticed.
    result = (
        torch.full((), torch.nan, dtype=dtype, device=packed._panels.device).expand(shape).as_subclass(PackedTensor)
    )
    result.packed, result.is_transposed = packed, is_transposed
    return result


pickles.MAKERS["packed_tensor"] = packed_tensor


def expanded(weight: PackedTensor, index: Tensor | None = None) -> Any:
    packed = weight.packed
    values = dequantize(packed._panels, packed.format, packed.shape[-2], index).to(weight.dtype)
    return values.mT if weight.is_transposed else values


def times(x: Tensor, packed: Any, bias: Tensor | None) -> Any:
    """x @ weights.T + bias."""
    x, bias = as_autocast_would(x, bias)
    return quantized_linear(x, packed._panels, packed.format, packed.shape[0], bias)


def _is_matrix(weight: Any, is_transposed: bool) -> bool:
    return type(weight) is PackedTensor and weight.is_transposed == is_transposed and len(weight.packed.shape) == 2


def _product(x: Tensor, weight: Any, bias: Tensor | None, is_transposed: bool) -> Any:
    if not _is_matrix(weight, is_transposed) or isinstance(x, PackedTensor):
        return NotImplemented
    if bias is None or bias.shape == weight.packed.shape[:1]:
        return times(x, weight.packed, bias)
    return times(x, weight.packed, None) + bias


def _linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Any:
    return _product(input, weight, bias, False)


def _matmul(input: Tensor, other: Any, **options: Any) -> Any:
    return NotImplemented if options else _product(input, other, None, True)


def _addmm(input: Tensor, mat1: Tensor, mat2: Any, **options: Any) -> Any:
    return NotImplemented if options else _product(mat1, mat2, input, True)


def _embedding(
    input: Tensor, weight: Any, padding_idx: Any = None, max_norm: Any = None, *others: Any, **options: Any
) -> Any:
    return expanded(weight, input) if _is_matrix(weight, False) and max_norm is None else NotImplemented


def _indexed(weight: Any, index: Any) -> Any:
    """One of stacked experts."""
    is_number = isinstance(index, int) or (isinstance(index, Tensor) and index.ndim == 0)
    if type(weight) is not PackedTensor or len(weight.packed.shape) != 3 or not is_number:
        return NotImplemented
    return packed_tensor(weight.packed[int(index)], weight.dtype, weight.is_transposed)


def _transposed(weight: PackedTensor) -> Any:
    return packed_tensor(weight.packed, weight.dtype, not weight.is_transposed) if weight.ndim == 2 else NotImplemented


_PACKED_WAYS: dict[Any, Callable[..., Any]] = {
    F.linear: _linear,
    F.embedding: _embedding,
    torch.addmm: _addmm,
    Tensor.__getitem__: _indexed,
    **dict.fromkeys([torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, Tensor.mm], _matmul),
    **dict.fromkeys([Tensor.T.__get__, Tensor.mT.__get__, Tensor.t], _transposed),  # type: ignore[attr-defined]
    **dict.fromkeys([Tensor.data.__get__, Tensor.detach], lambda weight: weight),  # type: ignore[attr-defined]
}
