"""The article's three masks. Each preserves energy: its squared multipliers sum to the unit count.

`deletion`, `spike` and `noise` map random `numbers` [..., units] to multipliers of the same shape.
`xp` is the array library of `numbers`: NumPy or torch.
"""

from fractions import Fraction
from itertools import combinations
from math import comb, floor, sqrt
from typing import Any

import numpy as np

from actstress.distortions.distortion import MaskArray, MaskSampler, create_mask


def deletion(xp: Any, numbers: Any, level: float) -> Any:
    """Zero the fraction `level` of the units with the lowest `numbers`, and scale up the rest."""
    unit_count = numbers.shape[-1]
    deleted_count = _count_deleted_units(level, unit_count)
    ranks = numbers.argsort(stable=True).argsort(stable=True)
    return (ranks >= deleted_count) * sqrt(unit_count / (unit_count - deleted_count))


def spike(xp: Any, numbers: Any, level: float) -> Any:
    """Put the fraction `level` of the energy on the unit with the highest of the `numbers`."""
    unit_count = numbers.shape[-1]
    is_dominant = numbers == xp.amax(numbers, -1, keepdims=True)
    dominant_multiplier = sqrt(level * unit_count)
    other_multiplier = sqrt((1 - level) * unit_count / (unit_count - 1))
    return xp.where(is_dominant, dominant_multiplier, other_multiplier)


def noise(xp: Any, numbers: Any, level: float) -> Any:
    """Map standard normal `numbers` to log-normal multipliers whose log has the SD `level`."""
    shifted_numbers = numbers - xp.amax(numbers, -1, keepdims=True)  # so that exp cannot overflow
    multipliers = xp.exp(level * shifted_numbers)
    return multipliers / xp.sqrt(xp.square(multipliers).mean(-1, keepdims=True))


def _count_deleted_units(level: float, unit_count: int) -> int:
    """Return `floor(level * unit_count)`, capped so that one unit remains."""
    # Use the exact decimal value of `level`: in floating point, int(90 * 0.7) is 62.
    return min(floor(unit_count * Fraction(str(level))), unit_count - 1)


def _enumerate_deletions(max_draws: int, unit_count: int, level: float) -> MaskArray | None:
    deleted_count = _count_deleted_units(level, unit_count)
    if comb(unit_count, deleted_count) > max_draws:
        return None
    unit_indices = range(unit_count)
    subsets = combinations(unit_indices, deleted_count)
    return np.array([np.isin(unit_indices, subset, invert=True) for subset in subsets], float)


def _has_uneven_energy(level: float, unit_count: int) -> bool:
    """Return False if a spike at `level` gives every unit the same energy."""
    return unit_count * Fraction(str(level)) != 1


def _enumerate_spikes(max_draws: int, unit_count: int, level: float) -> MaskArray | None:
    if not _has_uneven_energy(level, unit_count):
        return np.ones((1, unit_count))
    return np.eye(unit_count) if unit_count <= max_draws else None


def _sample_uniform(rng: np.random.Generator, draw_count: int, unit_count: int) -> MaskArray:
    return rng.random((draw_count, unit_count))


def _sample_one_hot(rng: np.random.Generator, draw_count: int, unit_count: int) -> MaskArray:
    return np.arange(unit_count) == rng.integers(unit_count, size=(draw_count, 1))


def _sample_normal(rng: np.random.Generator, draw_count: int, unit_count: int) -> MaskArray:
    return rng.standard_normal((draw_count, unit_count))


DELETION = create_mask(
    "deletion",
    MaskSampler(deletion, _sample_uniform, _enumerate_deletions),
    has_effect=lambda level, unit_count: _count_deleted_units(level, unit_count) > 0,
    label="share of units deleted",
    levels=(0, 0.3, 0.5, 0.7, 0.9),
    max_level=1,
)
SPIKE = create_mask(
    "spike",
    MaskSampler(spike, _sample_one_hot, _enumerate_spikes),
    has_effect=_has_uneven_energy,
    label="share of energy on one unit",
    levels=(0, 0.3, 0.5, 0.7, 0.9),
    max_level=1,
)
NOISE = create_mask(
    "noise",
    MaskSampler(noise, _sample_normal),
    label="SD of the log multiplier",
    levels=(0, 0.5, 1, 2, 3),
)
