"""Encoding a user's CSV as examples: numeric columns are kept, and text becomes one-hot."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from actstress.data.csv_cells import is_missing, normalize_text, to_category_key
from actstress.data.csv_columns import (
    check_memory_limit,
    make_cell_error,
    parse_numeric_columns,
    read_columns,
)
from actstress.data.csv_layout import MAX_LOW_CARDINALITY, CsvLayout, detect_layout
from actstress.data.examples import RawExamples, escape_surrogates
from actstress.data.scaling import Array
from actstress.support.errors import UserError, make_unknown_name_error

MAX_FILE_BYTES = 2**30
MAX_CATEGORY_COUNT = 1000
PANDAS_INDEX_NAME_PATTERN = re.compile(r"Unnamed: \d+(\.\d+)?")
ID_NAME_PATTERN = re.compile(
    r"(?i:(?<![a-z])id(?![a-z])|^index$|(patient|user|customer|sample|subject|record|row)id$)"
    r"|(?<=[a-z])(Id|ID)$"
)
QUANTITY_PATTERN = re.compile(r"[+-]?\d[\d.,]* ?(?P<unit>[^\d\s.,]{1,5})")  # such as 12 kg


def read_table(path: Path, label: str | None) -> RawExamples:
    """Read a CSV as inputs [rows, inputs] and labels [rows], without its index and ID columns.

    Args:
        path: The file.
        label: The label column's name. If None, it is the column named `label`, or else the last.
    """
    byte_count = path.stat().st_size
    if byte_count > MAX_FILE_BYTES:
        raise UserError(
            f"the file has {byte_count:,} bytes, over the limit of {MAX_FILE_BYTES >> 30} GiB; "
            "use a subset, or a .npz"
        )
    # Bytes that are not UTF-8 stay distinct, which is enough to distinguish categories.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        layout = detect_layout(file)
        label_index = _find_label_column(layout, label)
        file.seek(0)
        columns = read_columns(file, layout, label_index)

    label_name = layout.get_column_name(label_index)
    label_hint = f". The labels are from column {label_name!r}; set data.label to use another"
    labels = _parse_labels(columns.pop(label_index), layout, label_hint)
    input_names = []
    encoded_columns = []
    for column_index, cells in columns.items():
        name = layout.get_column_name(column_index)
        if reason := _find_exclusion_reason(cells, layout):
            if layout.column_names[column_index] or cells.notna().any():
                print(f"note: column {name!r} {reason}, so it is not an input")
        elif cells.dtype == float:
            input_names.append(name)
            encoded_columns.append((cells.to_numpy(), 1))
        else:
            codes, categories = _encode_categories(cells, layout)
            _check_category_count(name, categories)
            input_names += [f"{name}={escape_surrogates(category)}" for category in categories]
            encoded_columns.append((codes, len(categories)))
    if not input_names:
        raise UserError(f"the table has no input column besides the label column {label_name!r}")
    if not label and label_name.lower() != "label":
        print(f"note: the labels are from the last column, {label_name!r}")
    arrays = {"x_train": _build_input_matrix(encoded_columns), "y_train": labels}
    return RawExamples(arrays, tuple(input_names), label_hint)


def _find_label_column(layout: CsvLayout, label: str | None) -> int:
    """Return the label column's index. An exact match of `label` overrides one in another case."""
    label_name = normalize_text(label or "label")
    names = layout.column_names
    indices = [index for index, name in enumerate(names) if name == label_name]
    if not indices:
        indices = [index for index, name in enumerate(names) if name.lower() == label_name.lower()]
    if len(indices) > 1:
        raise UserError(
            f"{len(indices)} columns are named {label_name!r}; rename all but the label column"
        )
    if label and not indices:
        raise UserError(f"data.label: {make_unknown_name_error('column', label, names)}")
    return indices[0] if indices else layout.last_column_index


def _encode_categories(cells: pd.Series, layout: CsvLayout) -> tuple[Array, list[str]]:
    """Return each cell's category index, and each category's most frequent spelling.

    The categories are in order of first appearance.
    """
    keys = cells.map({cell: to_category_key(cell) or None for cell in cells.dropna().unique()})
    if keys.isna().any():
        raise make_cell_error(cells, keys.isna().idxmax(), layout)
    # In ascending order of frequency, so that the most frequent spelling overwrites the others.
    spellings = {to_category_key(cell): cell for cell in cells.value_counts(ascending=True).index}
    codes, unique_keys = keys.factorize()
    return codes, [normalize_text(spellings[key]) for key in unique_keys]


