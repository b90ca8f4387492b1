"""Moves arrays to where a backend wants them: a real GPU through PyTorch, or the host stand-in for one."""

import ctypes
import os
from types import SimpleNamespace

import numpy as np

import pkc
from pkc.testing import BFloat16Bits

HOST_CUDA = os.environ.get("PKC_TEST_HOST_CUDA")  # the stand-in's library, set by test_native.py


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule):
    return DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


class Producer:
    """Exports a NumPy array through the oldest DLPack, with any fields of the tensor changed."""

    def __init__(self, array, **fields):
        self.array, self.fields, self.streams = array, fields, []
        if isinstance(array, BFloat16Bits):
            self.array, self.fields["code"] = array.bits, 4

    def __dlpack_device__(self):
        return self.fields.get("device_type", 1), self.fields.get("device_id", 0)

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        for name, value in self.fields.items():
            setattr(tensor_in(capsule), name, value)
        return capsule


class StandInArray(Producer):
    """Host memory that claims to be on a GPU, from a framework that, like JAX, names no stream."""

    STREAM = 0x5EED

    def __init__(self, array, device):
        super().__init__(array, device_type=2, device_id=device)
        self.device = device

    def __array_namespace__(self):
        def empty(shape, dtype, device):
            return StandInArray(np.full(shape, 0x7F, dtype), device)

        return SimpleNamespace(uint8=np.uint8, empty=empty, from_dlpack=self.from_dlpack)

    def from_dlpack(self, exported):
        tensor = tensor_in(capsule := exported.__dlpack__(stream=self.STREAM))
        is_bfloat16 = tensor.code == 4
        tensor.device_type, tensor.device_id, tensor.code = 1, 0, 1 if is_bfloat16 else tensor.code
        array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))).copy()
        return StandInArray(BFloat16Bits(array) if is_bfloat16 else array, self.device)

    def fetch(self):
        return BFloat16Bits(self.array) if self.fields.get("code") == 4 else self.array


def _to_gpu(array):
    """Keeps the strides and the alignment, where PyTorch can hold them."""
    import torch

    if isinstance(array, BFloat16Bits):
        return _to_gpu(array.bits.view(np.int16)).view(torch.bfloat16)
    if array.size == 0 or min(array.strides, default=0) < 0 or not array.flags.aligned:
        return torch.from_numpy(array.copy()).cuda()
    strides, offset = [stride // array.itemsize for stride in array.strides], array.ctypes.data % 16 // array.itemsize
    length = 1 + sum((n - 1) * stride for n, stride in zip(array.shape, strides, strict=True))
    span = np.lib.stride_tricks.as_strided(array, (length,), (array.itemsize,))
    return (
        torch.from_numpy(np.concatenate([np.zeros(offset, array.dtype), span]))
        .cuda()
        .as_strided(array.shape, strides, offset)
    )


def _from_gpu(tensor):
    import torch

    is_bfloat16 = tensor.dtype == torch.bfloat16
    return BFloat16Bits(tensor.view(torch.int16).cpu().numpy().view(np.uint16)) if is_bfloat16 else tensor.cpu().numpy()


def places():
    """By name: the arguments of a Runner, but for its format."""
    if HOST_CUDA:
        pkc._kernels._load_cuda(HOST_CUDA)
        return {
            name: {
                "backend": "cuda",
                "send": lambda array, device=device: StandInArray(array, device),
                "fetch": StandInArray.fetch,
            }
            for device, name in enumerate(["sm_90", "sm_75"])
        }
    found = {backend: {"backend": backend} for backend in pkc.backends()}
    if "cuda" in found:
        found["gpu"] = {"backend": "cuda", "send": _to_gpu, "fetch": _from_gpu}
    return found


PLACES = places()
