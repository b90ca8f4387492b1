"""pkc.jax has the bits of the plain functions, and its gradients those of pkc.torch."""

import inspect
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from calls import arguments_for, as_list, data_name, fingerprint, is_array
from draws import some_of
from jax import random as keys
from jax.experimental import sparse
from processes import python

import pkc
import pkc.jax as pj
import pkc.special
import pkc.torch as pt
from pkc.contracts import CONTRACTS, FORMATS, PRIVATE, QUANTIZED

OPS = [op for op in CONTRACTS if hasattr(pj, op)]
X = np.random.default_rng(0).standard_normal((4, 6), np.float32)
LABELS = np.array([1, -100, 5, 1])


def drawn(op, number, type="float32"):
    """A call's arrays, and its other arguments."""
    random = np.random.default_rng([number, *op.encode()])
    shape = tuple(map(int, random.integers(1, [4, 6, 90][number % 3 :])))
    arguments = arguments_for(op, shape, FORMATS[type], random, options=number > 0)
    arguments = {
        name: value.bits.view(ml_dtypes.bfloat16) if hasattr(value, "bits") else value
        for name, value in arguments.items()
    }
    if arguments.get("dtype") == "float64" and type != "float64":
        del arguments["dtype"]
    arrays = {name: value for name, value in arguments.items() if is_array(value)}
    return arrays, {name: value for name, value in arguments.items() if name not in arrays}


def assert_same_bits(found, expected):
    found, expected = ([np.asarray(each) for each in as_list(results)] for results in (found, expected))
    assert fingerprint(
        [a.astype(b.dtype) if a.dtype.kind == "i" else a for a, b in zip(found, expected, strict=True)]
    ) == fingerprint(expected)


def test_every_forward_op_is_there_with_its_signature():
    assert {op for op in CONTRACTS if not op.endswith(("_backward", "_inplace"))} <= {*OPS, *PRIVATE, *QUANTIZED}
    for op in OPS:
        names = [
            name
            for name in inspect.signature(getattr(pkc, op)).parameters
            if name not in ("out", "backend", "_statistics")
        ]
        assert list(inspect.signature(getattr(pj, op)).parameters) == names


@pytest.mark.parametrize("op", OPS)
def test_a_jitted_call_has_the_bits_of_numpys(op):
    for number, type in enumerate(["float32", "float32", list(FORMATS)[1 + OPS.index(op) % 3]]):
        arrays, options = drawn(op, number, type)
        with jax.enable_x64(type == "float64"):
            found = jax.jit(lambda arrays, options=options: getattr(pj, op)(**arrays, **options))(arrays)
        assert_same_bits(found, getattr(pkc, op)(**{name: each.copy() for name, each in arrays.items()}, **options))


@pytest.mark.parametrize("op", some_of(OPS))
def test_vmap_gives_each_samples_own_bits_and_gradients(op):
    for number in (0, 1):
        arrays, options = drawn(op, number + 3 * number)
        varied = list(arrays) if number else [data_name(arrays)]
        batch = {name: np.stack([arrays[name], np.flip(arrays[name])], -1) for name in varied}

        def results(own, arrays=arrays, options=options):
            floats = {name: each for name, each in (arrays | own).items() if each.dtype == np.float32}

            def function(floats):
                return as_list(getattr(pj, op)(**(arrays | own | floats), **options))[0]

            if op in ("sample", "adamw", "embedding_backward"):
                return (function(floats),)
            y, pull_back = jax.vjp(function, floats)
            return y, pull_back(y)[0][data_name(arrays)]

        together = jax.jit(jax.vmap(results, -1))(batch)
        alone = jax.jit(results)({name: each[..., 1] for name, each in batch.items()})
        assert_same_bits(tuple(each[1] for each in together), alone)


