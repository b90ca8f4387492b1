"""Logits that are computed only if something other than the loss asks for them."""

import operator
from typing import Any

import torch
from torch import Tensor, nn

from pkc.torch.core import private_api
from pkc.torch.core.conversions import autocast_type
from pkc.torch.core.derivatives import pulled_back
from pkc.torch.core.modes import is_transformed
from pkc.torch.core.sharding import is_dtensor
from pkc.torch.ops.products import linear_formula

# The steps of a soft cap, in their order, by the names of the functions that take them.
_STEPS_OF_A_CAP = (("div", "__truediv__"), ("tanh",), ("mul", "__mul__", "__rmul__"))


def _partly_capped(logits: Any, cap: Any, steps: int) -> Any:
    logits = logits / cap if steps > 0 else logits
    logits = torch.tanh(logits) if steps > 1 else logits
    return logits * cap if steps > 2 else logits


class DeferredLogits:
    """Stands for `head(hidden)`, as it would have been when this was made, after so many steps of a soft cap.

    Any other use of it as a tensor computes that.
    """

    def __init__(self, head: nn.Linear, hidden: Tensor, cap: float | None = None, steps: int = 0) -> None:
        self.head, self.hidden, self.cap, self.steps = head, hidden, cap, steps
        self.records_gradients = torch.is_grad_enabled()
        self.lower_type = autocast_type(hidden)
        self.computed: Tensor | None = None
        self.went_to_the_loss = False

    def _is_untouched(self) -> bool:
        same_modes = self.records_gradients == torch.is_grad_enabled() and self.lower_type == autocast_type(self.hidden)
        return same_modes and self.computed is None

    def can_be_fused(self, has_cap: bool) -> bool:
        """`has_cap` says that the loss was asked for a cap of its own."""
        return self._is_untouched() and (self.steps == 0 or (self.steps == len(_STEPS_OF_A_CAP) and not has_cap))

    def after_step(self, name: str, numbers: Any) -> Any:
        """The deferred result of this function, if it is the next step of a cap. Otherwise None."""
        if self.steps == len(_STEPS_OF_A_CAP) or name not in _STEPS_OF_A_CAP[self.steps] or not self._is_untouched():
            return None
        if len(numbers) != (name != "tanh") or not all(type(each) in (int, float) for each in numbers):
            return None
        cap: Any = numbers[0] if numbers else self.cap
        if not 1e-30 < cap < 1e30 or self.cap not in (None, cap):
            return None
        return _handed_out(DeferredLogits(self.head, self.hidden, cap, self.steps + 1))

    def compute(self) -> Any:
        if self.computed is None:
            device = "cuda" if self.hidden.is_cuda else "cpu"
            autocast = torch.autocast(device, self.lower_type, enabled=self.lower_type is not None)
            with autocast, torch.set_grad_enabled(self.records_gradients):
                self.computed = _partly_capped(self.head(self.hidden), self.cap, self.steps)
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
        deferred = self.after_step(name, others)
        return operator.methodcaller(name, *others)(self.compute()) if deferred is None else deferred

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
        arguments, keywords = private_api.tree_map_only(
            cls, lambda each: computed(each).detach(), (arguments, keywords or {})
        )
        return function(*arguments, **keywords)


class _AsTensor(torch.autograd.Function):
    """Its backward pass runs only where another `autograd.Function` took the logits as they were."""

    @staticmethod
    def forward(ctx: Any, logits: DeferredLogits, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(hidden, weight, bias)
        ctx.cap = logits.cap, logits.steps
        shape = (*hidden.shape[:-1], len(weight))
        dtype = hidden.dtype if hidden.dtype == torch.float64 else logits.lower_type or hidden.dtype
        tensor: DeferredTensor = private_api.new_wrapper(DeferredTensor, shape, dtype=dtype, device=hidden.device)
        tensor.deferred = logits
        return tensor

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        def formula(hidden: Tensor, *parameters: Any) -> Any:
            return _partly_capped(linear_formula(hidden.to(dy.dtype), *parameters), *ctx.cap)

        saved = ctx.saved_tensors
        return None, *(*pulled_back(formula, saved, range(2 if saved[2] is None else 3), dy), None)[:3]


DEFERRED = (DeferredLogits, DeferredTensor)


def _handed_out(logits: DeferredLogits) -> Any:
    """As a tensor, unless PyTorch is itself standing others in for tensors."""
    head = logits.head
    if torch.compiler.is_compiling() or is_transformed() or is_dtensor(head.weight) or is_dtensor(logits.hidden):
        return logits
    return _AsTensor.apply(logits, logits.hidden, head.weight, head.bias)  # type: ignore[no-untyped-call]


def defer(head: nn.Linear, hidden: Tensor) -> Any:
    return _handed_out(DeferredLogits(head, hidden.clone()))  # the model may go on to change its own


def unwrapped(value: Any) -> Any:
    return value.deferred if isinstance(value, DeferredTensor) else value


def computed(value: Any) -> Any:
    return unwrapped(value).compute() if isinstance(value, DEFERRED) else value


def _on_computed(function: Any, arguments: Any, keywords: Any) -> Any:
    if arguments and isinstance(arguments[0], DEFERRED) and not keywords:
        deferred = unwrapped(arguments[0]).after_step(getattr(function, "__name__", ""), arguments[1:])
        if deferred is not None:
            return deferred
    arguments, keywords = private_api.tree_map_only(DEFERRED, computed, (arguments, keywords or {}))
    return function(*arguments, **keywords)
