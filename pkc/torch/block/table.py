"""Puts each of PyTorch's operators in a class. One that is named nowhere is refused."""

import enum
import functools
from collections.abc import Iterator

import torch

from pkc.torch.block import operators  # noqa: F401 It fills the tables of `replacements`.
from pkc.torch.block.names import stem
from pkc.torch.block.replacements import GUARDED, LAYERS, PRECEDED, REPLACED
from pkc.torch.core import private_api

# Their kernels make tensors or views, or move values.
_MOVING = frozenset(
    """
    as_strided view unfold _reshape_alias view_as_real view_as_complex set resize is_set_to record_stream
    empty empty_strided _efficientzerotensor from_file fill zero eye tril_indices triu_indices
    _local_scalar_dense _assert_async _functional_assert_async _make_dep_token _fused_sdp_choice
    _nnz _indices _values _dimI _dimV

    cat _stack flip roll tril triu narrow_copy repeat_interleave where complex conj_physical
    index index_select gather take masked_select index_copy index_fill masked_fill masked_scatter scatter
    lu_unpack im2col pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    """.split()  # noqa: SIM905
)

# The others' kernels, on a CPU and on a GPU, compare values or take one IEEE operation for each result.
EXACT = _MOVING | frozenset(
    """
    eq ne lt le gt ge equal isin isnan isneginf isposinf sign heaviside nan_to_num
    all any argmax argmin nonzero nonzero_static count_nonzero bucketize searchsorted
    _unique _unique2 unique_consecutive unique_dim unique_dim_consecutive
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
    bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ __ilshift__ __irshift__ gcd lcm

    floor ceil trunc frac nextafter frexp
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale
    """.split()  # noqa: SIM905
)

# Their generic kernels only copy, convert or make views.
_COPYING = frozenset(
    """
    alias detach lift lift_fresh expand permute select slice squeeze unsqueeze t transpose diagonal unbind _unsafe_view
    split split_with_sizes unsafe_split unsafe_split_with_sizes slice_inverse _conj _neg_view _fw_primal _make_dual
    clone _to_copy _reshape_copy _lazy_clone _conj_physical _pin_memory _resize_output resize_as
    empty_like empty_permuted new_empty new_empty_strided full full_like new_full ones ones_like new_ones
    zeros zeros_like new_zeros _new_zeros_with_same_feature_meta scalar_tensor
    stack _chunk_cat repeat rot90 block_diag diag_embed constant_pad_nd embedding _pack_padded_sequence
    select_scatter slice_scatter diagonal_scatter as_strided_scatter
    select_backward slice_backward diagonal_backward masked_scatter_backward

    is_same_size is_pinned is_coalesced _has_same_storage_numel
    dense_dim sparse_dim indices values crow_indices col_indices ccol_indices row_indices
    _assert_scalar _assert_tensor_metadata _functional_assert_scalar _print
    sym_constrain_range sym_constrain_range_for_size
    """.split()  # noqa: SIM905
)

# The others' generic kernels only call other operators. So do those of every `_foreach_` form.
COMPOSED = _COPYING | frozenset(
    """
    rand rand_like randn randn_like randint randint_like normal_functional isinf allclose _is_all_true _is_any_true
    index_put _unsafe_index _unsafe_index_put _unsafe_masked_index _unsafe_masked_index_put_accumulate

    linear softmax log_softmax _safe_softmax logsumexp mv _grouped_mm _trilinear dist _euclidean_dist deg2rad rad2deg
    binary_cross_entropy_with_logits soft_margin_loss soft_margin_loss_backward celu
    _native_batch_norm_legit_no_training _batch_norm_no_update _native_batch_norm_legit_functional
    _batch_norm_with_update_functional hann_window hamming_window bartlett_window blackman_window
    affine_grid_generator conv_tbc avg_pool1d adaptive_avg_pool1d rrelu_with_noise_backward rrelu_with_noise_functional
    cummax cummin logcumsumexp cholesky_solve linalg_pinv _linalg_check_errors fft_fftfreq fft_rfftfreq
    """.split()  # noqa: SIM905
)

# PyTorch splits its other composite operators before any kernel runs. These few compute something themselves.
_OPAQUE = ("fbgemm_", "quantized_", "_wrapped_", "choose_qparams_", "_choose_qparams_", "_rowwise_prune")
# The other namespaces hold operators that are made of aten's, or that are another library's.
NAMESPACES = (
    "aten",
    "quantized",
    "_quantized",
    "quantization",
    "sparse",
    "onednn",
    "mkldnn",
    "mkldnn_prepacked",
    "mkl",
)
_LAYOUTS = ("Sparse", "SparseCsr", "NestedTensor", "Quantized", "Mkldnn")
_OWN_DEVICES = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)
_OTHER_DEVICES = "MPS XPU XLA HPU HIP IPU MTIA MAIA Lazy Vulkan Metal PrivateUse1 PrivateUse2 PrivateUse3".split()  # noqa: SIM905
DEVICE_KEYS = frozenset({*_OWN_DEVICES, *_OTHER_DEVICES, *[each + own for each in _LAYOUTS for own in _OWN_DEVICES]})
GENERIC_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")
# PyTorch has these for a GPU alone. With them on a CPU too, one program runs on both.
PRODUCTS_INTO_FLOAT32 = {
    f"aten::{name}.{form}" for name in ("mm", "bmm", "addmm", "baddbmm") for form in ("dtype", "dtype_out")
}
_VIEW_COPIES = {f"{name}_copy" for name in EXACT | COMPOSED}
_ONLY_DENSE = {"linear", "softmax", "log_softmax", "_safe_softmax", "mv"}
_IN_ANY_LAYOUT = EXACT | {"copy", "signbit", "neg"} | (COMPOSED - _ONLY_DENSE)
# Enough to bring a tensor from there.
_ON_ANY_DEVICE = _MOVING | _COPYING | _VIEW_COPIES | {"copy", "_copy_from", "_copy_from_and_resize"}


