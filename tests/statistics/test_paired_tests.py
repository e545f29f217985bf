"""Tests of paired t-tests and of combining their verdicts."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from actstress.statistics.paired_tests import compute_paired_differences, run_paired_test
from actstress.statistics.verdicts import combine_verdicts


def make_samples(unit, sample_size=8, **means):
    """Draw `sample_size` normal values with SD 1 for each name in `means`."""
    rng = np.random.default_rng(0)
    return pd.concat(
        pd.DataFrame(
            {"name": name, unit: range(sample_size), "value": rng.normal(mean, 1, sample_size)}
        )
        for name, mean in means.items()
    )


@pytest.mark.parametrize("unit", ["seed", "draw", "example"])
def test_paired_test_matches_scipy_for_any_sampling_unit(unit):
    table = make_samples(unit, higher=3, lower=-3, equal=0, reference=0)
    reference = table[table["name"] == "reference"].sample(frac=1, random_state=0)
    differences = compute_paired_differences(
        table[table["name"] != "reference"], reference, [], unit
    )
    # Repeated rows must not increase the sample size.
    tests = run_paired_test(pd.concat([differences] * 3), ["name"], unit=unit)
    values_by_name = table.pivot(index=unit, columns="name", values="value")
    expected = [
        stats.ttest_rel(values_by_name[name], values_by_name["reference"]).pvalue
        for name in tests["name"]
    ]
    assert tests["p"].tolist() == pytest.approx(expected)
    assert tests[f"{unit}s"].tolist() == [8, 8, 8]
    assert tests["sign"].tolist() == [1, -1, 0]


def test_paired_test_applies_holm_correction_within_family():
    borderline = pd.DataFrame({"name": "a", "seed": range(4), "value": [1, 2, 3, 4]})  # p = 0.03
    table = pd.concat([borderline, make_samples("seed", b=0, c=0)])
    assert run_paired_test(table, ["name"], unit="seed", family=["name"])["sign"][0] == 1
    assert run_paired_test(table, ["name"], unit="seed")["sign"][0] == 0


def test_paired_test_sign_is_relative_to_null():
    table = make_samples("seed", a=5)
    assert run_paired_test(table, ["name"], unit="seed", null=0)["sign"][0] == 1
    assert run_paired_test(table, ["name"], unit="seed", null=10)["sign"][0] == -1


def test_paired_test_counts_diverged_seed_and_is_undecided():
    table = make_samples("seed", a=50)
    table.loc[3, "value"] = np.nan
    (row,) = run_paired_test(table, ["name"], unit="seed").itertuples()
    assert (row.seeds, row.diverged, row.sign) == (7, 1, 0)


@pytest.mark.parametrize(
    ("seed_count", "expected_p", "expected_sign"), [(2, 0.5, 0), (3, 0.25, 0), (8, 0, 1)]
)
def test_paired_test_uses_sign_test_for_few_tied_seeds(seed_count, expected_p, expected_sign):
    # Each difference is one example in 120, up to the rounding of saved scores.
    differences = np.resize([47.5 - 46.6667, 46.6667 - 45.8333], seed_count)
    table = pd.DataFrame({"name": "a", "seed": range(seed_count), "value": differences})
    (row,) = run_paired_test(table, ["name"], unit="seed").itertuples()
    assert (round(row.p, 6), row.sign) == (expected_p, expected_sign)


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["supported", "supported", "not tested"], "supported"),
        (["supported", "contradicted", "inconclusive"], "mixed"),
        (["supported", "mixed"], "mixed"),
        (["contradicted", "inconclusive"], "contradicted"),
        (["supported", "inconclusive"], "inconclusive"),
        (["not tested"], "not tested"),
    ],
)
def test_combine_verdicts_follows_precedence(verdicts, expected):
    assert combine_verdicts(verdicts) == expected
