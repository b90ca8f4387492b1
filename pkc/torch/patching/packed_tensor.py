"""What a module has in place of a weight that is quantised, so that any code that reads the weight still works."""

import copy
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pkc.torch import pickles
from pkc.torch.core import private_api
from pkc.torch.core.modes import is_transformed
from pkc.torch.ops.quantized import dequantize, panels_of, times

# What a tensor of the same shape, type and device answers rightly.
_PROPERTIES = "shape dtype device ndim layout requires_grad grad grad_fn is_cpu is_cuda is_meta is_leaf is_nested _base"
_METHODS = "size dim numel nelement stride storage_offset is_contiguous is_floating_point _is_view __len__ __hash__"
_DESCRIBING = {getattr(Tensor, name).__get__ for name in _PROPERTIES.split()}
_DESCRIBING |= {getattr(Tensor, name) for name in _METHODS.split()}
_FREEZING = {Tensor.requires_grad_, *(getattr(Tensor, name).__set__ for name in ("requires_grad", "grad"))}
_ASSIGNING = re.compile(r"__(i(add|sub|mul|div|truediv|pow)|setitem|set)__|.*[^_]_(\.\w+)?")


def _written_by(function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    if function in _FREEZING and len(arguments) == 2 and (arguments[1] is None or arguments[1] is False):
        return None
    if _ASSIGNING.fullmatch(getattr(function, "__name__", "")) or keywords.get("inplace"):
        return next(iter(arguments), keywords.get("tensor"))
    return keywords.get("out")


def _memory_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _read(function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Calls the function on floats. A result that is a view of those refuses writes too, since they would be lost."""
    if any(isinstance(each, _ReadOnly) for each in private_api.tree_leaves(_written_by(function, arguments, keywords))):
        raise RuntimeError(
            "a quantised weight, or a view of one, cannot be changed or trained. "
            "Call pkc.torch.dequantize on its model or its module first, or clone it"
        )
    temporaries: list[Tensor] = []

    def as_floats(weight: _ReadOnly) -> Tensor:
        temporaries.append(weight.as_floats())
        return temporaries[-1]

    def guarded(result: Tensor) -> Tensor:
        is_view = type(result) is Tensor and result.numel() and _memory_of(result) in map(_memory_of, temporaries)
        return result.as_subclass(_ReadOnly) if is_view else result

    arguments, keywords = private_api.tree_map_only(_ReadOnly, as_floats, (arguments, keywords))
    result = function(*arguments, **keywords)
    if isinstance(result, np.ndarray):
        result.flags.writeable = False
    is_traced = torch.compiler.is_compiling() or is_transformed()
    return result if is_traced else private_api.tree_map_only(Tensor, guarded, result)


class _ReadOnly(Tensor):
    """Floats that were expanded from a quantised weight."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function in _DESCRIBING:
            with private_api.without_torch_function():
                return function(*arguments, **keywords)
        result = _PACKED_WAYS[function](*arguments, **keywords) if function in _PACKED_WAYS else NotImplemented
        return _read(function, arguments, keywords) if result is NotImplemented else result

    def as_floats(self) -> Tensor:
        with private_api.without_torch_function():
            return self.as_subclass(Tensor)


class PackedTensor(_ReadOnly):
    """It has the weights' shape, type and device, and no memory of its own. A product or a look-up uses the packed
    weights, any other reader gets them expanded, and a write is an error.
    """

    packed: Any  # the pkc.QuantizedWeight
    is_transposed: bool  # its last two axes are then (inputs, outputs)
    _is_hf_initialized = True  # so that transformers never draws it again

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:  # type: ignore[override]
        """For the few readers that go round `__torch_function__`, as `torch.tensor` does."""
        return _read(function, arguments, keywords or {})

    def as_floats(self) -> Any:
        return expanded(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pickles.restore, ("packed_tensor", self.packed, self.dtype, self.is_transposed)

    def __deepcopy__(self, memo: Any) -> "PackedTensor":
        return packed_tensor(copy.deepcopy(self.packed, memo), self.dtype, self.is_transposed)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{self.packed.format} weights of shape {tuple(self.shape)}, as {self.dtype} on {self.device}>"


def packed_tensor(packed: Any, dtype: torch.dtype, is_transposed: bool = False) -> PackedTensor:
    shape = (*packed.shape[:-2], *packed.shape[:-3:-1]) if is_transposed else packed.shape
    packed._panels = panels_of(packed)
    result: PackedTensor = private_api.tensor_without_memory(
        PackedTensor, shape, dtype=dtype, device=packed._panels.device
    )
    result.packed = packed
    result.is_transposed = is_transposed
    return result


pickles.MAKERS["packed_tensor"] = packed_tensor


def expanded(weight: PackedTensor, index: Tensor | None = None) -> Any:
    packed = weight.packed
    values = dequantize(packed._panels, packed.format, packed.shape[-2], index).to(weight.dtype)
    return values.mT if weight.is_transposed else values


def is_matrix(weight: Any, is_transposed: bool) -> bool:
    return type(weight) is PackedTensor and weight.is_transposed == is_transposed and len(weight.packed.shape) == 2


def _product(x: Tensor, weight: Any, bias: Tensor | None, is_transposed: bool) -> Any:
    if not is_matrix(weight, is_transposed) or isinstance(x, _ReadOnly):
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
    return expanded(weight, input) if is_matrix(weight, False) and max_norm is None else NotImplemented


def _indexed(weight: Any, index: Any) -> Any:
    """One of stacked experts."""
    is_number = isinstance(index, int) or (isinstance(index, Tensor) and index.ndim == 0)
    if type(weight) is not PackedTensor or len(weight.packed.shape) != 3 or not is_number:
        return NotImplemented
    return packed_tensor(weight.packed[int(index)], weight.dtype, weight.is_transposed)


def _transposed(weight: Any) -> Any:
    if type(weight) is not PackedTensor or weight.ndim != 2:
        return NotImplemented
    return packed_tensor(weight.packed, weight.dtype, not weight.is_transposed)


def _itself(weight: Any) -> Any:
    return weight if type(weight) is PackedTensor else NotImplemented


_PACKED_WAYS: dict[Any, Callable[..., Any]] = {
    F.linear: _linear,
    F.embedding: _embedding,
    torch.addmm: _addmm,
    Tensor.__getitem__: _indexed,
    **dict.fromkeys([torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, Tensor.mm], _matmul),
    **dict.fromkeys([Tensor.T.__get__, Tensor.mT.__get__, Tensor.t], _transposed),  # type: ignore[attr-defined]
    **dict.fromkeys([Tensor.data.__get__, Tensor.detach], _itself),  # type: ignore[attr-defined]
}
