"""What PyTorch is doing with a call: running it, tracing it, exporting it or transforming it."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from pkc.torch.core.derivatives import is_transformed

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


def may_overwrite(tensor: Tensor) -> bool:
    return not torch.is_grad_enabled() and is_plain(tensor) and not is_transformed()
