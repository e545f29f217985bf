"""The builders of networks that are not built in: a timm model, or a user's dotted path."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import nn

from actstress.models.blueprint import Blueprint
from actstress.models.params import TIMM_PREFIX, ModelParams
from actstress.models.replacement import replace_activations
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.schema import import_object

# A model library's constructor downloads weights if its parameter of such a name is true.
DOWNLOAD_PARAMETERS = {"pretrained", "weights", "weights_backbone"}


def find_external_builder(model: ModelParams) -> Callable[[Blueprint], Any]:
    """Return the builder for `model.kind`. Raise `UserError` unless it takes a blueprint."""
    if model.timm_name:
        return build_timm_model
    builder = import_object(model.kind)
    try:
        parameter_name, *_ = signature(builder).bind(None).arguments
    except (TypeError, ValueError):
        parameter_name = None
    if parameter_name is None or parameter_name in DOWNLOAD_PARAMETERS:
        raise UserError(
            f"{model.kind} is not a builder, whose one argument is a Blueprint; for a library's "
            f"model use {TIMM_PREFIX}NAME, or write a builder that passes the model to "
            "actstress.replace_activations"
        )
    return builder


def build_timm_model(blueprint: Blueprint) -> nn.Module:
    """Create a timm model with random weights, and put the activation under test into it."""
    try:
        import timm
    except ImportError:
        raise UserError("timm is not installed; install the extra `actstress[timm]`") from None
    name = blueprint.model.timm_name
    if not timm.is_model(name):
        raise make_unknown_name_error("timm model", name, timm.list_models())
    channel_count, *image_size = blueprint.inputs
    options: dict[str, object] = {"in_chans": channel_count, "num_classes": blueprint.classes}
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = tuple(image_size)
    network = timm.create_model(name, pretrained=False, **options)
    network.to(memory_format=torch.channels_last)
    example = torch.zeros(2, *blueprint.inputs)
    try:
        return replace_activations(network, blueprint.activation_name, example)
    except UserError as error:
        raise UserError(f"{str(error).rstrip('.:')}. Another timm model may work") from None
