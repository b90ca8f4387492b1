"""ONNX Runtime, with its inputs and output bound once."""

from typing import Any

import numpy as np
import onnx
import onnxruntime

from pkc.bench.workloads import Cell, Contender, NotOffered, P

_TYPES = {"float32": "float", "float16": "float16", "float64": "double", "int64": "int64"}


def _declare(name: str, array: Any) -> str:
    return f"{_TYPES[array.dtype.name]}{list(array.shape) if array.ndim else ''} {name}"


def runtime(cell: Cell, arrays: dict[str, Any]) -> Contender:
    graph = cell.formula("onnx")
    if cell.differentiates or cell.type not in _TYPES:
        raise NotOffered
    shape = {"cross_entropy": (), "logsumexp": cell.shape[:1]}.get(cell.op, cell.shape)
    out = np.ndarray(shape, cell.type, arrays["out"])
    arrays = {name: array for name, array in arrays.items() if name != "out"}
    inputs = ", ".join(_declare(name, array) for name, array in arrays.items())
    header = '<ir_version: 9, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(f"{header} graph ({inputs}) => ({_declare('y', out)}) {{ {graph} }}")
    constants: dict[str, Any] = {
        "scale": np.array(1 / (1 - P), cell.type),
        "p": np.float32(P),
        "training": True,
        "last": [-1],
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v), name) for name, v in constants.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cell.threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would slow the next contender
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        raise NotOffered from None
    if not cell.reuses_output:
        return Contender("session.run(None, feed)", {"session": session, "feed": arrays}, graph)
    binding = session.io_binding()
    for name, array in arrays.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    names = {"session": session, "binding": binding, "out": out, "arrays": arrays}
    return Contender("session.run_with_iobinding(binding) or out", names, graph)
