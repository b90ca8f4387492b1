"""What only a real GPU can show: streams, graphs, and other frameworks' arrays."""

import numpy as np
import pytest
import torch

import pkc
import pkc.torch as pt

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and "cuda" in pkc.backends()),
    reason="needs a GPU, and CUDA builds of PyTorch and pkc",
)
X = np.random.default_rng(0).standard_normal((64, 50257), np.float32)


def test_a_graph_draws_a_new_mask_at_each_replay():
    x, labels = torch.ones(64, 999, device="cuda", requires_grad=True), torch.arange(64, device="cuda")

    def step():
        y = pt.dropout(x, 0.5)
        return y.detach(), torch.autograd.grad(pt.cross_entropy(y, labels), x)[0]

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        y, gradient = step()
    masks = []
    for _ in range(2):
        graph.replay()
        masks.append(y != 0)
        assert torch.equal(gradient != 0, masks[-1])
    assert not torch.equal(*masks)


def test_kernels_run_on_the_current_stream_and_do_not_wait():
    source = torch.from_numpy(X).cuda()
    x = torch.zeros_like(source)
    pkc.log_softmax(x, out=x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        pkc.log_softmax(x.copy_(source), out=x)
        assert not stream.query()
    stream.synchronize()
    assert np.array_equal(x.cpu().numpy(), pkc.log_softmax(X))


def test_cupy():
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    with cupy.cuda.Stream(non_blocking=True):
        loss, gradient = pkc.cross_entropy_with_grad(cupy.asarray(X), cupy.arange(64))
        assert isinstance(gradient, cupy.ndarray)
        assert all(map(np.array_equal, (loss.get(), gradient.get()), pkc.cross_entropy_with_grad(X, np.arange(64))))


def test_jax():
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU here")
    loss, gradient = pkc.cross_entropy_with_grad(jax.numpy.asarray(X) * 1, jax.numpy.arange(64))
    assert gradient.device.platform == "gpu"
    assert all(map(np.array_equal, (loss, gradient * 1), pkc.cross_entropy_with_grad(X, np.arange(64))))
