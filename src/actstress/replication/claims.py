"""The source article's claims, and the verdicts that a run's scores give on claims 1 to 5."""

from typing import Any

import numpy as np
import pandas as pd

from actstress.statistics.estimates import ALPHA, estimate_mean
from actstress.statistics.paired_tests import compute_paired_differences, run_paired_test
from actstress.statistics.scores import CLEAN_MEASURE, compute_robustness_scores, compute_seed_means
from actstress.statistics.verdicts import (
    CONTRADICTED,
    INCONCLUSIVE,
    SUPPORTED,
    combine_verdicts,
    sign_to_verdict,
)
from actstress.support.seeding import create_rng

CLAIMS = {
    1: "GELU is about 0.8 points more accurate than Tanh on clean data.",
    2: "Tanh is more accurate than GELU under spikes.",
    3: "Tanh is more accurate than GELU under noise.",
    4: "Tanh is more accurate than GELU under deletion.",
    5: "At middle spike levels, GELU's results spread several times wider than Tanh's.",
    6: "Boundedness is the cause.",
    7: "Tanh spreads information more evenly over units than GELU.",
    8: "A norm, Xavier or orthogonal weights, and residuals remove Tanh's vanishing gradient.",
    9: "GELU in early layers with Tanh in the bottleneck gives the best of both.",
    10: "Tanh in a language model reduces degeneration under dominant or repeated tokens.",
}
CLAIMED_CLEAN_GAP = 0.8  # in percentage points
ROBUSTNESS_CLAIMS = {2: "spike", 3: "noise", 4: "deletion"}
MIDDLE_SPIKE_LEVELS = (0.5, 0.7)
MIN_SD_RATIO = 2  # the threshold for "several times" in claim 5
BOOTSTRAP_RESAMPLE_COUNT = 4000
MIN_BOOTSTRAP_SEEDS = 5  # with fewer, a bootstrap interval is far too narrow

CLAIM_COLUMNS = ["claim", "quantity", "verdict", "seeds", "diverged", "mean", "ci_low", "ci_high"]

Row = dict[str, Any]


def judge_claims(scores: pd.DataFrame) -> pd.DataFrame:
    """Judge each claim that the per-draw `scores` of one site can test.

    Returns:
        One row per tested quantity, with `CLAIM_COLUMNS` and `p_holm`. It is empty unless `scores`
        has both `gelu` and `tanh`, and at least two seeds.
    """
    rows = []
    if {"gelu", "tanh"} <= set(scores["activation"]) and scores["seed"].nunique() > 1:
        seed_measures = compute_robustness_scores(compute_seed_means(scores))
        gelu_measures = seed_measures[seed_measures["activation"] == "gelu"]
        tanh_measures = seed_measures[seed_measures["activation"] == "tanh"]
        rows += _judge_clean_claim(gelu_measures, tanh_measures)
        rows += _judge_robustness_claims(gelu_measures, tanh_measures)
        rows += _judge_sd_ratio_claim(scores)
    return pd.DataFrame(rows, columns=[*CLAIM_COLUMNS, "p_holm"])


def estimate_sd_ratio(numerator_scores: np.ndarray, denominator_scores: np.ndarray) -> Row:
    """Estimate the ratio of the SDs of two paired [seeds, masks] arrays, bootstrapping over seeds.

    Returns:
        `seeds` and `diverged`, the numbers of seeds with and without all-finite scores. If `seeds`
        is positive, also the ratio as `mean`, and from `MIN_BOOTSTRAP_SEEDS` seeds on, its 95%
        interval as `ci_low` and `ci_high`.
    """
    scores = np.stack([numerator_scores, denominator_scores])
    is_finite = np.isfinite(scores).all(axis=(0, 2))
    seed_count = int(is_finite.sum())
    row: Row = {"seeds": seed_count, "diverged": len(is_finite) - seed_count}
    if not seed_count:
        return row
    # An SD depends on a seed only through its first two moments: [moments, arrays, seeds].
    moments = np.stack([(scores[:, is_finite] ** power).mean(axis=2) for power in (1, 2)])

    def compute_ratio(seed_weights: np.ndarray) -> np.ndarray:
        """Return the SD ratio for each resample in `seed_weights` [..., seeds]."""
        mean, mean_square = moments @ seed_weights.T / seed_count
        with np.errstate(divide="ignore", invalid="ignore"):
            numerator_variance, denominator_variance = mean_square - mean**2
            return np.sqrt(numerator_variance / denominator_variance)

    row["mean"] = float(compute_ratio(np.ones(seed_count)))
    if seed_count >= MIN_BOOTSTRAP_SEEDS:
        rng = create_rng(0, "bootstrap")
        probabilities = [1 / seed_count] * seed_count
        ratios = compute_ratio(rng.multinomial(seed_count, probabilities, BOOTSTRAP_RESAMPLE_COUNT))
        bounds = np.quantile(ratios, [ALPHA / 2, 1 - ALPHA / 2], method="nearest")
        row["ci_low"], row["ci_high"] = bounds
    return row


