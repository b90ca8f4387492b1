"""A file's rotary embedding, as transformers' `rope_parameters`."""

import math
from typing import Any

import gguf
import numpy as np

from pkc.torch.models.gguf.metadata import BadFileError, Metadata
from pkc.torch.models.gguf.reader import StoredTensor

FIXED, SHORT, LONG = TENSORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
KINDS = ("none", "linear", "yarn", "longrope")
LLAMA_3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}


def _divisors(tensors: dict[str, StoredTensor], name: str, width: int) -> list[float]:
    """What each frequency is divided by."""
    if name not in tensors:
        raise BadFileError(f"it lacks the tensor {name}")
    tensor = tensors[name]
    if tensor.shape != (width // 2,) or tensor.format != gguf.GGMLQuantizationType.F32:
        raise BadFileError(f"the tensor {name} must have {width // 2} numbers in F32, one for each rotary frequency")
    divisors: list[float] = tensor.blocks().view("<f4").tolist()
    if not all(0 < each < math.inf for each in divisors):
        raise BadFileError(f"the tensor {name} has a number that is not positive and finite")
    return divisors


def _are_llama_3s(divisors: list[float], base: float) -> bool:
    low, high, length = LLAMA_3.values()
    turns = length / (2 * np.pi * base ** (np.arange(len(divisors)) / len(divisors)))
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return np.allclose(divisors, 1 / (kept + (1 - kept) / max(divisors)), rtol=1e-5, atol=0)


def _long_rope(short: list[float], long: list[float], original: int, context: int, scale: float) -> dict[str, Any]:
    return {
        "rope_type": "longrope",
        "short_factor": short,
        "long_factor": long,
        "original_max_position_embeddings": original,
        "factor": max(context / original, 1.0),
        "attention_factor": scale,
    }


def _yarn(settings: Metadata, factor: float, original: int) -> dict[str, Any]:
    settings.allow_only("rope.scaling.yarn_ext_factor", 1)
    settings.allow_only("rope.scaling.yarn_truncate", True)
    return {
        "rope_type": "yarn",
        "factor": factor,
        "original_max_position_embeddings": original,
        "beta_fast": settings.positive("rope.scaling.yarn_beta_fast", 32.0),
        "beta_slow": settings.positive("rope.scaling.yarn_beta_slow", 1.0),
    }


def _scaling(
    settings: Metadata, tensors: dict[str, StoredTensor], base: float, width: int, context: int
) -> dict[str, Any]:
    kind = settings.text("rope.scaling.type", "linear")
    if kind not in KINDS:
        raise settings.wrong("rope.scaling.type", f"one of {', '.join(KINDS)}")
    factor = settings.number("rope.scaling.factor", settings.number("rope.scale_linear", 0.0)) or 1.0
    factor = 1.0 if kind == "none" else factor
    original = settings.integer("rope.scaling.original_context_length", 0, least=0) or context
    is_long = kind == "longrope" or SHORT in tensors or LONG in tensors
    if is_long + (FIXED in tensors) + (factor != 1) > 1:
        raise BadFileError("it combines two kinds of rotary scaling, which transformers cannot do")
    if is_long:
        short = _divisors(tensors, SHORT, width)
        long = _divisors(tensors, LONG, width)
        return _long_rope(short, long, original, context, settings.positive("rope.scaling.attn_factor", 1.0))
    settings.allow_only("rope.scaling.attn_factor", 1)
    if FIXED in tensors:
        divisors = _divisors(tensors, FIXED, width)
        if _are_llama_3s(divisors, base):
            return {"rope_type": "llama3", "factor": max(divisors), **LLAMA_3}
        # With one list for both lengths, this kind divides by any numbers.
        return _long_rope(divisors, divisors, context, context, 1.0)
    if kind == "yarn":
        return _yarn(settings, factor, original)
    return {"rope_type": "default"} if factor == 1 else {"rope_type": "linear", "factor": factor}


def parameters(settings: Metadata, tensors: dict[str, StoredTensor], width: int, context: int) -> dict[str, Any]:
    """`width` is how much of a head is rotated."""
    base = settings.positive("rope.freq_base", 10000.0)
    if base <= 1:
        raise settings.wrong("rope.freq_base", "above 1")
    return {"rope_theta": base, **_scaling(settings, tensors, base, width, context)}
