"""Each call gives the right result, or a clear error with nothing written."""

import contextlib
import gc
import inspect
import os
import re
import resource
import sys
import tracemalloc

import numpy as np
import pytest
from calls import arguments_for, as_list, data_name, each_array, fingerprint, parameters
from draws import TIMES
from producers import Producer

import pkc
from pkc.contracts import CONTRACTS, FORMATS, QUANTIZED, function_of

X = np.zeros((2, 3), np.float32)
LABELS = np.zeros(2, int)
REFUSALS = (TypeError, ValueError, IndexError)


class Raising:
    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **_):
        raise BufferError("not today")


class NoCapsule:
    def __dlpack__(self, **_):
        return 7


def read_only(array):
    array.flags.writeable = False
    return array


def loss(**options):
    return pkc.cross_entropy_with_grad(X, LABELS, **options)


REFUSED = [
    *((ValueError, "p", lambda out, p=p: pkc.dropout(X, p, 0, out=out)) for p in (1, -0.1, np.nan)),
    (TypeError, "p", lambda out: pkc.dropout(X, "0.1", 0, out=out)),
    *(
        (ValueError, "seed", lambda out, s=s: pkc.dropout(X, 0.1, s, out=out))
        for s in (-1, 2**64, np.int64(-1), LABELS)
    ),
    *(
        (TypeError, "seed", lambda out, s=s: pkc.dropout(X, 0.1, s, out=out))
        for s in (1.0, None, np.zeros(1, np.int32))
    ),
    (ValueError, "offset", lambda out: pkc.dropout(X, 0.1, 0, offset=-1, out=out)),
    (ValueError, "mask", lambda out: pkc.dropout_train(X, X.T, 0.1, out=out)),
    (ValueError, "bias", lambda out: pkc.bias_add(X, X[None], out=out)),
    (ValueError, "x", lambda out: pkc.bias_add(1.0, [1.0])),
    (TypeError, "x", lambda out: pkc.bias_add_inplace([1.0], [1.0])),
    (TypeError, "x", lambda out: pkc.bias_add_inplace(LABELS, [1, 1])),
    *(
        (TypeError, "x", lambda out, x=x: pkc.sigmoid(x, out=out))
        for x in (X + 1j, X.astype(object), "text", None, Raising())
    ),
    (ValueError, "x", lambda out: pkc.sigmoid([[1], [1, 2]])),
    (ValueError, "x", lambda out: pkc.sigmoid(Producer(X, device_type=10))),
    (ValueError, "x", lambda out: pkc.log_softmax(X[:, :0])),
    *((ValueError, "axis", lambda out, a=a: pkc.log_softmax(X, a, out=out)) for a in (2, (0, 2), (1, -1))),
    (ValueError, "softcap", lambda out: pkc.token_logprobs(X, LABELS, softcap=0)),
    (IndexError, "index", lambda out: pkc.token_logprobs(X, [0, -100], ignore_index=0)),
    (ValueError, "dy", lambda out: pkc.entropy_backward(X, X, out=out)),
    (TypeError, "dtype", lambda out: pkc.softmax(X, dtype=int, out=out)),
    (
        ValueError,
        "backend.*'scalar', 'avx2', 'avx512', 'neon', 'cuda'",
        lambda out: pkc.sigmoid(X, out=out, backend="gpu"),
    ),
    (ValueError, "backend.*GPU 0", lambda out: pkc.sigmoid(Producer(X, device_type=2), backend="scalar")),
    (ValueError, "bias is on GPU", lambda out: pkc.bias_add(X, Producer(X[0], device_type=2), out=out)),
    (ValueError, "out", lambda out: pkc.sigmoid(X, out=read_only(out.view()))),
    (ValueError, "out", lambda out: pkc.sigmoid(X, out=np.lib.stride_tricks.as_strided(out, X.shape, (0, 4)))),
    (ValueError, "out", lambda out: pkc.sigmoid(X, out=np.lib.stride_tricks.as_strided(out, X.shape, (4, 4)))),
    (ValueError, "out", lambda out: pkc.sigmoid(X, out=out[0])),
    (TypeError, "out", lambda out: pkc.sigmoid(X, out=out.view(np.int32))),
    (TypeError, "out", lambda out: pkc.sigmoid(X, out=out.tolist())),
    (IndexError, "targets", lambda out: pkc.cross_entropy_with_grad(X, [0, 3], out=out)),
    (IndexError, "targets", lambda out: pkc.cross_entropy(np.zeros((200, 3)), [0] * 70 + [3] + [0] * 129)),
    (TypeError, "targets", lambda out: pkc.cross_entropy_with_grad(X, [0.0, 1.0], out=out)),
    (ValueError, "targets", lambda out: pkc.cross_entropy_with_grad(X, X.astype(int), out=out)),
    (ValueError, "dloss", lambda out: pkc.cross_entropy_backward(X[0], X, LABELS, out=out)),
    (ValueError, "reduction", lambda out: loss(reduction="max", out=out)),
    (ValueError, "weight", lambda out: loss(weight=[1, 1], out=out)),
    *((ValueError, "z_loss", lambda out, z=z: loss(z_loss=z, out=out)) for z in (np.inf, np.nan, 1e39, -1e39)),
    *(
        (ValueError, "denominator", lambda out, d=d: loss(denominator=d, out=out))
        for d in ([1, 2], np.nan, -np.inf, np.float32([np.nan]))
    ),
    (ValueError, "denominator", lambda out: pkc.loss_shard(X, LABELS, 0, 3, denominator=np.nan)),
    (TypeError, "index must hold integers", lambda out: pkc.token_logprobs(X, None)),
    (TypeError, "index must hold integers", lambda out: pkc.token_logprobs(X, "ab")),
    *((ValueError, "label_smoothing", lambda out, s=s: loss(label_smoothing=s, out=out)) for s in (-0.1, 1.1, np.nan)),
    *((ValueError, "softcap", lambda out, c=c: loss(softcap=c, out=out)) for c in (0, -1, np.inf, np.nan, 1e-60, 1e39)),
    *(
        (ValueError, "temperature", lambda out, t=t: pkc.token_logprobs(X, LABELS, temperature=t))
        for t in (0, -1, np.inf, np.nan, [1, 0], [1, 1, 1], np.array([np.nan, 1]))
    ),
    (IndexError, "index", lambda out: pkc.token_logprobs(X, [[0, 1], [2, -1]])),
    (ValueError, "weight", lambda out: pkc.layer_norm(X, [1, 1], out=out)),
    (ValueError, "bias", lambda out: pkc.layer_norm(X, None, X, out=out)),
    (ValueError, "eps", lambda out: pkc.layer_norm_backward(X, X, eps=-1e-9, out=out)),
    (ValueError, "approximate", lambda out: pkc.gelu(X, "erf", out=out)),
    (ValueError, "y", lambda out: pkc.pow(X, X.T, out=out)),
    *((ValueError, "axis", lambda out, a=a: pkc.sum(X, a)) for a in (2, (0, -2))),
    (ValueError, "target_logits", lambda out: pkc.kl_div_backward(1, X, X[0], out=out)),
    *((ValueError, "temperature", lambda out, t=t: pkc.kl_div(X, X, temperature=t)) for t in (0, 1e-40)),
    *((IndexError, "index", lambda out, i=i: pkc.embedding_backward(X, [0, i], 4)) for i in (4, -1)),
    (IndexError, "padding_index", lambda out: pkc.embedding_backward(X, LABELS, 4, padding_index=4)),
    *((ValueError, "top_p", lambda out, p=p: pkc.sample(X, 0, top_p=p)) for p in (-1e-300, 1.01, np.nan)),
    (ValueError, "top_k", lambda out: pkc.sample(X, 0, top_k=0)),
    (ValueError, "min_p", lambda out: pkc.sample(X, 0, min_p=2)),
    (ValueError, "temperature", lambda out: pkc.sample(X, 0, temperature=-1)),
    *((ValueError, "seed", lambda out, s=s: pkc.sample(X, s)) for s in (-1, [1, 2, 3], [1, 2**64])),
    (ValueError, "n", lambda out: pkc.set_num_threads(0)),
    (ValueError, "op", lambda out: pkc.ptx("no_such_op")),
]


