"""The calls that an architecture cannot take with the same bits. Each is refused with its cause."""

import functools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block import allowed
from pkc.torch.core.modes import has_values
from pkc.torch.models import adapting, positions
from pkc.torch.models.architectures import cures
from pkc.torch.models.padding import Padding

CHECKED = Path(__file__).with_name("checked.json")  # which tools/architectures writes

# By the class of a model.
ALWAYS = {
    "BltModel": "cuts its bytes into patches by the longest row",
    "CpmAntModel": "takes no attention mask, and lets each token see those after it",
    "ProphetNetDecoder": "has relative positions that change with the length",
    "ReformerModel": "cuts its attention into chunks that move with the length, and hashes at random",
    "xLSTMModel": "has one formula for prompts and another for single tokens",
}
MIXES_IN_PADDING = {"ConvBertModel", "FunnelBaseModel", "FunnelModel", "MobileBertModel", "NystromformerModel"}
# An encoder's head for such a task reads the first place in the row.
POOLING_HEADS = ("ForSequenceClassification", "ForMultipleChoice")
WITHOUT_MASK = {"RwkvModel", "RwkvForCausalLM"}
# What a mask does not carry across a gap, besides a sliding window: a state, a chunk or a distance.
FULL_ATTENTION = {"full_attention", "attention", "sliding_attention", "global", "local"}
COUNTS_PLACES = {"MptModel", "RecurrentGemmaModel", "InklingTextModel"}


@functools.cache
def checked_classes() -> set[str]:
    return {each["class"] for each in json.loads(CHECKED.read_text()).values()}


def _is_unchecked(model: Any) -> bool:
    """Whether it is a causal language model that came to transformers after the version that pkc knows."""
    listing = sys.modules.get("transformers.models.auto.modeling_auto")
    is_causal = type(model).__name__ in getattr(listing, "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES", {}).values()
    is_of_transformers = type(model).__module__.startswith("transformers.")
    return is_causal and is_of_transformers and type(model).__name__ not in checked_classes()


def _refuse(name: str, cause: str, advice: str) -> None:
    allowed.refuse("architecture", f"{name} {cause}, so its bits depend on more than its input. {advice}")


def refuse_packed_sequences(name: str) -> None:
    _refuse(name, "carries its state from one packed sequence into the next", "Give each sequence a row of its own")


def refuse_gap(name: str) -> None:
    _refuse(name, "counts the padding that lies between two tokens", "Pad on the left")


def _starts_again(position_ids: Any, padding: Padding | None) -> bool:
    """Whether a token has position 0 just after another token."""
    if not isinstance(position_ids, Tensor) or position_ids.shape[-1] < 2 or not has_values(position_ids):
        return False
    is_start = position_ids[..., 1:] == 0
    if padding is not None and padding.is_known:
        is_token = padding.own_part(padding.is_token).to(is_start.device)
        is_start = is_start & is_token[:, 1:] & is_token[:, :-1]
    return bool(is_start.any())


