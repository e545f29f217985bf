"""Inference-time defences. Each acts on a value of shape [..., units]."""

from torch import Tensor

from actstress.distortions.distortion import tile_to_width
from actstress.distortions.statistics import UnitStatistics


def fill_masked_units(
    masked_value: Tensor, multipliers: Tensor, clean_statistics: UnitStatistics, fill: str
) -> Tensor:
    """Add back the clean mean that a mask removed from each unit.

    Args:
        masked_value: The value after the mask, [..., units].
        multipliers: The mask, broadcastable to `masked_value` after `tile_to_width`.
        clean_statistics: The site's statistics without a distortion.
        fill: With `"mean"`, a deleted unit holds its mean instead of 0. With `"centred"`, every
            multiplier scales only the deviation from the mean.
    """
    mean_weights = multipliers == 0 if fill == "mean" else 1 - multipliers
    filled_value = masked_value + clean_statistics.mean * tile_to_width(mean_weights, masked_value)
    return filled_value.to(masked_value.dtype)


def get_clean_range(clean_statistics: UnitStatistics, granularity: str) -> tuple[Tensor, Tensor]:
    """Return the minimum and maximum clean value per `"unit"` or per `"layer"`."""
    if granularity == "unit":
        return clean_statistics.low, clean_statistics.high
    return clean_statistics.minimum, clean_statistics.maximum


def apply_clamp(value: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    """Clamp a copy of `value` to [low, high]. NaN, which torch's clamp propagates, counts as 0."""
    return value.nan_to_num().clamp_min_(low).clamp_max_(high)


def apply_soft_cap(value: Tensor, limit: Tensor | float) -> Tensor:
    """Compute `limit * tanh(value / limit)`. NaN counts as 0."""
    return value.nan_to_num().div_(limit).tanh_().mul(limit)
