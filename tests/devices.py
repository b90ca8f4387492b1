"""Moves arrays to where a backend wants them: a real GPU through PyTorch, or the host stand-in for one."""

import os
from types import SimpleNamespace

import numpy as np
from producers import Producer, tensor_in

import pkc
from pkc.testing import BFloat16Bits

HOST_CUDA = os.environ.get("PKC_TEST_HOST_CUDA")  # the stand-in's library, set by test_native.py
# "cuda" gives the tests only arrays on the GPU. "cpu" keeps those arrays on the host, to try the tests out.
DEVICE = os.environ.get("PKC_TEST_DEVICE")
CPU_BACKENDS = [backend for backend in pkc.backends() if backend != "cuda"]


class StandInArray(Producer):
    """Host memory that claims to be on a GPU, from a framework that, like JAX, names no stream."""

    def __init__(self, array, device):
        super().__init__(array, device_type=2, device_id=device)
        self.device = device

    def __array_namespace__(self):
        def empty(shape, dtype, device):
            return StandInArray(np.full(shape, 0x7F, dtype), device)

        return SimpleNamespace(uint8=np.uint8, empty=empty, from_dlpack=self.from_dlpack)

    def from_dlpack(self, exported):
        tensor = tensor_in(capsule := exported.__dlpack__(stream=1))
        is_bfloat16 = tensor.code == 4
        tensor.device_type, tensor.device_id, tensor.code = 1, 0, 1 if is_bfloat16 else tensor.code
        array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))).copy()
        return StandInArray(BFloat16Bits(array) if is_bfloat16 else array, self.device)

    def fetch(self):
        return BFloat16Bits(self.array) if self.fields.get("code") == 4 else self.array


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
    found = {} if DEVICE else {backend: {"backend": backend} for backend in pkc.backends()}
    if DEVICE or "cuda" in found:
        from device_arrays import places_on  # which needs PyTorch

        found |= places_on(DEVICE or "cuda")
    return found


PLACES = places()
