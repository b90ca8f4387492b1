"""Cross-entropy, the log-probabilities of chosen tokens, and the divergence of two rows of logits."""

from typing import Any

from pkc.records.record import WIDE, Array, Result, like, record, row_shape
from pkc.records.rows import Arguments, Rows, along_last_axis, listed_axes

LOSS_OPTIONS = (
    "Tensor? weight, Tensor? denominator, int axis, str reduction, int ignore_index, float label_smoothing, "
    "float z_loss, float? softcap"
)


def loss_shape(logits: Array, axis: int, reduction: str) -> Result:
    return Result(logits, row_shape(logits, axis) if reduction == "none" else (), WIDE)


def _loss_shape(
    logits: Array, targets: Array, weight: Array, denominator: Array, axis: int, reduction: str, *others: Any
) -> Result:
    return loss_shape(logits, axis, reduction)


def _unless_reduced(arguments: Arguments) -> Any:
    return listed_axes(arguments["logits"], arguments["axis"]) if arguments["reduction"] == "none" else None


_LOSS = f"Tensor logits, Tensor targets, {LOSS_OPTIONS}"
_LOSS_ROWS = Rows(("logits",), ("targets", "dloss"), _unless_reduced)
record("cross_entropy", f"{_LOSS}, bool overwrite", _loss_shape, _LOSS_ROWS)
record("cross_entropy_backward", f"Tensor dloss, {_LOSS}", like(1), _LOSS_ROWS)
record(
    "cross_entropy_with_grad",
    _LOSS,
    lambda *arguments: (_loss_shape(*arguments), Result(arguments[0])),
    _LOSS_ROWS,
    results=2,
)

# `temperatures`, if given, replaces `temperature`, which a schema does not let be an array.
_PICKS = (
    "Tensor logits, Tensor index, float temperature, Tensor? temperatures=None, float? softcap=None, "
    "int ignore_index=-100"
)
_PICKS_ROWS = along_last_axis("logits", per_row=("index", "temperature", "temperatures", "dy", "dentropy"))
record("token_logprobs", _PICKS, lambda logits, index, *options: Result(logits, index.shape, WIDE), _PICKS_ROWS)
record("token_logprobs_backward", f"Tensor dy, Tensor? dentropy, {_PICKS}", like(2), _PICKS_ROWS)

_PAIR = "Tensor logits, Tensor target_logits, float temperature"
_PAIR_ROWS = along_last_axis("logits", "target_logits", per_row=("dloss",))
record("kl_div", _PAIR, lambda logits, *others: Result(logits, logits.shape[:-1], WIDE), _PAIR_ROWS)
record("kl_div_backward", f"Tensor dloss, {_PAIR}", like(1), _PAIR_ROWS)
