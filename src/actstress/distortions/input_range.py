"""The range of a model's inputs, in whose units an input distortion's levels are measured."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from actstress.support.errors import UserError

RANGE_TOLERANCE = 1e-2  # as a share of the range; above the rounding of half precision


class InputRange(NamedTuple):
    """Maps a model's inputs to the range 0 to 1, and back.

    Attributes:
        low: The input that maps to 0: a scalar, or one per channel.
        high: The input that maps to 1, with the same shape.
        is_bounded: Whether distorted inputs are clipped to the range. A table's are not.
        is_checked: Whether clean inputs outside the range are an error. Otherwise they are clipped.
    """

    low: Tensor
    high: Tensor
    is_bounded: bool = True
    is_checked: bool = True

    @classmethod
    def from_argument(cls, input_range: Any) -> Self:
        """Validate the argument `input_range`: `(low, high)`, each a number or one per channel.

        An `InputRange` is returned as it is.
        """
        if isinstance(input_range, cls):
            return input_range
        try:
            low, high = torch.broadcast_tensors(
                *(torch.as_tensor(limit).float().flatten() for limit in input_range)
            )
            is_valid = bool(((low < high) & (high - low).isfinite()).all())
        except (TypeError, ValueError, RuntimeError):
            is_valid = False
        if not is_valid:
            raise UserError(
                f"`input_range` is {input_range!r}; expected (low, high) with low < high, each a "
                "number or one number per channel"
            )
        return cls(low, high)

    @property
    def bounds(self) -> tuple[float, float]:
        """The limits of distorted inputs, after `to_unit_range`."""
        return (0, 1) if self.is_bounded else (-inf, inf)

    def to_unit_range(self, inputs: Tensor) -> Tensor:
        """Scale `inputs` [examples, channels, ...] to float32 from 0 to 1."""
        low, high = self._broadcast_limits(inputs)
        scaled = (inputs.float() - low) / (high - low)
        minimum, maximum = scaled.aminmax()
        if self.is_checked and not -RANGE_TOLERANCE <= minimum <= maximum <= 1 + RANGE_TOLERANCE:
            raise UserError(
                f"`data`: the inputs run from {inputs.min():.4g} to {inputs.max():.4g}; expected "
                f"them within `input_range`, {self.low.tolist()} to {self.high.tolist()}. Pass the "
                "range of the model's inputs, after any normalization"
            )
        return scaled.clamp_(*self.bounds)

    def from_unit_range(self, scaled: Tensor) -> Tensor:
        """Invert `to_unit_range`."""
        return self.create_rescaler(scaled)(scaled)

    def create_rescaler(self, example: Tensor) -> Callable[[Tensor], Tensor]:
        """Return `from_unit_range` for repeated calls on batches like `example`. It copies."""
        low, high = self._broadcast_limits(example)
        span = high - low
        if not self.low.any() and (self.high == 1).all():
            return Tensor.clone
        return lambda scaled: torch.addcmul(low, scaled, span)

    def _broadcast_limits(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return `low` and `high` on the device of `inputs`, laid out along its axis 1."""
        if inputs.dim() < 2 or len(self.low) not in (1, inputs.shape[1]):
            raise UserError(
                f"`input_range` has limits for {len(self.low)} channels, but the inputs have shape "
                f"{tuple(inputs.shape)}; expected [examples, channels, ...]"
            )
        shape = (-1, *[1] * (inputs.dim() - 2))
        return self.low.to(inputs.device).view(shape), self.high.to(inputs.device).view(shape)
