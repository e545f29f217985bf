"""Tracing the activations that a forward pass calls, and what uses their outputs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from actstress.activations.detection import (
    NAMED_ACTIVATION_FUNCTIONS,
    SIGMOID_FUNCTIONS,
    find_activation_modules,
)
from actstress.support.errors import UserError
from actstress.support.tensors import OperationTracer, find_tensors, get_storage_pointer
from actstress.support.unit_axes import AxisTracker, Layout

NONLINEAR_FUNCTIONS = {*NAMED_ACTIVATION_FUNCTIONS, "lstm", "gru", "rnn_tanh", "rnn_relu"}
SATURATING_INPUT = 30.0  # a sigmoid maps ± this to about 1 and 0


class Slot(NamedTuple):
    """An attribute that holds an activation module. Several slots may share one module."""

    parent: nn.Module
    name: str


@dataclass(eq=False)
class ActivationCall:
    """One call of an activation, on a value that depends on the model's input.

    Attributes:
        name: The path of its slot, or the name of the function.
        slot: None if the activation is a function that `caller` calls directly.
        caller: The path and class of the innermost module that was running.
        inputs: The value before the activation.
        layout: The unit axis of that value.
        is_gate: Whether it rises from 0 to 1, and multiplies another value or gives the output.
    """

    name: str
    slot: Slot | None
    caller: str
    inputs: Tensor
    layout: Layout
    is_gate: bool = False


@torch.no_grad()
def trace_activation_calls(model: nn.Module, example: Tensor) -> list[ActivationCall]:
    """Run `model`, which must be in eval mode, on `example`. List the calls in their order."""
    activations = find_activation_modules(model, lambda: model(example.clone()))
    tracer = _CallTracer(model)
    with ExitStack() as cleanup:
        for path, module in list(model.named_modules(remove_duplicate=False)):
            parent_path, _, name = path.rpartition(".")
            if path and module in activations:
                slot = Slot(model.get_submodule(parent_path), name)
                if getattr(*slot) is module:  # a shared parent has several paths
                    recorder = _SlotRecorder(partial(tracer.record_module, path, slot, module))
                    cleanup.enter_context(replace_attribute(*slot, recorder))
            else:
                label = f"{path or 'the model'} ({type(module).__name__})"
                cleanup.enter_context(module.register_forward_pre_hook(partial(tracer.push, label)))
                cleanup.enter_context(module.register_forward_hook(tracer.pop))
        with OperationTracer(tracer.record_operation):
            outputs = model(example.clone())
    for output in find_tensors(outputs):
        if call := tracer.sigmoid_calls.get(output):
            call.is_gate = True
    return tracer.calls


@contextmanager
def replace_attribute(module: nn.Module, name: str, value: object) -> Iterator[None]:
    """Set an attribute or a child of `module` within the block."""
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        if not isinstance(original, nn.Module):  # torch lets only a module replace a child
            delattr(module, name)
        setattr(module, name, original)


class _SlotRecorder(nn.Module):
    """Stands in for a slot's activation, since a hook cannot tell which slot was called."""

    def __init__(self, record_call: Any) -> None:
        super().__init__()
        self.forward = record_call


class _CallTracer:
    """Records a pass's activation calls.

    Attributes:
        sigmoid_calls: By tensor, the sigmoid's call that it derives from, with no other value and
            no weight matrix.
    """

    def __init__(self, model: nn.Module) -> None:
        self.calls: list[ActivationCall] = []
        self._axes = AxisTracker()
        self._callers: list[str] = []
        self._running_activation: str | None = None
        self.sigmoid_calls = WeakIdKeyDictionary()
        self._origins = WeakIdKeyDictionary()  # by tensor, the one that it is a rescaling of
        self._overwritten_inputs = WeakIdKeyDictionary()  # the path of each in-place activation
        # The tensors that do not depend on the input, by storage. References keep those unique.
        tensors = [*model.parameters(), *model.buffers()]
        self._constants = {get_storage_pointer(tensor): tensor for tensor in tensors}

    def push(self, label: str, *_: object) -> None:
        self._callers.append(label)

    def pop(self, *_: object) -> None:
        self._callers.pop()

    def record_module(self, path: str, slot: Slot, module: nn.Module, inputs: Tensor) -> Tensor:
        self._running_activation = path
        copy = inputs.clone()
        output = module(copy)
        limits = [module(torch.full_like(inputs, sign * SATURATING_INPUT)) for sign in (-1, 1)]
        is_sigmoidal = all((limit - index).abs().max() < 1e-3 for index, limit in enumerate(limits))
        self._running_activation = None
        if output is copy:
            self._overwritten_inputs[inputs] = path
        self._add_call(path, slot, inputs, output, is_sigmoidal)
        return output

    def record_operation(self, name: str, operands: list[Tensor], result: Tensor) -> None:
        self._axes.track_operation(name, operands, result)
        values = [value for value in operands if get_storage_pointer(value) not in self._constants]
        if operands and not values:
            self._constants[get_storage_pointer(result)] = result
        self._check_operation(name, values)
        if self._running_activation:
            return
        if name in NONLINEAR_FUNCTIONS:
            self._add_call(name, None, operands[0], result, name in SIGMOID_FUNCTIONS)
        elif name in ("mul", "multiply") and len(values) == 2:
            self._record_gating(*values)
            self._record_gating(*values[::-1])
        elif values and (len(values) == 1 or name.endswith("_as")):
            weights = [operand for operand in operands if isinstance(operand, nn.Parameter)]
            if all(weight.dim() < 2 for weight in weights):
                self.sigmoid_calls[result] = self.sigmoid_calls.get(values[0])
                if result.shape == values[0].shape and result is not values[0]:
                    self._origins[result] = self._get_origin(values[0])

    def _check_operation(self, name: str, values: list[Tensor]) -> None:
        """Raise `UserError` if replacing an activation would also remove this operation's input."""
        if self._running_activation and "dropout" in name:
            raise UserError(f"{self._running_activation} also applies dropout; separate the two")
        for value in values:
            if path := self._overwritten_inputs.get(value):
                raise UserError(
                    f"{path} works in place, and its input is read again; use its result instead"
                )

    def _record_gating(self, gate: Tensor, value: Tensor) -> None:
        """Record that `gate` multiplies `value`."""
        if call := self.sigmoid_calls.get(gate):
            call.is_gate = self._get_origin(call.inputs) is not self._get_origin(value)
            if not call.is_gate:
                call.name, call.slot = "x * sigmoid(x)", None

    def _get_origin(self, value: Tensor) -> Tensor:
        return self._origins.get(value, value)

    def _add_call(
        self, name: str, slot: Slot | None, inputs: Tensor, output: Tensor, is_sigmoidal: bool
    ) -> None:
        if get_storage_pointer(inputs) not in self._constants:
            layout = self._axes.get_layout(inputs)
            call = ActivationCall(name, slot, self._callers[-1], inputs, layout)
            self.calls.append(call)
            self.sigmoid_calls[output] = call if is_sigmoidal else None
