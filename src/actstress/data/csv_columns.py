"""Reading a CSV of a known layout into validated numeric and text columns.

Each column is a Series whose name is its 0-based column index. Its row index is 1-based and counts
the rows above the data, so that errors name rows as a spreadsheet does.
"""

import csv
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

import numpy as np
import pandas as pd

from actstress.data.csv_cells import is_missing, parse_number
from actstress.data.csv_layout import CsvLayout
from actstress.data.examples import MAX_INPUT_BYTES, MAX_INPUT_MAGNITUDE, escape_surrogates
from actstress.support.errors import UserError

CHUNK_CELL_COUNT = 2**20  # cells parsed at a time
MIN_CHUNK_ROWS = 100


def read_columns(file: TextIO, layout: CsvLayout, label_index: int) -> dict[int, pd.Series]:
    """Read the columns of `file` as floats or text, keyed by column index.

    The column at `label_index` is always read as text.
    """
    numeric_indices = [index for index in layout.numeric_indices if index != label_index]
    text_indices = sorted(set(range(len(layout.column_names))) - set(numeric_indices))
    numeric_chunks = []
    text_chunks = []
    for chunk in _iter_chunks(file, layout, text_indices):
        for column_index in text_indices:
            _check_stray_quotes(chunk, column_index, layout)
        numeric_chunks.append(parse_numeric_columns(chunk[numeric_indices], layout))
        text_chunks.append(chunk[text_indices])
        check_memory_limit(sum(numeric_chunk.size for numeric_chunk in numeric_chunks))
    columns = dict(pd.concat(numeric_chunks).items()) | dict(pd.concat(text_chunks).items())
    return dict(sorted(columns.items()))


def parse_numeric_columns(table: pd.DataFrame, layout: CsvLayout) -> pd.DataFrame:
    """Convert `table` to floats. Raise `UserError` for a missing, non-numeric or oversized cell."""
    parsed_table = table.copy(deep=False)
    for column_index, dtype in table.dtypes.items():
        if dtype.kind not in "iuf":  # pandas parses only unformatted numbers
            parsed_table[column_index] = _parse_cells(table[column_index], layout.decimal_mark)
    values = parsed_table.to_numpy(float)
    is_valid = abs(values) < MAX_INPUT_MAGNITUDE  # false for NaN
    if not is_valid.all():
        row_position, column_position = np.argwhere(~is_valid)[0]
        raise make_cell_error(table.iloc[:, column_position], table.index[row_position], layout)
    return pd.DataFrame(values, table.index, table.columns, copy=False)


def make_cell_error(cells: pd.Series, row_index: int, layout: CsvLayout) -> UserError:
    """Create the error for `cells[row_index]`, which is missing or is not a valid number."""
    location = f"row {row_index}, column {layout.get_column_name(cells.name)!r}"
    cell = "" if pd.isna(cells[row_index]) else escape_surrogates(str(cells[row_index]))
    if is_missing(cell):
        detail = f", only {cell!r}" if cell.strip() else ""
        return UserError(
            f"{location} has no value{detail}; fill it in, or drop the row or the column"
        )
    return UserError(
        f"{location} contains {cell[:40]!r}, expected a number such as 1{layout.decimal_mark}5 "
        f"within ±{MAX_INPUT_MAGNITUDE:g}; correct it, or drop the row"
    )


def check_memory_limit(value_count: int) -> None:
    """Raise `UserError` if `value_count` float64 values exceed `MAX_INPUT_BYTES`."""
    max_value_count = MAX_INPUT_BYTES // np.dtype(float).itemsize
    if value_count > max_value_count:
        raise UserError(
            f"the table has at least {value_count:,} values, including one-hot columns, "
            f"over the limit of {max_value_count:,}; use a subset"
        )


def _iter_chunks(
    file: TextIO, layout: CsvLayout, text_indices: list[int]
) -> Iterator[pd.DataFrame]:
    """Yield the non-empty data rows in chunks. The columns at `text_indices` stay unparsed."""
    reader = csv.reader(file, delimiter=layout.separator, skipinitialspace=True)
    list(islice(reader, layout.skipped_row_count))  # advances `file` to the first data row
    column_count = len(layout.column_names)
    # pandas may truncate a row that is too long, so read one extra column to detect such rows.
    overflow_index = column_count
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
            for chunk in pd.read_csv(
                file,
                sep=layout.separator,
                decimal=layout.decimal_mark,
                names=range(column_count + 1),
                index_col=False,
                dtype=dict.fromkeys([*text_indices, overflow_index], object),
                na_values=[""],
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                encoding_errors="surrogateescape",
                chunksize=max(MIN_CHUNK_ROWS, CHUNK_CELL_COUNT // column_count),
                low_memory=False,
            ):
                chunk.index += layout.skipped_row_count + 1
                if row_index := chunk[overflow_index].first_valid_index():
                    raise UserError(
                        f"row {row_index} has more than the table's {column_count} cells; "
                        f"put quotes around any cell that contains {layout.separator!r}"
                    )
                yield chunk.dropna(how="all")
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise UserError(f"{cause}, counted from the first row of data; check its quotes") from None


def _parse_cells(cells: pd.Series, decimal_mark: str) -> pd.Series:
    """Parse `cells` as floats, with NaN for a cell that is not a number."""
    value_by_cell = {cell: parse_number(str(cell), decimal_mark) for cell in cells.unique()}
    return cells.map(value_by_cell).astype(float)


def _check_stray_quotes(chunk: pd.DataFrame, column_index: int, layout: CsvLayout) -> None:
    """Raise `UserError` if a multi-line cell consists of table rows that stray quotes joined."""
    cells = chunk[column_index]
    trailing_column_count = len(layout.column_names) - column_index - 1
    for row_index, cell in cells[cells.str.contains("\n", na=False)].items():
        lines = [line.split(layout.separator) for line in cell.split("\n")]
        first_line, *inner_lines, last_line = lines
        # The first and last lines are partial rows, which together form one more candidate row.
        leading_fields = last_line[: min(column_index, len(last_line) - 1)]
        trailing_fields = first_line[max(len(first_line) - trailing_column_count, 1) :]
        combined_row = [*leading_fields, "", *trailing_fields]
        candidates = [fields for fields in [*inner_lines, combined_row] if any(fields)]
        row_count = sum(_is_table_row(fields, chunk, column_index, layout) for fields in candidates)
        if row_count > len(candidates) / 2:
            raise UserError(
                f"a quote in row {row_index}, column {layout.get_column_name(column_index)!r}, is "
                f"closed only {len(inner_lines) + 1} rows later; remove it, or put the cell in "
                "quotes"
            )


def _is_table_row(
    fields: list[str], chunk: pd.DataFrame, ignored_index: int, layout: CsvLayout
) -> bool:
    """Return whether `fields` has the table's width, and at least half of them fit their columns.

    A field fits a numeric column if it is a number, and a text column if it occurs there in
    `chunk`. The field at `ignored_index` is not counted.
    """
    if len(fields) != len(layout.column_names):
        return False
    fits_column = []
    for index, field in enumerate(fields):
        if index == ignored_index:
            continue
        if index in layout.numeric_indices:
            fits_column.append(parse_number(field, layout.decimal_mark) is not None)
        else:
            fits_column.append((chunk[index] == field.strip()).any())
    return bool(fits_column) and sum(fits_column) >= len(fits_column) / 2
