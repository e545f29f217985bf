"""Pivot estimates and paired tests into tables of formatted text."""

from collections.abc import Iterable, Sequence

import pandas as pd

from actstress.reporting.formatting import format_estimate

SIGN_SUFFIXES = {1: " ▲", -1: " ▼", 0: ""}
AGREEMENT_SUFFIXES = {1: " ✓", -1: " ✗", 0: ""}  # by `sign * expected_sign`


def sort_by_first_appearance(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Sort `table` stably by the columns `keys`, ordering each one's values by first appearance."""
    return table.sort_values(list(keys), key=lambda column: pd.factorize(column)[0], kind="stable")


def build_wide_table(
    rows: pd.DataFrame, keys: Sequence[str], cells: Iterable[str], pivot_column: str = "measure"
) -> pd.DataFrame:
    """Pivot a long table into a wide table of text. Missing cells are empty.

    Args:
        rows: The long table.
        keys: The columns of `rows` whose values identify an output row.
        cells: The text for each of `rows`, in order.
        pivot_column: The column of `rows` whose values become output columns. Those of `measure`
            are formatted as headings, and those of any other column are used verbatim.
    """
    wide_rows: dict[tuple[object, ...], dict[str, str]] = {}
    format_pivot_value = _format_heading if pivot_column == "measure" else str
    for row, cell in zip(rows.to_dict("records"), cells, strict=True):
        key_cells = {_format_heading(key): str(row[key]) for key in keys}
        wide_row = wide_rows.setdefault(tuple(key_cells.values()), key_cells)
        wide_row[format_pivot_value(row[pivot_column])] = cell
    return pd.DataFrame(wide_rows.values()).fillna("")


def build_estimate_table(
    estimates: pd.DataFrame, keys: Sequence[str], digits: int = 2, pivot_column: str = "measure"
) -> pd.DataFrame:
    """Format the rows of `estimate_mean`, and pivot them with `build_wide_table`."""
    return build_wide_table(estimates, keys, format_estimate_cells(estimates, digits), pivot_column)


def build_test_table(
    tests: pd.DataFrame, keys: Sequence[str], digits: int = 2, pivot_column: str = "measure"
) -> pd.DataFrame:
    """Format the rows of `run_paired_test`, and pivot them with `build_wide_table`."""
    return build_wide_table(tests, keys, format_test_cells(tests, digits), pivot_column)


def format_estimate_cells(estimates: pd.DataFrame, digits: int) -> list[str]:
    """Format each row of `estimate_mean` with its interval."""
    return [format_estimate(row, digits) for row in estimates.to_dict("records")]


def format_test_cells(tests: pd.DataFrame, digits: int) -> list[str]:
    """Format each row of `run_paired_test` with its interval, and ▲ or ▼ for a non-zero `sign`.

    A row with an `expected_sign` of 1 or −1 gets ✓ or ✗ instead.
    """
    cells = []
    for test in tests.to_dict("records"):
        if expected_sign := test.get("expected_sign"):
            suffix = AGREEMENT_SUFFIXES[test["sign"] * expected_sign]
        else:
            suffix = SIGN_SUFFIXES[test["sign"]]
        cells.append(format_estimate(test, digits, signed=True) + suffix)
    return cells


def _format_heading(name: str) -> str:
    """Capitalize `name` and replace its underscores. A params key or dotted path is unchanged."""
    return name if "." in name else name[:1].upper() + name[1:].replace("_", " ")
