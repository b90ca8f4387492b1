"""The PTX text of an op's CUDA kernels."""

import os
import re

from pkc import _kernels

_LOSSES = ("IndexLoss", "SmoothedLoss", "SoftLoss", "WeightTotal")
# The ops whose kernels are not simply those of the C++ struct with their name.
_STRUCTS = {
    "bias_add_inplace": ("BiasAdd",),
    "dropout_backward": ("Dropout",),
    "dropout_eval": ("copy_kernel",),
    "cross_entropy": (*_LOSSES, "LossTotal"),
    "cross_entropy_with_grad": (*_LOSSES, "LossTotal"),
    "cross_entropy_backward": _LOSSES,
    "token_logprobs": ("TokenLogprobs", "TokenLogprobsEntropy"),
}
_ENTRY = r"(?ms)^(?:\.visible |\.weak )?\.entry (\w+).*?^\}\n"


def ptx(op: str) -> str:
    """One PTX module with the kernels of an op, for every type. It needs a CUDA build of pkc, but no GPU.

    >>> ".entry" in pkc.ptx("sigmoid")  # doctest: +SKIP
    True
    """
    if not isinstance(op, str):
        raise TypeError(f"op must be a string, got {type(op).__name__}")
    name = op.lower()
    if not callable(getattr(_kernels, name, None)):
        raise ValueError(f"op must be the name of an op, such as 'sigmoid', got {op!r}")
    folder = os.path.join(os.path.dirname(_kernels.__file__), "ptx_modules")
    if not os.path.isdir(folder):
        raise _kernels.BackendUnavailableError("ptx needs a CUDA build, but pkc was built without CUDA")
    mangled = [f"{len(struct)}{struct}" for struct in _STRUCTS.get(name, (name.title().replace("_", ""),))]
    for module in sorted(os.listdir(folder)):
        with open(os.path.join(folder, module), encoding="ascii") as file:
            text = file.read()
        entries = {entry[1]: entry[0] for entry in re.finditer(_ENTRY, text)}
        kept = [symbol for symbol in entries if any(struct in symbol for struct in mangled)]
        if any("column_kernel" in symbol for symbol in kept):
            kept += [symbol for symbol in entries if "strip_kernel" in symbol]
        if kept:
            shared = re.sub(r"(?m)^\s*// \.globl.*\n", "", re.sub(_ENTRY, "", text))
            return shared + "".join(entries[symbol] for symbol in kept)
    raise ValueError(f"op must be the name of an op, such as 'sigmoid', got {op!r}")
