"""Aggregating per-draw scores into each seed's measures, and testing their gaps to a baseline."""

from collections.abc import Collection, Iterable, Sequence
from io import BytesIO
from pathlib import Path

import pandas as pd

from actstress.statistics.estimates import compute_group_means
from actstress.statistics.paired_tests import (
    apply_holm_correction,
    compute_paired_differences,
    compute_signs,
    run_paired_test,
)
from actstress.statistics.summary import CONDITION_COLUMNS, find_condition_columns

CLEAN_MEASURE = "clean"  # the measure at level 0
# Without these, pandas would round the levels and infer the other columns' types.
CSV_CONVERTERS = {"level": float, "distortion": str, "site": str}


def read_scores(directory: Path, distortions: Iterable[str]) -> pd.DataFrame:
    """Read and concatenate `directory/<distortion>.csv` for each of `distortions`."""
    paths = [directory / f"{distortion}.csv" for distortion in distortions]
    tables = [pd.read_csv(path, converters=CSV_CONVERTERS) for path in paths]
    return pd.concat(tables, ignore_index=True)


def read_seed_means(file: Path | BytesIO) -> pd.DataFrame:
    """Read a saved result of `compute_seed_means`, renaming its column `accuracy` to `value`."""
    return pd.read_csv(file, converters=CSV_CONVERTERS).rename(columns={"accuracy": "value"})


def compute_seed_means(scores: pd.DataFrame) -> pd.DataFrame:
    """Average `accuracy` over draws. The result has the condition columns, `seed` and `value`."""
    return compute_group_means(scores, [*find_condition_columns(scores), "seed"], "accuracy")


def compute_robustness_scores(seed_means: pd.DataFrame) -> pd.DataFrame:
    """Compute each seed's measures: its clean score, and a robustness score per distortion.

    A distortion's robustness score is the mean `value` over its non-zero levels.

    Args:
        seed_means: The result of `compute_seed_means` or `select_metric`.

    Returns:
        The same columns, with `distortion` and `level` replaced by `measure`, which is
        `CLEAN_MEASURE` or the distortion's name. The clean rows come first.
    """
    rows = seed_means.assign(
        measure=seed_means["distortion"].where(seed_means["level"] > 0, CLEAN_MEASURE)
    )
    keys = [key for key in seed_means if key not in ("distortion", "level", "seed", "value")]
    rows = rows.drop_duplicates([*keys, "measure", "level", "seed"])  # each distortion has level 0
    rows = rows.sort_values(
        "measure", key=lambda measures: measures != CLEAN_MEASURE, kind="stable"
    )
    return compute_group_means(rows, [*keys, "measure", "seed"])


def drop_duplicate_clean_rows(table: pd.DataFrame, keys: Sequence[str] = ()) -> pd.DataFrame:
    """Keep only the first clean row per `keys` and activation, as it is the same at every site."""
    is_duplicate = table.duplicated([*keys, "activation", "measure"])
    return table[~(is_duplicate & (table["measure"] == CLEAN_MEASURE))]


def subtract_baseline(samples: pd.DataFrame, baseline: str, on: Sequence[str]) -> pd.DataFrame:
    """Subtract the `value` of `baseline` from each other activation's, paired by `on` and seed."""
    is_baseline = samples["activation"] == baseline
    return compute_paired_differences(samples[~is_baseline], samples[is_baseline], on)


def apply_holm_to_table(
    tests: pd.DataFrame, keys: Sequence[str] = (), is_in_family: pd.Series | None = None
) -> pd.DataFrame:
    """Recompute `p_holm` and `sign`, with the tests that a report's table shows as one family.

    Args:
        tests: The result of `run_paired_test` against 0, with `activation` and `measure` columns.
        keys: Clean rows that agree in these columns and in `activation` count as one test, and
            all get its `p_holm`.
        is_in_family: Which rows the table shows; by default, all. The others get a NaN `p_holm`.
    """
    shown_tests = tests if is_in_family is None else tests[is_in_family]
    unique_tests = drop_duplicate_clean_rows(shown_tests, keys)
    p_holm = apply_holm_correction(unique_tests["p"]).reindex(shown_tests.index)
    clean_tests = shown_tests[shown_tests["measure"] == CLEAN_MEASURE].assign(p_holm=p_holm)
    clean_p_holm = clean_tests.groupby([*keys, "activation"])["p_holm"].transform("first")
    tests = tests.assign(p_holm=p_holm.fillna(clean_p_holm))
    return tests.assign(sign=compute_signs(tests, tests["mean"]))


def compute_level_gaps(
    seed_means: pd.DataFrame, baseline: str, excluded_activations: Collection[str] = ()
) -> pd.DataFrame:
    """Test each activation's gap at each distortion, site and level, as one Holm family.

    Args:
        seed_means: The result of `compute_seed_means` or `select_metric`.
        baseline: The activation to subtract.
        excluded_activations: Activations to exclude from the family. Their `p_holm` is NaN.
    """
    differences = subtract_baseline(seed_means, baseline, CONDITION_COLUMNS[1:])
    differences["measure"] = differences["distortion"].where(
        differences["level"] > 0, CLEAN_MEASURE
    )
    tests = run_paired_test(differences, [*CONDITION_COLUMNS, "measure"], unit="seed")
    is_in_family = ~tests["activation"].isin(excluded_activations)
    return apply_holm_to_table(tests, is_in_family=is_in_family).drop(columns="measure")


def compute_measure_gaps(
    seed_measures: pd.DataFrame, baseline: str, excluded_activations: Collection[str] = ()
) -> pd.DataFrame:
    """Test each activation's gap at each site and measure, as one Holm family.

    Args:
        seed_measures: The result of `compute_robustness_scores`.
        baseline: The activation to subtract.
        excluded_activations: Activations to exclude from the family. Their `p_holm` is NaN.
    """
    differences = subtract_baseline(seed_measures, baseline, ["site", "measure"])
    tests = run_paired_test(differences, ["activation", "site", "measure"], unit="seed")
    is_in_family = ~tests["activation"].isin(excluded_activations)
    return apply_holm_to_table(tests, is_in_family=is_in_family)