def attention(p, q, k, bias):
    arrays = q.reshape(1, 4, 2, 3), k.reshape(1, 2, 6, 3), k.reshape(1, 2, 6, 3) * 2, bias
    return pj.attention(*arrays) if p is pj else pt.scaled_dot_product_attention(*arrays, enable_gqa=True)


def selective_scan(p, x, m, a):
    b, c = m[:2].reshape(1, 2, 2, 3), m[2:4].reshape(1, 2, 2, 3)
    return p.selective_scan(x.reshape(1, 2, 4, 3), m[None, 4:, :4], a, b, c)[0]


def delta_rules_state(p, x, m, state):
    q, k = m[:2].reshape(1, 2, 2, 3), m[2:4].reshape(1, 2, 2, 3)
    g, beta = m[4].reshape(1, 2, 3)[..., :2], m[5].reshape(1, 2, 3)[..., :2]
    return p.gated_delta_rule(q, k, x.reshape(1, 2, 2, 6), g, beta, state.reshape(1, 2, 3, 6))[1]


def labels(p):
    return LABELS if p is pj else torch.from_numpy(LABELS)


SHAPES = {"x": (4, 6), "v": (6,), "m": (6, 6), "r": (4,), "s": ()}
# Each takes pkc.jax or pkc.torch, and a letter of SHAPES for each float input. A capital's gradient has no kernel.
GRADIENTS = {
    **{op: ("x", lambda p, x, op=op: getattr(p, op)(x)) for op in ("sigmoid", "silu", "gelu", "exp", "tanh", "sin")},
    **{
        op: ("x", lambda p, x, op=op: getattr(p, op)(abs(x)))
        for op in ("log", "sqrt", "rsqrt", "cos", "log1p", "expm1", "dropout_eval")
    },
    **{
        op: ("x", lambda p, x, op=op: getattr(p, op)(x, 0)) for op in ("softmax", "log_softmax", "logsumexp", "entropy")
    },
    **{
        op: ("xv", lambda p, x, v, op=op: getattr(p, op)(x, v))
        for op in ("silu_mul", "gelu_mul", "bias_add", "bias_silu")
    },
    **{op: ("x", lambda p, x, op=op: getattr(p, op)(x)) for op in ("sum", "mean", "norm")},
    "mean along an axis": ("x", lambda p, x: p.mean(x, 1)),
    "error functions": ("x", lambda p, x: p.erfinv(p.erf(x))),
    "softcap": ("x", lambda p, x: p.softcap(x, 1.5)),
    "pow": ("xv", lambda p, x, v: p.pow(abs(x), v)),
    "dropout": ("x", lambda p, x: p.dropout(x, 0.3, seed=5)),
    "dropout_train": ("xx", lambda p, x, mask: p.dropout_train(x, mask, 0.3)),
    "bias_dropout_add": ("xvx", lambda p, *arrays: p.bias_dropout_add(*arrays, 0.3, 5)),
    "layer_norm": ("xvv", lambda p, x, *others: p.layer_norm(x, *[[6]] * (p is pt), *others)),
    "rms_norm": ("xv", lambda p, x, weight: p.rms_norm(x, *[[6]] * (p is pt), weight, eps=0.1)),
    "convolution": (
        "xmv",
        lambda p, x, m, v: p.convolution(x.reshape(1, 4, 6), m.reshape(6, 2, 3), v, stride=2, groups=2),
    ),
    "pooling": ("x", lambda p, x: p.avg_pool(p.max_pool(x.reshape(1, 1, 4, 6), 2, stride=1), 2, padding=1)),
    "batch_norm": ("xvv", lambda p, *arrays: p.batch_norm(*arrays)),
    "given statistics": ("xvvvv", lambda p, *arrays: p.batch_norm(*arrays[:4], abs(arrays[4]))),
    "group_norm": ("xvv", lambda p, *arrays: p.group_norm(*arrays, groups=2)),
    "linear": ("xmv", lambda p, *arrays: p.linear(*arrays)),
    "matmul": ("xm", lambda p, x, m: p.matmul(x.reshape(2, 1, 4, 3), m.reshape(3, 3, 4))),
    "matmul of a vector": ("vm", lambda p, v, m: p.matmul(p.matmul(v, m), v)),
    "attention": ("xmV", attention),
    "selective_scan": ("xmr", selective_scan),
    "the delta rule's state": ("xmm", delta_rules_state),
    "kl_div": ("xX", lambda p, x, target: p.kl_div(x, target, temperature=1.3)),
    "loss": ("x", lambda p, x: p.cross_entropy(x, labels(p), label_smoothing=0.1, softcap=3.0)),
    "weighted loss": ("xV", lambda p, x, w: p.cross_entropy(x, labels(p), weight=abs(w), z_loss=0.1)),
    "soft loss": ("xXS", lambda p, x, t, d: p.cross_entropy_with_grad(x, t, denominator=d, label_smoothing=0.1)[0]),
    "logprobs": ("x", lambda p, x: p.token_logprobs(x, labels(p), softcap=2.0)),
    "its entropy": ("xR", lambda p, x, t: p.token_logprobs(x, labels(p), temperature=abs(t), return_entropy=True)[1]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient_has_the_bits_of_pytorchs(name):
    (letters, function), random = GRADIENTS[name], np.random.default_rng(0)
    arrays = [np.asarray(random.standard_normal(SHAPES[letter.lower()]), np.float32) for letter in letters]
    tensors = [torch.from_numpy(each).requires_grad_() for each in arrays]
    y = function(pt, *tensors)
    dy = np.asarray(random.standard_normal(y.shape), np.float32)
    found = jax.jit(lambda dy, *arrays: jax.vjp(lambda *each: function(pj, *each), *arrays)[1](dy))(dy, *arrays)
    for letter, ours, theirs in zip(letters, found, torch.autograd.grad(y, tensors, torch.from_numpy(dy)), strict=True):
        np.testing.assert_allclose(ours, theirs, **{"rtol": 1e-4, "atol": 1e-5} if letter.isupper() else {"rtol": 0})


@pytest.mark.parametrize("scale", [1.0, 0.3])
def test_a_scaled_loss_has_the_bits_of_the_backward_op(scale):
    def loss(x, scale):
        return pj.cross_entropy(x, LABELS) * scale

    expected = pkc.cross_entropy_backward(np.float32(scale), X, LABELS)
    for gradient in (jax.grad(loss), jax.jit(jax.grad(loss)), jax.jit(jax.grad(loss), static_argnums=1)):
        assert_same_bits(gradient(X, scale), expected)
    assert_same_bits(jax.vmap(jax.grad(loss), (None, 0))(X, jnp.array([1, scale]))[1], expected)


def test_no_python_runs_in_a_compiled_call():
    text = jax.jit(jax.grad(lambda x: pj.cross_entropy(pj.dropout(x, 0.1, 3), LABELS))).lower(X).as_text()
    assert "custom_call @pkc" in text.replace('"', "")
    assert "callback" not in text


def test_a_call_always_lowers_to_the_same_text():
    """JAX's cache of compiled programs depends on that."""
    texts = set()
    for _ in range(2):
        jax.clear_caches()
        texts.add(jax.jit(lambda x: (pj.sample(pj.pow(x, 2), 1), jax.grad(pj.norm)(x))).lower(X).as_text())
    assert len(texts) == 1


@pytest.mark.parametrize(
    "seed", [7, np.int8(7), np.uint64([7]), jnp.int32(7), keys.key(7), keys.PRNGKey(7)], ids=lambda seed: str(seed)[:24]
)
def test_any_kind_of_seed_may_be_traced(seed):
    assert_same_bits(pj.dropout(X, 0.5, seed), pkc.dropout(X, 0.5, 7))
    assert_same_bits(jax.jit(lambda seed: pj.dropout(X, 0.5, seed))(seed), pkc.dropout(X, 0.5, 7))


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_split_keys_draw_their_own_masks_and_tokens(kind):
    many, ones = keys.split(keys.key(0, impl=kind), 4), np.ones(99, np.float32)
    assert len(np.unique(jax.vmap(lambda key: pj.dropout(ones, 0.5, key))(many), axis=0)) == 4
    assert_same_bits(pj.sample(X, many), np.array([pj.sample(row, key) for row, key in zip(X, many, strict=True)]))


@pytest.mark.parametrize("shape", [(3, 1), (1, 3), (3, 1, 1), (1, 3, 1)], ids=str)
def test_a_temperature_may_be_shared_along_an_axis_of_the_rows(shape):
    random = np.random.default_rng(0)
    logits, index = random.standard_normal((3, 3, 7), np.float32), random.integers(7, size=(3, 3))
    shared = np.float32([0.5, 1, 3]).reshape(shape)
    expected = pkc.token_logprobs(logits, index, temperature=np.broadcast_to(shared.reshape(shape[:2]), (3, 3)).copy())
    assert_same_bits(pkc.token_logprobs(logits, index, temperature=shared), expected)
    y, pull_back = jax.vjp(lambda each: pj.token_logprobs(logits, index, temperature=each), shared)
    assert_same_bits(y, expected)

    tensor, arrays = torch.tensor(shared, requires_grad=True), (torch.tensor(logits), torch.tensor(index))
    plain = (arrays[0] / tensor.view(*shape[:2], 1)).log_softmax(-1).gather(-1, arrays[1][..., None])
    (gradient,) = torch.autograd.grad(plain.sum(), tensor)
    np.testing.assert_allclose(pull_back(jnp.ones((3, 3)))[0], gradient, rtol=1e-4)
    for y in (
        pt.token_logprobs(*arrays, temperature=tensor),
        pt.linear_token_logprobs(arrays[0], torch.eye(7), arrays[1], temperature=tensor, chunk_size=2),
    ):
        assert_same_bits(y.detach().numpy(), expected)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), tensor)[0], gradient)

    for module, given in ((pkc, (logits, index)), (pj, (logits, index)), (pt, arrays)):
        with pytest.raises(ValueError, match=r"^temperature must"):
            module.token_logprobs(*given, temperature=shared.ravel())  # which could be for either axis


