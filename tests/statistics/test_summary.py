"""Tests of summaries, robustness scores and gaps to a baseline."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from actstress.statistics.paired_tests import apply_holm_correction
from actstress.statistics.scores import (
    compute_level_gaps,
    compute_measure_gaps,
    compute_robustness_scores,
    compute_seed_means,
)
from actstress.statistics.summary import summarize
from tests.synthetic import generate_random_scores


def make_model_scores(accuracy, mask_count=3, **columns):
    """Return one model's scores, with two extra metrics: one continuous, and one mostly zero."""
    rows = [(0.0, 0, 99.0)]
    rows += [(0.9, mask_index, accuracy + mask_index) for mask_index in range(mask_count)]
    table = pd.DataFrame(rows, columns=["level", "mask", "accuracy"])
    table = table.assign(kl=100 / table["accuracy"], failure_count=(table["mask"] == 2).astype(int))
    return table.assign(distortion="spike", site="fc", **columns)


@pytest.mark.parametrize("seed_count", [3, 20])
def test_summarize_interval_has_95_percent_coverage(seed_count):
    """Masks of one seed are correlated, so an interval over masks would cover far less."""
    rng = np.random.default_rng(0)
    simulation_count = 4000
    mask_count = 4
    seed_effects = rng.normal(0, 2, (simulation_count, seed_count, 1))
    mask_effects = rng.normal(0, 1, (simulation_count, seed_count, mask_count))
    values = 50 + seed_effects + mask_effects
    index = pd.MultiIndex.from_product(map(range, values.shape), names=["level", "seed", "mask"])
    summary = summarize(pd.DataFrame({"accuracy": values.ravel()}, index).reset_index())
    is_covered = (summary["ci_low"] < 50) & (summary["ci_high"] > 50)
    assert is_covered.mean() == pytest.approx(0.95, abs=0.01)


def test_level_gaps_match_scipy_and_count_clean_test_once():
    means = compute_seed_means(generate_random_scores(clean_gap=0.2, stressed_gap=0.3))
    table = compute_level_gaps(means, "gelu")
    accuracies = means.pivot(
        index=["distortion", "level", "seed"], columns="activation", values="value"
    )
    for row in table.itertuples():
        level_accuracies = accuracies.loc[row.distortion, row.level]
        test = stats.ttest_rel(level_accuracies["tanh"], level_accuracies["gelu"])
        expected = (test.pvalue, *test.confidence_interval())
        assert (row.p, row.ci_low, row.ci_high) == pytest.approx(expected)
    clean_rows = table[table["level"] == 0]
    assert clean_rows["p_holm"].tolist() == pytest.approx([5 * table["p"].min()] * 3)


def test_gaps_count_clean_test_once_across_sites():
    means = compute_seed_means(generate_random_scores(clean_gap=0.2, stressed_gap=0.3))
    means = pd.concat(means.assign(site=site) for site in "ab")
    seed_measures = compute_robustness_scores(means)
    by_measure = compute_measure_gaps(seed_measures, "gelu").query("measure == 'clean'")
    assert (by_measure["p_holm"] / by_measure["p"]).tolist() == pytest.approx([1 + 2 * 3] * 2)
    by_level = compute_level_gaps(means, "gelu").query("level == 0")
    assert (by_level["p_holm"] / by_level["p"]).tolist() == pytest.approx([1 + 2 * 4] * 6)


def test_holm_correction_counts_nan_in_family_size():
    actual = apply_holm_correction(pd.Series([0.04, 0.01, np.nan, 0.03, 0.9]))
    np.testing.assert_allclose(actual, [0.12, 0.05, np.nan, 0.12, 1])


def test_robustness_score_excludes_level_zero():
    scores = generate_random_scores().query("activation == 'tanh' and seed == 3")
    actual = compute_robustness_scores(compute_seed_means(scores)).set_index("measure")["value"]
    spike_accuracies = scores.query("distortion == 'spike'")["accuracy"]
    assert actual["clean"] == pytest.approx(spike_accuracies.iloc[0])
    assert actual["spike"] == pytest.approx(spike_accuracies[1:].mean())


def test_summarize_counts_and_excludes_diverged_seed():
    scores = generate_random_scores().query(
        "activation == 'gelu' and distortion == 'noise' and level == 1"
    )
    finite_accuracies = scores.query("seed != 4")["accuracy"]
    scores.loc[(scores["seed"] == 4) & (scores["mask"] == 0), "accuracy"] = np.nan
    (row,) = summarize(scores).itertuples()
    assert (row.seeds, row.diverged, row.masks) == (19, 1, 8)
    assert row.mean == pytest.approx(finite_accuracies.mean())
    assert row.p10 == pytest.approx(finite_accuracies.quantile(0.1))


@pytest.mark.parametrize(
    "values", [("plain", "capped"), (0.1, 0.2), (8, 16), (True, False), (None, "a")]
)
@pytest.mark.parametrize("seeding", [None, "shared", "disjoint"])
def test_summarize_groups_by_user_settings_but_not_metrics(values, seeding):
    seed_count = 2 if seeding else 1
    tables = []
    for index, (value, accuracy) in enumerate(zip(values, (70, 90), strict=True)):
        seed_offset = seed_count * index if seeding == "disjoint" else 0
        for seed in range(seed_count):
            columns = {"setting": value, "train_loss": index + seed / 9}
            if seeding:
                columns["seed"] = seed_offset + seed
            tables.append(make_model_scores(accuracy, **columns))
    summary = summarize(pd.concat(tables)).query("level > 0")
    assert summary["mean"].tolist() == [71, 91]
    assert summary.columns[:4].tolist() == ["setting", "distortion", "site", "level"]
    assert summary["seeds"].tolist() == [seed_count] * 2


def test_summarize_by_overrides_inferred_columns():
    scores = pd.concat(
        make_model_scores(70 + seed, seed=seed, path=f"{seed}.pt") for seed in range(3)
    )
    assert len(summarize(scores)) == 6
    assert summarize(scores, by=[])["seeds"].tolist() == [3, 3]


@pytest.mark.parametrize("loss", [np.inf, np.nan])
def test_summarize_does_not_count_non_finite_loss_as_divergence(loss):
    scores = pd.concat(
        [make_model_scores(70, seed=seed, loss=1.0) for seed in range(3)], ignore_index=True
    )
    scores.loc[1, "loss"] = loss
    assert summarize(scores)["mean"].tolist() == [99, 71]
    summary = summarize(scores, "loss")
    assert summary[["mean", "diverged"]].to_numpy().tolist() == [[1, 0], [np.inf, 0]]
