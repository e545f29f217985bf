"""Applying a distortion at one level, under each of its draws."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from actstress.distortions.distortion import Distortion
from actstress.distortions.draw import POSITIONS_PER_CALL, Draw, ValuePosition, create_draw_keys
from actstress.distortions.statistics import UnitStatistics
from actstress.support.seeding import seed_torch


class DistortionSampler:
    """A distortion at one level, with all of its draws.

    Args:
        distortion: The distortion to apply.
        level: Its level. At 0, it is the identity.
        max_draws: The maximum number of draws.
        seeds: One network's seed, or the seeds of stacked networks.
        unit_count: The number of units at the site.
        device: The device of the values to distort.

    Attributes:
        draw_count: The number of draws. It is below `max_draws` if fewer are distinct.
        multipliers: A mask distortion's masks, [draws, units], or [draws, seeds, 1, units] for
            stacked networks. None for other distortions.
    """

    def __init__(
        self,
        distortion: Distortion,
        level: float,
        max_draws: int,
        seeds: int | Sequence[int],
        unit_count: int,
        device: torch.device,
    ) -> None:
        self.distortion = distortion
        self.level = level
        self._unit_count = unit_count
        self.draw_count = max_draws if level and distortion.random else 1
        self.multipliers: Tensor | None = None
        is_stacked = not isinstance(seeds, int)
        seeds = [seeds] if isinstance(seeds, int) else seeds
        if distortion.mask_sampler:
            masks_by_seed = [
                distortion.sample_masks(level, unit_count, max_draws, seed) for seed in seeds
            ]
            masks = np.stack(masks_by_seed, 1)[:, :, None] if is_stacked else masks_by_seed[0]
            self.multipliers = torch.from_numpy(masks).float().to(device)
            self.draw_count = len(masks)
        keys = create_draw_keys(seeds, distortion.name, self.draw_count)
        # One network's keys stay on the CPU: operations on any device accept a CPU scalar.
        self._keys = keys.to(device) if is_stacked else keys[:, 0]

    def apply_draw(
        self,
        value: Tensor,
        draw_index: int | slice,
        get_statistics: Callable[[], UnitStatistics],
        offset: int = 0,
        call_index: int = 0,
        is_weight: bool = False,
        find_position: Callable[[], ValuePosition] | None = None,
        attack_target: tuple[nn.Module, Tensor] | None = None,
    ) -> Tensor:
        """Return a distorted copy of `value`, or `value` itself at level 0.

        Args:
            value: [..., units] for one network, or [seeds, examples, units] for stacked networks.
            draw_index: The draw to apply. For stacked networks it is a slice, and the result has
                a leading draw axis.
            get_statistics: Returns the site's clean statistics. Called only if they are needed.
            offset: The number of one network's elements in earlier batches.
            call_index: Distinguishes a module's calls in a forward pass, and the sites of a site
                group, so that they get independent random numbers.
            is_weight: As in `Draw`.
            find_position: As in `Draw`.
            attack_target: As in `Draw`.
        """
        keys = self._keys[draw_index]
        shape = tuple(value.shape)
        if keys.dim():  # stacked networks
            value = value.expand(len(keys), *shape)
            shape = shape[1:]
        if self.level == 0:
            return value
        position = call_index * POSITIONS_PER_CALL + offset
        draw = Draw(
            keys,
            shape,
            value.device,
            self._unit_count,
            get_statistics,
            offset=position,
            multipliers=None if self.multipliers is None else self.multipliers[draw_index],
            is_weight=is_weight,
            find_position=find_position,
            attack_target=attack_target,
        )
        if not self.distortion.is_plugin:
            return self.distortion(value, self.level, draw)
        # A plug-in may use torch's global generator. Unseeded, it would repeat across draws.
        with seed_torch(int(keys.flatten()[0]), f"position {position}", value.device):
            return self.distortion(value, self.level, draw)
