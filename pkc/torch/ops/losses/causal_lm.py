"""The loss of a language model that predicts each next token."""

import math
from typing import Any

import torch
from torch import Tensor

from pkc.torch.core import fallback
from pkc.torch.core.checks import require_floats, require_tensor
from pkc.torch.ops.losses.cross_entropy import (
    loss_along,
)
from pkc.torch.ops.losses.options import (
    options_for,
    stock_loss,
)

_KEYWORDS = ("weight", "reduction", "label_smoothing", "z_loss", "softcap", "denominator")


def next_tokens_and_options(
    rows: Tensor,
    classes: int,
    labels: Tensor,
    vocab_size: int | None = None,
    num_items_in_batch: int | Tensor | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **keywords: Any,
) -> tuple[Tensor, dict[str, Any]]:
    """The label of each row is the token after it. The labels are shifted, so that the rows need no copy."""
    if vocab_size is not None and vocab_size != classes:
        raise ValueError(f"vocab_size must be the length of the logits' last axis, {classes}, got {vocab_size}")
    if shift_labels is None:
        require_tensor(labels, "labels")
        shift_labels = torch.nn.functional.pad(labels[..., 1:].long(), (0, 1), value=ignore_index)
    if shift_labels.numel() != math.prod(rows.shape[:-1]):
        raise ValueError(f"labels must have shape {tuple(rows.shape[:-1])}, got {tuple(shift_labels.shape)}")
    options = {name: keywords[name] for name in _KEYWORDS if keywords.get(name) is not None}
    if num_items_in_batch is not None and "denominator" in options:
        raise ValueError("denominator must be None where num_items_in_batch is given, which is one too")
    targets = shift_labels.reshape(rows.shape[:-1]).to(rows.device)
    return targets, {"denominator": num_items_in_batch, "ignore_index": ignore_index} | options


def causal_lm_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int | None = None,
    num_items_in_batch: int | Tensor | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **kwargs: Any,
) -> Tensor:
    """A transformers model's `loss_function`: the mean loss of each next token, or their sum over `num_items_in_batch`.

    It also takes the keywords of `cross_entropy`. It ignores all others, since a model passes its own on to the loss.

    It shifts the labels, and makes no copy of the logits.
    """
    require_floats(logits, "logits")
    targets, given = next_tokens_and_options(
        logits, logits.shape[-1], labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, **kwargs
    )
    options = options_for(logits, **given)
    if fallback.runs_stock("causal_lm_loss", fallback.obstacle(logits, targets)):
        return stock_loss(logits, targets, options)
    return loss_along(logits, targets, options, kwargs.get("overwrite_logits", False))
