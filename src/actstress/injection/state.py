"""Tracking how a forward pass changes a model's buffers and attributes, and their contents.

The changes are reverted after each pass, so that each fault carries its own state across batches.
"""

from collections import deque
from collections.abc import Iterable
from copy import copy
from functools import partial
from itertools import chain
from operator import is_
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from actstress.support.tensors import clone_tensors, find_tensors
from actstress.support.torch_internals import get_buffer_dict, get_tensor_version

MISSING = object()  # the value of an attribute that does not exist
CONTAINER_TYPES = (list, dict, set, deque)
# Types whose `__dict__` is not searched for state.
OPAQUE_TYPES = (Tensor, nn.Module, type, ModuleType, FunctionType, MethodType, partial)
BASE_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))  # such as the dicts of hooks and parameters


class AttributeKey(NamedTuple):
    """Identifies one attribute or buffer of one module."""

    namespace_index: int  # a namespace is a module's dict of attributes, or of buffers
    name: str


class StateDiff(NamedTuple):
    """The difference between a model's state and its initial state.

    Attributes:
        attributes: The new value of each attribute or buffer that was assigned or deleted.
        contents: A copy of each tensor or container that was modified in place, by its index
            among those that `ModelState` tracks.
    """

    attributes: dict[AttributeKey, Any]
    contents: dict[int, Any]


class ModelState:
    """A snapshot of a model's initial state, against which it is compared after each pass.

    Attributes:
        write_only_keys: The attributes that each pass assigns, and that the next does not read.
    """

    def __init__(self, model: nn.Module) -> None:
        modules = list(model.modules())
        self._namespaces: list[dict[str, Any]] = [vars(module) for module in modules]
        self._namespaces += [get_buffer_dict(module) for module in modules]
        self._initial_namespaces = [dict(namespace) for namespace in self._namespaces]
        self._last_values = self._list_values()
        items = chain.from_iterable(namespace.items() for namespace in self._namespaces)
        objects = _find_tensors_and_containers(
            value for name, value in items if name not in BASE_MODULE_ATTRIBUTES
        )
        self._tensors = [value for value in objects if isinstance(value, Tensor)]
        containers = [value for value in objects if isinstance(value, CONTAINER_TYPES)]
        self._mutables = self._tensors + containers
        self._initial_contents = list(map(_copy_contents, self._mutables))
        self._versions = list(map(get_tensor_version, self._tensors))
        self._modified_indices: set[int] = set()  # the mutables that any pass has modified
        self.write_only_keys: set[AttributeKey] = set()

    def apply_diff(self, diff: StateDiff) -> None:
        """Change the model from its initial state to the state that `diff` describes."""
        for key, value in diff.attributes.items():
            self._set_attribute(key, clone_tensors(value))
        for index, contents in diff.contents.items():
            self._set_contents(index, contents)

    def compute_diff(self, compare_all: bool) -> StateDiff | None:
        """Return the changes from the initial state, or None if there are none.

        Args:
            compare_all: Whether to compare all tensors and containers. Otherwise the first in-place
                write to one is missed if it increments no version counter.
        """
        versions = list(map(get_tensor_version, self._tensors))
        if versions != self._versions:
            self._modified_indices.update(
                index for index, version in enumerate(versions) if version != self._versions[index]
            )
            self._versions = versions
        attributes = self._find_changed_attributes()
        has_only_flags = not any(
            type(value) in (int, float) or find_tensors(value) for value in attributes.values()
        )
        should_compare_all = compare_all or (attributes and has_only_flags)
        indices = range(len(self._mutables)) if should_compare_all else self._modified_indices
        changed_indices = [
            index
            for index in indices
            if not _are_contents_equal(self._mutables[index], self._initial_contents[index])
        ]
        self._modified_indices.update(changed_indices)
        if has_only_flags and not changed_indices:
            # Such flags record one-time initialization, so they become part of the initial state.
            for key, value in attributes.items():
                self._initial_namespaces[key.namespace_index][key.name] = value
            return None
        contents = {index: _copy_contents(self._mutables[index]) for index in changed_indices}
        return StateDiff(attributes, contents)

    def revert_diff(self, diff: StateDiff) -> None:
        """Restore the initial value of everything that `diff` lists."""
        for key in diff.attributes:
            initial_value = self._initial_namespaces[key.namespace_index].get(key.name, MISSING)
            self._set_attribute(key, initial_value)
        for index in diff.contents:
            self._set_contents(index, self._initial_contents[index])
        self._last_values = self._list_values()

    def _find_changed_attributes(self) -> dict[AttributeKey, Any]:
        values = self._list_values()
        if len(values) == len(self._last_values) and all(map(is_, values, self._last_values)):
            return {}
        self._last_values = values
        attributes = {}
        for index, namespace in enumerate(self._namespaces):
            initial_namespace = self._initial_namespaces[index]
            # `forward` is ignored because the prefix cache replaces it.
            for name in (namespace.keys() | initial_namespace.keys()) - {"forward"}:
                value = namespace.get(name, MISSING)
                if value is not initial_namespace.get(name, MISSING):
                    attributes[AttributeKey(index, name)] = value
        return attributes

    def _set_attribute(self, key: AttributeKey, value: Any) -> None:
        namespace = self._namespaces[key.namespace_index]
        namespace[key.name] = value
        if value is MISSING:
            del namespace[key.name]

    def _set_contents(self, index: int, contents: Any) -> None:
        """Overwrite the tensor or container at `index` in place."""
        mutable = self._mutables[index]
        if isinstance(mutable, Tensor):
            with torch.inference_mode(mutable.is_inference()):
                if mutable.shape == contents.shape:
                    mutable.data.copy_(contents)
                else:
                    mutable.data = contents.clone()
            return
        mutable.clear()
        if isinstance(mutable, dict | set):
            mutable.update(contents)
        else:
            mutable.extend(contents)

    def _list_values(self) -> list[Any]:
        return list(chain.from_iterable(map(dict.values, self._namespaces)))


