"""Every private name of PyTorch's that pkc.torch uses. The bindings have their few in pyx/arrays/torch_tensors.pxi.

None is looked up until it is used. So if PyTorch renames one, pkc.torch still imports, and only what needs it fails.
"""

import contextlib
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

# ---- Functions and classes, which are this module's attributes

NAMES = {
    # Nested values
    "tree_leaves": "torch.utils._pytree.tree_leaves",
    "tree_map": "torch.utils._pytree.tree_map",
    "tree_map_only": "torch.utils._pytree.tree_map_only",
    # Autograd and torch.func
    "FunctionBase": "torch.autograd.function._SingleLevelFunction",
    "running_backward_pass": "torch._C._current_graph_task_id",
    "saved_tensor_hooks": "torch._C._autograd._top_saved_tensors_default_hooks",
    "is_forward_ad_enabled": "torch._C._is_fwd_grad_enabled",
    "are_transforms_active": "torch._C._are_functorch_transforms_active",
    "active_transforms": "torch._C._functorch.get_interpreter_stack",
    "unwrap_dead_wrappers": "torch._functorch.utils.unwrap_dead_wrappers",
    "is_batched": "torch._C._functorch.is_batchedtensor",
    "transforms": "torch._functorch.eager_transforms",
    "tensor_without_memory": "torch.Tensor._make_wrapper_subclass",
    # Compilers
    "FakeTensor": "torch._subclasses.fake_tensor.FakeTensor",
    "FunctionalTensor": "torch._subclasses.functional_tensor.FunctionalTensor",
    "proxy_mode": "torch.fx.experimental.proxy_tensor.get_proxy_mode",
    "frame_callback": "torch._C._dynamo.eval_frame.get_eval_frame_callback",
    "Stance": "torch._dynamo.eval_frame.DynamoStance",
    "callback_for": "torch._dynamo.eval_frame._create_wrapped_callback",
    "uncompiled": "torch._disable_dynamo",  # unlike torch.compiler.disable, it imports Dynamo only at a call
    "SkippedFrame": "torch._dynamo.types.ConvertFrameReturn",
    "dynamo_options": "torch._dynamo.config",
    "dynamo_frames": "torch._dynamo.eval_frame",
    "TracedTensor": "torch._dynamo.variables.tensor.TensorVariable",
    "skip_code": "torch._dynamo.eval_frame.skip_code",
    "HigherOrderOperator": "torch._ops.HigherOrderOperator",
    "has_storage": "torch._C._has_storage",
    "compiled_models": "torch._C._aoti",
    "is_fusing_elements": "torch._C._jit_texpr_fuser_enabled",
    # The dispatcher
    "OpOverload": "torch._ops.OpOverload",
    "OpOverloadPacket": "torch._ops.OpOverloadPacket",
    "new_library": "torch._C._dispatch_library",
    "parse_key": "torch._C._dispatch_key_parse",
    "schema_of": "torch._C._get_schema",
    "find_operator": "torch._C._dispatch_find_schema_or_throw",
    "all_operators": "torch._C._dispatch_get_all_op_names",
    "operators_with_key": "torch._C._dispatch_get_registrations_for_dispatch_key",
    "has_kernel": "torch._C._dispatch_has_kernel_for_dispatch_key",
    "has_fallback": "torch._C._dispatch_has_backend_fallback",
    "cached_operators": "torch._ops.get_cached_ops",
    "python_kernels": "torch.library._impls",
    "DispatchMode": "torch.utils._python_dispatch.TorchDispatchMode",
    "count_dispatch_modes": "torch._C._len_torch_dispatch_stack",
    "push_dispatch_mode": "torch._C._push_on_torch_dispatch_stack",
    "pop_dispatch_mode": "torch._C._pop_torch_dispatch_stack",
    "takes_numbers_as_tensors": "torch._C._should_allow_numbers_as_tensors",
    "has_function_mode": "torch._C._is_torch_function_mode_enabled",
    # Contexts in which an operator goes straight to its kernel
    "without_dispatch_modes": "torch.utils._python_dispatch._disable_current_modes",
    "without_transforms": "torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack",
    "without_torch_function": "torch._C.DisableTorchFunction",
    "without_autocast": "torch._C._DisableAutocast",
    "without_autograd": "torch._C._AutoDispatchBelowAutograd",
    # Others
    "decompositions": "torch._decomp.decomposition_table",
    "check_linear_algebra": "torch.ops.aten._linalg_check_errors",
    "distances": "torch.ops.aten._cdist_forward",
    "attention_in_parts": "torch.ops.aten._scaled_dot_product_attention_math",
    "select_convolution": "torch._C._select_conv_backend",
    "convolution_layout": "torch._C._conv_determine_backend_memory_format",
    "set_cudnn_enabled": "torch._C._set_cudnn_enabled",
    "context_decorator": "torch.utils._contextlib.context_decorator",
    "process_group_named": "torch.distributed.distributed_c10d._resolve_process_group",
    "library_path": "torch._C.__file__",
}

