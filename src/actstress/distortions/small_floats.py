"""Rounding to floating-point formats of 8 bits or fewer."""

from __future__ import annotations

__lazy_modules__ = ["torch"]

from typing import TYPE_CHECKING, NamedTuple

import torch

if TYPE_CHECKING:
    from torch import Tensor

FLOAT32_EXPONENT_MASK = 0x7F800000
FLOAT32_MANTISSA_BITS = 23


class FloatFormat(NamedTuple):
    """A floating-point format with subnormal numbers and no infinity."""

    mantissa_bits: int
    min_normal: float
    max_value: float


E4M3 = FloatFormat(mantissa_bits=3, min_normal=2**-6, max_value=448)
E2M3 = FloatFormat(mantissa_bits=3, min_normal=1, max_value=7.5)
E2M1 = FloatFormat(mantissa_bits=1, min_normal=1, max_value=6)


def round_to_format_(value: Tensor, format: FloatFormat) -> Tensor:
    """Round the float32 `value` in place to the nearest number of `format`, with ties to even.

    Larger magnitudes saturate at `format.max_value`, and NaN stays NaN.
    """
    value.clamp_(-format.max_value, format.max_value)
    powers = floor_to_power_of_two(value).clamp_(min=format.min_normal)
    # Near `factor * powers`, float32 has the spacing of `format`, so the addition itself rounds.
    factor = 1.5 * 2 ** (FLOAT32_MANTISSA_BITS - format.mantissa_bits)
    return value.add_(powers, alpha=factor).sub_(powers, alpha=factor)


def floor_to_power_of_two(value: Tensor) -> Tensor:
    """Return 2^⌊log₂|value|⌋ of a float32 `value`: 0 if it is subnormal, inf if not finite."""
    return (value.view(torch.int32) & FLOAT32_EXPONENT_MASK).view(torch.float32)
