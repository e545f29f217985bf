"""Hooking activations that a model calls as functions, such as `F.relu`, and not as modules."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actstress.activations.detection import ACTIVATION_FUNCTIONS, is_layer
from actstress.injection.hooks import FunctionSite
from actstress.support.tensors import is_distortable

FunctionHook = Callable[[FunctionSite, Tensor], Tensor | None]  # None leaves the value unchanged


class FunctionInterceptor(TorchFunctionMode):
    """Hooks the calls of `ACTIVATION_FUNCTIONS` in `model`, except within `activation_modules`."""

    def __init__(self, model: nn.Module, activation_modules: Collection[nn.Module]) -> None:
        super().__init__()
        self._activation_modules = activation_modules
        self._module_names = {module: name for name, module in model.named_modules()}
        self._weighted_modules = {m for m in model.modules() if any(map(is_layer, m.modules()))}
        self._hook: FunctionHook | None = None
        self._running_modules: list[nn.Module] = []
        self._previous_name = "input"

    @contextmanager
    def register_hook(self, hook: FunctionHook) -> Iterator[None]:
        """Call `hook` on each function's output, in the one pass in the block."""
        self._hook = hook
        self._running_modules = []
        self._previous_name = "input"
        with ExitStack() as hooks:
            for module, name in self._module_names.items():
                hooks.enter_context(module.register_forward_pre_hook(self._enter_module))
                hooks.enter_context(module.register_forward_hook(partial(self._exit_module, name)))
            hooks.enter_context(self)
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        function_name = func.__name__.strip("_")
        if function_name not in ACTIVATION_FUNCTIONS or not self._is_in_plain_forward():
            return output
        if not (isinstance(output, Tensor) and is_distortable(output)):
            return output
        assert self._hook
        site = FunctionSite(f"{function_name}({self._previous_name})", self._running_modules[-1])
        new_output = self._hook(site, output)
        # The model may ignore the result of an in-place function.
        return output if new_output is None else output.copy_(new_output)

    def _is_in_plain_forward(self) -> bool:
        modules = self._running_modules
        return bool(modules) and not any(module in self._activation_modules for module in modules)

    def _enter_module(self, module: nn.Module, _: Any) -> None:
        self._running_modules.append(module)

    def _exit_module(self, name: str, module: nn.Module, *_: Any) -> None:
        self._running_modules.pop()
        if module in self._weighted_modules:
            self._previous_name = name
