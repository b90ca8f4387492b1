"""torch.func and export, for each function and for patched models."""

import io
import re
import zipfile

import onnxruntime
import pytest
import torch
import transformers
from function_cases import FUNCTIONS, inputs_of
from tiny_models import TINY, assert_near, batch, with_patched_copy
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

import pkc
import pkc.torch as pt

pytestmark = pytest.mark.filterwarnings("error::pkc.torch.StockCodeWarning")
each_function = pytest.mark.parametrize("name", FUNCTIONS)
# Part of a gradient comes from PyTorch's ops in these, or a function has another path under a transform.
WITHIN_ROUNDING = {"weighted loss", "soft loss", "soft losses", "linear loss", "linear losses", "linear logprobs"}


def total_of(name):
    return lambda *inputs: pt.sum(pt.sin(FUNCTIONS[name][1](*inputs)))


def by_autograd(function, inputs):
    leaves = [each.clone().requires_grad_() for each in inputs]
    return torch.autograd.grad(function(*leaves), leaves)


@each_function
def test_per_sample_gradients_have_the_bits_of_each_sample_alone(name, device):
    batches = inputs_of(name, device, torch.float32, batch=[3])
    every = tuple(range(len(batches)))
    tolerance = {} if name in WITHIN_ROUNDING else {"rtol": 0, "atol": 0}
    for varied in {every, *((place,) for place in every)}:
        given = [each.movedim(0, -1) if place in varied else each[0] for place, each in enumerate(batches)]
        dims = tuple(-1 if place in varied else None for place in every)
        values = torch.vmap(FUNCTIONS[name][1], dims)(*given)
        gradients = torch.vmap(func.grad(total_of(name), every), dims)(*given)
        for number in range(3):
            sample = [each[number if place in varied else 0] for place, each in enumerate(batches)]
            assert_close(values[number], FUNCTIONS[name][1](*sample), **tolerance)
            assert_close([each[number] for each in gradients], list(by_autograd(total_of(name), sample)), **tolerance)


@each_function
def test_a_gradient_passes_back_through_vmap(name):
    batches = inputs_of(name, batch=[2])
    found = by_autograd(lambda *inputs: torch.vmap(total_of(name))(*inputs).sum(), batches)
    assert_close(found, by_autograd(lambda *inputs: sum(map(total_of(name), *inputs)), batches))


@each_function
def test_jacobians_and_hessians_agree_in_every_mode(name):
    function, inputs = FUNCTIONS[name][1], tuple(inputs_of(name))
    expected = torch.autograd.functional.jacobian(function, inputs)[0]
    assert_close(func.jacrev(function)(*inputs), expected)
    assert_close(func.jacfwd(function)(*inputs), expected)
    assert torch.equal(func.jvp(function, inputs, inputs)[0], function(*inputs))
    hessian = func.jacrev(func.grad(total_of(name)))(*inputs)
    assert_close(func.hessian(total_of(name))(*inputs), hessian)
    assert_close(func.jacfwd(func.jacfwd(total_of(name)))(*inputs), hessian)


SEEDED = ("dropout", "bias_dropout_add", "broadcast operands")


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "causal_lm_loss"])  # a patched model's part
def test_a_traced_function_has_the_kernels_bits(name):
    traced = torch.jit.trace(Calling(FUNCTIONS[name][1]), tuple(inputs_of(name)), check_trace=False)
    inputs = inputs_of(name)
    assert torch.equal(traced(*inputs), FUNCTIONS[name][1](*inputs))


# That exporter has no XOR of integers, which a seeded mask takes, and no erfinv. The loss is a patched model's part.
@pytest.mark.parametrize(
    "name", [name for name in FUNCTIONS if name not in (*SEEDED, "error functions", "causal_lm_loss")]
)
def test_the_older_onnx_exporter_takes_the_formulas(name):
    model, letters = Calling(FUNCTIONS[name][1]), FUNCTIONS[name][0]
    example, inputs = (inputs_of(name, dtype=torch.float32) for _ in range(2))
    names = [f"input_{place}" for place in range(len(letters))]
    torch.onnx.export(model, tuple(example), file := io.BytesIO(), input_names=names, dynamo=False)
    (y,) = onnxruntime.InferenceSession(file.getvalue()).run(
        None, dict(zip(names, map(torch.Tensor.numpy, inputs), strict=True))
    )
    assert_close(torch.from_numpy(y), model(*inputs), rtol=1e-4, atol=1e-5)


@each_function
@pytest.mark.needs_all_draws
def test_a_function_compiles_whole_where_lengths_and_numbers_vary(name):
    function, inputs = FUNCTIONS[name][1], inputs_of(name)
    torch.compiler.reset()
    assert torch.equal(
        torch.compile(function, fullgraph=True, dynamic=True, backend="eager")(*inputs), function(*inputs)
    )


def test_a_compiled_temperature_may_change_and_be_shared():
    def logprobs(x, temperature):
        return pt.token_logprobs(x, index, temperature=temperature)

    x, index = torch.randn(2, 3, 9), torch.randint(9, (2, 3))
    compiled = torch.compile(logprobs, fullgraph=True, dynamic=True, backend="aot_eager")
    for temperature in (0.7, 0.8, [[0.5], [2.0]]):
        assert torch.equal(compiled(x, temperature), logprobs(x, temperature))


