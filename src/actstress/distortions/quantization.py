"""Fake quantization: the function of each scheme of `quantize`.

Each maps `(value, bit_width, draw)` to a rounded copy of `value` [..., units].
"""

from __future__ import annotations

__lazy_modules__ = ["torch"]

from collections.abc import Callable
from math import floor, log2
from typing import TYPE_CHECKING

import torch

from actstress.distortions.small_floats import (
    E2M1,
    E2M3,
    E4M3,
    floor_to_power_of_two,
    round_to_format_,
)

if TYPE_CHECKING:
    from torch import Tensor

    from actstress.distortions.draw import Draw
    from actstress.distortions.statistics import UnitStatistics

GROUP_SIZE = 128
MX_BLOCK_SIZE = 32
NVFP4_BLOCK_SIZE = 16
MX_ELEMENT_FORMATS = {8: E4M3, 6: E2M3, 4: E2M1}  # by bit width

MIN_SCALE = 1e-30  # avoids division by zero at a constant site
MIN_MX_SCALE = 2.0**-126  # the smallest normal float32
MIN_DYNAMIC_INT8_SCALE = 2.0**-23  # float32's epsilon, as in torchao's `Int8Tensor`


def quantize_static(value: Tensor, bit_width: float, draw: Draw) -> Tensor:
    """Round to a grid that contains 0, as PyTorch's quantizers do.

    An activation gets an affine grid over its clean range, and a weight a symmetric grid per unit.
    """
    if draw.is_weight:
        low, high = draw.clean.low, draw.clean.high
        if value.dim() == 1:  # a bias has one element per unit, so its units share a scale
            low, high = draw.clean.minimum, draw.clean.maximum
        max_code = 2 ** int(bit_width - 1) - 1
        scale = (high.maximum(-low) / max_code).clamp(min=MIN_SCALE)
        return (value * scale.reciprocal()).round_().mul_(scale)
    codes, scale, zero_point = encode_affine(value, bit_width, draw.clean)
    return codes.sub_(zero_point).mul_(scale)


def encode_affine(
    value: Tensor, bit_width: float, statistics: UnitStatistics
) -> tuple[Tensor, Tensor, Tensor]:
    """Round `value` to unsigned codes that span the range of `statistics`, widened to contain 0.

    Returns:
        The codes as floats, the scale and the zero point. A code means (code − zero point) · scale.
    """
    low = statistics.minimum.clamp(max=0)
    high = statistics.maximum.clamp(min=0)
    max_code = 2 ** int(bit_width) - 1
    scale = ((high - low) / max_code).clamp(min=MIN_SCALE)
    zero_point = (-low / scale).round()
    codes = (value * scale.reciprocal()).round_().add_(zero_point).clamp_(0, max_code)
    return codes, scale, zero_point


def quantize_per_tensor(value: Tensor, bit_width: float, draw: Draw) -> Tensor:
    """Round to signed integers with one scale, which maps the clean maximum to the top code."""
    max_code = 2 ** int(bit_width - 1) - 1
    scale = (_get_tensor_magnitude(value, draw) / max_code).clamp_(min=MIN_SCALE)
    return _clamp_to_dtype(_round_symmetric(value.float(), scale, max_code), value.dtype)


def quantize_dynamic(value: Tensor, bit_width: float, draw: Draw) -> Tensor:
    """Round to signed integers with a scale per row: at 8 bits, its maximum magnitude / 127.5."""
    max_code = 2 ** int(bit_width - 1) - 1
    min_scale = MIN_DYNAMIC_INT8_SCALE if bit_width == 8 else MIN_SCALE

    def round_rows(rows: Tensor) -> Tensor:
        scales = _compute_magnitudes(rows).div_(max_code + 0.5).clamp_(min=min_scale)
        return _round_symmetric(rows, scales, max_code)

    return _map_blocks(round_rows, value, draw.is_weight)


def quantize_groups(value: Tensor, bit_width: float, draw: Draw) -> Tensor:
    """Round each group to 2^`bit_width` equally spaced numbers from its minimum to its maximum."""
    max_code = 2 ** int(bit_width) - 1

    def round_groups(groups: Tensor) -> Tensor:
        offsets = _reduce_blocks(torch.amin, groups)
        scales = _reduce_blocks(torch.amax, groups).sub_(offsets).div_(max_code)
        scales.clamp_(min=MIN_SCALE)
        return (groups - offsets).div_(scales).round_().mul_(scales).add_(offsets)

    return _map_blocks(round_groups, value, draw.is_weight, GROUP_SIZE)


