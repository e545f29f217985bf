"""Format tables as Markdown and CSV, and escape user-supplied text for both."""

import re
from pathlib import Path

import pandas as pd

from actstress.support.files import write_text

MAX_EXPANDED_ROWS = 30
# Matches the first character of a spreadsheet formula, but not the sign of a plain number.
FORMULA_START_PATTERN = r"^(?![-+][\d.e+-]+$)([=+@\t\r-])"
MARKDOWN_SPECIAL_PATTERN = r"[\\`*|$~#&!]|<(?! )|(?<=\])[(\[]|(?<![^\W_])_|_(?![^\W_])"


def escape_markdown(text: object) -> str:
    """Collapse whitespace in `str(text)`, and escape the characters that Markdown would parse.

    An underscore inside a word and a bracket that starts no link need no escape.
    """
    return re.sub(MARKDOWN_SPECIAL_PATTERN, r"\\\g<0>", " ".join(str(text).split()))


def is_numeric(column: pd.Series) -> bool:
    """Return whether every cell is empty or starts like a formatted number or interval."""
    return all(re.match(r"[\d+−–∞<\[]|$", str(cell)) for cell in column)


def to_markdown(table: pd.DataFrame) -> str:
    """Format `table`, without its index, as a pipe table with right-aligned numeric columns."""
    delimiter_row = ["--:" if is_numeric(column) else ":--" for _, column in table.items()]
    rows = [
        map(escape_markdown, table.columns),
        delimiter_row,
        *(map(escape_markdown, row) for row in table.to_numpy()),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def to_collapsible_markdown(table: pd.DataFrame) -> str:
    """Format `table` as Markdown, inside `<details>` if it has over `MAX_EXPANDED_ROWS` rows."""
    if len(table) <= MAX_EXPANDED_ROWS:
        return to_markdown(table)
    return f"<details><summary>{len(table)} rows</summary>\n\n{to_markdown(table)}\n\n</details>"


def to_csv(table: pd.DataFrame, digits: int = 10) -> str:
    """Format `table` as CSV, with `digits` significant digits.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    escaped = table.replace(FORMULA_START_PATTERN, r"'\1", regex=True)
    return escaped.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n")


def write_csv(path: Path, table: pd.DataFrame, digits: int = 6) -> None:
    write_text(path, to_csv(table, digits))
