"""Seed tables: a row per condition and seed, and a column per metric, averaged over draws."""

from collections.abc import Collection
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd

from actstress.statistics.estimates import compute_group_means
from actstress.statistics.metric import ACCURACY, LOSS, ReportMetric
from actstress.statistics.scores import CSV_CONVERTERS
from actstress.statistics.summary import CONDITION_COLUMNS

SEED_KEYS = [*CONDITION_COLUMNS, "seed"]


def list_metric_columns(scores: pd.DataFrame) -> list[str]:
    """List the numeric columns of `scores`, other than `SEED_KEYS` and `mask`."""
    values = scores.drop(columns=[*SEED_KEYS, "mask"], errors="ignore").infer_objects()
    return list(values.select_dtypes(["number", "bool"], exclude="timedelta"))


def compute_seed_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Average each metric of `scores` over draws, by `SEED_KEYS`. A NaN makes its mean NaN."""
    columns = list_metric_columns(scores)
    scores = scores.astype(dict.fromkeys(columns, float)).reset_index(drop=True)
    scores = replace_undefined_losses(scores)
    table = scores[SEED_KEYS].drop_duplicates(ignore_index=True)
    for column in columns:
        table[column] = compute_group_means(scores, SEED_KEYS, column)["value"]
    return table


def read_seed_table(file: Path | BytesIO) -> pd.DataFrame:
    """Read a saved result of `compute_seed_table`."""
    return pd.read_csv(file, converters=CSV_CONVERTERS)


def replace_undefined_losses(scores: pd.DataFrame) -> pd.DataFrame:
    """Replace with +inf each NaN loss that a distortion caused in a network that has an accuracy.

    The losses of a distortion that reports none, such as `pgd`, stay NaN.
    """
    if LOSS.name not in scores or ACCURACY.name not in scores:
        return scores
    is_undefined = scores[LOSS.name].isna() & scores[ACCURACY.name].notna()
    is_undefined &= ~scores["distortion"].isin(find_unscored_distortions(scores, LOSS))
    return scores.assign(**{LOSS.name: scores[LOSS.name].mask(is_undefined, np.inf)})


def find_unscored_distortions(scores: pd.DataFrame, metric: ReportMetric) -> list[str]:
    """List the distortions with only NaN for `metric` above level 0, as `pgd` has for the loss.

    The list is empty for accuracy, and if all of `scores` are NaN. Those NaNs mean divergence.
    """
    if metric == ACCURACY or scores[metric.name].isna().all():
        return []
    counts = scores[scores["level"] > 0].groupby("distortion", sort=False)[metric.name].count()
    return list(counts.index[counts == 0])


def drop_distortions(scores: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Drop the rows of the distortions `names`, but keep their level 0 if no other has one."""
    is_kept = ~scores["distortion"].isin(names)
    is_clean = scores["level"] == 0
    return scores[is_kept if (is_kept & is_clean).any() else is_kept | is_clean]


def select_metric(seed_table: pd.DataFrame, metric: ReportMetric) -> pd.DataFrame:
    """Return the columns `SEED_KEYS` of `seed_table`, and that of `metric` as `value`."""
    return seed_table[SEED_KEYS].assign(value=seed_table[metric.name])


def drop_unreported_metrics(seed_table: pd.DataFrame, *metrics: ReportMetric) -> pd.DataFrame:
    """Keep only the metric columns that a report uses: accuracy and `metrics`."""
    names = [metric.name for metric in (ACCURACY, *metrics)]
    return seed_table[list(dict.fromkeys([*SEED_KEYS, *names]))]