class Limits:
    """Those of one model."""

    def __init__(self, model: Any) -> None:
        self.names = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("transformers.")}
        self.name = type(model).__name__
        self.config = model.config
        sources = {kind.__module__ for each in set(map(type, model.modules())) for kind in each.__mro__}
        self.unrecognised = [cures.unrecognised[each] for each in sorted(sources & cures.unrecognised.keys())]
        self.unrecognised += [self.name] * _is_unchecked(model)
        is_encoder = positions.is_encoder(model.base_model) or getattr(self.config, "is_encoder_decoder", False)
        self.reads_first_place = is_encoder and any(name.endswith(POOLING_HEADS) for name in self.names)
        self.is_recurrent = any(hasattr(sys.modules.get(each), "causal_conv1d_fn") for each in sources)

    def _setting(self, *names: str) -> Any:
        return next((value for name in names if (value := vars(self.config).get(name))), None)

    @property
    def _has_indexer(self) -> bool:
        return "indexed_attention" in (self._setting("layer_types") or ())

    def _causes_with_padding(self, padding: Padding) -> Iterator[str]:
        """Of a call that has padding before a token."""
        length = padding.mask.shape[1]
        if self.names & WITHOUT_MASK or ("XLMModel" in self.names and self.config.causal):
            yield "ignores its attention mask"
        if "InklingTextModel" in self.names and length > (self.config.log_scaling_n_floor or length):
            yield "scales the attention of long sequences by a count that includes the padding"
        if "MiniMaxM3VLTextModel" in self.names and self._has_indexer:
            yield "picks blocks of keys that are counted from the padding's start"
        if "ZayaModel" in self.names and self.config.attention_bias:
            yield "takes the bias of its padding into its convolution"
        if "Llama4TextModel" in self.names and self.config._attn_implementation == "flex_attention":
            yield "counts the padding when it scales its queries for flex_attention"
        if "GitModel" in self.names and 0 < padding.cached == getattr(padding.cache, "get_seq_length", int)():
            yield "shifts its mask for an image even where there is none"
        if not (padding.closes_gaps and padding.has_gaps):
            return
        if self.is_recurrent or self.names & COUNTS_PLACES or set(self._setting("layer_types") or ()) - FULL_ATTENTION:
            yield "counts the padding that lies between two tokens, or after a tuned prompt"
        elif length > (self._setting("sliding_window", "window_size") or length):
            yield "counts the padding that lies between two tokens in its sliding window"

    def _causes_with_any_padding(self, padding: Padding) -> Iterator[tuple[str, str]]:
        """With advice."""
        is_sparse = "BigBirdModel" in self.names and self.config.attention_type == "block_sparse"
        is_long = is_sparse and padding.length > (5 + 2 * self.config.num_random_blocks) * self.config.block_size
        if (self.names & MIXES_IN_PADDING or is_long) and not padding.is_token.all():
            yield "mixes its padding into its tokens", "Give it sequences of one length, or one at a time"
        if self.names & {"XLNetForSequenceClassification", "XLNetForMultipleChoice"}:
            if padding.is_on_the_right:
                yield "reads the last place in each row, even if that is padding", "Pad on the left"
        elif (self.reads_first_place or "IBertModel" in self.names) and not padding.is_token[:, 0].all():
            yield "takes each row to start with a token", "Pad on the right"
        if "Kolibri1_1Model" in self.names and self._has_indexer and padding.is_on_the_right:
            yield "takes all padding to lie on the left when it picks its keys", "Pad on the left"
        if self.is_recurrent and padding.cached + padding.length < padding.mask.shape[1]:
            yield "takes its mask to end with the call's tokens", "Leave out the cache's unused places"

    def check(self, padding: Padding | None, arguments: dict[str, Any]) -> None:
        for what in self.unrecognised:
            adapting.refuse_version("architecture", what)
        for name in self.names & ALWAYS.keys():
            _refuse(self.name, ALWAYS[name], "Use another model")
        attention = self.config._attn_implementation or ""
        if "flash" in attention or "/" in attention:
            _refuse(self.name, f"runs {attention}, which is another package's kernel", 'Load it with "sdpa"')
        if padding is not None and padding.is_known and padding.moves_tokens:
            for cause in self._causes_with_padding(padding):
                _refuse(self.name, cause, "Give it sequences of one length, or one at a time")
        for cause, advice in self._causes_with_any_padding(padding) if padding is not None and padding.is_known else ():
            _refuse(self.name, cause, advice)
        if "DogeModel" in self.names and self.config.is_moe:
            _refuse(self.name, "routes each token by the scores of other tokens", "Use one without experts")
        if self.is_recurrent and _starts_again(arguments.get("position_ids"), padding):
            refuse_packed_sequences(self.name)
        cache = arguments.get("cache")
        if "MoshiModel" in self.names and cache is not None and cache.get_seq_length() >= self.config.sliding_window:
            _refuse(self.name, "has a sliding window in its cache and none in one pass", "Pass use_cache=False")


@cures.cures("XLMWithLMHeadModel.prepare_inputs_for_generation", "self input_ids")
@cures.cures("XLNetLMHeadModel.prepare_inputs_for_generation", "self input_ids")
def _generating_without_mask(original: Function, model: Any, /, *arguments: Any, **keywords: Any) -> Any:
    _refuse(
        type(model).__name__,
        "drops its attention mask as it generates, and adds a token of its own",
        "Use another model",
    )
    return original(model, *arguments, **keywords)
