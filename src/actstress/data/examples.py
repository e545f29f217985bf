"""Building a `Dataset` from a user's examples, independently of their file format."""

from dataclasses import dataclass

import numpy as np

from actstress.data.dataset import Dataset, to_standard_layout
from actstress.data.info import SplitInfo
from actstress.data.scaling import SAMPLE_SIZE, Array, iter_sampled_columns
from actstress.support.errors import UserError
from actstress.support.seeding import create_rng

MAX_INPUT_BYTES = 4 * 2**30  # in memory
MAX_CLASS_COUNT = 10_000
MAX_INPUT_MAGNITUDE = 1e15  # sums of such values, and their squares, still fit float32
MIN_RANGE_EXAMPLES = 10  # fewer examples do not estimate a range


@dataclass
class RawExamples:
    """A file reader's output: unscaled inputs and their original labels.

    Attributes:
        arrays: `x_train` and `y_train`, plus `x_test` and `y_test` if there is a test set.
        column_names: For a CSV, each input's name.
        label_hint: Text to append to errors about the labels.
    """

    arrays: dict[str, Array]
    column_names: tuple[str, ...] | None = None
    label_hint: str = ""


def build_dataset(name: str, examples: RawExamples) -> Dataset:
    """Encode the labels, split off a test set if there is none, and scale the inputs.

    To save memory, this overwrites the entries of `examples.arrays`.
    """
    arrays = examples.arrays
    split = None if "x_test" in arrays else SplitInfo()
    try:
        class_names = _encode_labels(arrays)
        if split:
            is_test = _sample_test_set(arrays["y_train"], class_names, split)
    except UserError as error:
        raise UserError(f"{error}{examples.label_hint}") from None
    if split:
        for train_key, test_key in (("x_train", "x_test"), ("y_train", "y_test")):
            arrays[test_key] = arrays[train_key][is_test]
            arrays[train_key] = arrays[train_key][~is_test]
    else:
        _check_test_inputs(arrays["x_train"], arrays["x_test"])
    has_default_names = class_names == tuple(map(str, range(len(class_names))))
    labels = None if has_default_names else class_names
    return Dataset.from_arrays(
        name, arrays, split=split, labels=labels, columns=examples.column_names
    )


def escape_surrogates(text: str) -> str:
    """Replace the surrogates that represent non-UTF-8 bytes in `text` with backslash escapes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _encode_labels(arrays: dict[str, Array]) -> tuple[str, ...]:
    """Replace the labels in `arrays` with indices into the sorted classes. Return their names."""
    classes, arrays["y_train"] = np.unique(arrays["y_train"], return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASS_COUNT:
        raise UserError(
            f"the training labels must have 2 to {MAX_CLASS_COUNT:,} classes, not {len(classes):,}"
        )
    if "y_test" in arrays:
        unknown_labels = arrays["y_test"][~np.isin(arrays["y_test"], classes)]
        if len(unknown_labels):
            raise UserError(
                f"the test set has the label {unknown_labels[0]}, which is not in the training "
                "set; add training examples with it, or drop it"
            )
        arrays["y_test"] = np.searchsorted(classes, arrays["y_test"])
    names = (int(label) if isinstance(label, float) else label for label in classes.tolist())
    return tuple(escape_surrogates(str(name)) for name in names)


def _sample_test_set(labels: Array, class_names: tuple[str, ...], split: SplitInfo) -> Array:
    """Return a boolean array [examples] that selects a test set, stratified by `labels`.

    The selection does not depend on how the classes are named.
    """
    permutation = create_rng(split.seed, "test set").permutation(len(labels))
    shuffled_labels = labels[permutation]
    is_test = np.zeros(len(labels), bool)
    for class_index, class_name in enumerate(class_names):
        example_indices = permutation[shuffled_labels == class_index]
        if len(example_indices) == 1:
            raise UserError(
                f"the class {class_name!r} has one example, but a train/test split needs at "
                "least two; correct or drop it"
            )
        test_count = max(1, round(split.test_share * len(example_indices)))
        is_test[example_indices[:test_count]] = True
    return is_test


def _check_test_inputs(x_train: Array, x_test: Array) -> None:
    """Raise `UserError` if `x_test` differs from `x_train` in example shape or in range.

    Such a mismatch lowers the test accuracy, and would be mistaken for a lack of robustness.
    """
    train_inputs = to_standard_layout(x_train)
    test_inputs = to_standard_layout(x_test)
    if train_inputs.shape[1:] != test_inputs.shape[1:]:
        raise UserError(
            f"examples have shape {x_train.shape[1:]} in x_train but {x_test.shape[1:]} in x_test; "
            "use the same shape in both"
        )
    test_overshoot = _compute_overshoot(test_inputs, train_inputs)
    train_overshoot = _compute_overshoot(train_inputs, test_inputs)
    is_mismatched = (test_overshoot > 0.5) | (train_overshoot > 0.5)
    has_range = ~np.isnan(test_overshoot)
    is_mostly_mismatched = is_mismatched.sum() > has_range.sum() / 2
    # One column may drift, as a date does, but not by ten times its range.
    if is_mostly_mismatched or (test_overshoot > 10).any():
        location = ""
        if train_inputs.ndim == 2 and not is_mostly_mismatched:
            column_index = np.nanargmax(test_overshoot)
            train_inputs = train_inputs[:, column_index]
            test_inputs = test_inputs[:, column_index]
            location = f"in column {column_index}, "
        raise UserError(
            f"{location}x_train ranges from {_format_extremes(train_inputs)} but x_test from "
            f"{_format_extremes(test_inputs)}; preprocess both in the same way"
        )


def _format_extremes(values: Array) -> str:
    return f"{float(values.min()):g} to {float(values.max()):g}"


def _compute_overshoot(inputs: Array, reference: Array) -> Array:
    """Return how far the outer quantiles of `inputs` lie outside the range of `reference`.

    Both are in the layout of `to_standard_layout`. The result is a multiple of that range's width:
    [columns] for a table, and [1] for images. It is NaN where `reference` is
    constant or has under `MIN_RANGE_EXAMPLES` examples.
    """
    if reference.ndim == 2:
        minimum = reference.min(axis=0).astype(float)
        maximum = reference.max(axis=0).astype(float)
        deciles = [np.quantile(block, (0.1, 0.9), axis=1) for block in iter_sampled_columns(inputs)]
        low, high = np.concatenate(deciles, axis=1)
    else:
        minimum, maximum = np.array([[reference.min()], [reference.max()]], float)
        sample_indices = create_rng(0, "range").integers(inputs.size, size=SAMPLE_SIZE)
        low, high = np.quantile(inputs.flat[sample_indices].astype(float), (0.01, 0.99))
    has_range = (maximum > minimum) & (len(reference) >= MIN_RANGE_EXAMPLES)
    range_width = np.where(has_range, maximum - minimum, np.nan)
    return np.maximum(minimum - low, high - maximum) / range_width
