"""The losses of transformers' other heads: masked-language, sequence-to-sequence and classifying ones.

Some call their `loss_function`. The others make a CrossEntropyLoss inside their forward, and so get a copy of that in
which the name means pkc's.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from pkc.torch.core import fallback, private_api
from pkc.torch.core.open_blocks import entries
from pkc.torch.ops import modules
from pkc.torch.ops.losses.cross_entropy import loss_along
from pkc.torch.ops.losses.options import options_for, stock_loss
from pkc.torch.patching.rebinding import innermost_forward, rebound_forward
from pkc.torch.patching.subclasses import has_subclass, stored_as
from pkc.torch.pickles import StoredFunction


def _mean_loss(logits: Tensor, labels: Tensor, num_items_in_batch: Any = None, ignore_index: int = -100) -> Tensor:
    options = options_for(logits, denominator=num_items_in_batch, ignore_index=ignore_index)
    targets = labels.reshape(logits.shape[:-1]).to(logits.device)
    if fallback.runs_stock("cross_entropy", fallback.obstacle(logits, targets)):
        return stock_loss(logits, targets, options)
    return loss_along(logits, targets, options)


def _masked_lm_loss(
    logits: Tensor, labels: Tensor, vocab_size: int, num_items_in_batch: Any = None, ignore_index: int = -100, **_: Any
) -> Tensor:
    """For transformers' ForMaskedLMLoss."""
    rows = logits if logits.shape[-1] == vocab_size else logits.view(-1, vocab_size)
    return _mean_loss(rows, labels, num_items_in_batch, ignore_index)


def _token_classification_loss(logits: Tensor, labels: Tensor, config: Any, **keywords: Any) -> Tensor:
    """For transformers' ForTokenClassification."""
    return _masked_lm_loss(logits, labels, config.num_labels, **keywords)


masked_lm_loss = StoredFunction("masked_lm_loss", _masked_lm_loss)
token_classification_loss = StoredFunction("token_classification_loss", _token_classification_loss)


class _Namespace:
    """torch.nn, but for its loss."""

    CrossEntropyLoss = modules.CrossEntropyLoss

    def __getattr__(self, name: str) -> Any:
        return getattr(nn, name)


def _meanings(kind: Any) -> dict[str, Any]:
    forward = innermost_forward(kind)
    if forward is None or "CrossEntropyLoss" not in forward.__code__.co_names:
        return {}
    ours = {"CrossEntropyLoss": (nn.CrossEntropyLoss, modules.CrossEntropyLoss), "nn": (nn, _Namespace())}
    return {
        name: meaning
        for name, (stock_meaning, meaning) in ours.items()
        if name in forward.__code__.co_names and forward.__globals__.get(name) is stock_meaning
    }


def makes_its_loss(kind: Any) -> bool:
    return bool(_meanings(kind))


@stored_as("head_loss")
def methods(model_class: Any) -> dict[str, Any]:
    current_forward = private_api.uncompiled(rebound_forward(model_class, _meanings(model_class)))

    # The Trainer and `generate` read the signature to learn what the model takes.
    @functools.wraps(model_class.forward)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        # Finding the changed forward ends a graph of torch.compile, which only the block may do unasked.
        is_stock = (torch.compiler.is_dynamo_compiling() and not entries) or not has_subclass(self)
        return (model_class.forward if is_stock else current_forward())(self, *arguments, **keywords)

    def extra_repr(self: Any) -> str:
        return "\n".join(filter(None, [model_class.extra_repr(self), "pkc.torch.cross_entropy"]))

    return {"forward": forward, "extra_repr": extra_repr}
