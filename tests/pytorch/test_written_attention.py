"""Attention that is written as products, beyond one run of keys. The values pick the order, and the form never does."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from families import EXPERTS, TEXT, assert_same_bits, padded, sequences
from torch import nn

import pkc
import pkc.torch as pt

each_type = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
KEYS, PADS = 300, 7


@pytest.fixture(autouse=True, scope="module")
def block():
    with pt.reproducible():
        yield


def each_of(product):
    return lambda p, v: torch.stack([product(*pair) for pair in zip(p, v, strict=True)])


def grouped(p, v):
    ends = torch.arange(1, len(p) + 1, dtype=torch.int32, device=p.device) * p.shape[1]
    aligned = F.pad(p.flatten(0, 1), (0, -p.shape[2] % 8))[:, : p.shape[2]]
    return torch._grouped_mm(aligned, v, ends).view(*p.shape[:2], -1)


# Of p, which is (heads, queries, keys), and v, which is (heads, keys, width).
FORMS = {
    "bmm": torch.bmm,
    "four axes": lambda p, v: (p[None] @ v[None])[0],
    "five axes": lambda p, v: (p[None, :, None] @ v[None, :, None])[0, :, 0],
    "transposed": lambda p, v: (v.mT @ p.mT).mT,
    "by columns": lambda p, v: p.mT.contiguous().mT @ v.mT.contiguous().mT,
    "baddbmm": lambda p, v: torch.baddbmm(p.new_zeros(()), p, v, beta=0),
    "einsum": lambda p, v: torch.einsum("hqk,hkd->hqd", p, v),
    "einsum with the values first": lambda p, v: torch.einsum("hkd,hqk->hqd", v, p),
    "vmap": torch.vmap(torch.mm),
    "vjp": lambda p, v: torch.func.vjp(torch.matmul, p, v)[0],
    "grouped": grouped,
    "mm": each_of(torch.mm),
    "addmm": each_of(lambda p, v: torch.addmm(v.new_zeros(v.shape[1]), p, v)),
    "addbmm": each_of(lambda p, v: torch.addbmm(v.new_zeros(()), p[None], v[None])),
    "tensordot": each_of(lambda p, v: torch.tensordot(p, v, 1)),
    "linear": each_of(lambda p, v: F.linear(p, v.T)),
    "recorded linear": each_of(lambda p, v: F.linear(p, v.T.detach().requires_grad_())),
    "linear with a broadcast bias": each_of(lambda p, v: F.linear(p, v.T, v.new_zeros(()))),
    "mv": each_of(lambda p, v: torch.stack([torch.mv(v.T, row) for row in p])),
    "dot": each_of(lambda p, v: torch.stack([row.dot(column) for row in p for column in v.T]).view(len(p), -1)),
}


def cancelling_values(*shape):
    """With these, a float32 sum's last bits show even in a 16-bit result."""
    v = torch.randn(shape)
    v[..., 0, :], v[..., -1, :] = 2.0**22, -(2.0**22)
    return v


@each_type
@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_the_same_bits_padded_or_not(form, dtype, device):
    scores = torch.randn(2, 4, KEYS + 1)
    scores[..., -2] = scores[..., 0]
    scores[:, 1, -1] = 9  # a sink, which takes most of the sum
    p, v = scores.softmax(-1)[..., :KEYS].to(dtype), cancelling_values(2, KEYS, 8).to(dtype)
    p[:, 3] = torch.randn(2, KEYS).relu()
    expected = pkc._kernels._matmul_by_values(p, v)
    in_runs = pkc.matmul(p, v)
    assert not torch.equal(expected[:, :3], in_runs[:, :3])
    assert_same_bits(expected[:, 3], in_runs[:, 3])
    p, v = p.to(device), v.to(device)
    assert_same_bits(FORMS[form](p, v).cpu(), expected)
    found = FORMS[form](F.pad(p, (PADS, 3), value=-0.0), F.pad(v, (0, 0, PADS, 3), value=5))
    assert_same_bits(found[:, :3].cpu(), expected[:, :3])


