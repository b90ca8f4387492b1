"""How the recorder treats each of PyTorch's operators."""

import enum
import functools
from typing import Any

import torch

from pkc.torch.block import registration
from pkc.torch.block.names import stem
from pkc.torch.block.original_kernel import dispatch_key
from pkc.torch.block.replacements import LAYERS
from pkc.torch.block.table import GENERIC_KEYS
from pkc.torch.core import private_api


class Treatment(enum.Enum):
    VIEW = "it makes a view, or changes a tensor's shape, and computes nothing"
    ALLOCATION = "it makes a tensor with no values"
    LITERAL = "it marks a tensor that was made from Python's numbers"
    COMPOSED = "it only calls other operators, which are recorded in its place"
    BLOCK = "its kernel is the block's. If any of its steps cannot be recorded, it runs eagerly as a whole"
    PYTORCH = "its kernel is PyTorch's own, and is exact"
    FOREIGN = "its kernel is another library's, which may do anything"


# Their generic kernels reach into memory themselves.
_DIRECT = {"scalar_tensor", "_pack_padded_sequence", "_assert_scalar", "_print"}
# Their generic kernels pass a number on as a tensor, which Python could not give to the next kernel.
_WRAPPING = {"remainder", "fmod", "copysign", "xlogy", "special_xlog1py", "special_zeta"}
_WRAPPING |= {f"bitwise_{name}" for name in ("and", "or", "xor", "left_shift", "right_shift")}
# With a dispatch mode on, PyTorch takes other formulas for their gradients.
_OTHER_GRADIENTS = {"aten::prod", "aten::prod.dim_int", "aten::cumprod", "aten::cumprod_", "aten::max", "aten::min"}
_OTHER_GRADIENTS |= {"aten::ormqr", "aten::linalg_householder_product"}


def key_of(operator: Any) -> Any:
    """The dispatch key of the kernel that tensors on the CPU get, or None."""
    keys = (key for key in ("CPU", *GENERIC_KEYS) if private_api.has_kernel(operator.name(), key))
    return next(map(dispatch_key, keys), None)


def treatment_of(operator: Any) -> Treatment:
    name = operator.name()
    base = stem(name)
    if key_of(operator) is None:
        return Treatment.FOREIGN
    if operator.namespace in ("pkc", "prims"):
        return Treatment.BLOCK
    if operator.namespace != "aten" or registration.stands_above_another(name):
        return Treatment.FOREIGN
    if registration.has_kernel_on_cpu(name):
        return Treatment.COMPOSED if base in LAYERS else Treatment.BLOCK
    has_own_kernel = private_api.has_kernel(name, "CPU")
    if private_api.has_kernel(name, "CompositeImplicitAutograd") and not has_own_kernel:
        return Treatment.COMPOSED
    if base == "lift_fresh":
        return Treatment.LITERAL
    if operator.is_view or torch.Tag.inplace_view in operator.tags:
        return Treatment.VIEW
    if base in ("empty", "empty_strided"):
        return Treatment.ALLOCATION
    return Treatment.PYTORCH if has_own_kernel or base in _DIRECT | _WRAPPING else Treatment.COMPOSED


def has_shape_from_values(operator: Any, arguments: tuple[Any, ...]) -> bool:
    if stem(operator.name()) == "index":
        return any(each is not None and each.dtype in (torch.bool, torch.uint8) for each in arguments[1])
    return torch.Tag.dynamic_output_shape in operator.tags or stem(operator.name()) == "_pack_padded_sequence"


def has_other_gradient(operator: Any, arguments: tuple[Any, ...]) -> bool:
    if operator.name() not in _OTHER_GRADIENTS or not torch.is_grad_enabled():
        return False
    return any(each.requires_grad for each in tensors_in(arguments))


@functools.cache
def _places_of_tensors(operator: Any) -> list[int]:
    """Where it takes a tensor and no number in its place."""
    if private_api.takes_numbers_as_tensors(operator.name().partition("::")[2].partition(".")[0]):
        return []
    parameters = private_api.schema_of_operator(operator).arguments
    return [place for place, each in enumerate(parameters) if str(each.type) == "Tensor" and not each.kwarg_only]


def with_numbers_as_tensors(operator: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A number that PyTorch passes as a tensor reaches a dispatch mode as a number. With none, the tuple stays."""
    for place in _places_of_tensors(operator):
        if isinstance(number := arguments[place], int | float | complex):
            others = tensors_in(arguments)
            dtype = torch.result_type(others[-1], number) if others else None
            arguments = (*arguments[:place], torch.tensor(number, dtype=dtype, device="cpu"), *arguments[place + 1 :])
    return arguments


def is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def with_generator(
    operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], generator: torch.Generator
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    names = [each.name for each in private_api.schema_of_operator(operator).arguments]
    if "generator" in names[: len(arguments)]:
        return tuple(
            generator if name == "generator" else each for name, each in zip(names, arguments, strict=False)
        ), keywords
    return arguments, keywords | {"generator": generator} if "generator" in names else keywords


def tensors_in(values: Any) -> list[torch.Tensor]:
    """Of an operator's arguments or results, which hold lists but nothing deeper."""
    found = []
    for value in values if isinstance(values, tuple | list) else [values]:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, tuple | list):
            found += [each for each in value if isinstance(each, torch.Tensor)]
    return found


def written_by(operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[torch.Tensor]:
    schema = private_api.schema_of_operator(operator)
    if not schema.is_mutable:
        return []
    named = dict(zip([each.name for each in schema.arguments], arguments, strict=False)) | keywords
    return tensors_in([named.get(each.name) for each in schema.arguments if each.is_write])
