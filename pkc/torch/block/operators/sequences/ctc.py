"""The loss of connectionist temporal classification, and its gradient, in float64.

A *state* is a place in the target with a blank before, between and after its labels. A path stays at a state, takes
one step, or skips a blank between two different labels.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import pkc
from pkc._kernels import _ctc_paths
from pkc.torch.block.replacements import FLOATS, converted, replaces, require


def _as_list(lengths: Any) -> list[int]:
    if not isinstance(lengths, Tensor):
        return list(lengths)
    require(not lengths.is_floating_point(), "input_lengths and target_lengths must be integral")
    return list(lengths.flatten().tolist())


def _padded(targets: Tensor, lengths: list[int], blank: int) -> Tensor:
    """(batch, the longest length), from that or from all the targets in one row."""
    longest = max(lengths)
    is_label = torch.arange(longest, device=targets.device) < targets.new_tensor(lengths)[:, None]
    if targets.ndim == 1:
        require(len(targets) == sum(lengths), f"targets must have {sum(lengths)} labels, got {len(targets)}")
        return targets.new_full(is_label.shape, blank).masked_scatter_(is_label, targets)
    fits = targets.ndim == 2 and len(targets) == len(lengths) and targets.shape[1] >= longest
    require(fits, f"targets must have {len(lengths)} rows of at least {longest} labels, got {tuple(targets.shape)}")
    return targets[:, :longest].masked_fill(~is_label, blank)


def _before_emitting(emitted: Tensor, labels: Tensor) -> Any:
    """For (frames, batch, states): the log-probability of all the paths that reach each state at each frame."""
    batch, states = labels.shape
    barrier = emitted.new_zeros(batch, states)
    barrier[:, 2:].masked_fill_(labels[:, 2:] == labels[:, :-2], -math.inf)
    start = emitted.new_full((batch, states + 2), -math.inf)
    start[:, 2] = 0
    return _ctc_paths(emitted, barrier, start)


class _Lattice:
    def __init__(self, log_probs: Tensor, targets: Tensor, frames: Any, lengths: Any, blank: int) -> None:
        frames, lengths = _as_list(frames), _as_list(lengths)
        require(log_probs.dtype in FLOATS, f"log_probs must hold floats, got {log_probs.dtype}")
        require(
            log_probs.ndim == 3 and log_probs.numel() > 0,
            f"log_probs must be (frames, batch, classes), and not empty, got {tuple(log_probs.shape)}",
        )
        require(targets.dtype in (torch.int64, torch.int32), f"targets must be int64 or int32, got {targets.dtype}")
        most, batch, classes = log_probs.shape
        require(
            len(frames) == len(lengths) == batch,
            f"input_lengths and target_lengths must be of size batch_size, {batch}",
        )
        require(0 <= blank < classes, f"blank must be in label range, got {blank} for {classes} classes")
        require(min(frames) >= 0 and max(frames) <= most, f"input_lengths must be from 0 to {most}, got {frames}")
        require(min(lengths) >= 0, f"target_lengths must be at least 0, got {min(lengths)}")
        targets = _padded(targets.to(log_probs.device, torch.int64), lengths, blank)
        require(
            bool(((targets >= 0) & (targets < classes)).all()),
            f"targets must be below the {classes} classes, and at least 0",
        )
        self.labels = targets.new_full((batch, 2 * targets.shape[1] + 1), blank)
        self.labels[:, 1::2] = targets
        self.frames, self.states = targets.new_tensor(frames), 2 * targets.new_tensor(lengths) + 1
        self.emitted = log_probs.gather(2, self.labels.expand(most, -1, -1)).double()
        self.alphas = _before_emitting(self.emitted, self.labels).add_(self.emitted)

    def losses(self) -> Any:
        rows = torch.arange(len(self.labels), device=self.labels.device)
        last = F.pad(self.alphas[(self.frames - 1).clamp_min(0), rows], (1, 0), value=-math.inf)
        ends = last.gather(1, torch.stack([self.states - 1, self.states], 1))
        of_no_frames = torch.zeros_like(ends[:, 0]).masked_fill_(self.states > 1, math.inf)
        return torch.where(self.frames > 0, 0.0 - pkc.logsumexp(ends), of_no_frames)

    def betas(self) -> Tensor:
        """The same for the paths from each state to the end, which are those of each sequence in reverse."""
        frames, batch, states = self.emitted.shape
        times = (self.frames - 1 - torch.arange(frames, device=self.frames.device)[:, None]).clamp_min(0)
        places = (self.states[:, None] - 1 - torch.arange(states, device=self.frames.device)).clamp_min(0)

        def reversed_(values: Tensor) -> Tensor:
            return values.gather(0, times[..., None].expand(-1, -1, states)).gather(2, places.expand(frames, batch, -1))

        return reversed_(_before_emitting(reversed_(self.emitted), self.labels.gather(1, places)))


# A rehearsal would change the lengths, which are values here.
@replaces("_ctc_loss", rehearsed=False)
def loss(
    log_probs: Tensor, targets: Tensor, frames: Any, lengths: Any, blank: int = 0, zero_infinity: bool = False
) -> Any:
    lattice = _Lattice(log_probs, targets, frames, lengths, blank)
    return converted(lattice.losses(), log_probs.dtype), converted(lattice.alphas.transpose(0, 1), log_probs.dtype)


@replaces("_ctc_loss_backward", rehearsed=False)
def backward(
    dloss: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    frames: Any,
    lengths: Any,
    _: Tensor,
    alphas: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """As in PyTorch, it is the gradient for the logits before a log_softmax. The saved alphas were rounded."""
    lattice = _Lattice(log_probs, targets, frames, lengths, blank)
    losses = lattice.losses()[:, None]
    shares = lattice.betas().add_(lattice.alphas).add_(losses).exp_()
    shares.masked_fill_(torch.arange(shares.shape[2], device=shares.device) >= lattice.states[:, None], 0)
    gradient = log_probs.double().exp().scatter_add_(2, lattice.labels.expand_as(shares), shares.neg_())
    gradient *= dloss.double()[:, None] + (losses - losses)  # NaN for an impossible target
    is_unused = torch.arange(len(log_probs), device=shares.device)[:, None] >= lattice.frames
    if zero_infinity:
        is_unused |= math.inf == losses.T
    return converted(gradient.masked_fill_(is_unused[..., None], 0), log_probs.dtype)