def test_a_slice_of_a_batch_has_its_bits_and_gradients():
    def results(q, v):
        q, v = q.detach().requires_grad_(), v.detach().requires_grad_()
        y = (q @ q.mT).softmax(-1) @ v
        return y, *torch.autograd.grad(y, (q, v), v.detach())

    x = torch.randn(4, 2, 3, 600)
    assert_same_bits(x[0] @ x[0].mT, (x @ x.mT)[0])
    q, v = torch.randn(2, 2, 2, KEYS, 4)
    whole = results(q, v)
    by_columns = [each[1, 1].T.contiguous().T for each in (q, v)]
    for index, parts in (((1,), (q[1], v[1])), ((1, 1), (q[1, 1], v[1, 1])), ((1, 1), by_columns)):
        for found, expected in zip(results(*parts), whole, strict=True):
            assert_same_bits(found, expected[index])


def test_a_heads_gradients_keep_their_runs():
    x, weight = torch.randn(KEYS, 8, requires_grad=True), torch.randn(40, 8, requires_grad=True)
    logits = F.linear(x, weight)
    dy, dweight = torch.autograd.grad(F.cross_entropy(logits, torch.zeros(KEYS).long()), (logits, weight))
    assert not torch.equal(dy.T @ x, dweight), "no column of dy holds probabilities"
    assert_same_bits(dweight, pkc.matmul(dy.T, x.detach()))


@each_type
@torch.no_grad()
def test_multihead_attention_ignores_left_padding(dtype):
    layer = nn.MultiheadAttention(64, 2, batch_first=True).to(dtype)
    x = torch.randn(2, PADS + KEYS, 64).to(dtype)
    is_padding = torch.arange(PADS + KEYS) < torch.tensor([[PADS], [0]])
    alone = x[:1, PADS:]
    assert_same_bits(layer(x, x, x, is_padding)[0][:1, PADS:], layer(alone, alone, alone)[0])


MODELS = {
    "xglm": TEXT | {"ffn_dim": 48, "init_std": 0.2},
    "bloom": TEXT,
    "gpt_bigcode": TEXT,
    "gpt_oss": EXPERTS | {"sliding_window": 270, "intermediate_size": 16},  # which has sinks
}


def build(family, options, dtype=torch.float32, **implementations):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **options)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, **implementations).eval()


@each_type
@pytest.mark.parametrize("family", MODELS)
@torch.no_grad()
def test_a_model_is_the_same_padded_and_decoded(family, dtype):
    model = build(family, MODELS[family], dtype, attn_implementation="eager")
    rows = sequences([KEYS, PADS + KEYS])
    alone = model(**padded(rows[:1])).logits
    assert_same_bits(model(**padded(rows, "left")).logits[:1, PADS:], alone)
    cache = model(rows[0][None, :-1], use_cache=True).past_key_values
    assert_same_bits(model(rows[0][None, -1:], past_key_values=cache).logits, alone[:, -1:])


@torch.no_grad()
def test_experts_agree_on_activations_that_look_like_probabilities():
    """`batched_mm` has the activations as the right factor, and the others as the left."""
    options = EXPERTS | {"hidden_act": "relu", "intermediate_size": 600}
    found = []
    for implementation in ("eager", "grouped_mm", "batched_mm"):
        model = build("mixtral", options | {"num_experts_per_tok": 1}, experts_implementation=implementation)
        experts = model.model.layers[0].mlp.experts
        experts.gate_up_proj[:, 600:] = experts.gate_up_proj[:, :600]  # so that the activations are squares
        found.append(experts(torch.randn(5, 40) / 64, torch.tensor([[0], [3], [1], [3], [2]]), torch.ones(5, 1)))
    assert_same_bits(found[1], found[0])
    assert_same_bits(found[2], found[0])
