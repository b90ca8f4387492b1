# Written by tools/write_stubs.py.
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

ArrayLike: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None
Steps: TypeAlias = int | Sequence[int]

class BFloat16Bits:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    bits: Any

class BackendUnavailableError(RuntimeError): ...

class QuantizedWeight:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    nbytes: Any
    def blocks(self: Any) -> Any: ...
    def dequantize(self: Any, index: Any = None, *, backend: Any = "auto") -> Any: ...
    def __getitem__(self, *arguments: Any, **keywords: Any) -> Any: ...
    _panels: Any
    format: Any
    shape: Any

class Shard:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    needs_peaks: Any

class _BlockKernel:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

class _Buffer:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    number: Any
    ndim: Any

_FAMILIES: Any

class _FastPath:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...
    recorded: Any

class _Launch:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    def operands(self: Any) -> Any: ...
    tiling: Any

class _Launches:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    def add_stage(self: Any, launches: Any, units: Any = 0, units_of_tile: Any = 0, scratch_bytes: Any = 0) -> Any: ...
    def run(self: Any, tensors: Any) -> Any: ...

class _OwnKernel:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

_PANEL_COLUMNS: int

class _Program:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    def buffer(self: Any, element: Any, shape: Any, name: Any = "out") -> Any: ...
    def code(self: Any) -> Any: ...
    layouts: Any

_QUANTIZED_BLOCKS: Any
_RUN: int

class _Rehearsed:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

class _Statistics:
    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

__version__: str

