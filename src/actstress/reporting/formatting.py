"""Format numbers, intervals and lists as text."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

MISSING_TEXT = "–"
MIN_SCIENTIFIC_MAGNITUDE = 1e9  # a bit flip can give a loss of 1e38


def format_number(value: float, digits: int = 2, signed: bool = False) -> str:
    """Format `value` with `digits` decimals and a Unicode minus sign, or NaN as `MISSING_TEXT`.

    With `signed`, a non-negative value gets a plus sign.
    """
    if pd.isna(value):
        return MISSING_TEXT
    sign_option = "+" if signed else ""
    precision = f"{digits}f" if abs(value) < MIN_SCIENTIFIC_MAGNITUDE else "1e"
    return f"{value:{sign_option}z.{precision}}".replace("-", "−").replace("inf", "∞")


def format_level(level: float) -> str:
    """Format a distortion's level: as `2/255` if that is exact and its decimal form is long."""
    text = f"{level:g}"
    numerator = round(level * 255)
    is_fraction = 0 < numerator < 255 and abs(level * 255 - numerator) < 1e-3
    return f"{numerator}/255" if is_fraction and len(text) > len("0.0001") else text


def format_interval(low: float, high: float, digits: int = 2) -> str:
    """Format an interval as `[0.90, 1.50]`, or as `MISSING_TEXT` if `low` is NaN."""
    if pd.isna(low):
        return MISSING_TEXT
    return f"[{format_number(low, digits)}, {format_number(high, digits)}]"


def format_estimate(row: Any, digits: int = 2, signed: bool = False) -> str:
    """Format a row of `estimate_mean` as `+1.20 [0.90, 1.50]`, with any count of diverged seeds."""
    mean = format_number(row["mean"], digits, signed)
    interval = format_interval(row["ci_low"], row["ci_high"], digits)
    text = f"{mean} {interval}".removesuffix(f" {MISSING_TEXT}")
    if row["diverged"] > 0:
        text += f" ({row['diverged']:.0f} diverged)"
    return text


def format_range(values: pd.Series, digits: int = 1, signed: bool = False) -> str:
    """Format the minimum and maximum of `values` as `5.8 to 9.1`, or as `0.8` if they agree.

    A bound below the last decimal place gets one more digit, so that it does not read as zero.
    """
    texts = []
    for bound in (values.min(), values.max()):
        needs_extra_digit = 0 < round(abs(bound), digits + 1) < 10**-digits
        texts.append(format_number(bound, digits + 1 if needs_extra_digit else digits, signed))
    return " to ".join(dict.fromkeys(texts))


def format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else format_number(p_value, 3)


def format_list(items: Sequence[str], conjunction: str = "and") -> str:
    """Join `items` as `a, b and c`."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
