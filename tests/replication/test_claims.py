"""Tests of the verdicts on the article's claims and published accuracies."""

import numpy as np
import pytest

from actstress.replication.claims import estimate_sd_ratio, judge_claims
from actstress.replication.published import compare_published, simulate_published_range
from tests.synthetic import generate_random_scores


def get_verdict_initials(scores):
    """Return one letter per claim: s(upported), c(ontradicted) or i(nconclusive)."""
    claim_verdicts = judge_claims(scores).groupby("claim")["verdict"].first()
    return "".join(verdict[0] for verdict in claim_verdicts)


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        ({}, "sssss"),
        ({"clean_gap": 2, "stressed_gap": -5, "gelu_stressed_sd": 1}, "ccccc"),
        ({"clean_gap": 0.4, "clean_sd": 3, "stressed_gap": 0, "gelu_stressed_sd": 2}, "iiiii"),
        ({"seed_count": 1}, ""),
    ],
)
def test_judge_claims_matches_simulated_effects(effects, expected):
    assert get_verdict_initials(generate_random_scores(**effects)) == expected


def test_judge_claims_is_inconclusive_with_diverged_seed():
    scores = generate_random_scores()
    scores.loc[(scores["seed"] == 2) & (scores["activation"] == "gelu"), "accuracy"] = np.nan
    assert get_verdict_initials(scores) == "iiiii"
    assert (judge_claims(scores)[["seeds", "diverged"]] == [19, 1]).all(axis=None)


def test_judge_claims_omits_untestable_claims():
    scores = generate_random_scores()
    assert get_verdict_initials(scores.query("activation == 'gelu'")) == ""
    noise_claims = judge_claims(scores.query("distortion == 'noise' and level > 0"))
    assert noise_claims[["claim", "verdict"]].to_numpy().tolist() == [[3, "supported"]]
    all_claims = judge_claims(scores).set_index("claim")
    assert noise_claims["p_holm"][0] >= all_claims["p_holm"][3]  # the family size is still 3


def test_sd_ratio_uses_individual_scores_and_interval_covers_true_ratio():
    rng = np.random.default_rng(0)
    score_pairs = rng.normal(size=(200, 2, 20, 10)) + rng.normal(0, 0.5, (200, 2, 20, 1))
    rows = [
        estimate_sd_ratio(80 + 3 * numerator, 90 + denominator)
        for numerator, denominator in score_pairs
    ]
    assert rows[0]["mean"] == pytest.approx(3 * score_pairs[0, 0].std() / score_pairs[0, 1].std())
    assert 0.89 < np.mean([row["ci_low"] < 3 < row["ci_high"] for row in rows]) < 0.99


@pytest.mark.parametrize(("seed_sd", "mask_sd", "seed_count"), [(1, 0, 5), (1, 5, 20)])
def test_published_range_has_95_percent_coverage(seed_sd, mask_sd, seed_count):
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(300):
        seed_effects = rng.normal(0, seed_sd, (seed_count, 1))
        mask_effects = rng.normal(0, mask_sd, (seed_count, 16))
        low, high = simulate_published_range(50 + seed_effects + mask_effects, 0.05, rng)
        published_means = rng.normal(50, np.hypot(seed_sd, mask_sd) / np.sqrt(20), 200)
        coverages.append(((low < published_means) & (published_means < high)).mean())
    assert np.mean(coverages) == pytest.approx(0.95, abs=0.02)


def test_compare_published_detects_agreement_and_disagreement():
    table = compare_published(generate_random_scores(clean_gap=0, clean_sd=0.5))
    agrees = table.set_index(["activation", "distortion", "level"])["agrees"]
    assert agrees["tanh", "none", 0]
    assert not agrees["tanh", "spike", 0.5]
