"""Reading a user's `.npz` file, whose arrays are named as in a Keras data set."""

import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from actstress.data.dataset import ARRAY_NAMES
from actstress.data.examples import MAX_INPUT_BYTES, MAX_INPUT_MAGNITUDE, RawExamples
from actstress.data.scaling import Array
from actstress.support.errors import UserError

FORMAT_HINT = "save x_train and y_train, and x_test and y_test if you have them, with numpy.savez"
NUMERIC_DTYPE_KINDS = "buif"
TEXT_DTYPE_KINDS = "SU"


def read_npz(path: Path) -> RawExamples:
    """Read and validate the inputs [examples, ...] and the labels [examples] in `path`."""
    arrays = _load_arrays(path)
    if "y_test" in arrays:
        _check_label_encodings(arrays["y_train"], arrays["y_test"])
    for input_key, label_key in (("x_train", "y_train"), ("x_test", "y_test")):
        if input_key in arrays:
            _check_inputs(input_key, arrays[input_key])
            arrays[label_key] = _decode_labels(label_key, arrays[label_key])
            example_count = len(arrays[input_key])
            label_count = len(arrays[label_key])
            if example_count != label_count:
                raise UserError(
                    f"{input_key} has {example_count} examples but {label_key} has {label_count}; "
                    "put examples on the first axis, with one label each"
                )
    return RawExamples(arrays)


def _load_arrays(path: Path) -> dict[str, Array]:
    """Load the arrays in `path`, keyed by their names in `ARRAY_NAMES`."""
    try:
        with ZipFile(path) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count > MAX_INPUT_BYTES:
            raise UserError(
                f"the file decompresses to {byte_count:,} bytes, over the limit of "
                f"{MAX_INPUT_BYTES >> 30} GiB; use a subset"
            )
        with np.load(path, allow_pickle=False) as file:
            saved_names = _resolve_array_names(list(file))
            return {key: _read_array(file, name) for key, name in saved_names.items()}
    except UserError:
        raise
    except (BadZipFile, ValueError, EOFError, MemoryError, zlib.error) as error:
        raise UserError(f"the file cannot be read ({error}); {FORMAT_HINT}") from None


def _resolve_array_names(saved_names: list[str]) -> dict[str, str]:
    """Map each required key of `ARRAY_NAMES` to its name in `saved_names`, ignoring case.

    If there is no test set, the training arrays may also be named `x` and `y`.
    """
    name_by_key = {name.lower(): name for name in saved_names}
    has_test_set = any("test" in key for key in name_by_key)
    if not has_test_set and "x_train" not in name_by_key and {"x", "y"} <= name_by_key.keys():
        return {"x_train": name_by_key["x"], "y_train": name_by_key["y"]}
    required_keys = ARRAY_NAMES if has_test_set else ARRAY_NAMES[:2]
    for key in required_keys:
        if key not in name_by_key:
            raise UserError(
                f"the file lacks {key} (it has {', '.join(saved_names)}); {FORMAT_HINT}"
            )
    return {key: key if key in saved_names else name_by_key[key] for key in required_keys}


def _read_array(file: NpzFile, name: str) -> Array:
    try:
        return np.asarray(file[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        suggested_dtype = "str" if name.lower().startswith("y") else "float"
        raise UserError(
            f"{name} contains Python objects, which are unsafe to load; "
            f"save numpy.array(list({name}), dtype={suggested_dtype}) instead"
        ) from None


def _check_inputs(key: str, inputs: Array) -> None:
    """Raise `UserError` unless `inputs` is non-empty, numeric and within `MAX_INPUT_MAGNITUDE`."""
    if inputs.dtype.kind not in NUMERIC_DTYPE_KINDS or inputs.ndim == 0 or inputs.size == 0:
        raise UserError(
            f"{key} has dtype {inputs.dtype} and shape {inputs.shape}; "
            "expected a non-empty numeric array with examples on the first axis"
        )
    for extreme, find_flat_index in ((inputs.min(), np.argmin), (inputs.max(), np.argmax)):
        if not abs(float(extreme)) < MAX_INPUT_MAGNITUDE:  # also rejects NaN
            index = np.unravel_index(find_flat_index(inputs), inputs.shape)
            raise UserError(
                f"{key}[{', '.join(map(str, index))}] is {extreme}; "
                f"expected numbers within ±{MAX_INPUT_MAGNITUDE:g}"
            )


def _check_label_encodings(y_train: Array, y_test: Array) -> None:
    """Raise `UserError` if only one array is text, or if their one-hot widths differ."""
    if (y_train.dtype.kind in TEXT_DTYPE_KINDS) != (y_test.dtype.kind in TEXT_DTYPE_KINDS):
        raise UserError(
            f"y_train has dtype {y_train.dtype} but y_test has dtype {y_test.dtype}; "
            "use text in both or numbers in both"
        )
    if _is_one_hot(y_train) and _is_one_hot(y_test) and y_train.shape[1] != y_test.shape[1]:
        raise UserError(
            f"one-hot rows have {y_train.shape[1]} columns in y_train but {y_test.shape[1]} in "
            "y_test; encode both with the same classes"
        )


def _is_one_hot(labels: Array) -> bool:
    if labels.ndim != 2 or labels.shape[1] < 2 or labels.dtype.kind not in NUMERIC_DTYPE_KINDS:
        return False
    return np.count_nonzero(labels) == len(labels) and bool((labels.max(axis=1) == 1).all())


def _decode_labels(key: str, labels: Array) -> Array:
    """Convert `labels` from [examples, 1] or one-hot rows to [examples], and from bytes to text."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise UserError(
            f"{key} has shape {labels.shape}; expected one label or one-hot row per example"
        )
    if labels.dtype.kind == "f":
        is_whole = np.isfinite(labels) & (labels == labels.round())
        if not is_whole.all():
            index = is_whole.argmin()
            raise UserError(
                f"{key}[{index}] is {labels[index]}; labels must be whole numbers or text"
            )
    if labels.dtype.kind == "S":
        return np.strings.decode(labels, "utf-8", "surrogateescape")
    return labels
