"""Tiny checkpoints for pkc.llm, what PyTorch's own model makes of them in the block, and the hashes of their replies.

python tests/pytorch/llm_models.py [--backend NAME] > tests/pytorch/stored/reply_hashes.json
"""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path

import gguf_files
import torch
import transformers
from families import EXPERTS, GROUPED, TEXT, sequences

import pkc.torch as pt
from pkc.llm import LLM

STORED = Path(__file__).parent / "stored/reply_hashes.json"
WINDOW = {"sliding_window": 21}
WIDE = {"hidden_size": 288, "intermediate_size": 64, "num_hidden_layers": 1, "initializer_range": 0.08}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 5, "long_factor": [4.0] * 5, "rope_theta": 1e4}
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e6}
BY_LAYER = {"full_attention": DYNAMIC, "sliding_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}
CHECKPOINTS = {
    "llama": GROUPED | {"attention_bias": True, "mlp_bias": True, "final_logit_softcapping": 2.0},
    "llama wide": GROUPED | WIDE | {"head_dim": 80, "tie_word_embeddings": True},
    "mistral": GROUPED | WINDOW,
    "qwen2": GROUPED | WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": GROUPED | {"num_key_value_heads": 4},
    "gemma2": GROUPED | WINDOW | {"attn_logit_softcapping": 0.7, "final_logit_softcapping": 5.0},
    "gemma3_text": GROUPED
    | WINDOW
    | {"layer_types": ["sliding_attention", "full_attention"], "rope_parameters": BY_LAYER},
    "phi3": GROUPED | WINDOW | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 512},
    "mixtral": EXPERTS | WINDOW,
    "qwen3_moe": EXPERTS | WIDE | {"num_experts": 4, "moe_intermediate_size": 288, "norm_topk_prob": True},
    "gpt2": TEXT,
    "roberta": TEXT | {"is_decoder": True, "max_position_embeddings": 50},
    "mamba": TEXT | {"state_size": 4},
}
OPTIONS = {"max_tokens": 9, "temperature": 0.9, "top_p": 0.95, "ignore_eos": True}


def save(folder, name, stored_as=torch.float32, **changes):
    """The weights are drawn in the block, so that they are the same on every machine."""
    config = transformers.AutoConfig.for_model(name.split()[0], **CHECKPOINTS[name] | changes)
    with pt.reproducible(), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for each in model.parameters():
            if each.ndim == 1:  # biases and norms start as constants, which would hide a mistake
                each.add_(torch.randn_like(each) / 8)
        model.to(stored_as).save_pretrained(folder)
    return folder


def prompts(lengths=(13, 1, 70, 33)):
    return [each.tolist() for each in sequences(lengths)]


@pt.reproducible()
@torch.no_grad()
def logprobs_in_one_pass(model, prompt, tokens):
    logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
    return pt.token_logprobs(logits, torch.tensor(tokens)).tolist()


@pt.reproducible()
def sampled(model, prompt, seed, max_tokens, ignore_eos=False, **options):
    ends = {"eos_token_id": None} if ignore_eos else {}
    sampler = pt.Sampler([seed], **options)
    inputs = {"input_ids": torch.tensor([prompt]), "attention_mask": torch.ones(1, len(prompt), dtype=torch.long)}
    output = model.generate(**inputs, logits_processor=[sampler], max_new_tokens=max_tokens, pad_token_id=0, **ends)
    return output[0, len(prompt) :].tolist()


TYPES = {"gemma2": torch.bfloat16, "qwen3_moe": torch.float16}
HASHED = ["llama wide", "gemma2", "qwen3_moe", "llama.gguf", "mixtral.gguf", "gemma3.gguf"]


def hash_of_replies(name, folder, backend):
    source = gguf_files.STORED / name if name.endswith(".gguf") else save(folder, name, TYPES.get(name, torch.float32))
    replies = LLM(source, backend=backend).generate(prompts(), seed=[1, 2, 3, 4], **OPTIONS)
    return hashlib.sha256(json.dumps([(each.tokens, each.logprobs) for each in replies]).encode()).hexdigest()[:16]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="auto")
    backend = parser.parse_args().backend
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({name: hash_of_replies(name, Path(scratch, name), backend) for name in HASHED}, indent=1))
