"""Names the seed of each sequence that transformers' `generate` samples."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pkc
from pkc.torch.core.conversions import as_signed
from pkc.torch.models.generation import options
from pkc.torch.models.generation.draw import Draw, only


class Sampler:
    """Gives each sequence of transformers' `generate` its own seed. Pass it as `logits_processor=[sampler]`.

    In the block, a prompt and its seed then give one text in any batch, whatever `do_sample` is, and with prompt lookup
    or an assistant too. A sequence's new token n is `pkc.sample` of its scores at offset n, with these options. The
    options that you pass to `generate` apply too, but not the temperature and the filters that a checkpoint, a pipeline
    or transformers has by default. It is not for beam search.

    Outside the block, or called by your own code, it returns scores that mask all but the drawn tokens. `generate`'s
    temperature and filters then come too late, and its `scores` hold that mask, so either is an error. In a loop of
    your own, the offset grows while each call continues the last by the drawn tokens, and is 0 at any other call.
    """

    def __init__(
        self, seeds: Any, *, temperature: float = 1.0, top_k: int | None = None, top_p: float = 1.0, min_p: float = 0.0
    ) -> None:
        seeds = seeds.tolist() if hasattr(seeds, "tolist") else seeds
        self.seeds = [as_signed(seed, "seeds") % 2**64 for seed in (seeds if isinstance(seeds, Iterable) else [seeds])]
        self.options: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        pkc.sample(np.zeros(1, np.float32), 0, **self.options)  # raises for a bad option
        # Only a loop of the program's own uses these. Pickles hold them by name.
        self._seen: Tensor | None = None
        self._drawn: Any = None
        self._offset = 0

    def _continues(self, input_ids: Tensor) -> bool:
        """A finished sequence gets padding in place of its token, so one that took its token is enough."""
        if (
            self._seen is None
            or self._seen.device != input_ids.device
            or not torch.equal(input_ids[:, :-1], self._seen)
        ):
            return False
        return input_ids.shape[1] > 0 and bool((input_ids[:, -1] == self._drawn).any())

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """The block never comes here for a Sampler that it finds in `logits_processor`."""
        if call := _running_generate():
            if lost := options.lost_after_a_mask(call["self"], call["generation_config"], call["kwargs"], _defaults()):
                raise ValueError(
                    f"generate's {lost} cannot work with this Sampler, which masks all but its token. "
                    "Generate inside pkc.torch.reproducible(), with the Sampler itself in logits_processor."
                )
            return Draw(self.seeds, self.options, call["input_ids_length"])(input_ids, scores)
        offset = self._offset + 1 if self._continues(input_ids) else 0
        tokens = Draw(self.seeds, self.options, input_ids.shape[1] - offset).tokens(input_ids, scores)
        self._seen, self._drawn, self._offset = input_ids.clone(), tokens.to(input_ids.device), offset
        return only(tokens, scores)


def _callers(function: str, package: str) -> Iterator[dict[str, Any]]:
    """The variables of each running function of transformers that has this name."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == function and frame.f_globals.get("__name__", "").startswith(package):
            yield dict(frame.f_locals)
        frame = frame.f_back


def _running_generate() -> dict[str, Any] | None:
    """The variables of the `generate` that is calling, since a logits processor is not told where the prompt ends."""
    calls = [each for each in _callers("generate", "transformers.generation.utils") if "input_ids_length" in each]
    return next((each for each in calls if not each["generation_config"].is_assistant), None)


def _defaults() -> dict[str, Any]:
    """Those of the pipeline that is calling, which passes them on as if the program had given them."""
    call = next(_callers("_forward", "transformers.pipelines."), {})
    return dict(getattr(call.get("self"), "_generation_defaults", {}))


def sampler_in(processors: Iterable[Any] | None) -> Sampler | None:
    """A subclass with a `__call__` of its own is a processor like any other."""
    found = [each for each in processors or () if isinstance(each, Sampler) and type(each).__call__ is Sampler.__call__]
    if len(found) > 1:
        raise ValueError(f"logits_processor must hold one Sampler at most, got {len(found)}")
    return found[0] if found else None
