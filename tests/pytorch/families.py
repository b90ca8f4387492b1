"""A small random model of each family, and the hashes of what they compute.

python tests/pytorch/families.py [--backend NAME] [FAMILY ...]      prints the hashes
python tests/pytorch/families.py > tests/pytorch/stored/model_hashes.json
"""

import argparse
import hashlib
import json
from pathlib import Path

import torch
import transformers
from torch import nn

import pkc.torch as pt

TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
STORED = Path(__file__).parent / "stored" / "model_hashes.json"
# No width is a multiple of a vector's, and a product's k goes past one run.
SIZES = {"hidden_size": 40, "intermediate_size": 264, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": 211, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 10}
EXPERTS = GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 3}
DECODERS = {
    "gpt2": TEXT | {"n_inner": 264},
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "gemma": GROUPED,
    "gemma2": GROUPED | {"sliding_window": 5},
    "gemma3_text": GROUPED | {"sliding_window": 5},
    "phi": TEXT | {"partial_rotary_factor": 0.4},
    "phi3": GROUPED,
    "mixtral": EXPERTS,
}
ENCODERS = {"bert": TEXT, "distilbert": TEXT | {"hidden_dim": 264}}
OTHERS = {
    "t5": TEXT | {"d_kv": 10, "d_ff": 264, "decoder_start_token_id": 0, "feed_forward_proj": "gated-gelu"},
    "vit": SIZES | {"image_size": 24, "patch_size": 12},
}
FAMILIES = [*DECODERS, *ENCODERS, *OTHERS, "torch"]


class Encoder(nn.Module):
    """nn.TransformerEncoder, called as transformers' models are."""

    def __init__(self, dropout=0.1):
        super().__init__()
        self.embedding = nn.Embedding(211, 40)
        layer = nn.TransformerEncoderLayer(40, 4, 264, dropout, batch_first=True)
        self.body = nn.TransformerEncoder(layer, 2)

    def forward(self, input_ids, attention_mask=None, position_ids=None):
        padding = None if attention_mask is None else attention_mask == 0
        return (self.body(self.embedding(input_ids), src_key_padding_mask=padding),)


def build(family, dtype=torch.float32, **options):
    """Call it inside the block, as everything here."""
    torch.manual_seed(0)
    if family == "torch":
        return Encoder().to(dtype).eval()
    config = transformers.AutoConfig.for_model(family, **(DECODERS | ENCODERS | OTHERS)[family])
    kind = "ForCausalLM" if family in DECODERS else "ForSeq2SeqLM" if family == "t5" else ""
    if family == "t5":
        config.num_decoder_layers = 2
    return getattr(transformers, f"AutoModel{kind}").from_config(config, dtype=dtype, **options).eval()


def sequences(lengths=(13, 1, 37, 6), classes=211):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(3, classes, (length,), generator=generator) for length in lengths]


def padded(rows, side="right"):
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    mask = (tokens != 0).long()
    return {"input_ids": tokens, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}


def inputs_for(family, dtype):
    if family == "vit":
        return {"pixel_values": torch.randn(3, 3, 24, 24, generator=torch.Generator().manual_seed(1)).to(dtype)}
    batch = padded(sequences())
    if family == "t5":
        del batch["position_ids"]
        batch["decoder_input_ids"] = batch["input_ids"][:, :7]
    return batch


def hash_of(*tensors):
    assert all(each.isfinite().all() for each in tensors)
    return hashlib.sha256(b"".join(each.detach().float().cpu().numpy().tobytes() for each in tensors)).hexdigest()[:16]


def assert_same_bits(a, b):
    assert a.dtype == b.dtype and a.shape == b.shape
    assert hash_of(a) == hash_of(b), f"{(a != b).sum()} of {a.numel()} differ"


def trained(model, batch, optimizer, steps):
    """With dropout and clipping. The loss is the same for every family."""
    for _ in range(steps):
        outputs = model.train()(**batch)[0].flatten(0, -2)
        nn.functional.cross_entropy(outputs, torch.arange(len(outputs)) % 40).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
    return list(model.parameters())


def hashes(family):
    found = {}
    for name, dtype in TYPES.items():
        model = build(family, dtype)
        with torch.no_grad():
            found[name] = hash_of(model(**inputs_for(family, dtype))[0])
    model, batch = build(family), inputs_for(family, torch.float32)
    found["trained"] = hash_of(*trained(model, batch, torch.optim.AdamW(model.parameters()), 2))
    pt.patch(model)
    found["patched"] = hash_of(*trained(model, batch, pt.AdamW(model.parameters()), 1))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="auto")
    parser.add_argument("families", nargs="*", default=FAMILIES)
    options = parser.parse_args()
    with pt.reproducible(options.backend):
        print(json.dumps({family: hashes(family) for family in options.families}, indent=1))
