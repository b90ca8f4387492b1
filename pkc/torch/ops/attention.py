"""Scaled dot-product attention."""

from typing import Any

import torch
from torch import Tensor

from pkc._kernels import _attention_with_dropout, _attention_with_dropout_backward
from pkc.records import RECORDS
from pkc.torch.core.checks import broadcasts, require_constants, require_floats, require_tensor
from pkc.torch.core.conversions import as_autocast_would
from pkc.torch.core.define import define, define_by_schema
from pkc.torch.core.definition import Operator, saving
from pkc.torch.core.derivatives import gradient_of
from pkc.torch.core.results import statistic, statistic_type
from pkc.torch.ops.dropout import dropout_formula


def _kernel(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor | None, *options: Any) -> Any:
    return _attention_with_dropout(q, k, v, mask, 0 if seed is None else seed, *options)


def _backward_kernel(
    dy: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor | None, *options: Any
) -> Any:
    """The mask's gradient is empty unless it is wanted."""
    found = _attention_with_dropout_backward(dy, q, k, v, mask, 0 if seed is None else seed, *options)
    return (*found, statistic(q, (0,)))[:4]


def _fake_backward(dy: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, ...]:
    gradients = [q.new_empty(each.shape) for each in (q, k, v)]
    return *gradients, statistic(q, (*q.shape[:3], k.shape[2]) if others[-1] else (0,))


def _backward(ctx: Any, dy: Tensor) -> Any:
    """A mask's gradient comes for every head's queries by keys, and autograd sums it to the mask's shape."""
    q, k, v, mask, seed = ctx.saved_tensors  # checkpointing lets them be read only once
    with_dmask = mask is not None and ctx.needs_input_grad[3]
    return _gradients(dy, q, k, v, mask, seed, *ctx.options, with_dmask)[: 3 + with_dmask]


def _formula(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    p: float,
    aligned: str,
    scale: float | None,
) -> Tensor:
    wide, queries, keys = statistic_type(q), q.shape[2], k.shape[2]
    k, v = (each.to(wide).repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q.to(wide) @ k.transpose(-1, -2) * (max(q.shape[3], 1) ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = torch.where(mask, scores, -torch.inf) if mask.dtype == torch.bool else scores + mask.to(wide)
    if aligned != "none":
        diagonal = keys - queries if aligned == "last" else 0
        sees = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(diagonal)
        scores = torch.where(sees, scores, -torch.inf)
    has_key = (scores != -torch.inf).any(-1, keepdim=True)
    weights = torch.where(has_key, scores, 0).softmax(-1) * has_key
    weights = weights if seed is None else dropout_formula(weights, seed, p)
    return (weights @ v).to(q.dtype)


def _gradients_formula(dy: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Any, *others: Any) -> Any:
    *options, with_dmask = others
    mask = mask.expand(*q.shape[:3], k.shape[2]) if with_dmask else mask
    return (*gradient_of(_formula, 3 + with_dmask)(dy, q, k, v, mask, *options), q.new_empty(0))[:4]


_gradients = define_by_schema(
    f"attention_backward(Tensor dy, {RECORDS['attention'].parameters}, bool with_dmask)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _backward_kernel,
    _fake_backward,
    formula=_gradients_formula,
)
_attention: Operator = define("attention", _formula, saving(5), _backward, kernel=_kernel)


def _with_four_axes(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    """Its axes before the heads are broadcast to `batch`, and become one."""
    tensor = tensor[(None,) * (len(batch) + 3 - tensor.ndim)].expand(*batch, -1, -1, -1)
    return tensor.flatten(0, len(batch) - 1)


def _split_causal(mask: Any, is_causal: bool) -> tuple[Any, str]:
    """The mask's values, and which query a causal mask aligns with which key. PyTorch's CausalBias holds no values."""
    if type(mask).__name__ != "CausalBias":
        return mask, "first" if is_causal else "none"
    if is_causal:
        raise ValueError("is_causal must be False where attn_mask is a CausalBias")
    return None, "first" if mask.variant.name == "UPPER_LEFT" else "last"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As torch.nn.functional.scaled_dot_product_attention. A mask and `is_causal` may be given together.

    `is_causal` aligns the first query with the first key, as in PyTorch, and the mask may be a `CausalBias`. Dropout
    uses the mask that `dropout` draws for an array of (batch, heads, queries, keys). Such an array is held only for a
    mask that needs a gradient.
    """
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        require_floats(tensor, name)
        if tensor.ndim < 2:
            raise ValueError(f"{name} must have rows and a width, got shape {tuple(tensor.shape)}")
    if attn_mask is not None:
        require_tensor(attn_mask, "attn_mask")
    require_constants(dropout_p=dropout_p, scale=scale)
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be in [0, 1], got {dropout_p}")
    mask, aligned = _split_causal(attn_mask, is_causal)
    q, k, v, mask = as_autocast_would(query, key, value, mask)

    axes = max(q.ndim, k.ndim, v.ndim)
    batch = tuple(torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3], (1,)))
    if not (q.ndim == k.ndim == v.ndim == 4 and q.shape[0] == k.shape[0] == v.shape[0]):
        q, k, v = (_with_four_axes(each, batch) for each in (q, k, v))
        mask = mask if mask is None else _with_four_axes(mask, batch)
    heads = max(q.shape[1], k.shape[1], v.shape[1])
    if not enable_gqa and not all(broadcasts(each.shape[1:2], (heads,)) for each in (q, k, v)):
        raise ValueError(
            f"key and value must have query's {q.shape[1]} heads without enable_gqa, got {k.shape[1]} and {v.shape[1]}"
        )
    q = q.expand(-1, heads, -1, -1) if q.shape[1] == 1 else q
    if k.shape[1] != v.shape[1]:
        k, v = (each.repeat_interleave(heads // each.shape[1], 1) for each in (k, v))

    drops = 0 < dropout_p < 1
    seed = torch.randint(2**63 - 1, (), device=q.device) if drops else None
    p = float(dropout_p) if drops else 0.0
    y = _attention(q, k, v, mask, seed, p, aligned, scale)
    y = y * 0 if dropout_p == 1 else y
    return y if axes == 4 else y.reshape((*batch, *y.shape[1:])[-axes:])
