"""Parsing one CSV cell as a number, a category or a missing value."""

import re
from unicodedata import normalize

MISSING_MARKERS = frozenset(["", "-", "?", "#n/a", "n/a", "na", "nan", "null"])
DECIMAL_MARKS = ".,"
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
# Currency signs, percent signs and digit grouping. The last three are Windows-1252 bytes.
NUMBER_FORMATTING_PATTERN = re.compile("[$€£¥%\\s'’\udc80\udca0\udca3]")
ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"\((.+)\)|(.+)-")  # (12) or 12-
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)([1-9]\d?\d?(\{separator}\d{{3}})+|\d*)(\{mark}\d*)?(e[+-]?\d+)?"
    )
    for mark, separator in THOUSANDS_SEPARATORS.items()
}


def normalize_text(cell: str) -> str:
    """Apply Unicode NFKC normalization, and strip and collapse whitespace."""
    return " ".join(normalize("NFKC", cell).split())


def to_category_key(cell: str) -> str:
    """Map all spellings of a category to one key. Case matters only in short codes such as `Aa`."""
    text = normalize_text(cell)
    return text.lower() if len(text) > 2 or text.lower() == "no" else text


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_MARKERS


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """Parse `cell` with `decimal_mark` ("." or ","). Return None if it is not a number."""
    text = NUMBER_FORMATTING_PATTERN.sub("", normalize("NFKC", cell))
    text = text.replace("−", "-").lower()
    if match := ACCOUNTING_NEGATIVE_PATTERN.fullmatch(text):
        text = f"-{match[1] or match[2]}"
    if not NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return None
    return float(text.replace(THOUSANDS_SEPARATORS[decimal_mark], "").replace(",", "."))
