"""The ways to generate whose text depends on more than the prompt, the options and the seed."""

import inspect
from typing import Any

from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block import allowed
from pkc.torch.models import adapting

# With one of these, `generate` needs pkc for any prompt.
_ALWAYS_NEEDED = ("do_sample", "max_time", "assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens")
_READ_PADDING = """
    bad_words_ids encoder_no_repeat_ngram_size encoder_repetition_penalty forced_bos_token_id max_length min_length
    no_repeat_ngram_size prefix_allowed_tokens_fn repetition_penalty sequence_bias stop_strings watermarking_config
""".split()  # noqa: SIM905


def tripwire(input_ids: Tensor, scores: Tensor) -> Tensor:
    """A logits processor that pkc takes out of each loop that it knows. So it runs only in another loop."""
    allowed.refuse(
        "generate",
        "this model or custom_generate samples in a loop of its own, whose draws depend on the batch. "
        "Pass a pkc.torch.Sampler or do_sample=False",
    )
    return scores


def without_tripwire(processors: Any) -> Any:
    return type(processors)(each for each in processors if each is not tripwire)


def check_options(arguments: dict[str, Any], is_padded: bool) -> None:
    """`arguments` are those from which `generate` makes its logits processors."""
    config, prompts = arguments["generation_config"], arguments["encoder_input_ids"]
    if config.cache_implementation == "quantized":
        allowed.refuse("generate", "a quantized cache rounds a token together with its neighbours. Use another cache")
    if config.token_healing and (is_padded or len(prompts) > 1):
        allowed.refuse(
            "generate", "token_healing pads a batch again and keeps its old mask. Pass one prompt with no padding"
        )
    mask = arguments["negative_prompt_attention_mask"]
    if mask is not None and config.guidance_scale not in (None, 1) and not mask[:, -1].all():
        allowed.refuse(
            "generate", "a negative prompt is padded on the right, so guidance would read its padding. Pad on the left"
        )


def max_time() -> None:
    allowed.refuse("generate", "with max_time, the text depends on the machine's speed. Pass max_new_tokens instead")


def continuous_batching(original: Function, *arguments: Any, **keywords: Any) -> Any:
    allowed.refuse(
        "generate",
        "continuous batching (generate_batch, or a paged cache) packs requests together and draws from one stream, "
        "so pkc cannot vouch for a request's text. Call generate on a batch that is padded on the left",
    )
    return original(*arguments, **keywords)


def whisper_segment(original: Function, *arguments: Any, **keywords: Any) -> Any:
    """Each try at a segment takes new seeds, for only those recordings that need it."""
    given = inspect.signature(original).bind(*arguments, **keywords).arguments
    is_only_try = len(given["temperatures"]) == 1 and given["is_shortform"] and not given["seek"].any()
    if any(given["temperatures"]) and given["batch_size"] > 1 and not is_only_try:
        allowed.refuse(
            "generate",
            "when Whisper samples several segments or falls back to another temperature, a recording's seeds depend "
            "on the rest of its batch. Pass one recording at a time",
        )
    return original(*arguments, **keywords)


def unknown_generate(original: Function, model: Any, *arguments: Any, **keywords: Any) -> Any:
    """For a transformers whose steps pkc cannot wrap. Greedy text that reads no padding needs none of them."""
    given = inspect.signature(original).bind(model, *arguments, **keywords).arguments | keywords
    sources = [given, getattr(given.get("generation_config"), "__dict__", {}), vars(model.generation_config)]
    mask: Any = given.get("attention_mask")
    is_padded = mask is not None and not mask.all()
    if is_padded and not model.config.is_encoder_decoder and not mask[:, -1].all():
        adapting.refuse_version("generate", "the steps of generate, for a prompt that is padded on the right,")
    for name in (*_ALWAYS_NEEDED, *(_READ_PADDING if is_padded else ())):
        values = [source[name] for source in sources if source.get(name) is not None]
        if values and values[0] != (1 if name.endswith("penalty") else 0):
            adapting.refuse_version("generate", f"the steps of generate that {name} needs")
    return original(model, *arguments, **keywords)
