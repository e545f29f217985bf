"""The multilayer perceptron of the replicated article, at any width and depth."""

from math import prod

from torch import Tensor, nn

from actstress.models.blueprint import Blueprint, Site


class Block(nn.Module):
    """linear → norm → activation, with a site after each.

    Args:
        blueprint: Supplies the unit count and the activation.
        layer_index: The block's index in the network.
        linear: A linear layer or a convolution, with projections × units outputs.
        norm: The normalization layer for those outputs.
        preserves_shape: Whether the input can be added to the output, if `model.residual` is set.
        axis: The unit axis.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        layer_index: int,
        linear: nn.Module,
        norm: nn.Module,
        preserves_shape: bool,
        axis: int = -1,
    ) -> None:
        super().__init__()
        unit_count = blueprint.model.widths[layer_index]
        self.linear = linear
        self.pre_norm = Site("pre_norm", unit_count, axis)
        self.norm = norm
        self.post_norm = Site("post_norm", unit_count, axis)
        self.activation = blueprint.activation(layer_index, unit_count, axis)
        self.post_activation = Site("post_activation", unit_count, axis)
        self.residual = blueprint.model.residual and preserves_shape

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_after_linear(x, self.linear(x))

    def forward_after_linear(self, x: Tensor, hidden: Tensor) -> Tensor:
        """Run the rest of the block, from the linear layer's input `x` and output `hidden`."""
        hidden = self.pre_norm(hidden)  # [batch, projections × units]
        hidden = self.post_norm(self.norm(hidden))  # [batch, projections × units]
        hidden = self.post_activation(self.activation(hidden))  # [batch, units]
        return hidden + x if self.residual else hidden


class MLP(nn.Module):
    """Maps inputs [batch, ...] to logits [batch, classes]."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        input_size = prod(blueprint.inputs)
        for layer_index, unit_count in enumerate(blueprint.model.widths):
            projected_size = unit_count * blueprint.projections(layer_index)
            linear = nn.Linear(input_size, projected_size)
            norm = blueprint.norm(projected_size)
            preserves_shape = layer_index > 0 and input_size == unit_count
            self.blocks.append(Block(blueprint, layer_index, linear, norm, preserves_shape))
            input_size = unit_count
        self.head = nn.Linear(input_size, blueprint.classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.blocks(inputs.flatten(1)))
