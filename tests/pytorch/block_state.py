"""All that the block changes in PyTorch, to compare before and after it."""

import multiprocessing.spawn
import sys

import torch
import torch._dynamo

import pkc.torch

C = torch._C
X = torch.linspace(0.1, 9, 1003)
OPERATORS = ("mm", "linear", "lgamma", "add.Tensor", "convolution", "copy_", "dropout", "max", "svd")


def state():
    kernels = [C._dispatch_dump_table(f"aten::{name}") for name in OPERATORS]
    flags = torch.are_deterministic_algorithms_enabled(), torch.utils.deterministic.fill_uninitialized_memory
    flags += torch.backends.cuda.flash_sdp_enabled(), torch.backends.cudnn.enabled, torch.backends.opt_einsum.enabled
    fusers = torch.backends.mha.get_fastpath_enabled(), C._jit_texpr_fuser_enabled(), torch._dynamo.eval_frame._stance
    functions = [
        multiprocessing.spawn.get_preparation_data,
        sys.modules["torch.optim.adam"]._multi_tensor_adam,
        torch._dynamo.decorators._set_stance,
        torch.backends.opt_einsum.is_available,
        torch.library.Library.impl,
        torch._register_device_module,
        torch.set_flush_denormal,
        vars(torch.autograd.Function)["apply"],
        vars(C.ScriptFunction)["__call__"],
    ]
    values = X.sqrt().tolist(), X.lgamma().tolist()
    return kernels, flags, fusers, functions, values, pkc.get_num_threads(), pkc.torch.is_reproducible()
