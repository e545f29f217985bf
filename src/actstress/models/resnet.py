"""The CIFAR ResNet of He et al. (2016, arXiv:1512.03385), with their parameter-free shortcuts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from actstress.models.blueprint import Blueprint, Site
from actstress.models.cnn import create_image_norm
from actstress.support.errors import UserError


class ResNet(nn.Module):
    """Maps images [batch, channels, height, width] to logits [batch, classes]."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        widths = blueprint.model.widths
        self.stem = ConvLayer(blueprint, 0, input_channel_count=blueprint.inputs[0])
        self.blocks = nn.Sequential(
            *(ResidualBlock(blueprint, layer_index) for layer_index in range(1, len(widths), 2))
        )
        self.head = nn.Linear(widths[-1], blueprint.classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        features = self.blocks(self.stem(images))  # [batch, 4 × width, height / 4, width / 4]
        return self.head(features.mean((2, 3)))


class ResidualBlock(nn.Module):
    """The layers `layer_index` and `layer_index + 1`, with a shortcut around them.

    A block that doubles the channel count also halves the image's sides. Its shortcut then takes
    every second pixel, and pads the new channels with zeros.
    """

    def __init__(self, blueprint: Blueprint, layer_index: int) -> None:
        super().__init__()
        input_channel_count, channel_count = blueprint.model.widths[layer_index - 1 :][:2]
        self.new_channel_count = channel_count - input_channel_count
        stride = 2 if self.new_channel_count else 1
        self.first = ConvLayer(blueprint, layer_index, input_channel_count, stride)
        self.second = ConvLayer(blueprint, layer_index + 1, channel_count)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x
        if self.new_channel_count:
            shortcut = functional.pad(x[..., ::2, ::2], (0, 0, 0, 0, 0, self.new_channel_count))
        return self.second(self.first(x), shortcut)


class ConvLayer(nn.Module):
    """3 × 3 convolution → norm → activation, with a site after each."""

    def __init__(
        self, blueprint: Blueprint, layer_index: int, input_channel_count: int, stride: int = 1
    ) -> None:
        super().__init__()
        if blueprint.projections(layer_index) > 1:
            raise UserError(
                f"{blueprint.activation_name} is gated, but a ResNet's shortcut supplies one input "
                "per unit; use another activation, or model.kind=cnn"
            )
        channel_count = blueprint.model.widths[layer_index]
        has_bias = blueprint.model.norm != "batch"  # which would subtract it
        self.conv = nn.Conv2d(input_channel_count, channel_count, 3, stride, 1, bias=has_bias)
        self.pre_norm = Site("pre_norm", channel_count, axis=1)
        self.norm = create_image_norm(blueprint.model.norm, channel_count)
        self.post_norm = Site("post_norm", channel_count, axis=1)
        self.activation = blueprint.activation(layer_index, channel_count, axis=1)
        self.post_activation = Site("post_activation", channel_count, axis=1)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        hidden = self.pre_norm(self.conv(x))
        hidden = self.post_norm(self.norm(hidden))
        if shortcut is not None:
            hidden = hidden + shortcut
        return self.post_activation(self.activation(hidden))
