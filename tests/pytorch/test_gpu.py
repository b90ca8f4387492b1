"""What only a real GPU can show: streams, graphs, and other frameworks' arrays."""

import importlib

import numpy as np
import pytest
import torch
from calls import UPDATED, arguments_for, as_list, each_array, fingerprint, plain_results

import pkc
import pkc.torch as pt
from pkc.contracts import CONTRACTS, FORMATS, function_of

X = np.random.default_rng(0).standard_normal((64, 50257), np.float32)


@pytest.fixture(params=CONTRACTS)
def case(request):
    """An op's function, its arguments in NumPy, and the fingerprint of its results. A row takes a cluster."""
    op = request.param
    arguments = arguments_for(op, (5, 20001), FORMATS["float32"], np.random.default_rng(0), options=False)
    return function_of(op), arguments, fingerprint(plain_results(op, arguments))


@pytest.fixture
def jax():
    return importlib.import_module("jax")


def on_gpu(arguments):
    return each_array(arguments, lambda array: torch.from_numpy(array).cuda())


def fingerprint_of_tensors(results):
    return fingerprint([result.cpu().numpy() for result in as_list(results)])


@pytest.mark.needs_torch_cuda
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


@pytest.mark.needs_torch_cuda
def test_a_call_can_be_captured_in_a_graph(case):
    function, arguments, expected = case
    tensors = on_gpu(arguments)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = function(**tensors)
    graph.replay()
    assert fingerprint_of_tensors(results) == expected


@pytest.mark.needs_torch_cuda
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


@pytest.mark.needs_torch_cuda
@pytest.mark.needs_cupy
def test_cupy(case):
    cupy = importlib.import_module("cupy")
    function, arguments, expected = case
    with cupy.cuda.Stream(non_blocking=True):
        results = as_list(function(**each_array(arguments, cupy.asarray)))
        assert all(isinstance(result, cupy.ndarray) for result in results)
        assert fingerprint([result.get() for result in results]) == expected


@pytest.mark.needs_jax_cuda
@pytest.mark.parametrize(
    "case", [op for op in CONTRACTS if op not in UPDATED], indirect=True
)  # its arrays are immutable
def test_jax(case, jax):
    function, arguments, expected = case
    results = as_list(function(**each_array(arguments, jax.numpy.asarray)))
    assert all(result.device == jax.devices()[0] for result in results)
    assert fingerprint([np.asarray(result) for result in results]) == expected


@pytest.mark.needs_jax_cuda
def test_jax_orders_its_own_work_around_a_call_and_may_then_donate_the_input(jax):
    x = jax.numpy.asarray(X) * 2
    y = pkc.sigmoid(x)
    jax.jit(lambda x: x + 1, donate_argnums=0)(x).block_until_ready()
    assert x.is_deleted()
    assert np.array_equal(y * 2, pkc.sigmoid(X * 2) * 2)
