"""Corruptions of the input. Each maps a batch, scaled to the range 0 to 1, to a corrupted copy.

The caller clips the result to that range. Images are [examples, channels, height, width].
"""

from __future__ import annotations

__lazy_modules__ = ["torch", "torchvision.transforms", "torchvision.transforms.v2"]

from collections.abc import Callable
from math import ceil
from typing import TYPE_CHECKING, Any

import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from actstress.distortions.distortion import Distortion
from actstress.support.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

    from actstress.distortions.draw import Draw

BLUR_RADIUS_SDS = 3


def add_gaussian_noise(inputs: Tensor, sd: float, draw: Draw) -> Tensor:
    return inputs.add(draw.normal(), alpha=sd)


def add_impulse_noise(images: Tensor, probability: float, draw: Draw) -> Tensor:
    """Set each element to 0 or 1, with equal chance, with the total `probability`."""
    is_corrupted = draw.uniform() < probability
    return draw.uniform().round_().where(is_corrupted, images)


def blur_images(images: Tensor, sd: float, draw: Draw) -> Tensor:
    """Convolve with a Gaussian whose `sd` is in pixels. The borders are reflected."""
    radius = ceil(BLUR_RADIUS_SDS * sd)
    if radius >= min(images.shape[-2:]):
        raise UserError(
            f"blur level {sd:g} has a radius of {radius} pixels; expected less than the sides of "
            f"the images, {tuple(images.shape[-2:])}, so use a lower level"
        )
    return functional.gaussian_blur(images, [2 * radius + 1] * 2, [sd] * 2)


def reduce_contrast(images: Tensor, share: float, draw: Draw) -> Tensor:
    """Move each channel by `share` of the way to its mean in that image."""
    return images.lerp(images.mean((-2, -1), keepdim=True), share)


def raise_brightness(images: Tensor, amount: float, draw: Draw) -> Tensor:
    return images + amount


def rotate_images(images: Tensor, degrees: float, draw: Draw) -> Tensor:
    """Rotate each image by `degrees` in a random direction, and fill the corners with 0."""
    is_clockwise = draw.sample_integers(1)[:, 0] % 2 == 1
    rotated = torch.empty_like(images)
    for is_selected, angle in ((is_clockwise, -degrees), (~is_clockwise, degrees)):
        rotated[is_selected] = functional.rotate(
            images[is_selected], angle, InterpolationMode.BILINEAR
        )
    return rotated


def _create_corruption(
    name: str, function: Callable[..., Any], needs_images: bool = True, **fields: Any
) -> Distortion:
    return Distortion(
        function, name, acts_on_input=True, needs_images=needs_images, random=False, **fields
    )


CORRUPTIONS = (
    _create_corruption(
        "gaussian_noise",
        add_gaussian_noise,
        needs_images=False,
        label="SD, as a share of the range",
        levels=(0, 0.1, 0.2, 0.4),
    ),
    _create_corruption(
        "impulse_noise",
        add_impulse_noise,
        label="share of elements",
        levels=(0, 0.03, 0.1, 0.2),
        max_level=1,
    ),
    _create_corruption("blur", blur_images, label="SD in pixels", levels=(0, 0.5, 1, 2)),
    _create_corruption(
        "contrast", reduce_contrast, label="share removed", levels=(0, 0.3, 0.6, 0.9), max_level=1
    ),
    _create_corruption(
        "brightness",
        raise_brightness,
        label="share of the range added",
        levels=(0, 0.1, 0.3, 0.5),
        max_level=1,
    ),
    _create_corruption(
        "rotation", rotate_images, label="degrees", levels=(0, 10, 20, 30), max_level=180
    ),
)
