"""Makes a transformers model train through `linear_cross_entropy`, with its own forward pass otherwise unchanged.

That pass runs on a view of the model, in which the output layer defers its product and the loss takes it over. The
model itself is never changed during a call, so other threads and replicas are not affected. The exception is an output
layer that FSDP shards, since its weight is whole only inside a call of it.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pkc.torch.core import fallback, private_api
from pkc.torch.ops.losses.causal_lm import causal_lm_loss, next_tokens_and_options
from pkc.torch.ops.losses.linear_loss import linear_cross_entropy
from pkc.torch.patching import chosen_loss
from pkc.torch.patching.deferred_logits import DEFERRED, DeferredLogits, computed, defer, unwrapped
from pkc.torch.patching.subclasses import stored_as, subclass

_RESCALING = ("logit_scale", "logits_scaling", "lm_head_multiplier")
_WHAT = "linear_cross_entropy"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _linear_is_stock() -> bool:
    """A library may replace the class's forward at any time."""
    return getattr(nn.Linear.forward, "__globals__", None) is vars(nn.modules.linear)


def _is_sharded(head: Any) -> bool:
    """Whether it is a linear layer that FSDP alone has changed."""
    kinds = type(head).__bases__
    if len(kinds) != 2 or kinds[0].__name__ != "FSDPModule" or kinds[1] is not nn.Linear:
        return False
    hooks = private_api.forward_hooks(head)
    return all(getattr(hook, "__self__", None) is private_api.fsdp_state(head) for hook in hooks)


def is_fused(model: Any) -> bool:
    return hasattr(type(model), "_pkc_is_fused")


def obstacle(model: Any) -> str | None:
    """Why the model's head cannot be fused with its loss, as things stand now."""
    head = model.get_output_embeddings()
    is_sharded = _is_sharded(head)
    if not is_sharded and private_api.fsdp_state(head) is not None and isinstance(head, nn.Linear):
        return "FSDP's output layer has a group, a hook or a subclass: shard a plain one alone, or leave it to the root"
    if not (type(head) is nn.Linear or is_sharded) or not _linear_is_stock():
        return "its output layer is not a plain nn.Linear"
    # The loss takes the place of the layer's result, and would be rounded in its stead.
    if is_sharded and private_api.fsdp_output_type(head) in (torch.bfloat16, torch.float16):
        return "FSDP casts the result of its output layer to 16 bits"
    if model.loss_function is not causal_lm_loss:
        return "its loss_function has been replaced"
    return fallback.call_obstacle(head, "its output layer", own_hooks=is_sharded)


def lasting_obstacle(model: Any) -> str | None:
    """Why fusing would never take effect."""
    if "forward" in vars(model):
        return "another library has replaced its forward"
    if "labels" not in inspect.signature(model.forward).parameters:
        return "its forward takes no labels"
    if not any(child is model.get_output_embeddings() for child in model.children()):
        return "its output layer is inside another module"
    config = model.config.get_text_config()
    changes = [name for name in _RESCALING if getattr(config, name, None) not in (None, 1)]
    return f"it changes the logits before the loss ({changes[0]})" if changes else None


class _DeferringHead:
    def __init__(self, head: nn.Linear) -> None:
        self.head = head

    def __call__(self, input: Tensor) -> Any:
        head = self.head
        parameters = (head.weight, head.bias) if type(head) is nn.Linear else ()
        if fallback.runs_stock(_WHAT, fallback.obstacle(input, *parameters)):
            return head(input)
        return defer(head, input)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.head, name)


def _inside(head: Callable[[Tensor], Tensor], forward: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """forward(hidden), between FSDP's hooks if the head has them."""
    if type(head) is nn.Linear:
        return forward(hidden)
    vars(head)["forward"] = forward
    try:
        return head(hidden)
    finally:
        del vars(head)["forward"]


def _loss(logits: Any, *arguments: Any, **keywords: Any) -> Tensor:
    logits = unwrapped(logits)
    if isinstance(logits, DeferredLogits) and logits.can_be_fused(has_cap=keywords.get("softcap") is not None):
        logits.went_to_the_loss = True
        head = logits.head
        targets, options = next_tokens_and_options(logits.hidden, len(head.weight), *arguments, **keywords)
        options = {"softcap": logits.cap} | options

        def loss_of(hidden: Tensor) -> Tensor:
            return linear_cross_entropy(hidden, head.weight, targets, linear_bias=head.bias, **options)

        return _inside(head, loss_of, logits.hidden)
    fallback.runs_stock(_WHAT, "the model used its logits before the loss")
    return causal_lm_loss(computed(logits), *arguments, **keywords)


class _View:
    """The model, but for its output layer and its loss."""

    loss_function = staticmethod(_loss)
    _pkc_model: Any = None  # torch.compile inspects the object before __init__ has run

    def __init__(self, model: Any) -> None:
        object.__setattr__(self, "_pkc_model", model)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._pkc_model, name)
        return _DeferringHead(value) if value is self._pkc_model.get_output_embeddings() else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._pkc_model, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `super().forward` works."""
        return type(self._pkc_model)


@stored_as("fused_head_output")
def output_methods(output_class: Any) -> dict[str, Any]:
    """A transformers output drops a field that is None, which would move the next one into the logits' place.

    Wrappers such as DistributedDataParallel build the output again, so its class has to keep that place.
    """
    # PyTorch 2.11's compiler cannot look these up.
    fill_in, names = output_class.__post_init__, tuple(output_class.__dataclass_fields__)

    def keep_the_place(self: Any) -> None:
        fill_in(self)
        self["logits"] = self.logits
        for name in names:
            if name in self.keys():
                self.move_to_end(name)

    # PyTorch registers output classes under their module and name, and the stock class must keep its entry.
    return {"__post_init__": keep_the_place, "__module__": __name__}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keeping_the_place(output_class: type) -> Any:
    return subclass(output_methods, output_class)


def _settled(value: Any) -> Any:
    logits = unwrapped(value)
    return logits.computed if logits.went_to_the_loss else logits.compute()


def _without_deferred(output: Any) -> Any:
    if hasattr(output, "to_tuple") and isinstance(getattr(output, "logits", None), DEFERRED):
        fields = {name: _settled(value) if name == "logits" else value for name, value in output.items()}
        return _keeping_the_place(type(output))(**fields)
    return private_api.tree_map_only(DEFERRED, _settled, output)


@stored_as("fused_head")
def methods(model_class: Any) -> dict[str, Any]:
    labels_position = list(inspect.signature(model_class.forward).parameters).index("labels") - 1

    # The Trainer and `generate` read the signature to learn what the model takes.
    @functools.wraps(model_class.forward)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        labels = arguments[labels_position] if len(arguments) > labels_position else keywords.get("labels")
        if not (self.training and is_fused(self)) or labels is None or fallback.runs_stock(_WHAT, obstacle(self)):
            return model_class.forward(self, *arguments, **keywords)
        return _without_deferred(model_class.forward(_View(self), *arguments, **keywords))

    return {"forward": forward, "_pkc_is_fused": True} | chosen_loss.methods(model_class)
