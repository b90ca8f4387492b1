"""Logits that are computed only if something other than the loss asks for them."""

import operator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from pkc.torch.registry import autocast_type


class DeferredLogits:
    """Stands for `head(hidden)`, as it would have been when this was made. Any use of it as a tensor computes that."""

    def __init__(self, head: nn.Linear, hidden: Tensor) -> None:
        self.head = head
        self.hidden = hidden.clone()  # the model may go on to change its own
        self.records_gradients = torch.is_grad_enabled()
        self.lower_type = autocast_type(hidden)
        self.computed: Tensor | None = None
        self.went_to_the_loss = False

    def can_be_fused(self) -> bool:
        same_modes = self.records_gradients == torch.is_grad_enabled() and self.lower_type == autocast_type(self.hidden)
        return same_modes and self.computed is None

    def compute(self) -> Any:
        if self.computed is None:
            device = "cuda" if self.hidden.is_cuda else "cpu"
            autocast = torch.autocast(device, self.lower_type, enabled=self.lower_type is not None)
            with autocast, torch.set_grad_enabled(self.records_gradients):
                self.computed = self.head(self.hidden)
        return self.computed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.compute(), name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return _on_computed(function, arguments, keywords)


def _forward_operator(name: str) -> None:
    def method(self: DeferredLogits, *others: Any) -> Any:
        return operator.methodcaller(name, *others)(self.compute())

    setattr(DeferredLogits, name, method)


# Python looks operators up on the class, so __getattr__ never sees them.
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    for _form in ("", "r", "i"):
        if hasattr(Tensor, f"__{_form}{_name}__"):
            _forward_operator(f"__{_form}{_name}__")
for _name in ("neg", "pos", "abs", "lt", "le", "gt", "ge", "eq", "ne", "getitem", "setitem", "len", "iter"):
    _forward_operator(f"__{_name}__")


class DeferredTensor(Tensor):
    """The same as a real tensor, which `isinstance` and an `autograd.Function` need. torch.compile cannot trace it."""

    deferred: DeferredLogits

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return _on_computed(function, arguments, keywords)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:  # type: ignore[override]
        # Autograd has been here already, and needs a result with no history.
        arguments, keywords = tree_map_only(cls, lambda each: computed(each).detach(), (arguments, keywords or {}))
        return function(*arguments, **keywords)


class _AsTensor(torch.autograd.Function):
    """Its backward pass runs only where another `autograd.Function` took the logits as they were."""

    @staticmethod
    def forward(ctx: Any, logits: DeferredLogits, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(hidden, weight)
        shape = (*hidden.shape[:-1], len(weight))
        dtype = hidden.dtype if hidden.dtype == torch.float64 else logits.lower_type or hidden.dtype
        tensor = DeferredTensor._make_wrapper_subclass(DeferredTensor, shape, dtype=dtype, device=hidden.device)
        tensor.deferred = logits
        return tensor

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight = (saved.to(dy.dtype) for saved in ctx.saved_tensors)
        rows = dy.reshape(-1, len(weight))
        dweight = rows.T @ hidden.reshape(len(rows), -1)
        return None, dy @ weight, dweight, rows.sum(0) if ctx.needs_input_grad[3] else None


DEFERRED = (DeferredLogits, DeferredTensor)


def defer(head: nn.Linear, hidden: Tensor) -> Any:
    logits = DeferredLogits(head, hidden)
    if torch.compiler.is_compiling():
        return logits
    return _AsTensor.apply(logits, logits.hidden, head.weight, head.bias)  # type: ignore[no-untyped-call]


def unwrapped(value: Any) -> Any:
    return value.deferred if isinstance(value, DeferredTensor) else value


def computed(value: Any) -> Any:
    return unwrapped(value).compute() if isinstance(value, DEFERRED) else value


def _on_computed(function: Any, arguments: Any, keywords: Any) -> Any:
    arguments, keywords = tree_map_only(DEFERRED, computed, (arguments, keywords or {}))
    return function(*arguments, **keywords)
