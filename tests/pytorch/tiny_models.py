"""Small models, and the check that a patched one still computes what the stock one does."""

import copy

import torch
import transformers
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from transformers.loss.loss_utils import ForCausalLMLoss

import pkc.torch as pt

TINY = {"vocab_size": 101, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TINY |= {"initializer_range": 0.2}  # at 0.02, the residual hides a branch's errors


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY))


def batch(model):
    tokens = torch.randint(100, (2, 9), device=model.device)
    return {"input_ids": tokens, "labels": tokens.masked_fill(tokens % 4 == 0, -100)}


class GatedMLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj = nn.Linear(4, 6)
        self.up_proj = nn.Linear(4, 6)
        self.down_proj = nn.Linear(6, 4)
        self.act_fn = nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class Config:
    def get_text_config(self):
        return self


class LanguageModel(nn.Module):
    """What `patch` needs of a transformers model. Its pickles do not depend on that library's version."""

    def __init__(self):
        super().__init__()
        self.config = Config()
        self.embedding = nn.Embedding(7, 4)
        self.body = every_module()
        self.lm_head = nn.Linear(4, 7)

    @property
    def loss_function(self):
        return vars(self).get("_loss_function", ForCausalLMLoss)

    @loss_function.setter
    def loss_function(self, function):
        self._loss_function = function

    def get_output_embeddings(self):
        return self.lm_head

    def forward(self, input_ids, labels=None):
        logits = self.lm_head(self.body(self.embedding(input_ids)))
        return self.loss_function(logits, labels, 7), logits


def every_module():
    """Each module that `patch` swaps, on inputs of 4 features."""
    layers = [nn.SiLU(), GatedMLP(), nn.Sigmoid(), nn.Dropout(0.0), nn.Softmax(-1), nn.Linear(4, 4), nn.LogSoftmax(-1)]
    return nn.Sequential(nn.Linear(4, 4), *layers)


def with_patched_copy(stock, **options):
    patched = copy.deepcopy(stock)
    pt.patch(patched, **options)
    return stock, patched


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def assert_near(found, expected):
    """Rounding errors follow a tensor's largest values."""
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        largest = 0 if theirs is None else theirs.abs().max().item()
        assert_close(ours, theirs, rtol=1.3e-6, atol=1e-5 * max(largest, 1))


def assert_trains_alike(stock, patched, loss_of):
    losses = [loss_of(model) for model in (stock, patched)]
    assert_close(*losses)
    for loss in losses:
        loss.backward()
    assert_near(gradients(patched), gradients(stock))
