"""OpenVINO, whose CPU kernels are oneDNN's and its own. It compiles the graph that ONNX Runtime gets."""

import sys
from typing import Any

from pkc.bench.onnx_graph import graph_of
from pkc.bench.workloads import Cell, Contender, NotOffered

# Its model converter is optional, and would report the import to a server.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino


def compiled(cell: Cell, arrays: dict[str, Any]) -> Contender:
    # It serves inference alone, and would compute float64 in float32.
    if cell.workload.random or cell.type == "float64":
        raise NotOffered
    graph = graph_of(cell, arrays)
    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": cell.threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(core.read_model(graph.model), "CPU", settings).create_infer_request()
    for port in request.model_inputs:
        request.set_tensor(port, openvino.Tensor(graph.inputs[port.any_name], shared_memory=True))
    # The public `infer` spends tens of microseconds on arguments and results that are bound here.
    names = {"request": request, "infer": openvino._pyopenvino.InferRequest.infer, "out": graph.out}
    run = "infer(request, {}, True, False)"
    if cell.reuses_output:
        request.set_output_tensor(openvino.Tensor(graph.out, shared_memory=True))
        return Contender(f"({run}, out)[1]", names | {"inputs": graph.inputs}, graph.text)
    fresh = "request.set_output_tensor(Tensor(y := np.empty_like(out), True))"
    return Contender(f"({fresh}, {run}, y)[2]", names | cell.constants() | {"Tensor": openvino.Tensor}, graph.text)
