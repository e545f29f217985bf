"""Comparing a run's scores with the article's published accuracies."""

from pathlib import Path

import numpy as np
import pandas as pd

from actstress.statistics.estimates import ALPHA
from actstress.support.seeding import create_rng

ARTICLE_SAMPLE_SIZE = 20  # scores behind a published mean, each from one network and one mask
SIMULATION_COUNT = 20_000
MIN_COMPARISON_SEED_COUNT = (
    10  # with fewer, the ranges are so wide that any published value would agree
)


def simulate_published_range(
    accuracies: np.ndarray, alpha: float, rng: np.random.Generator
) -> np.ndarray:
    """Simulate a prediction interval for a mean of `ARTICLE_SAMPLE_SIZE` scores.

    Each simulation resamples its scores from `accuracies`. The mean and the between-seed SD of
    `accuracies` are only estimates, so each simulation also samples their errors.

    Args:
        accuracies: The reproduced accuracies in percent, [seeds, masks].
        alpha: The probability that the mean falls outside the interval.
        rng: The generator for the simulations.

    Returns:
        The lower and upper bounds, clipped to [0, 100].
    """
    seed_count, mask_count = accuracies.shape
    grand_mean = accuracies.mean()
    seed_means = accuracies.mean(axis=1, keepdims=True)
    seed_effects = seed_means - grand_mean
    mask_effects = accuracies - seed_means
    score_indices = rng.integers(accuracies.size, size=(SIMULATION_COUNT, ARTICLE_SAMPLE_SIZE))
    grand_mean_errors = rng.normal(0, seed_effects.std() / np.sqrt(seed_count), SIMULATION_COUNT)
    sd_factors = np.sqrt(seed_count / rng.chisquare(seed_count - 1, SIMULATION_COUNT))
    seed_errors = seed_effects.repeat(mask_count)[score_indices].mean(axis=1) - grand_mean_errors
    mask_errors = mask_effects.ravel()[score_indices].mean(axis=1)
    simulated_means = grand_mean + sd_factors * seed_errors + mask_errors
    return np.quantile(simulated_means, [alpha / 2, 1 - alpha / 2]).clip(0, 100)


def compare_published(scores: pd.DataFrame) -> pd.DataFrame:
    """Test each published accuracy against the per-draw `scores` of the same condition.

    Returns:
        One row per published condition that is in `scores`, with its `published` and `reproduced`
        accuracies, the prediction interval `range_low` to `range_high`, and `agrees`. The
        intervals are Bonferroni-corrected to hold jointly at 95%. With under
        `MIN_COMPARISON_SEED_COUNT` seeds, the interval is NaN and `agrees` is None.
    """
    scores = scores.assign(distortion=scores["distortion"].where(scores["level"] > 0, "none"))
    keys = ["activation", "distortion", "level"]
    scores = scores.dropna(subset="accuracy").drop_duplicates([*keys, "seed", "mask"])
    scores_by_condition = dict(iter(scores.groupby(keys)))
    published = pd.read_csv(Path(__file__).with_name("published.csv")).set_index(keys)["accuracy"]
    conditions = [condition for condition in published.index if condition in scores_by_condition]
    rows = []
    for condition in conditions:
        condition_scores = scores_by_condition[condition]
        accuracies = condition_scores.pivot(index="seed", columns="mask", values="accuracy")
        accuracies = accuracies.dropna()
        low = high = np.nan
        is_in_range = None
        if len(accuracies) >= MIN_COMPARISON_SEED_COUNT:
            rng = create_rng(0, "published")
            alpha = ALPHA / len(conditions)
            low, high = simulate_published_range(accuracies.to_numpy(), alpha, rng)
            is_in_range = bool(low <= published[condition] <= high)
        reproduced = accuracies.mean(axis=None)
        rows.append((*condition, published[condition], reproduced, low, high, is_in_range))
    columns = [*keys, "published", "reproduced", "range_low", "range_high", "agrees"]
    return pd.DataFrame(rows, columns=columns)
