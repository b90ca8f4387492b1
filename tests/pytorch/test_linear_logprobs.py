"""Log-probabilities from hidden states."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import pkc.torch as pt
from pkc.bench.torch_peers import peak_on_host


def layer(rows, classes, dtype, device="cpu"):
    arrays = torch.randn(rows, 24), torch.randn(classes, 24) / 3, torch.randn(classes)
    return [each.to(device, dtype).requires_grad_() for each in arrays]


def test_the_values_and_gradients_are_those_of_float64(device):
    x, weight, bias = inputs = layer(70, 300, torch.float32, device)
    index, temperature = torch.randint(300, (70,), device=device), torch.rand(70, device=device) + 0.5
    options = {"temperature": temperature, "softcap": 5.0, "ignore_index": int(index[0]), "chunk_size": 32}
    found = pt.linear_token_logprobs(x, weight, index, linear_bias=bias, return_entropy=True, **options)
    capped = 5 * torch.tanh(F.linear(*(each.double() for each in inputs)) / 5)
    exact = torch.distributions.Categorical(logits=capped / temperature[:, None])
    expected = exact.log_prob(index) * (index != index[0]), exact.entropy()
    assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=1e-5)
    gradients = (torch.autograd.grad((logprobs * entropy).mean(), inputs) for logprobs, entropy in (found, expected))
    assert_close(*gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_inside_the_block_it_has_the_bits_of_the_two_steps(dtype):
    x, weight, bias = layer(600, 301, dtype)
    index, options = torch.randint(301, (600, 2)), {"temperature": torch.rand(600) + 0.5, "return_entropy": True}

    def with_gradients(logprobs, entropy):
        return logprobs, entropy, *torch.autograd.grad(logprobs.sum() + entropy.square().sum(), (x, weight))

    with pt.reproducible():
        expected = with_gradients(*pt.token_logprobs(F.linear(x, weight, bias), index, **options))
        for chunk, count in ((None, 4), (256, 4), (77, 3)):
            found = pt.linear_token_logprobs(x, weight, index, linear_bias=bias, chunk_size=chunk, **options)
            assert all(map(torch.equal, with_gradients(*found)[:count], expected))


def test_it_never_holds_all_the_logits():
    x, weight, _ = layer(8192, 2000, torch.float32)
    index = torch.randint(2000, (8192,))
    peak = peak_on_host(lambda: sum(pt.linear_token_logprobs(x, weight, index, return_entropy=True)).sum().backward())
    assert peak < 3 * 8192 * 2000 * 4 / 10  # stock holds three such arrays
    options = {"return_entropy": True, "chunk_size": 256}
    peak = peak_on_host(lambda: sum(pt.linear_token_logprobs(x, weight, index, **options)).sum().backward())
    assert peak < 8192 * 2000 * 4 / 8


def test_no_rows_give_no_values():
    x, weight, _ = layer(0, 5, torch.float32)
    assert pt.linear_token_logprobs(x, weight, torch.zeros(0, dtype=torch.long)).shape == (0,)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("index", torch.zeros(3, dtype=torch.long)),
        ("index", torch.tensor([0, 5])),
        ("temperature", torch.ones(3)),
        ("temperature", torch.tensor([1.0, 0])),
        ("linear_bias", torch.ones(4)),
        ("softcap", -1.0),
        ("chunk_size", 0),
    ],
)
def test_an_error_names_the_argument(name, value):
    x, weight, _ = layer(2, 5, torch.float32)
    with pytest.raises((ValueError, IndexError), match=f"^{name} "):
        pt.linear_token_logprobs(x, weight, **{"index": torch.zeros(2, dtype=torch.long), name: value})