def test_a_scan_samples_and_trains_at_a_traced_step():
    def step(state, number):
        state = pj.adamw(state[0], X, *state[1:], number, lr=1 / 2.0**number)
        return state, pj.sample(state[0], jnp.arange(4) - 1, offset=number)

    start = X, X * 0, X * 0
    state, tokens = jax.lax.scan(step, start, jnp.arange(1, 4))
    expected = tuple(each.copy() for each in start)
    for number in (1, 2, 3):
        pkc.adamw(expected[0], X, *expected[1:], number, lr=2.0**-number)
        assert_same_bits(tokens[number - 1], pkc.sample(expected[0], np.arange(4) - 1, offset=number))
    assert_same_bits(state, expected)


@pytest.mark.needs_all_draws
def test_a_mesh_of_devices_changes_no_gradient():
    code = """
import jax, jax.numpy as jnp, numpy as np, pkc.jax as pj
from jax.sharding import AxisType, PartitionSpec as P
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
random, labels = np.random.default_rng(0), jnp.arange(4)
w, x = random.standard_normal((5, 6), np.float32), random.standard_normal((4, 6), np.float32)

def loss(w, x, labels):
    hidden = pj.tanh(pj.rms_norm(pj.bias_add(x, w[0]), w[1]))
    return pj.cross_entropy(pj.linear(hidden, w), labels, reduction="sum") + pj.norm(pj.matmul(x, w.T), 1).sum()

def check(function, *inputs):
    found = jax.jit(jax.value_and_grad(function, (0, 1)))(w, *inputs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), found, expected)

expected = jax.value_and_grad(loss, (0, 1))(w, x, labels)
per_sample = jax.vmap(jax.grad(lambda w, x, label: pj.cross_entropy(pj.rms_norm(x, w), label)), (None, 0, 0))
of_samples = np.asarray(per_sample(w[0], x, labels))
for kind in (AxisType.Auto, AxisType.Explicit):
    with jax.set_mesh(jax.make_mesh((2,), ("d",), (kind,))):
        inputs = jax.device_put((x, labels), P("d"))
        check(loss, *inputs)
        specs = {"in_specs": (P(), P("d"), P("d")), "out_specs": P()}
        check(jax.shard_map(lambda *each: jax.lax.psum(loss(*each), "d"), **specs), *inputs)
        assert jax.typeof(pj.silu(inputs[0])) == jax.typeof(inputs[0])
        np.testing.assert_array_equal(per_sample(w[0], *inputs), of_samples)
print("agreed")
"""
    assert python(code) == "agreed"


