"""Arrays from other libraries."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from calls import UPDATED, arguments_for, as_list, fingerprint, is_array, plain_results
from processes import python
from producers import Producer

import pkc
from pkc.contracts import CONTRACTS, FORMATS, function_of
from pkc.testing import BFloat16Bits, assert_ulp_eq, ulp_distance


def to_numpy(array):
    return array.bits.view(ml_dtypes.bfloat16) if isinstance(array, BFloat16Bits) else array


def to_torch(array):
    return (
        torch.from_numpy(array.bits.view(np.int16)).view(torch.bfloat16)
        if isinstance(array, BFloat16Bits)
        else torch.from_numpy(array)
    )


def back(result):
    type, array = pkc._kernels._to_numpy(result, "result")
    return BFloat16Bits(array) if type == "bfloat16" else array


LIBRARIES = {
    "numpy": (to_numpy, np.ndarray | np.generic),
    "torch": (to_torch, torch.Tensor),
    "jax": (lambda array: jax.device_put(to_numpy(array), jax.devices("cpu")[0]), jax.Array),
    "other": (Producer, np.ndarray | np.generic),
}


@pytest.mark.parametrize("type", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_results_are_of_the_datas_kind(library, type):
    convert, kind = LIBRARIES[library]
    for op in set(CONTRACTS) - set(UPDATED) - ({"sample"} if library == "jax" else set()):  # JAX narrows int64
        clean = arguments_for(op, (3, 2, 21), FORMATS[type], np.random.default_rng(len(op)))
        results = as_list(function_of(op)(**{name: convert(v) if is_array(v) else v for name, v in clean.items()}))
        assert all(isinstance(result, kind) for result in results), op
        assert fingerprint(map(back, results)) == fingerprint(plain_results(op, clean)), op


def test_a_write_into_a_tensor_bumps_its_version():
    leaf = torch.ones(3, requires_grad=True)
    for write in (
        lambda t: pkc.sigmoid(t, out=t),
        lambda t: pkc.bias_add_inplace(t, t),
        lambda t: pkc.silu(np.ones(3, "f"), out=t),
    ):
        saved = leaf.exp()
        write(saved.detach())
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            saved.sum().backward()


def test_a_tensor_that_requires_a_gradient():
    x = torch.zeros(3, requires_grad=True)
    with pytest.raises(TypeError, match=r"x requires a gradient.*pkc\.torch"):
        pkc.sigmoid(x)
    with torch.no_grad():
        assert pkc.sigmoid(x).tolist() == [0.5] * 3
    with torch.inference_mode():
        y = torch.zeros(3)
        assert pkc.sigmoid(y, out=y).tolist() == [0.5] * 3


def test_a_lazily_negated_tensor():
    x = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert x.is_neg()
    assert pkc.dropout_eval(x).tolist() == [-2, 4]
    with pytest.raises(ValueError, match="out"):
        pkc.sigmoid(torch.zeros(2), out=x)


def test_tensors_with_no_plain_memory_are_refused():
    with torch._subclasses.FakeTensorMode():
        fake = torch.zeros(3)
    for x in (fake, torch.zeros(3, device="meta"), torch.eye(3).to_sparse(), torch.zeros(3, dtype=torch.float8_e4m3fn)):
        with pytest.raises((TypeError, ValueError), match=r"^x "):
            pkc.sigmoid(x)
    with pytest.raises(TypeError, match=r"^x "):
        jax.jit(pkc.sigmoid)(jnp.zeros(3))


def test_a_result_keeps_its_datas_memory_order():
    assert pkc.silu(torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last)).is_contiguous(
        memory_format=torch.channels_last
    )
    assert pkc.silu(np.zeros((3, 4)).T).flags.f_contiguous


def test_an_immutable_array_is_no_output():
    out = jnp.zeros(3)
    with pytest.raises(ValueError, match="out must be writable"):
        pkc.sigmoid(np.zeros(3, np.float32), out=out)
    assert not out.any()


def test_a_byte_offset_and_missing_strides():
    x = np.arange(8, dtype=np.float32)
    assert pkc.dropout_eval(Producer(x[:6].reshape(2, 3), byte_offset=8, strides=None)).tolist() == [
        [2, 3, 4],
        [5, 6, 7],
    ]
    assert pkc.sigmoid(Producer(x[:0], data=None)).shape == (0,)


def test_too_large_a_tensor_is_a_memory_error():
    with pytest.raises(MemoryError):
        pkc.sigmoid(torch.zeros(1).expand(2**50))


def test_ulp_distance():
    tiny = np.float32(1e-45)
    assert ulp_distance(
        np.float32([-tiny, 0, np.nan, np.inf]), np.float32([tiny, -0.0, np.nan, 3.4028235e38])
    ).tolist() == [2, 0, 0, 1]
    assert ulp_distance(np.nan, 1.0) == 2**64 - 1
    assert ulp_distance(-np.inf, np.inf) == 2 * 0x7FF << 52
    assert ulp_distance(torch.tensor([1.0]).bfloat16(), np.array([2], ml_dtypes.bfloat16)).tolist() == [128]
    with pytest.raises(AssertionError, match=r"1 of 2 .* 3 ULP, at \(1,\)"):
        assert_ulp_eq(np.float32([0, 0]), np.float32([tiny, 3 * tiny]), 2)
    with pytest.raises(TypeError, match="type of a"):
        ulp_distance(np.float32(1), 1.0)


def test_a_jax_result_is_on_the_datas_device():
    code = """
import jax, pkc
jax.config.update("jax_num_cpu_devices", 2)
second = jax.devices("cpu")[1]
for type in ("float32", "bfloat16"):
    x = jax.numpy.ones((2, 3), type, device=second)
    print(*(y.device == second for y in (pkc.sigmoid(x), *pkc.cross_entropy_with_grad(x, [0, 1]))))
"""
    assert python(code).split() == ["True"] * 6


def with_storage_of(size):
    tensor = torch.ones(1000)[10:]
    tensor.untyped_storage().resize_(size)
    return tensor


HOLLOW = {
    "fake": lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(1000))[10:],
    "meta": lambda: torch.ones(1000, device="meta")[10:],
    "functional": lambda: torch._to_functional_tensor(torch.ones(1000))[10:],
    "freed": lambda: with_storage_of(0),
    "shrunk": lambda: with_storage_of(3996),
}


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("kind", HOLLOW)
def test_a_tensor_without_its_memory_is_refused(kind):
    hollow, whole = HOLLOW[kind](), torch.ones(990)
    for name, arguments in {
        "x": (hollow, whole, whole),
        "bias": (whole, hollow, whole),
        "out": (whole, whole, hollow),
    }.items():
        with pytest.raises(TypeError, match=rf"^{name} "):
            pkc.bias_add(*arguments[:2], out=arguments[2])
    assert (whole == 1).all()
