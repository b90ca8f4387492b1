"""Hashes what each module of a model gives for the tokens, to find where two runs first part."""

import collections
import contextlib
import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


def bits(x: Tensor) -> Tensor:
    """With one NaN for all."""
    x = x if x.dtype == torch.float64 else x.float()
    return x.masked_fill(x.isnan(), torch.nan).contiguous().view(torch.int64 if x.itemsize == 8 else torch.int32)


class Trace:
    """Rows or tokens that come in several passes give the hash that they give in one."""

    def __init__(self) -> None:
        # By a module's name and which of its calls in a pass it is, in the order in which they end.
        self.hashes: dict[tuple[str, int], Any] = collections.defaultdict(hashlib.sha256)
        self.sizes: collections.Counter[tuple[str, int]] = collections.Counter()
        self._calls: collections.Counter[str] = collections.Counter()
        self._masks: list[Tensor] = []

    def _start_pass(self, model: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._calls.clear()
        self._masks = []
        if (images := keywords.get("pixel_values")) is not None:
            self._masks.append(torch.ones(len(images), dtype=torch.bool))
        for prefix in ("", "decoder_"):
            tokens, mask = keywords.get(f"{prefix}input_ids"), keywords.get(f"{prefix}attention_mask")
            if tokens is not None:
                if not isinstance(mask, Tensor) or mask.shape != tokens.shape:
                    mask = torch.ones_like(tokens)
                self._masks.append(mask != 0)

    def _add(self, name: str, module: nn.Module, arguments: Any, output: Any) -> None:
        key = name, self._calls[name]
        self._calls[name] += 1
        output = output[0] if isinstance(output, tuple | list) and output else output
        if not isinstance(output, Tensor) or not output.is_floating_point():
            return
        for mask in self._masks:
            if output.shape[: mask.ndim] == mask.shape:
                values = bits(output[mask])
                self.hashes[key].update(values.numpy())
                self.sizes[key] += values.numel()
                return

    @contextlib.contextmanager
    def recording(self, model: nn.Module) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(model.register_forward_pre_hook(self._start_pass, with_kwargs=True))
            for name, module in model.named_modules():
                hooks.enter_context(module.register_forward_hook(functools.partial(self._add, name)))
            yield

    def first_change(self, other: "Trace") -> str | None:
        """Outputs of other sizes were not laid out by tokens, and cannot be compared."""
        for key, size in self.sizes.items():
            if size == other.sizes[key] and self.hashes[key].digest() != other.hashes[key].digest():
                return key[0]
        return None
