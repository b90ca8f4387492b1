"""The hashes of results that format version 2 gave inside the block, where other kernels have since taken over."""

import json

import torch
import torch.nn.functional as F
from accuracy import with_gradients
from families import TYPES, hash_of

import pkc.torch as pt


def _lstm(x, *weights):
    state = [x.new_zeros(2, x.shape[1], 5)] * 2
    with torch.backends.mkldnn.flags(enabled=False):
        return torch.lstm(x, state, weights, True, 1, 0.0, True, True, False)


# Each function, and the shapes of its inputs.
CALLS = {
    "convolution": (lambda *arrays: F.conv2d(*arrays, padding=1), (3, 31, 11, 9), (260, 31, 3, 3), (260,)),
    "strided": (lambda *arrays: F.conv3d(*arrays, stride=2, groups=2), (2, 4, 5, 9, 30), (6, 2, 2, 3, 4)),
    "depthwise": (lambda *arrays: F.conv2d(*arrays, padding=3, groups=19), (3, 19, 12, 13), (19, 1, 7, 7), (19,)),
    "pointwise": (F.conv1d, (2, 300, 140), (7, 300, 1), (7,)),
    "frozen": (lambda x, w, b: F.batch_norm(x, b.detach(), w.detach().abs(), w, b), (3, 5, 7, 9), (5,), (5,)),
    "scatter_add": (lambda x, y: x.scatter_add(0, torch.arange(900).view(100, 9) % 7, y), (8, 9), (100, 9)),
    "index_add": (lambda x, y: x.index_add(0, torch.arange(100) % 7, y), (8, 9), (100, 9)),
    "functions": (lambda x: [x.erf(), x.expm1(), x.abs().log2(), x.abs().log10(), x.sinh()], (9999,)),
    "activations": (
        lambda x: [f(x * 3) for f in (F.elu, F.selu, F.relu6, F.leaky_relu, F.hardswish, F.hardsigmoid)],
        (999,),
    ),
    "fills": (lambda x: [torch.rand_like(x), torch.randn_like(x)], (70001,)),
    "lstm": (_lstm, (7, 3, 4), *[(20, 4), (20, 5), (20,), (20,)] * 2),
}


def hashes():
    found = {}
    for name, (function, *shapes) in CALLS.items():
        torch.manual_seed(0)
        inputs = [torch.randn(shape) for shape in shapes]
        for dtype in [*TYPES.values(), torch.float64]:
            results = with_gradients(function, [each.to(dtype) for each in inputs])
            # The second part is what rounding to float32 leaves out.
            found[f"{name} {dtype}"] = hash_of(*results, *[each.double() - each.float() for each in results])
    return found


if __name__ == "__main__":
    with pt.reproducible():
        print(json.dumps(hashes(), indent=1))
