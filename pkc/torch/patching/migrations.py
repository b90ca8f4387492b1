"""Opens the pickles of earlier releases. Nothing else in pkc knows what those hold.

Formats 1 and 2 (releases 0.1.0 and 0.2.0) name each function and class by the module that had its code.
"""

import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

from torch import Tensor, nn

from pkc.torch.ops import modules
from pkc.torch.ops.losses.causal_lm import causal_lm_loss
from pkc.torch.patching import fused_head, gated_mlp, head_losses, rms_norms, rotary, subclasses

# ---- Format 1


def _gated_forward(mlp: Any, x: Tensor) -> Any:
    """An MLP holds this, bound to itself, as its forward."""
    return gated_mlp.fused_forward(mlp, x, gated_mlp.APART)


def drop_stored_forward(module: nn.Module) -> None:
    """Loading gives no chance to do this, so `patch` and `unpatch` do."""
    if getattr(vars(module).get("forward"), "func", None) is _gated_forward:
        del vars(module)["forward"]


class FusedForward:
    """A model holds this as its forward, and its methods as its loss and output layer. Loading one replaces it."""

    loss = staticmethod(causal_lm_loss)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.model, self.head = state["model"], state["head"]
        # The model is still empty. Once its state is read, pickle looks for __setstate__ on the object itself.
        vars(self.model)["__setstate__"] = self._load_model

    def _load_model(self, state: dict[str, Any]) -> None:
        del vars(self.model)["__setstate__"]
        self.model.__setstate__(state)
        self.model.__class__ = subclasses.subclass(fused_head.methods, self.model.__class__)
        for module, forward in ((self.model, self), (self.head, self.project)):
            if vars(module).get("forward") == forward:
                del vars(module)["forward"]

    # The next two run only where another library had wrapped them before the model was pickled.

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return type(self.model).forward(self.model, *arguments, **keywords)

    def project(self, hidden: Tensor) -> Tensor:
        return nn.Linear.forward(self.head, hidden)


def _load_module(module: nn.Module, stock: type, state: dict[str, Any]) -> None:
    """It does not say which modules `patch` swapped. Only a loss that the program built has a `z_loss`."""
    nn.Module.__setstate__(module, {"_pkc_was": None if "z_loss" in state else stock} | state)


# A model that still holds one of these is stored under the same name again.
_gated_forward.__module__ = "pkc.torch.patching"
FusedForward.__module__ = "pkc.torch.fused_head"

# ---- Format 2


class Formula:
    """A norm holds this in place of a plain tuple."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


# ---- The names of both

_PRIVATE_NAMES: dict[str, dict[str, Any]] = {
    "fused_head": {
        "FusedForward": FusedForward,
        "methods": fused_head.methods,
        "_output_methods": fused_head.output_methods,
    },
    "gated_mlp": {"methods": gated_mlp.methods, "fused_forward": _gated_forward},
    "head_losses": {
        "methods": head_losses.methods,
        "masked_lm_loss": head_losses.masked_lm_loss,
        "token_classification_loss": head_losses.token_classification_loss,
    },
    "own_norms": {"methods": rms_norms.methods, "Formula": Formula},
    "patching": {"_gated_forward": _gated_forward},
    "rotary": {"methods": rotary.methods},
    "subclasses": {"new_instance": subclasses.new_instance},
}
_MODULES_OF_PUBLIC_NAMES = """
    allreduce attention distributions dropouts elementwise embeddings functions linear_logprobs linear_loss logprobs
    losses modules norms optimizers products rows sampler stock sums
""".split()  # noqa: SIM905
# These three are packages now, with names of their own.
_PUBLIC_NAMES_OF_PACKAGES = {
    "block": ["reproducible"],
    "distributed": ["vocab_parallel_cross_entropy"],
    "patching": ["PatchReport", "patch", "unpatch"],
}


def _old_module(name: str) -> dict[str, Any]:
    """Its names. Pickle imports `pkc.torch` before it looks for the module, and then finds this one."""
    path = f"pkc.torch.{name}"
    return vars(sys.modules.setdefault(path, importlib.util.module_from_spec(ModuleSpec(path, None))))


def serve_old_names(public: dict[str, Any]) -> None:
    for module in _MODULES_OF_PUBLIC_NAMES:
        _old_module(module).update(public)
    for package, names in _PUBLIC_NAMES_OF_PACKAGES.items():
        _old_module(package).update({name: public[name] for name in names})
    for module, private in _PRIVATE_NAMES.items():
        _old_module(module).update(private)
    for name in ("SiLU", "Dropout", "CrossEntropyLoss"):
        setattr(getattr(modules, name), "__setstate__", functools.partialmethod(_load_module, getattr(nn, name)))  # noqa: B010
