"""Distortions that model hardware errors. Each maps a value [..., units] to a distorted copy.

The function names are the distortion names, which seed the draws.
"""

from __future__ import annotations

__lazy_modules__ = ["torch"]

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch

from actstress.distortions.distortion import Distortion
from actstress.distortions.quantization import MIN_SCALE, encode_affine
from actstress.support.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

    from actstress.distortions.draw import Draw

FORMAT_BITS = {"float32": 32, "bfloat16": 16, "float16": 16, "int8": 8, "uint8": 8}
INTEGER_FORMATS = ("int8", "uint8")  # symmetric and affine
MAX_INT8_CODE = 127


def jitter(value: Tensor, level: float, draw: Draw) -> Tensor:
    """Add Gaussian noise to every element, with an SD of `level` times the site's clean SD."""
    return value.addcmul(draw.normal(), level * draw.clean.sd)


JITTER = Distortion(
    jitter, label="noise, in SDs of the site", levels=(0, 0.25, 0.5, 1, 2), needs_units=False
)


def bitflip(value: Tensor, probability: float, draw: Draw, format: str | None = None) -> Tensor:
    """Convert `value` to `format`, and flip each bit independently with `probability`."""
    words, decode = _encode_value(value, format, draw)
    element_indices, bit_indices = draw.sample_bit_flips(probability, 8 * words.element_size())
    original_words = words[element_indices]
    flipped_words = original_words ^ (1 << bit_indices).to(words.dtype)
    # Accumulate differences rather than assign: several bits of one element may flip.
    words.index_put_(element_indices, flipped_words - original_words, accumulate=True)
    return decode()


BITFLIP = Distortion(
    bitflip,
    label="chance per bit",
    levels=(0, 1e-5, 1e-4, 1e-3, 1e-2),
    axis="log",
    max_level=1,
    differentiable=False,
    needs_units=False,
    host_draws_per_element=32,
)


def single_bit(
    value: Tensor,
    flip_count: float,
    draw: Draw,
    format: str | None = None,
    bits: Sequence[int] | None = None,
) -> Tensor:
    """Convert `value` to `format`, and flip `flip_count` bits per example, or per weight tensor.

    Each flip selects a random element and a random index from `bits`, where 0 is the least
    significant bit and None means all. If `bits` is empty, the value is only rounded to `format`.
    """
    words, decode = _encode_value(value.contiguous(), format, draw)
    bit_width = 8 * words.element_size()
    check_bit_indices("single_bit", bits, bit_width)
    candidate_bits = torch.tensor(range(bit_width) if bits is None else bits, device=draw.device)
    if len(candidate_bits):
        # The indices, flags and XOR masks are [..., examples, flips].
        element_indices, is_in_value = draw.sample_elements(int(flip_count))
        bit_indices = candidate_bits[draw.sample_integers(int(flip_count)) % len(candidate_bits)]
        xor_masks = (is_in_value.long() << bit_indices).to(words.dtype)
        example_words = words.view(*element_indices.shape[:-1], -1)
        # Apply the flips sequentially, as two may select the same element.
        flips = zip(element_indices.split(1, -1), xor_masks.split(1, -1), strict=True)
        for index, xor_mask in flips:
            example_words.scatter_(-1, index, example_words.gather(-1, index) ^ xor_mask)
    return decode()


SINGLE_BIT = Distortion(
    single_bit,
    label="flipped bits",
    levels=(0, 1),
    max_level=1000,
    integer_levels=True,
    differentiable=False,
    needs_units=False,
)


def check_bit_indices(distortion_name: str, bits: Sequence[int] | None, bit_width: int) -> None:
    """Raise `UserError` if an index in `bits` is too high for a format of `bit_width` bits."""
    max_bit_index = max(bits or [0])
    if max_bit_index >= bit_width:
        raise UserError(
            f"{distortion_name}: `bits` contains {max_bit_index}, but the bits of this format "
            f"are 0 to {bit_width - 1}"
        )


def _encode_value(
    value: Tensor, format: str | None, draw: Draw
) -> tuple[Tensor, Callable[[], Tensor]]:
    """Copy `value` into `format`: by default its dtype if that is half precision, else float32.

    Returns:
        A signed integer view of the copy's bits, and a function that decodes their current state.
    """
    dtype_name = str(value.dtype).removeprefix("torch.")
    is_half = dtype_name in ("bfloat16", "float16")
    format = format or (dtype_name if is_half else "float32")
    if is_half and format not in (dtype_name, *INTEGER_FORMATS):  # a cast back would lose flips
        raise UserError(
            f"`format`: the site holds {dtype_name}, which lacks the bits of {format}; "
            f"use {dtype_name}, int8 or uint8"
        )
    if format == "uint8":
        codes, scale, zero_point = encode_affine(value, 8, draw.clean)
        encoded = codes.to(torch.uint8)
        return encoded.view(torch.int8), lambda: (encoded - zero_point).mul_(scale)
    if format == "int8":
        scale = (draw.clean.max_magnitude / MAX_INT8_CODE).clamp(min=MIN_SCALE)
        encoded = (value / scale).round_().clamp_(-MAX_INT8_CODE, MAX_INT8_CODE).to(torch.int8)
        return encoded, lambda: encoded * scale
    encoded = value.to(getattr(torch, format), copy=True)
    return encoded.view(getattr(torch, f"int{FORMAT_BITS[format]}")), lambda: encoded
