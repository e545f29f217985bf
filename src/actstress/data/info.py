"""A data set's metadata, which checkpoints and reports record."""

from math import sqrt
from typing import ClassVar, Self

import numpy as np
from pydantic import TypeAdapter

from actstress.data.scaling import Array
from actstress.support.schema import ConfigModel


class SplitInfo(ConfigModel):
    """The stratified split that creates a test set for data that has none.

    Attributes:
        test_share: The fraction of each class that goes to the test set.
        seed: The seed of the permutation that selects the test examples.
    """

    test_share: float = 0.2
    seed: int = 0


class DataInfo(ConfigModel):
    """A data set's metadata. The field names are JSON keys in checkpoints and reports.

    Attributes:
        name: The built-in data set's name, or the file's.
        inputs: The number of input values per example.
        image: (channels, height, width), or None for a table.
        classes: The number of classes.
        train_examples: The size of the training set.
        test_examples: The size of the test set.
        split: How the test set was sampled, or None if the data included one.
        majority: The test accuracy, in percent, of predicting the most frequent training class.
        labels: The class names by class index, or None if they are 0, 1, ...
        columns: For a CSV, each input's name. A one-hot input is named like `city=Rome`.
        low: The raw value that is scaled to −1, either for all inputs or per input.
        high: The raw value that is scaled to +1, either for all inputs or per input.
        clip: If set, scaled inputs are clipped to ±`clip`.
        fingerprint: A SHA-256 digest that identifies the scaling and the stored arrays.
    """

    name: str
    inputs: int
    image: tuple[int, int, int] | None = None
    classes: int
    train_examples: int
    test_examples: int
    split: SplitInfo | None = None
    majority: float | None = None
    labels: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    low: float | tuple[float, ...]
    high: float | tuple[float, ...]
    clip: float | None = None
    fingerprint: str

    example_noun: ClassVar[str] = "example"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example as a network's input."""
        return self.image or (self.inputs,)

    def describe_split(self, y_train: Array, y_test: Array) -> Self:
        """Return a copy with the sizes and the trivial baseline of these labels."""
        majority_class = np.bincount(y_train).argmax()
        majority = 100 * int(np.sum(y_test == majority_class)) / len(y_test)
        return self.model_copy(update=_count_examples(y_train, y_test) | {"majority": majority})


class TextInfo(ConfigModel):
    """The counterpart of `DataInfo` for a text, whose examples are windows laid end to end.

    The language study's checkpoints leave the fields after `periodic` at their defaults.

    Attributes:
        name: The name of the text's file.
        alphabet: The vocabulary. Token `k` is the character `alphabet[k]`.
        context: The length of a window, in tokens.
        periodic: The fraction of training windows that repeat their own prefix.
        train_examples: The number of windows in the training text.
        test_examples: The number of windows in the test text.
        unigram_loss: The test loss, in nats, of predicting the training text's token frequencies.
        unigram_error: The standard error of that loss, over windows.
        fingerprint: A SHA-256 digest that identifies the text.
    """

    name: str
    alphabet: str
    context: int
    periodic: float = 0
    train_examples: int = 0
    test_examples: int = 0
    unigram_loss: float = 0
    unigram_error: float = 0
    fingerprint: str = ""

    image: ClassVar[None] = None
    split: ClassVar[None] = None
    example_noun: ClassVar[str] = "window"

    @property
    def inputs(self) -> int:
        return self.context

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.context,)

    @property
    def classes(self) -> int:
        return len(self.alphabet)

    def describe_split(self, y_train: Array, y_test: Array) -> Self:
        """Return a copy with the sizes and the trivial baseline of these labels."""
        counts = np.bincount(y_train.ravel(), minlength=self.classes) + 1  # add-one smoothing
        window_losses = -np.log(counts / counts.sum())[y_test].mean(1)
        baseline = {  # rounded, so that checkpoints made on another processor match
            "unigram_loss": round(float(window_losses.mean()), 6),
            "unigram_error": round(float(window_losses.std()) / sqrt(len(y_test)), 6),
        }
        return self.model_copy(update=_count_examples(y_train, y_test) | baseline)


AnyInfo = DataInfo | TextInfo


def parse_info(content: bytes) -> AnyInfo:
    """Parse the JSON of a `DataInfo` or a `TextInfo`."""
    return TypeAdapter(AnyInfo).validate_json(content)


def _count_examples(y_train: Array, y_test: Array) -> dict[str, float]:
    return {"train_examples": len(y_train), "test_examples": len(y_test)}
