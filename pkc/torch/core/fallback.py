"""When a patched model must run PyTorch's own code, because the kernels would compute something else, or fail."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

import pkc
from pkc.torch.core import private_api
from pkc.torch.core.modes import is_exporting, is_tracing
from pkc.torch.core.sharding import is_dtensor

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


class StockCodeWarning(UserWarning):
    """A part of a patched model ran PyTorch's code in place of pkc's. The message says why.

    Each swap that `patch` made checks at every call that it still applies. These cases run the original code:

    - an MLP's activation, if its `act_fn` has a hook or was replaced;
    - a fused output layer, which then returns its logits, if it has a hook or LoRA, if the model has another
      `loss_function`, or if anything uses the logits before the loss;
    - a model's own norm, if its class has another `forward`;
    - any module that meets a sparse, nested or complex tensor, another subclass of Tensor, or a device with no
      backend.

    `warnings.simplefilter("error", pkc.torch.StockCodeWarning)` makes these errors. There is no warning under
    `torch.compile` and export, since it would break the graph.
    """


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _runs_on_gpu(device: int) -> bool:
    return bool(pkc._kernels._runs_on_gpu(device))


def _intercepts_ops(kind: Any) -> bool:
    own_function = getattr(kind.__torch_function__, "__func__", None) is not Tensor.__torch_function__.__func__  # type: ignore[attr-defined]
    return own_function or kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_distributed(tensor: Any) -> bool:
    """A DTensor, or the result of a collective that may still be on its way, which waits at any operator."""
    return is_dtensor(tensor) or type(tensor).__name__ == "AsyncCollectiveTensor"


def _is_known(tensor: Any) -> bool:
    """The last two classes are what PyTorch's compilers put in a plain tensor's place."""
    kinds = (Tensor, nn.Parameter, private_api.FakeTensor, private_api.FunctionalTensor)
    return type(tensor) in kinds or is_distributed(tensor)


def tensor_obstacle(tensor: Any) -> str | None:
    """Why the kernels cannot take this tensor, whatever its type."""
    if not _is_known(tensor) and (not isinstance(tensor, Tensor) or _intercepts_ops(type(tensor))):
        return f"it got a {type(tensor).__name__}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "it got a sparse, nested or opaque tensor"
    if not (tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and _runs_on_gpu(tensor.device.index))):
        return f"pkc has no backend for {tensor.device.type} here"
    return None


def obstacle(data: Any, *others: Any) -> str | None:
    """Why a call with these tensors is PyTorch's to make. Any but the first may be None."""
    if is_tracing():
        return "it is being traced, and the trace should run without pkc"
    if is_exporting():
        return "it is being exported, and the graph should run without pkc"
    for tensor in (data, *[other for other in others if other is not None]):
        if why := tensor_obstacle(tensor):
            return why
    if any(map(is_distributed, others)) and not is_distributed(data):
        return "it got a distributed tensor beside a plain input"
    return None if data.dtype in _FLOATS else f"it got a tensor of {data.dtype}"


def call_obstacle(module: nn.Module, name: str, own_hooks: bool = False) -> str | None:
    """Why a fused op cannot stand in for a call of this module. With `own_hooks`, its forward hooks will be run."""
    if "forward" in module.__dict__:
        return f"another library has replaced the forward of {name}"
    if private_api.has_hook(module, but_forward=own_hooks):
        return f"{name} has a hook"
    if private_api.has_hook_on_every_module():
        return "a hook is registered for every module"
    return None


def runs_stock(what: str, why: str | None) -> bool:
    """Whether there is an obstacle. If so, it warns, except where that would break a compiled graph."""
    if why is not None and not torch.compiler.is_compiling():
        warnings.warn(f"pkc's {what} ran as stock PyTorch, because {why}", StockCodeWarning, stacklevel=2)
    return why is not None