@pytest.mark.parametrize(("error", "name", "call"), REFUSED)
def test_refused_with_nothing_written(error, name, call):
    out = np.full(X.shape, 7, np.float32)
    with pytest.raises(error, match=rf"^{name}(?!\w)"):
        call(out)
    assert (out == 7).all()


def test_a_missing_backend_says_why():
    missing = pkc._kernels._describe()["missing"]
    assert sorted([*missing, *pkc.backends()]) == ["avx2", "avx512", "cuda", "neon", "scalar"]
    for backend, why in missing.items():
        with pytest.raises(RuntimeError, match=rf"{backend}.*{re.escape(why)}") as raised:
            pkc.sigmoid(X, backend=backend)
        assert raised.type is pkc.BackendUnavailableError
        assert re.search("lacks|x86-64|aarch64|without CUDA|driver|GPU", why)


def test_names_take_any_letter_case():
    assert pkc.cross_entropy(X, LABELS, reduction="SUM", backend="Scalar") == pkc.cross_entropy(
        X, LABELS, reduction="sum"
    )


def oddities(value, random):
    """Values that are wrong for most arguments, and variations on the right one."""
    ones = np.ones((3, 4), np.float32)
    odd = [
        None,
        "text",
        b"12",
        -1,
        0,
        3,
        2**70,
        0.5,
        np.nan,
        1j,
        True,
        [],
        [[1], [1, 2]],
        {},
        object(),
        ones,
        ones[:0],
        ones[0],
        ones[:, 0],
    ]
    odd += [
        ones[None],
        ones.astype(complex),
        ones.astype("M8[s]"),
        np.array(2),
        Raising(),
        NoCapsule(),
        range(4),
        ones.astype(np.longdouble),
    ]
    odd += [
        Producer(ones, **fields)
        for fields in ({"code": 5}, {"bits": 24}, {"lanes": 2}, {"device_type": 4}, {"ndim": -1}, {"data": 0})
    ]
    if isinstance(value, np.ndarray) and value.ndim:
        odd += [
            value.T,
            value[::-1],
            value[1:],
            value.ravel(),
            value[..., None],
            value.astype(int) + 99,
            Producer(value),
            value.tolist(),
        ] * 2
        odd += [
            np.broadcast_to(value[:1], value.shape),
            value.astype(value.dtype.newbyteorder()),
            value.astype(bool),
        ] * 2
    return odd[random.integers(len(odd))]


