"""Dropout and training masks, with random numbers keyed by a step counter on the device."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from actstress.distortions import Distortion, find_distortion
from actstress.distortions.draw import Draw, create_draw_keys, hash_positions
from actstress.distortions.statistics import UnitStatistics
from actstress.models.blueprint import Site
from actstress.models.params import POST_ACTIVATION_SITE
from actstress.training.params import TrainParams, check_training_distortion


class TrainingNoise(NamedTuple):
    """A distortion that is applied during training, at every site with the name `site`."""

    site: str
    distortion: Distortion
    level: float


class NoiseInjector:
    """The `Intervention` that applies training noise, with a new draw for each step and call.

    It uses no host-side generator, so a CUDA graph can capture it.

    Args:
        params: Selects the noise, through `dropout` and `mask`.
        seeds: The seeds of the network.
        is_stacked: Whether values have a leading seed axis. If not, `seeds` has one item.
        device: The network's device.
    """

    def __init__(
        self, params: TrainParams, seeds: Sequence[int], is_stacked: bool, device: torch.device
    ) -> None:
        self._noise_sources = list_training_noise(params)
        self._is_stacked = is_stacked
        (keys,) = create_draw_keys(seeds, "training", 1).to(device)
        self._seed_keys = keys if is_stacked else keys[0]
        self._step_keys = self._seed_keys
        self._draw_count = 0

    def start_step(self, step_index: Tensor) -> None:
        """Key the following draws by `step_index`, a scalar on the device."""
        self._step_keys = hash_positions(self._seed_keys, step_index)
        self._draw_count = 0

    def __call__(self, site: Site, value: Tensor) -> Tensor:
        if not site.training:  # as in the passes of `TrainingAttack`
            return value
        for site_name, distortion, level in self._noise_sources:
            if site_name == site.name:
                self._draw_count += 1
                keys = hash_positions(
                    self._step_keys, torch.full_like(self._step_keys, self._draw_count)
                )
                shape = value.shape[1:] if self._is_stacked else value.shape
                compute_statistics = partial(UnitStatistics.from_value, value, self._is_stacked)
                draw = Draw(keys, tuple(shape), value.device, site.units, compute_statistics)
                value = distortion(value, level, draw)
        return value


def list_training_noise(params: TrainParams) -> list[TrainingNoise]:
    """List the noise that `params.mask` and `params.dropout` enable, in order of application."""
    noise_sources = []
    if params.mask.level:
        distortion = find_distortion(params.mask.distortion)
        check_training_distortion(distortion)  # validation does not import a plug-in
        noise_sources.append(TrainingNoise(params.mask.site, distortion, params.mask.level))
    if params.dropout:
        distortion = Distortion(_apply_dropout, name="dropout")
        noise_sources.append(TrainingNoise(POST_ACTIVATION_SITE, distortion, params.dropout))
    return noise_sources


def _apply_dropout(value: Tensor, probability: float, draw: Draw) -> Tensor:
    return value * ((draw.uniform() >= probability) / (1 - probability))