def _find_tensors_and_containers(values: Iterable[Any]) -> list[Any]:
    """Search `values` recursively, including the attributes of objects up to one object deep.

    The depth is limited because a reference to a trainer, for example, can reach any object.
    """
    objects_by_id: dict[int, Any] = {}
    pending = [(value, False) for value in values]
    while pending:
        value, is_in_object = pending.pop()
        if id(value) in objects_by_id:
            continue
        if isinstance(value, (tuple, *CONTAINER_TYPES)):
            objects_by_id[id(value)] = value
            items = value.values() if isinstance(value, dict) else value
            pending += [(item, is_in_object) for item in items]
        elif _is_state_tensor(value):
            objects_by_id[id(value)] = value
        elif (
            not is_in_object and hasattr(value, "__dict__") and not isinstance(value, OPAQUE_TYPES)
        ):
            pending.append((vars(value), True))
    return list(objects_by_id.values())


def _is_state_tensor(value: Any) -> bool:
    """Return whether `value` is a dense tensor that holds data and is not a parameter."""
    is_tensor = isinstance(value, Tensor) and not isinstance(value, nn.Parameter)
    return is_tensor and value.layout == torch.strided and not value.is_meta


def _copy_contents(mutable: Any) -> Any:
    return mutable.detach().clone() if isinstance(mutable, Tensor) else copy(mutable)


def _are_contents_equal(current: Any, initial: Any) -> bool:
    """Compare sets and tensors by value (NaN equals NaN), and other containers by item identity."""
    if isinstance(current, set):
        return current == initial
    if isinstance(current, dict):
        has_same_keys = current.keys() == initial.keys()
        return has_same_keys and all(current[key] is initial[key] for key in current)
    if not isinstance(current, Tensor):
        return len(current) == len(initial) and all(map(is_, current, initial))
    if current.shape != initial.shape:
        return False
    if torch.equal(current, initial):
        return True
    are_both_nan = current.isnan() & initial.isnan()
    return bool((current.eq(initial) | are_both_nan).all())
