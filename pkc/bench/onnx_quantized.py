"""ONNX Runtime's MatMulNBits, with activations of 8 bits. Its weights have 4 or 8 bits, in blocks of 32."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import pkc
from pkc.bench.workloads import Cell, Contender


def _codes_and_scales(blocks: Any, format: str, bits: int) -> tuple[Any, Any]:
    """Q4_0 and Q8_0 carry over exactly. Another format is rounded to the one of them that is nearest in size."""
    own = f"Q{bits}_0"
    if format != own:
        blocks = pkc.quantize(pkc.QuantizedWeight(blocks, format).dequantize(), own).blocks()
    blocks = blocks.reshape(len(blocks), -1, 2 + 4 * bits)
    scales, codes = blocks[..., :2].view(np.float16).astype(np.float32).ravel(), blocks[..., 2:]
    if bits == 8:
        return codes ^ np.uint8(128), scales
    codes = np.concatenate([codes % 16, codes // 16], -1)
    return codes[..., ::2] + 16 * codes[..., 1::2], scales


def product(cell: Cell, x: Any, blocks: Any, copies: int) -> Contender:
    """One graph of all the products. Its optimiser is off, since it would merge them."""
    (rows, inputs, outputs), format = cell.shape, cell.workload.format
    bits = 4 if blocks.shape[1] * 8 < 5 * inputs else 8
    arrays = dict(zip(("codes", "scales"), _codes_and_scales(blocks, format, bits), strict=True))
    options: dict[str, Any] = {
        "domain": "com.microsoft",
        "K": inputs,
        "N": outputs,
        "bits": bits,
        "block_size": 32,
        "accuracy_level": 4,
    }
    nodes = [
        helper.make_node("MatMulNBits", ["x", f"codes{i}", f"scales{i}"], [f"y{i}"], **options) for i in range(copies)
    ]
    # The copies differ, or it would keep one of them for all.
    constants = [
        numpy_helper.from_array(np.roll(each, i, 0), f"{name}{i}")
        for i in range(copies)
        for name, each in arrays.items()
    ]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, (rows, width))]
        for name, width in (("x", inputs), ("y0", outputs))
    ]
    sets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph(nodes, "products", ends[0], ends[1], constants), opset_imports=sets, ir_version=10
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = cell.threads, 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry(
        "session.force_spinning_stop", "1"
    )  # or its threads would slow the next contender
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    out, binding = np.empty((rows, outputs), np.float32), session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y0", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    names = {"session": session, "binding": binding, "out": out}
    return Contender("session.run_with_iobinding(binding) or out", names, f"MatMulNBits of {bits} bits")
