"""A model with `fused_loss=True` trains as the stock one does, whatever is done to its head or its loss."""

import copy
import inspect
import pickle

import peft
import pytest
import torch
import torch.distributed as dist
import transformers
from tiny_models import TINY, assert_trains_alike, batch, llama, with_patched_copy
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

import pkc.torch as pt

pytestmark = pytest.mark.filterwarnings("ignore::pkc.torch.StockCodeWarning")


@pytest.mark.filterwarnings("error::pkc.torch.StockCodeWarning")
def test_it_is_fused_inside_the_block():
    pt.patch(model := llama(), fused_loss=True)
    with pt.reproducible():
        assert model(**batch(model)).logits is None


def test_it_still_evaluates_generates_copies_and_compiles():
    stock, model = with_patched_copy(llama(), fused_loss=True)
    inputs = batch(stock)
    assert inspect.signature(model.forward) == inspect.signature(stock.forward)
    expected = stock(**inputs)
    for version in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        output = version(**inputs)
        output.loss.backward()
        assert_close(output.loss, expected.loss)
        assert output.logits is None
        assert version.lm_head.weight.grad is not None
        assert model.lm_head.weight.grad is None
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(**inputs).loss, expected.loss)
    assert_close(model.eval()(**inputs).logits, expected.logits)
    texts = (each.generate(inputs["input_ids"], max_new_tokens=3, do_sample=False) for each in (model, stock.eval()))
    assert torch.equal(*texts)


def test_no_other_field_takes_the_place_of_the_logits():
    _, model = with_patched_copy(llama(), fused_loss=True)
    inputs = batch(model)
    with torch.no_grad():
        output = model(**inputs, use_cache=True)
        as_tuple = model(**inputs, use_cache=True, return_dict=False)
    rebuilt = [type(output)(**output), torch.utils._pytree.tree_map(lambda leaf: leaf, output)]
    rebuilt += [type(output)(dict(output)), type(output)(iter(output.items()))]  # as accelerate and DataParallel do
    for version in (output, as_tuple, output.to_tuple(), pickle.loads(pickle.dumps(output)), *rebuilt):
        assert version[0] == output.loss
        assert version[1] is None
        assert isinstance(version[2], transformers.Cache)


def own_loss(logits, labels, vocab_size, **_):
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=0.2)


def wrap_the_loss(model):
    inner = model.loss_function
    model.loss_function = lambda logits, **keywords: inner(logits=logits, **keywords) + logits.square().mean()


def with_lora(**settings):
    return lambda model: peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, **settings))


CHANGES = {
    "a hook on the head": lambda model: model.lm_head.register_forward_hook(lambda module, inputs, y: y / 2),
    "a pre-hook on the head": lambda model: model.lm_head.register_forward_pre_hook(lambda m, inputs: inputs[0] * 2),
    "the user's loss": lambda model: setattr(model, "loss_function", own_loss),
    "a wrapped loss": wrap_the_loss,
    "more tokens": lambda model: model.resize_token_embeddings(120),
    "a new head": lambda model: model.set_output_embeddings(nn.Linear(32, 101)),
    "a normalised head": lambda model: nn.utils.parametrizations.weight_norm(model.lm_head),
    "a frozen head": lambda model: model.lm_head.requires_grad_(False),
    "checkpointing": lambda model: model.gradient_checkpointing_enable(),
    "LoRA on the head": with_lora(target_modules=["lm_head", "gate_proj"]),
    "modules_to_save": with_lora(target_modules=["q_proj"], modules_to_save=["lm_head"]),
}


@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_trains_as_stock(change, patch_first):
    stock = llama()
    models, inputs = [stock, copy.deepcopy(stock)], batch(stock)
    if patch_first:
        pt.patch(models[1], fused_loss=True)
    for i, model in enumerate(models):
        torch.manual_seed(1)
        wrapped = CHANGES[change](model)
        models[i] = wrapped if isinstance(wrapped, peft.PeftModel) else model
    if not patch_first:
        pt.patch(models[1], fused_loss=True)
    assert_trains_alike(*models, lambda model: model(**inputs).loss)


def test_the_report_and_a_warning_say_when_the_head_is_not_fused():
    _, model = with_patched_copy(llama(), fused_loss=True)
    with model.lm_head.register_forward_hook(lambda *_: None):
        with pytest.warns(pt.StockCodeWarning, match="output layer has a hook"):
            assert model(**batch(model)).logits is not None
        assert pt.patch(model).skipped["loss_function (fused_loss)"] == "its output layer has a hook"
    assert model(**batch(model)).logits is None


@pytest.fixture
def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.device_mesh.init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


@pytest.mark.parametrize("head_alone", [False, True])
def test_a_sharded_model_trains_as_stock(head_alone, one_rank):
    models = with_patched_copy(llama(), fused_loss=True)
    inputs = batch(models[0])
    for model in models:
        for part in [*[model.lm_head] * head_alone, model.model.layers[0].mlp, model]:
            fully_shard(part, mesh=one_rank)
    assert_trains_alike(*models, lambda model: model(**inputs).loss)
    assert models[1](**inputs).logits is None
    pt.unpatch(models[1])
    assert_close(*(model(**inputs).logits for model in models))


