"""Encoding and scaling new examples in the same way as a data set's training examples."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from actstress.data.csv_cells import DECIMAL_MARKS, normalize_text, parse_number, to_category_key
from actstress.data.dataset import to_standard_layout
from actstress.data.examples import escape_surrogates
from actstress.data.images import read_images_with_shape
from actstress.data.info import AnyInfo, TextInfo
from actstress.data.ranges import check_input_range
from actstress.data.scaling import Array, Scaling
from actstress.data.text import encode_examples
from actstress.support.errors import UserError, make_unknown_name_error


def prepare_examples(examples: Any, info: AnyInfo, check_range: bool) -> torch.Tensor:
    """Convert raw examples to network inputs, [examples, *info.shape].

    Args:
        examples: A DataFrame if the training data was a CSV, and strings if it was a text.
            Otherwise an array [examples, ...], or a list of image paths.
        info: The training data's metadata, which defines the encoding and the scaling.
        check_range: Whether to reject examples that seem to be scaled unlike the training data.
    """
    if isinstance(info, TextInfo):
        return torch.from_numpy(encode_examples(examples, info)).long()
    if not len(examples):
        raise UserError("`examples` is empty; pass at least one example")
    if info.columns:
        if not isinstance(examples, pd.DataFrame):
            raise UserError(
                f"`examples` has type {type(examples).__name__}, but the network was trained on a "
                "CSV; pass a DataFrame with the CSV's columns"
            )
        inputs = _encode_rows(examples, info.columns)
    elif info.image and isinstance(examples, list) and isinstance(examples[0], str | os.PathLike):
        paths = [Path(path).expanduser() for path in examples]
        is_high_bit_depth = bool(np.max(info.high) > 255)
        inputs = read_images_with_shape(paths, info.image, is_high_bit_depth)
    else:
        inputs = to_standard_layout(np.asarray(examples))
    if inputs.shape[1:] != info.shape:
        raise UserError(
            f"`examples`: an example has shape {inputs.shape[1:]}; "
            f"expected {info.shape}, as in training"
        )
    if not np.isfinite(inputs).all():
        raise UserError("`examples` contains NaN or infinity; replace or drop those values")
    scaling = Scaling(info.low, info.high, info.clip)
    if check_range:
        check_input_range(inputs, scaling, info.columns)
    stored = torch.from_numpy(scaling.to_stored(inputs))
    return scaling.to_network_inputs(stored).view(-1, *info.shape)


def _encode_rows(rows: pd.DataFrame, input_names: Sequence[str]) -> Array:
    """Encode `rows` as [rows, inputs].

    An input is either the numeric column of the same name or, for a name such as `city=Rome`,
    a one-hot indicator that is 1 where the column `city` is `Rome`.
    """
    for name in rows:
        if not isinstance(name, str):
            raise UserError(
                f"`examples` has the column name {name!r}, expected a string; name the "
                f"DataFrame's columns as in training, such as {input_names[0]!r}"
            )
    if len(set(input_names)) < len(input_names):
        duplicate_name = Counter(input_names).most_common(1)[0][0]
        raise UserError(
            f"the training data had several inputs named {duplicate_name!r}; "
            "give its columns unique names, and train again"
        )
    columns = {escape_surrogates(normalize_text(name)): cells for name, cells in rows.items()}
    inputs = np.zeros((len(rows), len(input_names)))
    one_hot_indices: dict[str, dict[str, int]] = {}  # column name → category key → input index
    for input_index, input_name in enumerate(input_names):
        if input_name in columns:
            inputs[:, input_index] = columns[input_name].map(_to_number)
            continue
        matching_names = [name for name in columns if input_name.startswith(f"{name}=")]
        if not matching_names:
            raise UserError(
                f"`examples` lacks the column {input_name.partition('=')[0]!r}, "
                "which the training data had"
            )
        column_name = max(matching_names, key=len)
        category_key = to_category_key(input_name.removeprefix(f"{column_name}="))
        one_hot_indices.setdefault(column_name, {})[category_key] = input_index
    for column_name, index_by_category in one_hot_indices.items():
        for row_index, cell in enumerate(columns[column_name]):
            if pd.isna(cell):
                raise UserError(
                    f"`examples`: column {column_name!r} has a missing value at position "
                    f"{row_index}; if it is a text such as NA, read the file with "
                    "keep_default_na=False"
                )
            category_key = to_category_key(escape_surrogates(str(cell)))
            if category_key not in index_by_category:
                error = make_unknown_name_error("category", cell, index_by_category)
                raise UserError(f"`examples`: column {column_name!r}: {error}")
            inputs[row_index, index_by_category[category_key]] = 1
    return inputs


def _to_number(cell: Any) -> float:
    """Convert `cell` to a float. Text must not parse to different values by decimal mark."""
    if not isinstance(cell, str):
        return float("nan") if pd.isna(cell) else float(cell)
    values = {value for mark in DECIMAL_MARKS if (value := parse_number(cell, mark)) is not None}
    if len(values) != 1:
        raise UserError(
            f"`examples`: the cell {cell!r} is not an unambiguous number; "
            "convert its column to a numeric dtype"
        )
    return values.pop()
