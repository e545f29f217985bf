"""Access to one run's checkpoints and to the dataset that they are scored on."""

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from actstress.activations import canonicalize_activation
from actstress.data.dataset import Dataset
from actstress.evaluation.stacked import MAX_TILE_ELEMENTS
from actstress.models.blueprint import Blueprint
from actstress.models.checkpoints import Weights, get_checkpoint_path, read_checkpoint
from actstress.models.inspection import NetworkProfile, inspect_network
from actstress.models.params import ModelParams
from actstress.support.errors import UserError
from actstress.support.parallel import split_seeds
from actstress.support.schema import ConfigModel
from actstress.training.params import TrainParams, compute_batch_sizes

MIN_EXAMPLES_PER_TILE = 1024  # fewer would not vectorize well
MAX_MASK_FLOATS = 2**24  # in the masks of one seed chunk


@dataclass(frozen=True)
class CheckpointSet:
    """The checkpoints of one run: one for each activation and seed.

    Attributes:
        directory: Contains a subdirectory of checkpoints for each activation.
        activations: The names of those subdirectories.
        model: The model params that the checkpoints must have.
        train: The training params that the checkpoints must have.
        data: The dataset that the networks are scored on.
        device: The device that the networks are scored on.
    """

    directory: Path
    activations: Sequence[str]
    model: ModelParams
    train: TrainParams
    data: Dataset
    device: torch.device

    def create_blueprint(self, activation: str) -> Blueprint:
        info = self.data.info
        return Blueprint(canonicalize_activation(activation), self.model, info.shape, info.classes)

    def inspect_network(self, activation: str) -> NetworkProfile:
        """Profile the network for `activation` on the first training examples."""
        inputs = self.data.to_network_inputs(torch.from_numpy(self.data.x_train[:2]))
        return inspect_network(self.create_blueprint(activation), inputs)

    def split_seeds(self, mask_count: int) -> list[range]:
        """Split the seeds into chunks that fit in memory, with `mask_count` masks each."""
        max_width = max(self.model.widths)
        seeds_per_tile = MAX_TILE_ELEMENTS[self.device.type] // (max_width * MIN_EXAMPLES_PER_TILE)
        max_chunk_size = min(seeds_per_tile, MAX_MASK_FLOATS // (max_width * mask_count))
        return split_seeds(range(self.train.seeds), max_chunk_size, self.device)

    def load_weights(self, activation: str, seeds: range) -> tuple[list[Weights], list[bool]]:
        """Return each seed's weights, and whether each seed diverged in training.

        Raises:
            UserError: If a checkpoint was trained with other params or data.
        """
        info = (self.data.validation or self.data).info
        expected_metadata = {
            "activation": canonicalize_activation(activation),
            "model": self.model,
            "train": self.train.get_seed_settings(info.train_examples),
            "data": info,
        }
        seed_weights = []
        diverged_flags = []
        for seed in seeds:
            path = get_checkpoint_path(self.directory / activation, seed)
            metadata, weights = read_checkpoint(path)
            for field, expected in (expected_metadata | {"seed": seed}).items():
                actual = getattr(metadata, field)
                if actual != expected:
                    mismatch = _format_mismatch(field, actual, expected)
                    raise UserError(f"checkpoint {path} has {mismatch}; run `dvc repro`")
            seed_weights.append(weights)
            diverged_flags.append(metadata.diverged)
        return seed_weights, diverged_flags


def iter_batches(data: Dataset, split: str, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the network inputs, [batch, *data.info.shape], and the labels of a split in order.

    `split` is "train" or "test".
    """
    raw_inputs = torch.from_numpy(getattr(data, f"x_{split}"))
    labels = torch.from_numpy(getattr(data, f"y_{split}"))
    for batch_inputs, batch_labels in split_batches(raw_inputs, labels, batch_size):
        yield data.to_network_inputs(batch_inputs), batch_labels.long()


def split_batches(inputs: Tensor, labels: Tensor, batch_size: int) -> list[tuple[Tensor, Tensor]]:
    """Split along the first axis. A last batch of one example is merged into the previous batch."""
    batch_sizes = compute_batch_sizes(len(labels), batch_size, should_merge_last=True)
    return list(zip(inputs.split(batch_sizes), labels.split(batch_sizes), strict=True))


def _format_mismatch(field: str, actual: object, expected: object) -> str:
    """Name the innermost field that differs, as in `model.width=10, expected 11`."""
    if isinstance(actual, ConfigModel | dict) and isinstance(expected, ConfigModel | dict):
        actual_values = dict(actual)
        for name, expected_value in (dict.fromkeys(actual_values) | dict(expected)).items():
            if actual_values.get(name) != expected_value:
                return _format_mismatch(f"{field}.{name}", actual_values.get(name), expected_value)
    return f"{field}={reprlib.repr(actual)}, expected {reprlib.repr(expected)}"
