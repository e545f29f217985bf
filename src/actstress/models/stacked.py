"""An MLP that runs many seeds in one pass: `MLP`'s blocks, with layers batched over seeds.

Weights have `torch.nn`'s shapes after a leading seed axis. Values are [..., seeds, units, batch]:
with the long batch axis last, operations over a few units still vectorize.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from actstress.activations.modules import ELEMENTWISE_ACTIVATIONS
from actstress.models.blueprint import NORM_EPSILON, Blueprint, Site
from actstress.models.build import construct_network
from actstress.models.checkpoints import Weights


class StackedMLP(nn.Module):
    """The MLP of `blueprint`, for each of the `state_dict`s in `seed_weights`."""

    def __init__(self, blueprint: Blueprint, seed_weights: Sequence[Weights]) -> None:
        super().__init__()
        network: Any = construct_network(blueprint, seed=0)
        self._stacked_weights = network.state_dict(keep_vars=True)  # by their names in `MLP`
        for name, tensor in self._stacked_weights.items():
            tensor.data = torch.from_numpy(np.stack([weights[name] for weights in seed_weights]))
        for block, activation_name in zip(network.blocks, blueprint.activation_names, strict=True):
            block.linear = StackedLinear(block.linear)
            if blueprint.model.norm == "batch":
                block.norm = StackedBatchNorm(block.norm)
            elif blueprint.model.norm != "none":
                block.norm = StackedNorm(block.norm)
            if activation_name == "tanh":
                block.activation = FastTanh()
            elif activation_name not in ELEMENTWISE_ACTIVATIONS:
                block.activation = StackedActivation(block.activation)
        self.blocks: Any = nn.ModuleList(network.blocks)
        self.head = StackedLinear(network.head)
        for module in self.modules():
            if isinstance(module, Site):
                module.axis = -2

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [inputs, batch], which all seeds share, to logits [seeds, classes, batch]."""
        return self.forward_from(0, *self.forward_until(0, inputs))

    def forward_until(self, layer_index: int, x: Tensor) -> tuple[Tensor, Tensor]:
        """Run through the linear layer of block `layer_index`, and return its input and output."""
        for block in self.blocks[:layer_index]:
            x = block(x)
        return x, self.blocks[layer_index].linear(x)

    def forward_from(self, layer_index: int, x: Tensor, hidden: Tensor) -> Tensor:
        """Compute the logits from the `x` and `hidden` that `forward_until` returned."""
        first_block, *later_blocks = list(self.blocks)[layer_index:]
        x = first_block.forward_after_linear(x, hidden)
        for block in later_blocks:
            x = block(x)
        return self.head(x)

    def unstack_weights(self) -> list[Weights]:
        """Return a copy of each seed's `state_dict`."""
        buffers = dict(self.named_buffers())  # moving to a device replaces them
        arrays = {
            name: buffers.get(name, tensor).detach().cpu().numpy().copy()
            for name, tensor in self._stacked_weights.items()
        }
        return [
            {name: array[seed_index, ...] for name, array in arrays.items()}
            for seed_index in range(len(self.head.weight))
        ]


class StackedLinear(nn.Module):
    """A linear layer with the weight [seeds, outputs, inputs] and the bias of `layer`."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 3:  # as in training, where fusing also saves an operation in `backward`
            return torch.baddbmm(self.bias[..., None], self.weight, x)
        return (self.weight @ x).add_(self.bias[..., None])


class StackedNorm(nn.Module):
    """LayerNorm over the unit axis, or RMSNorm if `layer` has no bias."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = getattr(layer, "bias", None)

    def forward(self, x: Tensor) -> Tensor:
        # Scaling a sum, unlike `mean`, touches only the reduced tensor in the backward pass too.
        inverse_unit_count = 1 / x.shape[-2]
        if self.bias is not None:
            x = x + x.sum(-2, keepdim=True) * -inverse_unit_count
        variance = x.square().sum(-2, keepdim=True) * inverse_unit_count
        scale = (variance + NORM_EPSILON).rsqrt()
        weight = self.weight[..., None]
        can_overwrite = self.bias is not None and not x.requires_grad  # centering copied `x`
        x = x.mul_(scale).mul_(weight) if can_overwrite else x * scale * weight
        return x if self.bias is None else x.add_(self.bias[..., None])


class StackedBatchNorm(nn.Module):
    """Batch normalization with the stacked weights and running statistics of `layer`."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = layer.bias
        self.momentum = layer.momentum
        for name, buffer in layer.named_buffers():
            self.register_buffer(name, buffer)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            self.num_batches_tracked.add_(1)
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        channels = x.reshape(-1, self.weight.numel(), x.shape[-1])  # one per seed and unit
        mean, variance, weight, bias = (tensor.view(-1) for tensor in tensors)
        return functional.batch_norm(
            channels, mean, variance, weight, bias, self.training, self.momentum, NORM_EPSILON
        ).view_as(x)


class FastTanh(nn.Module):
    """Tanh, as 2·sigmoid(2x) − 1 in inference: up to five times as fast on a CPU, within 2e-7."""

    def forward(self, x: Tensor) -> Tensor:
        return x.tanh() if x.requires_grad else (2 * x).sigmoid_().mul_(2).sub_(1)


class StackedActivation(nn.Module):
    """Maps `activation` over seeds. It receives one seed's weights and [batch, units] values."""

    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        weights = dict(self.activation.named_parameters())
        batched_call = torch.vmap(partial(torch.func.functional_call, self.activation))
        if x.dim() == 4:  # also map over draws, which share the weights
            batched_call = torch.vmap(batched_call, in_dims=(None, 0))
        return batched_call(weights, x.mT.clone()).mT  # cloned, as it may operate in place
