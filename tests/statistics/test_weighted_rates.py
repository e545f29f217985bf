"""Tests of the interval of a weighted, clustered rate."""

import numpy as np
import pytest
from scipy.stats import binomtest

from actstress.statistics.weighted_rates import estimate_weighted_rate


@pytest.mark.parametrize("event_count", [0, 1, 20, 200])
def test_equal_weights_give_about_clopper_pearson_interval(event_count):
    trials = np.arange(200)
    rate = estimate_weighted_rate(trials < event_count, np.ones(200), np.zeros(200), trials)
    expected = [100 * bound for bound in binomtest(event_count, 200).proportion_ci()]
    assert [rate["ci_low"], rate["ci_high"]] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("cluster_count", [8, 32])
@pytest.mark.parametrize("heavy_stratum_rate", [0.002, 0.05])
def test_interval_covers_rate_of_unequal_strata_and_clusters(cluster_count, heavy_stratum_rate):
    rng = np.random.default_rng(0)
    strata = np.arange(512) % 2
    clusters = np.arange(512) // (512 // cluster_count)
    weights = np.where(strata, 1, 20)
    rates = np.where(strata, 0.4, heavy_stratum_rate)
    expected = 100 * np.average(rates, weights=weights)
    covered_count = 0
    for _ in range(500):
        is_event = rng.random(512) < rates * rng.uniform(0, 2, cluster_count)[clusters]
        rate = estimate_weighted_rate(is_event, weights, strata, clusters)
        covered_count += rate["ci_low"] <= expected <= rate["ci_high"]
    assert covered_count >= 0.94 * 500
