"""The modules that take the place of a model's linear layers and experts, with their bits."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pkc import _kernels
from pkc.torch.patching.packed_tensor import PackedTensor

_COLUMNS = _kernels._PANEL_COLUMNS
# Every family defines and calls these in this order.
_INPUTS = {"q_proj": "attention", "k_proj": "attention", "v_proj": "attention", "gate_proj": "mlp", "up_proj": "mlp"}
_PACKED_AT_ONCE = 1 << 22  # weights, so that packing needs little more memory than its result


def _narrowest_type(weight: Tensor) -> torch.dtype:
    """Decoding waits for memory, so weights that came from a 16-bit file are kept in 16 bits."""
    for dtype in (torch.bfloat16, torch.float16) if weight.dtype == torch.float32 else ():
        if all(torch.equal(part.to(dtype).float(), part) for part in weight.reshape(-1).split(_PACKED_AT_ONCE)):
            return dtype
    return weight.dtype


def _new_weights(*shape: int, dtype: torch.dtype) -> Tensor:
    """In huge pages, where the system has them."""
    weights = torch.empty(shape, dtype=dtype, device="cpu")
    _kernels._expect_large_array(weights)
    return weights


def _joined(matrices: list[Tensor]) -> Tensor:
    whole = _new_weights(sum(map(len, matrices)), matrices[0].shape[1], dtype=matrices[0].dtype)
    return torch.cat(matrices, out=whole)


def _float_panels(stack: Tensor) -> Tensor:
    """From (matrices, outputs, inputs) to (matrices, panels, inputs * columns)."""
    count, outputs, inputs = stack.shape
    panels = _new_weights(count, -(-outputs // _COLUMNS), inputs, _COLUMNS, dtype=_narrowest_type(stack))
    at_once = -(-_PACKED_AT_ONCE // (inputs * _COLUMNS))
    for matrix, own in zip(stack, panels, strict=True):
        for rows, part in zip(matrix.split(at_once * _COLUMNS), own.split(at_once), strict=True):
            whole = F.pad(rows, (0, 0, 0, -len(rows) % _COLUMNS))
            part.copy_(whole.view(-1, _COLUMNS, inputs).mT)
    return panels.flatten(2)


def _format_of(weight: Tensor) -> Any:
    return weight.packed.format if isinstance(weight, PackedTensor) else None


class Projection(nn.Module):
    """A matrix of weights or a stack of them, or several with one input, whose outputs follow one another.

    `span` holds the first row that counts, and the end of those. It changes from step to step.
    """

    panels: Tensor
    bias: Tensor | None

    def __init__(self, weights: list[Any], bias: Tensor | None, span: Tensor | None) -> None:
        super().__init__()
        self.outputs = sum(each.shape[-2] for each in weights)
        self.format, self.span = _format_of(weights[0]), span
        parts = [each.packed._panels if self.format else each for each in weights]
        whole = _joined(parts) if parts[1:] else parts[0]
        stack = whole if whole.ndim == 3 else whole[None]
        self.register_buffer("panels", stack if self.format else _float_panels(stack))
        self.register_buffer("bias", None if bias is None else bias.detach())

    def forward(self, x: Tensor, experts: Tensor | None = None) -> Any:
        """x is (1, tokens, inputs), or (tokens, choices, inputs) with an expert for each row."""
        return _kernels._project(x, self.panels, self.format, self.outputs, self.bias, experts, self.span)


class _First(nn.Module):
    """The first of several linear layers that a model calls in turn on one input. It computes them all.

    Each product ends with the threads waiting for each other, and starts with nothing fetched ahead.
    """

    def __init__(self, layers: list[Any], span: Tensor) -> None:
        super().__init__()
        bias = None if layers[0].bias is None else torch.cat([each.bias for each in layers])
        self.projection = Projection([each.weight for each in layers], bias, span)
        self.sizes = [each.weight.shape[0] for each in layers]
        self.results: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        y = self.projection(x)
        self.results[:] = y.split(self.sizes, -1) if self.sizes[1:] else [y]
        return self.results.pop(0)


class _Later(nn.Module):
    def __init__(self, first: _First) -> None:
        super().__init__()
        self.results = first.results

    def forward(self, x: Tensor) -> Tensor:
        return self.results.pop(0)


def top_indices(x: Tensor, count: int) -> Any:
    """Those of the block's `topk`, for rows of float32."""
    return _kernels._top_indices(x, count)


