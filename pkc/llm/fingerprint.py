"""A short name for all that decides a model's replies, and for nothing else."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import nn

import pkc
from pkc.llm.sampling import Checkpoint
from pkc.torch.patching.packed_modules import packed_tensors_of

_NOT_SETTINGS = ("_name_or_path", "transformers_version", "architectures")


def settings_of(model: Any) -> dict[str, Any]:
    """From before a runner changes them."""
    config = model.config
    ways = {"attention": config._attn_implementation, "experts": config._experts_implementation}
    return ways | {name: value for name, value in config.to_dict().items() if name not in _NOT_SETTINGS}


def _rules_of(tokenizer: Any) -> Any:
    if tokenizer is None:
        return None
    if hasattr(tokenizer, "backend_tokenizer"):
        # Each call sets these two anew.
        rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
    else:
        rules = type(tokenizer).__name__, tokenizer.get_vocab()
    return rules, tokenizer.chat_template, tokenizer.bos_token, tokenizer.eos_token


def fingerprint(modules: Iterable[nn.Module], settings: dict[str, Any], tokenizer: Any, checkpoint: Checkpoint) -> str:
    versions = pkc.__version__, transformers.__version__, torch.__version__.partition("+")[0]
    described = versions, settings, sorted(checkpoint.ends), checkpoint.settings, _rules_of(tokenizer)
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
    tensors = {}
    for module in (each for outer in modules for each in outer.modules()):
        packed = [each.packed._panels for each in packed_tensors_of(module).values()]
        for each in (*module.parameters(recurse=False), *module.buffers(recurse=False), *packed):
            tensors[each.data_ptr()] = each  # tied weights are read once
    for each in tensors.values():
        digest.update(each.contiguous().view(-1).view(torch.uint8).numpy().data)
    return f"fp_{digest.hexdigest()[:16]}"
