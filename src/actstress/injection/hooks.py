"""The site types (an output, input, weight or function call), and registering hooks on them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from actstress.support.tensors import is_distortable
from actstress.support.torch_internals import tree_flatten, tree_unflatten

INPUT_SUFFIX = ":input"

Hook = Callable[[Tensor], Tensor | None]  # returns the new value, or None to leave it unchanged


@dataclass(frozen=True)
class ValueSite:
    """A module's output or input.

    Attributes:
        name: The module's qualified name, followed by `INPUT_SUFFIX` for its input.
        module: The module.
        is_named_explicitly: False if a glob or a type matched it.
        axis: The unit axis, if it is known whatever `axis` the user passes.
    """

    name: str
    module: nn.Module
    is_named_explicitly: bool = field(default=True, compare=False)
    axis: int | None = field(default=None, compare=False)

    def register_hook(self, hook: Hook) -> AbstractContextManager[Any]:
        """Apply `hook` to the site's first floating-point tensor, before any existing hook.

        Returns:
            A context manager that removes the hook on exit.
        """
        if getattr(self.module, "inplace", False) is True:
            hook = partial(_apply_in_place, hook)
        if self.name.endswith(INPUT_SUFFIX):
            pre_hook = partial(_apply_to_input, hook)
            return self.module.register_forward_pre_hook(pre_hook, with_kwargs=True, prepend=True)
        return self.module.register_forward_hook(partial(_apply_to_output, hook), prepend=True)


@dataclass(frozen=True)
class WeightSite:
    """A module's parameter.

    Attributes:
        name: The module's qualified name, a colon, and the parameter's name.
        module: The module that owns the parameter.
        is_named_explicitly: True if the user gave the full name, and false if a glob matched it.
    """

    name: str
    module: nn.Module
    is_named_explicitly: bool = field(default=True, compare=False)

    @property
    def weight(self) -> Tensor:
        return getattr(self.module, self.name.rpartition(":")[2]).data


@dataclass(frozen=True)
class FunctionSite:
    """The outputs of the calls of one activation function that follow one module.

    Attributes:
        name: The function's name and, in parentheses, that of the last module to return before the
            call, among those that contain a layer: `relu(conv1)`.
        module: The module whose `forward` calls the function.
    """

    name: str
    module: nn.Module


AnySite = ValueSite | WeightSite


@contextmanager
def register_hooks(hooks: Iterable[tuple[ValueSite, Hook]]) -> Iterator[None]:
    """Register `hooks` for the duration of the block. At one site, a later hook runs first."""
    with ExitStack() as handles:
        for site, hook in hooks:
            handles.enter_context(site.register_hook(hook))
        yield


def _apply_in_place(hook: Hook, value: Tensor) -> Tensor | None:
    """Write the result of `hook` into `value`, as an in-place module's output may be ignored."""
    new_value = hook(value)
    if new_value is None or value.requires_grad:  # the backward pass needs the original value
        return new_value
    value.copy_(new_value)
    return None


def _apply_to_output(hook: Hook, _: nn.Module, args: Any, outputs: Any) -> Any:
    return _apply_to_first_tensor(outputs, hook)


def _apply_to_input(hook: Hook, _: nn.Module, args: tuple[Any, ...], kwargs: Any) -> Any:
    if not args or not _is_distortable_tensor(args[0]):
        return _apply_to_first_tensor((args, kwargs), hook)
    first_argument = hook(args[0])
    return None if first_argument is None else ((first_argument, *args[1:]), kwargs)


def _apply_to_first_tensor(values: Any, hook: Hook) -> Any:
    """Apply `hook` to the first distortable tensor in nested `values`.

    Returns:
        The new nested values, or None if they are unchanged.
    """
    if _is_distortable_tensor(values):
        return hook(values)
    leaves, structure = tree_flatten(values)
    for index, leaf in enumerate(leaves):
        if _is_distortable_tensor(leaf):
            leaves[index] = hook(leaf)
            return None if leaves[index] is None else tree_unflatten(leaves, structure)
    return None


def _is_distortable_tensor(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and is_distortable(leaf)
