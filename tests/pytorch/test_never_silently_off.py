"""Wherever a program could believe that the block is on, it is, or an error says that it is not."""

import contextlib
import ctypes
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from block_state import X, state
from families import assert_same_bits
from processes import python
from torch.utils.checkpoint import checkpoint

import pkc
import pkc.torch as pt

HEADER = """
import atexit, sys
if "--at-exit" in sys.argv:
    atexit.register(lambda: print(is_inside()))
import torch
def is_inside():
    import pkc
    x = torch.linspace(0.1, 9, 1003)
    return torch.equal(x.exp(), pkc.exp(x))
"""


def script(folder, text, name="program.py"):
    (folder / name).write_text(HEADER + textwrap.dedent(text))
    return folder / name


def run(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options
    )


@pytest.mark.needs_all_draws
def test_tensors_on_another_device_are_refused():
    code = """
import numpy as np, pytest, torch, torch._lazy.ts_backend, pkc.torch as pt
with pt.reproducible():
    torch._lazy.ts_backend.init()
    x = torch.ones(3, 3).to("lazy")
    for call in (x.exp, x.sum, x.neg, lambda: x + x, lambda: x @ x, lambda: torch.nn.functional.linear(x, x)):
        with pytest.raises(pt.NotReproducibleError, match="for the device Lazy. Move the model"):
            call()
    assert x.T.cpu().sum() == 9

    # One that an extension adds inside the block, as under `pkc run`.
    library = torch.library.Library("aten", "IMPL")
    library.impl(op_name="exp", fn=lambda x: x, dispatch_key="PrivateUse1")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1).add(torch._C.DispatchKey.BackendSelect)
    with pytest.raises(pt.NotReproducibleError, match="for the device PrivateUse1"):
        torch.ops.aten.exp.default.redispatch(keys, torch.ones(1))
with pt.reproducible(allow="add"):
    print((x + x).cpu().sum().item(), end=" ")
print((x @ x).cpu().sum().item())
"""
    assert python(code) == "18.0 27.0"


@pytest.mark.needs_all_draws
def test_children_of_spawn_and_forkserver_inherit_the_block(tmp_path):
    text = """
    import multiprocessing
    AT_IMPORT = is_inside()

    def report(results):
        results.put((AT_IMPORT, is_inside(), torch.special.bessel_j1(torch.zeros(1)).item()))

    def started(method):
        context = multiprocessing.get_context(method)
        results = context.Queue()
        child = context.Process(target=report, args=(results,))
        child.start()
        return child, results

    if __name__ == "__main__":
        import pkc.torch
        with pkc.torch.reproducible(allow="special_bessel_j1"):
            children = [started("spawn"), started("forkserver")]
            import joblib
            print(*joblib.Parallel(2)([joblib.delayed(is_inside)()]))
        children.append(started("forkserver"))
        for child, results in children:
            print(*results.get(timeout=150), child.join(), child.exitcode)
    """
    done = run(script(tmp_path, text))
    assert done.stdout.splitlines() == ["True", *["True True 0.0 None 0"] * 2, "False False 0.0 None 0"], done.stderr


@pytest.mark.needs_all_draws
def test_pkc_run_gives_a_script_its_arguments_and_its_exit_status(tmp_path):
    text = """
    print(__name__, sys.argv[1:], is_inside(), torch.special.bessel_j1(torch.zeros(1)).item(), sys.hidden)
    sys.exit(7)
    """
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.hidden = 'ran'")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    program = script(tmp_path, text), "--backend", "a b", "--", "-m", "--at-exit"
    done = run("-m", "pkc", "run", "--allow", "special_bessel_j1", *program, env=os.environ | {"PYTHONPATH": path})
    assert (done.returncode, done.stdout) == (
        7,
        "__main__ ['--backend', 'a b', '--', '-m', '--at-exit'] True 0.0 ran\nTrue\n",
    ), done.stderr


@pytest.mark.needs_all_draws
def test_pkc_run_reaches_the_workers_of_torchrun(tmp_path):
    launch = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=1"
    done = run("-m", "pkc", "run", *launch, script(tmp_path, "print(is_inside(), sys.argv[1:])"), "-h")
    assert (done.returncode, done.stdout) == (0, "True ['-h']\n"), done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a script"),
        (["-m"], "give a script"),
        (["lm_eval"], "put -m before"),
        (["--backend", "sse", __file__], "backend must"),
        (["--allow", "lgama", __file__], "'lgama'"),
    ],
)
def test_pkc_run_names_a_bad_option(arguments, message, capsys, monkeypatch):
    import pkc.cli

    monkeypatch.delattr(os, "execv")
    with pytest.raises(SystemExit, match="2"):
        pkc.cli.main(["run", *arguments])
    assert message in capsys.readouterr().err


