"""ONNX Runtime. Where it may reuse an output, that and its inputs are bound once."""

from typing import Any

import onnxruntime

from pkc.bench.onnx_graph import graph_of
from pkc.bench.workloads import Cell, Contender, NotOffered


def runtime(cell: Cell, arrays: dict[str, Any], keeps_memory: bool = False) -> Contender:
    graph = graph_of(cell, arrays)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cell.threads, 4
    options.enable_cpu_mem_arena = keeps_memory or cell.reuses_output
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would slow the next contender
    try:
        session = onnxruntime.InferenceSession(graph.model, options, ["CPUExecutionProvider"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        raise NotOffered from None
    if not cell.reuses_output:
        return Contender("session.run(None, feed)", {"session": session, "feed": graph.inputs}, graph.text)
    binding = session.io_binding()
    for name, array in graph.inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, graph.out.dtype, graph.out.shape, graph.out.ctypes.data)
    names = {"session": session, "binding": binding, "out": graph.out, "inputs": graph.inputs}
    return Contender("session.run_with_iobinding(binding) or out", names, graph.text)


def with_arena(cell: Cell, arrays: dict[str, Any]) -> Contender:
    """Its default, in which a fresh result is memory that an earlier one had."""
    return runtime(cell, arrays, keeps_memory=True)
