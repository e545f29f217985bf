"""Sampling single-bit flips over a model's elements, and computing a flipped element."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actstress.distortions.hardware import FORMAT_BITS, SINGLE_BIT, single_bit
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import UnitStatistics

EXPONENT_BIT_COUNTS = {"float32": 8, "bfloat16": 8, "float16": 5}
# The probability that a flip's site is chosen uniformly instead of by size, so that small layers
# have rows in the table too.
UNIFORM_SITE_PROBABILITY = 0.2


class BitGroup(NamedTuple):
    """Bits of a number format that have similar effects, which form one stratum of the sample.

    Attributes:
        bit_indices: Bit 0 is the least significant.
        activation_flip_count: The number of flips in activations, per example, with one draw.
        weight_flip_count: The number of flips in weights, per example, with one draw.
    """

    bit_indices: Sequence[int]
    activation_flip_count: int
    weight_flip_count: int


class Flip(NamedTuple):
    """One sampled flip.

    Attributes:
        site_index: The index of its site.
        element_index: The index of its element among those of the site.
        group_name: The name of its `BitGroup`.
        bit_index: The bit to flip.
        sampling_weight: The number of elements that it represents, up to a factor per group.
    """

    site_index: int
    element_index: int
    group_name: str
    bit_index: int
    sampling_weight: float


def get_bit_groups(format: str) -> dict[str, BitGroup]:
    """Return the bit groups of `format` by name. Those that add more variance get more flips."""
    top_index = FORMAT_BITS[format] - 1
    if format not in EXPONENT_BIT_COUNTS:
        return {
            "sign" if format == "int8" else "top bit": BitGroup([top_index], 2, 1),
            "high three": BitGroup(range(4, top_index), 4, 2),
            "low four": BitGroup(range(4), 4, 2),
        }
    mantissa_bit_count = top_index - EXPONENT_BIT_COUNTS[format]
    return {
        "sign": BitGroup([top_index], 1, 1),
        "top exponent": BitGroup([top_index - 1], 2, 1),
        "other exponent": BitGroup(range(mantissa_bit_count, top_index - 1), 4, 1),
        "mantissa": BitGroup(range(mantissa_bit_count), 4, 3),
    }


def count_flips(format: str, draw_count: int) -> tuple[dict[str, int], dict[str, int]]:
    """Return the flips per example in activations and in weights, each by group name.

    Counts grow only with the square root of `draw_count` for the weights, on which no
    recommendation rests, and for a float's single bits, which add little variance.
    """
    reduced_count = ceil(sqrt(draw_count))
    activation_counts, weight_counts = {}, {}
    for name, group in get_bit_groups(format).items():
        is_minor = format in EXPONENT_BIT_COUNTS and len(group.bit_indices) == 1
        factor = reduced_count if is_minor else draw_count
        activation_counts[name] = factor * group.activation_flip_count
        weight_counts[name] = reduced_count * group.weight_flip_count
    return activation_counts, weight_counts


class FlipSampler:
    """Samples flips whose weighted mean estimates the effect of a uniformly random element's flip.

    Sites and bits are sampled as a Latin hypercube over all examples, so each gets its expected
    number of flips.

    Args:
        flip_counts: The number of flips per example, by group name.
        format: The number format.
        example_count: The number of examples.
        rng: The source of all random numbers.
    """

    def __init__(
        self, flip_counts: dict[str, int], format: str, example_count: int, rng: np.random.Generator
    ) -> None:
        self._groups = get_bit_groups(format)
        self._rng = rng
        self._quantiles: dict[str, NDArray[np.float64]] = {}  # [(site, bit), examples, flips]
        for name, flip_count in flip_counts.items():
            total_count = example_count * flip_count
            ranks = np.stack([rng.permutation(total_count) for _ in range(2)])
            quantiles = (ranks + rng.random(ranks.shape)) / total_count
            self._quantiles[name] = quantiles.reshape(2, example_count, flip_count)

    def sample_flips(self, example_index: int, element_counts: Sequence[int]) -> Iterator[Flip]:
        """Yield the flips of one example, whose sites have `element_counts` elements."""
        counts = np.array(element_counts, float)
        if not counts.any():
            return
        probabilities = (1 - UNIFORM_SITE_PROBABILITY) * counts / counts.sum()
        probabilities += UNIFORM_SITE_PROBABILITY * (counts > 0) / np.count_nonzero(counts)
        cumulative_probabilities = probabilities.cumsum()
        cumulative_probabilities /= cumulative_probabilities[-1]
        for name, quantiles in self._quantiles.items():
            bit_indices = self._groups[name].bit_indices
            for site_quantile, bit_quantile in quantiles[:, example_index].T:
                site_index = int(cumulative_probabilities.searchsorted(site_quantile, "right"))
                yield Flip(
                    site_index,
                    int(self._rng.integers(element_counts[site_index])),
                    name,
                    bit_indices[int(bit_quantile * len(bit_indices))],
                    counts[site_index] / probabilities[site_index],
                )


def flip_element(
    element: Tensor, bit_index: int, format: str, value_range: tuple[float, float]
) -> Tensor:
    """Encode the one `element` in `format`, flip its bit `bit_index`, and decode it.

    An integer format's grid spans `value_range`, the minimum and maximum of the element's tensor.
    """
    value = element.reshape(1, 1).cpu()
    get_statistics = partial(UnitStatistics.from_value, torch.tensor(value_range)[:, None])
    flipped = _create_sampler(format, bit_index).apply_draw(
        value, 0, get_statistics, is_weight=True
    )
    return flipped.to(element).view_as(element)


@cache
def _create_sampler(format: str, bit_index: int) -> DistortionSampler:
    distortion = replace(SINGLE_BIT, function=partial(single_bit, format=format, bits=[bit_index]))
    return DistortionSampler(distortion, 1, 1, 0, 1, torch.device("cpu"))
