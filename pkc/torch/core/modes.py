"""What PyTorch is doing with a call: running it, tracing it, exporting it or transforming it."""

import torch
from torch import Tensor

from pkc._kernels import _are_plain
from pkc.torch.core import private_api


def is_plain(tensor: Tensor) -> bool:
    """Whether a kernel may take the tensor itself. torch.compile cannot follow the guard, which is compiled."""
    return not torch.compiler.is_dynamo_compiling() and _are_plain(tensor)


def has_values(tensor: Tensor) -> bool:
    """Whether Python may branch on them: not if a tracer would keep only one branch, or `vmap` has a batch of them."""
    if torch.compiler.is_dynamo_compiling() or is_tracing() or private_api.proxy_mode() is not None:
        return False
    return type(tensor) is Tensor and not tensor.is_meta and not private_api.is_batched(tensor)


def is_transformed() -> bool:
    """By torch.func, or by forward-mode AD."""
    return private_api.are_transforms_active() or private_api.is_in_dual_level()


def is_tracing() -> bool:
    """By `torch.jit.trace`, which the older ONNX exporter also uses."""
    return not torch.compiler.is_compiling() and torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def is_exporting() -> bool:
    return private_api.is_export_running() or (is_tracing() and torch.onnx.is_in_onnx_export())


def may_overwrite(tensor: Tensor) -> bool:
    return not torch.is_grad_enabled() and is_plain(tensor)
