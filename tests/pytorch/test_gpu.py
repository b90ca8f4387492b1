"""What only a real GPU can show: streams, graphs, and other frameworks' arrays."""

import numpy as np
import pytest
import torch
from calls import arguments_for, as_list, each_array, fingerprint, plain_results
from devices import DEVICE

import pkc
import pkc.torch as pt
from pkc.contracts import CONTRACTS, FORMATS, function_of

HAS_GPU = DEVICE == "cuda" or (torch.cuda.is_available() and "cuda" in pkc.backends())
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU, and CUDA builds of PyTorch and pkc")
X = np.random.default_rng(0).standard_normal((64, 50257), np.float32)


@pytest.fixture(params=CONTRACTS)
def case(request):
    """An op's function, its arguments in NumPy, and the fingerprint of its results. A row takes a cluster."""
    op = request.param
    arguments = arguments_for(op, (5, 20001), FORMATS["float32"], np.random.default_rng(0), options=False)
    return function_of(op), arguments, fingerprint(plain_results(op, arguments))


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    if jax.default_backend() != "gpu" and DEVICE != "cpu":
        pytest.skip("JAX has no GPU here")
    return jax


def on_gpu(arguments):
    return each_array(arguments, lambda array: torch.from_numpy(array).cuda())


def fingerprint_of_tensors(results):
    return fingerprint([result.cpu().numpy() for result in as_list(results)])


@needs_gpu
def test_a_call_runs_on_the_current_stream_and_does_not_wait(case):
    function, arguments, expected = case
    function(**on_gpu(arguments))  # loading a kernel may wait
    sources = on_gpu(arguments)
    late = {name: torch.zeros_like(value) for name, value in sources.items() if torch.is_tensor(value)}
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        function(**sources | late)  # and so may the stream's first allocation
        torch.cuda._sleep(10**8)
        results = function(**sources | {name: each.copy_(sources[name]) for name, each in late.items()})
        assert not stream.query()
    stream.synchronize()
    assert fingerprint_of_tensors(results) == expected


@needs_gpu
def test_a_call_can_be_captured_in_a_graph(case):
    function, arguments, expected = case
    tensors = on_gpu(arguments)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = function(**tensors)
    graph.replay()
    assert fingerprint_of_tensors(results) == expected


@needs_gpu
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


@needs_gpu
def test_cupy(case):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    function, arguments, expected = case
    with cupy.cuda.Stream(non_blocking=True):
        results = as_list(function(**each_array(arguments, cupy.asarray)))
        assert all(isinstance(result, cupy.ndarray) for result in results)
        assert fingerprint([result.get() for result in results]) == expected


def test_jax(case, jax):
    function, arguments, expected = case
    if function is pkc.bias_add_inplace:
        pytest.skip("JAX's arrays are immutable")
    results = as_list(function(**each_array(arguments, jax.numpy.asarray)))
    assert all(result.device == jax.devices()[0] for result in results)
    assert fingerprint([np.asarray(result) for result in results]) == expected


def test_jax_orders_its_own_work_around_a_call_and_may_then_donate_the_input(jax):
    x = jax.numpy.asarray(X) * 2
    y = pkc.sigmoid(x)
    jax.jit(lambda x: x + 1, donate_argnums=0)(x).block_until_ready()
    assert x.is_deleted()
    assert np.array_equal(y * 2, pkc.sigmoid(X * 2) * 2)
