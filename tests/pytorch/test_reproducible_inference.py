"""A model's output depends on its input alone."""

import json
import os
import subprocess
import sys

import families
import pytest
import torch
import transformers
from draws import some_of
from families import DECODERS, ENCODERS, FAMILIES, TYPES, assert_same_bits, build, hash_of, padded, sequences

import pkc
import pkc.torch as pt

REAL = {
    "sentence-transformers/all-MiniLM-L6-v2": "159315e8f4b65450",
    "distilbert/distilgpt2": "500e3f621f19e703",
    "HuggingFaceTB/SmolLM2-135M": "33b8ce0bad57a0bc",
}
each_type = pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)


@pytest.fixture(autouse=True, scope="module")
def block():
    with pt.reproducible():
        yield


def pooled(hidden, mask):
    """As sentence-transformers does."""
    weights = mask[..., None].expand(hidden.shape).to(hidden.dtype)
    return torch.nn.functional.normalize((hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9), dim=1)


@torch.no_grad()
def check_batches(model, rows, sides=("right", "left")):
    """Returns the outputs of the sequences alone."""
    alone = [model(row[None])[0] for row in rows]
    for side in sides:
        batch = padded(rows, side)
        outputs, mask = model(**batch)[0], batch["attention_mask"]
        for index, expected in enumerate(alone):
            assert_same_bits(outputs[index][mask[index] == 1], expected[0])
            assert_same_bits(pooled(outputs, mask)[index], pooled(expected, torch.ones(expected.shape[:2]))[0])
    return alone


@torch.no_grad()
def check_decoding(model, row, prompt=3):
    step = model(row[None, :prompt], use_cache=True)
    logits = [step.logits]
    for token in row[prompt:]:
        step = model(token.view(1, 1), past_key_values=step.past_key_values, use_cache=True)
        logits.append(step.logits)
    assert_same_bits(torch.cat(logits, 1), model(row[None]).logits)


def generated(model, rows, seeds, count=6, **options):
    batch = padded(rows, "right" if model.config.is_encoder_decoder else "left")
    del batch["position_ids"]
    processors = [pt.Sampler(seeds, temperature=1.5, top_p=0.95)] if seeds else []
    lengths = {"max_new_tokens": count, "min_new_tokens": count, "pad_token_id": 0}
    returned = {"output_logits": True, "return_dict_in_generate": True}
    output = model.generate(**batch, logits_processor=processors, **lengths, **returned, **options)
    return output.sequences[:, -count:], torch.stack(output.logits, 1)


def check_generation(model, rows, count=6):
    for seeds in (None, list(range(50, 50 + len(rows)))):
        tokens, logits = generated(model, rows, seeds, count)
        for index, row in enumerate(rows):
            own_tokens, own_logits = generated(model, [row], seeds and [seeds[index]], count)
            assert torch.equal(own_tokens[0], tokens[index])
            assert_same_bits(own_logits[0], logits[index])


@each_type
@pytest.mark.parametrize("family", some_of([*DECODERS, *ENCODERS, "torch"]))
def test_a_sequence_is_the_same_alone_padded_and_decoded(family, dtype):
    model = build(family, dtype)
    for _ in ("stock", "patched"):
        check_batches(model, sequences())
        if family in DECODERS:
            check_decoding(model, sequences([9])[0])
        pt.patch(model)


@each_type
@pytest.mark.parametrize("family", some_of([*DECODERS, "t5"]))
def test_generate_is_the_same_at_any_batch_size(family, dtype):
    check_generation(build(family, dtype), sequences([5, 11]), count=4)


@each_type
@torch.no_grad()
def test_t5_is_the_same_alone_padded_and_decoded(dtype):
    model, rows = build("t5", dtype), sequences()
    answers = torch.stack(sequences([6] * len(rows)))
    for side in ("right", "left"):
        batch = padded(rows, side)
        together = model(batch["input_ids"], batch["attention_mask"], answers).logits
        for index, row in enumerate(rows):
            assert_same_bits(model(row[None], decoder_input_ids=answers[None, index]).logits[0], together[index])
    cache = None
    for place in range(6):
        step = model(rows[0][None], decoder_input_ids=answers[:1, place, None], past_key_values=cache, use_cache=True)
        cache = step.past_key_values
        assert_same_bits(step.logits[0, 0], together[0, place])


