"""DTensors, tensor parallelism and FSDP2, on two processes that talk through gloo on loopback."""

import copy
import itertools
import warnings

import pytest
import torch
import torch.distributed as dist
import transformers
from ranks import join_group, run_ranks
from tiny_models import TINY, batch, gradients
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

import pkc.torch as pt

LABELS = torch.tensor([[1, -100, 6, 0, 2], [3, 3, 4, 5, 6], [0, 1, 2, 3, 4]])
TEMPERATURES = torch.arange(1, 16).view(3, 5) / 8
# Each takes x of (3, 5, 7) and v of (7,). Beside it are the axes of x that may stay sharded.
FUNCTIONS = {
    "silu_mul": (lambda x, v: pt.silu_mul(x, v), {0, 1, 2}),
    "gelu": (lambda x, v: pt.gelu_mul(pt.bias_add(x, v), pt.softcap(pt.exp(x), 2.0)), {0, 1, 2}),
    "dropout": (lambda x, v: pt.bias_dropout_add(x, v, x, 0.4, 7, offset=2**64 - 9), {0, 1, 2}),
    "norms": (lambda x, v: pt.rms_norm(pt.layer_norm(x, [7], v, v), [7], v), {0, 1}),
    "wide norm": (lambda x, v: pt.layer_norm(x * v, [5, 7], pt.sum(x, 0)), {0}),
    "softmax": (lambda x, v: pt.softmax(x * v, 1), {0, 2}),
    "logsumexp": (lambda x, v: pt.logsumexp(x * v, 0) + pt.entropy(x, 0) + pt.mean(x, 0), {1, 2}),
    "several axes": (lambda x, v: pt.logsumexp(x * v, (0, 2)), set()),
    "logprobs": (lambda x, v: pt.token_logprobs(x * v, LABELS, temperature=TEMPERATURES), {0, 1}),
    "kl_div": (lambda x, v: pt.kl_div(x, x * v), {0, 1}),
    "linear": (lambda x, v: pt.linear(x, v[:, None] * v, v), {0, 1}),
    "attention": (lambda x, v: pt.scaled_dot_product_attention(*[(x * v)[None]] * 3, is_causal=True)[0], {0}),
    "losses": (lambda x, v: pt.cross_entropy((x * v).mT, LABELS, reduction="none", z_loss=0.1), {0, 1}),
    "loss": (lambda x, v: pt.causal_lm_loss(x * v, LABELS, label_smoothing=0.1), set()),
    "soft loss": (lambda x, v: pt.cross_entropy(x.mT, x.mT.exp(), v), set()),
    "linear loss": (lambda x, v: pt.linear_cross_entropy(x, v[:, None] * v, LABELS), set()),
    "linear logprobs": (lambda x, v: pt.linear_token_logprobs(x, v[:, None] * v, LABELS), set()),
}


def whole(values):
    return [each.full_tensor() if isinstance(each, DTensor) else each for each in values]


def check_functions(mesh):
    x, v = torch.randn(3, 5, 7, requires_grad=True), torch.randn(7, requires_grad=True)
    for (name, (function, kept)), placement in itertools.product(
        FUNCTIONS.items(), [*map(Shard, range(3)), Replicate()]
    ):
        inputs = distribute_tensor(x, mesh, [placement]), distribute_tensor(v, mesh, [Replicate()])
        y, expected = function(*inputs), function(x, v)
        assert y.placements[0].is_shard() == (getattr(placement, "dim", None) in kept), (name, placement)
        assert_close(y.full_tensor(), expected, **{} if expected.ndim == 0 else {"rtol": 0, "atol": 0})
        found = torch.autograd.grad(y.full_tensor().sin().sum(), inputs)
        wanted = torch.autograd.grad(expected.sin().sum(), (x, v))
        assert_close(whole(found), wanted, rtol=1e-4, atol=1e-4)
        if placement == Shard(1) and len(kept) > 1 and name != "linear":  # those that flatten nothing
            found = torch.func.grad(lambda *each, function=function: function(*each).sin().sum(), (0, 1))(*inputs)
            assert_close(whole(found), wanted, rtol=1e-4, atol=1e-4, msg=name)

    assert torch.equal(
        pt.pow(distribute_tensor(x[:1].abs().detach(), mesh, [Shard(0)]).detach(), x).full_tensor(),
        pt.pow(x[:1].abs(), x),
    )
    of_entropy = torch.func.grad(lambda x: pt.token_logprobs(x, LABELS, return_entropy=True)[1].sum())
    assert torch.equal(of_entropy(distribute_tensor(x, mesh, [Shard(0)])).full_tensor(), of_entropy(x))
    halves = DTensor.from_local(x / 2, mesh, [Partial()])
    assert torch.equal(pt.silu(halves).to_local(), pt.silu(x))
    torch.manual_seed(dist.get_rank())
    copies = pt.dropout(DTensor.from_local(x, mesh, [Replicate()])).to_local()
    assert torch.equal(*DTensor.from_local(copies[None], mesh, [Shard(0)]).full_tensor())
    torch.manual_seed(0)


