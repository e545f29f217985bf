"""`Draw`: the random numbers and clean statistics that a distortion function can read.

The generator is counter-based: each number is a hash of a key and a position, so it is the same on
every device.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil, prod, sqrt
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from actstress.distortions.statistics import UnitStatistics
from actstress.support.seeding import create_rng

# SplitMix64's constants, as signed 64-bit integers.
SPLITMIX_INCREMENT = -0x61C8864680B583EB
SPLITMIX_MULTIPLIER_1 = -0x40A7B892E31B1A47
SPLITMIX_MULTIPLIER_2 = -0x6B2FB644ECCEEE15

# `Draw.sample_bit_flips` divides the data's bits into blocks, and draws intervals between flips.
MEAN_FLIPS_PER_BLOCK = 256
INTERVALS_PER_BLOCK = 416  # ten standard deviations above the mean flip count
MAX_BLOCK_BITS = 2**50

POSITIONS_PER_CALL = 2**40  # the hash positions reserved for each call of a module
POSITIONS_PER_EXAMPLE = 2**10  # those reserved for each example in `Draw.sample_integers`


def create_draw_keys(seeds: Iterable[int], purpose: str, draw_count: int) -> Tensor:
    """Create int64 hash keys [draws, seeds]. A draw's key does not depend on `draw_count`."""
    keys = [create_rng(seed, f"draws {purpose}").integers(2**63, size=draw_count) for seed in seeds]
    return torch.from_numpy(np.stack(keys, 1))


def hash_positions(keys: Tensor, positions: Tensor) -> Tensor:
    """Hash `keys` and `positions`, broadcast against each other, to pseudorandom int64 values."""
    hashes = keys + positions * SPLITMIX_INCREMENT
    hashes.bitwise_xor_(hashes >> 30).mul_(SPLITMIX_MULTIPLIER_1)
    return hashes.bitwise_xor_(hashes >> 27).mul_(SPLITMIX_MULTIPLIER_2)


class ValuePosition(NamedTuple):
    """The position of one call's value among all that a site produces in a forward pass.

    Attributes:
        first_example_index: The number of examples in earlier batches.
        preceding_counts: The number of non-padding elements in earlier calls, [examples].
        total_counts: The number of non-padding elements in all calls, [examples].
        unpadded_mask: True where this value is not padding, [examples, elements]. None if it has
            no padding.
    """

    first_example_index: int
    preceding_counts: Tensor
    total_counts: Tensor
    unpadded_mask: Tensor | None = None


