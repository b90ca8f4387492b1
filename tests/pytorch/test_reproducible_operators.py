"""The replaced operators, against PyTorch's own in float64. tools/check_operators.py tries far more."""

import math

import pytest
import scipy.stats
import torch
import torch.nn.functional as F
from families import TYPES, Encoder, assert_same_bits, hash_of
from torch.testing import assert_close

import pkc
import pkc.torch as pt


def index(x):
    return torch.tensor([4, 0, 4, 4, 2], device=x.device)


FUNCTIONS = "exp log tanh sin cos sqrt rsqrt sigmoid exp2 log2 log10 log1p expm1 erf erfc relu".split()  # noqa: SIM905
# Of two positive arrays of (5, 6, 7).
CALLS = {name: lambda a, b, name=name: getattr(a, name)() for name in FUNCTIONS} | {
    "erfinv": lambda a, b: (a / 2 - b / 2).erfinv(),
    "powers": lambda a, b: sum(a**p for p in (2, 3, 0.5, -0.5, -1, 1, 0, 1.7)) + 2**a + a**b,
    "activations": lambda a, b: F.gelu(a - b) + F.gelu(a - b, approximate="tanh") + F.silu(a) + F.softplus(a),
    "scaled sums": lambda a, b: a.add(b[0], alpha=3).sub(2, alpha=0.5) + torch.rsub(a, b, alpha=-2) + (9 - a),
    "updates": lambda a, b: a.addcmul(b, b[0], value=2) + a.addcdiv(a, b) + a.lerp(b, 0.7) + a.lerp(b[:1], b / 2),
    "in place": lambda a, b: a.clone().add_(b, alpha=2).addcmul_(b, b).div_(3).lerp_(b, 0.1).sqrt_(),
    "remainders": lambda a, b: a % 2 + a.fmod(3),
    "sums": lambda a, b: a.sum((0, 2), keepdim=True) + a.mean(1, keepdim=True) + a.nansum() + a.cumsum(1),
    "norms": lambda a, b: sum(torch.linalg.vector_norm(a, p, 1) for p in (2, 1, 0, 3, math.inf)) + a.norm(),
    "moments": lambda a, b: a.var(1) + a.std(1, correction=0) + a.prod(1) + a.logsumexp(1),
    "softmaxes": lambda a, b: a.softmax(1) * b - a.transpose(0, 2).log_softmax(0).transpose(0, 2) * b,
    "mm": lambda a, b: a[0] @ b[1].T + torch.addmm(b[0, :, 0], a[1], b[2].T) + b[0, :, :6].addmm(a[0], b[0].T, beta=2),
    "bmm": lambda a, b: a @ b.mT + torch.baddbmm(b[..., :1], a, b.mT, alpha=0.5) + b[0, :, :6].addbmm(a, b.mT),
    "vectors": lambda a, b: a[0] @ b[0, 0] + a[0, 0] @ b[1, 1] + torch.einsum("ijk,ijk->j", a, b),
    "linear": lambda a, b: F.linear(a.transpose(0, 1), b[0], b[1, :, 0]) + F.linear(a, b[0, 0]).T[..., None],
    "layer norms": lambda a, b: F.layer_norm(a, [6, 7], b[0], b[1]) + F.rms_norm(a, [7], b[0, 0], 1e-6),
    "attention": lambda a, b: F.scaled_dot_product_attention(a[None], b[None], a[None], b[0, :, :6]),
    "losses": lambda a, b: F.cross_entropy(a[..., 0], index(a)) + F.nll_loss(a[..., 1], index(a)) + F.mse_loss(a, b),
    "convolution": lambda a, b: F.conv2d(
        a.view(1, 6, 5, 7), b[:4, :, :3].reshape(4, 3, 2, 3), b[0, 0, :4], 2, 1, (1, 2), 2
    ),
    "convolution 1d": lambda a, b: F.conv1d(a, b[..., :3], padding="same"),
    "look-ups": lambda a, b: a[index(a)] * a.index_select(0, index(a)) + F.embedding(index(a), b[:, 0], 2)[:, None],
    "indices apart": lambda a, b: a[index(a), :, -index(a)] * a[:, index(a)[:, None], index(a)].sum() + a[b > 1].sum(),
    "scatters": lambda a, b: a.index_add(1, index(a), b[:, :5], alpha=2) + a.gather(2, index(a).expand(5, 6, 5)).sum(),
}


def with_gradients(call, a, b):
    a, b = (each.detach().requires_grad_() for each in (a, b))
    y = call(a, b)
    return y, *torch.autograd.grad(y, [a, b], torch.ones_like(y), materialize_grads=True)


