"""Loads a model and its tokenizer, from a GGUF file or a transformers checkpoint."""

import os
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

import pkc.torch

Source = str | os.PathLike[str]
Type = torch.dtype | str
TYPES: dict[str, Type] = {
    "auto": "auto",
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}
_TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model")


def read_type(dtype: Any) -> Type:
    name = str(dtype or "auto").lower().removeprefix("torch.")
    if name not in TYPES:
        raise ValueError(f"dtype must be one of {', '.join(TYPES)}, got {dtype!r}")
    return TYPES[name]


def _is_gguf(path: Path) -> bool:
    if path.is_dir():
        return not (path / "config.json").exists()
    return path.is_file() or path.name.lower().endswith("gguf")  # as the names of such repositories do


def _from_checkpoint(name: str, dtype: Type) -> tuple[Any, Any]:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise ValueError(f"{name} is a {config.model_type!r} model, which is not a causal language model")
    config.return_dict = config.get_text_config().return_dict = True
    if getattr(config, "quantization_config", None):
        raise ValueError(f"{name} was quantised by another library. Use its GGUF file, or its float checkpoint")
    options = {"config": config, "dtype": dtype, "trust_remote_code": False, "output_loading_info": True}
    try:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise ValueError(f"the weights of {name} are damaged, or do not fit its configuration: {error}") from error
    if model.dtype not in TYPES.values():
        raise ValueError(f"{name} is in {model.dtype}, and pkc.llm has no such kernels. Give it another dtype")
    if missing := sorted(report["missing_keys"]):  # transformers has drawn them at random
        raise ValueError(f"{name} lacks {len(missing)} weights of a {type(model).__name__}, such as {missing[0]}")
    if os.path.isdir(name) and not any(any(Path(name).glob(pattern)) for pattern in _TOKENIZER_FILES):
        return model, None
    return model, transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load(source: Source, filename: str | None, quantize: Any, dtype: Type) -> tuple[Any, Any]:
    """Call it in the block, so that the model's constants have pkc's bits. A folder may have no tokenizer."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a model must be a file, a folder or a name, got {type(source).__name__}")
    path = Path(source).expanduser()
    is_a_path = not isinstance(source, str) or source.startswith((".", "/", "~")) or source.count("/") > 1
    if is_a_path and not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    if filename is not None or _is_gguf(path):
        if dtype not in ("auto", torch.float32):
            raise ValueError(f"a GGUF file runs in float32, got dtype {dtype}")
        model, tokenizer = pkc.torch.load_gguf(source, filename)
    else:
        model, tokenizer = _from_checkpoint(str(path), dtype)
    if quantize is not None and not (report := pkc.torch.quantize(model, quantize)).swapped:
        raise ValueError(f"{source} has no weight to quantise: {next(iter(report.skipped.values()), 'none is linear')}")
    return model.requires_grad_(False), tokenizer
