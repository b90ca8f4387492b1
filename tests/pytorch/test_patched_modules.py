"""A patched module computes what the stock one does, whatever is done to it before or after `patch`."""

import copy
import gc
import io
import pickle
import weakref

import onnxruntime
import pytest
import torch
from tiny_models import GatedMLP, assert_trains_alike, every_module, llama, with_patched_copy
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import pkc
import pkc.torch as pt

pytestmark = pytest.mark.filterwarnings("ignore::pkc.torch.StockCodeWarning", "ignore::DeprecationWarning")


def through_onnx(model, example):
    torch.onnx.export(model, (example,), file := io.BytesIO(), dynamo=False, input_names=["x"])
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def through_a_file(script):
    torch.jit.save(script, file := io.BytesIO())
    assert "pkc::" not in str(script.inlined_graph)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def without_pkc(graph):
    assert b"pkc" not in pickle.dumps(graph)
    return graph


CAPTURES = {
    "onnx": through_onnx,
    "trace": lambda model, example: through_a_file(torch.jit.trace(model, example)),
    "script": lambda model, example: through_a_file(torch.jit.script(model)),
    "fx": lambda model, example: without_pkc(torch.fx.symbolic_trace(model)),
    "make_fx": lambda model, example: torch.fx.experimental.proxy_tensor.make_fx(model)(example),
    "export": lambda model, example: torch.export.export(model, (example,)).module(),
    "compile": lambda model, example: torch.compile(model, fullgraph=True, backend="aot_eager"),
    "deepcopy": lambda model, example: copy.deepcopy(model),
    "pickle": lambda model, example: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_captured_model_follows_its_input(capture, grad_mode):
    stock, patched = with_patched_copy(every_module().eval())
    example, x = torch.randn(2, 3, 4)
    with grad_mode():
        assert_close(CAPTURES[capture](patched, example)(x), stock(x))


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.enable_grad])
def test_a_traced_function_follows_its_input_or_is_refused(grad_mode):
    example, x = torch.randn(2, 5)
    with grad_mode():
        assert torch.equal(torch.jit.trace(lambda x: pt.silu(x), example)(x), pt.silu(x))
        with pytest.raises(TypeError, match=r"^x is being traced"):
            torch.jit.trace(lambda x: pkc.silu(x), example)
        with pytest.raises(TypeError, match=r"^x is being traced"):
            torch.fx.experimental.proxy_tensor.make_fx(lambda x: pkc.silu(x))(example)


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.enable_grad])
def test_a_tangent_is_right_or_refused(grad_mode):
    _, activation = with_patched_copy(nn.SiLU())
    with grad_mode(), forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.zeros(1), torch.ones(1))
        for function in (activation, lambda x: pt.silu(x.clone(), inplace=True), lambda x: pt.bias_silu(x * 0, x)):
            assert forward_ad.unpack_dual(dual + function(dual)).tangent == 1.5
        with pytest.raises((NotImplementedError, TypeError), match="forward-mode"):
            torch.ops.pkc.silu(dual)
        with pytest.raises(TypeError, match=r"^x has a forward-mode tangent"):
            pkc.silu(dual)


def penalty(model, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(x)[:, 0].sum(), x, create_graph=True)
    return slope.square().sum()


def with_the_input_reused(model, x):
    hidden = model[0](x)
    outputs = [model[place](hidden) for place in (3, 5, 7)]
    hidden += 1
    return (sum(outputs) * hidden).sum()


USES = {
    "plain": lambda model, x: model(x).sum(),
    "gradient penalty": penalty,
    "vmap": lambda model, x: torch.vmap(model)(x).sum(),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,))[1].sum(),
    "no rows": lambda model, x: model(x[:0]).sum(),
    "an input changed in place afterwards": with_the_input_reused,
}


@pytest.mark.parametrize("use", USES)
def test_any_use_trains_as_stock(use):
    x = torch.randn(3, 4)
    assert_trains_alike(*with_patched_copy(every_module()), lambda model: USES[use](model, x))


def replace_forward(module):
    inner = module.forward
    module.forward = lambda x: inner(x) + 1


CHANGES = {
    "a hook on act_fn": lambda mlp: mlp.act_fn.register_forward_hook(lambda module, inputs, y: y * 2),
    "a pre-hook on act_fn": lambda mlp: mlp.act_fn.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1),
    "a backward hook on act_fn": lambda mlp: mlp.act_fn.register_full_backward_hook(lambda m, dx, dy: (dx[0] * 2,)),
    "another act_fn": lambda mlp: setattr(mlp, "act_fn", nn.ReLU()),
    "a wrapped act_fn": lambda mlp: replace_forward(mlp.act_fn),
    "a wrapped forward": replace_forward,
    "a hook on a projection": lambda mlp: mlp.up_proj.register_forward_hook(lambda module, inputs, y: y[:, :1]),
}


@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_mlp_computes_as_stock(change, patch_first):
    stock, x = GatedMLP(), torch.randn(3, 4)
    patched = copy.deepcopy(stock)
    if patch_first:
        pt.patch(patched)
    for model in (stock, patched):
        CHANGES[change](model)
    if not patch_first:
        pt.patch(patched)
    assert_trains_alike(stock, patched, lambda model: model(x).square().sum())