def cleaned(value):
    value = value.array if isinstance(value, Producer) else value
    return value.astype(value.dtype.newbyteorder("="), order="C") if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("op", [op for op in CONTRACTS if op not in QUANTIZED])  # whose arguments have other names
def test_any_argument_made_odd(op):
    random, function, accepted = np.random.default_rng(0), function_of(op), 0
    draws = round(1200 * TIMES)
    for _ in range(draws):
        arguments = arguments_for(op, (3, 4), FORMATS["float32"], random)
        arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
        if "out" in parameters(op):
            arguments["out"] = [None, np.zeros((3, 4), np.float32), arrays[random.integers(len(arrays))]][
                random.integers(3)
            ]
        # pkc's own layers pass this number, and Cython's message for a wrong one does not name it.
        name = str(random.choice([each for each in parameters(op) if (op, each) != ("_fused_arithmetic", "number")]))
        arguments[name] = oddities(arguments.get(name), random)
        arrays += [value for value in arguments.values() if isinstance(value, np.ndarray)]
        before, copies = (
            [array.tobytes() for array in arrays],
            {key: cleaned(value) for key, value in arguments.items() if key != "out"},
        )
        try:
            results = [cleaned(result) for result in as_list(function(**arguments))]
        except REFUSALS as error:
            assert re.split(r"\W", str(error))[0] in parameters(op), str(error)
            assert [array.tobytes() for array in arrays] == before
        else:
            accepted += 1
            assert fingerprint(results) == fingerprint(as_list(function(**copies))), name
    assert draws / 40 < accepted < draws * 11 / 12


