"""Calls whose value, error or strides the block once had wrong, each with others of its kind."""

import itertools
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from draws import TIMES
from families import TYPES, assert_same_bits
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import pkc
import pkc.torch as pt

each_type = pytest.mark.parametrize("dtype", [*TYPES.values(), torch.float64], ids=str)


def stock_and_own(function):
    stock = function()
    with pt.reproducible():
        return stock, function()


def test_a_share_of_pytorchs_own_samples_and_all_its_errors():
    tool = Path(__file__).parents[2] / "tools" / "check_operators.py"
    options = ["--share", str(0.25 * TIMES), "--settings", "1"]
    done = subprocess.run([sys.executable, tool, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout.split()[0]) > 50


@each_type
def test_whole_quotients_are_pytorchs(dtype):
    x = torch.arange(-30, 31).to(dtype)

    def quotients():
        divisors = [0.1, 0.3, -0.7, 3, torch.full_like(x, 0.1), torch.tensor(0.1)]
        return [x.div(each, rounding_mode="trunc") for each in divisors] + [x // each for each in divisors[:4]]

    stock, own = stock_and_own(quotients)
    assert_close(own, stock, rtol=0, atol=0)
    assert dtype != torch.float32 or own[0][31:34].tolist() == [10, 20, 30]


def test_bilinear_resizing_is_pytorchs_at_any_scale():
    x = torch.arange(35.0).view(1, 1, 5, 7)
    scales = list(itertools.product([1.1, 1.0, 0.7, 1.19, 2.02], repeat=2))

    def resized():
        modes = itertools.product(["bilinear", "bicubic"], [False, True], scales)
        return [F.interpolate(x, scale_factor=scale, mode=mode, align_corners=aligns) for mode, aligns, scale in modes]

    stock, own = stock_and_own(resized)
    assert_close(own, stock, rtol=0, atol=1e-4)
    assert own[0][0, 0, -1].tolist() == list(range(28, 35))


@pytest.mark.parametrize(
    ("shape", "scale"),
    [((40, 40), 2.02), ((5, 70), 1.01), ((9,), 2.1), ((5, 6, 50), 2.01), ((7, 3), 2), ((70, 41), 2), ((3, 4, 5), 2)],
)
def test_nearest_resizing_takes_the_same_elements_in_any_layout(shape, scale):
    from pkc.torch.block.operators.images.resizing import gathered_as_on_host

    x = torch.randn(2, 5, *shape)
    expected = F.interpolate(x, scale_factor=scale)
    with pt.reproducible():
        for each in (x, x.movedim(1, -1).contiguous().movedim(-1, 1)):
            assert_same_bits(F.interpolate(each, scale_factor=scale), expected)
        options = expected.shape[2:], *[scale] * len(shape)
        assert_same_bits(gathered_as_on_host(f"upsample_nearest{len(shape)}d", x, *options), expected)  # as a GPU does


@pytest.mark.parametrize("scale", [2, 3])
def test_nearest_resizing_of_bytes_keeps_their_channels_last(scale):
    x = torch.randint(256, (2, 3, 5, 4), dtype=torch.uint8).movedim(3, 1)
    stock, own = stock_and_own(lambda: F.interpolate(x, scale_factor=scale))
    assert torch.equal(own, stock) and own.stride() == stock.stride()


def test_arithmetic_on_two_numbers():
    def results():
        return [op(7.5, 2) for op in (torch.add, torch.sub, torch.mul, torch.div, torch.floor_divide)]

    assert_close(*stock_and_own(results), rtol=0, atol=0)


def test_an_index_into_no_rows_is_out_of_range():
    with pt.reproducible(), pytest.raises(IndexError):
        torch.empty_strided((0, 2), (0, 0)).index_add_(0, torch.tensor([0]), torch.ones(1, 2))


def added_in_order(x, index, rows):
    """Each row's terms are summed from +0, and the sum is added to it last."""
    wide = torch.promote_types(x.dtype, torch.float32)
    sums = torch.zeros_like(x, dtype=wide)
    for place, row in zip(index, rows.to(wide), strict=True):
        sums[place] += row
    is_named = torch.isin(torch.arange(len(x)), index).view(-1, *[1] * (x.ndim - 1))
    return torch.where(is_named, (sums + x).to(x.dtype), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("shape", "count"),
    [((9, 70), 5), ((9, 4111), 30), ((900, 3), 4), ((6, 2, 5), 2), ((7,), 9), ((7, 1), 4100)],
    ids=str,
)
def test_every_way_to_add_into_rows_has_the_same_bits(shape, count, dtype):
    x, rows = (torch.randn(length, *shape[1:]).round(decimals=1).to(dtype) for length in (shape[0], count))
    index = torch.randint(shape[0] - 1, (count,))
    x[-1] = x[index[0]] = rows[0] = -0.0
    expected = added_in_order(x, index, rows)
    with pt.reproducible():
        for target in (x.clone, lambda: torch.stack([x, x], -1)[..., 0]):
            assert_same_bits(target().index_add(0, index, rows), expected)
            assert_same_bits(target().index_add_(-x.ndim, index.int(), rows), expected)
            assert_same_bits(target().index_put_((index - len(x),), rows, True), expected)


def norms(x, weight, bias):
    statistics = x.new_zeros(6), x.new_ones(6)
    results = [
        F.group_norm(x, 2, weight, bias),
        F.group_norm(x, 6),
        F.instance_norm(x, weight=weight),
        F.batch_norm(x, *statistics, weight, bias, training=True),
        F.batch_norm(x, None, None, training=True),
        torch.native_layer_norm(x, x.shape[-1:], None, None, 1e-5)[0],
    ]
    upstream = torch.arange(x.numel()).remainder(7).view(x.shape).to(x)
    gradients = [torch.autograd.grad(y, [x, weight, bias], upstream, materialize_grads=True) for y in results]
    return [*results, statistics[0], *itertools.chain(*gradients)]


@pytest.mark.parametrize(("dtype", "size"), [*itertools.product([torch.float32, torch.bfloat16], [1, 1e25, 1e-10])])
def test_norms_of_values_of_any_size_are_right(dtype, size):
    inputs = [((torch.randn(3, 6, 5, 20) + 3) * size).to(dtype), torch.randn(6).to(dtype), torch.randn(6).to(dtype)]
    expected = norms(*[each.double().requires_grad_() for each in inputs])
    with pt.reproducible():
        found = norms(*[each.requires_grad_() for each in inputs])
        assert_same_bits(F.group_norm(inputs[0][1:2], 2, *inputs[1:]), found[0][1:2])
    for own, exact in zip(found, expected, strict=True):
        allowance = (30 if dtype == torch.float32 else 2) * torch.finfo(dtype).eps * exact.abs().max().item()
        assert_close(own.double(), exact, rtol=0, atol=allowance)


class Subclass(torch.Tensor):
    pass


def ones(*shape, dtype=None):
    return torch.ones(shape, dtype=dtype)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.int64)


# Of a length, which is small or else beyond those that a rehearsal keeps.
ERRORS = {
    "a target beyond 1": lambda n: F.binary_cross_entropy(ones(n) / 2, ones(n) * 255),
    "an input beyond 1": lambda n: F.binary_cross_entropy(ones(n) * 2, ones(n)),
    "a small map of targets": lambda n: F.nll_loss(ones(1, 3, n, n), zeros(1, n // 2, n // 2)),
    "a class out of range": lambda n: F.nll_loss(ones(n, 3), zeros(n) + 3),
    "a short source": lambda n: ones(n).scatter_add(0, zeros(n), ones(1)),
    "a scatter out of range": lambda n: ones(n).scatter_add(0, zeros(n) + n, ones(n)),
    "a short bias": lambda n: F.conv1d(ones(1, 2, n), ones(n, 2, 1), ones(1)),
    "negative padding": lambda n: F.conv2d(ones(1, 2, n, n), ones(2, 2, 1, 1), padding=-1),
    "groups that do not divide": lambda n: F.conv1d(ones(1, 3 * n + 1, 3), ones(n, 3, 1), groups=n),
    "writing to a repeated element": lambda n: ones(1).expand(n).exp_(),
    "an overlap": lambda n: (lambda x: x[1:].add_(x[:-1], alpha=2))(ones(n)),
    "adding itself by index": lambda n: (lambda x: x.index_put_((zeros(n),), x, True))(ones(n)),
    "adding its own columns by index": lambda n: (lambda x: x.index_put_((zeros(2),), x, True))(ones(n, 2).T),
    "subtracting truth values": lambda n: ones(n) - (ones(n) > 0),
    "weights of another type": lambda n: F.layer_norm(ones(2, n), [n], ones(n).double()),
    "a mask of another type": lambda n: F.scaled_dot_product_attention(*[ones(1, 2, n, 4)] * 3, ones(n, n).double()),
    "activating integers": lambda n: F.silu(zeros(n)),
    "a product into another type": lambda n: torch.mm(ones(n, n), ones(n, n), out=ones(n, n).double()),
    "a subclass with a short bias": lambda n: F.conv1d(ones(1, 2, n).as_subclass(Subclass), ones(n, 2, 1), ones(1)),
    "a subclass of another type": lambda n: torch.mm(ones(n, n).as_subclass(Subclass), ones(n, n).bfloat16()),
    "a range that is upside down": lambda n: ones(n).histc(4, 100, 50.0),
    "a factor beyond float16": lambda n: ones(n).half().add(ones(n).half(), alpha=100_000),
}


@pytest.mark.parametrize("name", ERRORS)
def test_what_pytorch_refuses_is_an_error_of_its_kind(name):
    for length in (4, 300):
        with pytest.raises(Exception) as stock:
            ERRORS[name](length)
        with pt.reproducible(), pytest.raises(stock.type) as own, torch.no_grad():
            ERRORS[name](length)
        assert own.type is not pt.NotReproducibleError


def test_an_empty_product_of_two_types_has_pytorchs_type():
    stock, own = stock_and_own(lambda: torch.ones(0, 5, 2) @ torch.ones(0, 2, 3, dtype=torch.bfloat16))
    assert own.dtype == stock.dtype


def test_a_rehearsal_is_much_smaller_than_its_call(monkeypatch):
    from pkc.torch.block import rehearsal

    run, lengths = rehearsal._run, []
    monkeypatch.setattr(rehearsal, "_run", lambda *call: lengths.extend(rehearsal._lengths_in(call[2])) or run(*call))
    q, k = torch.randn(1, 18, 301, 40), torch.randn(1, 6, 301, 40)
    with pt.reproducible():
        F.scaled_dot_product_attention(q, k, k, dropout_p=0.1, enable_gqa=True)
    assert 0 < max(lengths) < 30


def test_large_numbers_and_whole_divisors_are_no_lengths():
    whole = torch.tensor([7, 8, 9]), torch.tensor([2, 3, 4])
    assert_close(*stock_and_own(lambda: [torch.arange(0, 1e15, 10**13), torch.remainder(*whole, out=torch.empty(3))]))


def test_transformed_attention_has_pytorchs_values_and_strides():
    def attended(q):
        return F.scaled_dot_product_attention(q, q, q)

    q = torch.randn(3, 2, 5, 3, 8).transpose(2, 3)
    gradient = torch.func.grad(lambda q: attended(q).transpose(1, 2).view(-1).sum())
    assert_close(*stock_and_own(lambda: [gradient(q[0]), torch.vmap(attended)(q)]))


def test_class_weights_get_no_gradient_as_in_pytorch():
    with pt.reproducible(), pytest.raises(RuntimeError, match="not differentiable"):
        F.cross_entropy(ones(2, 3), zeros(2), ones(3).requires_grad_())


def test_a_layers_result_is_no_view():
    x = torch.randn(2, 5, 3, 8).transpose(1, 2).requires_grad_()
    with pt.reproducible():
        assert not F.scaled_dot_product_attention(x, x, x).detach_().requires_grad


@pytest.mark.parametrize("kernels", [[SDPBackend.FLASH_ATTENTION, SDPBackend.MATH], [SDPBackend.MATH]], ids=len)
def test_attention_has_pytorchs_strides_in_every_mode(kernels):
    def strides():
        found = []
        for mode, queries, values, mask in itertools.product(
            [torch.enable_grad, torch.no_grad, torch.inference_mode], [1, 50], [8, 4], [None, (50,) * 2, (4, 1, 50)]
        ):
            q, k, v = (torch.ones(2, n, 4, width).transpose(1, 2) for n, width in ((queries, 8), (50, 8), (50, values)))
            mask = mask and torch.zeros(mask)[..., :queries, :]
            with mode(), sdpa_kernel(kernels):
                found.append(F.scaled_dot_product_attention(q.requires_grad_(), k, v, mask).stride())
        return found

    stock, own = stock_and_own(strides)
    assert own == stock


def test_forward_mode_and_narrow_classes_give_pytorchs_values():
    x, classes = torch.rand(5, 3) + 0.5, torch.tensor([0, 2, 1, 1, 0], dtype=torch.uint8)

    def results():
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.flip(0))
            tangents = [forward_ad.unpack_dual(y).tangent for y in (dual**1.5, 2**dual, dual**dual)]
        leaf = x.clone().requires_grad_()
        losses = [loss(leaf, classes) for loss in (F.nll_loss, F.cross_entropy)]
        return tangents, losses, torch.autograd.grad(losses, leaf)

    assert_close(*stock_and_own(results))


OPTIMIZERS = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD NAdam RAdam RMSprop Rprop SGD".split()  # noqa: SIM905


class TestInside:
    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def block(cls):
        with pt.reproducible():
            yield

    def test_a_factor_of_0_leaves_out_a_nan(self):
        start, nans = torch.randn(3, 3), torch.full((2, 3, 3), math.nan)
        assert torch.equal(start.addmm(nans[0], nans[0], alpha=0, beta=2), start * 2)
        assert torch.equal(start.baddbmm(nans, nans, alpha=0), start.expand(2, 3, 3))
        assert torch.equal(start.addbmm(nans, nans, alpha=0), start)
        assert torch.equal(start[0].addmv(nans[0], nans[0, 0], alpha=0), start[0])
        assert torch.equal(nans[0].addmm(nans[0], nans[0], alpha=0, beta=0), torch.zeros(3, 3))

    def test_the_last_write_in_c_order_wins(self, device):
        index, values = torch.randint(9, (300, 200)), torch.randn(300, 200)
        expected = torch.zeros(9)
        for place, value in zip(index.flatten().tolist(), values.flatten().tolist(), strict=True):
            expected[place] = value
        for turns in itertools.product([False, True], repeat=2):
            pair = [(each.T.contiguous().T if turn else each).to(device) for each, turn in zip((index, values), turns)]  # noqa: B905
            target = torch.zeros(9, device=device)
            target[pair[0]] = pair[1]
            assert torch.equal(target.cpu(), expected)
        for write in (torch.index_copy, torch.scatter):
            assert torch.equal(write(target * 0, 0, pair[0].flatten(), pair[1].flatten()).cpu(), expected)

    @each_type
    def test_a_list_is_scaled_as_each_tensor_is(self, dtype, device):
        x = torch.randn(99, device=device).to(dtype)
        for name, number in itertools.product(["mul_", "div_", "add_", "sub_", "mul", "div"], [0.9, 259]):
            copy = x.clone()
            found = getattr(torch, f"_foreach_{name}")([copy], number) or [copy]
            assert_same_bits(found[0].cpu(), getattr(x.clone(), name)(number).cpu())
        wide = x.to("cpu", torch.promote_types(dtype, torch.float32), copy=True)
        assert_same_bits(x.mul_(0.9).cpu(), torch.from_numpy(wide.numpy() * 0.9).to(dtype))

    @pytest.mark.parametrize("name", OPTIMIZERS)
    def test_an_optimizer_has_the_same_bits_with_foreach(self, name, device):
        start, gradients = torch.randn(9, 11), torch.randn(3, 9, 11)
        for dtype in (torch.float32, torch.bfloat16):
            params = start.to(dtype, copy=True), start.to(device, dtype, copy=True)
            for param, foreach in zip(params, (False, True), strict=True):
                optimizer = getattr(torch.optim, name)([param], lr=0.03, foreach=foreach)
                for gradient in gradients:
                    param.grad = gradient.to(param)
                    optimizer.step()
            assert not torch.equal(params[0], start.to(dtype))
            assert_same_bits(params[1].cpu(), params[0])

    @each_type
    @pytest.mark.parametrize("op", [torch.prod, torch.cumprod])
    def test_a_products_gradient_ignores_a_zero_in_another_row(self, op, dtype):
        x = (torch.rand(3, 9, dtype=torch.float64) + 0.5).to(dtype)
        x[1, 4] = 0

        def gradient(rows):
            rows = rows.clone().requires_grad_()
            return torch.autograd.grad(op(rows, 1).sum(), rows)[0]

        assert_same_bits(gradient(x), torch.cat([gradient(row[None]) for row in x]))
        assert torch.autograd.gradcheck(lambda x: op(x, 1), x.double().requires_grad_())

    @pytest.mark.parametrize("shape", [(1,), (), (1, 9), (9,)])
    def test_a_bias_that_broadcasts_is_added_before_the_rounding(self, shape):
        x, weight, bias = (torch.randn(each).bfloat16() for each in ((5, 4, 30), (9, 30), shape))
        expected = pkc.linear(x.transpose(0, 1), weight, bias.expand(1, 9)[0])
        assert_same_bits(F.linear(x.transpose(0, 1), weight, bias), expected)
        if shape == (9,):
            assert_same_bits(torch.func.vjp(lambda x: F.linear(x, weight, bias), x.transpose(0, 1))[0], expected)

    @each_type
    def test_a_float_becomes_the_nearest_integer_in_range(self, dtype, device):
        x = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30, 300.5, -3.7, 2.0**31, 2.0**63, 0.9]).to(dtype)
        for integers in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.uint32):
            limits = torch.iinfo(integers)
            expected = [0 if value != value else int(min(max(value, limits.min), limits.max)) for value in x.tolist()]
            assert x.to(device).to(integers).tolist() == expected
            assert torch.empty(len(x), dtype=integers, device=device).copy_(x).tolist() == expected
            assert [each.to(device).to(integers).item() for each in x] == expected  # some are in range by themselves

    def test_float64_is_rounded_to_float16_once(self, device):
        halves = torch.arange(0x7C00, dtype=torch.int16).view(torch.float16).double()
        ties = (halves + torch.cat([halves[1:], torch.tensor([65536.0])])) / 2
        x = torch.cat(
            [
                ties,
                ties * (1 + 2**-40),
                -ties * (1 - 2**-40),
                torch.tensor([1e300, -1e-300, math.inf, -0.0], dtype=torch.float64),
            ]
        )
        with np.errstate(all="ignore"):
            assert x.to(device).half().cpu().numpy().tobytes() == x.numpy().astype(np.float16).tobytes()
        assert torch.tensor(math.nan, dtype=torch.float64).half().isnan()

    def test_no_operator_shows_a_nans_sign(self, device):
        nans = torch.tensor([math.nan, -math.nan], device=device)
        assert nans.signbit().tolist() == [False, False]
        assert torch.ones(2, device=device).copysign(nans).tolist() == [1, 1]

    def test_the_gradient_of_an_extreme_is_positive_zero_elsewhere(self, device):
        x = torch.tensor([1.0, 3, 3, 0], device=device, requires_grad=True)
        for y, expected in ((-x.max(), [0, -0.5, -0.5, 0]), (x.min() * math.inf, [0, 0, 0, math.inf])):
            assert torch.autograd.grad(y, x)[0].cpu().numpy().tobytes() == np.float32(expected).tobytes()

    def test_a_product_into_float32_rounds_nothing_to_16_bits(self, device):
        a, b, start = torch.randn(2, 5, 300).bfloat16(), torch.randn(2, 300, 7).bfloat16(), torch.randn(2, 5, 7)
        exact = pkc.matmul(a.float(), b)
        a, b, start, wide = a.to(device), b.to(device), start.to(device), torch.float32
        assert_same_bits(torch.mm(a[0], b[0], out_dtype=wide).cpu(), exact[0])
        assert_same_bits(torch.bmm(a, b, out_dtype=wide).cpu(), exact)
        assert_same_bits(torch.baddbmm(start, a, b, out_dtype=wide).cpu(), exact + start.cpu())
        total = start[0].clone()
        assert torch.addmm(total, a[0], b[0], out_dtype=wide, out=total) is total
        assert_same_bits(total.cpu(), exact[0] + start[0].cpu())
        for call in (
            lambda: torch.mm(a[0], b[0], out_dtype=torch.float16),
            lambda: torch.mm(a[0], b[0], out_dtype=wide, out=total.bfloat16()),
            lambda: torch.addmm(total.double(), a[0], b[0], out_dtype=wide),
        ):
            with pytest.raises(RuntimeError, match="out_dtype"):
                call()

    @pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
    def test_a_fused_head_takes_a_cpus_steps_on_a_gpu(self, dtype, device, monkeypatch):
        layer = [torch.randn(shape).to(dtype) for shape in ((1100, 8), (40, 8), (40,))]
        target = torch.randint(40, (1100,))

        def gradients(place):
            x, weight, bias = leaves = [each.to(place).requires_grad_() for each in layer]
            heads = pt.linear_cross_entropy, pt.linear_token_logprobs
            losses = [head(x, weight, target.to(place), linear_bias=bias).sum() for head in heads]
            return [each.cpu() for loss in losses for each in torch.autograd.grad(loss, leaves)]

        expected = gradients("cpu")
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        for found, on_host in zip(gradients(device), expected, strict=True):
            assert_same_bits(found, on_host)

    def test_transformed_layers_have_a_cpus_bits_and_masks(self, device):
        def results(x):
            torch.manual_seed(0)
            gradient = torch.func.grad(lambda x: F.dropout(F.rms_norm(x, [40]), 0.3).square().sum())
            return torch.stack([gradient(x), torch.vmap(gradient, randomness="different")(x)]).cpu()

        x = torch.randn(5, 40)
        assert_same_bits(results(x.to(device)), results(x))
        torch.manual_seed(0)
        kept = torch.empty_like(x).bernoulli_(0.7)  # as PyTorch's own steps on a CPU draw it
        torch.manual_seed(0)
        assert torch.equal(torch.func.grad(lambda x: F.dropout(x, 0.3).sum())(x.to(device)).cpu(), kept / 0.7)
