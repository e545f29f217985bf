"""Two alternatives to `quantize`, which differ from it only in the position of the grid points."""

from torch import Tensor

from actstress import Distortion, Draw


def _round_to_grid(value: Tensor, bits: float, low: Tensor, high: Tensor) -> Tensor:
    """Round `value` to the nearest of 2**`bits` evenly spaced points from `low` to `high`."""
    step = (high - low) / (2**bits - 1)
    return ((value.clamp(low, high) - low) / step).round() * step + low


def _quantize_min_to_max(value: Tensor, bits: float, draw: Draw) -> Tensor:
    """Use a grid from the clean minimum to the clean maximum, which need not contain 0."""
    return _round_to_grid(value, bits, draw.clean.minimum, draw.clean.maximum)


def _quantize_symmetric(value: Tensor, bits: float, draw: Draw) -> Tensor:
    """Use a grid that is symmetric about 0, which then lies midway between two points."""
    max_magnitude = draw.clean.maximum.maximum(-draw.clean.minimum)
    return _round_to_grid(value, bits, -max_magnitude, max_magnitude)


# Score records store the dotted paths of these two.
MIN_TO_MAX = Distortion(_quantize_min_to_max, random=False)
SYMMETRIC = Distortion(_quantize_symmetric, random=False)
