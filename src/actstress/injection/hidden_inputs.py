"""Detecting a module whose result depends on more than its arguments and its own weights."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from actstress.injection.interception import intercept_calls
from actstress.support.tensors import OperationTracer, find_tensors, get_storage_pointer


def has_hidden_inputs(model: nn.Module, run_pass: Callable[[], object]) -> bool:
    """Return whether a module reads another's weight or value that was not passed to it.

    That happens through a closure, or through a variable in which a hook stores a value.
    """
    # The weights and the values of this pass, by storage. References keep the pointers unique.
    tensors = {get_storage_pointer(weight): weight.data for weight in model.parameters()}
    scopes: list[set[int]] = []  # for each running module, the storages that it has received
    hidden_pointers: set[int] = set()

    def add_to_scope(values: Any) -> None:
        for value in find_tensors(values):
            tensors.setdefault(get_storage_pointer(value), value)
            scopes[-1].add(get_storage_pointer(value))

    def trace_call(module: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        scopes.append(set(map(get_storage_pointer, [*module.parameters(), *module.buffers()])))
        add_to_scope((args, kwargs))
        outputs = forward(*args, **kwargs)
        scopes.pop()
        if scopes:
            add_to_scope(outputs)
        return outputs

    def trace_operation(_: str, operands: list[Tensor], result: Tensor) -> None:
        if scopes:
            pointers = set(map(get_storage_pointer, operands)) & tensors.keys()
            hidden_pointers.update(pointers - scopes[-1])
            add_to_scope(result)

    with intercept_calls(model.modules(), trace_call), OperationTracer(trace_operation):
        run_pass()
    return bool(hidden_pointers)
