"""The public calls on a QuantizedWeight, as functions of GGUF's bytes, since a contract's arguments are arrays."""

from typing import Any

import pkc


def quantize(x: Any, format: str, *, backend: str = "auto") -> Any:
    return pkc.quantize(x, format, backend=backend).blocks()


def dequantize(blocks: Any, format: str, index: Any = None, *, backend: str = "auto") -> Any:
    return pkc.QuantizedWeight(blocks, format).dequantize(index, backend=backend)


def quantized_linear(
    x: Any,
    blocks: Any,
    format: str,
    bias: Any = None,
    *,
    activations: str = "int8",
    out: Any = None,
    backend: str = "auto",
) -> Any:
    return pkc.linear(x, pkc.QuantizedWeight(blocks, format), bias, activations=activations, out=out, backend=backend)


def quantized_linear_backward(dy: Any, blocks: Any, format: str, *, out: Any = None, backend: str = "auto") -> Any:
    weight = pkc.QuantizedWeight(blocks, format)
    return pkc._kernels._quantized_linear_backward(
        dy, weight._panels, format, weight.shape[0], out=out, backend=backend
    )