@dataclass
class Draw:
    """The third argument of a distortion function: random numbers and clean statistics.

    actstress creates one for each call of the function. A random number depends on the seed, the
    draw index and the element's position in the data. It does not depend on the device, the batch
    size or the level.

    Attributes:
        keys: The hash keys: a scalar, or one per index of the leading axes of stacked networks.
        shape: The shape of one network's value, with the unit axis last.
        device: The device of the value, and of the random numbers.
        units: The number of units at the site.
        get_statistics: Returns the site's clean statistics, for `clean`.
        offset: The position of the value's first element, after those of earlier batches.
        multipliers: The mask [..., units], if the distortion has one for all examples.
        is_weight: Whether the value is a parameter rather than an activation.
        find_position: Returns the value's position among the site's calls in a forward pass. None
            means a single call with no padding.
        request_count: The number of requests for random numbers so far. Each gets new numbers.
        attack_target: For an attack, the classifier to mislead and the labels.
    """

    keys: Tensor
    shape: tuple[int, ...]
    device: torch.device
    units: int
    get_statistics: Callable[[], UnitStatistics]
    offset: int = 0
    multipliers: Tensor | None = None
    is_weight: bool = False
    find_position: Callable[[], ValuePosition] | None = None
    request_count: int = 0
    attack_target: tuple[Any, Tensor] | None = None

    @property
    def clean(self) -> UnitStatistics:
        """The site's statistics without a distortion.

        `mean`, `low` and `high` are per unit. `sd`, `minimum` and `maximum` are over all units.
        """
        return self.get_statistics()

    def uniform(self, shape: tuple[int, ...] | None = None) -> Tensor:
        """Sample float32 numbers uniformly between 0 and 1.

        Args:
            shape: The shape of numbers that are the same for every batch. By default, there is an
                independent number for each element of the value.
        """
        return self._sample_signed_uniform(shape).add_(1).mul_(0.5)

    def normal(self, shape: tuple[int, ...] | None = None) -> Tensor:
        """Sample float32 numbers from the standard normal distribution.

        Args:
            shape: As for `uniform`.
        """
        return self._sample_signed_uniform(shape).erfinv_().mul_(sqrt(2))

    def sample_bit_flips(
        self, probability: float, bits_per_element: int
    ) -> tuple[tuple[Tensor, ...], Tensor]:
        """Select each bit of each element independently.

        The cost is proportional to the number of flips, not of elements: the bits of all batches
        form one sequence of fixed-size blocks, in which the intervals between flips are geometric.

        Args:
            probability: The probability that a bit is selected.
            bits_per_element: The bit width of the storage format.

        Returns:
            The element indices, as one tensor [flips] per axis of the value, and the bit index
            within each element, [flips].
        """
        start_bit = self.offset * bits_per_element
        bit_count = prod(self.shape) * bits_per_element
        block_size = ceil(min(MEAN_FLIPS_PER_BLOCK / probability, MAX_BLOCK_BITS))
        stop_block = ceil((start_bit + bit_count) / block_size)
        block_indices = torch.arange(start_bit // block_size, stop_block)[:, None]
        counters = block_indices * INTERVALS_PER_BLOCK + torch.arange(INTERVALS_PER_BLOCK)
        keys = self._derive_keys().cpu().view(-1, 1, 1)
        hashes = hash_positions(keys, counters).numpy()  # [keys, blocks, intervals]
        uniform = (hashes >> 12) * 2.0**-52 + (0.5 + 2.0**-53)  # signed 52-bit integers to (0, 1)
        with np.errstate(divide="ignore", over="ignore"):
            intervals = np.log(uniform) / np.log1p(-probability)

        block_offsets = (intervals.clip(max=block_size).astype(np.int64) + 1).cumsum(-1) - 1
        batch_offsets = block_offsets + (block_indices.numpy() * block_size - start_bit)
        is_valid = (block_offsets < block_size) & (batch_offsets >= 0) & (batch_offsets < bit_count)
        key_offsets = np.arange(len(hashes))[:, None, None] * bit_count
        flat_indices, bits = np.divmod((batch_offsets + key_offsets)[is_valid], bits_per_element)
        value_shape = (*self.keys.shape, *self.shape)
        indices = np.stack([*np.unravel_index(flat_indices, value_shape), bits])
        *element_indices, bit_indices = torch.from_numpy(indices).to(self.device)
        return tuple(element_indices), bit_indices

    def sample_integers(self, count: int) -> Tensor:
        """Sample 48-bit integers [..., examples, count], equal in all of a module's calls.

        Args:
            count: The number of integers per example.
        """
        start = self._position.first_example_index
        example_count = len(self._position.total_counts)
        example_indices = torch.arange(start, start + example_count, device=self.device)
        first_positions = example_indices * POSITIONS_PER_EXAMPLE
        positions = first_positions[:, None] + torch.arange(count, device=self.device)
        keys = self._derive_keys()
        hashes = hash_positions(keys[..., None, None] if keys.dim() else keys, positions)
        return (hashes >> 16) & (2**48 - 1)  # the high bits are the best mixed

    def sample_elements(self, count: int) -> tuple[Tensor, Tensor]:
        """Sample non-padding elements of each example, over all calls in the forward pass.

        Args:
            count: The number of elements per example, sampled with replacement.

        Returns:
            Each element's index in the flattened example, and whether it is in this call's value.
            Both are [..., examples, count].
        """
        position = self._position
        preceding_counts = position.preceding_counts.to(self.device)[:, None]
        total_counts = position.total_counts.to(self.device)[:, None]
        indices = self.sample_integers(count) % total_counts.clamp(min=1) - preceding_counts
        example_size = prod(self.shape) // len(total_counts)
        if position.unpadded_mask is not None:  # map ranks among non-padding elements to indices
            cumulative_counts = position.unpadded_mask.to(self.device).cumsum(1)
            padded_indices = torch.searchsorted(cumulative_counts, indices + 1)
            indices = padded_indices.where(indices >= 0, -1)
        is_in_value = (indices >= 0) & (indices < example_size)
        return indices.clamp(0, example_size - 1), is_in_value

    @cached_property
    def _position(self) -> ValuePosition:
        if self.find_position:
            return self.find_position()
        example_count = 1 if self.is_weight else self.shape[0]
        example_size = prod(self.shape) // example_count
        total_counts = torch.full((example_count,), example_size)
        preceding_counts = torch.zeros_like(total_counts)
        return ValuePosition(self.offset // example_size, preceding_counts, total_counts)

    def _derive_keys(self) -> Tensor:
        """Return new keys, so that each request gets independent numbers."""
        self.request_count += 1
        return self.keys ^ (self.request_count << 56)

    def _sample_signed_uniform(self, shape: tuple[int, ...] | None) -> Tensor:
        """Sample uniformly from the open interval (−1, 1), on a grid that is exact in float32."""
        start = self.offset if shape is None else 0
        shape = self.shape if shape is None else tuple(shape)
        positions = torch.arange(start, start + prod(shape), device=self.device)
        keys = self._derive_keys()
        hashes = hash_positions(keys[..., None] if keys.dim() else keys, positions)
        odd_integers = hashes.bitwise_right_shift_(40).bitwise_or_(1)  # signed, 24 bits
        return odd_integers.float().mul_(2.0**-23).view(*keys.shape, *shape)