def _judge_clean_claim(gelu_measures: pd.DataFrame, tanh_measures: pd.DataFrame) -> list[Row]:
    """Judge claim 1: the clean gap's interval contains `CLAIMED_CLEAN_GAP` and is above 0."""
    differences = compute_paired_differences(gelu_measures, tanh_measures, ["measure"])
    gaps = estimate_mean(differences, ["measure"]).set_index("measure")
    if CLEAN_MEASURE not in gaps.index:
        return []
    gap = gaps.loc[CLEAN_MEASURE]
    if gap.diverged:
        verdict = INCONCLUSIVE
    elif not gap.ci_low <= CLAIMED_CLEAN_GAP <= gap.ci_high:
        verdict = CONTRADICTED
    elif gap.ci_low > 0:
        verdict = SUPPORTED
    else:
        verdict = INCONCLUSIVE
    return [{"claim": 1, "quantity": "gelu − tanh, clean", "verdict": verdict, **gap}]


def _judge_robustness_claims(gelu_measures: pd.DataFrame, tanh_measures: pd.DataFrame) -> list[Row]:
    """Judge `ROBUSTNESS_CLAIMS` by paired tests of the robustness scores, as one Holm family."""
    differences = compute_paired_differences(tanh_measures, gelu_measures, ["measure"])
    claims = pd.DataFrame(ROBUSTNESS_CLAIMS.items(), columns=["claim", "measure"])
    # A distortion that was not run still counts towards the family of three.
    family_differences = claims.merge(differences, on="measure", how="left")
    tests = run_paired_test(family_differences, ["claim", "measure"], unit="seed")
    tests["quantity"] = "tanh − gelu, " + tests["measure"]
    tests["verdict"] = tests["sign"].map(sign_to_verdict)
    return tests[tests["measure"].isin(differences["measure"])].to_dict("records")


def _judge_sd_ratio_claim(scores: pd.DataFrame) -> list[Row]:
    """Judge claim 5: the SD ratio is at least `MIN_SD_RATIO` at all `MIDDLE_SPIKE_LEVELS`."""
    rows: list[Row] = []
    for level in MIDDLE_SPIKE_LEVELS:
        level_scores = scores[(scores["distortion"] == "spike") & (scores["level"] == level)]
        if level_scores.empty:
            return []
        accuracies = level_scores.pivot(
            index="seed", columns=["activation", "mask"], values="accuracy"
        )
        estimate = estimate_sd_ratio(accuracies["gelu"].to_numpy(), accuracies["tanh"].to_numpy())
        quantity = f"SD of gelu ÷ SD of tanh, spike {level}"
        rows.append({"claim": 5, "quantity": quantity, **estimate})
    table = pd.DataFrame(rows, columns=CLAIM_COLUMNS)
    if table["diverged"].any():
        verdict = INCONCLUSIVE
    else:
        is_above = table["ci_low"] >= MIN_SD_RATIO
        is_below = table["ci_high"] < MIN_SD_RATIO
        signs = is_above.astype(int) - is_below.astype(int)
        verdict = combine_verdicts(signs.map(sign_to_verdict))
    return [row | {"verdict": verdict} for row in rows]