GRAPHS = {
    "a layer": lambda x: F.linear(x, x),
    "pkc's function": lambda x: pt.linear_cross_entropy(x, x, torch.tensor([0, 1, 2])),
    "a replaced operator": lambda x: -F.conv1d(x[None], x[..., None]),
    "in place": lambda x: x.clone().exp_().view(-1),
    "in a view": lambda x: (y := x.clone(), y[:2].tanh_())[0],
    "an activation": lambda x: -x.tanh(),
    "a checkpoint": lambda x: checkpoint(torch.tanh, x, use_reentrant=True),
    "a bias": lambda x: x + x[0],
    "another thread's": lambda x: ThreadPoolExecutor().submit(x.mean, -1).result(),
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_backward_pass_after_the_block_is_refused(graph):
    x = torch.randn(3, 3, requires_grad=True)
    with pt.reproducible():
        y, again = GRAPHS[graph](x), GRAPHS[graph](x)
    with pytest.raises(pt.NotReproducibleError, match="move backward"):
        (y * 2).sum().backward()
    assert x.grad is None
    with pt.reproducible():
        again.sum().backward()
    stock = x.detach().requires_grad_()
    GRAPHS[graph](stock).sum().backward()
    torch.testing.assert_close(x.grad, stock.grad)


def test_a_thread_that_never_entered_may_finish_its_step():
    x = torch.ones(3, requires_grad=True)
    with ThreadPoolExecutor(1) as bystander:
        bystander.submit(int).result()
        with pt.reproducible():
            y = bystander.submit(lambda: pt.silu(x * x).sum()).result()
        bystander.submit(y.backward).result()
    assert x.grad.all()


def test_a_pull_back_after_the_block_is_refused():
    with pt.reproducible():
        y, pull_back = torch.func.vjp(torch.exp, X)
        assert_same_bits(pull_back(X)[0], X * y)
    with pytest.raises(pt.NotReproducibleError, match="move backward"):
        pull_back(X)


def test_a_decorator_refuses_what_would_run_after_it():
    for late in (torch.nn.Linear, contextlib.contextmanager(lambda: (yield))):
        with pytest.raises(TypeError, match="after the block"):
            pt.reproducible()(late)


def test_no_thread_sees_an_open_block_before_its_kernels_are_in_place():
    found = []

    def wait_and_compute():
        while not pt.is_reproducible():
            pass
        found.append(X.exp())

    thread = threading.Thread(target=wait_and_compute)
    thread.start()
    with pt.reproducible():
        thread.join()
    assert_same_bits(found[0], pkc.exp(X))


def test_einsum_has_one_order_whatever_opt_einsum_is_set_to(monkeypatch):
    x, b, w = torch.randn(400, 300), torch.randn(300, 300), torch.randn(300, 5)
    expected = pkc.matmul(pkc.matmul(x, b), w)
    monkeypatch.setitem(vars(torch.backends.opt_einsum), "enabled", True)  # which is what an assignment does
    with pt.reproducible():
        assert_same_bits(torch.einsum("bi,ij,jk->bk", x, b, w), expected)
    monkeypatch.undo()
    with torch.backends.opt_einsum.flags(enabled=False), pt.reproducible():
        assert_same_bits(torch.einsum("bi,ij,jk->bk", x, b, w), expected)


def test_settings_that_the_program_changes_inside_hold():
    def function(x):
        return x.exp()

    before = state()
    with pt.reproducible():
        torch.compiler.set_stance("default")
        torch.use_deterministic_algorithms(False)
        torch.backends.mha.set_fastpath_enabled(value=True)
        assert torch.set_flush_denormal(True) is False
        assert_same_bits(torch.compile(function, backend=lambda *_: pytest.fail("compiled"))(X), pkc.exp(X))
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.backends.mha.get_fastpath_enabled()
        assert (torch.tensor(1e-38) / 100).item() > 0
    assert state() == before


def test_a_change_of_the_processors_modes_inside_is_refused():
    flush, library = torch.set_flush_denormal, ctypes.CDLL("libm.so.6" if sys.platform == "linux" else None)
    toward_zero = 0xC00 if os.uname().machine == "x86_64" else 0xC00000
    with pt.reproducible():
        for change, value in ((flush, True), (library.fesetround, toward_zero)):
            change(value)
            try:
                for call in (lambda: X * X, X.exp, lambda: F.linear(X, X[None])):
                    with pytest.raises(pt.NotReproducibleError, match="flushes subnormal"):
                        call()
            finally:
                change(type(value)(0))


def test_pytorchs_threads_that_started_flushing_are_refused():
    code = """
import pytest, torch, pkc.torch
torch.set_flush_denormal(True)
x = torch.ones(1 << 18) * 2
torch.set_flush_denormal(False)
with pkc.torch.reproducible(), pytest.raises(pkc.torch.NotReproducibleError, match="PyTorch's threads"):
    x * x
torch.set_num_threads(1)
with pkc.torch.reproducible():
    print((x * x)[0].item())
"""
    assert python(code, OMP_NUM_THREADS="2") == "4.0"


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_that_was_fused_before_the_block_runs_unfused():
    @torch.jit.script
    def function(x):
        return (x.exp() * x).exp()

    C = torch._C
    before = C._jit_can_fuse_on_cpu(), C._jit_get_te_must_use_llvm_cpu()
    C._jit_override_can_fuse_on_cpu(True)
    C._jit_set_te_must_use_llvm_cpu(False)
    try:
        for _ in range(3):
            function(X / 9)
        assert "TensorExprGroup" in str(torch.jit.last_executed_optimized_graph())
        x = X / 9
        with pt.reproducible():
            for _ in range(3):
                assert_same_bits(function(x), pkc.exp(pkc.exp(x) * x))
    finally:
        C._jit_override_can_fuse_on_cpu(before[0])
        C._jit_set_te_must_use_llvm_cpu(before[1])


def test_an_aotinductor_package_is_refused():
    loader = torch._C._aoti.AOTIModelPackageLoader
    with pt.reproducible():
        for run in (loader.boxed_run, torch._C._aoti.AOTIModelContainerRunnerCpu.run):
            with pytest.raises(pt.NotReproducibleError, match="AOTInductor"):
                run(None, [X])