def test_the_report_and_a_warning_say_when_stock_code_runs():
    _, mlp = with_patched_copy(GatedMLP())
    hook = mlp.act_fn.register_forward_hook(lambda *_: None)
    with pytest.warns(pt.StockCodeWarning, match="act_fn has a hook"):
        mlp(torch.ones(4))
    assert pt.patch(mlp).skipped == {"": "act_fn has a hook"}
    hook.remove()
    assert pt.patch(mlp).swapped == {"": "silu_mul"}


def test_a_hook_on_every_module_sees_act_fn():
    _, mlp = with_patched_copy(GatedMLP())
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        mlp(torch.ones(4))
    assert mlp.act_fn in seen


class Negating(GatedMLP):
    def forward(self, x):
        return -self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class Summing(GatedMLP):
    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) + self.up_proj(x))


class Crossed(GatedMLP):
    def forward(self, x):
        return self.down_proj(self.act_fn(self.up_proj(x)) * self.gate_proj(x))


class Returning(GatedMLP):
    def forward(self, x):
        self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
        return x


@pytest.mark.parametrize("kind", [Negating, Summing, Crossed, Returning])
def test_an_mlp_that_computes_something_else_keeps_its_forward(kind):
    assert pt.patch(kind()).swapped == {"act_fn": "silu"}


def test_a_torchscript_child_is_skipped():
    model = nn.Sequential(nn.SiLU(), torch.jit.script(every_module()), nn.SiLU())
    report = pt.patch(model)
    assert (list(report.swapped), list(report.skipped)) == (["0", "2"], ["1"])
    pt.unpatch(model)
    assert type(model[2]) is nn.SiLU


def test_a_replica_uses_its_own_weights():
    """These are the steps of DataParallel's `replicate`, which itself needs a GPU."""
    _, mlp = with_patched_copy(GatedMLP())
    other, x = GatedMLP(), torch.randn(3, 4)
    replica = mlp._replicate_for_data_parallel()
    replica._modules.update(other._modules)
    assert_close(replica(x), other(x))


@pytest.mark.parametrize("make", [every_module, llama])
def test_a_deleted_model_is_freed_at_once(make):
    model = make()
    gc.collect()
    gc.disable()
    try:
        pt.patch(model, fused_loss=True)
        weights = [weakref.ref(parameter) for parameter in model.parameters()]
        del model
        assert not any(weight() is not None for weight in weights)
    finally:
        gc.enable()


@pytest.mark.parametrize("make", [every_module, llama])
def test_unpatch_restores_the_stock_model(make):
    def describe(model):
        return repr(model), [(type(module), vars(module).keys() - {"inplace"}) for module in model.modules()]

    stock, patched = with_patched_copy(make(), fused_loss=True)
    assert "pkc.torch.silu_mul" in repr(patched)
    assert ("pkc.torch.Sigmoid" if make is every_module else "pkc.torch.linear_cross_entropy") in repr(patched)
    pt.unpatch(patched)
    assert describe(patched) == describe(stock)
    assert b"pkc" not in pickle.dumps(patched)


def test_unpatch_leaves_modules_that_were_built_in():
    model = nn.Sequential(pt.SiLU(), pt.Dropout(), pt.Sigmoid(), pt.CrossEntropyLoss(z_loss=0.1))
    kinds = list(map(type, model))
    pt.patch(model)
    pt.unpatch(model)
    assert list(map(type, model)) == kinds


def test_what_a_plain_model_reports():
    model = every_module().eval()
    report = pt.patch(model, fused_loss=True)
    assert list(report.swapped.values()) == ["silu", "silu_mul", "sigmoid", "dropout", "softmax", "log_softmax"]
    assert list(report.skipped) == ["fused_loss"]
    assert (type(model[4]), model[4].training, model[5].dim) == (pt.Dropout, False, -1)


def test_an_fx_graph_follows_train_and_eval():
    _, model = with_patched_copy(nn.Sequential(nn.Dropout(0.5)).eval())
    graph, ones = torch.fx.symbolic_trace(model), torch.ones(99)
    assert not graph.train()(ones).all()
    assert torch.equal(graph.eval()(ones), ones)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("module", [nn.Softmax(-1), nn.LogSoftmax(1), nn.Sigmoid(), nn.SiLU()], ids=str)
def test_a_result_has_the_strides_of_the_stock_one(module, requires_grad):
    x = torch.randn(2, 3, 4, requires_grad=requires_grad).transpose(1, 2)
    assert_close(*(each(x) for each in with_patched_copy(module)), check_stride=True)


def absolute_penalty(model, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).abs().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), x)


ODD_GRADIENTS = {
    "batched": lambda model, x: torch.autograd.functional.jacobian(model, x, vectorize=True),
    "zeros with no memory": absolute_penalty,
    "sparse": lambda model, x: torch.autograd.grad(
        nn.functional.embedding(torch.tensor([1]), model[1](x), sparse=True)[0, 0], x
    ),
}


@pytest.mark.parametrize("kind", ODD_GRADIENTS)
def test_any_kind_of_gradient_passes_through(kind):
    x = torch.randn(3, 4, requires_grad=True)
    assert_close(*(ODD_GRADIENTS[kind](model, x) for model in with_patched_copy(every_module())), check_layout=False)


def test_a_forward_that_was_wrapped_is_stock_after_unpatch():
    stock, model = with_patched_copy(every_module())
    for module in model.modules():
        module.forward = module.forward  # as accelerate's hooks keep it
    pt.unpatch(model)
    x = torch.randn(50, 4)
    assert torch.equal(model(x), stock(x))