def drawn(dtype):
    """Each array's axes lie in a random order, off any alignment."""
    order = torch.randperm(3).tolist()
    shape = [(5, 6, 7)[order.index(axis)] for axis in range(3)]
    return (torch.rand(211) + 0.5).to(dtype)[1:].view(shape).permute(order)


@pytest.mark.parametrize("dtype", [*TYPES.values(), torch.float64], ids=str)
def test_values_and_gradients_are_right_and_depend_on_no_layout(dtype):
    inputs = {name: (drawn(dtype), drawn(dtype)) for name in CALLS}
    calls = CALLS | {"convolution": lambda a, b: CALLS["convolution"](a.contiguous(), b)}
    expected = {name: with_gradients(calls[name], a.double(), b.double()) for name, (a, b) in inputs.items()}
    with pt.reproducible():
        for name, (a, b) in inputs.items():
            found, dense = (
                with_gradients(calls[name], a, b),
                with_gradients(calls[name], a.contiguous(), b.contiguous()),
            )
            for ours, again, exact in zip(found, dense, expected[name], strict=True):
                allowance = 12 * torch.finfo(dtype).eps * exact.abs().max().item()
                assert_close(
                    ours.double(), exact, rtol=0, atol=allowance, msg=lambda text, name=name: f"{name}: {text}"
                )
                assert_same_bits(ours, again)
            with torch.no_grad():  # where linear and attention take their fast paths
                assert_same_bits(calls[name](a, b), found[0])


def test_the_made_up_functions_keep_their_digits_and_special_values():
    tiny_to_huge = 10.0 ** torch.arange(-44, 39, 0.37, dtype=torch.float64)
    special = torch.tensor([0, 1, 8, 1000, 1 - 2**-24, math.inf, math.nan], dtype=torch.float64)
    x = torch.cat([tiny_to_huge, special, -tiny_to_huge, -special]).float()
    names = ("exp2", "log2", "log10", "log1p", "expm1", "cosh", "sinh", "erf", "erfc", "erfinv")
    expected = [getattr(x.double(), name)().float() for name in names]
    with pt.reproducible():
        found = [getattr(x, name)() for name in names]
    assert_close(
        dict(zip(names, found, strict=True)),
        dict(zip(names, expected, strict=True)),
        rtol=2**-23,
        atol=0,
        equal_nan=True,
    )


def test_one_operation_gives_pytorchs_result_and_type():
    operands = [
        2,
        0.3,
        True,
        torch.tensor(0.3, dtype=torch.float64),
        torch.tensor(3),
        torch.tensor([3, -5], dtype=torch.int8),
    ]
    operands += [torch.tensor(values, dtype=dtype) for dtype in TYPES.values() for values in ([0.7, -1.3], 1.7)]
    pairs = [(a, b) for a in operands for b in operands if isinstance(a, torch.Tensor)]

    def results():
        ops = (torch.add, torch.mul, torch.div, torch.floor_divide, torch.remainder)
        return [op(a, b) for op in ops for a, b in pairs] + [
            a.clone().mul_(b)
            for a, b in pairs[-len(operands) * 2 : -len(operands)]
            if not getattr(b, "ndim", 0) or a.ndim
        ]

    expected = results()
    with pt.reproducible():
        found = results()
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, rtol=0, atol=0)


