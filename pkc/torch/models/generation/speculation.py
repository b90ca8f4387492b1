"""Prompt lookup and assistants. A guessed token stands exactly when it is the token that plain decoding chooses."""

import copy
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block import allowed
from pkc.torch.models import adapting
from pkc.torch.models.generation import options
from pkc.torch.models.generation.choosing import Chooser, greedy
from pkc.torch.models.generation.refusals import without_tripwire

# An assistant calls `generate` anew for each few guesses. These options would then start again, or need arguments.
_NOT_FOR_GUESSES = ("begin_suppress_tokens", "forced_eos_token_id", "guidance_scale", "stop_strings")


class _Verifier(list[Any]):
    """Stands for the logits processors, and runs them and the stopping criteria just as plain decoding would.

    The loop asks about each guess in turn, even after a wrong one. Only the questions about the true text go on to
    the processors, so one that keeps a state, as guidance or a grammar does, never sees a guess that will not stand.
    """

    def __init__(self, input_ids: Tensor, chooser: Chooser, criteria: Any, config: Any) -> None:
        super().__init__([chooser])  # the loop skips an empty list
        self.text = input_ids
        self.chooser = chooser
        self.criteria = criteria
        self.config = config
        self.is_done = False

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self.is_done or not torch.equal(input_ids, self.text):
            return scores
        tokens, scores = self.chooser.tokens(input_ids, scores)
        self.text = torch.cat([input_ids, tokens[:, None]], 1)
        if self.criteria(self.text, self.chooser.scores).all():
            self.is_done = True
            self.config.max_length = self.text.shape[1]  # the loop then drops the later guesses
        return scores

    def has_stopped(self, input_ids: Tensor, scores: Any) -> Tensor:
        return torch.tensor([self.is_done], device=input_ids.device)


def _obstacle(model: Any, config: Any, model_kwargs: dict[str, Any]) -> str | None:
    cache: Any = model_kwargs.get("cache", model_kwargs.get("past_key_values"))
    if getattr(config, "assistant_ensemble_weight", None) is not None:
        return "assistant_ensemble_weight"
    # For these two, transformers does not give the model the prompt followed by the first guesses.
    if model_kwargs.get("inputs_embeds") is not None and not model.config.is_encoder_decoder:
        return "inputs_embeds"
    if getattr(cache, "_is_user_defined", False) and cache.get_seq_length() > 0:
        return "a cache that already holds tokens"
    return None


def assisted_decoding(
    original: Function,
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **keywords: Any,
) -> Any:
    if obstacle := _obstacle(model, generation_config, keywords):
        allowed.refuse(
            "generate",
            f"with {obstacle}, prompt lookup or an assistant does not give the text of plain decoding. Leave one out",
        )
        processors = without_tripwire(logits_processor)
        return original(model, input_ids, processors, stopping_criteria, generation_config, **keywords)
    chooser = Chooser(input_ids, logits_processor, generation_config)
    config = greedy(generation_config)
    verifier = _Verifier(input_ids, chooser, stopping_criteria, config)
    output = original(model, input_ids, verifier, verifier.has_stopped, config, **keywords)
    if not torch.equal(output.sequences if config.return_dict_in_generate else output, verifier.text):
        adapting.refuse_version("generate", "the loop of assisted decoding")
    return chooser.with_true_scores(output)


def candidate_generator(original: Function, model: Any, **keywords: Any) -> Any:
    """Whatever guesses gets the draw in place of the processors: with the same seeds, it is right more often."""
    verifier = keywords["logits_processor"]
    if not isinstance(verifier, _Verifier):
        return original(model, **keywords)
    config = copy.copy(keywords["generation_config"])
    for name in (*_NOT_FOR_GUESSES, *options.LATE):
        setattr(config, name, None)
    draw = verifier.chooser.draw
    # Prompt lookup has no scores to draw from, and a seed means another token in another vocabulary.
    can_draw = draw and config.prompt_lookup_num_tokens is None and keywords.get("assistant_tokenizer") is None
    processors = type(verifier.chooser.processors)([draw] if can_draw else [])
    return original(model, **keywords | {"generation_config": config, "logits_processor": processors})
