"""Per-unit statistics of a site's clean values."""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor


class UnitStatistics(NamedTuple):
    """Statistics of a site's values, which broadcast against a value [..., units].

    Each tensor is [units], or [seeds, 1, units] for stacked networks.

    Attributes:
        value_count: The number of values per unit.
        mean: Each unit's mean.
        variance: Each unit's population variance.
        low: Each unit's minimum.
        high: Each unit's maximum.
    """

    value_count: int
    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor

    @classmethod
    def from_value(cls, value: Tensor, stacked: bool = False) -> "UnitStatistics":
        """Summarize `value` [..., units], or, if `stacked`, [seeds, examples, units] per seed."""
        value = value.detach().to(torch.promote_types(value.dtype, torch.float32))
        if not stacked:
            value = value.reshape(-1, value.shape[-1])
        mean = value.mean(-2, keepdim=stacked)
        variance = (value - mean).square_().mean(-2, keepdim=stacked)
        low = value.amin(-2, keepdim=stacked)
        high = value.amax(-2, keepdim=stacked)
        return cls(value.shape[-2], mean, variance, low, high)

    @property
    def sd(self) -> Tensor:
        """The standard deviation of the values of all units, pooled."""
        between_unit_variance = (self.mean - self.mean.mean(-1, keepdim=True)).square()
        return (self.variance + between_unit_variance).mean(-1, keepdim=True).sqrt()

    @property
    def minimum(self) -> Tensor:
        """The minimum over all units."""
        return self.low.amin(-1, keepdim=True)

    @property
    def maximum(self) -> Tensor:
        """The maximum over all units."""
        return self.high.amax(-1, keepdim=True)

    @property
    def max_magnitude(self) -> Tensor:
        """The maximum absolute value over all units."""
        return self.maximum.maximum(-self.minimum)

    def merge(self, other: "UnitStatistics") -> "UnitStatistics":
        """Return the statistics of the values of `self` and `other` combined."""
        value_count = self.value_count + other.value_count
        weight = other.value_count / value_count
        between_batch_variance = weight * (1 - weight) * (other.mean - self.mean).square()
        return UnitStatistics(
            value_count,
            self.mean.lerp(other.mean, weight),
            self.variance.lerp(other.variance, weight) + between_batch_variance,
            self.low.minimum(other.low),
            self.high.maximum(other.high),
        )


class StatisticsObserver[Key: Hashable](dict[Key, UnitStatistics]):
    """The running `UnitStatistics` of the values observed under each key, such as a site."""

    def observe(self, key: Key, value: Tensor, stacked: bool = False) -> None:
        """Merge `UnitStatistics.from_value(value, stacked)` into the statistics of `key`."""
        if value.numel():
            batch_statistics = UnitStatistics.from_value(value, stacked)
            self[key] = self[key].merge(batch_statistics) if key in self else batch_statistics
