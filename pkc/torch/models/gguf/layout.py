"""Which of a file's tensors fill each parameter of a model. Every parameter and every tensor must have its match."""

import dataclasses
from typing import Any

from torch import nn

from pkc.torch.models.gguf import rotary
from pkc.torch.models.gguf.metadata import BadFileError, shown
from pkc.torch.models.gguf.reader import StoredTensor

OUTSIDE_LAYERS = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
IN_A_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp",
}
IN_GEMMAS_LAYER = IN_A_LAYER | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
EXPERTS = {"gate_up_proj": ("ffn_gate_exps", "ffn_up_exps"), "down_proj": ("ffn_down_exps",)}


@dataclasses.dataclass(frozen=True)
class Slot:
    module: nn.Module
    name: str
    tensors: list[StoredTensor]  # whose rows follow each other
    can_be_packed: bool
    paired_heads: int  # how many heads have each rotary pair in neighbouring rows, where transformers has halves
    has_one_added: bool  # as Gemma's norms have, which transformers adds itself

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.tensors)


def _stored_names(path: str, name: str, is_gemma: bool) -> list[str]:
    if path in OUTSIDE_LAYERS:
        return [f"{OUTSIDE_LAYERS[path]}.{name}"]
    layer, _, inner = path.removeprefix("model.layers.").partition(".")
    if inner == "mlp.experts":
        return [f"blk.{layer}.{each}.weight" for each in EXPERTS[name]]
    return [f"blk.{layer}.{(IN_GEMMAS_LAYER if is_gemma else IN_A_LAYER)[inner]}.{name}"]


def _shapes(module: nn.Module) -> dict[str, tuple[int, ...]]:
    shapes = {name: tuple(each.shape) for name, each in module.named_parameters(recurse=False)}
    return shapes | {"bias": (module.out_features,)} if isinstance(module, nn.Linear) else shapes


def _take(left: dict[str, StoredTensor], names: list[str], shape: tuple[int, ...]) -> list[StoredTensor]:
    if len(names) > 1:
        shape = (shape[0], shape[1] // len(names), shape[2])
    for name in names:
        if name not in left:
            raise BadFileError(f"it lacks the tensor {name}")
        if left[name].shape != shape:
            raise BadFileError(f"the tensor {name} has shape {left[name].shape}, and its settings call for {shape}")
    return [left.pop(name) for name in names]


def slots(model: Any, architecture: str, tensors: dict[str, StoredTensor]) -> list[Slot]:
    """A linear layer has a bias just where the file has one, so this removes the others."""
    config = model.config
    is_gemma = architecture.startswith("gemma")
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    left = {name: each for name, each in tensors.items() if name not in rotary.TENSORS}
    found = []
    for path, module in model.named_modules():
        for name, shape in _shapes(module).items():
            names = _stored_names(path, name, is_gemma)
            if name == "bias" and names[0] not in left:
                module.bias = None
            elif names != ["output.weight"] or not config.tie_word_embeddings:
                is_matrix = isinstance(module, nn.Linear | nn.Embedding) and name == "weight"
                slot = Slot(
                    module,
                    name,
                    _take(left, names, shape),
                    can_be_packed=is_matrix or name in EXPERTS,
                    paired_heads=heads.get(path.rpartition(".")[2], 0) if architecture == "llama" else 0,
                    has_one_added=is_gemma and path.endswith("norm"),
                )
                found.append(slot)
    for name in left:
        raise BadFileError(f"it has the tensor {shown(name)}, for which {type(model).__name__} has no place")
    return found
