"""Recognises the activation modules of PyTorch and transformers."""

from typing import Any

import torch.nn.functional as F
from torch import nn

from pkc.torch.ops import modules

_FORMS_OF_GELU = {
    "GELUActivation": "none",
    "GELUTanh": "tanh",
    "PytorchGELUTanh": "tanh",
    "NewGELUActivation": "tanh",
    "FastGELUActivation": "tanh",
    "AccurateGELUActivation": "tanh",
}


def is_silu(module: Any) -> bool:
    kind = type(module)
    if kind in (nn.SiLU, modules.SiLU):
        return True
    return kind.__name__ == "SiLUActivation" and kind.__module__ == "transformers.activations"


def form_of_gelu(module: Any) -> str | None:
    """Its `approximate`, or None if it is not a GELU."""
    kind = type(module)
    if kind in (nn.GELU, modules.GELU):
        return str(module.approximate)
    # Some of transformers' call whatever function they hold.
    function = vars(module).get("act", F.gelu) if kind.__module__ == "transformers.activations" else None
    return _FORMS_OF_GELU.get(kind.__name__) if getattr(function, "func", function) is F.gelu else None
