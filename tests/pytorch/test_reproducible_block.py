"""Nothing slips through the block, and nothing of it is left afterwards."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from block_state import state
from families import assert_same_bits
from processes import python

import pkc
import pkc.torch as pt
from pkc.torch.block import table
from pkc.torch.block.replacements import GUARDED, LAYERS, REPLACED
from pkc.torch.block.table import Kind

C = torch._C
X = torch.linspace(0.1, 9, 1003)
J0 = "special_bessel_j0"  # an operator that the block refuses


def j0(x=X):
    return torch.special.bessel_j0(x)


def test_pytorch_is_as_it_was_after_blocks_that_nest_and_raise():
    before = state()
    with pytest.raises(KeyError), pt.reproducible():
        with pt.reproducible("Scalar", allow=[J0]):
            j0()
        with pytest.raises(pt.NotReproducibleError):
            j0()
        assert_same_bits(X.sqrt(), pkc.sqrt(X))
        assert pt.is_reproducible()
        raise KeyError
    assert not pt.is_reproducible()
    assert state() == before


def test_it_decorates_functions_and_generators():
    @pt.reproducible()
    def function(depth):
        return function(depth - 1) if depth else X.exp()

    @pt.reproducible()
    def generator():
        yield X.exp()

    assert not torch.equal(X.exp(), pkc.exp(X))
    assert_same_bits(function(2), pkc.exp(X))
    assert_same_bits(next(generator()), pkc.exp(X))
    with pytest.raises(TypeError, match="async"):
        pt.reproducible()(asyncio.sleep)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": "sse"}, ValueError, "backend"),
        ({"backend": "neon" if "avx2" in pkc.backends() else "avx2"}, pkc.BackendUnavailableError, "cannot run"),
        ({"allow": ["lgama"]}, ValueError, "allow .* 'lgama'"),
        ({"allow": [3]}, TypeError, "allow"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        pt.reproducible(**options)


@pytest.mark.parametrize("name", ["tan", "aten::tan_", "Aten.Tan.default", torch.ops.aten.tan], ids=str)
def test_an_allowed_operator_is_pytorchs_in_every_form(name):
    expected = COMPLEX.tan()
    with pt.reproducible(allow=name):
        for result in (COMPLEX.tan(), COMPLEX.clone().tan_(), torch.tan(COMPLEX, out=COMPLEX.new_empty(0))):
            assert torch.equal(result, expected)


def test_an_operator_that_is_made_of_others_can_be_allowed():
    before, expected = state(), torch.svd(SQUARE * 1j).S
    with pt.reproducible(allow=["svd"]):
        assert torch.equal(torch.svd(SQUARE * 1j).S, expected)
        with pt.reproducible(), pytest.raises(pt.NotReproducibleError):
            torch.svd(SQUARE * 1j)
    assert state() == before


def test_allow_lifts_refusals_and_nothing_else():
    images, filters, rows = torch.randn(2, 40, 9, 9), torch.randn(40, 40, 3, 3), torch.randn(3, 700)

    def own():
        torch.manual_seed(0)
        return F.conv2d(images, filters), rows @ rows.T, X.sqrt(), X.logsumexp(0), torch.randn(9), F.linear(rows, rows)

    def refused():
        return COMPLEX[:9].logsumexp(0), sparse @ SQUARE

    sparse = SQUARE.to_sparse()
    stock = refused()
    with pt.reproducible():
        expected = own()
    with pt.reproducible(allow=["convolution", "div", "mm", "sqrt", "randn", "matmul", "logsumexp", "linear"]):
        assert all(map(torch.equal, own(), expected))
        lifted = refused()
    torch.testing.assert_close(lifted, stock, rtol=0, atol=1e-4)


def test_one_threads_allow_does_not_reach_anothers_block():
    def in_thread(function):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    lenient = pt.reproducible(allow=J0)
    with lenient:
        assert torch.equal(in_thread(j0), j0())
        with pytest.raises(pt.NotReproducibleError):
            in_thread(pt.reproducible()(j0))
    with pt.reproducible(), ThreadPoolExecutor(1) as pool:
        pool.submit(lenient.__enter__).result()
        pool.submit(j0).result()
        for call in (j0, lambda: in_thread(j0)):
            with pytest.raises(pt.NotReproducibleError):
                call()
        pool.submit(lenient.__exit__).result()


def test_one_tasks_allow_does_not_reach_anothers_block():
    async def task(allow):
        with pt.reproducible(allow=allow):
            await asyncio.sleep(0)
            return j0()

    async def both():
        return await asyncio.gather(task([]), task(J0), return_exceptions=True)

    strict, lenient = asyncio.run(both())
    assert isinstance(strict, pt.NotReproducibleError)
    assert torch.equal(lenient, j0())


def test_every_operator_has_a_class_and_every_name_an_operator():
    """Outside the lists, an operator is refused unless PyTorch splits it before any kernel runs."""
    stems = {table.stem(name) for name in C._dispatch_get_all_op_names()}
    if torch.__version__ < "2.13":
        stems |= {"_upsample_lanczos2d_aa", "_upsample_lanczos2d_aa_backward"}  # added later
    if torch.__version__ >= "2.14":
        stems.add("cholesky")  # removed since
    listed = [table.EXACT, table.COMPOSED, set(REPLACED), set(GUARDED)]
    assert set().union(*listed, LAYERS) <= stems
    assert sum(map(len, listed)) == len(set().union(*listed))

    kinds = {name: kind for name, key, kind in table.classify("CPU") if key == "CPU"}
    has = C._dispatch_has_kernel_for_dispatch_key
    for name in C._dispatch_get_all_op_names():
        if name.startswith("aten::") and has(name, "CPU"):
            assert kinds[name] is not Kind.COMPOSED, name
            assert kinds[name] is not Kind.EXACT or table.stem(name) in table.EXACT | REPLACED.keys(), name


def test_an_operator_that_pytorch_adds_is_refused():
    for key in ("CPU", "CompositeExplicitAutograd"):
        with torch.library._scoped_library("aten", "FRAGMENT") as library:
            library.define(f"added_for_{key}(Tensor x) -> Tensor")
            library.impl(f"added_for_{key}", torch.clone, key)
            with pt.reproducible(), pytest.raises(pt.NotReproducibleError, match="added_for"):
                getattr(torch.ops.aten, f"added_for_{key}")(X)


COMPLEX, SPARSE, SQUARE = torch.complex(X, X), X.to_sparse(), X[:9].view(3, 3) + torch.eye(3)
REFUSED = {
    "functional": j0,
    "in place": lambda x: torch.view_as_complex(x[:8].view(4, 2)).tan_(),
    "out": lambda x: torch.special.bessel_j0(X, out=x),
    "foreach": lambda x: torch._foreach_tan_([torch.view_as_complex(x[:8].view(4, 2))]),
    "alias": lambda x: COMPLEX.arctan(),
    "from integers": lambda x: j0(torch.arange(3)),
    "backward": lambda x: (
        F.embedding_bag(X[:2].long()[None], SQUARE + x[0].requires_grad_(), sparse=True).sum().backward()
    ),
    "linear algebra": lambda x: torch.linalg.eig(SQUARE),
    "a kernel in a generic operator": lambda x: torch.mkldnn_convolution(
        *[SQUARE[None, None]] * 2, None, *[[1, 1]] * 3, 1
    ),
    "fused attention": lambda x: torch._scaled_dot_product_flash_attention_for_cpu(*[SQUARE[None, None]] * 3),
    "complex inverse": lambda x: (SQUARE * 1j).inverse(),
    "complex running product": lambda x: COMPLEX.cumprod(0),
    "complex exponent": lambda x: x ** (2 + 0j),
    "complex function": lambda x: COMPLEX.sin(),
    "sparse": lambda x: SPARSE + SPARSE,
    "quantised": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
    "scatter that adds": lambda x: x.scatter_(0, torch.tensor([0, 0]), 2.0, reduce="add"),
    "compiled": torch.compile(lambda x: j0(x) + 1),
}


class TestInside:
    @pytest.fixture(autouse=True, scope="class")
    @classmethod
    def block(cls):
        with pt.reproducible():
            yield

    @pytest.mark.parametrize("form", REFUSED)
    def test_a_refusal_names_the_operator_and_writes_nothing(self, form):
        x = X.clone()
        with pytest.raises(pt.NotReproducibleError, match=r"aten::\w+.* is not reproducible.*allow=\['\w+'\]"):
            REFUSED[form](x)
        assert torch.equal(x, X)

    def test_integer_work_is_left_alone(self):
        assert torch.tensor([3, 1, 2]).kthvalue(2).values == 2
        assert (torch.tensor([-7, 7]) // 2).tolist() == [-4, 3]

    def test_other_threads_compiled_code_and_inference_mode_are_inside(self):
        expected, found = pkc.linear(pkc.exp(X.view(17, 59)), X.view(17, 59)), []

        def function(x):
            return F.linear(x.exp(), x)

        thread = threading.Thread(target=lambda: found.append(function(X.view(17, 59))))
        thread.start()
        thread.join()
        for form in (torch.compile(function), torch.inference_mode()(function), torch.jit.script(function)):
            found += [form(X.view(17, 59)) for _ in range(3)]
        assert len(found) == 10
        for each in found:
            assert_same_bits(each, expected)

    def test_transforms_and_second_derivatives_give_pytorchs_values(self):
        def loss(x):
            y = F.layer_norm(F.linear(x, SQUARE), [3])[None]
            return F.cross_entropy(F.scaled_dot_product_attention(y, y, y)[0], torch.tensor([0, 2, 1]))

        x = SQUARE.sin().requires_grad_()
        (expected,) = torch.autograd.grad(loss(x), x)
        torch.testing.assert_close(torch.func.grad(loss)(x), expected)
        torch.testing.assert_close(torch.func.jvp(loss, (x,), (SQUARE,))[1], (expected * SQUARE).sum())
        assert torch.autograd.gradgradcheck(
            lambda x: F.rms_norm(F.layer_norm(F.gelu(F.linear(x, x)), [3]) + x, [3]), x.double()
        )


def test_it_will_not_start_where_it_could_not_hold():
    with pytest.raises(pt.NotReproducibleError, match="compiled"):
        torch.compile(pt.reproducible()(lambda x: x.exp()), backend="eager")(X)
    if torch.set_flush_denormal(True):
        try:
            with pytest.raises(pt.NotReproducibleError, match="set_flush_denormal"):
                pt.reproducible().__enter__()
        finally:
            torch.set_flush_denormal(False)


def test_the_blocks_backend_is_the_one_that_runs(monkeypatch):
    chosen = []
    monkeypatch.setattr(pkc._kernels, "_set_auto_backend", chosen.append)
    with pt.reproducible("scalar"), pt.reproducible():
        pass
    assert chosen == ["scalar", "auto", "scalar", "auto"]


def test_a_child_of_fork_does_not_wait_for_pytorchs_threads():
    code = """
import os, signal, numpy as np, pkc, pkc.torch
x = np.zeros(1 << 20, np.float32)
with pkc.torch.reproducible():
    pkc.sigmoid(x)
    if os.fork() == 0:
        signal.alarm(30)
        os._exit(int(pkc.sigmoid(x)[-1] != 0.5))
    print(os.wait()[1])
"""
    assert python(code, OMP_NUM_THREADS="2") == "0"
