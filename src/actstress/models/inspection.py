"""Validation and profiling of a network on a few examples, so that errors precede training."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from actstress.models.blueprint import Blueprint, Site, find_site_modules, set_intervention
from actstress.models.build import construct_network, get_weights
from actstress.models.params import check_parameter_count
from actstress.models.stacked import StackedMLP
from actstress.support.errors import UserError, format_error
from actstress.support.seeding import seed_torch


@dataclass(frozen=True)
class NetworkProfile:
    """The properties of a network that one forward pass measures. Sizes are per example.

    Attributes:
        sites: The unit count of each layer, by site name.
        shapes: The value's shape in each layer, with the unit axis last, by site name.
        parameter_names: The names from `named_parameters`.
        parameter_count: The total number of elements in the parameters.
        total_output_size: The total output size of the linear and convolutional layers.
        max_layer_size: The output size of the largest of those layers.
        uses_global_rng: Whether a training pass draws from torch's global generator.
        is_stackable: Whether `StackedMLP` computes the same function.
    """

    sites: dict[str, tuple[int, ...]]
    shapes: dict[str, list[tuple[int, ...]]]
    parameter_names: tuple[str, ...]
    parameter_count: int
    total_output_size: int
    max_layer_size: int
    uses_global_rng: bool
    is_stackable: bool


def inspect_network(blueprint: Blueprint, inputs: Tensor) -> NetworkProfile:
    """Construct the network, and profile it on the small CPU batch `inputs`.

    Raises:
        UserError: The network does not suit the data, is too large, or has a failing plug-in.
    """
    kind = blueprint.model.kind
    needs_images = kind in ("cnn", "resnet", "vit") or blueprint.model.timm_name
    if needs_images and len(blueprint.inputs) != 3:
        raise UserError(
            f"model.kind {kind} needs images, but the data is a table of {blueprint.inputs[0]} "
            "columns; use mlp, or provide arrays of shape [examples, height, width]"
        )
    try:
        return _profile_network(blueprint, inputs)
    except Exception as error:  # external code may raise any exception
        is_own_error = isinstance(error, UserError) and blueprint.model.is_built_in
        if is_own_error or not blueprint.external_names:
            raise
        cause = format_error(error)
        raise UserError(f"model.kind {kind} with {blueprint.activation_name}: {cause}") from None


def check_site_exists(site_names: Collection[str], name: str, required_by: str) -> None:
    """Raise `UserError` unless `name` is in `site_names`. `required_by` names the setting."""
    if name in site_names:
        return
    hint = "mark one with actstress.Site"
    if site_names:
        hint = f"its sites are {', '.join(site_names)}"
    raise UserError(f"{required_by} needs the site {name}, which the network lacks; {hint}")


def _profile_network(blueprint: Blueprint, inputs: Tensor) -> NetworkProfile:
    network = construct_network(blueprint, seed=0)
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    check_parameter_count(parameter_count, is_timm=bool(blueprint.model.timm_name))
    layer_sizes: list[int] = []
    site_shapes: dict[Site, tuple[int, ...]] = {}
    projection_counts = {1, blueprint.projections(0), blueprint.projections(-1)}

    def record_layer_size(_module: nn.Module, _args: object, outputs: object) -> None:
        if isinstance(outputs, Tensor):
            layer_sizes.append(outputs.numel() // len(inputs))

    def record_site_shape(site: Site, value: Tensor) -> Tensor:
        if site.units < 2 or value.shape[-1] / site.units not in projection_counts:
            raise UserError(
                f"site {site.name} has {site.units} units, but axis {site.axis} of its value has "
                f"size {value.shape[-1]}; expected equal sizes of 2 or more"
            )
        site_shapes[site] = tuple(value.shape[1:])
        return value

    set_intervention(network, record_site_shape)
    with ExitStack() as hooks, seed_torch(0, "inspection"):
        for module in network.modules():
            if any(parameter.dim() > 1 for parameter in module.parameters(recurse=False)):
                hooks.enter_context(module.register_forward_hook(record_layer_size))
        initial_rng_state = torch.get_rng_state()
        logits = network(inputs)
        uses_global_rng = not torch.equal(initial_rng_state, torch.get_rng_state())
    _check_logits(logits, inputs, blueprint.classes)
    for module in network.modules():
        if isinstance(module, Site) and module not in site_shapes:
            raise UserError(f"forward never calls the site {module.name}; call it or remove it")
    if blueprint.external_names:
        logits.sum().backward()  # an in-place operation may fail only in the backward pass

    is_deterministic_mlp = blueprint.model.kind == "mlp" and not uses_global_rng
    sites = {name: list(by_path.values()) for name, by_path in find_site_modules(network).items()}
    return NetworkProfile(
        sites={name: tuple(site.units for site in layers) for name, layers in sites.items()},
        shapes={name: [site_shapes[site] for site in layers] for name, layers in sites.items()},
        parameter_names=tuple(name for name, _ in network.named_parameters()),
        parameter_count=parameter_count,
        total_output_size=sum(layer_sizes),
        max_layer_size=max(layer_sizes, default=1),
        uses_global_rng=uses_global_rng,
        is_stackable=is_deterministic_mlp and _can_stack(blueprint, network, inputs),
    )


def _check_logits(logits: Tensor, inputs: Tensor, class_count: int) -> None:
    # A language model takes integer tokens, and returns logits for each of them.
    batch_shape = (len(inputs),) if inputs.is_floating_point() else tuple(inputs.shape)
    expected = (*batch_shape, class_count)
    actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if actual != expected:
        raise UserError(
            f"forward returns {actual} for {len(inputs)} examples; "
            f"expected logits of shape {expected}"
        )
    if not logits.requires_grad:
        raise UserError(
            "forward returns logits with requires_grad=False; "
            "expected them to depend on a trainable parameter"
        )


@torch.no_grad()
def _can_stack(blueprint: Blueprint, network: Any, inputs: Tensor) -> bool:
    """Return whether `StackedMLP` reproduces the logits of the MLP `network` on `inputs`.

    It may not if a plug-in activation has buffers, or is incompatible with `torch.vmap`.
    """
    if not blueprint.plugins:
        return True
    activations = nn.ModuleList(block.activation for block in network.blocks)
    if activations.state_dict().keys() == dict(activations.named_parameters()).keys():
        with suppress(Exception):
            stacked_network = StackedMLP(blueprint, [get_weights(network)] * 2).eval()
            logits = stacked_network(inputs.flatten(1).T)
            return torch.allclose(logits[1].T, network.eval()(inputs), rtol=1e-3, atol=1e-4)
    return False
