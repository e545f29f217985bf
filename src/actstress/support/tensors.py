"""Inspecting the tensors in a model's nested inputs and outputs, and in its operations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from actstress.support.torch_internals import tree_leaves, tree_map_only


class OperationTracer(TorchFunctionMode):
    """Calls `callback(name, operands, result)` for each tensor that a torch operation returns."""

    def __init__(self, callback: Callable[[str, list[Tensor], Tensor], None]) -> None:
        super().__init__()
        self._callback = callback

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs or {}))
        for result in find_tensors(results):
            self._callback(func.__name__.strip("_"), find_tensors((args, kwargs)), result)
        return results


def find_tensors(values: Any) -> list[Tensor]:
    """List the tensors among the leaves of nested `values`."""
    if isinstance(values, Tensor):
        return [values]
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def is_distortable(tensor: Tensor) -> bool:
    """Return whether `tensor` is an array of floats with 16 or more bits (float8 is quantized)."""
    return tensor.is_floating_point() and tensor.element_size() > 1 and tensor.dim() > 0


def clone_tensors(values: Any) -> Any:
    """Return nested `values` with each tensor cloned."""
    return tree_map_only(Tensor, Tensor.clone, values)


def are_tensors_equal(first: Any, second: Any) -> bool:
    """Return whether two nested values contain equal tensors, at least one. NaN equals nothing."""
    first_tensors = find_tensors(first)
    second_tensors = find_tensors(second)
    if not first_tensors or len(first_tensors) != len(second_tensors):
        return False
    return all(map(torch.equal, first_tensors, second_tensors))


def create_nan_like(value: Tensor) -> Tensor:
    """Return a tensor like `value` filled with NaN, or `value` if it is not floating-point."""
    return torch.full_like(value, torch.nan) if value.is_floating_point() else value


def get_storage_pointer(tensor: Tensor) -> int:
    """Return the address of the storage that `tensor` and its views share, or else its `id`."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return id(tensor)
    return tensor.untyped_storage().data_ptr() or id(tensor)
