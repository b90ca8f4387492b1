"""What torch.compile promises in the block."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_alike, assert_native, assert_replayed, block, compare  # noqa: F401
from torch import nn
from torch.utils.checkpoint import checkpoint

import pkc
import pkc.torch as pt
from pkc.torch.compile import arena
from pkc.torch.compile.gradients import Differentiable, SecondOrderWatch
from pkc.torch.compile.recorded import MOST_PROGRAMS, Recorded


def layer(x, w):
    return F.gelu(F.linear(x * 0.5 + 1, w)).softmax(-1)


def on_random(*shapes):
    return lambda function, call: function(*[torch.randn(shape) for shape in shapes])


def with_gradients(*shapes):
    def run(function, call):
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        result = function(*inputs)
        (result.sin().sum() + inputs[0].cos().sum()).backward()  # the first input has another use
        return result, [each.grad for each in inputs]

    return run


@pytest.mark.parametrize("options", [{}, {"backend": "pkc"}, {"backend": "eager"}, {"mode": "max-autotune"}], ids=str)
def test_any_backend_is_pkcs(options):
    assert_native(compare(on_random((3, 8), (5, 8)), layer, torch.compile(layer, **options), calls=2))


def test_a_conversion_to_integers_that_was_recorded_in_range_saturates_in_one_program():
    def run(function, call):
        return function(torch.tensor([1.5, -2.5, 0.0] if call < 3 else [1e30, -1e30, torch.nan]))

    assert_native(compare(run, lambda x: ((x * 2).long(), x.to(torch.int8))))


def test_the_gradients_of_reflections_have_eagers_strides():
    def run(function, call):
        inputs = [each.requires_grad_() for each in (*torch.geqrf(torch.randn(5, 2)), torch.randn(5, 2))]
        return torch.autograd.grad(function(*inputs), inputs, torch.randn(5, 2))

    compare(run, lambda packed, taus, c: torch.ormqr(packed, taus, c))


def test_an_empty_view_needs_a_gradient_where_eagers_does():
    recorded, x = Recorded(lambda x: [x.view(4, 2, 0)], "a view"), torch.zeros(4, 0, requires_grad=True)
    with torch.no_grad():
        assert [recorded(x)[0].requires_grad for _ in range(3)] == [x.view(4, 2, 0).requires_grad] * 3


def test_force_eager_is_obeyed():
    with torch.compiler.set_stance("force_eager"):
        assert compare(on_random((3, 8), (5, 8)), layer).programs == 0
    assert_native(compare(on_random((3, 8), (5, 8)), layer))


def test_a_result_outlasts_the_next_call_and_weights_are_read_anew():
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 3))
    compiled, x = torch.compile(model), torch.randn(2, 8)
    changes = [lambda w: None, lambda w: w.mul_(2), lambda w: w.data.add_(1), lambda w: setattr(w, "data", w * 3)]
    found, expected = [], []
    with torch.no_grad():
        for change in changes:
            change(model[0].weight)
            found.append(compiled(x))
            expected.append(model(x))
    assert_alike(found, expected)


def test_threads_share_a_compiled_function():
    compiled, w = torch.compile(layer), torch.randn(300, 200, requires_grad=True)
    inputs = torch.randn(24, 200, 200)

    def run(function, x):
        result = function(x, w)
        with torch.no_grad():
            unrecorded = function(x, w)
        return result, unrecorded, torch.autograd.grad(result[0, 0], w)

    expected = [run(layer, x) for x in inputs]
    with ThreadPoolExecutor(3) as pool:
        assert_alike(list(pool.map(lambda x: run(compiled, x), inputs)), expected)


@pytest.mark.parametrize("count", [2, 5])
def test_the_thread_count_changes_nothing(count):
    def function(x, w):
        y = layer(x, w)
        return torch.where(y > 0.002, y, x.sum(-1, keepdim=True)).relu()[:, torch.arange(300) % 7]

    before = torch.get_num_threads(), pkc.get_num_threads()
    compiled = torch.compile(function)

    def run(own, call):
        for each in (torch, pkc):
            each.set_num_threads(count if own is compiled else 1)
        return on_random((1031, 64), (300, 64))(own, call)

    try:
        assert compare(run, function, compiled).programs
    finally:
        torch.set_num_threads(before[0])
        pkc.set_num_threads(before[1])


def test_a_replay_lets_other_threads_run_and_allocates_only_its_result():
    recorded = Recorded(lambda x, w: [layer(layer(x, w), w)], "layers")
    x, w = torch.randn(2, 512, 512)
    recorded(x, w), recorded(x, w)
    with torch.profiler.profile(profile_memory=True) as profile:
        recorded(x, w)
    assert [(each.name, each.cpu_memory_usage) for each in profile.events() if each.cpu_memory_usage > 0] == [
        ("aten::empty_strided", x.nbytes)
    ]

    # With so long an interval, the other thread gets the GIL only if this one gives it up.
    asked, has_run = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (asked.wait(), has_run.set()))
    thread.start()
    (program,) = recorded.programs.values()
    (run,), slots = program._parts, [x, w, torch.empty_like(x), arena.spare[-1], *program._later_slots]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        asked.set()
        for _ in range(200):
            if not has_run.is_set():
                run.launches.run(slots)
        assert has_run.is_set()
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_no_tensor_waits_for_the_garbage_collector():
    compiled = torch.compile(lambda x, w: F.dropout(layer(x, w), 0.5).cumsum(0))
    gc.disable()
    try:
        for call in range(4):
            x, w = torch.randn(3, 8), torch.randn(5, 8, requires_grad=True)
            result = compiled(x, w)
            result.sum().backward()
            storages = [weakref.ref(each.untyped_storage()) for each in (x, w, w.grad, result)]
            del x, w, result
            assert not call or [each() for each in storages] == [None] * 4  # Dynamo's tracing leaves cycles
    finally:
        gc.enable()


def test_temporaries_share_memory():
    def chain(x, w):
        for _ in range(20):
            x = layer(x, w)
        return [x]

    recorded, x = Recorded(chain, "chain"), torch.randn(64, 64)
    recorded(x, x.clone())
    (program,) = recorded.programs.values()
    assert 0 < program.arena_size <= 2 * x.nbytes


def test_new_shapes_are_right_and_their_programs_are_bounded():
    compiled, w = torch.compile(layer), torch.randn(5, 8)
    recordings = 0
    for rows in [*range(40), *[7] * 8]:
        x = torch.randn(rows, 8)
        report = pt.explain(compiled, x, w)
        recordings += report.recorded
        assert_alike(report.result, layer(x, w))
    assert_native(report)
    assert recordings <= 4  # one for each of Dynamo's three graphs, and the shape that came again

    recorded = Recorded(lambda x: [x * 2], "twice")
    for rows in range(2 * MOST_PROGRAMS):
        for _ in range(70):
            assert recorded(torch.ones(rows))[0].tolist() == [2] * rows
    assert len(recorded.programs) == MOST_PROGRAMS


def test_numbers_that_vary_are_not_frozen():
    def function(x, scale, count):
        return (x * scale).repeat(count, 1) / (scale + 1)

    numbers = [(0.5, 2), (0.25, 3), (0.0, 3), (-0.0, 3), *[(0.1, 4)] * 6]
    assert compare(lambda own, call: own(torch.randn(3), *numbers[call]), function, calls=len(numbers)).programs


def test_inputs_that_overlap_get_their_own_program():
    def function(a, b):
        a.mul_(2)
        return [a + b, b[1:]]

    recorded = Recorded(function, "writes")

    def run(own, call):
        memory = torch.randn(12)
        start = [6, 0, 2][call % 3]
        results = own(memory[:4], memory[start : start + 4])
        assert memory._version
        results[1].add_(1)  # it is a view of the input
        return results, memory

    assert_native(compare(run, function, recorded, calls=15))


PANELS = pkc.quantize(torch.arange(128.0).view(4, 32))._panels
INDEXING = {
    "embedding": lambda x, index: F.embedding(index, x),
    "index": lambda x, index: x[index, index - 1],
    "gather": lambda x, index: x.gather(0, index[:, None]),
    "index_copy_": lambda x, index: x.add_(1).index_copy_(0, index, torch.ones(2, 4)).add_(1),
    "index_add": lambda x, index: x.index_add(0, index, x[:2] * 3) + 1,
    "index_add_": lambda x, index: x.add_(1).index_add_(0, index, torch.ones(2, 4)).mul_(2),
    "index_put_": lambda x, index: x.index_put_((index,), torch.ones(4)),
    "scatter": lambda x, index: x.scatter(1, index[None], 3.0),
    "cross_entropy": lambda x, index: F.cross_entropy(x[:2], index),
    "quantised": lambda x, index: torch.ops.pkc.dequantize(PANELS, "Q8_0", 4, index),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_is_eagers_error(name):
    def run(function, call):
        x, index = torch.randn(4, 4), torch.tensor([[1, 2], [3, 3], [0, 4], [-1, 0], [1, -5], [2, 1]][call])
        try:
            return function(x, index), x
        except (IndexError, RuntimeError) as error:
            return repr(error), x

    assert_native(compare(run, INDEXING[name], calls=6))


def test_an_operator_with_no_kernel_runs_between_two_programs():
    report = compare(on_random((3, 8)), lambda x: (x * 2).cumsum(0).exp())
    ((what, where, why),) = report.splits
    assert (report.programs, what) == (2, "aten.cumsum.default")
    assert __file__ in where and "no kernel" in why and why in str(report)


@torch.library.custom_op("pkc_tests::count", mutates_args=("counter",))
def count(x: torch.Tensor, counter: torch.Tensor) -> torch.Tensor:
    counter.numpy()[0] += 1
    return x * float(counter[0])


count.register_fake(lambda x, counter: torch.empty_like(x))
DEPENDS_ON_VALUES = {
    "a mask": lambda x: (x * 2)[x > 0].exp(),
    "item": lambda x: (x * 2).exp() * x.sum().item() + 1,
    "one_hot": lambda x: F.one_hot((x > 0).long().sum(0), 4) * 2,
    "remainder": lambda x: (x * 2 % 0.3).exp(),
    "a list of tensors": lambda x: torch.tensor([x[0, 0] * 2, x[1, 1]]).exp(),
    "another library": lambda x: count(x * 2, torch.zeros(1)).exp(),
    "cond": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x * 2,)).exp(),
    "a random fill": lambda x: (x * 2 + torch.randn_like(x)).exp(),
    "a mode round it": lambda x: torch.autocast("cpu")(lambda: (x @ x.T)[x[:, 0] > 0] @ x)().float().exp(),
}


@pytest.mark.parametrize("name", DEPENDS_ON_VALUES)
def test_no_value_is_frozen(name):
    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        assert compare(on_random((3, 8)), DEPENDS_ON_VALUES[name], calls=6).programs


def test_an_error_that_dynamo_meets_is_eagers():
    def run(function, call):
        try:
            return function(torch.randn(3, 8), torch.randn(5, 8 + (call == 0)))
        except RuntimeError as error:
            return repr(error)

    assert_native(compare(run, layer, torch.compile(layer, dynamic=False)))


def test_a_graph_on_another_device_runs_eagerly(device):
    x = torch.ones(3, device="meta" if device == "cpu" else device)
    report = pt.explain(torch.compile(lambda x: x.exp() + 1), x)
    assert report.result.device == x.device and not report.programs
    assert f"a tensor on {x.device.type}" in str(report)


def test_no_view_reaches_beyond_an_input():
    compiled = torch.compile(lambda x: x.as_strided((8,), (1,)) * 2)
    for _ in range(3):
        assert compiled(torch.arange(8.0)[:2]).tolist() == list(range(0, 16, 2))
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled(torch.ones(2))


EDGES = {
    "a tensor as a keyword": lambda x, w: torch.searchsorted(torch.arange(4), torch.arange(3), sorter=x.argsort()),
    "a number that rounds twice": lambda x, w: (x * 0 + 1).half() == 1 + 2**-11 + 2**-30,
    "views of a weight": lambda x, w: (w.detach()[1:], w[1:], x + w),
    "a view of another type": lambda x, w: (x.view(torch.int32).add_(1), x * 2),
}


@pytest.mark.parametrize("name", EDGES)
def test_edge_cases(name):
    w = torch.randn(4, requires_grad=True)
    with torch.no_grad():
        compare(lambda function, call: function(torch.randn(4), w), EDGES[name])


def test_what_was_allowed_is_refused_again():
    j0 = torch.special.bessel_j0
    compiled, x = torch.compile(lambda x: x + j0(torch.zeros(3)) + j0(x)), torch.rand(3)
    with pt.reproducible(allow="special_bessel_j0"):
        assert_alike([compiled(x), compiled(x)], [x + 1 + j0(x)] * 2)
    with pytest.raises(pt.NotReproducibleError, match="bessel_j0"):
        compiled(x)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.RAdam, pt.AdamW])
def test_an_optimizers_step_takes_eagers_path(kind):
    weights = [nn.Parameter(torch.arange(100.0).sin()) for _ in range(2)]
    steps = [kind([each], lr=0.1).step for each in weights]
    steps[1] = torch.compile(steps[1])
    for _ in range(3):
        gradient = torch.randn(100)
        for weight, step in zip(weights, steps, strict=True):
            weight.grad = gradient.clone()
            step()
        assert_alike(*weights)


def test_hooks_that_come_later_run():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    compiled = torch.compile(model)
    compare(with_gradients((3, 4)), model, compiled)
    model[0].register_forward_hook(lambda module, inputs, y: y * 2)
    compare(with_gradients((3, 4)), model, compiled)
    model[1].register_full_backward_hook(lambda module, dx, dy: (dx[0] * 3,))
    compare(with_gradients((3, 4)), model, compiled)


def test_dynamo_does_not_split_a_fused_update():
    def function(x, a, b):
        return x.addcmul_(a, b, value=0.3).add_(a, alpha=0.7).addcdiv_(a, b, value=0.3)

    assert_native(compare(on_random(99, 99, 99), function))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    with torch.autocast("cpu", dtype):
        assert_native(compare(on_random((3, 8), (5, 8)), layer))
    compare(torch.autocast("cpu", dtype)(with_gradients((3, 8), (5, 8))), lambda x, w: layer(x, w) + layer(x * 3, w))


class TestGradients:
    def test_each_use_of_an_input_is_added_in_eagers_order(self):
        assert_native(compare(with_gradients((40, 40), (40, 40)), lambda x, w: layer(x, w) * x + (x * x @ w).tanh()))

    def test_dropout_draws_eagers_masks(self):
        def function(x):
            return F.dropout(F.scaled_dot_product_attention(x, x, F.dropout(x, 0.2), dropout_p=0.3), 0.4)

        assert_replayed(compare(with_gradients((1, 2, 9, 4)), function))

    def test_running_statistics_advance_once_a_call(self):
        models = [nn.BatchNorm1d(4), nn.BatchNorm1d(4)]

        def run(function, call):
            return with_gradients((6, 4))(function, call), list(function.buffers())

        assert_replayed(compare(run, models[0], torch.compile(nn.Sequential(models[1]))))

    def test_results_that_share_memory_may_be_written(self):
        def function(x):
            y = x * 2
            return y, y[1:], x.T, y.sin()

        def run(own, call):
            x = torch.randn(3, 3, requires_grad=True)
            whole, part, transposed, _ = own(x * 1)
            part.mul_(3)
            transposed.mul_(5)
            return whole, torch.autograd.grad((whole * transposed).sum(), x)

        assert compare(run, function).programs

    def test_a_write_to_an_input_is_followed(self):
        def function(x, y):
            x[1:] = y.exp()
            return x.mul_(2).sin()

        def run(own, call):
            x, y = torch.randn(3), torch.randn(2, requires_grad=True)
            return torch.autograd.grad((own(x, y) + x).sum(), y), x

        assert compare(run, function).programs

    def test_a_detached_write_to_a_view_keeps_the_order_of_its_gradients(self):
        def function(x):
            y = x * 0.3
            x.detach().add_(1)
            return y

        def run(own, call):
            leaf = torch.randn(99, requires_grad=True)
            whole = leaf * 1
            part = whole[1:]
            outputs = [own(part), part, whole]
            return torch.autograd.grad(outputs, leaf, [torch.randn_like(each) for each in outputs])

        assert compare(run, function).programs

    def test_a_result_that_feeds_another_has_its_whole_gradient(self):
        def run(own, call):
            x = torch.randn(3, requires_grad=True)
            hidden, last = own(x)
            return torch.autograd.grad(last.sum() + hidden.sum(), [hidden, x])

        assert_native(compare(run, lambda x: ((hidden := x.exp()), hidden.sin())))

    def test_a_view_that_needs_no_gradient_may_get_one_later(self):
        def function(w):
            whole = torch.zeros(2, 3)
            return whole, whole[0], w * 2

        def run(own, call):
            w = torch.randn(3, requires_grad=True)
            whole, row, doubled = own(w)
            row.add_(doubled)
            return torch.autograd.grad((whole * 5).sum() + doubled.sum(), w)

        assert_native(compare(run, function))

    def test_a_backward_pass_enters_only_its_own_branch(self):
        def function(a, b):
            sine = a.sin()
            return b * 2, sine * 3

        def run(own, call):
            x, w, b = (torch.randn(3, 3, requires_grad=True) for _ in range(3))
            first, second = own(F.linear(x, w), b)
            first.sum().backward()
            assert w.grad is None
            second.sum().backward()
            return w.grad, b.grad

        assert_native(compare(run, function))

    def test_recording_takes_no_draw_back(self):
        """Another thread may have made it."""
        draws = []

        def function(x):
            thread = threading.Thread(target=lambda: draws.append(torch.rand(1).item()))
            thread.start()
            thread.join()
            return [F.dropout(x, 0.5)]

        function(torch.ones(3))
        expected = torch.get_rng_state()
        torch.manual_seed(0)
        Differentiable(function, "dropout", SecondOrderWatch(calls=0))(torch.ones(3, requires_grad=True))
        assert torch.equal(torch.get_rng_state(), expected) and draws[0] == draws[1]

    def test_a_changed_saved_tensor_is_an_error(self):
        function = torch.compile(lambda x: x.sin())
        for _ in range(3):
            x = torch.ones(3, requires_grad=True) * 1
            result = function(x)
            result.sum().backward(retain_graph=True)
            x.add_(1)
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                result.sum().backward()

    @pytest.mark.parametrize("is_outside", [False, True])
    def test_checkpoints(self, is_outside):
        def inner(x, w):
            return F.dropout(layer(x, w), 0.5)

        def checkpointed(function):
            return lambda x, w: checkpoint(function, x * 2, w, use_reentrant=False).exp()

        compiled = checkpointed(torch.compile(inner)) if is_outside else None
        compare(with_gradients((3, 8), (5, 8)), checkpointed(inner), compiled)

    @pytest.mark.parametrize("name", ["T", "mT", "H", "mH"])
    def test_a_transpose_that_is_used_and_returned_is_one_node(self, name):
        def function(x):
            transposed = getattr(x, name)
            return transposed * 2, transposed

        doubled, transposed = torch.compile(function)(torch.randn(3, 4, requires_grad=True))
        assert doubled.grad_fn.next_functions[0][0] is transposed.grad_fn

    def test_a_nested_region_is_recorded_like_the_rest(self):
        region = torch.compiler.nested_compile_region(layer)
        assert_native(compare(with_gradients((8, 8), (8, 8)), lambda x, w: region(region(x, w), w)))

    def test_a_gradient_penalty_runs_eagerly(self):
        def run(function, call):
            x, w = torch.randn(3, 8, requires_grad=True), torch.randn(5, 8, requires_grad=True)
            loss = function(x, w).square().sum() + function(x.exp().detach().requires_grad_(), w).square().sum()
            (dx,) = torch.autograd.grad(loss, x, create_graph=True)
            return torch.autograd.grad(loss + dx.square().sum(), w)

        assert "differentiated again" in str(compare(run, layer))

    def test_a_late_wish_for_second_derivatives_is_an_error_once(self):
        compiled = torch.compile(layer)
        assert_native(compare(with_gradients((3, 8), (5, 8)), layer, compiled))
        x, w = torch.randn(3, 8, requires_grad=True), torch.randn(5, 8, requires_grad=True)
        with pytest.raises(RuntimeError, match="create_graph"):
            torch.autograd.grad(compiled(x, w)[0, 0], x, create_graph=True)
        assert_alike(*[torch.autograd.grad(each(x, w)[0, 0], x, create_graph=True) for each in (compiled, layer)])


def test_outside_the_block_the_backend_says_to_enter_it_and_others_are_untouched():
    code = """
import pytest, torch
x, runs = torch.ones(3), []
def function(x):
    return x.exp()
with pytest.raises(RuntimeError, match="enter that block"):
    torch.compile(function, backend="pkc")(x)

import pkc.torch
other = torch.compile(function, backend=lambda module, inputs: lambda x: runs.append(1) or module(x))
other(x)
for _ in range(2):
    with pkc.torch.reproducible(), torch.compiler.set_stance("default"):
        report = pkc.torch.explain(other, x)
    with pkc.torch.reproducible(), torch.compiler.set_stance("eager_on_recompile"):
        other(x)
assert report.programs == 1 and runs == [1]
assert "no graph ran" in str(pkc.torch.explain(other, x)) and runs == [1, 1]

# Tracing in the block must leave nothing behind that a later compiler would use.
layer = torch.nn.Linear(3, 3)
def copying(x):
    return layer(torch.empty(3).copy_(x))
with pkc.torch.reproducible():
    torch.compile(copying)(x)
torch.compile(copying, backend="aot_eager")(x).sum().backward()
assert layer.bias.grad.tolist() == [1, 1, 1]
"""
    subprocess.run([sys.executable, "-c", code], check=True)
