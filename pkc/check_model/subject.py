"""A transformers model, with inputs for it and one way to call it."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.models.auto import modeling_auto

import pkc.torch
from pkc.check_model.inputs import SHAPES

ROWS, LENGTH, NEW_TOKENS = 4, 48, 8
PADDED_LENGTH = 281  # so that a padded row lies across two of a product's runs
STORED_MASKS = ("attn.bias", "attention.bias", "masked_bias", "causal_mask")


class ModelError(Exception):
    """The model cannot be had, or cannot be run on made-up inputs."""


def _loader(config: Any) -> Any:
    names = config.architectures or []
    if config.is_encoder_decoder and config.model_type in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return transformers.AutoModelForSeq2SeqLM
    if modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type) in names:
        return transformers.AutoModelForCausalLM
    if modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.get(config.model_type) in names:
        return transformers.AutoModelForImageTextToText
    # A model of images or sound is checked with its head. The name comes from a file, so it may be anything's.
    own: Any = getattr(transformers, names[0], None) if names else None
    is_model = isinstance(own, type) and issubclass(own, transformers.PreTrainedModel)
    return own if is_model and getattr(own, "main_input_name", "") != "input_ids" else transformers.AutoModel


def _misfits(model: Any, loading: dict[str, Any]) -> list[str]:
    """The weights that the checkpoint lacks, and those that it has for parts that the model lacks.

    Checkpoints often differ from their models in a pooler, in a head for another task, in stored causal masks, or in
    the vector that hides frames of sound in training.
    """
    body = {name for name, _ in model.base_model.named_children()} - {"pooler"}
    missing = [key for key in loading["missing_keys"] if not {"pooler", "masked_spec_embed"} & set(key.split("."))]
    extra = [key.removeprefix(f"{model.base_model_prefix}.") for key in loading["unexpected_keys"]]
    extra = [key for key in extra if key.partition(".")[0] in body and not key.endswith(STORED_MASKS)]
    return [f"{key} is missing" for key in sorted(missing)] + [f"{key} is left over" for key in sorted(extra)]


def _is_gguf(name: str) -> bool:
    path = Path(name).expanduser()
    if path.is_dir():
        return not (path / "config.json").exists() and any(path.glob("*.gguf"))
    return path.is_file() or path.suffix.lower() == ".gguf"


def _load_gguf(name: str, dtype: str) -> Any:
    if dtype not in ("auto", "float32"):
        raise ModelError(f"cannot load {name} in {dtype}: a GGUF file runs in float32")
    try:
        return pkc.torch.load_gguf(name)[0]
    except (ModuleNotFoundError, OSError, ValueError) as error:
        raise ModelError(str(error)) from error


def _load(name: str, dtype: str) -> Any:
    if _is_gguf(name):
        return _load_gguf(name, dtype)
    if Path(name).is_dir() and not (Path(name) / "config.json").is_file():
        raise ModelError(f"cannot load {name}: the folder has no config.json")
    if (name.startswith((".", "/", "~")) or Path(name).exists()) and not Path(name).is_dir():
        raise ModelError(f"cannot load {name}: there is no such folder")
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        options = {"dtype": dtype, "trust_remote_code": False, "output_loading_info": True}
        model, loading = _loader(config).from_pretrained(name, **options)
    except Exception as error:  # the hub, the parsers and each format of weights have their own kinds
        if "trust_remote_code" in str(error):
            raise ModelError(f"cannot load {name}: it comes with its own code, which pkc does not run") from error
        raise ModelError(f"cannot load {name}: {str(error).strip() or repr(error)}") from error
    if misfits := _misfits(model, loading):
        others = f", and {len(misfits) - 1} more do not fit" if len(misfits) > 1 else ""
        raise ModelError(
            f"cannot load {name}: its weights are not those of its {type(model).__name__}: {misfits[0]}{others}"
        )
    return model.eval()


class Subject:
    def __init__(self, name: str, dtype: str) -> None:
        self.model = _load(name, dtype)
        self.takes_text = self.model.main_input_name == "input_ids"
        if not self.takes_text and self.model.main_input_name not in SHAPES:
            raise ModelError(f"cannot check {name}: it takes {self.model.main_input_name}, not tokens, images or sound")
        self.decodes = self.takes_text and self.model.can_generate()
        self.transcribes = not self.takes_text and self.model.can_generate() and self.model.config.is_encoder_decoder
        if self.decodes:
            start = self.model.generation_config.decoder_start_token_id
            self.model.generation_config = transformers.GenerationConfig(decoder_start_token_id=start, pad_token_id=0)
        self.longest = min(PADDED_LENGTH, getattr(self.model.config.get_text_config(), "max_position_embeddings", 512))
        self.rows = self._drawn_rows()
        self.draws = False  # whether its forward pass takes random numbers

    def _tokens(self, length: int) -> Tensor:
        """Special tokens are at the two ends of a vocabulary."""
        count, generator = self.model.config.get_text_config().vocab_size, torch.Generator().manual_seed(0)
        return torch.randint(count // 8, count * 3 // 4, (ROWS, length), generator=generator)

    def _drawn_rows(self) -> Tensor:
        if self.takes_text:
            return self._tokens(min(LENGTH, self.longest // 2))
        shape = SHAPES[self.model.main_input_name](self.model.config)
        return torch.randn(ROWS, *shape, generator=torch.Generator().manual_seed(0)).to(self.model.dtype)

    def _without_text(self, rows: Tensor) -> Any:
        """A codec's first output is its codes, which would hide a change."""
        inputs = {self.model.main_input_name: rows}
        if "decoder_input_ids" in inspect.signature(self.model.forward).parameters:
            inputs["decoder_input_ids"] = self._tokens(NEW_TOKENS)[:1].expand(len(rows), -1)
        output = self.model(**inputs)
        return next((output[name] for name in ("audio_values", "logits") if name in output), output[0])

    def outputs(self, rows: Tensor, mask: Tensor | None = None) -> Any:
        """Logits or hidden states. An encoder-decoder model is always given the same answer."""
        torch.manual_seed(0)
        if not self.takes_text:
            return self._without_text(rows)
        mask = torch.ones_like(rows) if mask is None else mask
        inputs = {"attention_mask": mask}
        if self.model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = self.rows[:1, :NEW_TOKENS].expand(len(rows), -1)
        return self.model(input_ids=rows, **inputs)[0]

    def generate(self, prompt: Tensor) -> Any:
        returned = {"output_logits": True, "return_dict_in_generate": True}
        return self.model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW_TOKENS, **returned
        )

    def decoded_and_in_one_pass(self) -> Iterator[Tensor]:
        prompt = self.rows[:1, :NEW_TOKENS]
        output = self.generate(prompt)
        yield torch.stack(output.logits, 1)
        tokens = output.sequences[:, :-1]
        if self.model.config.is_encoder_decoder:
            yield self.model(input_ids=prompt, decoder_input_ids=tokens).logits.float()
        else:
            yield self.model(input_ids=tokens).logits[:, -len(output.logits) :].float()

    def transcribed_and_in_one_pass(self) -> Iterator[Tensor]:
        """Without `generate`, which for speech also picks a language and cuts the sound."""
        tokens, logits = self._tokens(NEW_TOKENS)[:1], []
        inputs = {"encoder_outputs": self.model.get_encoder()(self.rows[:1])}
        for token in tokens.split(1, 1):
            output = self.model(**inputs, decoder_input_ids=token, use_cache=True)
            logits.append(output.logits)
            inputs["past_key_values"] = output.past_key_values
        yield torch.cat(logits, 1)
        yield self.outputs(self.rows[:1])
