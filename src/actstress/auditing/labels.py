"""The headings and number formats that the parts of an audit's report share."""

from math import inf
from typing import NamedTuple

import numpy as np

from actstress.reporting.formatting import format_number


class Measure(NamedTuple):
    """How a degradation is shown: its column's heading, and its number of decimal digits."""

    heading: str
    digits: int


def get_measure(name: str, is_labelled: bool) -> Measure:
    """Return how to show the degradation of `name`, the argument `measure` of `audit`."""
    if name == "loss":
        return Measure("Rise in loss (nats)", 3)
    return Measure("Fall in accuracy (%)" if is_labelled else "Predictions changed (%)", 1)


def format_percent(percent: float) -> str:
    """Format `percent` to two significant digits, with no exponent."""
    return np.format_float_positional(percent, 2, fractional=False, trim="-") + "%"


def format_significant(value: float) -> str:
    """Format a positive finite `value` to two significant digits."""
    return f"{value:.2g}" if 0 < value < inf else format_number(value, 0)