class Experts(nn.Module):
    """The routing is data to its kernel, so one program serves any choice of experts."""

    def __init__(self, stock: Any, span: Tensor) -> None:
        super().__init__()
        self.gate_up = Projection([stock.gate_up_proj], None, span)
        self.down = Projection([stock.down_proj], None, span)
        self.activation = stock.act_fn
        # transformers' `eager` experts add their results one by one, in the order of their numbers.
        self.adds_in_order = stock.config._experts_implementation == "eager"

    def forward(self, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        count = chosen.shape[1]
        if self.adds_in_order:
            order = top_indices(-chosen.float(), count)
            chosen, shares = chosen.gather(1, order), shares.gather(1, order)
        gate, up = self.gate_up(x[:, None].expand(-1, count, -1), chosen).chunk(2, dim=-1)
        results: Tensor = self.down(self.activation(gate) * up, chosen) * shares[..., None]
        if not self.adds_in_order:
            return results.sum(1).to(x.dtype)
        total = torch.zeros_like(x)
        for each in results.to(x.dtype).unbind(1):
            total = total + each
        return total


class _NativeTopK(TorchFunctionMode):
    """The block's `topk` reads values in Python, which would cut a program at each layer."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is not torch.topk or keywords != {"dim": -1} or arguments[0].dtype != torch.float32:
            return function(*arguments, **keywords or {})
        indices = top_indices(*arguments)
        return arguments[0].gather(1, indices), indices


def has_probabilities(model: Any) -> bool:
    """Whether an output's weights may be probabilities, which the block sums in another order than panels do."""
    # With duplicates, a head that is tied to the embedding is listed too. Quantised weights are no parameters.
    named = model.named_parameters(remove_duplicate=False)
    weights = [each for name, each in named if each.ndim > 1 and "embed_tokens" not in name]
    candidates = (each[each[..., :32].amin(-1) >= 0] for each in weights if each.shape[-1] > 256)
    return any(((rows.amin(-1) >= 0) & (rows.sum(-1) < 2) & rows.any(-1)).any() for rows in candidates)


def _replace_linear_layers(parent: nn.Module, of_inputs: Tensor, of_results: Tensor) -> None:
    def kind(name: str) -> Any:
        """Neighbours of one kind can be joined."""
        layer: Any = getattr(parent, name)
        is_whole = layer.weight.shape[0] % _COLUMNS == 0
        return (_INPUTS.get(name, name), _format_of(layer.weight), layer.bias is None) if is_whole else name

    linear = [name for name, each in parent.named_children() if isinstance(each, nn.Linear)]
    for names in [list(group) for _, group in itertools.groupby(linear, kind)]:
        first = _First([getattr(parent, name) for name in names], of_results if names == ["o_proj"] else of_inputs)
        for name in names:
            setattr(parent, name, first if name == names[0] else _Later(first))


def replace_layers(layer: Any, tokens: Tensor, wanted: Tensor) -> None:
    """In one of a decoder's layers. All the tokens need keys and values, and only the `wanted` ones need results."""
    _replace_linear_layers(layer.self_attn, tokens, wanted)
    _replace_linear_layers(layer.mlp, wanted, wanted)
    if hasattr(layer.mlp, "experts"):
        layer.mlp.experts = Experts(layer.mlp.experts, wanted)
        layer.mlp.gate.forward = _with_native_topk(layer.mlp.gate.forward)


def _with_native_topk(forward: Any) -> Any:
    def route(x: Tensor) -> Any:
        with _NativeTopK():
            return forward(x)

    return route
