"""A Sampler names each sequence's seed."""

import pytest
import torch
from families import build, sequences

import pkc
import pkc.torch as pt


@pytest.fixture(autouse=True, scope="module")
def block():
    with pt.reproducible():
        yield


def test_a_sampler_follows_pkc_sample_and_starts_again_for_a_new_prompt():
    model, rows, seeds = build("llama"), sequences([4, 4]), [7, 2**64 - 1]
    sampler = pt.Sampler(seeds, temperature=2.0, top_k=50, min_p=0.01)
    options = {"max_new_tokens": 5, "min_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    for do_sample in (False, True):
        output = model.generate(torch.stack(rows), logits_processor=[sampler], do_sample=do_sample, **options)
        for offset, logits in enumerate(output.logits):
            logits[:, 2] = -torch.inf  # what min_new_tokens does
            expected = pkc.sample(logits, seeds, offset=offset, temperature=2.0, top_k=50, min_p=0.01)
            assert torch.equal(output.sequences[:, 4 + offset], expected)


def test_a_sampler_names_what_is_wrong():
    with pytest.raises(ValueError, match="seeds must hold one for each of the 3 sequences, got 2"):
        pt.Sampler([1, 2])(torch.zeros(3, 1, dtype=torch.long), torch.zeros(3, 5))
    with pytest.raises(TypeError, match="seeds"):
        pt.Sampler([1.5])
    with pytest.raises(ValueError, match="top_p"):
        pt.Sampler([1], top_p=2)
