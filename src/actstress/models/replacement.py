"""`actstress.replace_activations`: putting the activation under test into any module."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from actstress.activations import list_layer_activations
from actstress.activations.modules import FunctionModule, create_activation, get_projection_count
from actstress.models.activation_calls import (
    NONLINEAR_FUNCTIONS,
    ActivationCall,
    Slot,
    replace_attribute,
    trace_activation_calls,
)
from actstress.models.blueprint import Site, find_site_modules
from actstress.models.params import POST_ACTIVATION_SITE, PRE_ACTIVATION_SITE
from actstress.support.errors import UserError, format_error


def replace_activations[Model: nn.Module](model: Model, activation: Any, example: Tensor) -> Model:
    """Replace a model's activations in place, and mark the sites before and after each.

    Each call in a forward pass gets a new instance, even if the model reuses one module. A sigmoid
    stays if it multiplies another value, as a gate does, or if it is the model's output. The sites
    are named `pre_activation` and `post_activation`.

    Args:
        model: Any module. Its activations must be modules, or functions stored as attributes.
        activation: A built-in name, a hybrid, a dotted path, or a class, module or function.
        example: A batch of inputs, on which the model runs in eval mode to reveal its calls.

    Returns:
        `model`, in the mode that it had.

    Raises:
        UserError: If the model has no activation, or one that cannot be replaced, or if
            `activation` is gated. The model is then unchanged.
    """
    if not isinstance(example, Tensor):
        raise UserError(f"`example` is a {type(example).__name__}; expected a tensor of inputs")
    if POST_ACTIVATION_SITE in find_site_modules(model):
        raise UserError(
            f"`model` already has a site named {POST_ACTIVATION_SITE}; pass a newly created model"
        )
    calls = _find_replaceable_calls(model, example)
    definitions = [activation] * len(calls)
    if isinstance(activation, str):
        definitions = list_layer_activations(activation, len(calls))
    instances_by_slot: dict[Slot, list[nn.Module]] = {}
    with torch.random.fork_rng(devices=[]):
        for call, definition in zip(calls, definitions, strict=True):
            assert call.slot
            instances_by_slot.setdefault(call.slot, []).append(_create_instance(definition, call))
            torch.rand((), device="cpu")  # so that the next instance gets other random weights
    for (parent, name), instances in instances_by_slot.items():
        replacement = instances[0]
        if len(instances) > 1:
            replacement = ActivationCycle(instances, f"{type(parent).__name__}.{name}")
            model.register_forward_pre_hook(replacement.reset_index)
            model.register_forward_hook(replacement.check_index)
        setattr(parent, name, replacement.train(parent.training))
    _disable_fused_transformers(model)
    return model


class ActivationCycle(nn.ModuleList):
    """Replaces a module that a forward pass calls several times: call k goes to instance k."""

    def __init__(self, instances: Sequence[nn.Module], name: str) -> None:
        super().__init__(instances)
        self.name = name
        self.next_index = 0

    def forward(self, x: Tensor) -> Tensor:
        instance = self[self.next_index]
        self.next_index = (self.next_index + 1) % len(self)
        return instance(x)

    def reset_index(self, *_: object) -> None:
        self.next_index = 0  # an exception may have interrupted the previous pass

    def check_index(self, *_: object) -> None:
        if self.next_index:
            raise UserError(
                f"{self.name} was called {len(self)} times on the example of replace_activations, "
                "but not on this input; give each call a module of its own"
            )


def _find_replaceable_calls(model: nn.Module, example: Tensor) -> list[ActivationCall]:
    """List the calls in the slots that hold no gate. Raise if any other call is not a gate."""
    with ExitStack() as cleanup:
        for module in list(model.modules()):
            cleanup.enter_context(replace_attribute(module, "training", False))
            for name, value in list(vars(module).items()):
                if getattr(value, "__name__", "").strip("_") in NONLINEAR_FUNCTIONS:
                    cleanup.enter_context(replace_attribute(module, name, FunctionModule(value)))
        try:
            calls = trace_activation_calls(model, example)
        except UserError:
            raise
        except Exception as error:  # a user's model may raise anything
            raise UserError(
                f"`model` fails on `example`, of shape {tuple(example.shape)}: "
                f"{format_error(error)}"
            ) from error
    gate_slots = {call.slot for call in calls if call.is_gate}
    calls = [call for call in calls if not call.is_gate]
    for call in calls:
        if call.slot is None:
            raise UserError(
                f"{call.caller} calls the function {call.name}, which cannot be replaced; make "
                "that activation a module, such as torch.nn.ReLU()"
            )
        if call.slot in gate_slots:
            raise UserError(
                f"{call.name} is called both as a gate and as an activation; give each a module "
                "of its own"
            )
    if not calls:
        raise UserError("`model` calls no activation on `example`, other than gates")
    return calls


def _create_instance(definition: Any, call: ActivationCall) -> nn.Module:
    """Create the activation for one call, between its two sites."""
    if get_projection_count(definition) > 1:
        raise UserError(
            f"{definition} is gated, and needs twice the inputs that the model's layers produce; "
            "use another activation, or a builder that reads `blueprint.projections`"
        )
    value = call.inputs
    axis = -1 if call.layout.axis is None and value.dim() <= 2 else call.layout.axis
    if axis is None:
        raise UserError(
            f"cannot infer the unit axis of {call.name}, whose input has the shape "
            f"{tuple(value.shape)}; write a builder with `blueprint.activation` and `Site`"
        )
    unit_count = value.shape[axis]
    activation = create_activation(definition, unit_count, axis).to(value.device, value.dtype)
    if unit_count < 2:  # a mask needs two units
        return activation
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        pre_activation=Site(PRE_ACTIVATION_SITE, unit_count, axis),
        activation=activation,
        post_activation=Site(POST_ACTIVATION_SITE, unit_count, axis),
    )
    return nn.Sequential(layers)


def _disable_fused_transformers(model: nn.Module) -> None:
    """Turn off the inference path of torch's transformers, which has ReLU or GELU built in."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
