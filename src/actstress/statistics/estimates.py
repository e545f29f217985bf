"""Means with 95% confidence intervals, over a stated sampling unit."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import betaincinv, stdtrit

ALPHA = 0.05  # the significance level
SamplingUnit = Literal["seed", "draw", "example"]


def compute_group_means(
    samples: pd.DataFrame, keys: Sequence[str], value_column: str = "value"
) -> pd.DataFrame:
    """Average `value_column` in each group of `keys`. The result's columns are `keys` and `value`.

    A group that contains a NaN has a NaN mean, so that averaging never hides a divergence.
    """
    groups = samples.groupby(list(keys), sort=False, dropna=False)[value_column]
    is_complete = groups.count() == groups.size()
    return groups.mean().where(is_complete).rename("value").reset_index()


def estimate_mean(
    samples: pd.DataFrame,
    by: Sequence[str],
    value_column: str = "value",
    unit: SamplingUnit = "seed",
) -> pd.DataFrame:
    """Estimate each group's mean, with a 95% Student's t interval.

    Args:
        samples: One row per sampling unit in each group.
        by: The columns that define the groups.
        value_column: The column to average.
        unit: The sampling unit, which names the count column.

    Returns:
        One row per group, with the columns `by`, the count (`seeds`, `draws` or `examples`),
        `mean`, `sd`, `ci_low`, `ci_high`, and `diverged`: the number of NaNs, which are excluded.
    """
    groups = samples.groupby(list(by), sort=False, dropna=False)[value_column]
    table = groups.agg(count="count", mean="mean", sd="std", size="size")
    t_critical = stdtrit(table["count"] - 1, 1 - ALPHA / 2)
    margin = t_critical * table["sd"] / np.sqrt(table["count"])
    table["ci_low"] = table["mean"] - margin
    table["ci_high"] = table["mean"] + margin
    table["diverged"] = table.pop("size") - table["count"]
    return table.rename(columns={"count": f"{unit}s"}).reset_index()


def clip_intervals(estimates: pd.DataFrame, bounds: tuple[float, float] = (0, 100)) -> pd.DataFrame:
    """Clip `ci_low` and `ci_high` to `bounds`, which a t interval of few scores can exceed."""
    return estimates.assign(**estimates[["ci_low", "ci_high"]].clip(*bounds))


def compute_binomial_interval(event_count: Any, sample_size: Any) -> tuple[Any, Any]:
    """Return the 95% Clopper-Pearson interval of `event_count / sample_size`, in percent.

    The arguments are scalars or arrays that broadcast together.
    """
    non_event_count = sample_size - event_count
    low = np.nan_to_num(betaincinv(event_count, non_event_count + 1, ALPHA / 2), nan=0)
    high = np.nan_to_num(betaincinv(event_count + 1, non_event_count, 1 - ALPHA / 2), nan=1)
    return 100 * low, 100 * high


def widen_degenerate_intervals(estimates: pd.DataFrame, sample_size: Any) -> pd.DataFrame:
    """Widen the zero-width intervals of differences of percentages, and clip all to [−100, 100].

    A sample with no variance does not make its mean certain. Where `sd == 0`, `ci_low` and
    `ci_high` move outwards by the Clopper-Pearson upper bound for 0 events in `sample_size`,
    which is a scalar or has one value per row of `estimates`.
    """
    _, upper_bound = compute_binomial_interval(0, sample_size)
    margin = upper_bound * (estimates["sd"] == 0)
    low = estimates["ci_low"] - margin
    high = estimates["ci_high"] + margin
    return estimates.assign(ci_low=low.clip(lower=-100), ci_high=high.clip(upper=100))