@each_type
@torch.no_grad()
def test_an_image_is_the_same_alone_and_in_a_batch(dtype):
    model, images = build("vit", dtype), families.inputs_for("vit", dtype)["pixel_values"]
    assert_same_bits(torch.cat([model(image[None])[0] for image in images]), model(images)[0])


@pytest.mark.parametrize("options", [{"attn_implementation": "eager"}, {"experts_implementation": "eager"}], ids=str)
def test_attention_and_experts_that_are_written_out_are_the_same_too(options):
    model = build("mixtral", **options)
    check_batches(model, sequences([300, 1, 13]))
    check_decoding(model, sequences([6])[0])


@each_type
@pytest.mark.parametrize("family", ["gemma2", "gemma3_text"])
def test_long_sequences_are_the_same_padded_and_decoded_past_a_sliding_window(family, dtype):
    model = build(family, dtype)
    check_batches(model, sequences([530, 270]))
    check_decoding(model, sequences([262])[0], prompt=253)


def test_long_sequences_and_a_static_cache_change_nothing():
    model = build("llama")
    check_batches(model, sequences([530, 270]))
    rows = sequences([5, 11])
    assert_same_bits(generated(model, rows, None, cache_implementation="static")[1], generated(model, rows, None)[1])


# PyTorch 2.11 draws truncated normals, and so ViT's first weights, in another way.
VIT = pytest.param("vit", marks=pytest.mark.needs_torch_2_13)


@pytest.mark.parametrize("family", [VIT if family == "vit" else family for family in FAMILIES])
def test_the_hashes_are_the_stored_ones(family):
    assert families.hashes(family) == json.loads(families.STORED.read_text())[family]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_every_backend_and_thread_count_gives_one_hash(backend, threads, count):
    """The sequences are long enough for the threads to split them."""
    before = torch.get_num_threads()
    model, batch = build("gpt2"), padded(sequences([700, 450]))
    try:
        with torch.no_grad():
            expected = model(**batch).logits
            threads(count)
            torch.set_num_threads(count)
            with pt.reproducible(backend):
                assert_same_bits(model(**batch).logits, expected)
    finally:
        torch.set_num_threads(before)


@pytest.mark.needs_torch_2_13
@pytest.mark.parametrize(("capability", "count", "widest"), some_of([("default", 3, 0), ("avx2", 1, 1)]))
@pytest.mark.needs_all_draws
def test_pytorchs_instruction_set_changes_no_hash(capability, count, widest):
    """The test above has run on the processor's widest."""
    settings = {"ATEN_CPU_CAPABILITY": capability, "OMP_NUM_THREADS": str(count), "MKL_DYNAMIC": "false"}
    backend = [each for each in pkc.backends() if each != "cuda"][: widest + 1][-1]
    command = [sys.executable, families.__file__, "--backend", backend]
    assert subprocess.check_output(command, env=os.environ | settings, text=True) == families.STORED.read_text()


@pytest.mark.parametrize("name", REAL)
def test_a_real_model(name):
    is_encoder = "MiniLM" in name
    kind = transformers.AutoModel if is_encoder else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    rows = sequences([7, 4], classes=30000)
    assert hash_of(*check_batches(model, rows)) == REAL[name]
    if not is_encoder:
        check_decoding(model, rows[0], prompt=4)
        check_generation(model, rows, count=2)


@pytest.mark.parametrize("dtype", some_of([torch.bfloat16, torch.float16]), ids=str)
def test_a_real_decoder_in_16_bits(dtype):
    for name in list(REAL)[1:]:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        rows = sequences([5, 3], classes=30000)
        check_batches(model, rows, sides=["left"])
        check_decoding(model, rows[0])


@each_type
def test_sentence_transformers_gives_a_text_one_embedding(dtype):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(next(iter(REAL)), device="cpu", model_kwargs={"dtype": dtype})
    texts = ["Hello.", "The keeper climbed the stairs each night to light the lamp.", "Rain is due by noon."]
    assert_same_bits(*(model.encode(texts, batch_size=size, convert_to_tensor=True) for size in (1, 3)))
