"""XNNPACK, through LiteRT. It runs the ONNX formula of a cell, if it has every step of that."""

import re
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from pkc.bench.workloads import Cell, Contender, NotOffered, P

_OPERATORS = {"Sigmoid": "LOGISTIC", "Add": "ADD", "Mul": "MUL", "Softmax": "SOFTMAX"}
_STEP = re.compile(r"(\w+) = ([^(]+)\(([^)]*)\)")  # result = operator(arguments)


def _operator(name: str, inputs: list[int], output: int) -> Any:
    operator = schema.OperatorT(opcodeIndex=list(_OPERATORS).index(name), inputs=inputs, outputs=[output])
    if name != "Sigmoid":
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name}Options")
        operator.builtinOptions = getattr(schema, f"{name}OptionsT")(**{"beta": 1} if name == "Softmax" else {})
    return operator


def _model(formula: str, inputs: dict[str, Any]) -> bytes:
    """Its tensors are the inputs, the constant `scale`, and then each step's result."""
    steps = _STEP.findall(formula)
    names = [*inputs, "scale", *(result for result, _, _ in steps)]
    shapes = [array.shape for array in inputs.values()] + [()] + [inputs["x"].shape] * len(steps)
    graph = schema.SubGraphT(
        tensors=[
            schema.TensorT(shape=shape, name=name, buffer=int(name == "scale"))
            for name, shape in zip(names, shapes, strict=True)
        ],
        inputs=list(range(len(inputs))),
        outputs=[names.index("y")],
        operators=[
            _operator(name, [names.index(each) for each in arguments.split(", ")], names.index(result))
            for result, name, arguments in steps
        ],
    )
    codes = [getattr(schema.BuiltinOperator, name) for name in _OPERATORS.values()]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code) for code in codes],
        subgraphs=[graph],
        buffers=[schema.BufferT(), schema.BufferT(data=np.array([1 / (1 - P)], np.float32).view(np.uint8))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def delegate(cell: Cell, arrays: dict[str, Any]) -> Contender:
    """LiteRT owns its buffers. So the inputs are copied in once, untimed, and it has no fresh results."""
    formula = cell.formula("onnx")
    has_steps = all(name in _OPERATORS for _, name, _ in _STEP.findall(formula))
    if not has_steps or not cell.reuses_output or cell.type != "float32":
        raise NotOffered
    inputs = {name: arrays[name] for name in cell.workload.inputs.split()}
    interpreter = Interpreter(model_content=_model(formula, inputs), num_threads=cell.threads)
    interpreter.allocate_tensors()
    if interpreter._get_ops_details()[-1]["op_name"] != "DELEGATE":
        raise RuntimeError("LiteRT did not hand the graph to XNNPACK")
    for index, array in enumerate(inputs.values()):
        interpreter.set_tensor(index, array)
    out = interpreter.tensor(interpreter.get_output_details()[0]["index"])()
    # The public `invoke` refuses to run while `out` refers to its buffer.
    return Contender("invoke(0) or out", {"invoke": interpreter._interpreter.Invoke, "out": out}, formula)
