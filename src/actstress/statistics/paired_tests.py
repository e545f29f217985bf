"""Paired differences and their t-tests, with Holm's correction for multiple comparisons."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtr

from actstress.statistics.estimates import (
    ALPHA,
    SamplingUnit,
    compute_group_means,
    estimate_mean,
)

# An SD below this fraction of the mean difference is only the rounding error of saved scores.
MAX_TIE_RELATIVE_SD = 1e-3
# With fewer seeds, tied differences get a sign test, so even a large one is not significant.
MIN_SEEDS_FOR_TIED_T_TEST = 5


def compute_paired_differences(
    samples: pd.DataFrame, reference: pd.DataFrame, on: Sequence[str], unit: SamplingUnit = "seed"
) -> pd.DataFrame:
    """Subtract from each `value` in `samples` that of the matching row of `reference`.

    Rows match if they agree in the columns `on` and `unit`. Unmatched rows are dropped, and the
    difference is NaN where either value is.
    """
    pairs = _merge_reference(samples, reference, [*on, unit])
    pairs["value"] -= pairs.pop("reference value")
    return pairs


def compute_percent_changes(
    samples: pd.DataFrame,
    reference: pd.DataFrame,
    on: Sequence[str],
    by: Sequence[str],
    unit: SamplingUnit,
) -> pd.DataFrame:
    """Linearize the percent change from `reference` to `samples`, by the delta method.

    Args:
        samples: The columns `on`, `by`, `unit` and `value`.
        reference: The columns `on`, `unit` and `value`.
        on: The columns that, with `unit`, match a row of `samples` to one of `reference`.
        by: The columns that define the groups.
        unit: The sampling unit's column.

    Returns:
        The matched rows of `samples`. A group's `value` averages to the percent change between its
        two means, and its variance gives that change's standard error. It is NaN where either
        value is, and in a group whose reference mean is not positive.
    """
    pairs = _merge_reference(samples, reference, [*on, unit])
    value_columns = ["value", "reference value"]
    is_complete = pairs[value_columns].notna().all(axis=1)
    pairs[value_columns] = pairs[value_columns].where(is_complete)
    means = pairs.groupby(list(by), dropna=False)[value_columns].transform("mean")
    reference_mean = means["reference value"].where(means["reference value"] > 0)
    ratio = means["value"] / reference_mean
    residual = (pairs["value"] - ratio * pairs.pop("reference value")) / reference_mean
    return pairs.assign(value=100 * (ratio - 1 + residual))


def run_paired_test(
    differences: pd.DataFrame,
    by: Sequence[str],
    *,
    unit: SamplingUnit,
    family: Sequence[str] = (),
    null: float | str = 0,
) -> pd.DataFrame:
    """Estimate the mean paired difference in each group, and run a t-test against `null`.

    Args:
        differences: The columns `by`, `unit` and `value`. Rows of one sampling unit are averaged
            first.
        by: The columns that identify a test.
        unit: What was sampled independently, and so the population that the interval describes.
        family: The columns of `by` that identify a Holm family. By default there is one family.
        null: The mean under the null hypothesis, or the name of the column of `by` that holds it.

    Returns:
        The columns of `estimate_mean`, the two-sided `p`, `p_holm`, and `sign`: 1 where the mean
        is significantly above `null`, −1 where below, and 0 where the test is not significant or
        a sampling unit diverged.
    """
    tests = estimate_mean(compute_group_means(differences, [*by, unit]), by, unit=unit)
    sample_size = tests[f"{unit}s"]
    null_mean = tests[null] if isinstance(null, str) else null
    effect = tests["mean"] - null_mean
    t_statistic = (effect.abs() / tests["sd"] * np.sqrt(sample_size)).where(effect != 0, 0)
    tests["p"] = 2 * stdtr(sample_size - 1, -t_statistic)
    if unit == "seed":
        # On a small test set a few seeds can tie by chance, and t is infinite. Use the sign test.
        is_tied = tests["sd"] < MAX_TIE_RELATIVE_SD * effect.abs()
        needs_sign_test = is_tied & (sample_size < MIN_SEEDS_FOR_TIED_T_TEST)
        tests["p"] = tests["p"].mask(needs_sign_test, 2.0 ** (1 - sample_size))
    if family:
        p_values_by_family = tests.groupby(list(family), dropna=False)["p"]
        tests["p_holm"] = p_values_by_family.transform(apply_holm_correction)
    else:
        tests["p_holm"] = apply_holm_correction(tests["p"])
    return tests.assign(sign=compute_signs(tests, effect))


def compute_signs(tests: pd.DataFrame, effect: pd.Series) -> pd.Series:
    """Return the sign of `effect` where `p_holm < ALPHA` and `diverged == 0`, and 0 elsewhere."""
    is_significant = (tests["p_holm"] < ALPHA) & (tests["diverged"] == 0)
    return np.sign(effect).where(is_significant, 0).astype(int)


def apply_holm_correction(p_values: pd.Series) -> pd.Series:
    """Return Holm-adjusted `p_values`. A NaN stays NaN, but counts towards the family size."""
    sorted_p_values = p_values.sort_values(kind="stable")
    multipliers = np.arange(len(p_values), 0, -1)
    return (sorted_p_values * multipliers).cummax().clip(upper=1).reindex(p_values.index)


def _merge_reference(
    samples: pd.DataFrame, reference: pd.DataFrame, keys: list[str]
) -> pd.DataFrame:
    """Join the `value` of `reference` to `samples` on `keys`, as the column `reference value`."""
    reference_values = reference[[*keys, "value"]].rename(columns={"value": "reference value"})
    return samples.merge(reference_values, on=keys, validate="many_to_one")
