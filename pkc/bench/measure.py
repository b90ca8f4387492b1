"""Times one cell: pkc, a copy and each peer, interleaved, once their results agree."""

import importlib
import statistics
import timeit
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

import pkc
from pkc.bench.workloads import ArrayMaker, Cell, Contender, NotOffered, P

# Each peer's module and function, and the packages that it needs.
PEERS = {
    "torch": ("torch_peers", "eager", ["torch"]),
    "torch.compile": ("torch_peers", "compiled", ["torch"]),
    "onnxruntime": ("onnx_peer", "runtime", ["onnx", "onnxruntime"]),
    "openvino": ("openvino_peer", "compiled", ["onnx", "openvino"]),
    "xnnpack": ("xnnpack_peer", "delegate", ["ai_edge_litert"]),
    "jax": ("jax_peer", "jit", ["jax"]),
    "scipy": ("numpy_peers", "scipy", ["scipy"]),
    "numpy": ("numpy_peers", "numpy", ["numpy"]),
    "ggml": ("ggml_peer", "product", []),
    "liger": ("torch_peers", "liger", ["torch", "liger_kernel"]),
}
COPIES = ["np.copyto(out, x)", *(f"copy(out, x, {streams}, {past})" for streams in (1, 4) for past in (False, True))]
READS = [f"read(x, {streams})" for streams in (1, 2, 4)]
ARENA = "onnxruntime+arena"  # shown beside fresh results, but no peer: its results are not fresh memory
ROUND_SECONDS = 0.004
SAMPLE = 2**20  # about how many elements a dropout is judged by, and an error
MOST_WIDENED = 2**26  # elements of an array that is copied to float64 for that


def peers_for(mode: str, backend: str) -> list[str]:
    if backend == "cuda":
        return ["torch", "torch.compile", "liger"]
    if mode == "jax":
        return ["jax"]
    return ["torch", "torch.compile"] if mode in ("tensors", "autograd") else list(PEERS)[:-1]


def _module(name: str) -> Any:
    """Imported on use, because each needs an optional package."""
    return importlib.import_module(f"pkc.bench.{name}")


def arrays_for(cell: Cell) -> dict[str, Any]:
    return cell.arrays(_module("torch_peers").TensorMaker(cell) if cell.uses_tensors else ArrayMaker(cell.type))


def own_contender(cell: Cell, arrays: dict[str, Any]) -> Contender:
    workload, backend = cell.workload, cell.backend
    if cell.mode in ("autograd", "jax"):
        contender: Contender = _module("jax_peer" if cell.mode == "jax" else "torch_peers").through_pkc(cell, arrays)
        return contender
    names = _module("torch_peers").names_for(cell, arrays) if cell.uses_tensors else arrays | cell.constants()
    names |= {"pkc": pkc, "backend": backend}
    into = ", out=out" * cell.reuses_output
    expression = workload.forward.format(into * (workload.takes_out and not workload.reduces) + ", backend=backend")
    if cell.differentiates:
        expression = f"({expression}, {str(workload.backward).format(', backend=backend')})"
    return Contender(expression, names)


def _results(cell: Cell, value: Any) -> list[Any]:
    """Copies in float32. Those of a cell that uses tensors stay on its device."""
    if isinstance(value, tuple | list):
        return [array for part in value for array in _results(cell, part)]
    if cell.uses_tensors:
        return [value.detach().float().clone()]
    return [_on_host(value)]


def _on_host(value: Any) -> Any:
    return np.array(value.detach().float().cpu().numpy() if hasattr(value, "detach") else value, np.float32)


def _tolerance(cell: Cell) -> float:
    return {"bfloat16": 0.06, "float16": 0.02}.get(cell.type, 2e-3)