def _add_rows(table: Any, index: Any, x: Any, *, backend: Any = "auto") -> Any: ...
def _are_plain(*arguments: Any) -> Any: ...
def _as_constant(make: Any, *arguments: Any) -> Any: ...
def _attention_in_order_of_q(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    p: Any = 0.0,
    is_causal: Any = False,
    *,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Any: ...
def _attention_with_dropout(
    q: Any, k: Any, v: Any, mask: Any, seed: Any, p: Any, aligned: Any, scale: Any, backend: Any = "auto"
) -> Any: ...
def _attention_with_dropout_backward(
    dy: Any,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    seed: Any,
    p: Any,
    aligned: Any,
    scale: Any,
    with_dmask: Any,
    backend: Any = "auto",
) -> Any: ...
def _borrow_threads(parallel_for: Any, count: Any) -> Any: ...

_claims: Any

def _cores_in_quota(root: Any) -> Any: ...
def _ctc_paths(x: Any, barrier: Any, start: Any, *, backend: Any = "auto") -> Any: ...
def _dequantize(panels: Any, format: Any, outputs: Any, index: Any = None, *, backend: Any = "auto") -> Any: ...
def _describe() -> Any: ...
def _enter_block(block: Any) -> Any: ...
def _exit_block(block: Any, *exception: Any) -> Any: ...
def _expect_large_array(source: Any) -> Any: ...
def _fast_copy(out: Any, x: Any, streams: Any, past_cache: Any) -> Any: ...
def _fast_read(x: Any, streams: Any) -> Any: ...
def _force_teams(threads: Any = 0, blocks: Any = 1, stay: Any = True, most_teams: Any = 0) -> Any: ...
def _form_of(values: Any) -> Any: ...
def _fused_arithmetic(
    form: Any, x: Any, a: Any, b: Any, number: Any, *, high: Any = 0.0, out: Any = None, backend: Any = "auto"
) -> Any: ...
def _inputs_in_panels(length: Any, format: Any) -> Any: ...
def _integer_instructions() -> Any: ...
def _is_below_autograd() -> Any: ...
def _is_default_floating_point() -> Any: ...
def _is_recording() -> Any: ...
def _leave_out_integer_instructions(*names: Any) -> Any: ...
def _linear_by_values(x: Any, weight: Any, bias: Any = None, *, out: Any = None, backend: Any = "auto") -> Any: ...
def _load_cuda(path: Any) -> Any: ...
def _loss_terms(
    logits: Any,
    targets: Any,
    out: Any,
    axis: Any,
    reduction: Any,
    ignore_index: Any,
    weight: Any,
    label_smoothing: Any,
    z_loss: Any,
    softcap: Any,
    denominator: Any,
) -> Any: ...
def _loss_total(terms: Any, denominator: Any) -> Any: ...
def _lstm_cell(
    x: Any,
    input_gate: Any,
    forget_gate: Any,
    candidate: Any,
    output_gate: Any,
    *,
    out: Any = None,
    backend: Any = "auto",
) -> Any: ...
def _matmul_by_values(a: Any, b: Any, *, out: Any = None, backend: Any = "auto") -> Any: ...
def _multiply_adds(count: Any) -> Any: ...
def _note_value_read() -> Any: ...
def _pack(blocks: Any, format: Any) -> Any: ...
def _paged_attention(
    q: Any, k: Any, v: Any, cache: Any, plan: Any, scale: Any, window: Any, is_written_out: Any, softcap: Any
) -> Any: ...
def _plan_arithmetic(form: Any, out: Any, x: Any, a: Any, number: Any) -> Any: ...
def _plan_copy(out: Any, source: Any) -> Any: ...
def _plan_exact(
    name: Any, out: Any, *inputs: Any, least: Any = 0, end: Any = 0, ignored: Any = 0, stride: Any = 0
) -> Any: ...
def _project(x: Any, panels: Any, format: Any, outputs: Any, bias: Any, experts: Any, span: Any) -> Any: ...
def _quantize(weight: Any, format: Any, *, backend: Any = "auto") -> Any: ...
def _quantized_linear(
    x: Any,
    panels: Any,
    format: Any,
    outputs: Any,
    bias: Any = None,
    activations: Any = "int8",
    *,
    out: Any = None,
    backend: Any = "auto",
) -> Any: ...
def _quantized_linear_backward(
    dy: Any, panels: Any, format: Any, outputs: Any, *, out: Any = None, backend: Any = "auto"
) -> Any: ...
def _refuse_jax_tracer(source: Any, name: Any) -> Any: ...
def _rehearse(function: Any, arguments: Any, keywords: Any) -> Any: ...
def _release_free_memory() -> Any: ...
def _rotate(x: Any, cos: Any, sin: Any, *, backend: Any = "auto") -> Any: ...
def _runs_on_gpu(device: Any) -> Any: ...
def _set_auto_backend(backend: Any) -> Any: ...
def _set_recorder(watcher: Any) -> Any: ...
def _start_checks(refuse: Any, check: Any, watch: Any) -> Any: ...
def _to_numpy(source: Any, name: Any) -> Any: ...
def _top_indices(x: Any, count: Any, largest: Any = True) -> Any: ...
def _uniform_draws(seed: Any, start: Any, count: Any, in_double: Any) -> Any: ...
def _unpack(panels: Any, format: Any, outputs: Any) -> Any: ...
def _unrecorded(function: Any, *arguments: Any) -> Any: ...

_unwatched: Any

def _xla_handlers() -> Any: ...
def adamw(
    param: ArrayLike,
    grad: ArrayLike,
    m: ArrayLike,
    v: ArrayLike,
    step: int,
    *,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-08,
    weight_decay: float = 0.01,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike]: ...
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def attention_backward(
    dy: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike]: ...
def avg_pool(
    x: ArrayLike,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    adaptive: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def avg_pool_backward(
    dy: ArrayLike,
    x: ArrayLike,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    adaptive: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def backends() -> tuple[str, ...]: ...
def batch_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    *,
    eps: float = 1e-05,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def batch_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    *,
    eps: float = 1e-05,
    backend: str = "auto",
    _statistics: object = None,
) -> tuple[ArrayLike, ArrayLike, ArrayLike]: ...
def bias_add(x: ArrayLike, bias: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def bias_add_backward(dy: ArrayLike, *, backend: str = "auto") -> ArrayLike: ...
def bias_add_inplace(x: ArrayLike, bias: ArrayLike, *, backend: str = "auto") -> ArrayLike: ...
def bias_dropout_add(
    x: ArrayLike,
    bias: ArrayLike,
    residual: ArrayLike,
    p: float,
    seed: int | ArrayLike,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def bias_dropout_add_backward(
    dy: ArrayLike,
    p: float,
    seed: int | ArrayLike,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]: ...
def bias_silu(x: ArrayLike, bias: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def bias_silu_backward(
    dy: ArrayLike, x: ArrayLike, bias: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto"
) -> tuple[ArrayLike, ArrayLike]: ...
def convolution(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Steps = 0,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def convolution_input_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Steps = 0,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def convolution_weight_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Steps = 0,
    backend: str = "auto",
) -> ArrayLike: ...
def cos(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def cross_entropy(
    logits: ArrayLike,
    targets: ArrayLike,
    *,
    axis: Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def cross_entropy_backward(
    dloss: float | ArrayLike,
    logits: ArrayLike,
    targets: ArrayLike,
    *,
    axis: Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | ArrayLike | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def cross_entropy_with_grad(
    logits: ArrayLike,
    targets: ArrayLike,
    *,
    axis: Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | ArrayLike | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]: ...
def dropout(
    x: ArrayLike,
    p: float,
    seed: int | ArrayLike,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    return_mask: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def dropout_backward(
    dy: ArrayLike,
    p: float,
    seed: int | ArrayLike,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def dropout_eval(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def dropout_train(
    x: ArrayLike, mask: ArrayLike, p: float, *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike: ...
def embedding_backward(
    dy: ArrayLike, index: ArrayLike, rows: int, *, padding_index: int | None = None, backend: str = "auto"
) -> ArrayLike: ...
def entropy(logits: ArrayLike, axis: Axes = -1, *, backend: str = "auto") -> ArrayLike: ...
def entropy_backward(
    dy: ArrayLike, logits: ArrayLike, axis: Axes = -1, *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike: ...
def erf(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def erfinv(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def exp(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def expm1(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def gated_delta_rule(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    g: ArrayLike,
    beta: ArrayLike,
    state: ArrayLike | None = None,
    *,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]: ...
def gated_delta_rule_backward(
    dy: ArrayLike | None,
    dstate: ArrayLike | None,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    g: ArrayLike,
    beta: ArrayLike,
    state: ArrayLike | None = None,
    *,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike]: ...
def gelu(
    x: ArrayLike, approximate: str = "none", *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike: ...
def gelu_backward(
    dy: ArrayLike, x: ArrayLike, approximate: str = "none", *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike: ...
def gelu_mul(
    gate: ArrayLike, up: ArrayLike, approximate: str = "none", *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike: ...
def gelu_mul_backward(
    dy: ArrayLike,
    gate: ArrayLike,
    up: ArrayLike,
    approximate: str = "none",
    *,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]: ...
def get_num_threads() -> int: ...
def group_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    groups: int,
    eps: float = 1e-05,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def group_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    groups: int,
    eps: float = 1e-05,
    backend: str = "auto",
    _statistics: object = None,
) -> tuple[ArrayLike, ArrayLike, ArrayLike]: ...
def kl_div(
    logits: ArrayLike,
    target_logits: ArrayLike,
    *,
    temperature: float = 1.0,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def kl_div_backward(
    dloss: ArrayLike,
    logits: ArrayLike,
    target_logits: ArrayLike,
    *,
    temperature: float = 1.0,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-05,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def layer_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-05,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike]: ...
def linear(
    x: ArrayLike,
    weight: ArrayLike | QuantizedWeight,
    bias: ArrayLike | None = None,
    *,
    activations: str = "int8",
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def linear_backward(
    dy: ArrayLike, x: ArrayLike, weight: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto"
) -> tuple[ArrayLike, ArrayLike]: ...
def log(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def log1p(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def log_softmax(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dtype: object = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def log_softmax_backward(
    dy: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def logprob_shard(
    logits: ArrayLike,
    index: ArrayLike,
    start: int,
    classes: int,
    *,
    temperature: ArrayLike = 1.0,
    return_entropy: bool = False,
    softcap: float | None = None,
    ignore_index: int = -100,
    backend: str = "auto",
) -> Shard: ...
def logsumexp(
    x: ArrayLike, axis: Axes = -1, *, keepdims: bool = False, backend: str = "auto", _statistics: object = None
) -> ArrayLike: ...
def logsumexp_backward(
    dy: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def loss_shard(
    logits: ArrayLike,
    targets: ArrayLike,
    start: int,
    classes: int,
    *,
    axis: Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | ArrayLike | None = None,
    backend: str = "auto",
) -> Shard: ...
def matmul(a: ArrayLike, b: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def max_pool(
    x: ArrayLike,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    dilation: Steps = 1,
    ceil_mode: bool = False,
    adaptive: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def max_pool_backward(
    dy: ArrayLike,
    x: ArrayLike,
    size: Steps,
    *,
    stride: Steps | None = None,
    padding: Steps = 0,
    dilation: Steps = 1,
    ceil_mode: bool = False,
    adaptive: bool = False,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def mean(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, backend: str = "auto") -> ArrayLike: ...
def merge_leaders(parts: Iterable[ArrayLike], *, backend: str = "auto") -> ArrayLike: ...
def norm(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, backend: str = "auto") -> ArrayLike: ...
def pow(x: ArrayLike, y: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def ptx(op: str) -> str: ...
def quantize(weight: ArrayLike, format: object = "Q8_0", *, backend: str = "auto") -> QuantizedWeight: ...
def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-06,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
def rms_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-06,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]: ...
def rsqrt(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def sample(
    logits: ArrayLike,
    seed: ArrayLike,
    *,
    offset: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_p: float = 0.0,
    backend: str = "auto",
) -> ArrayLike: ...
def selective_scan(
    x: ArrayLike,
    dt: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    state: ArrayLike | None = None,
    *,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]: ...
def selective_scan_backward(
    dy: ArrayLike | None,
    dstate: ArrayLike | None,
    x: ArrayLike,
    dt: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    state: ArrayLike | None = None,
    *,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike]: ...
def set_num_threads(n: int) -> None: ...
def shard_backward(
    dloss: float | ArrayLike,
    shard: Shard,
    leaders: ArrayLike,
    sums: ArrayLike,
    peaks: ArrayLike | None = None,
    *,
    out: ArrayLike | None = None,
) -> ArrayLike: ...
def shard_finish(shard: Shard, leaders: ArrayLike, sums: ArrayLike, peaks: ArrayLike | None = None) -> ArrayLike: ...
def shard_leaders(shard: Shard) -> ArrayLike: ...
def shard_peaks(shard: Shard, leaders: ArrayLike) -> ArrayLike: ...
def shard_sums(shard: Shard, leaders: ArrayLike, peaks: ArrayLike | None = None) -> ArrayLike: ...
def sigmoid(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def sigmoid_backward(
    dy: ArrayLike, x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike: ...
def silu(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def silu_backward(dy: ArrayLike, x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def silu_mul(gate: ArrayLike, up: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def silu_mul_backward(
    dy: ArrayLike, gate: ArrayLike, up: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto"
) -> tuple[ArrayLike, ArrayLike]: ...
def sin(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def softcap(x: ArrayLike, cap: float, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def softcap_backward(
    dy: ArrayLike, x: ArrayLike, cap: float, *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike: ...
def softmax(
    x: ArrayLike,
    axis: Axes = -1,
    *,
    dtype: object = None,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def softmax_backward(
    dy: ArrayLike,
    x: ArrayLike,
    axis: Axes = -1,
    *,
    out: ArrayLike | None = None,
    backend: str = "auto",
    _statistics: object = None,
) -> ArrayLike: ...
def sqrt(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def sum(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False, backend: str = "auto") -> ArrayLike: ...
def tanh(x: ArrayLike, *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike: ...
def token_logprobs(
    logits: ArrayLike,
    index: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    return_entropy: bool = False,
    softcap: float | None = None,
    ignore_index: int = -100,
    backend: str = "auto",
) -> ArrayLike: ...
def token_logprobs_backward(
    dlogprobs: ArrayLike,
    logits: ArrayLike,
    index: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    dentropy: ArrayLike | None = None,
    softcap: float | None = None,
    ignore_index: int = -100,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike: ...
