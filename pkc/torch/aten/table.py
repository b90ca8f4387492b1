"""Puts each of PyTorch's operators in a class. One that is named nowhere is refused."""

import enum
from collections.abc import Iterator

import torch

from pkc.torch.aten.replacements import GUARDED, LAYERS, REPLACED

# Their kernels, on a CPU and on a GPU, move or compare values, or take one IEEE operation for each result.
EXACT = frozenset(
    """
    as_strided view unfold _reshape_alias view_as_real view_as_complex set resize is_set_to record_stream
    empty empty_strided _efficientzerotensor from_file fill zero eye tril_indices triu_indices
    _local_scalar_dense _assert_async _functional_assert_async _make_dep_token _fused_sdp_choice
    _nnz _indices _values _dimI _dimV

    cat _stack flip roll tril triu narrow_copy repeat_interleave where nan_to_num complex conj_physical
    index index_select gather take masked_select index_copy index_fill masked_fill masked_scatter scatter
    im2col pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle max_pool2d_with_indices
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d

    eq ne lt le gt ge equal isin isnan isneginf isposinf signbit sign heaviside
    all any argmax argmin nonzero nonzero_static count_nonzero bucketize searchsorted
    _unique _unique2 unique_consecutive unique_dim unique_dim_consecutive
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
    bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ __ilshift__ __irshift__ gcd lcm

    neg floor ceil trunc frac copysign nextafter frexp
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale
    """.split()  # noqa: SIM905
)

# Their generic kernels only copy, convert, make views, or call other operators. So do those of every `_foreach_` form.
COMPOSED = frozenset(
    """
    alias detach lift lift_fresh expand permute select slice squeeze unsqueeze t transpose diagonal unbind _unsafe_view
    split split_with_sizes unsafe_split unsafe_split_with_sizes slice_inverse _conj _neg_view _fw_primal _make_dual
    clone copy _to_copy _reshape_copy _lazy_clone _conj_physical _pin_memory _resize_output resize_as
    empty_like empty_permuted new_empty new_empty_strided full full_like new_full ones ones_like new_ones
    zeros zeros_like new_zeros _new_zeros_with_same_feature_meta scalar_tensor
    rand rand_like randn randn_like randint randint_like normal_functional
    stack _chunk_cat repeat rot90 block_diag diag_embed constant_pad_nd embedding _pack_padded_sequence
    index_put _unsafe_index _unsafe_index_put _unsafe_masked_index _unsafe_masked_index_put_accumulate
    select_scatter slice_scatter diagonal_scatter as_strided_scatter
    select_backward slice_backward diagonal_backward masked_scatter_backward

    isinf allclose is_same_size is_pinned is_coalesced _is_all_true _is_any_true _has_same_storage_numel
    dense_dim sparse_dim indices values crow_indices col_indices ccol_indices row_indices
    _assert_scalar _assert_tensor_metadata _functional_assert_scalar _print
    sym_constrain_range sym_constrain_range_for_size

    linear softmax log_softmax _safe_softmax logsumexp mv _grouped_mm _trilinear dist _euclidean_dist deg2rad rad2deg
    binary_cross_entropy_with_logits soft_margin_loss soft_margin_loss_backward celu
    _native_batch_norm_legit_no_training _batch_norm_no_update hann_window hamming_window
    """.split()  # noqa: SIM905
)

# PyTorch splits its other composite operators before any kernel runs. These few compute something themselves.
_OPAQUE = ("fbgemm_", "quantized_", "_wrapped_", "choose_qparams_", "_choose_qparams_", "_rowwise_prune")
# The other namespaces hold operators that are made of aten's, or that are another library's.
_NAMESPACES = (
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
_VIEW_COPIES = {f"{name}_copy" for name in EXACT | COMPOSED}
_IN_ANY_LAYOUT = EXACT | (COMPOSED - {"linear", "softmax", "log_softmax", "_safe_softmax", "mv"})


class Kind(enum.Enum):
    EXACT = "left as it is"
    COMPOSED = "left to its generic kernel, which calls other operators"
    REDIRECTED = "given its generic kernel, in place of one for the device"
    GUARDED = "checked, and then left to its own kernel"
    REPLACED = "replaced below autograd"
    LAYER = "replaced above autograd"
    REFUSED = "refused, unless it has no floats"


def stem(name: str) -> str:
    """What an operator's forms share: "add" of "aten::add_.Tensor"."""
    base = name.rpartition("::")[2].partition(".")[0]
    return base if base.endswith("__") else base.removesuffix("_")


def family(name: str) -> str:
    """What `allow` knows an operator by, with all its forms and its backward pass."""
    base = stem(name).lower().strip("_").removeprefix("foreach_").removeprefix("native_")
    return base.removesuffix("_data").removesuffix("_backward").removesuffix("_forward")


def _registered(*keys: str) -> set[str]:
    return {name for key in keys for name in torch._C._dispatch_get_registrations_for_dispatch_key(key)}


def _is_composed(base: str) -> bool:
    return base in COMPOSED or base.startswith("_foreach_") or base in _VIEW_COPIES


def classify(device: str) -> Iterator[tuple[str, str, Kind]]:
    """Each operator that a tensor on "CPU" or "CUDA" can reach, with the dispatch key of its kernel."""
    own, on_cpu = _registered(device), _registered("CPU")
    generic = _registered("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    split = _registered("CompositeImplicitAutograd") - own - generic
    with_kernels = {stem(name) for name in on_cpu}

    def kind_of(name: str, base: str) -> Kind:
        if name in split and base in LAYERS:
            return Kind.LAYER
        if name in split:
            return Kind.REFUSED if base.startswith(_OPAQUE) else Kind.COMPOSED
        if base in EXACT:
            return Kind.REFUSED if "reduce" in name else Kind.EXACT  # a scatter that adds or multiplies
        if base in GUARDED:
            return Kind.GUARDED if name in own else Kind.COMPOSED
        if base in REPLACED and REPLACED[base].only_on_gpu and device == "CPU":
            return Kind.EXACT
        if base in REPLACED and (name in on_cpu or base not in with_kernels):
            return Kind.REPLACED
        # What is left of a replaced operator is its forms that call the others.
        if name in generic and (base in REPLACED or _is_composed(base)):
            return Kind.REDIRECTED if name in own else Kind.COMPOSED
        return Kind.REFUSED

    for name in own | generic | split:
        namespace = name.partition("::")[0]
        if namespace == "aten":
            yield name, device, kind_of(name, stem(name))
        elif namespace == "c10d" and stem(name) in GUARDED:
            yield name, device, Kind.GUARDED
        elif namespace in _NAMESPACES and name in own:
            yield name, device, Kind.REFUSED
    for key in (layout + device for layout in _LAYOUTS):
        for name in _registered(key) if key != "MkldnnCUDA" else ():
            if name.partition("::")[0] in _NAMESPACES and stem(name) not in _IN_ANY_LAYOUT:
                yield name, key, Kind.REFUSED
