"""A labelled data set as the stages exchange it."""

from dataclasses import dataclass
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from actstress.data.info import AnyInfo, DataInfo, TextInfo, parse_info
from actstress.data.scaling import Array, Scaling
from actstress.support.files import write_atomically
from actstress.support.seeding import create_rng

ARRAY_NAMES = ("x_train", "y_train", "x_test", "y_test")
INFO_FILE = "info.json"
ARRAYS_FILE = "arrays.safetensors"
MAX_COLOR_CHANNELS = 4


@dataclass(frozen=True)
class Dataset:
    """A training set and a test set, with inputs in the format of `Scaling.to_stored`.

    For a text, the inputs are tokens, and the labels are the next tokens, of the same shape.

    Attributes:
        info: The metadata.
        x_train: Training inputs, [examples, inputs].
        y_train: Training class indices, [examples].
        x_test: Test inputs, [examples, inputs].
        y_test: Test class indices, [examples].
        validation: The same training set with the held-out examples as its test set. If it is
            set, checkpoints record its `info`.
    """

    info: AnyInfo
    x_train: Array
    y_train: Array
    x_test: Array
    y_test: Array
    validation: "Dataset | None" = None

    @property
    def scaling(self) -> Scaling:
        assert isinstance(self.info, DataInfo), "a text has no scaling"
        return Scaling(self.info.low, self.info.high, self.info.clip)

    def to_network_inputs(self, stored: Any) -> Any:
        """Convert a tensor of rows of `x_train` or `x_test` to inputs [rows, *info.shape]."""
        if isinstance(self.info, TextInfo):
            return stored.long()
        return self.scaling.to_network_inputs(stored).view(-1, *self.info.shape)

    @classmethod
    def from_arrays(cls, name: str, arrays: dict[str, Array], **info_fields: Any) -> "Dataset":
        """Fit a scaling to the training inputs, and convert all arrays to the stored format.

        Args:
            name: The data set's name.
            arrays: The arrays of `ARRAY_NAMES`. Inputs are [examples, ...] of any numeric dtype,
                and labels are class indices from 0, [examples].
            info_fields: Additional fields of `DataInfo`.
        """
        x_train = to_standard_layout(arrays["x_train"])
        x_test = to_standard_layout(arrays["x_test"])
        scaling = Scaling.fit(x_train)
        stored = {key: arrays[key].astype(np.int64) for key in ("y_train", "y_test")}
        stored |= {"x_train": scaling.to_stored(x_train), "x_test": scaling.to_stored(x_test)}
        digest = sha256(repr((scaling.low, scaling.high)).encode())
        for key in ARRAY_NAMES:
            digest.update(stored[key].data)
        info = DataInfo(
            name=name,
            inputs=stored["x_train"].shape[1],
            image=x_train.shape[1:] if x_train.ndim == 4 else None,
            classes=int(stored["y_train"].max()) + 1,
            train_examples=len(x_train),
            test_examples=len(x_test),
            fingerprint=digest.hexdigest(),
            **vars(scaling),
            **info_fields,
        )
        info = info.describe_split(stored["y_train"], stored["y_test"])
        return cls(info, validation=None, **stored)

    def split_held_out(self, keep_test_set: bool = False) -> "Dataset":
        """Return a data set in which a fixed sixth of the training examples is held out.

        Args:
            keep_test_set: If false, the held-out examples replace the test set. If true, the test
                set is unchanged, and they are the test set of the result's `validation`.
        """
        example_count = len(self.x_train)
        permutation = create_rng(0, "held out").permutation(example_count)
        if isinstance(self.info, TextInfo):  # the end of the text, so that the rest is contiguous
            permutation = np.arange(example_count)[::-1]
        held_out_count = max(example_count // 6, 1)
        held_out_indices = np.sort(permutation[:held_out_count])
        train_indices = np.sort(permutation[held_out_count:])
        x_train = self.x_train[train_indices]
        y_train = self.y_train[train_indices]
        x_held_out = self.x_train[held_out_indices]
        y_held_out = self.y_train[held_out_indices]
        updates: dict[str, str | None] = {
            "name": f"{self.info.name} (held-out training data)",
            "fingerprint": sha256(f"{self.info.fingerprint} held out".encode()).hexdigest(),
        }
        if self.info.split:
            updates["split"] = None
        validation_info = self.info.describe_split(y_train, y_held_out).model_copy(update=updates)
        validation = Dataset(validation_info, x_train, y_train, x_held_out, y_held_out)
        if not keep_test_set:
            return validation
        fingerprint = sha256(f"{validation_info.fingerprint} test set".encode()).hexdigest()
        info = self.info.describe_split(y_train, self.y_test)
        info = info.model_copy(update={"fingerprint": fingerprint})
        return Dataset(info, x_train, y_train, self.x_test, self.y_test, validation)

    def save(self, directory: Path) -> None:
        """Write `INFO_FILE` and `ARRAYS_FILE` to `directory`, leaving other files unchanged."""
        with (
            write_atomically(directory / INFO_FILE) as info_path,
            write_atomically(directory / ARRAYS_FILE) as arrays_path,
        ):
            info_path.write_bytes(self.info.model_dump_json(indent=1).encode())
            try:
                save_file({key: getattr(self, key) for key in ARRAY_NAMES}, arrays_path)
            except SafetensorError as error:
                raise OSError(f"{directory / ARRAYS_FILE}: {error}") from None
            arrays_path.chmod(info_path.stat().st_mode)  # safetensors lets only the owner read

    @classmethod
    def load(cls, directory: Path) -> "Dataset":
        """Read the data set that `save` wrote to `directory`."""
        return cls(load_info(directory), validation=None, **load_file(directory / ARRAYS_FILE))


def to_standard_layout(inputs: Array) -> Array:
    """Reshape a table to [examples, columns], and images to [examples, channels, height, width].

    `inputs` [examples, ...] is a table if at most one axis of an example is longer than 1.
    """
    example_shape = inputs.shape[1:]
    if sum(size > 1 for size in example_shape) <= 1:
        return inputs.reshape(len(inputs), -1)
    if len(example_shape) == 3 and _is_channels_last(example_shape):
        return np.moveaxis(inputs, -1, 1)
    return inputs.reshape(len(inputs), prod(example_shape[:-2]), *example_shape[-2:])


def _is_channels_last(image_shape: tuple[int, ...]) -> bool:
    """Return whether `image_shape` is plausible as (height, width, channels)."""
    height, width, channel_count = image_shape
    return channel_count < height and (channel_count <= MAX_COLOR_CHANNELS or height == width)


def load_info(directory: Path) -> AnyInfo:
    """Read the metadata that `Dataset.save` wrote to `directory`."""
    return parse_info((directory / INFO_FILE).read_bytes())
