"""Format tables for pdfLaTeX. They need only `booktabs`, and fit the `article` class's page.

In a wide table, intervals move to a row below their estimates, and TeX wraps text but no number.
A table that is still too wide, or too long, is split into several `tabular` environments, each of
which repeats the header and the key columns (the leading columns that identify a row). Widths are
in multiples of a digit's width.
"""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
import pandas as pd

from actstress.reporting.markup import is_numeric

DIGIT_WIDTH_POINTS = 4.3
PAGE_WIDTH_DIGITS = 78
COLUMN_GAP_DIGITS = 1.4
PAGE_LINE_COUNT = 44
# A line may break after an interval, a space, a dot within a name, or 14 characters.
WORD_PATTERN = r"\[\S{1,12}, \S{1,12}\](?: [▲▼✓✗])? ?|\S{1,14}?(?: |$|(?<=[._/:])(?=[a-z]))|\S{14}"
# A number or an interval, with any symbols and a short remark such as `(2 diverged)`.
NUMBER_PATTERN = r"[][\d .,e+−–∞<%×/?▲▼✓✗]{1,40}(?: \([\w ]{1,14}\))?"
ESTIMATE_PATTERN = (
    r"(?P<mean>[\d.e+−∞]+) (?P<interval>\[\S+, \S+\])(?P<mark> [▲▼✓✗])?(?P<remark>.*)"
)
TABLE_PREFIX = r"{\footnotesize\setlength{\tabcolsep}{3pt}%"
MATH_COMMANDS = {
    **{symbol: symbol for symbol in "<>|"},
    **{"−": "-", "×": r"\times", "÷": r"\div", "±": r"\pm", "·": r"\cdot", "∞": r"\infty"},
    **{"≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "→": r"\rightarrow", "°": r"^\circ"},
    **{"▲": r"\uparrow", "▼": r"\downarrow", "✓": r"\surd", "✗": r"\times", "\\": r"\backslash"},
}
TEXT_COMMANDS = {
    **{symbol: "\\" + symbol for symbol in "&%#_$"},
    **{symbol: rf"$\{symbol}$" for symbol in "{}"},
    **{"[": "{[}", "*": "{*}"},  # at the start of a row, TeX would parse either as part of `\\`
    **{"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': "''", "`": "{`}"},
    **{"–": "{--}", "—": "{---}", "“": "``", "”": "''", "‘": "{`}", "’": "'"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}"},
    **{"ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}", "ı": r"\i{}"},
    **{symbol: f"${command}$" for symbol, command in MATH_COMMANDS.items()},
}
GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # those that have a TeX command
# Maps a Unicode combining mark to the TeX command for that accent.
ACCENT_COMMANDS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)


def to_latex_table(table: pd.DataFrame) -> str:
    """Format `table`, without its index, as `tabular` environments that each fit a page."""
    cells = pd.DataFrame([table.columns, *table.to_numpy()])  # row 0 is the header
    cells = cells.map(lambda cell: _normalize_text(str(cell)))
    tabulars = [
        tabular for subtable in _split_columns(cells) for tabular in _iter_tabulars(subtable)
    ]
    return f"{TABLE_PREFIX}\n" + "\\par\\medskip\n".join(tabulars) + "\\par}"


def escape_latex(text: str) -> str:
    """Convert `text` to ASCII LaTeX source that typesets it literally."""
    source = "".join(_get_command(character) for character in _normalize_text(text))
    return re.sub("-(?=-)(?![^{]*})", "-{}", source)  # prevents the `--` ligature


def _estimate_width(text: str) -> float:
    wide_count = len(re.findall("[A-Zmw+−×%@#<→∞—]", text))
    extra_wide_count = len(re.findall("[MW]", text))
    narrow_count = len(re.findall(r"[][ .,il]", text))
    return len(text) + 0.55 * wide_count + 0.5 * extra_wide_count - 0.35 * narrow_count


def _is_number(text: str) -> bool:
    return re.fullmatch(NUMBER_PATTERN, text) is not None


def _split_estimate(cell: str) -> tuple[str, str]:
    """Split `+1.2 [0.9, 1.5] ▲` into `+1.2 ▲` and the interval. Other text is paired with ""."""
    if match := re.fullmatch(ESTIMATE_PATTERN, cell):
        return match["mean"] + (match["mark"] or ""), match["interval"] + match["remark"]
    return cell, ""


def _move_intervals_below(cells: pd.DataFrame) -> pd.DataFrame:
    """Follow each row that has intervals with a row of those, which has the same index."""
    estimates = cells.map(lambda cell: _split_estimate(cell)[0])
    intervals = cells.map(lambda cell: _split_estimate(cell)[1])
    estimates.loc[0] = cells.loc[0]
    has_interval = (intervals != "").any(axis=1) & (intervals.index > 0)
    return pd.concat([estimates, intervals[has_interval]]).sort_index(kind="stable")