def test_a_top_p_of_0_gives_the_largest_class():
    assert_same_bits(jax.jit(lambda x: pj.sample(x, 5, top_p=0))(X), X.argmax(-1))


def test_values_that_cannot_be_checked_give_nan():
    assert np.isnan(pj.cross_entropy(X, [0, 6, -1, 1], reduction="none")).tolist() == [False, True, True, False]
    assert np.isnan(pj.token_logprobs(X[:2], [0, 1], temperature=[0, 1])).tolist() == [True, False]
    assert np.isnan(pj.embedding_backward(X, [0, 1, 2, 3], 3)).all()
    assert pj.sample(np.full(3, np.nan), 0) == -1


def test_a_numpy_scalar_can_be_compared_with_a_tuple_of_axes():
    # jit compares two constants only when they meet in its cache, which a call cannot arrange.
    assert (pj.registry._as_constant(np.int64(0), "axis") == (0, 1)) is False


def test_ordinary_input_is_read():
    assert_same_bits(pj.softmax(X.astype(">f4").T, np.int64(0)), pkc.softmax(X.T, 0))
    assert_same_bits(pj.softmax([[1, 2], [3, 5]], [0, 1]), pkc.softmax(np.float32([[1, 2], [3, 5]]), None))
    assert jax.grad(lambda x: pj.cross_entropy(x, LABELS, reduction="NONE").sum())(X).any()
    assert jax.grad(lambda x: pj.cross_entropy(x, LABELS[:0]))(X[:0]).shape == (0, 6)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "^x is being traced.*pkc.jax", lambda: jax.jit(pkc.softmax)(X)),
        (TypeError, "^bias is being traced.*pkc.jax", lambda: jax.grad(lambda b: pkc.bias_add(X, b).sum())(X[0])),
        (TypeError, "^p is being traced.*pkc.jax", lambda: jax.vmap(lambda p: pkc.dropout(X, p, 0))(X[0])),
        (TypeError, "^b is being traced.*pkc.jax", lambda: jax.jit(lambda b: pkc.special.logsumexp(X, b=b))(X)),
        (TypeError, "^x is a sparse", lambda: pj.softmax(sparse.BCOO.fromdense(X))),
        (TypeError, "^p must be a constant", lambda: jax.jit(pj.dropout)(X, 0.1, 0)),
        (ValueError, "^p must be in", lambda: pj.dropout(X, 1.5, 0)),
        (ValueError, "^seed must be in", lambda: pj.dropout(X, 0.5, -1)),
        (TypeError, "^seed must hold integers", lambda: pj.dropout(X, 0.5, 0.5)),
        (TypeError, "^seed could be", lambda: pj.sample(X[:2], keys.PRNGKey(0))),
        (ValueError, "^weight must have shape", lambda: pj.linear(X, X.T)),
        (TypeError, "^x must hold", lambda: pj.silu(X + 1j)),
        (
            ValueError,
            "^x must have a known shape",
            lambda: jax.eval_shape(pj.silu, jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), "f4")),
        ),
        (TypeError, "^dtype", lambda: pj.softmax(X, dtype="float64")),
        (NotImplementedError, "no second derivatives", lambda: jax.grad(jax.grad(pj.silu))(1.0)),
        (TypeError, "forward-mode", lambda: jax.jvp(pj.silu, (X,), (X,))),
    ],
)
def test_an_error_says_what_is_wrong(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_the_handlers_structs_lie_as_xlas_do():
    fields = {
        "Frame XLA_FFI_CallFrame": "api:api context:ctx arguments:args results:rets attributes:attrs",
        "Buffers XLA_FFI_Args": "count:size of:args",
        "Buffer XLA_FFI_Buffer": "data:data",
        "Attributes XLA_FFI_Attrs": "of:attrs",
        "Words XLA_FFI_Array": "count:size data:data",
        "Api XLA_FFI_Api": "new_error:XLA_FFI_Error_Create get_stream:XLA_FFI_Stream_Get",
        "NewError XLA_FFI_Error_Create_Args": "message:message code:errc",
        "StreamQuery XLA_FFI_Stream_Get_Args": "context:ctx stream:stream",
        "Extension XLA_FFI_Metadata_Extension": "kind:extension_base.type metadata:metadata",
        "Metadata XLA_FFI_Metadata": "version.minor:api_version.minor_version traits:traits",
    }
    lines = ['#include "call/xla_handler.h"', '#include "xla/ffi/api/c_api.h"']
    for (ours, theirs), pairs in ((structs.split(), pairs.split()) for structs, pairs in fields.items()):
        for own, other in (pair.split(":") for pair in pairs):
            lines.append(f"static_assert(offsetof(pkc::xla::{ours}, {own}) == offsetof({theirs}, {other}));")
    root = Path(__file__).parent.parent
    folders = [f"-I{root / 'src'}", f"-I{root / 'pyx'}", "-isystem", jax.ffi.include_dir()]
    command = ["c++", "-std=c++20", "-fsyntax-only", "-DPKC_TARGET=baseline", *folders, "-xc++", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


# Each of pkc's fields, and the one of XLA's that it stands for.
XLA_FIELDS = {
    ("Version", "Api_Version"): "major=major_version minor=minor_version",
    ("Metadata", "Metadata"): "version=api_version traits=traits",
    ("Extension", "Metadata_Extension"): "kind=extension_base.type metadata=metadata",
    ("Buffer", "Buffer"): "data=data",
    ("Buffers", "Args"): "count=size of=args",
    ("Buffers", "Rets"): "count=size of=rets",
    ("Words", "Array"): "count=size data=data",
    ("Attributes", "Attrs"): "of=attrs",
    ("NewError", "Error_Create_Args"): "message=message code=errc",
    ("StreamQuery", "Stream_Get_Args"): "context=ctx stream=stream",
    ("Api", "Api"): "new_error=XLA_FFI_Error_Create get_stream=XLA_FFI_Stream_Get",
    ("Frame", "CallFrame"): "api=api context=ctx arguments=args results=rets attributes=attrs",
}


@pytest.mark.needs_gcc
def test_the_handlers_structs_lie_as_those_of_xlas_header():
    lines = ['#include "call/xla_handler.h"', '#include "xla/ffi/api/c_api.h"', "using namespace pkc::xla;"]
    for (own, theirs), fields in XLA_FIELDS.items():
        for a, b in (pair.split("=") for pair in fields.split()):
            lines.append(f"static_assert(offsetof({own}, {a}) == offsetof(XLA_FFI_{theirs}, {b}));")
    root = Path(__file__).parents[1]
    folders = [f"-I{each}" for each in (root / "pyx", root / "src", jax.ffi.include_dir())]
    command = ["g++", "-std=c++20", "-fsyntax-only", "-DPKC_TARGET=baseline", *folders, "-xc++", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