def check_second_derivatives(mesh):
    """The results are weighted in another placement than their own, so that their gradients have to be moved."""

    def of_penalty(function, x, v, weights):
        y = function(x, v)
        if y.shape == x.shape:
            y = y * weights
        elif y.shape == LABELS.shape:
            y = weights.sum(-1) * y
        total = y.sin().sum()
        dx, dv = torch.autograd.grad(total, (x, v), create_graph=True)
        return whole(torch.autograd.grad((dx * weights).sin().sum() + dv.sin().sum(), (x, v)))

    x, v, weights = (torch.randn(shape, dtype=torch.float64) for shape in ((3, 5, 7), 7, (3, 5, 7)))
    for name, (function, _) in FUNCTIONS.items():
        expected = of_penalty(function, x.requires_grad_(), v.requires_grad_(), weights)
        # Sharded classes have no second derivative.
        for placements in ((Shard(0), Replicate(), Shard(2)), (Replicate(), Shard(0), Shard(1))):
            if name in ("losses", "loss", "soft loss") and placements[1].is_shard():
                continue
            inputs = [
                distribute_tensor(each, mesh, [own]) for each, own in zip((x, v, weights), placements, strict=True)
            ]
            assert_close(of_penalty(function, *inputs), expected, msg=f"{name}, {placements}")


def check_compiling(mesh):
    def loss(x, v):
        return pt.cross_entropy(pt.dropout(pt.rms_norm(x, [7], v), seed=1).mT, LABELS)

    inputs = [distribute_tensor(torch.randn(shape, requires_grad=True), mesh, [Shard(0)]) for shape in ((3, 5, 7), 7)]
    found, expected = torch.compile(loss, fullgraph=True, backend="aot_eager")(*inputs), loss(*inputs)
    assert torch.equal(*whole([found, expected]))
    assert_close(whole(torch.autograd.grad(found, inputs)), whole(torch.autograd.grad(expected, inputs)))


def check_that_classes_are_not_gathered(mesh):
    logits, labels = torch.randn(2, 3, 1001), torch.tensor([[0, 1000, 500], [501, 2, -100]])
    sharded = distribute_tensor(logits, mesh, [Shard(2)]).requires_grad_()
    with CommDebugMode() as mode:
        loss = pt.causal_lm_loss(sharded, labels)
        (gradient,) = torch.autograd.grad(loss, sharded)  # PyTorch 2.11 gathers uneven shards to fill a leaf's `grad`
    assert not any("all_gather_into_tensor" in str(op) for op in mode.get_comm_counts())
    expected = pt.causal_lm_loss(logits.requires_grad_(), labels)
    assert torch.equal(loss.to_local(), expected)
    assert torch.equal(gradient.full_tensor(), torch.autograd.grad(expected, logits)[0])


def check_the_optimizer(mesh):
    start, gradient = torch.randn(2, 5, 3)
    halves = DTensor.from_local(gradient / 2, mesh, [Partial()])
    for placement in (Shard(0), Shard(1), Replicate()):
        sharded, plain = map(torch.nn.Parameter, (distribute_tensor(start.clone(), mesh, [placement]), start.clone()))
        sharded.grad, plain.grad = halves, gradient
        optimizer, stale = pt.AdamW([sharded, plain]), sharded.square().sum()
        for _ in range(2):
            optimizer.step()
        assert torch.equal(sharded.full_tensor(), plain) and not torch.equal(plain, start)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            stale.backward()
    with pytest.raises(ValueError, match="m must have the placements"):
        pt.adamw(sharded, halves, halves, halves, 1, lr=0.1)


def check_resuming_with_16_bit_weights(mesh):
    weight = torch.nn.Parameter(distribute_tensor(torch.randn(5, 3).bfloat16(), mesh, [Shard(0)]))
    weight.grad = weight.detach() / 3
    first, second = pt.AdamW([weight]), pt.AdamW([weight])
    first.step()
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    saved, loaded = (each.state[weight]["exp_avg_sq"].full_tensor() for each in (first, second))
    assert loaded.dtype == torch.float32 and torch.equal(saved, loaded)


def tensor_parallel(model, mesh):
    plan = {f"model.layers.*.mlp.{name}_proj": ColwiseParallel(use_local_output=False) for name in ("gate", "up")}
    plan["model.layers.*.mlp.down_proj"] = RowwiseParallel()
    parallelize_module(model, mesh, plan | {"lm_head": ColwiseParallel(use_local_output=False)})


def fully_sharded(model, mesh):
    for part in (*model.model.layers, model.lm_head, model):
        fully_shard(part, mesh=mesh)


def check_models(mesh):
    # Gemma 2 has a norm straight after its MLP, and caps its logits.
    config = transformers.Gemma2Config(**TINY, num_key_value_heads=4, head_dim=8, tie_word_embeddings=False)
    stock = transformers.Gemma2ForCausalLM(config)
    inputs = batch(stock)
    fresh = copy.deepcopy(stock)
    (expected := stock(**inputs).loss).backward()
    for shard, fused_loss in ((tensor_parallel, False), (fully_sharded, False), (fully_sharded, True)):
        model = copy.deepcopy(fresh)
        pt.patch(model, fused_loss=fused_loss)
        shard(model, mesh)
        output = model(**inputs)
        output.loss.backward()
        assert (output.logits is None) == fused_loss
        assert_close(whole([output.loss, *gradients(model)]), [expected, *gradients(stock)])
        pt.AdamW(model.parameters()).step()
        assert model(**inputs).loss.item() < expected

    pt.patch(fresh, fused_loss=True)
    fully_shard(fresh.lm_head, mesh=mesh, mp_policy=MixedPrecisionPolicy(output_dtype=torch.bfloat16))
    with pytest.warns(pt.StockCodeWarning, match="16 bits"):
        assert fresh(**inputs).loss.dtype == torch.float32


@pytest.mark.needs_all_draws
def test_two_ranks_give_what_one_process_does(tmp_path):
    run_ranks(__file__, 2, tmp_path)


if __name__ == "__main__":
    warnings.simplefilter("error", pt.StockCodeWarning)
    join_group()
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    for check in [each for name, each in globals().items() if name.startswith("check_")]:
        check(mesh)
    dist.destroy_process_group()
