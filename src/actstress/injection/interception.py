"""Redirecting modules' calls, without hooks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn


@contextmanager
def intercept_calls(modules: Iterable[nn.Module], handler: Callable[..., Any]) -> Iterator[None]:
    """Redirect calls of `modules` to `handler(module, forward, *args, **kwargs)` in the block."""
    instance_forwards = {module: vars(module).get("forward") for module in modules}
    try:
        for module in instance_forwards:
            wrapper = partial(handler, module, module.forward)
            vars(wrapper)["__wrapped__"] = module.forward  # some models inspect its signature
            vars(module)["forward"] = wrapper
        yield
    finally:
        for module, forward in instance_forwards.items():
            vars(module).pop("forward", None)
            if forward:
                vars(module)["forward"] = forward