class Kind(enum.Enum):
    EXACT = "left as it is"
    COMPOSED = "left to its generic kernel, which calls other operators"
    REDIRECTED = "given its generic kernel, in place of one for the device"
    SPLIT = "split before autograd as on a CPU, in place of a GPU's fused kernel"
    PRECEDED = "steered, at a key above the device's"
    ELSEWHERE = "refused, since it is on a device that pkc has no kernels for"
    GUARDED = "checked, and then left to its own kernel"
    REPLACED = "replaced below autograd"
    LAYER = "replaced above autograd"
    REFUSED = "refused, unless it has no floats"


def _registered(*keys: str) -> set[str]:
    return {name for key in keys for name in private_api.operators_with_key(key)}


@functools.cache
def factories() -> set[str]:
    """The operators that find their device in an argument. It is first called before pkc has a kernel at this key."""
    return _registered("BackendSelect")


def _is_composed(base: str) -> bool:
    return base in COMPOSED or base.startswith("_foreach_") or base in _VIEW_COPIES


def classify(device: str) -> Iterator[tuple[str, str, Kind]]:
    """Each operator that a tensor on "CPU" or "CUDA" can reach, with the dispatch key of its kernel."""
    own, on_cpu = _registered(device), _registered("CPU")
    generic, implicit = _registered(*GENERIC_KEYS[:2]), _registered(GENERIC_KEYS[2])
    split = implicit - own - generic
    with_kernels = {stem(name) for name in on_cpu}

    def kind_of(name: str, base: str) -> Kind:
        if name in implicit and base in LAYERS:
            return Kind.LAYER
        if name in split:
            return Kind.REFUSED if base.startswith(_OPAQUE) else Kind.COMPOSED
        if name in implicit and name in own and name not in on_cpu:
            return Kind.SPLIT
        if base in EXACT:
            return Kind.REFUSED if "reduce" in name else Kind.EXACT  # a scatter that adds or multiplies
        if base in GUARDED:
            return Kind.GUARDED if name in own or name == "aten::copy_" else Kind.COMPOSED
        if base in REPLACED and REPLACED[base].only_on_gpu and device == "CPU":
            return Kind.EXACT
        if base in REPLACED and (name in on_cpu or base not in with_kernels or name in PRODUCTS_INTO_FLOAT32):
            return Kind.REPLACED
        # What is left of a replaced operator is its forms that call the others.
        if name in generic and (base in REPLACED or _is_composed(base)):
            return Kind.REDIRECTED if name in own else Kind.COMPOSED
        return Kind.REFUSED

    for name in own | generic | split | PRODUCTS_INTO_FLOAT32:
        namespace = name.partition("::")[0]
        if namespace == "aten":
            yield name, device, kind_of(name, stem(name))
        elif namespace == "c10d" and stem(name) in GUARDED:
            yield name, device, Kind.GUARDED
        elif namespace in NAMESPACES and name in own:
            yield name, device, Kind.REFUSED
    for key in (layout + device for layout in _LAYOUTS):
        for name in _registered(key) if key != "MkldnnCUDA" else ():
            if name.partition("::")[0] in NAMESPACES and stem(name) not in _IN_ANY_LAYOUT:
                yield name, key, Kind.REFUSED
    for name, (_, key) in PRECEDED.items():
        yield name, key + device if key == "Autograd" else key, Kind.PRECEDED


def _elsewhere(device: str) -> Iterator[tuple[str, str, Kind]]:
    """A generic kernel ends in one of the device's own, or in the one that it has for all the rest."""
    has_fallback = private_api.has_fallback(private_api.parse_key(device))
    for name in _registered(device, "CPU") if has_fallback else _registered(device):
        if name.partition("::")[0] in NAMESPACES and (stem(name) not in _ON_ANY_DEVICE or "reduce" in name):
            yield name, device, Kind.ELSEWHERE


def every_operator() -> list[tuple[str, str, Kind]]:
    factories()
    own = [each for device in _OWN_DEVICES for each in classify(device)]
    return own + [each for device in _OTHER_DEVICES for each in _elsewhere(device)]