def test_any_argument_of_the_other_functions_made_odd():
    random, shard = np.random.default_rng(0), pkc.loss_shard(X, X, 0, 3)
    leaders = pkc.shard_leaders(shard)
    peaks = pkc.shard_peaks(shard, leaders)
    sums = pkc.shard_sums(shard, leaders, peaks)
    for function, arguments in {
        pkc.loss_shard: (X, LABELS, 0, 3),
        pkc.logprob_shard: (X, LABELS, 0, 3),
        pkc.shard_leaders: (shard,),
        pkc.merge_leaders: ([leaders, leaders],),
        pkc.shard_peaks: (shard, leaders),
        pkc.shard_sums: (shard, leaders, peaks),
        pkc.shard_finish: (shard, leaders, sums, peaks),
        pkc.shard_backward: (1.0, shard, leaders, sums, peaks),
        pkc.testing.ulp_distance: (X, X),
        pkc.ptx: ("none",),
    }.items():
        names, refused = list(inspect.signature(function).parameters), set()
        for _ in range(300):
            odd, position = list(arguments), random.integers(len(arguments))
            odd[position] = oddities(odd[position], random)
            try:
                function(*odd)
            except REFUSALS as error:
                # Where two arguments do not fit each other, the message may begin with either.
                assert re.split(r"\W", str(error))[0] in names, str(error)
                if re.search(rf"\b{names[position]}\b", str(error)):
                    refused.add(names[position])
        assert refused == set(names[: len(arguments)])


@pytest.mark.needs_all_draws
def test_a_million_calls_leak_nothing():
    import torch

    random, calls = np.random.default_rng(0), []
    for op in CONTRACTS:
        arguments = arguments_for(op, (1, 1, 2, 1, 3), FORMATS["float32"], random)
        calls += [(op, arguments), (op, each_array(arguments, torch.from_numpy)), (op, arguments | {"backend": "none"})]
        calls += [(op, arguments | {data_name(arguments): arguments[data_name(arguments)][..., 1:]})] * 2
        calls += [
            (op, arguments | {list(arguments)[-1]: Raising()}),
            (op, arguments | {"out": arguments[data_name(arguments)]}),
        ]
    calls += [("sigmoid", {"x": Producer(X)}), ("sigmoid", {"x": Producer(X, code=5)})]
    watched = [
        np.dtype("float32"),
        np.dtype("float64"),
        X,
        *(value for _, arguments in calls for value in arguments.values() if hasattr(value, "shape")),
    ]

    def repeat(count):
        for _ in range(count // len(calls) + 1):
            for op, arguments in calls:
                with contextlib.suppress(*REFUSALS):
                    function_of(op)(**arguments)
            for _, arguments in calls[-2:]:
                arguments["x"].streams.clear()
        gc.collect()
        return (
            [sys.getrefcount(value) for value in watched],
            sys.getallocatedblocks(),
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )

    references, blocks, kilobytes = repeat(50_000)
    after = repeat(round(1_000_000 * TIMES))
    assert after[0] == references
    assert after[1] - blocks < 1000 * TIMES
    assert after[2] - kilobytes < 4096 * TIMES or "asan" in os.environ.get("LD_PRELOAD", "")  # which holds memory back
    tracemalloc.start()
    repeat(20_000)
    assert tracemalloc.get_traced_memory()[0] < 50_000
    tracemalloc.stop()
