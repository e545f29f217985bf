"""Detecting a CSV's format: its separator, decimal mark, header and numeric columns."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from typing import TextIO

from actstress.data.csv_cells import DECIMAL_MARKS, is_missing, normalize_text, parse_number
from actstress.data.examples import escape_surrogates
from actstress.data.scaling import MAX_COLUMN_COUNT
from actstress.support.errors import UserError

SEPARATORS = ",;\t|"
SAMPLE_CHARACTER_COUNT = 100_000
MIN_SAMPLE_LINES = 30
# A column with at most this many distinct values may be categorical, such as 1, 2 and "3+".
MAX_LOW_CARDINALITY = 10

Cells = Sequence[str]  # a row or a column


@dataclass(frozen=True)
class CsvLayout:
    """The format of a CSV file.

    Attributes:
        separator: The character between cells.
        decimal_mark: "." or ",".
        skipped_row_count: The number of rows above the data, including the header.
        column_names: The header's cells, or "1", "2", ... if there is no header. An unnamed
            column has "".
        numeric_indices: The indices of the numeric columns.
        last_column_index: The index of the last column, ignoring trailing separators.
    """

    separator: str
    decimal_mark: str
    skipped_row_count: int
    column_names: list[str]
    numeric_indices: list[int]
    last_column_index: int

    def get_column_name(self, column_index: int) -> str:
        """Return the column's name, or its 1-based position if it is unnamed."""
        return self.column_names[column_index] or str(column_index + 1)


def detect_layout(file: TextIO) -> CsvLayout:
    """Infer the layout from the first lines of `file`, which advances its position."""
    lines = file.readlines(SAMPLE_CHARACTER_COUNT)
    lines += [file.readline() for _ in range(MIN_SAMPLE_LINES - len(lines))]
    if "\0" in "".join(lines):
        raise UserError('the file has NUL bytes, so it is not plain text; save it as "CSV UTF-8"')
    if any(line.count(separator) > MAX_COLUMN_COUNT for line in lines for separator in SEPARATORS):
        raise UserError(
            f"the table has over {MAX_COLUMN_COUNT:,} columns; remove columns from the file"
        )
    separator = max(SEPARATORS, key=lambda candidate: _score_separator(lines, candidate))
    rows = _parse_rows(lines, separator)
    modal_width = _compute_modal_width(rows)
    table_rows = [row for row in rows if _count_nonempty_cells(row) > max(1, modal_width / 2)]
    if len(table_rows) < 2:
        raise UserError(
            f"the file has no table: expected at least 2 rows, got {len(table_rows)}; "
            "write rows of inputs and a label, separated by commas"
        )

    first_row = table_rows[0]
    columns = list(zip_longest(*table_rows[1:], fillvalue=""))
    numeric_indices = [index for index, cells in enumerate(columns) if _is_numeric_column(cells)]
    header = _find_header(table_rows, columns, numeric_indices)
    names = header or [str(index + 1) for index in range(len(first_row))]
    numeric_indices = [index for index in numeric_indices if index < len(names)]
    return CsvLayout(
        separator=separator,
        decimal_mark=_detect_decimal_mark([columns[index] for index in numeric_indices], separator),
        skipped_row_count=rows.index(header) + 1 if header else rows.index(first_row),
        column_names=[escape_surrogates(normalize_text(name)) for name in names],
        numeric_indices=numeric_indices,
        last_column_index=max(index for index, cell in enumerate(header or first_row) if cell),
    )


def _parse_rows(lines: list[str], separator: str) -> list[Cells]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [list(map(str.strip, row)) for row in reader]
    except csv.Error:  # with the wrong separator, a wide row exceeds the field size limit
        return []


def _count_nonempty_cells(row: Cells) -> int:
    return sum(map(bool, row))


def _compute_modal_width(rows: list[Cells]) -> int:
    """Return the most frequent number of non-empty cells in a row. A tie goes to the larger."""
    width_counts = Counter(_count_nonempty_cells(row) for row in rows if any(row))
    return max(width_counts, key=lambda width: (width_counts[width], width), default=0)