def _check_category_count(column_name: str, categories: list[str]) -> None:
    if len(categories) > MAX_CATEGORY_COUNT:
        raise UserError(
            f"column {column_name!r} has {len(categories):,} categories; "
            f"group them into at most {MAX_CATEGORY_COUNT:,}, or drop the column"
        )


def _parse_labels(cells: pd.Series, layout: CsvLayout, label_hint: str) -> Array:
    """Return the label column's `cells` as whole numbers or as class names, [rows]."""
    if cells.isna().all():
        raise UserError(f"the label column is empty{label_hint}")
    if cells.name in layout.numeric_indices:
        values = parse_numeric_columns(cells.to_frame(), layout)[cells.name]
        is_fractional = values != values.round()
        if is_fractional.any():
            row_index = is_fractional.idxmax()
            raise UserError(
                f"the label in row {row_index} is {cells[row_index]}, "
                f"expected a whole number or text{label_hint}"
            )
        return values.to_numpy()
    # "-" and "null" are valid class names.
    missing_markers = set(filter(is_missing, cells.dropna().unique())) - {"-", "null"}
    if missing_markers:
        raise make_cell_error(cells, cells.isin(missing_markers).idxmax(), layout)
    codes, class_names = _encode_categories(cells, layout)
    return np.array(class_names, object)[codes]


def _find_exclusion_reason(cells: pd.Series, layout: CsvLayout) -> str | None:
    """Return why the column `cells` is not an input, or None if it is one.

    An index or ID column is excluded because it leaks the label if the rows are sorted.
    """
    column_index = cells.name
    name = layout.column_names[column_index]
    if (column_index == 0 and not name) or PANDAS_INDEX_NAME_PATTERN.fullmatch(name):
        return "is an index"
    if cells.dtype == float:
        return "identifies the rows" if _is_id_column(cells, name) else None
    unique_texts = cells.dropna().unique()
    if len(unique_texts) > MAX_LOW_CARDINALITY and _has_common_unit(unique_texts):
        raise UserError(
            f"column {layout.get_column_name(column_index)!r} has units, as in "
            f"{escape_surrogates(unique_texts[0])!r}; leave only the numbers"
        )
    if len(unique_texts) > max(MAX_LOW_CARDINALITY, cells.count() / 2):
        return "has a different text in most rows"
    return None if len(unique_texts) else "is empty"


def _is_id_column(cells: pd.Series, name: str) -> bool:
    """Return whether numeric `cells` are IDs, by their `name` or as nearly unique, dense integers.

    Raises:
        UserError: If they are other unique integers in sorted order, which may or may not be IDs.
    """
    row_count = len(cells)
    if row_count <= MAX_LOW_CARDINALITY or (cells % 1).any():
        return False
    unique_count = cells.nunique()
    if ID_NAME_PATTERN.search(name) and unique_count > max(MAX_LOW_CARDINALITY, row_count / 4):
        return True
    if unique_count >= 0.95 * row_count and cells.max() - cells.min() < 2 * row_count:
        return True
    if cells.is_unique and (cells.is_monotonic_increasing or cells.is_monotonic_decreasing):
        raise UserError(
            f"column {name!r} has unique integers in sorted order, so it may be an ID; "
            "drop it or, if it is an input, shuffle the rows"
        )
    return False


def _has_common_unit(texts: Array) -> bool:
    """Return whether `texts` share a unit, as 12 kg and 9 kg do, but not seats 12A and 9B."""
    matches = map(QUANTITY_PATTERN.fullmatch, texts)
    units = {match["unit"] if match else None for match in matches}
    return len(units) == 1 and None not in units


def _build_input_matrix(encoded_columns: list[tuple[Array, int]]) -> Array:
    """Concatenate numeric and one-hot columns into [rows, inputs].

    Args:
        encoded_columns: For each column, either its floats [rows] and a width of 1, or its
            category indices [rows] and its category count.
    """
    row_count = len(encoded_columns[0][0])
    input_count = sum(width for _, width in encoded_columns)
    check_memory_limit(row_count * input_count)
    inputs = np.zeros((row_count, input_count), order="F")
    offset = 0
    for values, width in encoded_columns:
        if values.dtype == float:
            inputs[:, offset] = values
        else:
            inputs[np.arange(row_count), offset + values] = 1
        offset += width
    return inputs