def test_torchscript_takes_the_loss_module():
    stock, patched = with_patched_copy(torch.nn.CrossEntropyLoss(label_smoothing=0.1))
    x, labels = torch.randn(3, 5), torch.arange(3)
    assert type(patched) is pt.CrossEntropyLoss
    for module in (patched, pt.CrossEntropyLoss(label_smoothing=0.1)):
        assert torch.equal(torch.jit.script(module)(x, labels), stock(x, labels))
    with pytest.raises(torch.jit.Error, match="cannot apply z_loss"):
        torch.jit.script(pt.CrossEntropyLoss(z_loss=0.1))(x, labels)


def test_torchscript_takes_a_models_own_norm():
    stock, patched = with_patched_copy(transformers.models.llama.modeling_llama.LlamaRMSNorm(5))
    x = torch.randn(3, 5)
    assert torch.equal(torch.jit.script(patched)(x), torch.jit.script(stock)(x))


@each_function
def test_an_exported_function_needs_no_kernel(name):
    model = Calling(FUNCTIONS[name][1])
    program = torch.export.export(model, tuple(inputs_of(name, dtype=torch.float32)))
    inputs = inputs_of(name, dtype=torch.float32)
    assert "pkc" not in program.graph_module.code
    assert_close(program.module()(*inputs), model(*inputs), rtol=1e-4, atol=1e-5)


def test_vmap_follows_its_rule_for_random_numbers():
    ones = torch.ones(2, 99)
    assert torch.equal(*torch.vmap(pt.dropout, randomness="same")(ones))
    assert not torch.equal(*torch.vmap(pt.dropout, randomness="different")(ones))
    assert torch.vmap(pt.dropout, randomness="same")(ones[:0]).shape == (0, 99)
    logits, seeds = torch.randn(3, 4, 50), torch.arange(12).view(3, 4)
    assert torch.equal(torch.vmap(pt.sample)(logits, seeds), pt.sample(logits, seeds))
    assert torch.equal(torch.vmap(pt.sample)(logits, seeds[:, 0])[2], pt.sample(logits[2], 8))


def test_a_mask_has_a_slope_where_it_is_0():
    slopes = func.jacfwd(lambda mask: pt.dropout_train(torch.tensor([1.0, 2]), mask, 0.5))(torch.tensor([0.0, 1]))
    assert slopes.diagonal().tolist() == [2, 4]


def test_a_jacobian_of_the_second_result_alone():
    def entropy(x):
        return pt.token_logprobs(x, torch.tensor([0, 1]), return_entropy=True)[1]

    x = torch.randn(2, 3)
    assert_close(torch.autograd.functional.jacobian(entropy, x, vectorize=True), func.jacrev(entropy)(x))


def scripted_softmax(x):
    return pt.softmax(x, -1)


def test_what_a_transform_cannot_see_is_refused():
    x = torch.ones(2)
    with pytest.raises(TypeError, match=r"^TorchScript cannot"):
        torch.jit.script(scripted_softmax)
    with pytest.raises(TypeError, match=r"^x is being traced by torch.fx"):
        torch.fx.symbolic_trace(lambda x: pkc.silu(x))
    with pytest.raises(NotImplementedError, match=r"use pkc\.torch"):
        func.jvp(torch.ops.pkc.sigmoid, (x,), (x,))
    with pytest.raises(TypeError, match=r"^x .*use pkc.torch"):
        torch.vmap(pkc.softmax)(x)
    with pytest.raises(NotImplementedError, match="together with functionalize"):
        func.functionalize(func.grad(pt.sum))(x)
    with pytest.raises(TypeError, match="sparse"):
        pt.silu(x.to_sparse())
    for function in (pt.sigmoid, pkc.sigmoid):
        with pytest.raises(TypeError, match="nested tensor"):
            function(torch.nested.nested_tensor([x, x[:1]]))
    with pytest.raises(TypeError, match=r"^input .*torch.export"):
        torch.fx.symbolic_trace(lambda x: pt.silu(x))
    with pytest.raises(TypeError, match=r"^x is being traced.*use pkc.torch"):
        torch.export.export(Calling(pkc.silu), (x,))


@pytest.mark.parametrize("dim", [0, -1, (0, 2), [-1, 1]], ids=str)
def test_logsumexp_takes_pytorchs_arguments(dim):
    for x in (torch.randn(2, 3, 4), torch.randn(2, 3, 0)):
        assert_close(pt.logsumexp(x, dim=dim, keepdim=True), torch.logsumexp(x, dim=dim, keepdim=True))
        assert_close(pt.logsumexp(x, dim, False), torch.logsumexp(x, dim, False))
        assert_close(pt.logsumexp(x, dim=None), x.flatten().logsumexp(0))


