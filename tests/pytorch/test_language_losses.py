"""`causal_lm_loss`, `linear_cross_entropy` and `token_logprobs`."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import pkc.torch as pt
from pkc.bench.torch_peers import peak_bytes
from pkc.bench.workloads import Contender


@pytest.mark.parametrize(
    "options",
    [{"reduction": "sum"}, {"reduction": "none"}, {"z_loss": 0.1}, {"label_smoothing": 0.2}, {"softcap": 2.0}],
    ids=str,
)
def test_causal_lm_loss_applies_its_options(options):
    logits, labels = torch.randn(2, 5, 7), torch.randint(7, (2, 5))
    shifted = F.pad(labels[:, 1:], (0, 1), value=-100)
    loss = pt.causal_lm_loss(logits, labels, **options)
    assert torch.equal(loss, pt.cross_entropy(logits.movedim(-1, 1), shifted, **options))
    assert not torch.equal(loss, pt.causal_lm_loss(logits, labels))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_linear_cross_entropy(device, dtype, reduction):
    x, matrix, bias = (
        torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in [(3, 7, 8), (20, 8), (20,)]
    )
    target, weight = torch.randint(20, (3, 7), device=device), torch.rand(20, device=device)
    options = {"weight": weight, "reduction": reduction, "ignore_index": 3, "label_smoothing": 0.1}
    ours = pt.linear_cross_entropy(x, matrix, target, linear_bias=bias, chunk_size=4, **options)
    theirs = F.cross_entropy(F.linear(x.float(), matrix.float(), bias.float()).movedim(-1, 1), target, **options)
    for a, b in zip(
        *((loss, *torch.autograd.grad(loss.sum() * 3, (x, matrix, bias))) for loss in (ours, theirs)), strict=True
    ):
        assert_close(a, b, rtol=0, atol=4 * torch.finfo(dtype).eps * b.abs().max().item())


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_never_holds_all_the_logits(reduction):
    x, matrix = torch.randn(2048, 4, requires_grad=True), torch.randn(3000, 4, requires_grad=True)
    names = {
        "x": x,
        "loss": lambda: pt.linear_cross_entropy(
            x, matrix, torch.zeros(2048, dtype=torch.int64), reduction=reduction, chunk_size=64
        ),
    }
    assert 1 <= peak_bytes(Contender("loss().sum().backward()", names)) / (64 * 3000 * 4) < 5


@pytest.mark.parametrize("chunk_size", [64, 4096])
@pytest.mark.parametrize(
    ("dtype", "reduction", "scale"),
    [(torch.bfloat16, "none", 1), (torch.bfloat16, "mean", 1), (torch.float16, "mean", 4096)],
)
@pytest.mark.needs_all_draws
def test_chunks_add_no_error_to_the_weight_gradient(device, dtype, reduction, scale, chunk_size):
    x = torch.randn(32768, 8, device=device).to(dtype)
    matrix = (torch.randn(500, 8, device=device) / 8).to(dtype).requires_grad_()
    wide = matrix.detach().double().requires_grad_()
    target = torch.randint(500, (32768,), device=device)

    def gradient(loss, weights):
        return torch.autograd.grad(loss.sum() * scale, weights)[0]

    exact = gradient(F.cross_entropy(F.linear(x.double(), wide), target, reduction=reduction), wide)
    stock = gradient(F.cross_entropy(F.linear(x, matrix).float(), target, reduction=reduction), matrix)
    ours = gradient(pt.linear_cross_entropy(x, matrix, target, reduction=reduction, chunk_size=chunk_size), matrix)
    assert (ours - exact).norm() <= 1.02 * (stock - exact).norm()


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_chunk_size_changes_no_bit_of_the_loss(device, reduction, weighted):
    # Small integers, so that any order of the product gives the same logits.
    x, matrix = (torch.randint(-2, 3, shape, device=device).float() for shape in [(3001, 4), (50, 4)])
    target = torch.randint(-1, 50, (3001,), device=device)
    options = {
        "reduction": reduction,
        "ignore_index": -1,
        "weight": torch.rand(50, device=device) if weighted else None,
    }
    expected = pt.cross_entropy(x @ matrix.T, target, **options)
    for chunk_size in (7, 256, 4000):
        assert pt.linear_cross_entropy(x, matrix, target, chunk_size=chunk_size, **options) == expected


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_on_meta_tensors(reduction):
    x, matrix = (torch.empty(shape, device="meta", requires_grad=True) for shape in [(2, 3, 4), (5, 4)])
    loss = pt.linear_cross_entropy(x, matrix, torch.empty(2, 3, dtype=torch.int64, device="meta"), reduction=reduction)
    loss.sum().backward()
    assert (loss.shape, matrix.grad.shape) == ((2, 3) if reduction == "none" else (), (5, 4))


def test_an_unused_entropy_leaves_an_ignored_row_alone(device):
    logits = torch.tensor([[torch.nan, 0], [0, 1]], device=device, requires_grad=True)
    index = torch.tensor([-100, 1], device=device)
    (expected,) = torch.autograd.grad(pt.token_logprobs(logits, index).sum(), logits)
    logprobs, entropy = pt.token_logprobs(logits, index, return_entropy=True)
    assert torch.equal(torch.autograd.grad(logprobs.sum(), logits, retain_graph=True)[0], expected)
    assert (torch.autograd.grad(entropy[1], logits)[0][0] == 0).all()


def test_a_temperature_gets_its_gradient(device):
    logits = torch.tensor([[1, -2, 0.5, -torch.inf], [0, 3, 1, 2], [torch.nan] * 4], device=device, requires_grad=True)
    index, temperature = torch.tensor([2, 0, -100], device=device), torch.tensor(0.7, requires_grad=True)
    logprobs = pt.token_logprobs(logits, index, temperature=temperature)
    assert torch.equal(logprobs, pt.token_logprobs(logits, index, temperature=0.7))
    expected = (logits[0, :3] / temperature).log_softmax(0)[2] + (logits[1] / temperature).log_softmax(0)[0]
    assert_close(*(torch.autograd.grad(y, (logits, temperature)) for y in (logprobs.sum(), expected)))


def test_a_tensor_that_would_become_a_number_refuses_to_be_learned():
    x, learned = torch.ones(2, 3), torch.tensor(0.5, requires_grad=True)
    with pytest.raises(TypeError, match=r"^temperature must not require a gradient"):
        pt.token_logprobs(x, torch.arange(2), temperature=[learned, learned])
    with pytest.raises(TypeError, match=r"^eps must not require a gradient"):
        pt.rms_norm(x, [3], eps=learned)


@pytest.mark.parametrize("name", ["label_smoothing", "z_loss", "softcap"])
def test_an_option_with_no_gradient_refuses_to_be_learned(name):
    with pytest.raises(TypeError, match=f"^{name} must not require a gradient"):
        pt.cross_entropy(torch.ones(1, 2), torch.tensor([0]), **{name: torch.tensor(0.5, requires_grad=True)})
