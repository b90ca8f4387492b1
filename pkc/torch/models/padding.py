"""Where a call's padding is, by its attention mask, and so where its tokens are."""

import contextvars
import functools
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pkc.torch.core.modes import has_values


@dataclass
class Padding:
    """The mask covers the cached tokens and then the call's own, which are `length` in number."""

    mask: Tensor
    length: int
    cache: Any
    closes_gaps: bool  # an encoder's mask may hide tokens in the middle that still have their places
    has_positions: bool  # from the program, which then knows best

    @functools.cached_property
    def is_known(self) -> bool:
        """A mask that is being traced, or that `vmap` has batched, has no values to read."""
        return has_values(self.mask)

    @functools.cached_property
    def is_token(self) -> Tensor:
        return self.mask != 0

    @functools.cached_property
    def _tokens_so_far(self) -> Tensor:
        return self.is_token.cumsum(1)

    @functools.cached_property
    def _counted(self) -> Tensor:
        """Padding on the right keeps its places, since some models' users read their outputs there."""
        so_far = self._tokens_so_far
        return (self.is_token if self.closes_gaps else so_far > 0) | (so_far == so_far[:, -1:])

    @functools.cached_property
    def moves_tokens(self) -> bool:
        """Whether any padding may come before a token."""
        return not self.is_known or not (self.mask.all() or self._counted.all())

    @functools.cached_property
    def has_gaps(self) -> bool:
        """Whether any padding lies between two tokens."""
        return self.moves_tokens and self.is_known and bool((~self._counted & (self._tokens_so_far > 0)).any())

    @property
    def is_on_the_right(self) -> bool:
        """Whether a sequence ends before the call's last token."""
        return self.is_known and not self.own_part(self.is_token)[:, -1].all()

    @functools.cached_property
    def cached(self) -> int:
        """A static cache's mask may go on past the call's tokens."""
        most = self.mask.shape[1] - self.length
        if most == 0 or not hasattr(self.cache, "get_seq_length") or not self.is_known or self.mask[:, -1].any():
            return most
        return min(most, int(self.cache.get_seq_length()))

    def own_part(self, values: Tensor) -> Tensor:
        """Of something with the mask's shape: what belongs to the call's own tokens."""
        return values.narrow(1, self.cached, self.length)

    @functools.cached_property
    def positions(self) -> Tensor:
        """Of the call's own tokens, from 0."""
        return self.own_part((self._counted.cumsum(1) - 1).clamp(min=0))


# Of the innermost transformers model that is running. Gradient checkpointing runs a layer again without it, so only
# what lies outside the layers may read it.
current: contextvars.ContextVar[Padding | None] = contextvars.ContextVar("pkc_padding", default=None)


def of_call(arguments: dict[str, Any], closes_gaps: bool) -> Padding | None:
    """None unless a model is given tokens and a mask of them."""
    tokens = arguments.get("input_ids")
    tokens = arguments.get("inputs_embeds") if tokens is None else tokens
    mask = arguments.get("attention_mask")
    if not isinstance(tokens, Tensor) or tokens.ndim < 2 or mask is None:
        return None
    batch, length = tokens.shape[:2]
    outer = current.get()
    is_inner = outer is not None and (len(outer.mask), outer.length) == (batch, length)
    if isinstance(mask, Tensor) and mask.ndim == 2:
        if len(mask) != batch or mask.shape[1] < length or not length:
            return None
        cache = arguments.get("cache")
        cache = arguments.get("past_key_values") if cache is None else cache
        has_positions = outer.has_positions if outer and is_inner else arguments.get("position_ids") is not None
        return Padding(mask.to(tokens.device), length, cache, closes_gaps, has_positions)
    # A model that holds this one has made the mask into one for each query and key.
    return outer if is_inner else None
