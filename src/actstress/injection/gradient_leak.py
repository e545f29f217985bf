"""Raising the slope of a model's activations in the backward pass, with forward values unchanged.

A saturated activation has no gradient, which hides adversarial examples from an attack. The leak
is a form of BPDA (Athalye et al. 2018).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actstress.activations.detection import ACTIVATION_FUNCTIONS, find_activation_modules


class GradientLeak:
    """Adds `slope` to the derivative of each activation of `model`, within `register`.

    An activation is an outermost module that is elementwise and not affine, whatever its class, or
    else a call of one of the `ACTIVATION_FUNCTIONS`.

    Args:
        model: The module whose activations get the leak.
        run_pass: Runs `model` once on a few examples.
    """

    def __init__(self, model: nn.Module, run_pass: Callable[[], object]) -> None:
        self.slope = 0.0
        self._modules = find_activation_modules(model, run_pass)
        self._module_inputs: list[Tensor] = []  # of the activation modules that are running
        self._mode = _FunctionLeak(self)
        self._needs_mode = True
        with self.register(0):
            run_pass()
        self._needs_mode = self._mode.has_matched

    @property
    def is_in_module(self) -> bool:
        return bool(self._module_inputs)

    @contextmanager
    def register(self, slope: float) -> Iterator[None]:
        """Apply a leak of `slope` to the forward passes in the block."""
        self.slope = slope
        handles = []  # not an ExitStack, which costs as much as a small model's forward pass
        try:
            for module, is_in_place in self._modules.items():
                if is_in_place or self._needs_mode:
                    handles.append(module.register_forward_pre_hook(self._save_input))
                handles.append(module.register_forward_hook(self._add_leak, prepend=True))
            with self._mode if self._needs_mode else nullcontext():
                yield
        finally:
            self._module_inputs.clear()
            for handle in handles:
                handle.remove()

    def _save_input(self, module: nn.Module, args: tuple[Tensor]) -> tuple[Tensor] | None:
        self._module_inputs.append(args[0])
        return (args[0].clone(),) if self._modules[module] else None

    def _add_leak(self, module: nn.Module, args: tuple[Tensor], output: Tensor) -> Tensor:
        if not self._module_inputs:  # `_save_input` is not registered
            return _Leak.apply(output, args[0], self.slope)
        inputs = self._module_inputs[-1]
        result = _apply_leak(output, inputs, self.slope, is_in_place=self._modules[module])
        self._module_inputs.pop()
        return result


class _Leak(torch.autograd.Function):
    """Returns `output`, with a derivative with respect to `inputs` that is `slope` higher."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, inputs: Tensor, slope: float) -> Tensor:
        ctx.slope = slope
        return output.detach()  # a view could not be changed in place later

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return gradient, ctx.slope * gradient, None


def _apply_leak(output: Tensor, inputs: Tensor, slope: float, is_in_place: bool) -> Tensor:
    """Attach the leak. An in-place activation ran on a copy, so write its result to `inputs`."""
    result = _Leak.apply(output, inputs, slope)
    return inputs.copy_(result) if is_in_place else result


class _FunctionLeak(TorchFunctionMode):
    """Applies the leak to calls of the `ACTIVATION_FUNCTIONS` outside activation modules."""

    def __init__(self, leak: GradientLeak) -> None:
        super().__init__()
        self._leak = leak
        self.has_matched = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        if name.strip("_") not in ACTIVATION_FUNCTIONS or self._leak.is_in_module or not args:
            return func(*args, **kwargs)
        self.has_matched = True
        inputs, *other_args = args
        if not inputs.requires_grad:
            return func(*args, **kwargs)
        is_in_place = name.endswith("_") or kwargs.get("inplace", False)
        output = func(inputs.clone() if is_in_place else inputs, *other_args, **kwargs)
        if output.shape != inputs.shape:  # a clamp's limits may broadcast
            return output
        return _apply_leak(output, inputs, self._leak.slope, is_in_place)
