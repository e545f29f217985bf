"""Estimating a rate from weighted events that are correlated within clusters."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

from actstress.statistics.estimates import ALPHA


def estimate_weighted_rate(
    is_event: ArrayLike, weights: ArrayLike, strata: ArrayLike, clusters: ArrayLike
) -> dict[str, float]:
    """Return the weighted percentage of events as `mean`, with a 95% `ci_low` and `ci_high`.

    Each bound is a quantile of the beta distribution that has the estimate's mean and variance,
    after one more trial of the largest weight and the opposing outcome. With equal weights and
    independent trials, that is close to the Clopper-Pearson interval. The variance is the larger
    of those between clusters and between trials.

    Args:
        is_event: Each trial's outcome, [trials].
        weights: Each trial's positive weight, [trials].
        strata: Each trial's stratum, [trials]. A stratum's total weight is fixed by design.
        clusters: The independently sampled unit to which each trial belongs, [trials].
    """
    events = np.asarray(is_event, float)
    shares = np.array(weights, float)
    shares /= shares.sum()
    rate = float(np.clip(shares @ events, 0, 1))
    stratum_indices = pd.factorize(np.asarray(strata))[0]
    stratum_rates = np.bincount(stratum_indices, shares * events)
    stratum_rates /= np.bincount(stratum_indices, shares)
    residuals = shares * (events - stratum_rates[stratum_indices])
    variance = residuals @ residuals
    cluster_residuals = np.bincount(pd.factorize(np.asarray(clusters))[0], residuals)
    if (degrees_of_freedom := len(cluster_residuals) - 1) > 0:
        t_correction = (stdtrit(degrees_of_freedom, ALPHA / 2) / ndtri(ALPHA / 2)) ** 2
        cluster_variance = len(cluster_residuals) * cluster_residuals.var(ddof=1)
        variance = max(variance, t_correction * cluster_variance)
    return {
        "mean": 100 * rate,
        "ci_low": 100 * (1 - _compute_upper_bound(1 - rate, variance, shares.max())),
        "ci_high": 100 * _compute_upper_bound(rate, variance, shares.max()),
    }


def _compute_upper_bound(rate: float, variance: float, added_share: float) -> float:
    """Return the upper bound of `rate`, after adding an event whose weight is `added_share`."""
    if np.isclose(rate, 1, rtol=1e-12):
        return 1
    mean = (rate + added_share) / (1 + added_share)
    variance = (variance + (added_share * (1 - mean)) ** 2) / (1 + added_share) ** 2
    trial_count = max(mean * (1 - mean) / variance - 1, 1)
    return float(betaincinv(mean * trial_count, (1 - mean) * trial_count, 1 - ALPHA / 2))
