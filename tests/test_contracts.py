import dataclasses

import numpy as np
import pytest
from devices import HOST_CUDA, PLACES

from pkc import contracts
from pkc.contracts import CONTRACTS, FORMATS, Runner, tester
from pkc.contracts.formats import decode, same_bits
from pkc.contracts.model import Case


def failures(outcomes):
    return [f"{outcome.backend}: {failure.what}" for outcome in outcomes for failure in outcome.failures]


def check_case(op, case, run):
    outcome = tester.Outcome(op, run.format.name, run.backend)
    with np.errstate(all="ignore"):
        tester.compare(outcome, run.results(op, **case.arguments), tester.targets_of(op, case, run.format), "")
    assert not failures([outcome])


@pytest.mark.parametrize("type", FORMATS)
@pytest.mark.parametrize("op", CONTRACTS)
def test_bound_invariants_and_hash(op, type):
    assert CONTRACTS[op].invariants
    places = list(PLACES.values())
    if HOST_CUDA:
        if type in ("float16", "float64"):
            pytest.skip("the stand-in is slow, and the differential test has these types")
        places = [PLACES["sm_90" if type == "float32" else "sm_75"]]
    found = failures(tester.check(op, [Runner(format=FORMATS[type], **place) for place in places]))
    assert not found, found[0]


@pytest.mark.parametrize("type", ["bfloat16", "float16"])
def test_every_16_bit_input(run, type):
    format, bits = FORMATS[type], np.arange(2**16, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        x = decode(contracts.formats.BFloat16Bits(bits) if type == "bfloat16" else bits.view(np.float16))
    narrow, other = dataclasses.replace(run, format=format), np.roll(x, 12345)
    dy = np.resize(format.round([1, -0.3, 1000]), x.size)
    for op, arguments in {
        "sigmoid": {"x": x},
        "silu": {"x": x},
        "sigmoid_backward": {"dy": dy, "x": x},
        "silu_backward": {"dy": dy, "x": x},
        "softcap": {"x": x, "cap": 30.0},
        **{
            op: {"x": x}
            for op in ("gelu", "exp", "log", "tanh", "sin", "cos", "sqrt", "rsqrt", "log1p", "expm1", "erf", "erfinv")
        },
        "bias_add": {"x": x, "bias": other},
        "dropout_train": {"x": x, "mask": np.ones(x.size, bool), "p": 0.1},
    }.items():
        check_case(op, Case(arguments), narrow)
        with np.errstate(all="ignore"):
            assert same_bits(narrow(op, **arguments), format.round(run(op, **arguments))), f"{op} is not rounded once"


@pytest.mark.parametrize("type", ["bfloat16", "float16"])
@pytest.mark.parametrize("op", ["log_softmax", "softmax", "cross_entropy_backward"])
def test_16_bit_rows_are_float32_rounded_once(run, op, type):
    for case in contracts.cases(op, type):
        if case.size < 500:
            with np.errstate(all="ignore"):
                narrow = dataclasses.replace(run, format=FORMATS[type])(op, **case.arguments)
                assert same_bits(narrow, FORMATS[type].round(run(op, **case.arguments)))
