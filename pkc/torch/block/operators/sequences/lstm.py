"""LSTM, in the steps that PyTorch takes on a CPU without oneDNN. It would else pick a fused kernel for the device."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pkc._kernels import _FastPath, _lstm_cell
from pkc.torch.block.replacements import require, splits

State = tuple[Tensor, Tensor]  # the output, and the cell


class _Weights(NamedTuple):
    """Of one layer in one direction."""

    of_input: Tensor
    of_state: Tensor
    input_bias: Tensor | None = None
    state_bias: Tensor | None = None
    projection: Tensor | None = None


def _cell_in_steps(
    cell: Tensor, input_gate: Tensor, forget_gate: Tensor, candidate: Tensor, output_gate: Tensor
) -> Any:
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return cell, output_gate.sigmoid() * cell.tanh()


_cell = _FastPath(_lstm_cell, _cell_in_steps, one_type=True, views=True)  # one pass, where no gradient is recorded


def _step(from_input: Tensor, state: State, weights: _Weights) -> State:
    gates = F.linear(state[0], weights.of_state, weights.state_bias) + from_input
    cell, output = _cell(state[1].contiguous(), *gates.chunk(4, -1))  # the kernel's results lie as the old cell does
    return output if weights.projection is None else output @ weights.projection.T, cell


def _require_fit(x: Tensor, batch: int, state: Any, weights: _Weights) -> None:
    """What the products and their sum would broadcast, and not refuse."""
    require(len(state) == 2, f"an LSTM's state must be two tensors, got {len(state)}")
    wanted = [(batch, weights.of_state.shape[-1]), (batch, len(weights.of_state) // 4)]
    found = [tuple(each.shape) for each in state]
    require(x.ndim == 2 and found == wanted, f"an LSTM's state must have shapes {wanted} for this input, got {found}")


@splits("lstm_cell", rehearsed=False)
def cell(x: Tensor, state: list[Tensor], *parameters: Any) -> State:
    weights = _Weights(*parameters)
    _require_fit(x, len(x), state, weights)
    return _step(F.linear(x, weights.of_input, weights.input_bias), (state[0], state[1]), weights)


def _one_direction(
    x: Tensor, counts: list[int], first: State, weights: _Weights, backward: bool
) -> tuple[Tensor, State]:
    """x has the rows of each time in turn, which are those of the first `count` sequences."""
    _require_fit(x, counts[0], first, weights)
    steps = F.linear(x, weights.of_input, weights.input_bias).split(counts)
    state: Any = tuple(each[: counts[-1]] for each in first) if backward and counts[-1] < counts[0] else first
    outputs, ended = [], []
    for from_input in reversed(steps) if backward else steps:
        count, before = len(from_input), len(state[0])
        if count < before:
            ended.append([each[count:] for each in state])
            state = tuple(each[:count] for each in state)
        elif count > before:
            state = tuple(torch.cat([own, start[before:count]]) for own, start in zip(state, first, strict=True))
        state = _step(from_input, state, weights)
        outputs.append(state[0])
    if ended:
        state = tuple(map(torch.cat, zip(state, *reversed(ended), strict=True)))
    return torch.cat(outputs[::-1] if backward else outputs), state


def _layers(x: Tensor, counts: list[int], state: list[Tensor], parameters: list[Tensor], *options: Any) -> Any:
    has_biases, layers, dropout, train, is_bidirectional = options
    directions = 1 + is_bidirectional
    require(
        len(state) == 2 and len(state[0]) == len(state[1]) == layers * directions,
        f"an LSTM's state must be two tensors with {layers * directions} layers",
    )
    require(bool(counts), "Expected sequence length to be larger than 0 in RNN")
    each = len(parameters) // (layers * directions)
    firsts, lasts = list(zip(state[0], state[1], strict=True)), []
    for layer in range(layers):
        if layer and dropout and train:
            x = torch.dropout(x, dropout, True)
        outputs = []
        for number in range(layer * directions, (layer + 1) * directions):
            own: list[Any] = parameters[number * each : (number + 1) * each]
            weights = _Weights(*own[:2], *[None] * (0 if has_biases else 2), *own[2:])
            output, last = _one_direction(x, counts, firsts[number], weights, number % directions == 1)
            outputs.append(output)
            lasts.append(last)
        x = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
    return x, *map(torch.stack, zip(*lasts, strict=True))


@splits("lstm", rehearsed=False)
def lstm(x: Tensor, *others: Any) -> tuple[Tensor, ...]:
    if isinstance(others[0], Tensor):  # a packed sequence's counts
        return tuple(_layers(x, others[0].tolist(), *others[1:]))
    *others_, batch_first = others
    require(x.ndim == 3, f"an LSTM's input must have 3 axes, got {x.ndim}")
    x = x.transpose(0, 1) if batch_first else x
    y, *state = _layers(x.flatten(0, 1), [x.shape[1]] * len(x), *others_)
    y = y.unflatten(0, x.shape[:2])
    return y.transpose(0, 1) if batch_first else y, *state