def _is_dropout(cell: Cell, arrays: dict[str, Any], result: Any) -> bool:
    """Each library has its own stream, so dropout is judged by its keep rate and its scale."""
    rows = slice(max(1, SAMPLE // cell.shape[1]))
    x, bias = _on_host(arrays["x"][rows]), _on_host(arrays.get("bias", 0))
    residual = _on_host(arrays["other"][rows]) if "other" in arrays else 0
    ratio = ((_on_host(result[rows]) - residual) / (x + bias))[abs(x + bias) > 1]
    kept = ratio > 0.5
    return bool(
        abs(kept.mean() - (1 - P)) < 1.5 / kept.size**0.5 + 0.005
        and abs(np.median(ratio[kept]) * (1 - P) - 1) < _tolerance(cell)
    )


def _agrees(cell: Cell, arrays: dict[str, Any], ours: list[Any], theirs: list[Any]) -> bool:
    if [a.shape for a in ours] != [b.shape for b in theirs]:
        return False
    if cell.workload.draws_classes:  # each from its own stream
        return bool(theirs[0].min() >= 0 and theirs[0].max() < cell.shape[1])
    if cell.workload.random:
        return _is_dropout(cell, arrays, theirs[0])
    return all(abs(a - b).max() <= _tolerance(cell) * abs(a).max() + 1e-7 for a, b in zip(ours, theirs, strict=True))


def _exact(cell: Cell, arrays: dict[str, Any]) -> Any:
    """pkc's first result in float64, for the cells whose errors are shown. Else None."""
    workload = cell.workload
    is_plain = not (workload.random or workload.draws_classes or workload.updates)
    is_small = all(np.size(x) <= MOST_WIDENED for x in arrays.values() if isinstance(x, np.ndarray))
    if not is_plain or not is_small or (cell.mode, cell.type) != ("out", "float32") or cell.uses_tensors:
        return None
    wide = {name: x.astype(np.float64) if getattr(x, "dtype", None) == np.float32 else x for name, x in arrays.items()}
    own = own_contender(cell, wide)
    result = eval(own.expression, own.names)
    return result[0] if isinstance(result, tuple) else result


def _error(found: Any, exact: Any) -> float:
    """In ULP. The largest would only say how near 0 some sum happened to cancel."""
    found, exact = (np.ravel(each)[:: np.size(each) // SAMPLE | 1] for each in (found, exact))
    return float(np.quantile(abs(found - exact) / np.spacing(np.float32(abs(exact))), 0.99))


def timer_of(contender: Contender, on_gpu: bool) -> Callable[[], float]:
    """A function that gives the seconds a call over one round."""
    timer = timeit.Timer(contender.expression, globals=contender.names)
    wait = importlib.import_module("torch").cuda.synchronize if on_gpu else lambda: None

    def seconds(calls: int) -> float:
        wait()
        start = timeit.default_timer()
        timer.timeit(calls)
        wait()
        return (timeit.default_timer() - start) / calls

    calls = 1
    while (taken := seconds(calls) * calls) < ROUND_SECONDS:
        calls = int(calls * min(10, 1.5 * ROUND_SECONDS / taken)) + 1
    # One call first, to bring back what the previous contender pushed out of the cache.
    return lambda: (calls > 1 and seconds(1), seconds(calls))[1]


def fastest(ways: list[str], arrays: dict[str, Any]) -> Contender:
    names = arrays | {"np": np, "copy": pkc._kernels._fast_copy, "read": pkc._kernels._fast_read}
    timers = {way: timer_of(Contender(way, names), on_gpu=False) for way in ways}
    trials = [(timer(), way) for _ in range(5) for way, timer in timers.items()]
    return Contender(min(trials)[1], names)


def _product_ceilings(cell: Cell, arrays: dict[str, Any]) -> dict[str, Contender]:
    """As many multiply-adds in registers, and one read of the inputs."""
    if cell.uses_tensors or cell.differentiates or not cell.workload.axes:
        return {}
    count = cell.workload.axes.multiply_adds(*cell.shape)
    inputs = [arrays[name] for name in cell.workload.inputs.split()]
    reads = [f"[read(x, {streams}) for x in inputs]" for streams in (1, 2, 4)]
    peak = Contender(f"peak({int(count)})", {"peak": pkc._kernels._multiply_adds})
    return {"peak": peak, "read": fastest(reads, {"inputs": inputs})}


def _ceilings(cell: Cell, arrays: dict[str, Any], own: Contender) -> dict[str, Contender]:
    if cell.workload.axes:
        return _product_ceilings(cell, arrays)
    if cell.backend == "cuda":
        return {"copy": Contender("out.copy_(x.detach())", own.names)}
    if cell.uses_tensors:
        arrays = {name: _module("torch_peers").bytes_of(arrays[name]) for name in ("x", "out")}
    ceilings = {"copy": fastest(COPIES, arrays)}
    if cell.workload.reduces and not cell.differentiates:
        ceilings["read"] = fastest(READS, arrays)
    return ceilings


def measure(cell: Cell, peers: list[str], rounds: int) -> dict[str, Any]:
    if cell.workload.format:
        result: dict[str, Any] = _module("quantized").measure(cell, peers, rounds)
        return result
    pkc.set_num_threads(cell.threads)
    arrays, on_gpu = arrays_for(cell), cell.backend == "cuda"
    own = own_contender(cell, arrays)
    contenders, absent = {"pkc": own} | _ceilings(cell, arrays, own), {}
    if cell.backend not in ("scalar", "cuda") and cell.mode == "out" and not cell.workload.axes:
        contenders["scalar"] = Contender(own.expression, own.names | {"backend": "scalar"})

    before = {name: arrays[name] * 1 for name in cell.workload.updates.split()}
    with np.errstate(all="ignore"):
        ours = _results(cell, eval(own.expression, own.names))
        exact = _exact(cell, arrays)
        errors = {} if exact is None else {"pkc": _error(ours[0], exact)}
        if cell.workload.random and not _is_dropout(cell, arrays, ours[0]):
            raise AssertionError(f"pkc's own result is wrong for {cell}")
        for peer in [each for each in peers if each != "ggml"]:  # which races only quantised products
            module, function, _ = PEERS[peer]
            arrays["out"][...] = np.nan  # or a peer that wrote nothing would be judged by pkc's result
            for name, values in before.items():
                arrays[name][...] = values
            try:
                contender = getattr(_module(module), function)(cell, arrays)
                theirs = _results(cell, eval(contender.expression, contender.names))
                if _agrees(cell, arrays, ours, theirs):
                    contenders[peer] = contender
                    errors |= {} if exact is None else {peer: _error(theirs[0], exact)}
                else:
                    absent[peer] = "disagrees"
            except NotOffered:
                absent[peer] = "not offered"
            except Exception as error:
                absent[peer] = f"failed: {type(error).__name__}: {str(error)[:200]}"
        if "onnxruntime" in contenders and cell.mode == "fresh":
            contenders[ARENA] = _module("onnx_peer").with_arena(cell, arrays)
        timers = {name: timer_of(contender, on_gpu) for name, contender in contenders.items()}
        samples = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]

    watched = [name for name in contenders if name != "copy" and cell.mode == "autograd"]
    return asdict(cell) | {
        "peak_bytes": {name: _module("torch_peers").peak_bytes(contenders[name]) for name in watched},
        "seconds": {name: statistics.median(sample[name] for sample in samples) for name in timers},
        "absent": absent,
        "errors": errors,
        "least_traffic": None if cell.differentiates or cell.workload.axes else cell.workload.moved / 2,
        "timed": {name: contender.describes or contender.expression for name, contender in contenders.items()},
    }
