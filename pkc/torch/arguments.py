"""Checks and conversions of the functions' arguments."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from pkc.torch.derivatives import is_transformed

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_plain(tensor: Tensor) -> bool:
    """Whether a kernel may take the tensor itself: it has memory, and nothing is tracing."""
    if torch.compiler.is_compiling():
        return False
    if type(tensor) not in PLAIN_TYPES or tensor.is_meta or not torch._C._has_storage(tensor):
        return False
    return not (is_in_torch_dispatch_mode() or torch._C._is_tracing())


def is_tracing() -> bool:
    """By `torch.jit.trace`, which the older ONNX exporter also uses."""
    return not torch.compiler.is_compiling() and torch._C._is_tracing()


def is_exporting() -> bool:
    """In PyTorch 2.11, torch.compile makes `torch.compiler.is_exporting()` true as well."""
    return torch.compiler._is_exporting_flag or (is_tracing() and torch.onnx.is_in_onnx_export())


def is_dtensor(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and hasattr(tensor, "placements")


def gathered(tensor: Tensor, first: int = 0) -> Tensor:
    """A DTensor and its gradient, whole from this axis on, since PyTorch cannot flatten every kind of shard."""
    if not is_dtensor(tensor):
        return tensor
    from pkc.torch.dtensor import Split

    split = Split(tensor, lambda axis: axis < first)
    whole: Tensor = split.whole(split.part(tensor))
    return whole


def may_overwrite(tensor: Tensor) -> bool:
    return not torch.is_grad_enabled() and is_plain(tensor) and not is_transformed()


def require_tensor(value: Any, name: str) -> None:
    if isinstance(value, Tensor):
        return
    if isinstance(value, torch.fx.Proxy):
        raise TypeError(f"{name} is a proxy of torch.fx, which traces only pkc's modules: use those, or torch.export")
    raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")


def require_floats(tensor: Tensor, name: str) -> None:
    require_tensor(tensor, name)
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must hold floats, got {tensor.dtype}")


def as_floats(tensor: Tensor, name: str) -> Tensor:
    """Integers become the default float type, as in PyTorch's functions."""
    require_tensor(tensor, name)
    is_whole = not tensor.is_floating_point() and not tensor.is_complex()
    return tensor.to(torch.get_default_dtype()) if is_whole else tensor


def as_signed(value: Any, name: str) -> Any:
    """An unsigned 64-bit integer with the same bits, since a schema's integers are signed."""
    if not isinstance(value, int | torch.SymInt):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, got {type(value).__name__}")
        value = int(value)
    if not 0 <= value < 2**64:
        raise ValueError(f"{name} must be in [0, 2**64), got {value}")
    return value - 2**64 if value >= 2**63 else value


def number_as_tensor(value: Any, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """torch.compile would make a new graph for each value that it had to fill a tensor with, but not for a factor."""
    if not torch.compiler.is_compiling():
        return torch.full((), value, dtype=dtype, device=device)
    ones = torch.ones((), dtype=torch.float64 if dtype.is_floating_point else dtype, device=device)
    return torch.mul(ones, value).to(dtype)


def into(out: Tensor | None, result: Tensor) -> Tensor:
    """The result, in `out` if that is given. As in PyTorch, an empty one is resized."""
    if out is None:
        return result
    require_floats(out, "out")
    if out.numel() and out.shape != result.shape:
        raise ValueError(f"out must have the result's shape, {tuple(result.shape)}, got {tuple(out.shape)}")
    return (out if out.numel() else out.resize_(result.shape)).copy_(result)


def require_constants(**values: Any) -> None:
    """An option that is passed on as a number would silently get no gradient."""
    for name, value in values.items():
        if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
            raise TypeError(f"{name} must not require a gradient, since pkc has none for it: detach it")


def autocast_type(tensor: Tensor) -> torch.dtype | None:
    """The type that autocast gives a matrix product on this tensor's device, or None where it is off."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None


def as_autocast_would(data: Tensor, *others: Tensor | None) -> tuple[Any, ...]:
    """The operands of a matrix product, in autocast's type where it is on."""
    narrow = autocast_type(data)
    if narrow is None:
        return data, *others
    casts = (torch.float32, torch.bfloat16, torch.float16)
    return tuple(each.to(narrow) if each is not None and each.dtype in casts else each for each in (data, *others))


def promotes(data: Tensor, other: Tensor) -> bool:
    """Whether a fused op would narrow `other`, which autocast has kept wide on purpose."""
    is_wider = other.dtype != data.dtype and other.is_floating_point() and autocast_type(data) is not None
    return is_wider and broadcasts(other.shape, data.shape)


def broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    """Written without `in`, which torch.compile answers wrongly for lengths that vary."""
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(own == 1 or own == length for own, length in pairs)


def refuse_scripting(names: dict[str, Any]) -> None:
    """Makes `torch.jit.script` say why it cannot compile the functions among these."""

    def refuse() -> None:
        raise TypeError("TorchScript cannot compile pkc.torch's functions: use its modules, or torch.export")

    for each in names.values():
        if inspect.isfunction(each) and each.__module__.startswith("pkc.torch."):
            vars(each)["__prepare_scriptable__"] = refuse
