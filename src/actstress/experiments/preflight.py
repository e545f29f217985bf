"""Checking a run's networks, sites and distortions on a few examples, before training starts."""

__lazy_modules__ = ["actstress.injection.stress"]

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod

import torch
from torch import Tensor

from actstress.config.params import Params
from actstress.data.dataset import Dataset
from actstress.distortions import Distortion
from actstress.distortions.params import is_corruption
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import UnitStatistics
from actstress.evaluation.corrupted_inputs import corrupt_test_inputs, get_input_range
from actstress.evaluation.params import WEIGHTS_SITE, EvaluateParams
from actstress.evaluation.subset import select_test_examples
from actstress.experiments.checkpoint_set import iter_batches
from actstress.experiments.scoring import select_levels
from actstress.injection.sites import list_weight_site_names
from actstress.injection.stress import stress
from actstress.models.blueprint import Blueprint
from actstress.models.build import construct_network
from actstress.models.inspection import NetworkProfile, check_site_exists
from actstress.models.params import POST_ACTIVATION_SITE
from actstress.support.devices import CPU
from actstress.support.errors import UserError, format_error
from actstress.training.examples import ClassificationData
from actstress.training.noise import list_training_noise
from actstress.training.trainer import inspect_training

DUMMY_BATCH_SIZE = 3
DUMMY_WEIGHT_UNIT_COUNT = 4


def run_preflight(params: Params, data: Dataset) -> None:
    """Raise a `UserError` if a network, site or distortion in `params` would fail on `data`."""
    training_data = ClassificationData(data, CPU)
    dummy_data = select_test_examples(data, DUMMY_BATCH_SIZE)
    distortions = {
        entry.create_distortion(name): entry.levels for name, entry in params.distortions.items()
    }
    site_distortions = {key: levels for key, levels in distortions.items() if not key.acts_on_input}
    for activation in params.activation_names:
        blueprint = Blueprint(activation, params.model, data.info.shape, data.info.classes)
        profile = inspect_training(blueprint, params.train, training_data)
        _check_sites(profile, params.evaluate)
        for distortion, levels in distortions.items():
            if distortion.needs_model:
                _check_attack(distortion, levels, blueprint, dummy_data)
    if WEIGHTS_SITE in params.evaluate.sites and blueprint.plugins:
        _check_weight_sites(blueprint, site_distortions, training_data)
    for distortion, levels in distortions.items():
        if is_corruption(distortion):
            _check_corruption(distortion, levels, dummy_data)
        elif not distortion.acts_on_input:
            for site in params.evaluate.sites:
                _check_site_distortion(distortion, levels, profile, site, params.evaluate)
    for site, distortion, level in list_training_noise(params.train):
        value, unit_count = _create_dummy_value(profile, site, layer_index=0)
        _check_differentiable(distortion, level, value, unit_count)


def _check_sites(profile: NetworkProfile, params: EvaluateParams) -> None:
    """Raise unless the network has every site and layer that `params` refers to."""
    if WEIGHTS_SITE in profile.sites:
        raise UserError(
            f"the network has a Site named {WEIGHTS_SITE!r}, which is reserved for the weight "
            "matrices; rename that Site"
        )
    if params.clamp != "none":
        check_site_exists(profile.sites, POST_ACTIVATION_SITE, "evaluate.clamp")
    for site in params.sites:
        if site != WEIGHTS_SITE:
            check_site_exists(profile.sites, site, "evaluate.sites")
            layer_count = len(profile.sites[site])
            if not params.is_layer_in_range(layer_count):
                raise UserError(
                    f"evaluate.layer must be from {-layer_count} to {layer_count - 1} at site "
                    f"{site}; got {params.layer}"
                )


def _check_site_distortion(
    distortion: Distortion,
    levels: Sequence[float],
    profile: NetworkProfile,
    site: str,
    params: EvaluateParams,
) -> None:
    """Raise unless `distortion` has an effect at `site`, and is deterministic in each layer."""
    layer_indices = [0]
    if site != WEIGHTS_SITE:
        distortion.check_value_site(site)
        select_levels(distortion, levels, site, max(params.select_layers(profile.sites[site])))
        layer_indices = params.select_layers(range(len(profile.sites[site])))
    for layer_index in layer_indices:
        value, unit_count = _create_dummy_value(profile, site, layer_index)
        apply = partial(_apply_to_copy, distortion, max(levels), value, unit_count)
        _check_deterministic(distortion, apply)


