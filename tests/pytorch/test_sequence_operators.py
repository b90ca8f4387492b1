"""Fourier transforms, complex arithmetic, CTC and LSTM inside the block."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from accuracy import assert_accurate
from draws import some_of
from families import assert_same_bits
from torch.nn.utils.rnn import pack_padded_sequence

import pkc.torch as pt


@pytest.mark.parametrize("length", [1, 2, 3, 37, 64, 127, 131, 400, 1009, 2 * 3 * 5 * 7 * 11, 70001])
def test_a_transform_of_any_length_is_within_its_bound_and_ignores_the_batch(length):
    z = torch.randn(3, length, dtype=torch.complex128)
    exact = np.fft.fft(z.numpy().astype(np.clongdouble))
    with pt.reproducible():
        found = torch.fft.fft(z)
        assert torch.equal(torch.fft.fft(z[1]), found[1])
        assert (torch.fft.rfft(z.real)[:, [0, -1 if length % 2 == 0 else 0]].imag == 0).all()
    assert np.linalg.norm(found.numpy() - exact) <= 2.0**-49 * np.linalg.norm(exact)


REAL = {
    **{name: getattr(torch.fft, name) for name in ("rfft", "ihfft", "rfft2", "rfftn", "fftn")},
    "padded": lambda x: torch.fft.rfft(x, 45, 1, "ortho"),
    "stft": lambda x: torch.stft(x.flatten(1), 20, 7, window=torch.hann_window(20, dtype=x.dtype), return_complex=True),
    "istft": lambda x: torch.istft(REAL["stft"](x) * 1j, 20, 7, window=torch.hann_window(20, dtype=x.dtype)),
    "convolution": lambda x: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(x[0]).conj()),
    "windows": lambda x: (
        x * (torch.kaiser_window(18, False, 9, dtype=x.dtype) + torch.blackman_window(18, dtype=x.dtype))
    ),
}
COMPLEX = {
    **{name: getattr(torch.fft, name) for name in ("fft", "ifft2", "irfft", "hfft", "irfftn")},
    **{name: getattr(torch, name) for name in ("abs", "angle", "exp", "log", "sqrt", "reciprocal", "mean", "norm")},
    "odd length": lambda z: torch.fft.irfft(z, 9),
    "quotient": lambda z: z / z.flip(0) + z.real / z + z / 3,
    "powers": lambda z: (z**2, z**-1, z**0.3, z ** z[0]),
    "product": lambda z: (z @ z.mH, z[0] @ z[1, 0], torch.vdot(z[0, 0], z[1, 1])),
}


@pytest.mark.parametrize("name", REAL)
def test_of_real_signals(name):
    assert_accurate(REAL[name], torch.randn(3, 5, 18), roundings=1.5 if "fft" in name else 10, gradient_roundings=10)


@pytest.mark.parametrize("name", COMPLEX)
def test_of_complex_numbers(name):
    assert_accurate(
        COMPLEX[name],
        torch.randn(3, 5, 18, dtype=torch.complex64),
        roundings=1.5 if "fft" in name else 8,
        gradient_roundings=20,
    )


def test_a_size_and_a_quotient_square_nothing_that_overflows():
    for dtype, scale in ((torch.complex64, 2.0**120), (torch.complex128, 2.0**1000), (torch.complex128, 2.0**-1060)):
        z = torch.tensor([3 * scale + 4j * scale, complex(math.inf, math.nan)], dtype=dtype)
        with pt.reproducible():
            assert z.abs().tolist() == [5 * scale, math.inf] and (z / z)[0] == 1


TARGETS = torch.tensor([[1, 1, 2, 4], [3, 3, 3, 0], [2, 0, 0, 0], [0, 0, 0, 0]])
FRAMES, LENGTHS = [30, 5, 9, 4], [4, 3, 1, 0]


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_ctc(reduction):
    for targets, lengths in ((TARGETS, LENGTHS), (TARGETS[TARGETS > 0].int(), torch.tensor(LENGTHS))):
        frames = FRAMES if lengths is LENGTHS else torch.tensor(FRAMES)
        arguments = targets, frames, lengths, 0, reduction
        assert_accurate(
            lambda x, arguments=arguments: F.ctc_loss(x, *arguments), torch.randn(30, 4, 5).log_softmax(2), roundings=3
        )


@pt.reproducible()
def test_ctc_ignores_the_batch_and_its_padding():
    x = torch.randn(30, 4, 5).log_softmax(2).requires_grad_()
    losses = F.ctc_loss(x, TARGETS, FRAMES, LENGTHS, reduction="none")
    alone = F.ctc_loss(x[:9, 2:3], TARGETS[2:3, :1], [9], [1], reduction="none")
    assert_same_bits(alone, losses[2:3])
    assert_same_bits(*[torch.autograd.grad(each.sum(), x)[0][:, 2] for each in (alone, losses)])


@pt.reproducible()
def test_ctc_gives_an_impossible_class_no_gradient():
    x = torch.randn(6, 1, 5).index_fill(2, torch.tensor(3), -math.inf).log_softmax(2).requires_grad_()
    (gradient,) = torch.autograd.grad(F.ctc_loss(x, TARGETS[:1], [6], [3]), x)
    assert gradient.isfinite().all() and not gradient[..., 3].any()


@pt.reproducible()
def test_ctc_of_an_impossible_target_and_of_bad_arguments():
    x = torch.randn(4, 1, 5).log_softmax(2).requires_grad_()
    assert F.ctc_loss(x, TARGETS[1:2], [4], [3]) == math.inf
    loss = F.ctc_loss(x, TARGETS[1:2], [4], [3], zero_infinity=True)
    assert loss == 0 and not torch.autograd.grad(loss, x)[0].any()
    for arguments in (
        (TARGETS[:1], [5], [2]),
        (TARGETS[:1], [4], [5]),
        (TARGETS[:1] + 9, [4], [2]),
        (TARGETS, [4], [2]),
    ):
        with pytest.raises(RuntimeError, match=r"input_lengths|targets"):
            F.ctc_loss(x, *arguments)


OPTIONS = [{}, {"bidirectional": True, "batch_first": True}, {"bias": False, "proj_size": 3, "bidirectional": True}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("is_packed", some_of([True, False]))
def test_lstm(options, is_packed):
    model = torch.nn.LSTM(4, 6, 2, **options)
    names = [name for name, _ in model.named_parameters()]

    def run(x, *weights):
        x = pack_padded_sequence(x, [2, 5, 1, 5, 3], enforce_sorted=False) if is_packed else x
        y, state = torch.func.functional_call(model, dict(zip(names, weights, strict=True)), (x,))
        return y.data if is_packed else y, state

    assert_accurate(run, torch.randn(5, 5, 4), *model.parameters(), roundings=30)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pt.reproducible()
def test_an_lstm_has_one_result_alone_in_a_batch_and_step_by_step(dtype):
    model, cell = torch.nn.LSTM(4, 6, dtype=dtype), torch.nn.LSTMCell(4, 6, dtype=dtype)
    x = torch.randn(5, 3, 4, dtype=dtype)
    cell.load_state_dict({name.removesuffix("_l0"): each for name, each in model.state_dict().items()})
    y, state = model(x)[0], None
    with torch.inference_mode():
        assert_same_bits(model(x[:, 1])[0], y[:, 1])
    for time, step in enumerate(x):
        state = cell(step, state)
        assert_same_bits(state[0], y[time])
    with pytest.raises(RuntimeError, match="state must have shapes"):
        torch.lstm_cell(x[0], [each[:1] for each in state], *cell.parameters())


@torch.no_grad()
def test_an_lstms_results_are_contiguous_whatever_its_state_is():
    state = torch.randn(6, 3).T
    with pt.reproducible():
        assert all(each.is_contiguous() for each in torch.nn.LSTMCell(4, 6)(torch.randn(3, 4), (state, state)))


@pytest.mark.parametrize("length", [4, 6, 131])
def test_the_parts_that_a_real_signals_spectrum_cannot_have_are_ignored(length):
    z = torch.randn(length // 2 + 1, dtype=torch.complex128)
    spoilt = z.clone()
    spoilt.imag[[0, 0 if length % 2 else -1]] = math.inf
    torch.testing.assert_close(pt.reproducible()(torch.fft.irfft)(spoilt, length), torch.fft.irfft(z, length))


@pt.reproducible()
def test_complex_draws():
    normal, uniform = (torch.view_as_real(draw(20000, dtype=torch.complex64)) for draw in (torch.randn, torch.rand))
    torch.testing.assert_close(normal.T.cov(), torch.eye(2) / 2, atol=0.02, rtol=0)
    torch.testing.assert_close(uniform.mean(0), torch.full((2,), 0.5), atol=0.01, rtol=0)
