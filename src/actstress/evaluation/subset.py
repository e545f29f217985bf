"""The subset of the test set that `evaluate.examples` selects. Does not import torch."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from actstress.data.dataset import Dataset, load_info
from actstress.data.info import AnyInfo
from actstress.support.seeding import create_rng


def select_test_examples(data: Dataset, example_count: int | None) -> Dataset:
    """Keep a fixed random subset of at most `example_count` test examples, or all if it is None.

    A smaller subset is contained in a larger one. The result's `info` has the subset's size and
    trivial baseline, and its `validation` has the `info` that checkpoints record.
    """
    if example_count is None or example_count >= len(data.y_test):
        return data
    permutation = create_rng(0, "test subset").permutation(len(data.y_test))
    indices = np.sort(permutation[:example_count])
    y_test = data.y_test[indices]
    info = data.info.describe_split(data.y_train, y_test)
    validation = data.validation or data
    return replace(
        data, info=info, x_test=data.x_test[indices], y_test=y_test, validation=validation
    )


def load_subset_info(directory: Path, example_count: int | None) -> AnyInfo:
    """Return the `info` of `select_test_examples` for the data set saved in `directory`."""
    if example_count is None:  # the arrays are not needed
        return load_info(directory)
    return select_test_examples(Dataset.load(directory), example_count).info
