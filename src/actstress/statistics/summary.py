"""Summarizing a table of scores by condition, including conditions in a user's own columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from actstress.statistics.estimates import clip_intervals, compute_group_means, estimate_mean
from actstress.statistics.metric import ACCURACY, LOSS, METRICS
from actstress.support.errors import make_unknown_name_error

CONDITION_COLUMNS = ["activation", "distortion", "site", "level"]
NON_CONDITION_COLUMNS = ("seed", "mask", *METRICS, "output_error")


def summarize(
    scores: pd.DataFrame, metric: str = "accuracy", by: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Compute the mean, SD, 95% confidence interval and 10th percentile of a metric by condition.

    If `scores` has a `seed` column, masks are averaged within each seed, and the SD and the
    interval are over seeds. Otherwise the scores are of a single model, and both are over masks.

    Args:
        scores: One row per draw, as `stress` returns. Several such tables may be concatenated.
        metric: The column of `scores` to summarize.
        by: The columns to group by, in addition to `activation`, `distortion`, `site` and `level`.
            By default they are inferred: columns that you added, such as `model` or `lr`, define
            conditions, and additional metrics do not.

    Returns:
        One row per condition, with its grouping columns, `mean`, `sd`, `ci_low`, `ci_high` and
        `p10`, the counts `seeds`, `masks` and `diverged`, and `interval_over`, which is "seeds"
        or "masks". Diverged seeds or masks are excluded from the statistics.

    Raises:
        UserError: If `metric` or a name in `by` is not a column of `scores`.
    """
    if metric not in scores:
        raise make_unknown_name_error("metric", metric, scores.columns)
    keys = _select_group_columns(scores, metric, by)
    has_seeds = "seed" in scores
    scores = scores.reset_index(drop=True)
    is_diverged = scores[ACCURACY.name if ACCURACY.name in scores else metric].isna()
    # A distortion can make the loss NaN in a network that did not diverge. Keep such rows.
    is_undefined = scores[metric].isna() & ~is_diverged
    if has_seeds:
        seed_keys = [scores[key] for key in (*keys, "seed")]
        is_diverged = is_diverged.groupby(seed_keys, dropna=False).transform("any")
    scores[metric] = scores[metric].mask(is_undefined, np.inf).mask(is_diverged)
    if has_seeds:
        table = estimate_mean(compute_group_means(scores, [*keys, "seed"], metric), keys)
    else:
        table = estimate_mean(scores, keys, metric).assign(seeds=1)
    groups = scores.groupby(keys, sort=False, dropna=False)
    table["masks"] = groups["mask"].nunique().to_numpy()
    table["p10"] = groups[metric].quantile(0.1).to_numpy()
    table["interval_over"] = "seeds" if has_seeds else "masks"
    if metric != LOSS.name:  # only for the loss is +inf known to be the worst value
        has_undefined = is_undefined.groupby(groups.ngroup()).any().to_numpy()
        table.loc[has_undefined, ["mean", "p10"]] = np.nan
    if metric in METRICS:
        table = clip_intervals(table, METRICS[metric].bounds)
    return table.rename_axis(columns=metric)


def find_condition_columns(scores: pd.DataFrame, metric: str = "accuracy") -> list[str]:
    """Return the columns that identify a condition: the user's settings, then the standard ones.

    A user's column is a setting if it is not numeric, or if `_is_setting_column` accepts it.
    The column `metric` never is.
    """
    standard_columns = [column for column in CONDITION_COLUMNS if column in scores]
    reserved_columns = (*CONDITION_COLUMNS, *NON_CONDITION_COLUMNS, metric)
    user_columns = [column for column in scores if column not in reserved_columns]
    numeric_columns = list(scores[user_columns].select_dtypes("number", exclude="timedelta"))
    setting_columns = [column for column in user_columns if column not in numeric_columns]
    row_keys = [
        key for key in (*setting_columns, *standard_columns, "seed", "mask") if key in scores
    ]

    def rank_column(column: str) -> tuple[int, int]:
        """Sort likely settings first: they leave few duplicate rows, and have few values."""
        return scores.duplicated([*row_keys, column]).sum(), scores[column].nunique()

    for column in sorted(numeric_columns, key=rank_column):
        if _is_setting_column(scores, column, [*setting_columns, *standard_columns]):
            setting_columns.append(column)
    return [*setting_columns, *standard_columns]


def _select_group_columns(
    scores: pd.DataFrame, metric: str, by: str | Sequence[str] | None
) -> list[str]:
    """Return `by` and the standard condition columns, or the inferred columns if `by` is None."""
    if by is None:
        return find_condition_columns(scores, metric)
    requested_columns = [by] if isinstance(by, str) else list(by or ())
    for column in requested_columns:
        if column not in scores:
            raise make_unknown_name_error("column", column, scores.columns)
    standard_columns = [
        column
        for column in CONDITION_COLUMNS
        if column in scores and column not in requested_columns
    ]
    return [*requested_columns, *standard_columns]


def _is_setting_column(scores: pd.DataFrame, column: str, condition_columns: list[str]) -> bool:
    """Return whether numeric `column` is a setting, such as a learning rate, and not a metric.

    A curve is the set of rows that share a seed and all `condition_columns` except the level.
    """
    if scores[column].nunique(dropna=False) < 2:
        return False
    draw_keys = [key for key in ("level", "mask") if key in scores]
    curve_keys = [
        key for key in (*condition_columns, "seed") if key in scores and key not in draw_keys
    ]
    if curve_keys:
        curve_indices = scores.groupby(curve_keys, dropna=False).ngroup()
    else:
        curve_indices = np.zeros(len(scores))
    rows_per_draw = scores.groupby([curve_indices, *draw_keys])[column].transform("size")
    repeat_counts = rows_per_draw.groupby(curve_indices).max()
    value_counts = scores[column].groupby(curve_indices).nunique(dropna=False)
    if (value_counts > repeat_counts).any():  # it varies with the level or the mask
        return False
    if (value_counts > 1).any():
        return True
    # There is one value per curve. Unless seeds share each value, it is a metric of the network.
    return "seed" in scores and (scores.groupby(column)["seed"].nunique() > 1).all()
