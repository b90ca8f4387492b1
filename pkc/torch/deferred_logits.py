"""Logits that are computed only if something other than the loss asks for them."""

import operator
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


class DeferredLogits:
    """Stands for `head(hidden)`. Any use of it as a tensor computes that."""

    def __init__(self, head: nn.Linear, hidden: Tensor) -> None:
        self.head, self.hidden = head, hidden
        self.computed: Tensor | None = None
        self.went_to_the_loss = False

    def compute(self) -> Any:
        if self.computed is None:
            self.computed = self.head(self.hidden)
        return self.computed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.compute(), name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        arguments, keywords = tree_map_only(cls, cls.compute, (arguments, keywords or {}))
        return function(*arguments, **keywords)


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
