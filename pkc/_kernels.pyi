from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

# A NumPy, PyTorch, CuPy or JAX array, another DLPack producer, or what NumPy can read. Results take the data's kind.
Array: TypeAlias = Any
_Axes: TypeAlias = int | Sequence[int] | None

__version__: str
_FAMILIES: list[str]

class BackendUnavailableError(RuntimeError): ...

@final
class BFloat16Bits:
    def __new__(cls, bits: NDArray[np.uint16]) -> BFloat16Bits: ...
    @property
    def bits(self) -> NDArray[np.uint16]: ...

@final
class _Buffer:
    number: int

class _Program:
    layouts: list[tuple[str, tuple[int, ...]]]
    def __init__(self, for_gpu: bool) -> None: ...
    def buffer(self, element: str, shape: tuple[int, ...], name: str = "out") -> _Buffer: ...
    def code(self) -> Array: ...

def _xla_handlers() -> dict[str, object]: ...

class Shard:
    @property
    def needs_peaks(self) -> bool: ...

def _describe() -> dict[str, Any]: ...
def _set_auto_backend(backend: str) -> None: ...
def _borrow_threads(parallel_for: int, count: int) -> None: ...
def _update(
    form: str, x: Array, a: Array, b: Array | None, number: float, *, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def _matmul_in_one_chain(a: Array, b: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def _is_below_autograd() -> bool: ...
def _refuse_jax_tracer(source: object, name: str) -> int: ...
def _rotate(x: Array, cos: Array, sin: Array) -> Array: ...
def _rotate_on(x: Array, cos: Array, sin: Array, *, backend: str = "auto") -> Array: ...

_claims: dict[int, Any]
_unwatched: dict[int, Any]

class _BlockKernel:
    def __init__(self, kernel: Any, stock: Any, is_below_autograd: bool = False) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

class _Rehearsed:
    def __init__(self, function: Any, with_rehearsal: Any, written: int | str | None, settings: Any) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

def _start_checks(refuse: Any, check: Any, watch: Any) -> None: ...
def _is_default_floating_point() -> bool: ...
def _rehearse(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...
def _enter_block(block: Any) -> None: ...
def _exit_block(block: Any, *exception: object) -> None: ...
def _copy_shortcut(*arguments: Any) -> Array: ...
def _in_plain_inference(function: Any, tensors: tuple[Array, ...], **keywords: Any) -> Array | None: ...
def _arithmetic_shortcut(*arguments: Any, **keywords: Any) -> Array: ...
def _square_shortcut(*arguments: Any) -> Array: ...
def _function_shortcut(*arguments: Any) -> Array: ...
def _mean_shortcut(*arguments: Any, **keywords: Any) -> Array: ...
def _linear_shortcut(*arguments: Any) -> Array: ...
def _attention_shortcut(*arguments: Any, **keywords: Any) -> Array: ...
def _load_cuda(path: str) -> None: ...
def _force_teams(threads: int = 0, blocks: int = 1, stay: bool = True, most_teams: int = 0) -> None: ...
def _multiply_adds(count: int) -> None: ...
def _runs_on_gpu(device: int) -> bool: ...
def _to_numpy(source: Array, name: str) -> tuple[str, NDArray[Any]]: ...
def backends() -> tuple[str, ...]: ...
def bias_add(x: Array, bias: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def bias_add_backward(dy: Array, *, backend: str = "auto") -> Array: ...
def bias_add_inplace(x: Array, bias: Array, *, backend: str = "auto") -> Array: ...
def bias_dropout_add(
    x: Array,
    bias: Array,
    residual: Array,
    p: float,
    seed: int | Array,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: Array | None = None,
    backend: str = "auto",
) -> Array: ...
def bias_dropout_add_backward(
    dy: Array,
    p: float,
    seed: int | Array,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: Array | None = None,
    backend: str = "auto",
) -> tuple[Array, Array]: ...
def bias_silu(x: Array, bias: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def bias_silu_backward(
    dy: Array, x: Array, bias: Array, *, out: Array | None = None, backend: str = "auto"
) -> tuple[Array, Array]: ...
def cross_entropy(
    logits: Array,
    targets: Array,
    *,
    axis: _Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: Array | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | Array | None = None,
    backend: str = "auto",
) -> Array: ...
def cross_entropy_backward(
    dloss: float | Array,
    logits: Array,
    targets: Array,
    *,
    axis: _Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: Array | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | Array | None = None,
    out: Array | None = None,
    backend: str = "auto",
) -> Array: ...
def cross_entropy_with_grad(
    logits: Array,
    targets: Array,
    *,
    axis: _Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: Array | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | Array | None = None,
    out: Array | None = None,
    backend: str = "auto",
) -> tuple[Array, Array]: ...
def dropout(
    x: Array,
    p: float,
    seed: int | Array,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    return_mask: bool = False,
    out: Array | None = None,
    backend: str = "auto",
) -> Array: ...
def dropout_backward(
    dy: Array,
    p: float,
    seed: int | Array,
    *,
    offset: int = 0,
    row_stride: int | None = None,
    out: Array | None = None,
    backend: str = "auto",
) -> Array: ...
def dropout_eval(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def dropout_train(x: Array, mask: Array, p: float, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def get_num_threads() -> int: ...
def log_softmax(
    x: Array, axis: _Axes = -1, *, dtype: object = None, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def log_softmax_backward(
    dy: Array, x: Array, axis: _Axes = -1, *, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def logprob_shard(
    logits: Array,
    index: Array,
    start: int,
    classes: int,
    *,
    temperature: Array = 1.0,
    return_entropy: bool = False,
    softcap: float | None = None,
    ignore_index: int = -100,
    backend: str = "auto",
) -> Shard: ...
def logsumexp(x: Array, axis: _Axes = -1, *, keepdims: bool = False, backend: str = "auto") -> Array: ...
def logsumexp_backward(
    dy: Array, x: Array, axis: _Axes = -1, *, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def loss_shard(
    logits: Array,
    targets: Array,
    start: int,
    classes: int,
    *,
    axis: _Axes = -1,
    reduction: str = "mean",
    ignore_index: int = -100,
    weight: Array | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    denominator: float | Array | None = None,
    backend: str = "auto",
) -> Shard: ...
def merge_leaders(parts: Iterable[Array], *, backend: str = "auto") -> Array: ...
def ptx(op: str) -> str: ...
def matmul(a: Array, b: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def linear(
    x: Array, weight: Array, bias: Array | None = None, *, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def linear_backward(
    dy: Array, x: Array, weight: Array, *, out: Array | None = None, backend: str = "auto"
) -> tuple[Array, Array]: ...
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Array | None = None,
    backend: str = "auto",
) -> Array: ...
def attention_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Array | None = None,
    backend: str = "auto",
) -> tuple[Array, Array, Array]: ...
def _attention_with_dropout(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    seed: int | Array,
    p: float,
    aligned: str,
    scale: float | None,
    backend: str = "auto",
) -> Array: ...
def _attention_with_dropout_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    seed: int | Array,
    p: float,
    aligned: str,
    scale: float | None,
    with_dmask: bool,
    backend: str = "auto",
) -> tuple[Array, ...]: ...
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
    backend: str = "auto",
) -> Array: ...
def layer_norm_backward(
    dy: Array,
    x: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
    backend: str = "auto",
) -> tuple[Array, Array, Array]: ...
def gelu(x: Array, approximate: str = "none", *, out: Array | None = None, backend: str = "auto") -> Array: ...
def gelu_backward(
    dy: Array, x: Array, approximate: str = "none", *, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def gelu_mul(
    gate: Array, up: Array, approximate: str = "none", *, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def gelu_mul_backward(
    dy: Array, gate: Array, up: Array, approximate: str = "none", *, out: Array | None = None, backend: str = "auto"
) -> tuple[Array, Array]: ...
def exp(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def log(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def tanh(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def sin(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def cos(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def sqrt(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def rsqrt(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def pow(x: Array, y: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def sum(x: Array, axis: _Axes = None, *, keepdims: bool = False, backend: str = "auto") -> Array: ...
def mean(x: Array, axis: _Axes = None, *, keepdims: bool = False, backend: str = "auto") -> Array: ...
def norm(x: Array, axis: _Axes = None, *, keepdims: bool = False, backend: str = "auto") -> Array: ...
def embedding_backward(
    dy: Array, index: Array, rows: int, *, padding_index: int | None = None, backend: str = "auto"
) -> Array: ...
def kl_div(logits: Array, target_logits: Array, *, temperature: float = 1.0, backend: str = "auto") -> Array: ...
def _kl_div_saving(
    statistics: _Statistics | None, logits: Array, target_logits: Array, temperature: float, backend: str = "auto"
) -> Array: ...
def _kl_div_recalling(
    statistics: _Statistics | None,
    dloss: Array,
    logits: Array,
    target_logits: Array,
    temperature: float,
    backend: str = "auto",
) -> Array: ...
def kl_div_backward(
    dloss: Array,
    logits: Array,
    target_logits: Array,
    *,
    temperature: float = 1.0,
    out: Array | None = None,
    backend: str = "auto",
) -> Array: ...
def sample(
    logits: Array,
    seed: Array,
    *,
    offset: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_p: float = 0.0,
    backend: str = "auto",
) -> Array: ...
def adamw(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    step: int,
    *,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    backend: str = "auto",
) -> tuple[Array, Array, Array]: ...
def rms_norm(
    x: Array, weight: Array | None = None, *, eps: float = 1e-6, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def rms_norm_backward(
    dy: Array,
    x: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    out: Array | None = None,
    backend: str = "auto",
) -> tuple[Array, Array]: ...
def set_num_threads(n: int) -> None: ...
def shard_backward(
    dloss: float | Array,
    shard: Shard,
    leaders: Array,
    sums: Array,
    peaks: Array | None = None,
    *,
    out: Array | None = None,
) -> Array: ...
def shard_finish(shard: Shard, leaders: Array, sums: Array, peaks: Array | None = None) -> Array: ...
def shard_leaders(shard: Shard) -> Array: ...
def shard_peaks(shard: Shard, leaders: Array) -> Array: ...
def shard_sums(shard: Shard, leaders: Array, peaks: Array | None = None) -> Array: ...
def sigmoid(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def sigmoid_backward(dy: Array, x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def silu(x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def silu_backward(dy: Array, x: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def silu_mul(gate: Array, up: Array, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def silu_mul_backward(
    dy: Array, gate: Array, up: Array, *, out: Array | None = None, backend: str = "auto"
) -> tuple[Array, Array]: ...
def softcap(x: Array, cap: float, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def softcap_backward(dy: Array, x: Array, cap: float, *, out: Array | None = None, backend: str = "auto") -> Array: ...
def entropy(logits: Array, axis: _Axes = -1, *, backend: str = "auto") -> Array: ...
def entropy_backward(
    dy: Array, logits: Array, axis: _Axes = -1, *, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def softmax(
    x: Array, axis: _Axes = -1, *, dtype: object = None, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def softmax_backward(
    dy: Array, x: Array, axis: _Axes = -1, *, out: Array | None = None, backend: str = "auto"
) -> Array: ...
def token_logprobs(
    logits: Array,
    index: Array,
    *,
    temperature: Array = 1.0,
    return_entropy: bool = False,
    softcap: float | None = None,
    ignore_index: int = -100,
    backend: str = "auto",
) -> Array: ...
def token_logprobs_backward(
    dlogprobs: Array,
    logits: Array,
    index: Array,
    *,
    temperature: Array = 1.0,
    dentropy: Array | None = None,
    softcap: float | None = None,
    ignore_index: int = -100,
    out: Array | None = None,
    backend: str = "auto",
) -> Array: ...
def _cores_in_quota(root: object) -> int: ...
def _loss_terms(logits: Array, targets: Array, out: Array | None, **options: object) -> Array: ...
def _loss_total(terms: Array, denominator: object) -> Array: ...
def _fast_copy(out: Array, x: Array, streams: int, past_cache: bool) -> None: ...
def _fast_read(x: Array, streams: int) -> None: ...

class _Statistics: ...

def _logsumexp_saving(statistics: _Statistics, x: Array, axis: int) -> Array: ...
def _logsumexp_recalling(statistics: _Statistics, dy: Array, x: Array, axis: int) -> Array: ...
def _cross_entropy_saving(statistics: _Statistics, logits: Array, targets: Array, *options: object) -> Array: ...
def _cross_entropy_recalling(
    statistics: _Statistics, dloss: Array, logits: Array, targets: Array, *options_and_out: object
) -> Array: ...
