"""Complex arithmetic inside the block, and the models whose rotary embeddings use it."""

import copy

import numpy as np
import pytest
import torch
import transformers
from families import EXPERTS, assert_same_bits, padded, sequences
from torch.testing import assert_close

import pkc
import pkc.torch as pt

each_type = pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
FORMS = {
    "broadcast": lambda a, b: a * b,
    "transposed": lambda a, b: a.mT * b.mT,
    "conjugates": lambda a, b: a.conj() * b.conj(),
    "a negative view": lambda a, b: a * b.conj().imag,
    "a real tensor": lambda a, b: b.real * a,
    "numbers": lambda a, b: a * 0.3 * 2 * (1 - 0.7j) + b.real * 1j,
    "in place": lambda a, b: a.clone().mul_(b).mul_(0.3),
    "into a conjugate": lambda a, b: a.clone().conj().mul_(b),
    "sums": lambda a, b: (a + b).sub(b, alpha=0.3).add(1 - a, alpha=2j).sum((0, -1)),
    "polar": lambda a, b: torch.polar(a.real.abs(), b.imag * 4),
    "directions": lambda a, b: a.detach().sgn() * a * b,
    "another type": lambda a, b: (a.to(torch.complex128) * b).to(a.dtype),
}


def with_gradients(form, *inputs):
    leaves = [each.detach().requires_grad_() for each in inputs]
    y = form(*leaves)
    upstream = torch.complex(torch.arange(y.numel()) % 7 - 3.0, torch.arange(y.numel()) % 3 - 1.0)
    return y, *torch.autograd.grad(y, leaves, upstream.view(y.shape).to(y.dtype))


def parts(z):
    return torch.view_as_real(z.resolve_conj())


@each_type
def test_every_form_has_the_exact_value_and_gradients_and_pytorchs_strides(dtype):
    a, b = torch.randn(3, 5, 37, dtype=dtype), torch.randn(5, 1, dtype=dtype)
    exact = {name: with_gradients(form, a.cdouble(), b.cdouble()) for name, form in FORMS.items()}
    strides = {name: form(a, b).stride() for name, form in FORMS.items()}
    with pt.reproducible():
        found = {name: with_gradients(form, a, b) for name, form in FORMS.items()}
    assert {name: each[0].stride() for name, each in found.items()} == strides
    for name in FORMS:
        for own, expected in zip(found[name], exact[name], strict=True):
            assert own.dtype == dtype
            allowance = 8 * torch.finfo(dtype).eps * expected.abs().max().item()
            assert_close(own.cdouble(), expected, rtol=0, atol=allowance, msg=name)


def test_what_pytorch_refuses_is_an_error():
    z, x = torch.ones(4, dtype=torch.complex64), torch.ones(4)
    calls = [
        lambda: x.mul_(z),
        lambda: torch.mul(z, z, out=x),
        lambda: z * z[:3],
        lambda: z[1:].mul_(z[:-1]),
        lambda: z[:1].mul_(z),
        lambda: torch.polar(x, x.double()),
        lambda: torch.polar(x.bfloat16(), x.bfloat16()),
        lambda: torch.polar(x, x, out=z.cdouble()),
    ]
    for call in calls:
        with pytest.raises(RuntimeError):
            call()
    with pt.reproducible():
        for call in calls:
            with pytest.raises(RuntimeError) as error:
                call()
            assert error.type is not pt.NotReproducibleError


@each_type
def test_the_steps_are_fixed(dtype, device):
    a, b = torch.randn(2, 7, 37, dtype=dtype)
    (p, q), (r, s) = ((each.real.numpy(), each.imag.numpy()) for each in (a, b))
    product = torch.from_numpy(np.stack([p * r - q * s, p * s + q * r], -1))
    polar = torch.from_numpy(np.stack([p * pkc.cos(q), p * pkc.sin(q)], -1))
    a, b = a.to(device), b.to(device)
    with pt.reproducible():
        overwritten = a.clone()
        for found in (a * b, b * a, (a.T * b.T).T, torch.mul(overwritten, b, out=overwritten)):
            assert torch.equal(parts(found).cpu(), product)
        assert torch.equal(parts(torch.polar(a.real, a.imag)).cpu(), polar)
        assert parts(-torch.zeros_like(a)).signbit().all()
        extremes = torch.tensor([0, 3e38 + 3e38j, -1e-45j], dtype=dtype, device=device).sgn()
    assert_close(extremes.cpu(), torch.tensor([0, (1 + 1j) / 2**0.5, -1j], dtype=dtype))


MODELS = {
    "llama4_text": EXPERTS | {"intermediate_size_mlp": 48, "num_experts_per_tok": 1},
    "deepseek_v2": EXPERTS
    | {"num_key_value_heads": 4, "n_routed_experts": 4, "moe_intermediate_size": 24, "first_k_dense_replace": 1}
    | {"kv_lora_rank": 12, "q_lora_rank": 12, "qk_rope_head_dim": 10, "qk_nope_head_dim": 6, "v_head_dim": 10},
}


@pytest.mark.parametrize("family", MODELS)
def test_a_model_with_complex_rotations_runs_and_trains(family):
    config = transformers.AutoConfig.for_model(family, **MODELS[family])
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    exact = copy.deepcopy(model).double()
    rows = sequences((13, 6))
    tokens = rows[1][None]
    expected = exact(tokens, labels=tokens)
    expected.loss.backward()
    with pt.reproducible():
        found = model(tokens, labels=tokens)
        found.loss.backward()
        assert_same_bits(model(**padded(rows)).logits[1:, :6], found.logits)
    assert_close(found.logits.double(), expected.logits, rtol=0, atol=1e-4)
    for own, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        assert (own.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm()
