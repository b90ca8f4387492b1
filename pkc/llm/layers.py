"""The modules that take the place of a model's linear layers and experts, with their bits."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pkc import _kernels
from pkc.torch.patching.packed_tensor import PackedTensor

_COLUMNS = _kernels._PANEL_COLUMNS
_PACKED_AT_ONCE = 1 << 22  # weights, so that packing needs little more memory than its result


def _narrowest_type(weight: Tensor) -> torch.dtype:
    """Decoding waits for memory, so weights that came from a 16-bit file are kept in 16 bits."""
    for dtype in (torch.bfloat16, torch.float16) if weight.dtype == torch.float32 else ():
        if all(torch.equal(part.to(dtype).float(), part) for part in weight.reshape(-1).split(_PACKED_AT_ONCE)):
            return dtype
    return weight.dtype


def _float_panels(stack: Tensor) -> Tensor:
    """From (matrices, outputs, inputs) to (matrices, panels, inputs * columns)."""
    count, outputs, inputs = stack.shape
    panels = torch.empty(count, -(-outputs // _COLUMNS), inputs, _COLUMNS, dtype=_narrowest_type(stack), device="cpu")
    at_once = -(-_PACKED_AT_ONCE // (inputs * _COLUMNS))
    for matrix, own in zip(stack, panels, strict=True):
        for rows, part in zip(matrix.split(at_once * _COLUMNS), own.split(at_once), strict=True):
            whole = F.pad(rows, (0, 0, 0, -len(rows) % _COLUMNS))
            part.copy_(whole.view(-1, _COLUMNS, inputs).mT)
    return panels.flatten(2)


class Projection(nn.Module):
    """A matrix of weights, or a stack of them. With a `plan`, it skips the rows beyond that step's tokens."""

    panels: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, plan: Tensor | None) -> None:
        super().__init__()
        self.outputs, self.plan = weight.shape[-2], plan
        if isinstance(weight, PackedTensor):
            self.format, panels = weight.packed.format, weight.packed._panels
            panels = panels if weight.ndim == 3 else panels[None]
        else:
            self.format, panels = None, _float_panels(weight if weight.ndim == 3 else weight[None])
        self.register_buffer("panels", panels)
        self.register_buffer("bias", None if bias is None else bias.detach())

    def forward(self, x: Tensor, experts: Tensor | None = None) -> Any:
        """x is (1, tokens, inputs), or (tokens, choices, inputs) with an expert for each row."""
        return _kernels._project(x, self.panels, self.format, self.outputs, self.bias, experts, self.plan)


def top_indices(x: Tensor, count: int) -> Any:
    """Those of the block's `topk`, for rows of float32."""
    return _kernels._top_indices(x.contiguous()[:, None], count)[:, 0]


class Experts(nn.Module):
    """The routing is data to its kernel, so one program serves any choice of experts."""

    def __init__(self, stock: Any, plan: Tensor) -> None:
        super().__init__()
        self.gate_up = Projection(stock.gate_up_proj, None, plan)
        self.down = Projection(stock.down_proj, None, plan)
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


def _float_weights(model: nn.Module) -> Iterator[Tensor]:
    return (each for name, each in model.named_parameters() if each.ndim > 1 and "embed_tokens" not in name)


def has_probabilities(model: Any) -> bool:
    """Whether an output's weights may be probabilities, which the block sums in another order than panels do."""
    head = model.lm_head.weight
    weights = [*_float_weights(model), *([] if isinstance(head, PackedTensor) else [head])]
    candidates = (each[each[..., :32].amin(-1) >= 0] for each in weights if each.shape[-1] > 256)
    return any(((rows.amin(-1) >= 0) & (rows.sum(-1) < 2) & rows.any(-1)).any() for rows in candidates)


def replace_layers(body: nn.Module, plan: Tensor) -> None:
    """One at a time, so that each float weight is freed as soon as it is packed."""
    for path in [path for path, _ in body.named_modules()]:
        try:
            module: Any = body.get_submodule(path)
        except AttributeError:
            continue  # its parent has been replaced
        if isinstance(module, nn.Linear):
            body.set_submodule(path, Projection(module.weight, module.bias, plan))
        elif hasattr(module, "experts"):
            module.experts = Experts(module.experts, plan)
            module.gate.forward = _with_native_topk(module.gate.forward)


def _with_native_topk(forward: Any) -> Any:
    def route(x: Tensor) -> Any:
        with _NativeTopK():
            return forward(x)

    return route
