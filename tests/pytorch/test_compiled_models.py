"""Whole models under torch.compile in the block."""

import itertools
from pathlib import Path

import pytest
import torch
import transformers
from compiling import assert_alike, assert_native, assert_replayed, block, compare  # noqa: F401
from draws import SEED, TIMES
from families import DECODERS, FAMILIES, TEXT, TYPES, build, inputs_for, padded, sequences

import pkc.torch as pt

GGUF = Path(__file__).parent / "stored" / "gguf"
FORMS = {"stock": lambda model: None, "patched": pt.patch}


def cases(families, forms):
    """Dynamo takes seconds to trace a model, so this takes a seeded part of the families, types and forms."""
    every = list(itertools.product(TYPES, forms))
    step = max(round(len(every) / TIMES**1.5), 1)
    return [(family, *form) for family, form in list(itertools.product(families, every))[SEED % step :: step + 1]]


def shuffled(batch, call):
    return {name: value.roll(call, 0) for name, value in batch.items()}


@pytest.mark.parametrize(("family", "dtype", "form"), cases(FAMILIES, ["stock", "patched"]))
def test_a_model_gives_eagers_bits(family, dtype, form):
    model, batch = build(family, TYPES[dtype]), inputs_for(family, TYPES[dtype])
    FORMS[form](model)
    report = compare(torch.no_grad()(lambda model, call: model(**shuffled(batch, call))[0]), model)
    # Experts are sorted, and T5 looks for infinities in float16.
    assert_replayed(report) if family in ("mixtral", "t5") else assert_native(report)


@pytest.mark.parametrize(("family", "dtype", "form"), cases(FAMILIES[::-1], ["patched", "stock"]))
def test_training_gives_eagers_gradients_and_masks(family, dtype, form):
    model, batch = build(family, TYPES[dtype]).train(), inputs_for(family, TYPES[dtype])
    FORMS[form](model)
    if family in DECODERS:
        batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)

    def run(function, call):
        model.zero_grad()
        outputs = [function(**shuffled(batch, call + part))[0] for part in range(2)]
        sum(each.float().square().mean() for each in outputs).backward()
        return outputs, [each.grad for each in model.parameters()]

    assert_replayed(compare(run, model))


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3moe"][: max(round(3 * TIMES), 1)])
def test_a_gguf_model_stays_packed(name):
    model, _ = pt.load_gguf(GGUF / f"{name}.gguf")
    report = compare(torch.no_grad()(lambda model, call: model(torch.randint(3, 99, (2, 5))).logits), model)
    assert report.programs
    if "moe" not in name:  # whose shapes follow the routing
        assert_native(report)


def test_a_mask_that_eager_leaves_out_is_left_out():
    """With one, transformers would repeat the keys of grouped heads, whose gradients are then added otherwise."""
    model = build("llama", torch.bfloat16).train()

    def run(function, call):
        model.zero_grad()
        tokens = torch.randint(3, 99, (2, 9))
        function(tokens, torch.ones_like(tokens), labels=tokens, use_cache=False).loss.backward()
        return [each.grad for each in model.parameters()]

    assert_replayed(compare(run, model))


@pytest.mark.needs_all_draws
def test_a_quantised_model_trains_its_other_parameters():
    config = transformers.GPT2Config(**TEXT | {"hidden_size": 64, "num_hidden_layers": 1})
    model = transformers.GPT2LMHeadModel(config).to(torch.bfloat16).train()
    pt.quantize(model, "Q4_0")

    def run(function, call):
        model.zero_grad()
        tokens = torch.randint(3, 99, (2, 5))
        function(tokens, labels=tokens, use_cache=False).loss.backward()
        return [each.grad for each in model.parameters()]

    assert_replayed(compare(run, model))


def test_generate_with_a_static_cache_counts_positions_from_the_padding():
    model = build("llama")
    batch = padded(sequences((5, 2)), "left")
    del batch["position_ids"]
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": True, "return_dict_in_generate": True}

    def run(**more):
        torch.manual_seed(3)
        output = model.generate(**batch, **options, output_logits=True, **more)
        return output.sequences, output.logits

    expected = run()
    model.forward = torch.compile(model.forward)
    for _ in range(3):
        report = pt.explain(run, cache_implementation="static")
        assert_alike(report.result, expected)
    assert_native(report)


def test_what_the_block_does_before_a_models_pass_still_happens():
    """Here, counting positions from the mask, and a refusal."""
    model = build("gpt2")
    batch = padded(sequences((5, 2)), "left")
    del batch["position_ids"]
    compiled = torch.compile(model, fullgraph=True)
    assert_native(compare(torch.no_grad()(lambda model, call: model(**shuffled(batch, call)).logits), model, compiled))
    model.config._attn_implementation_internal = "flash_attention_2"
    with pytest.raises(pt.NotReproducibleError, match="another package's kernel"):
        compiled(**batch)


def test_a_patched_models_own_loss_is_pkcs():
    model = transformers.BertForMaskedLM(transformers.BertConfig(**TEXT | {"num_hidden_layers": 1})).bfloat16().eval()
    pt.patch(model)

    @torch.no_grad()
    def run(function, call):
        tokens = torch.randint(3, 99, (2, 5))
        return function(tokens, labels=tokens).loss

    assert compare(run, model).programs
