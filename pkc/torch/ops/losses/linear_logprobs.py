"""A linear layer and the log-probabilities of chosen tokens, a chunk of rows at a time."""

from typing import Any

from torch import Tensor

import pkc
from pkc.torch.core.checks import require_tensor
from pkc.torch.core.define import define_by_schema
from pkc.torch.core.derivatives import pulled_back, save_arguments, saved_arguments
from pkc.torch.core.results import statistic
from pkc.torch.core.sharding import gathered
from pkc.torch.ops.losses import logprobs
from pkc.torch.ops.losses.chunked_head import Gradients, chunks, gradients_formula, read_layer
from pkc.torch.ops.products import linear_formula

_ARGUMENTS = (
    "Tensor x, Tensor matrix, Tensor? bias, Tensor index, int chunk, bool with_entropy, "
    "float temperature, Tensor? temperatures, float? softcap, int ignore_index"
)


def _keywords(rows: slice, temperature: float, temperatures: Tensor | None, *others: Any) -> dict[str, Any]:
    own = temperatures[rows] if temperatures is not None and temperatures.ndim else temperatures
    return logprobs.keywords(temperature, own, *others)


def _new_results(x: Tensor, matrix: Tensor, bias: Any, index: Tensor, chunk: int, with_entropy: bool, *_: Any) -> Any:
    return statistic(x, index.shape), statistic(x, x.shape[:1] if with_entropy else (0,))


def _kernel(x: Tensor, matrix: Tensor, bias: Any, index: Tensor, chunk: int, with_entropy: bool, *options: Any) -> Any:
    values, entropy = _new_results(x, matrix, bias, index, chunk, with_entropy)
    for rows, logits in chunks(x, matrix, bias, chunk):
        found = pkc.token_logprobs(logits, index[rows], return_entropy=with_entropy, **_keywords(rows, *options))
        if with_entropy:
            values[rows], entropy[rows] = found
        else:
            values[rows] = found
    return values, entropy


def _formula(x: Tensor, matrix: Tensor, bias: Any, index: Tensor, chunk: int, with_entropy: bool, *options: Any) -> Any:
    values, entropy = logprobs.formula(linear_formula(x, matrix, bias), index, *options)
    return values, entropy if with_entropy else entropy[:0]


def _backward_kernel(dy: Tensor, dentropy: Tensor, wanted: list[bool], *arguments: Any) -> tuple[Tensor, ...]:
    x, matrix, bias, index, chunk, with_entropy, *options = arguments
    gradients = Gradients(x, matrix, wanted)
    # The kernel copies logits that it overwrites, so on a CPU it gets few at a time.
    piece = chunk if x.is_cuda else 32
    for rows, logits in chunks(x, matrix, bias, chunk):
        for first in range(0, len(logits), piece):
            part = logits[first : first + piece]
            own = slice(rows.start + first, rows.start + first + len(part))
            keywords: Any = _keywords(own, *options) | {"dentropy": dentropy[own] if with_entropy else None}
            pkc.token_logprobs_backward(dy[own], part, index[own], **keywords, out=part)
        gradients.add(rows, logits)
    return gradients.all()


_layer_gradients = define_by_schema(
    f"linear_token_logprobs_backward(Tensor dy, Tensor dentropy, bool[] wanted, {_ARGUMENTS})"
    " -> (Tensor, Tensor, Tensor)",
    _backward_kernel,
    lambda dy, dentropy, wanted, x, matrix, *_: Gradients(x, matrix, wanted).all(),
    formula=lambda dy, dentropy, *arguments: gradients_formula(_formula, (dy, dentropy), *arguments),
)


def _backward(ctx: Any, dy: Tensor, dentropy: Tensor) -> list[Tensor | None]:
    arguments, wanted = saved_arguments(ctx), list(ctx.needs_input_grad[:3])
    found = _layer_gradients(dy, dentropy, wanted, *arguments) if any(wanted) else [None] * 3
    gradients = [each if want else None for each, want in zip(found, wanted, strict=True)]
    if not ctx.needs_input_grad[7]:
        return gradients
    return [*gradients, *[None] * 4, *pulled_back(_formula, arguments, [7], (dy, dentropy))]


_op = define_by_schema(
    f"linear_token_logprobs({_ARGUMENTS}) -> (Tensor, Tensor)",
    _kernel,
    _new_results,
    save_arguments,
    _backward,
    formula=_formula,
)


def linear_token_logprobs(
    input: Tensor,
    linear_weight: Tensor,
    index: Tensor,
    *,
    linear_bias: Tensor | None = None,
    temperature: float | Tensor = 1.0,
    return_entropy: bool = False,
    softcap: float | None = None,
    ignore_index: int = -100,
    chunk_size: int | None = None,
) -> Any:
    """token_logprobs(linear(input, linear_weight, linear_bias), index), holding `chunk_size` rows of logits at a time.

    The backward pass computes them again. A temperature that needs a gradient makes it hold them all.

    The types are as in `linear_cross_entropy`. By default a chunk has 1,024 rows, or 2,048 on a GPU outside
    `reproducible`. Inside it, the results and the input's gradient have the bits of the separate steps. So has the
    weight's gradient, if `chunk_size` is a multiple of 256.
    """
    x, matrix, chunk = read_layer(input, linear_weight, linear_bias, chunk_size, rows_on_host=1024)
    require_tensor(index, "index")
    rows = input.shape[:-1]
    if index.shape[: len(rows)] != rows or index.ndim > input.ndim:
        raise ValueError(f"index must have shape {tuple(rows)}, or that and one more axis, got {tuple(index.shape)}")
    number, temperatures, *others = logprobs.options_for(input, temperature, softcap, ignore_index)
    if temperatures is not None and temperatures.ndim:
        temperatures = gathered(temperatures).flatten()
    picks = gathered(index).reshape(x.shape[0], *index.shape[len(rows) :])
    values, entropy = _op(x, matrix, linear_bias, picks, chunk, bool(return_entropy), number, temperatures, *others)
    values = gathered(values.reshape(index.shape))
    return (values, gathered(entropy.reshape(rows))) if return_entropy else values