def test_distributed_data_parallel_trains_as_stock(one_rank):
    models = with_patched_copy(llama(), fused_loss=True)
    inputs = batch(models[0])
    wrapped = [nn.parallel.DistributedDataParallel(model, find_unused_parameters=True) for model in models]
    assert_trains_alike(*wrapped, lambda model: model(**inputs).loss)
    assert wrapped[1](**inputs)[1] is None


def test_a_replica_uses_its_own_weights():
    _, model = with_patched_copy(llama(), fused_loss=True)
    other, inputs = llama(), batch(model)
    replica = model._replicate_for_data_parallel()
    replica._modules.update(other._modules)
    assert_close(replica(**inputs).loss, other(**inputs).loss)


class HalvedGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, dy: dy / 2)


def first_used_without_gradients(head, hidden, loss):
    logits = head(hidden)
    with torch.no_grad():
        logits.argmax(-1)
    return loss(logits)


def with_a_teacher(head, hidden, loss):
    with torch.no_grad():
        teacher = head(hidden)
    return loss(head(hidden)) + 100 * nn.functional.mse_loss(head(hidden / 2), teacher)


def changed_afterwards(head, hidden, loss):
    head.requires_grad_(False)
    logits = head(hidden)
    hidden *= 5
    return loss(logits)


def loss_under_autocast(head, hidden, loss):
    logits = head(hidden * 10)
    with torch.autocast("cpu"):
        return loss(logits)


USES = {
    "divided": lambda head, hidden, loss: loss(head(hidden) / 3),
    "capped": lambda head, hidden, loss: loss(0.2 * (head(hidden) / 0.2).tanh()),
    "capped and scaled": lambda head, hidden, loss: loss(torch.tanh(head(hidden) / 0.2) * 3),
    "capped twice": lambda head, hidden, loss: loss(torch.tanh(torch.tanh(head(hidden) / 2) * 2 / 2) * 2),
    "half capped, for a function": lambda head, hidden, loss: loss(HalvedGradient.apply(torch.tanh(head(hidden) / 2))),
    "a function of the user's": lambda head, hidden, loss: loss(HalvedGradient.apply(head(hidden))),
    "a function of pkc's": lambda head, hidden, loss: loss(pt.log_softmax(head(hidden), -1)),
    "asked its type": lambda head, hidden, loss: loss(logits := head(hidden)) * (1 + torch.is_tensor(logits)),
    **{use.__name__: use for use in (first_used_without_gradients, with_a_teacher, changed_afterwards)},
    "the loss under autocast": loss_under_autocast,
}


class OwnForward(transformers.LlamaForCausalLM):
    def forward(self, input_ids, labels=None, use=None):
        hidden = self.model(input_ids).last_hidden_state.clone()
        return use(self.lm_head, hidden, lambda logits: self.loss_function(logits, labels, self.config.vocab_size))


@pytest.mark.parametrize("use", USES)
def test_a_model_that_uses_its_logits_unannounced_trains_as_stock(use):
    models = with_patched_copy(OwnForward(transformers.LlamaConfig(**TINY, tie_word_embeddings=True)), fused_loss=True)
    inputs = batch(models[0])
    assert_trains_alike(*models, lambda model: model(**inputs, use=USES[use]))


def test_a_replaced_forward_of_every_linear_layer_is_followed(monkeypatch):
    models = with_patched_copy(llama(), fused_loss=True)
    inputs, forward = batch(models[0]), nn.Linear.forward
    monkeypatch.setattr(nn.Linear, "forward", lambda layer, x: forward(layer, x) * 2)
    assert_trains_alike(*models, lambda model: model(**inputs).loss)


def test_a_model_that_caps_its_logits_is_fused():
    config = transformers.Gemma2Config(**TINY, num_key_value_heads=4, head_dim=8, final_logit_softcapping=0.3)
    stock, model = with_patched_copy(transformers.Gemma2ForCausalLM(config).train(), fused_loss=True)
    inputs = batch(model)
    assert_trains_alike(stock, model, lambda model: model(**inputs).loss)
    for version in (model, torch.compile(model, fullgraph=True, backend="eager")):
        output = version(**inputs)
        assert output.logits is None
        assert_close(output.loss, stock(**inputs).loss)


def test_a_model_that_scales_its_logits_is_not_fused():
    model = transformers.CohereForCausalLM(transformers.CohereConfig(**TINY)).train()
    inputs = batch(model)
    expected, report = model(**inputs).loss, pt.patch(model, fused_loss=True)
    assert report.swapped["loss_function"] == "causal_lm_loss"
    assert "logit_scale" in str(report)
    assert_close(model(**inputs).loss, expected)