def test_inside_the_block_the_size_of_a_vmap_changes_no_product_and_gelu_has_a_hessian():
    a, b = torch.randn(2, 2, 3, 600), torch.randn(2, 2, 600, 5)
    hessian = func.hessian(lambda x: pt.gelu(x, "tanh").sum())
    expected = hessian(a[0, 0, :, 0])
    with pt.reproducible():
        for product in (torch.bmm, torch.matmul, torch.vmap(torch.matmul)):
            assert torch.equal(torch.vmap(product)(a, b)[1:], torch.vmap(product)(a[1:], b[1:]))
        assert_close(hessian(a[0, 0, :, 0]), expected)
        with pytest.raises(RuntimeError, match="Expected out tensor to have dtype"):
            torch.matmul(a, b, out=torch.empty(0, dtype=torch.int64))


def test_compiling_keeps_the_kernels_that_an_export_drops():
    graphs = []
    torch.compile(pt.SiLU(), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(torch.ones(3))
    assert "pkc.silu" in graphs[0].code


def test_transforms_compile_and_functionalize():
    x, per_sample = torch.randn(3, 5), torch.vmap(func.grad(lambda x: pt.logsumexp(pt.silu(x))))
    assert torch.equal(torch.compile(per_sample, fullgraph=True, backend="aot_eager")(x), per_sample(x))
    assert torch.equal(func.functionalize(pt.silu)(x), pt.silu(x))

    def by_duals(x):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(pt.gelu(forward_ad.make_dual(x, x))))

    for with_tangent in (lambda x: func.jvp(pt.gelu, (x,), (x,)), by_duals):
        y, tangent = torch.compile(with_tangent, fullgraph=True, backend="aot_eager")(x)
        assert torch.equal(y, pt.gelu(x))
        assert_close(tangent, func.jvp(torch.nn.functional.gelu, (x,), (x,))[1])


def llamas(**options):
    config = transformers.LlamaConfig(**TINY, use_cache=False, attn_implementation="eager")
    return with_patched_copy(transformers.LlamaForCausalLM(config), **options)


@pytest.mark.parametrize("fused_loss", [False, True])
def test_a_patched_model_gives_per_sample_gradients_tangents_and_a_gradient_penalty(fused_loss):
    models = llamas(fused_loss=fused_loss)
    tokens, embeddings = batch(models[0])["input_ids"], torch.randn(2, 9, 32)

    def results(model):
        def loss(weights, row):
            return func.functional_call(model, weights, row[None], {"labels": row[None]}).loss

        def of_embeddings(x):
            return model(inputs_embeds=x, labels=tokens).loss

        x = embeddings.clone().requires_grad_()
        (slope,) = torch.autograd.grad(of_embeddings(x), x, create_graph=True)
        penalty = torch.autograd.grad(slope.square().sum() * 1e4, list(model.parameters())[1:])
        per_sample = torch.vmap(func.grad(loss), (None, 0))(dict(model.named_parameters()), tokens)
        return per_sample, func.jvp(of_embeddings, (embeddings,), (embeddings.flip(0),)), penalty

    assert_near(*map(results, models))


def test_per_sample_gradients_of_a_patched_model_are_reproducible():
    with pt.reproducible():
        _, model = llamas()
        tokens = batch(model)["input_ids"]

        def loss(weights, row):
            return func.functional_call(model, weights, row[None], {"labels": row[None]}).loss

        per_sample = torch.vmap(func.grad(loss), (None, 0))
        both, alone = (per_sample(dict(model.named_parameters()), rows) for rows in (tokens, tokens[1:]))
        assert all(torch.equal(both[name][1], alone[name][0]) for name in both)


def test_log_probabilities_export_for_any_number_of_rows():
    class Model(torch.nn.Linear):
        def forward(self, x, index):
            return pt.linear_token_logprobs(x, self.weight, index)

    model, x, index = Model(4, 9), torch.randn(7, 4), torch.arange(7)
    program = torch.export.export(model, (x[:3], index[:3]), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * 2)
    assert_close(program.module()(x, index), model(x, index))


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens).logits


def test_an_exported_model_holds_only_pytorchs_operators(tmp_path):
    stock, model = llamas(fused_loss=True)
    example, tokens = (batch(model)["input_ids"] for _ in range(2))
    for strict in (False, True):
        program = torch.export.export(Logits(model).eval(), (example,), strict=strict)
        assert "pkc" not in program.graph_module.code
    torch.export.save(program, tmp_path / "model.pt2")
    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        graph = archive.read(next(name for name in archive.namelist() if name.endswith("model.json")))
    assert set(re.findall(rb'"target": "torch\.ops\.(\w+)', graph)) <= {b"aten", b"higher_order"}
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(tokens), stock(tokens).logits)


def test_onnx_runtime_runs_a_patched_model():
    config = transformers.BertConfig(**TINY | {"num_hidden_layers": 1})
    stock, model = with_patched_copy(transformers.BertForMaskedLM(config).eval())
    example, tokens = (batch(model)["input_ids"] for _ in range(2))
    exported = torch.onnx.export(Logits(model).eval(), (example,), dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString())
    assert_close(torch.from_numpy(session.run(None, {"tokens": tokens.numpy()})[0]), stock(tokens).logits)