def _compute_min_widths(cells: pd.DataFrame) -> pd.Series:
    """Compute the width of each column's widest unbreakable word."""

    def estimate_max_word_width(cell: str) -> float:
        words = [
            word
            for line in _split_estimate(cell)
            for word in ([line] if _is_number(line) else re.findall(WORD_PATTERN, line))
        ]
        return max(map(_estimate_width, words), default=1)

    return cells.map(estimate_max_word_width).max()


def _split_columns(cells: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield subtables that each fit the page's width and start with the key columns."""
    min_widths = _compute_min_widths(cells) + COLUMN_GAP_DIGITS
    column_count = cells.shape[1]
    key_count = next(
        (count for count in range(1, column_count) if not cells.iloc[:, :count].duplicated().any()),
        1,
    )
    while (
        key_count
        and min_widths[:key_count].sum() + min_widths[key_count:].max() > PAGE_WIDTH_DIGITS
    ):
        key_count -= 1
    column_indices = list(range(key_count))
    for column_index in range(key_count, column_count):
        if min_widths[[*column_indices, column_index]].sum() > PAGE_WIDTH_DIGITS:
            yield cells[column_indices]
            column_indices = list(range(key_count))
        column_indices.append(column_index)
    yield cells[column_indices]


def _iter_tabulars(cells: pd.DataFrame) -> Iterator[str]:
    """Narrow the widest columns until all fit, and yield a `tabular` for each page of rows."""
    if (cells.map(_estimate_width).max() + COLUMN_GAP_DIGITS).sum() > PAGE_WIDTH_DIGITS:
        cells = _move_intervals_below(cells)
    cell_widths = cells.map(_estimate_width)
    number_widths = cell_widths.where(cells.map(_is_number), 0).max()
    min_widths = _compute_min_widths(cells).clip(lower=number_widths)
    for max_width in range(PAGE_WIDTH_DIGITS, 0, -1):
        column_widths = cell_widths.max().clip(upper=max_width).clip(lower=min_widths)
        if (column_widths + COLUMN_GAP_DIGITS).sum() <= PAGE_WIDTH_DIGITS:
            break
    alignments = {key: "r" if is_numeric(column.iloc[1:]) else "l" for key, column in cells.items()}
    formatted_cells = cells.apply(
        lambda column: column.apply(
            _format_cell, width=column_widths[column.name], alignment=alignments[column.name]
        )
    )
    header = list(formatted_cells.iloc[0])
    body = formatted_cells.iloc[1:]
    line_counts = np.ceil(cell_widths / column_widths).max(axis=1).iloc[1:]
    # An estimate and its interval share an index, and so a page.
    page_indices = line_counts.groupby(level=0).sum().cumsum() // PAGE_LINE_COUNT
    pages = [rows for _, rows in body.groupby(page_indices[body.index].to_numpy())]
    column_format = "".join(alignments.values())
    for rows in pages or [body]:  # an empty table still has a header
        styler = rows.reset_index(drop=True).set_axis(header, axis=1).style.hide()
        source = styler.to_latex(column_format=column_format, hrules=True)
        # A row of intervals starts with an empty cell. The space separates it from the next row.
        yield r"\noindent" + re.sub(r"(?m)^ & .*\\\\$", r"\g<0>[2pt]", source)


def _format_cell(text: str, width: float, alignment: str) -> str:
    """Escape `text`, and wrap it in a `parbox` if it exceeds `width`. `alignment` is l or r."""
    if _estimate_width(text) <= width:
        return escape_latex(text)
    *words, last_word = re.findall(WORD_PATTERN, text)
    content = ""
    for word in words:
        content += _escape_word(word) + (" " if word.endswith(" ") else r"\allowbreak{}")
    content += _escape_word(last_word)
    alignment_command = r"\raggedleft" if alignment == "r" else r"\raggedright"
    width_points = round(width * DIGIT_WIDTH_POINTS, 1)
    return rf"\parbox[t]{{{width_points}pt}}{{{alignment_command} {content}\strut}}"


def _escape_word(word: str) -> str:
    """Escape `word`, and make its spaces non-breaking."""
    return escape_latex(word).replace(" ", "~")


def _normalize_text(text: str) -> str:
    """Apply NFKC, collapse whitespace, and write characters with no command as `[U+4E2D]`."""
    normalized = " ".join(unicodedata.normalize("NFKC", text).split())
    return "".join(
        character if _get_command(character) else f"[U+{ord(character):04X}]"
        for character in normalized
    )


def _get_command(character: str) -> str:
    """Return the LaTeX command for `character`, or "" if the standard fonts cannot typeset it."""
    if character in TEXT_COMMANDS:
        return TEXT_COMMANDS[character]
    if character in GREEK_LETTERS:
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return rf"$\{name.capitalize() if character.isupper() else name.lower()}$"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if not (letter.isascii() and letter.isprintable()) or not set(marks) <= ACCENT_COMMANDS.keys():
        return ""
    command = letter
    for mark in marks:
        command = rf"\{ACCENT_COMMANDS[mark]}{{{command}}}"
    return command
