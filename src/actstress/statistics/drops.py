"""Testing gaps in the drop from clean: a seed's clean score minus its robustness score."""

from collections.abc import Sequence

import pandas as pd

from actstress.statistics.metric import ACCURACY, ECE, LOSS, ReportMetric
from actstress.statistics.paired_tests import compute_paired_differences, run_paired_test
from actstress.statistics.scores import CLEAN_MEASURE

# A larger clean gap can explain a gap under stress. A user's metric has no known scale, and gets 0.
CLEAN_GAP_MARGINS = {ACCURACY.name: 1, ECE.name: 1, LOSS.name: 0.02}


def select_notable_clean_tests(tests: pd.DataFrame, metric: ReportMetric) -> pd.DataFrame:
    """Select the tests on clean data that are decided, or whose mean exceeds the metric's margin.

    A row with no `p_holm` is not in its table's Holm family, and is never selected.
    """
    is_large = tests["mean"].abs().round(6) > CLEAN_GAP_MARGINS.get(metric.name, 0)
    is_notable = (tests["sign"] != 0) | (is_large & tests["p_holm"].notna())
    return tests[(tests["measure"] == CLEAN_MEASURE) & is_notable]


def compute_drop_gaps(
    seed_gaps: pd.DataFrame,
    tests: pd.DataFrame,
    pair_keys: Sequence[str],
    metric: ReportMetric,
    stress_keys: Sequence[str] = (),
) -> pd.DataFrame:
    """Test the gap in the drop for each pair that `select_notable_clean_tests` selects.

    The pairs whose clean gap is decided are one Holm family, and the other pairs are another.

    Args:
        seed_gaps: Paired differences of measures, as `value`, by `pair_keys`, `stress_keys`,
            `site`, `measure` and `seed`.
        tests: The tests of `seed_gaps`.
        pair_keys: The columns that identify a pair of sets of networks.
        metric: The metric. Its direction signs the drop so that harm is positive.
        stress_keys: The columns of settings that affect no clean score.

    Returns:
        The columns of `run_paired_test`. A positive `mean` is a larger drop than the reference's.
    """
    clean_tests = select_notable_clean_tests(tests, metric).drop_duplicates(list(pair_keys))
    pairs = clean_tests[list(pair_keys)].assign(family=clean_tests["sign"] != 0)
    rows = seed_gaps.merge(pairs)
    is_clean = rows["measure"] == CLEAN_MEASURE
    clean_rows = rows[is_clean].drop_duplicates([*pair_keys, "seed"])
    changes = compute_paired_differences(rows[~is_clean], clean_rows, pair_keys)
    drops = changes.assign(value=-metric.direction * changes["value"])
    test_keys = [*stress_keys, *pair_keys, "site", "measure", "family"]
    return run_paired_test(drops, test_keys, unit="seed", family=["family"]).drop(columns="family")
