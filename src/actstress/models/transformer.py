"""The pre-norm transformer block, and a vision transformer."""

from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from actstress.models.blueprint import Blueprint, Site
from actstress.models.params import FEED_FORWARD_RATIO

DEFAULT_HEAD_SIZE = 16  # a width that is not a multiple of this defaults to a single head
PATCHES_PER_SIDE = 4
POSITION_INIT_STD = 0.02


class Attention(nn.Module):
    """Bidirectional multi-head self-attention on [batch, tokens, width]."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        width = blueprint.model.width
        default_head_count = 1 if width % DEFAULT_HEAD_SIZE else width // DEFAULT_HEAD_SIZE
        self.head_count = blueprint.model.heads or default_head_count
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)

    def forward(self, x: Tensor, *cache: Any) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, (3, self.head_count, -1))  # [batch, tokens, 3, heads, size]
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = self.compute_attention(query, key, value, *cache)
        return self.mix(attended.transpose(1, 2).flatten(2))

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend to all tokens. The arguments and result are [batch, heads, tokens, head size]."""
        return functional.scaled_dot_product_attention(query, key, value)


class TransformerBlock(nn.Module):
    """Attention, then a feed-forward layer. The sites are in and after the feed-forward layer.

    With `has_fixed_size`, a gated activation gets fewer units, so that the layer's two matrices
    have as many weights as with any other activation.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        layer_index: int,
        attention_class: type[Attention],
        has_fixed_size: bool,
    ) -> None:
        super().__init__()
        width = blueprint.model.width
        unit_count = FEED_FORWARD_RATIO * blueprint.model.widths[layer_index]
        if has_fixed_size:
            unit_count = round(2 * unit_count / (blueprint.projections(layer_index) + 1))
        self.attention_norm = blueprint.norm(width)
        self.attention = attention_class(blueprint)
        self.pre_norm = Site("pre_norm", width)
        self.norm = blueprint.norm(width)
        self.post_norm = Site("post_norm", width)
        self.up = nn.Linear(width, unit_count * blueprint.projections(layer_index))
        self.pre_activation = Site("pre_activation", unit_count)
        self.activation = blueprint.activation(layer_index, unit_count)
        self.post_activation = Site("post_activation", unit_count)
        self.down = nn.Linear(unit_count, width)
        self.residual = Site("residual", width)

    def forward(self, x: Tensor, *cache: Any) -> Tensor:
        x = x + self.attention(self.attention_norm(x), *cache)  # [batch, tokens, width]
        hidden = self.pre_norm(x)  # a distortion here does not affect the skip connection
        hidden = self.post_norm(self.norm(hidden))
        hidden = self.pre_activation(self.up(hidden))  # [batch, tokens, projections × units]
        hidden = self.post_activation(self.activation(hidden))  # [batch, tokens, units]
        return self.residual(x + self.down(hidden))


class ViT(nn.Module):
    """A vision transformer: embeds a grid of image patches, and classifies the mean token."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        channel_count, height, width = blueprint.inputs
        patch_height = ceil(height / PATCHES_PER_SIDE)
        patch_width = ceil(width / PATCHES_PER_SIDE)
        self.embed = nn.Linear(channel_count * patch_height * patch_width, blueprint.model.width)
        self.position = nn.Parameter(torch.empty(PATCHES_PER_SIDE**2, blueprint.model.width))
        nn.init.normal_(self.position, std=POSITION_INIT_STD)
        self.blocks = create_blocks(blueprint, Attention)
        self.norm = blueprint.norm(blueprint.model.width)
        self.head = nn.Linear(blueprint.model.width, blueprint.classes)
        self.image_shape = blueprint.inputs
        right_padding = PATCHES_PER_SIDE * patch_width - width
        bottom_padding = PATCHES_PER_SIDE * patch_height - height
        self.padding = (0, right_padding, 0, bottom_padding)

    def forward(self, images: Tensor) -> Tensor:
        padded = functional.pad(images.reshape(-1, *self.image_shape), self.padding)
        grid = padded.unflatten(3, (PATCHES_PER_SIDE, -1)).unflatten(2, (PATCHES_PER_SIDE, -1))
        patches = grid.permute(0, 2, 4, 1, 3, 5)  # [batch, grid, grid, channels, height, width]
        x = self.embed(patches.flatten(3).flatten(1, 2)) + self.position  # [batch, tokens, width]
        return self.head(self.norm(self.blocks(x)).mean(1))


def create_blocks(
    blueprint: Blueprint, attention_class: type[Attention], has_fixed_size: bool = False
) -> nn.Sequential:
    """Create `model.depth` blocks. The arguments are those of `TransformerBlock`."""
    blocks = [
        TransformerBlock(blueprint, layer_index, attention_class, has_fixed_size)
        for layer_index in range(blueprint.model.depth)
    ]
    return nn.Sequential(*blocks)