# ---- What the block replaces while it is open

PLACES = {
    "stance": "torch._dynamo.eval_frame._stance",
    "set_stance": "torch._dynamo.decorators._set_stance",
    "callback_from_stance": "torch._dynamo.eval_frame._callback_from_stance",
    "is_checkpoint": "torch._dynamo.variables.builder.is_utils_checkpoint",
    "is_region": "torch._dynamo.variables.builder.is_invoke_subgraph",
    "call_region": "torch._higher_order_ops.invoke_subgraph:invoke_subgraph_placeholder",
    "inductors_call": "torch._inductor.output_code.CompiledFxGraph.__call__",
    "set_fusing_elements": "torch._C._jit_set_texpr_fuser_enabled",
    "set_fusing_onednn": "torch._C._jit_set_llga_enabled",
    "set_deterministic": "torch._C._set_deterministic_algorithms",
    "deterministic_interpolation": "torch._decomp.decompositions._upsample_linear_vec",
    "devices_with_foreach": "torch.optim.swa_utils._get_foreach_kernels_supported_devices",
    "vjp": "torch._functorch.eager_transforms._vjp_with_argnums",
    "register_device": "torch._register_device_module",
    "register_lazy_device": "torch._C._lazy_ts_backend._init",
}


def _resolved(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError) as error:
        raise NotImplementedError(f"pkc needs {path}, which PyTorch {torch.__version__} does not have") from error


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(name)
    globals()[name] = _resolved(NAMES[name])
    return globals()[name]


_OWNERS: dict[str, Any] = {}


def place(name: str) -> tuple[Any, str]:
    """An object, and the name of its attribute."""
    owner, separator, attribute = PLACES[name].rpartition(":" if ":" in PLACES[name] else ".")
    if name not in _OWNERS:
        _resolved(PLACES[name])
        _OWNERS[name] = _resolved(owner + separator.strip("."))  # a colon ends a module that its package hides
    return _OWNERS[name], attribute


def steps_of_optimizers() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    """Each optimizer's module, the name of its step for `foreach`, and its plain step."""
    for module in [module for name, module in sys.modules.copy().items() if name.startswith("torch.optim.")]:
        for name in [name for name in vars(module) if name.startswith("_multi_tensor_")]:
            yield module, name, getattr(module, name.replace("_multi_", "_single_"))


# ---- What the recorder needs of the dispatcher and of Dynamo


def new_dispatch_mode(dispatch: Callable[..., Any]) -> Any:
    """It calls dispatch(operator, arguments, keywords)."""
    mode = _dispatch_mode_class()()
    mode.dispatch = dispatch
    return mode


