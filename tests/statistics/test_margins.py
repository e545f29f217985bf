"""Tests of percent changes against a margin, and of the seed count that they need."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from actstress.statistics.paired_tests import compute_percent_changes, run_paired_test
from studies.language.rules import compute_required_seed_count


def to_long_table(values):
    """Convert [tests, seeds] to the columns `test`, `seed` and `value`."""
    return pd.DataFrame(values).rename_axis("test").reset_index().melt("test", var_name="seed")


def run_margin_tests(values, reference):
    """Test each row's percent change against −20. Both arguments are [tests, seeds]."""
    percent_changes = compute_percent_changes(
        to_long_table(values), to_long_table(reference), ["test"], ["test"], "seed"
    )
    return run_paired_test(percent_changes, ["test"], unit="seed", family=["test"], null=-20)


def test_percent_change_interval_has_95_percent_coverage():
    rng = np.random.default_rng(0)
    seed_effects = rng.normal(50, 12, (2000, 24))
    noise = rng.normal(0, 4, (2, 2000, 24))
    values = 0.4 * seed_effects + noise[0]
    reference = seed_effects + noise[1]
    tests = run_margin_tests(values, reference)
    assert tests["mean"].tolist() == pytest.approx(100 * values.mean(1) / reference.mean(1) - 100)
    is_covered = (tests["ci_low"] < -60) & (tests["ci_high"] > -60)
    assert is_covered.mean() == pytest.approx(0.95, abs=0.015)


def test_percent_change_is_undecided_for_diverged_pair_or_zero_reference():
    tests = run_margin_tests([[1, 2, np.nan], [1, 2, 3]], [[2, 4, 100], [0, 0, 0]])
    assert tests.loc[0, ["mean", "diverged"]].tolist() == [-50, 1]
    assert tests["sign"].tolist() == [0, 0]


@pytest.mark.parametrize(("sd", "test_count"), [(15, 1), (25, 26)])
def test_required_seed_count_gives_80_percent_power(sd, test_count):
    def simulate_power(seed_count):
        zero_mean_changes = np.random.default_rng(0).normal(0, sd, (seed_count, 20_000))
        return (stats.ttest_1samp(zero_mean_changes, -20).pvalue < 0.05 / test_count).mean()

    seed_count = compute_required_seed_count(sd, test_count)
    assert simulate_power(seed_count - 1) < 0.81
    assert simulate_power(seed_count) > 0.79
    assert compute_required_seed_count(0, test_count) == 2
    assert compute_required_seed_count(np.nan, test_count) == 1000
