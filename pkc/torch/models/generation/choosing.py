"""Chooses the tokens for one of `generate`'s loops, which then runs greedily on scores that leave it no choice."""

import copy
import math
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block import allowed
from pkc.torch.models.generation.draw import NO_OPTIONS, Draw, new_seeds, only
from pkc.torch.models.generation.refusals import without_tripwire
from pkc.torch.models.generation.sampler import sampler_in
from pkc.torch.models.generation.unpadded import kind

# The processors whose work pkc.sample does, in the order that both apply them.
_WARPERS = {
    "temperature": "TemperatureLogitsWarper",
    "top_k": "TopKLogitsWarper",
    "top_p": "TopPLogitsWarper",
    "min_p": "MinPLogitsWarper",
}


def _take_options(processors: list[Any], own: dict[str, Any]) -> dict[str, Any]:
    """Moves the last processors into the draw, so that an option means the same for `generate` as for a Sampler."""
    options = dict(own)
    for name, warper in reversed(_WARPERS.items()):
        if processors and kind(processors[-1]) == warper and options[name] == NO_OPTIONS[name]:
            settings = vars(processors[-1])
            if settings.get("filter_value", -math.inf) == -math.inf and settings.get("min_tokens_to_keep", 1) == 1:
                options[name] = getattr(processors.pop(), name)
    return options


class Chooser:
    """A logits processor that stands for all of a call's, and keeps the true scores if the caller wants them."""

    def __init__(self, input_ids: Tensor, processors: Any, config: Any) -> None:
        self.processors = without_tripwire(processors)
        self.scores: tuple[Tensor, ...] | None = () if config.return_dict_in_generate and config.output_scores else None
        self.normalise = None
        if self.processors and kind(self.processors[-1]) == "LogitNormalization":
            self.normalise = self.processors.pop()  # it changes no probability, and must follow the draw's filters
        self.draw = self._take_draw(input_ids, config)

    def _take_draw(self, input_ids: Tensor, config: Any) -> Draw | None:
        for each in self.processors:
            if isinstance(each, Draw):  # an assistant gets that of the model which it assists
                self.processors.remove(each)
                return each
        if sampler := sampler_in(self.processors):
            options = _take_options(self.processors, sampler.options)
            self.processors.remove(sampler)
            return Draw(sampler.seeds, options, input_ids.shape[1])
        if config.do_sample:
            return Draw(new_seeds(len(input_ids)), _take_options(self.processors, NO_OPTIONS), input_ids.shape[1])
        return None

    def tokens(self, input_ids: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the tokens, and scores that leave only them."""
        scores = self.processors(input_ids, logits)
        if self.draw:
            tokens = self.draw.tokens(input_ids, scores)
            if self.scores is not None:
                scores = self.draw.distribution(scores, tokens)
        if self.normalise:
            scores = self.normalise(input_ids, scores)
        if not self.draw:
            tokens = scores.argmax(-1)
        if self.scores is not None:
            self.scores += (scores.clone(),)  # a loop may write over its logits
        return tokens, only(tokens, scores)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.tokens(input_ids, scores)[1]

    def with_true_scores(self, output: Any) -> Any:
        if self.scores is not None:
            output.scores = self.scores[: len(output.scores)]  # on a GPU, the loop may take its last step back
        return output


class _Criteria(list[Any]):
    """Stands for a call's stopping criteria. They get the true scores, and a sequence that stops gets padding."""

    def __init__(self, criteria: Any, chooser: Chooser | None, has_pad_token: bool) -> None:
        # The loop pads finished sequences only if one of its criteria has this attribute.
        super().__init__([SimpleNamespace(eos_token_id=None)] if has_pad_token else criteria)
        self.max_length = criteria.max_length
        self.criteria = criteria
        self.chooser = chooser
        self.has_pad_token = has_pad_token

    def __call__(self, input_ids: Tensor, scores: Any, **keywords: Any) -> Tensor:
        is_done: Tensor = self.criteria(input_ids, self.chooser.scores if self.chooser else scores, **keywords)
        if not self.has_pad_token and is_done.any() and not is_done.all():
            allowed.refuse(
                "generate",
                "a sequence has stopped, but with no token to pad it, generate would continue it for as long as "
                "the rest of its batch. Pass pad_token_id",
            )
        return is_done


def greedy(config: Any) -> Any:
    result = copy.copy(config)
    result.do_sample = False
    return result


def sample(
    original: Function,
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    *others: Any,
    **keywords: Any,
) -> Any:
    """The loop for greedy and for sampled text."""
    chooser = Chooser(input_ids, logits_processor, generation_config)
    has_pad_token = generation_config._pad_token_tensor is not None
    criteria = _Criteria(stopping_criteria, chooser if chooser.draw else None, has_pad_token)
    processors = chooser if chooser.draw else without_tripwire(logits_processor)
    output = original(model, input_ids, processors, criteria, greedy(generation_config), *others, **keywords)
    return chooser.with_true_scores(output) if chooser.draw else output
