"""Creation of activation modules by name. Each acts on the last axis, and may have parameters."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from actstress.support.errors import UserError
from actstress.support.schema import import_object

GELU_CAP = 1.0  # equal to the bound of tanh
MARKER_ATTRIBUTE = "is_activation_under_test"  # set on each module of `create_activation`
TANH_SHIFT = 1.3  # makes `tanh_shifted` as sparse as GELU on standard normal inputs


class FunctionModule(nn.Module):
    """Wraps a function of one tensor as a module."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)

    def extra_repr(self) -> str:
        return getattr(self.function, "__name__", "")


class AxisActivation(nn.Module):
    """Applies `activation`, which expects the unit axis last, to a value with units on `axis`."""

    def __init__(self, activation: nn.Module, axis: int) -> None:
        super().__init__()
        self.activation = activation
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x.movedim(self.axis, -1)).movedim(-1, self.axis)


def relu_squared(x: Tensor) -> Tensor:
    return x.relu().square()


def tanh_shifted(x: Tensor) -> Tensor:
    """Compute `1 + tanh(x - TANH_SHIFT)`, using `1 + tanh(z) = 2 * sigmoid(2z)`."""
    return 2 * (2 * (x - TANH_SHIFT)).sigmoid()


def gelu_capped(x: Tensor) -> Tensor:
    return GELU_CAP * (functional.gelu(x) / GELU_CAP).tanh()


class DynamicTanh(nn.Module):
    """`gamma * tanh(alpha * x) + beta`, with a scalar `alpha` and per-unit `gamma` and `beta`."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.full((1,), 0.5))
        self.gamma = nn.Parameter(torch.ones(units))
        self.beta = nn.Parameter(torch.zeros(units))

    def forward(self, x: Tensor) -> Tensor:
        return self.gamma * (self.alpha * x).tanh() + self.beta


class SwiGLU(nn.Module):
    """A gated activation from [..., 2 * units] to [..., units]. The first half is the gate."""

    projections = 2  # inputs per unit

    def forward(self, x: Tensor) -> Tensor:
        gate, value = x.chunk(2, dim=-1)
        return functional.silu(gate) * value


# These have no parameters and act on each element, so they accept any axis order.
ELEMENTWISE_ACTIVATIONS: dict[str, Any] = {
    "identity": nn.Identity,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "tanh_shifted": tanh_shifted,
    "hardtanh": nn.Hardtanh,
    "asinh": torch.asinh,
    "softshrink": nn.Softshrink,
    "relu": nn.ReLU,
    "relu1": nn.Hardtanh(0.0, 1.0),
    "relu_squared": relu_squared,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "gelu_approx": nn.GELU("tanh"),
    "gelu_capped": gelu_capped,
    "silu": nn.SiLU,
    "mish": nn.Mish,
}
ACTIVATIONS = ELEMENTWISE_ACTIVATIONS | {
    "prelu": nn.PReLU,
    "dyt": DynamicTanh,
    "swiglu": SwiGLU,
    "softmax": nn.Softmax(-1),
}


def get_projection_count(activation: Any) -> int:
    """Return the number of inputs per unit of `activation`: 2 if gated, else 1."""
    return getattr(_find_definition(activation), "projections", 1)


def create_activation(activation: Any, unit_count: int, axis: int = -1) -> nn.Module:
    """Create a module that maps `unit_count * projections` inputs to `unit_count` outputs.

    Args:
        activation: A built-in name, or a class, module or function, or the dotted path of one.
        unit_count: The width of the layer.
        axis: The unit axis of the module's input.

    Raises:
        UserError: If a plug-in cannot be imported or called, or returns the wrong shape.
    """
    definition = _find_definition(activation)
    name = activation if isinstance(activation, str) else repr(activation)
    # Fork the global generator, so that the initial weights of later layers do not depend on how
    # many random weights this activation has.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**62, (), device="cpu")))
        try:
            module = _instantiate_module(definition, unit_count)
            if name not in ACTIVATIONS:
                input_size = unit_count * get_projection_count(activation)
                _check_output_shape(deepcopy(module), input_size, unit_count)
        except Exception as error:  # a user's code may raise anything
            raise UserError(f"{name} does not work as an activation: {error}") from None
    setattr(module, MARKER_ATTRIBUTE, True)
    return module if axis == -1 or name in ELEMENTWISE_ACTIVATIONS else AxisActivation(module, axis)


def find_activation_parameters(network: nn.Module) -> set[nn.Parameter]:
    """Return the parameters of the modules in `network` that `create_activation` created."""
    activations = [module for module in network.modules() if hasattr(module, MARKER_ATTRIBUTE)]
    return {parameter for module in activations for parameter in module.parameters()}


def _find_definition(activation: Any) -> Any:
    """Return the class, module or function that `activation` names, or is."""
    if not isinstance(activation, str):
        return activation
    return ACTIVATIONS[activation] if activation in ACTIVATIONS else import_object(activation)


def _instantiate_module(definition: Any, unit_count: int) -> nn.Module:
    """Copy a module, instantiate a class (with `units=` if accepted), or wrap a function."""
    if isinstance(definition, nn.Module):
        return deepcopy(definition)
    if _has_units_parameter(definition):
        return definition(units=unit_count)
    unwrapped = definition.func if isinstance(definition, partial) else definition
    return definition() if isinstance(unwrapped, type) else FunctionModule(definition)


def _has_units_parameter(definition: Any) -> bool:
    with suppress(ValueError):  # torch's built-in functions have no signature
        return "units" in signature(definition).parameters
    return False


def _check_output_shape(module: nn.Module, input_size: int, unit_count: int) -> None:
    input_shape = (3, input_size)
    expected_shape = (3, unit_count)
    actual_shape = tuple(module(torch.ones(input_shape)).shape)
    if actual_shape != expected_shape:
        raise UserError(
            f"it turns the shape {input_shape} into {actual_shape}; expected {expected_shape}"
        )