def _score_separator(lines: list[str], separator: str) -> float:
    """Score `separator` higher if it splits `lines` into equal-length rows of numeric cells."""
    rows = _parse_rows(lines, separator)
    table_rows = [row for row in rows if _count_nonempty_cells(row) > 1]
    if not table_rows:
        return 0
    length_counts = Counter(map(len, table_rows))
    equal_length_fraction = max(length_counts.values()) / sum(map(any, rows))
    middle_row = table_rows[len(table_rows) // 2]
    numeric_fraction = sum(map(_is_number, middle_row)) / _count_nonempty_cells(middle_row)
    return equal_length_fraction + numeric_fraction / 2


@lru_cache(maxsize=2**14)
def _find_valid_decimal_marks(cell: str) -> str:
    """Return the decimal marks with which `cell` parses as a number, joined into a string."""
    return "".join(mark for mark in DECIMAL_MARKS if parse_number(cell, mark) is not None)


def _is_number(cell: str) -> bool:
    return bool(_find_valid_decimal_marks(cell))


def _is_numeric_column(cells: Cells) -> bool:
    """Return whether most `cells` are numbers, unless they resemble categories such as 2 and "3+".

    An isolated text cell is thus reported as an error, and does not make the column categorical.
    """
    cell_counts = Counter(cell for cell in cells if not is_missing(cell))
    text_counts = [count for cell, count in cell_counts.items() if not _is_number(cell)]
    if text_counts and min(text_counts) > 1 and len(cell_counts) <= MAX_LOW_CARDINALITY:
        return False
    return sum(text_counts) < cell_counts.total() / 2


def _find_header(
    rows: list[Cells], columns: Sequence[Cells], numeric_indices: list[int]
) -> Cells | None:
    """Return the row above the data with the most non-empty cells, or None if there is none.

    The first cell is not counted, because pandas and R leave it empty in a header.

    Args:
        rows: The table's sampled rows.
        columns: The transpose of `rows[1:]`.
        numeric_indices: The indices of the numeric columns.
    """
    candidates = []
    for row_index, row in enumerate(rows[:MIN_SAMPLE_LINES]):
        columns_below = [cells[row_index:] for cells in columns]
        if _is_data_row(row, columns_below, set(numeric_indices)):
            break
        candidates.append(row)
    return max(candidates, key=lambda row: _count_nonempty_cells(row[1:]), default=None)


def _is_data_row(row: Cells, columns_below: Sequence[Cells], numeric_indices: set[int]) -> bool:
    """Return whether `row` has numbers in the numeric columns, and a category that recurs below."""
    numeric_cells = [cell for index, cell in enumerate(row) if cell and index in numeric_indices]
    if len(numeric_cells) > 2 and numeric_cells == list(map(str, range(len(numeric_cells)))):
        return False  # pandas' default column names: 0, 1, 2, ...
    recurs_below = []  # per categorical cell
    for index, (cell, cells_below) in enumerate(zip(row, columns_below, strict=False)):
        is_id_column = len(set(cells_below)) == len(cells_below) > MAX_LOW_CARDINALITY
        if cell and index not in numeric_indices and not is_id_column:
            recurs_below.append(cell in cells_below)
    return all(map(_is_number, numeric_cells)) and (any(recurs_below) or not recurs_below)


def _detect_decimal_mark(numeric_columns: list[Cells], separator: str) -> str:
    """Return the decimal mark of most unambiguous cells. A cell such as 1,234 is ambiguous."""
    mark_counts = Counter(
        _find_valid_decimal_marks(cell) for cells in numeric_columns for cell in cells
    )
    if mark_counts["."] or mark_counts[","] or separator == ",":
        return "," if mark_counts[","] > mark_counts["."] else "."
    for cells in numeric_columns:
        ambiguous_cells = [cell for cell in cells if _is_number(cell) and {".", ","} & set(cell)]
        # If no cell is a plain integer, the wrong decimal mark multiplies the whole column by
        # 1,000, which standardisation removes.
        if ambiguous_cells and any(map(str.isdigit, cells)):
            raise UserError(
                f"the cell {ambiguous_cells[0]!r} may have a decimal mark or a thousands "
                "separator; save the numbers without thousands separators, or with four decimals"
            )
    has_points = any("." in "".join(cells) for cells in numeric_columns)
    return "," if separator == ";" and not has_points else "."
