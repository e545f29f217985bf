"""Activation names: built-in names, dotted paths and hybrids. Does not import torch."""

from typing import Annotated

from pydantic import AfterValidator

from actstress.support.errors import make_unknown_name_error
from actstress.support.schema import is_dotted_path

ACTIVATION_FORMULAS = {
    "identity": "x",
    "sigmoid": "1 / (1 + exp(−x))",
    "tanh": "tanh(x)",
    "tanh_shifted": "1 + tanh(x − 1.3)",
    "hardtanh": "min(max(x, −1), 1)",
    "asinh": "ln(x + √(x² + 1))",
    "softshrink": "sign(x) · max(abs(x) − 0.5, 0)",
    "relu": "max(0, x)",
    "relu1": "min(max(0, x), 1)",
    "relu_squared": "max(0, x)²",
    "leaky_relu": "max(0.01x, x)",
    "prelu": "x if x > 0, else a·x; a trains, from 0.25",
    "elu": "x if x > 0, else exp(x) − 1",
    "gelu": "x · Φ(x)",
    "gelu_approx": "x/2 · (1 + tanh(√(2/π) · (x + 0.044715x³)))",
    "gelu_capped": "c · tanh(gelu(x) / c), with c = 1",
    "silu": "x · sigmoid(x)",
    "mish": "x · tanh(ln(1 + exp(x)))",
    "dyt": "γ · tanh(αx) + β; all three train, from 1, 0.5 and 0",
    "swiglu": "silu(a) · b, over two projections a and b",
    "softmax": "exp(xᵢ) / Σ exp(xⱼ), over the layer's units",
}


def canonicalize_activation(name: str) -> str:
    """Validate `name`, and return its spelling in results: lowercase, except in dotted paths."""
    if (
        "-" in name and name.lower().replace("-", "_") in ACTIVATION_FORMULAS
    ):  # `leaky-relu` is not a hybrid
        raise make_unknown_name_error("activation", name, ACTIVATION_FORMULAS)
    components = [
        component if is_dotted_path(component) else component.lower()
        for component in name.split("-", 1)
    ]
    for component in components:
        if component not in ACTIVATION_FORMULAS and not is_dotted_path(component):
            raise make_unknown_name_error("activation", component, ACTIVATION_FORMULAS)
    return "-".join(components)


def list_layer_activations(name: str, depth: int) -> list[str]:
    """Return an activation per layer. The hybrid `a-b` has `b` in the last layer, else `a`."""
    components = canonicalize_activation(name).split("-")
    return [components[0]] * (depth - 1) + [components[-1]]


ActivationName = Annotated[str, AfterValidator(canonicalize_activation)]