class TestInside:
    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def block(cls):
        with pt.reproducible():
            yield

    @pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
    def test_a_device_gives_the_hosts_bits(self, device, dtype):
        """On the host itself, this shows that a call repeats."""
        a, b = drawn(dtype).contiguous(), drawn(dtype)
        calls = CALLS | {
            "a model": lambda a, b: Encoder().to(a)(index(a)[None])[0] * a.mean() / 7,
            "random": lambda a, b: (
                a * torch.randn_like(a) + b.flatten()[torch.randperm(210, device=a.device)].view_as(a)
            ),
        }
        for name, call in calls.items():
            results = []
            for place in ("cpu", device):
                torch.manual_seed(0)
                results.append(hash_of(*with_gradients(call, a.to(place), b.to(place))))
            assert results[0] == results[1], name

    def test_a_count_divides_alike_in_a_batch_of_one(self):
        """PyTorch keeps the digits of a lone divisor, and rounds those of several."""
        sums, counts = torch.randn(2, 50).bfloat16(), torch.tensor([[259], [259]])
        assert_same_bits(sums[:1] / counts[:1], (sums / counts)[:1])

    def test_every_form_of_a_product_has_one_result(self):
        x, weight, bias = (torch.randn(shape).bfloat16() for shape in ((4, 600), (9, 600), (9,)))
        expected = pkc.linear(x, weight, bias)
        assert_same_bits(
            F.linear(x.view(2, 2, -1).transpose(0, 1), weight, bias).transpose(0, 1).flatten(0, 1), expected
        )
        assert_same_bits(torch.addmm(bias.expand(4, 9), x, weight.T), expected)
        assert_same_bits(torch.addmv(bias, weight, x[0]), expected[0])
        assert_same_bits(torch.mm(x, weight.T, out=x.new_empty(0))[1, 2], x[1] @ weight[2])

    def test_a_chain_of_products_has_one_order_for_any_batch(self):
        x, b, w = torch.randn(300, 64).T, torch.randn(300, 300), torch.randn(300, 5)
        for call in (
            lambda x: torch.einsum("bi,ij,jk->bk", x, b, w),
            lambda x: torch.linalg.multi_dot([x, b, w]),
            lambda x: torch.tensordot(x, w[:, :1], 1),
            lambda x: torch.linalg.vecdot(x.squeeze(0), w[:, 0]).view(-1),
        ):
            assert_same_bits(torch.cat([call(row[None]) for row in x]), call(x))

    def test_errors_are_runtime_errors_and_write_nothing(self):
        x = torch.ones(2, 3)
        for call in (
            lambda: x @ x,
            lambda: torch.mm(x, x.T.double()),
            lambda: F.linear(x, x.T),
            lambda: x.addcmul_(x[None], x),
            lambda: x.long().exp_(),
            lambda: x.normal_(0, -1),
        ):
            with pytest.raises(RuntimeError):
                call()
        with pytest.raises(IndexError):
            x.index_add_(0, torch.tensor([0, 2]), x.clone())
        assert torch.equal(x, torch.ones(2, 3))

    def test_ties_and_zeros_have_one_outcome(self):
        x = torch.randint(3, (4, 3000)).float()
        expected = torch.from_numpy((-x).numpy().argsort(kind="stable"))
        assert torch.equal(x.sort(descending=True).indices, expected)
        assert torch.equal(x.topk(5, sorted=False).indices, expected[:, :5])
        zeros = torch.tensor([-0.0, 0.0, -0.0])
        for result in (zeros.relu(), zeros.amax(), zeros.min(), zeros.maximum(-zeros), zeros.clamp(0, 1)):
            assert not result.signbit().any()

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
    def test_random_fills_have_their_distributions(self, dtype):
        x = torch.empty(70_001, dtype=dtype)
        for sample, law in (
            (x.clone().uniform_(-1, 3), scipy.stats.uniform(-1, 4)),
            (x.clone().normal_(1, 2), scipy.stats.norm(1, 2)),
            (torch.normal(x.new_ones(len(x)), 2), scipy.stats.norm(1, 2)),
            (x.clone().exponential_(2), scipy.stats.expon(scale=0.5)),
            (torch.nn.init.trunc_normal_(x.clone()), scipy.stats.truncnorm(-2, 2)),
        ):
            assert scipy.stats.kstest(sample.numpy(), law.cdf).pvalue > 1e-3
        chances = torch.full_like(x, 0.3)
        for coins in (
            torch.bernoulli(chances, out=chances),
            x.bernoulli_(0.3),
            torch.full_like(x, 0.3).bernoulli(),
            torch.tensor([0.7, 0.3]).multinomial(9999, True),
        ):
            assert abs(coins.double().mean() - 0.3) < 0.015

    def test_a_random_fill_follows_its_generator_and_the_dropout_stream(self):
        def generator():
            return torch.Generator().manual_seed(3)

        u = torch.rand(200, 300, generator=generator())
        seed = torch.empty((), dtype=torch.int64).random_(generator=generator())
        assert torch.equal(u >= 0.25, pkc.dropout(u, 0.25, seed, return_mask=True)[1])
        assert_same_bits(torch.empty(300, 200).T.uniform_(generator=generator()), u)
        assert torch.rand(9999, dtype=torch.bfloat16).max() < 1
        assert (
            hash_of(torch.randn(1001, generator=generator()), torch.linspace(0, 1, 99), torch.arange(0, 9, 0.1))
            == "4a18c5b5ae05cb08"
        )

    @pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adam])
    def test_a_fused_optimizer_agrees_with_the_plain_one(self, kind):
        start, gradient = torch.randn(2, 99)
        params = [start.clone() for _ in range(3)]
        for param, form in zip(params, ({}, {"foreach": True}, {"fused": True}), strict=True):
            optimizer = kind([param], lr=0.1, weight_decay=0.1, maximize=True, **form)
            for _ in range(3):
                param.grad = gradient.clone()
                optimizer.step()
        assert_same_bits(params[0], params[1])
        assert_close(params[0], params[2])
