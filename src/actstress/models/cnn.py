"""A strided CNN: the MLP's blocks with 3 × 3 convolutions, whose units are channels."""

from math import ceil

import torch
from torch import Tensor, nn

from actstress.models.blueprint import NORM_EPSILON, Blueprint
from actstress.models.mlp import Block

MIN_DOWNSAMPLED_SIDE_PIXELS = 8  # a feature map with a shorter side gets stride 1


class CNN(nn.Module):
    """Maps images [batch, channels, height, width], or their flattening, to [batch, classes]."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.image_shape = blueprint.inputs
        channel_count, height, width = self.image_shape
        self.blocks = nn.Sequential()
        for layer_index, unit_count in enumerate(blueprint.model.widths):
            stride = 2 if min(height, width) >= MIN_DOWNSAMPLED_SIDE_PIXELS else 1
            projected_size = unit_count * blueprint.projections(layer_index)
            conv = nn.Conv2d(channel_count, projected_size, 3, stride, padding=1)
            norm = create_image_norm(blueprint.model.norm, projected_size)
            preserves_shape = layer_index > 0 and stride == 1 and channel_count == unit_count
            self.blocks.append(Block(blueprint, layer_index, conv, norm, preserves_shape, axis=1))
            channel_count = unit_count
            height, width = ceil(height / stride), ceil(width / stride)
        self.head = nn.Linear(height * width * channel_count, blueprint.classes)
        self.to(memory_format=torch.channels_last)  # twice as fast as the default layout

    def forward(self, images: Tensor) -> Tensor:
        images = images.reshape(-1, *self.image_shape)
        features = self.blocks(images)  # [batch, channels, height, width]
        return self.head(features.permute(0, 2, 3, 1).flatten(1))


class ImageRMSNorm(nn.Module):
    """RMSNorm over axes 1 to 3 of [batch, channels, height, width], with a weight per channel."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channel_count))

    def forward(self, x: Tensor) -> Tensor:
        mean_square = x.square().mean((1, 2, 3), keepdim=True)
        return x * (mean_square + NORM_EPSILON).rsqrt() * self.weight[:, None, None]


def create_image_norm(kind: str, channel_count: int) -> nn.Module:
    """Create a norm with a weight per channel. `layer` and `rms` cover all channels and pixels."""
    if kind == "batch":
        return nn.BatchNorm2d(channel_count, NORM_EPSILON)
    if kind == "layer":
        return nn.GroupNorm(1, channel_count, NORM_EPSILON)
    return ImageRMSNorm(channel_count) if kind == "rms" else nn.Identity()