@functools.cache
def _dispatch_mode_class() -> Any:
    def dispatch(mode: Any, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return mode.dispatch(operator, arguments, keywords or {})

    methods = {"__torch_dispatch__": dispatch, "_should_skip_dynamo": classmethod(lambda kind: False)}
    return type("RecordingMode", (__getattr__("DispatchMode"),), methods)


@functools.cache
def _keys_of_lazy_values() -> Any:
    keys = [
        torch.DispatchKeySet(torch._C._dispatch_key_parse(name)) for name in ("Conjugate", "Negative", "ZeroTensor")
    ]
    return keys[0] | keys[1] | keys[2]


def run_kernel(operator: Any, key: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The one at that key, which must exist. A dispatch mode has turned off the keys of negated and other views."""
    excluded = torch._C._dispatch_tls_local_exclude_set() - _keys_of_lazy_values()
    with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded):
        return operator._op_dk(key, *arguments, **keywords)


@functools.cache
def operator_named(name: str) -> Any:
    """Such as "aten::add.Tensor"."""
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")


def schema_of_operator(operator: Any) -> Any:
    return operator._schema


@contextlib.contextmanager
def without_autocast_cache() -> Iterator[None]:
    was_on = torch.is_autocast_cache_enabled()
    try:
        torch.set_autocast_cache_enabled(False)
        yield
    finally:
        torch.set_autocast_cache_enabled(was_on)


def skipped_with_callees() -> Any:
    """What a callback gives Dynamo for a frame that it must leave alone."""
    types = sys.modules[__getattr__("SkippedFrame").__module__]
    return types.ConvertFrameReturn(types.FrameExecStrategy(types.FrameAction.SKIP, types.FrameAction.SKIP))


def forget_dispatch() -> None:
    """Python's dispatcher, which tracers use, remembers which keys have kernels, and would call one that is gone."""
    for each in list(__getattr__("cached_operators")()):
        each._dispatch_cache.clear()


def as_same_backend(wrapper: Any, callback: Any) -> Any:
    """So that Dynamo finds the code that the callback has compiled."""
    wrapper._torchdynamo_orig_backend = callback
    return wrapper


def is_passed_number(node: Any) -> bool:
    """Whether it is an input of Dynamo's graph that holds one of Python's numbers in a tensor."""
    return bool(getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False))


def traced_bytes(fake: Any) -> int:
    """In the call that Dynamo traced. It adds no guard."""
    count = fake.numel()
    return int((count if isinstance(count, int) else count.node.hint or 0) * fake.itemsize)


# ---- State


def is_in_dual_level() -> bool:
    return forward_ad._current_level >= 0


def is_export_running() -> bool:
    """In PyTorch 2.11, torch.compile makes `torch.compiler.is_exporting()` true as well."""
    return torch.compiler._is_exporting_flag


def has_hook_on_every_module() -> bool:
    every = nn.modules.module
    has_forward_hook = every._global_forward_hooks or every._global_forward_pre_hooks
    return bool(has_forward_hook or every._global_backward_hooks or every._global_backward_pre_hooks)


# ---- Attributes of tensors, nodes and modules


def is_zero_tensor(tensor: Tensor) -> bool:
    """Zeros that have no memory."""
    return tensor._is_zerotensor()


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def version_of(tensor: Tensor) -> int:
    """It counts the writes to a tensor, for autograd."""
    return 0 if tensor.is_inference() else tensor._version


def sequence_number(node: Any) -> int:
    """A backward pass runs the nodes from the highest down."""
    return int(node._sequence_nr())


def written_base(tensor: Tensor) -> Tensor | None:
    """What the tensor is a view of, if either has been written in place."""
    return None if tensor._base is None or tensor.is_inference() or not tensor._version else tensor._base


def new_wrapper(kind: Any, shape: tuple[int, ...], **options: Any) -> Any:
    return kind._make_wrapper_subclass(kind, shape, **options)


def share_hooks(node: Any, tensor: Tensor) -> None:
    node._register_hook_dict(tensor)


def bare_apply(function: Any) -> Any:
    """An `autograd.Function`'s `apply`, without PyTorch's wrappers in Python round it and round its `backward`."""
    function._backward_cls.apply = function.backward
    return super(__getattr__("FunctionBase"), function).apply


def forward_hooks(module: Any) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def has_hook(module: Any, *, but_forward: bool = False) -> bool:
    has_forward_hook = not but_forward and (module._forward_hooks or module._forward_pre_hooks)
    return bool(has_forward_hook or module._backward_hooks or module._backward_pre_hooks)


def own_parameters(module: Any) -> dict[str, Any]:
    """The dictionary itself, which is faster than an attribute of the module."""
    parameters: dict[str, Any] = module._parameters
    return parameters


def set_own_parameters(module: Any, parameters: dict[str, Any]) -> None:
    vars(module)["_parameters"] = parameters


def own_children(module: Any) -> dict[str, Any]:
    """Under each of their names, where `named_children` gives only the first."""
    children: dict[str, Any] = module._modules
    return children


def unsaved_buffers(module: Any) -> dict[str, Any]:
    """The module's own that its state dict leaves out."""
    return {name: module._buffers.get(name) for name in module._non_persistent_buffers_set}


def set_members(module: Any, parameters: dict[str, Any], buffers: dict[str, Any], children: dict[str, Any]) -> None:
    """For a shallow copy, which would share these with its original. Members that are None stay."""
    vars(module)["_parameters"] = module._parameters | parameters
    vars(module)["_buffers"] = module._buffers | buffers
    vars(module)["_modules"] = module._modules | children


def fsdp_state(module: Any) -> Any:
    """None unless FSDP has sharded it."""
    return module._get_fsdp_state() if hasattr(module, "_get_fsdp_state") else None


def fsdp_output_type(module: Any) -> Any:
    return module._get_fsdp_state()._mp_policy.output_dtype


def forget_fusions(script: Any) -> None:
    script._debug_flush_compilation_cache()