def _check_corruption(distortion: Distortion, levels: Sequence[float], data: Dataset) -> None:
    """Raise unless each level applies to the test inputs of `data`, and is deterministic."""
    for level in levels:
        distortion.check_level(level)
        corrupt = partial(corrupt_test_inputs, data, distortion, level, CPU)
        _check_deterministic(distortion, corrupt)


def _check_attack(
    distortion: Distortion, levels: Sequence[float], blueprint: Blueprint, data: Dataset
) -> None:
    """Attack an untrained network on the test inputs of `data`, at the highest level."""
    network = construct_network(blueprint, seed=0)
    with _wrap_distortion_errors(distortion):
        stress(
            network,
            iter_batches(data, "test", DUMMY_BATCH_SIZE),
            distortions={distortion: [max(levels)]},
            metric="classification",
            input_range=get_input_range(data.info),
        )


def _check_weight_sites(
    blueprint: Blueprint,
    distortions: dict[Distortion, tuple[float, ...]],
    training_data: ClassificationData,
) -> None:
    """Distort a plug-in network's weights once, since their unit axes may be unknown."""
    network = construct_network(blueprint, seed=0)
    batch = training_data.get_batch(torch.arange(2))
    for distortion, levels in distortions.items():
        sites = {WEIGHTS_SITE: list_weight_site_names(network, distortion)}
        stress(network, [batch], sites, {distortion: levels}, masks=1, metric="classification")


def _create_dummy_value(profile: NetworkProfile, site: str, layer_index: int) -> tuple[Tensor, int]:
    """Return a value of the site's shape, [DUMMY_BATCH_SIZE, ..., units], and its unit count."""
    if site == WEIGHTS_SITE:
        shape: tuple[int, ...] = (DUMMY_WEIGHT_UNIT_COUNT,)
        unit_count = DUMMY_WEIGHT_UNIT_COUNT
    else:
        shape = profile.shapes[site][layer_index]
        unit_count = profile.sites[site][layer_index]
    elements = torch.linspace(-1, 1, DUMMY_BATCH_SIZE * prod(shape))
    return elements.view(DUMMY_BATCH_SIZE, *shape), unit_count


def _check_deterministic(distortion: Distortion, apply: Callable[[], Tensor]) -> None:
    """Raise unless two calls of `apply`, which uses one draw of `distortion`, give equal output."""
    with _wrap_distortion_errors(distortion):
        first_output, second_output = apply(), apply()
    if not torch.allclose(first_output, second_output, equal_nan=True):
        raise UserError(
            f"distortion {distortion.name} returned different values for the same seed and draw, "
            "so it uses an unseeded random generator; use draw.normal() or draw.uniform()"
        )


def _check_differentiable(
    distortion: Distortion, level: float, value: Tensor, unit_count: int
) -> None:
    """Raise unless a gradient can be backpropagated through `distortion`."""
    with _wrap_distortion_errors(distortion):
        # Like many layers, tanh saves its output for backward, which exposes in-place changes.
        layer_output = value.requires_grad_().tanh()
        distorted = _apply_distortion(distortion, level, layer_output, unit_count)
        if not (distortion.differentiable and distorted.requires_grad):
            raise UserError(
                f"train.mask.distortion: {distortion.name} passes no gradient; "
                "expected a differentiable distortion"
            )
        distorted.sum().backward()


def _apply_to_copy(distortion: Distortion, level: float, value: Tensor, unit_count: int) -> Tensor:
    return _apply_distortion(distortion, level, value.clone(), unit_count)


def _apply_distortion(
    distortion: Distortion, level: float, value: Tensor, unit_count: int
) -> Tensor:
    """Apply the first draw of seed 0 to `value`."""
    distortion.check_level(level)
    sampler = DistortionSampler(distortion, level, 1, 0, unit_count, CPU)
    return sampler.apply_draw(value, 0, lambda: UnitStatistics.from_value(value))


@contextmanager
def _wrap_distortion_errors(distortion: Distortion) -> Iterator[None]:
    """Convert any exception in the block to a `UserError` that names `distortion`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # a plug-in may raise any exception
        arguments = (
            "model, inputs, labels, level" if distortion.needs_model else "value, level, draw"
        )
        raise UserError(
            f"distortion {distortion.name} failed when called as ({arguments}): "
            f"{format_error(error)}"
        ) from None