def quantize_fp8(value: Tensor, bit_width: float, draw: Draw) -> Tensor:
    """Round to E4M3 with a scale per row, which maps its maximum magnitude to 448."""

    def round_rows(rows: Tensor) -> Tensor:
        scales = _compute_magnitudes(rows).div_(E4M3.max_value).clamp_(min=MIN_SCALE)
        return round_to_format_(rows / scales, E4M3).mul_(scales)

    return _map_blocks(round_rows, value, draw.is_weight)


def quantize_mx(value: Tensor, bit_width: float, draw: Draw) -> Tensor:
    """Round to the OCP's microscaling format: small floats, with a power of two per block."""
    format = MX_ELEMENT_FORMATS[int(bit_width)]
    max_exponent = floor(log2(format.max_value))

    def round_blocks(blocks: Tensor) -> Tensor:
        powers = floor_to_power_of_two(_compute_magnitudes(blocks))
        scales = powers.mul_(2.0**-max_exponent).clamp_(min=MIN_MX_SCALE)
        return round_to_format_(blocks / scales, format).mul_(scales)

    return _map_blocks(round_blocks, value, draw.is_weight, MX_BLOCK_SIZE)


def quantize_nvfp4(value: Tensor, bit_width: float, draw: Draw) -> Tensor:
    """Round to E2M1, with an E4M3 scale per block under one scale from the clean maximum."""
    tensor_magnitude = _get_tensor_magnitude(value, draw)[..., None]  # adds the axis of blocks
    tensor_scale = (tensor_magnitude / (E4M3.max_value * E2M1.max_value)).clamp_(min=MIN_SCALE)

    def round_blocks(blocks: Tensor) -> Tensor:
        scales = _compute_magnitudes(blocks).div_(E2M1.max_value).div_(tensor_scale)
        round_to_format_(scales.clamp_(min=E4M3.min_normal), E4M3)
        elements = round_to_format_(blocks * (tensor_scale.reciprocal() / scales), E2M1)
        return elements.mul_(scales.mul_(tensor_scale))

    return _map_blocks(round_blocks, value, draw.is_weight, NVFP4_BLOCK_SIZE)


def _map_blocks(
    round_blocks: Callable[[Tensor], Tensor],
    value: Tensor,
    is_weight: bool,
    block_size: int | None = None,
) -> Tensor:
    """Split each row of `value` into blocks, and return the results of `round_blocks` on them.

    A row is what the next product sums over: an activation's units at one position, or the inputs
    of one of a weight's units. A weight with one axis is a single row.

    Args:
        round_blocks: Maps float32 [..., blocks, elements] to a rounded copy.
        value: [..., units].
        is_weight: Whether `value` is a weight.
        block_size: The number of elements per block, or None for whole rows. A row's last block
            may be shorter.
    """
    if is_weight and value.dim() > 1:
        units_first = value.movedim(-1, 0)
        rows = _map_blocks(round_blocks, units_first.flatten(1), False, block_size)
        return rows.reshape(units_first.shape).movedim(0, -1)
    width = value.shape[-1]
    block_size = block_size or width
    remainder = width % block_size
    parts = [
        round_blocks(part.unflatten(-1, (-1, min(block_size, part.shape[-1])))).flatten(-2)
        for part in value.float().split([width - remainder, remainder], -1)
        if part.shape[-1]
    ]
    return _clamp_to_dtype(parts[0] if len(parts) == 1 else torch.cat(parts, -1), value.dtype)


def _round_symmetric(value: Tensor, scale: Tensor, max_code: int) -> Tensor:
    """Round `value` to `scale` times an integer from −`max_code` − 1 to `max_code`."""
    return (value * scale.reciprocal()).round_().clamp_(-max_code - 1, max_code).mul_(scale)


def _compute_magnitudes(blocks: Tensor) -> Tensor:
    """Return the maximum magnitude [..., 1] of each of `blocks` [..., elements]."""
    return _reduce_blocks(torch.amax, blocks.abs())


def _reduce_blocks(reduce: Callable[..., Tensor], blocks: Tensor) -> Tensor:
    """Reduce `blocks` [..., elements] to [..., 1] with the same order of axes in memory.

    A contiguous result is several times slower if `blocks` is transposed or has channels first.
    """
    return reduce(blocks.detach(), -1, keepdim=True, out=torch.empty_like(blocks[..., :1]))


def _get_tensor_magnitude(value: Tensor, draw: Draw) -> Tensor:
    """Return the maximum magnitude of a weight, or of a site's clean values in each network."""
    if draw.is_weight:  # `draw.clean` would also compute means and variances
        return value.amax().maximum(-value.amin()).float()
    return draw.clean.max_magnitude.float()


def _clamp_to_dtype(value: Tensor, dtype: torch.dtype) -> Tensor:
    """Clamp `value` in place, so that a cast to `dtype` cannot overflow."""
    if dtype != torch.float16:
        return value
    max_value = torch.finfo(dtype).max
    return value.clamp_(-max_value, max_value)
