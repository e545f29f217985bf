"""The metric that a report tests: its score column, direction, units and precision."""

from dataclasses import dataclass
from math import floor, inf, log10

import numpy as np
import pandas as pd

from actstress.support.errors import UserError

MAX_DIGITS = 10


@dataclass(frozen=True)
class ReportMetric:
    """A column of scores, and how to interpret and print it.

    Attributes:
        name: The column's name.
        label: Its name in prose and figures.
        higher_is_better: Its direction.
        unit: The unit of a score, or "" if unknown.
        difference_unit: The unit of a difference of scores.
        bounds: The lowest and highest possible score.
        digits: The number of decimals in a table with intervals.
        summary_digits: The number of decimals in a summary table or a heat map.
    """

    name: str
    label: str
    higher_is_better: bool
    unit: str = ""
    difference_unit: str = ""
    bounds: tuple[float, float] = (-inf, inf)
    digits: int = 2
    summary_digits: int = 1

    @property
    def direction(self) -> int:
        """1 if higher is better, else −1."""
        return 1 if self.higher_is_better else -1

    def format_score(self, score: float) -> str:
        """Format `score` with its unit: `92.1%` or `1.880 nats`."""
        separator = "" if self.unit == "%" else " "
        return f"{score:.{self.summary_digits}f}{separator}{self.unit}".rstrip()

    def format_axis_label(self, quantity: str = "") -> str:
        """Append `unit` to `quantity`, which defaults to `label`: `accuracy (%)`."""
        return (quantity or self.label) + (f" ({self.unit})" if self.unit else "")

    def format_robustness_label(self) -> str:
        """Label an axis of robustness scores. Where lower is better, that term would mislead."""
        quantity = "robustness score" if self.higher_is_better else f"mean {self.label}"
        return self.format_axis_label(quantity)

    def format_difference_label(self, quantity: str) -> str:
        """Append `difference_unit` to `quantity`: `difference in accuracy (points)`."""
        return quantity + (f" ({self.difference_unit})" if self.difference_unit else "")


ACCURACY = ReportMetric("accuracy", "accuracy", True, "%", "points", (0, 100))
LOSS = ReportMetric("loss", "loss", False, "nats", "nats", (0, inf), digits=3, summary_digits=3)
ECE = ReportMetric("ece", "calibration error", False, "%", "points", (0, 100))
METRICS = {metric.name: metric for metric in (ACCURACY, LOSS, ECE)}


def resolve_metric(name: str, higher_is_better: bool | None, values: pd.Series) -> ReportMetric:
    """Return the built-in metric `name`, or create one for a user's column.

    Args:
        name: The column's name.
        higher_is_better: Its direction. It may be None for a built-in metric.
        values: Its scores. A user's metric prints their median with three significant digits.

    Raises:
        UserError: If `higher_is_better` is missing, or contradicts a built-in metric.
    """
    if not isinstance(higher_is_better, bool | np.bool_ | None):
        raise UserError(f"higher_is_better: expected True or False, got {higher_is_better!r}")
    if metric := METRICS.get(name):
        if higher_is_better not in (None, metric.higher_is_better):
            raise UserError(
                f"higher_is_better={higher_is_better} contradicts the built-in metric {name!r}, "
                f"for which it is {metric.higher_is_better}; omit it, or rename the column"
            )
        return metric
    if higher_is_better is None:
        raise UserError(
            f"metric {name!r} is not one of {', '.join(METRICS)}, so its direction is unknown; "
            "pass higher_is_better=True or higher_is_better=False"
        )
    magnitudes = values[np.isfinite(values) & (values != 0)].abs()
    exponent = floor(log10(magnitudes.median())) if len(magnitudes) else 0
    digits = min(max(2 - exponent, 0), MAX_DIGITS)
    return ReportMetric(
        name, name, bool(higher_is_better), digits=digits + 1, summary_digits=digits
    )
