"""Training examples on the device, and each seed's batch order."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actstress.data.dataset import Dataset
from actstress.data.info import AnyInfo, TextInfo
from actstress.data.scaling import Array
from actstress.support.seeding import create_rng

MAX_THREAD_COUNT = 16


class TrainingData(Protocol):
    """A source of training batches, addressed by row index."""

    examples_per_epoch: int
    device: torch.device

    @property
    def info(self) -> AnyInfo: ...

    def draw_order(self, generator: np.random.Generator) -> NDArray[np.int64]:
        """Sample the row indices of one epoch, [examples_per_epoch]."""

    def get_batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network inputs and the labels for the row indices `rows`, [batch]."""


class ClassificationData:
    """The training split of a `Dataset`, as `TrainingData` on `device`.

    Attributes:
        stored_inputs: The unscaled inputs, [examples, inputs].
        labels: The class indices, [examples].
    """

    def __init__(self, data: Dataset, device: torch.device) -> None:
        self.data = data
        self.info = data.info
        self.device = device
        self.examples_per_epoch = data.info.train_examples
        self.stored_inputs = torch.from_numpy(data.x_train).to(device)
        self.labels = torch.from_numpy(data.y_train).to(device)

    def draw_order(self, generator: np.random.Generator) -> NDArray[np.int64]:
        return generator.permutation(self.examples_per_epoch)

    def get_batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.data.to_network_inputs(self.stored_inputs.index_select(0, rows))
        return inputs, self.labels.index_select(0, rows)


class TextWindowData:
    """`TrainingData` of windows at random offsets in `tokens`, labeled with their next tokens.

    A row index is a window's offset.
    """

    def __init__(
        self, tokens: Array, info: TextInfo, examples_per_epoch: int, device: torch.device
    ) -> None:
        self.info = info
        self.examples_per_epoch = examples_per_epoch
        self.device = device
        self.tokens = torch.from_numpy(tokens).to(device)
        self.positions = torch.arange(info.context + 1, device=device)
        self.offset_count = len(tokens) - info.context

    def draw_order(self, generator: np.random.Generator) -> NDArray[np.int64]:
        return generator.integers(self.offset_count, size=self.examples_per_epoch)

    def get_batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        windows = self.tokens[self.get_token_indices(rows)].long()
        return windows[:, :-1], windows[:, 1:]

    def get_token_indices(self, rows: Tensor) -> Tensor:
        """Return the indices into `tokens` of the windows `rows`, [rows, context + 1]."""
        return rows[:, None] + self.positions


def create_training_data(data: Dataset, device: torch.device) -> TrainingData:
    """Return the training split of `data` on `device`."""
    if isinstance(data.info, TextInfo):
        tokens = np.append(data.x_train, data.y_train[-1, -1])
        return TextWindowData(tokens, data.info, data.info.train_examples, device)
    return ClassificationData(data, device)


def iter_batch_orders(
    training_data: TrainingData, seeds: Sequence[int], epoch_count: int
) -> Iterator[Tensor]:
    """Yield each epoch's row indices, [seeds, examples_per_epoch], on `training_data.device`.

    Background threads sample the next epoch's order while the current one is in use.
    """
    is_cuda = training_data.device.type == "cuda"
    generators = [create_rng(seed, "batch order") for seed in seeds]
    # Count cores rather than torch's threads, of which a Dask worker has only one.
    thread_count = min(os.cpu_count() or 1, len(seeds), MAX_THREAD_COUNT) if is_cuda else 1

    def fill_order(order: NDArray[np.int32], thread_index: int) -> None:
        for seed_index in range(thread_index, len(seeds), thread_count):
            order[seed_index] = training_data.draw_order(generators[seed_index])

    def submit_epoch() -> tuple[Tensor, list[Future[None]]]:
        order = torch.empty(
            len(seeds), training_data.examples_per_epoch, dtype=torch.int32, pin_memory=is_cuda
        )
        futures = [pool.submit(fill_order, order.numpy(), index) for index in range(thread_count)]
        return order, futures

    with ThreadPoolExecutor(thread_count) as pool:
        pending_epoch = submit_epoch()
        for epoch in range(1, epoch_count + 1):
            order, futures = pending_epoch
            for future in futures:
                future.result()
            if epoch < epoch_count:
                pending_epoch = submit_epoch()
            yield order.to(training_data.device)
