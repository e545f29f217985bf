"""Learners: a network in training with its data and loss, for one seed or for stacked seeds.

The argument `smoothing` is the label smoothing of the cross-entropy.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from actstress.kernels.first_layer import FirstLayer
from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network, get_weights, iter_initial_weights
from actstress.models.checkpoints import Weights
from actstress.models.stacked import StackedMLP
from actstress.training.cpu_layers import optimize_cpu_layers
from actstress.training.examples import ClassificationData, TrainingData


class SingleSeedLearner:
    """One seed's network, of any architecture."""

    is_stacked = False

    def __init__(self, blueprint: Blueprint, seed: int, training_data: TrainingData) -> None:
        self.seeds: Sequence[int] = [seed]
        (weights,) = iter_initial_weights(blueprint, self.seeds)
        self.network = build_network(blueprint, weights).to(training_data.device)
        if training_data.device.type == "cpu":
            optimize_cpu_layers(self.network)
        self.training_data = training_data

    def compute_losses(self, rows: Tensor, smoothing: float = 0) -> Tensor:
        """Compute the mean cross-entropy, [1], on the example indices `rows`, [1, batch]."""
        return self.compute_batch_losses(*self.get_batch(rows), smoothing)

    def get_batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs, [batch, ...], and the labels for `rows`, [1, batch]."""
        return self.training_data.get_batch(rows[0])

    def compute_batch_losses(self, inputs: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
        """Compute the mean cross-entropy, [1], on a batch in the layout of `get_batch`."""
        if inputs.requires_grad:  # an attack reuses them, and a plug-in may modify them in place
            inputs = inputs.clone()
        logits = self.network(inputs).flatten(0, -2)  # [batch or batch × tokens, classes]
        return functional.cross_entropy(logits, labels.flatten(), label_smoothing=smoothing)[None]

    def copy_weights(self) -> list[Weights]:
        return [get_weights(self.network)]


class StackedLearner:
    """The MLPs of several seeds, as one `StackedMLP` that reads its batches via `first_layer`."""

    is_stacked = True

    def __init__(
        self,
        blueprint: Blueprint,
        seeds: Sequence[int],
        training_data: ClassificationData,
        first_layer: FirstLayer,
    ) -> None:
        self.seeds = seeds
        seed_weights = list(iter_initial_weights(blueprint, seeds))
        self.network = StackedMLP(blueprint, seed_weights).to(training_data.device)
        self.training_data = training_data
        self._first_layer = first_layer

    def compute_losses(self, rows: Tensor, smoothing: float = 0) -> Tensor:
        """Compute each seed's mean cross-entropy, [seeds], on its row of `rows`, [seeds, batch]."""
        linear = self.network.blocks[0].linear
        hidden = self._first_layer(linear.weight, linear.bias, rows)  # [seeds, units, batch]
        labels = self.training_data.labels.index_select(0, rows.flatten())
        return self.compute_losses_from_hidden(hidden, labels, smoothing)

    def get_batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs, [seeds, batch, inputs], and labels, [seeds × batch], for `rows`."""
        inputs, labels = self.training_data.get_batch(rows.flatten())
        return inputs.view(*rows.shape, -1), labels

    def compute_batch_losses(self, inputs: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
        """Compute each seed's mean cross-entropy, [seeds], on a batch like `get_batch`'s."""
        linear = self.network.blocks[0].linear
        # With this operand order, the gradient of `inputs` has the same strides as `inputs`.
        hidden = torch.baddbmm(linear.bias[:, None], inputs, linear.weight.mT)
        return self.compute_losses_from_hidden(hidden.mT.contiguous(), labels, smoothing)

    def compute_losses_from_hidden(
        self, hidden: Tensor, labels: Tensor, smoothing: float = 0
    ) -> Tensor:
        """Compute the losses from the first linear layer's output, [seeds, units, batch]."""
        # Block 0 has no skip connection, so the argument for its input is unused.
        log_probabilities = self.network.forward_from(0, hidden, hidden).log_softmax(1)
        losses = -log_probabilities.gather(1, labels.view(len(hidden), 1, -1)).mean((1, 2))
        return losses.lerp(-log_probabilities.mean((1, 2)), smoothing) if smoothing else losses

    def copy_weights(self) -> list[Weights]:
        return self.network.unstack_weights()


Learner = SingleSeedLearner | StackedLearner
