"""Tests of claim 10's verdict and report, on synthetic scores with a known result."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from actstress.statistics.verdicts import combine_verdicts
from studies.language import rules
from studies.language.params import LanguageParams, StudyChoices
from studies.language.report import SAMPLE_TITLES, write_language_report
from studies.language.run import estimate_seed_counts
from tests.synthetic import capture_figures
from tests.tex import assert_latex_compiles, needs_tex

REAL_TEXT_REPETITION = "repetition, real text"
GREEDY_REPETITION = "repetition, greedy"
SAMPLED_REPETITION = "repetition, low temperature"
SPIKE_REPETITION = "repetition under spike at residual"
REINFORCEMENT = "self-reinforcement"
INSERTION_LOSS = "loss rise after repeats"
SPIKE_LOSS = "loss rise under spike at pre_activation"
GELU_MEANS = {
    REAL_TEXT_REPETITION: 2,
    GREEDY_REPETITION: 70,
    SAMPLED_REPETITION: 30,
    "chance": 60,
    REINFORCEMENT: 40,
    INSERTION_LOSS: 0.1,
    SPIKE_LOSS: 0.5,
    SPIKE_REPETITION: 35,
}
MODELS = pd.DataFrame(
    product(["best", "matched"], ["gelu", "tanh", "my_plugin"], range(12)),
    columns=["checkpoint", "activation", "seed"],
)

# Factors by which Tanh's measures differ from GELU's.
TWO_REDUCED = {GREEDY_REPETITION: 0.6, SPIKE_LOSS: 0.5}
ALL_HALVED = dict.fromkeys(
    [GREEDY_REPETITION, SAMPLED_REPETITION, REINFORCEMENT, INSERTION_LOSS, SPIKE_LOSS], 0.5
)


def create_scores(factors=(), gelu_means=(), noise_sd=0.02, checkpoints=("best", "matched")):
    """Create scores in which every activation has GELU's means, except as `factors` says.

    Args:
        factors: A multiplier of Tanh's values, by measure.
        gelu_means: Overrides of `GELU_MEANS`.
        noise_sd: The SD of the multiplicative noise on every activation but GELU.
        checkpoints: The checkpoints to which `factors` apply.
    """
    means = pd.Series(GELU_MEANS | dict(gelu_means)).rename_axis("measure")
    scores = MODELS.merge(means.reset_index(name="value"), how="cross").assign(level=1)
    is_scaled = (scores["activation"] == "tanh") & scores["checkpoint"].isin(checkpoints)
    scores["value"] *= scores["measure"].map(dict(factors)).where(is_scaled).fillna(1)
    noise = np.random.default_rng(0).normal(1, noise_sd, len(scores))
    scores["value"] *= np.where(scores["activation"] == "gelu", 1, noise)
    return scores


def compute_tanh_verdict(scores):
    seed_means = rules.average_over_levels(scores)
    change_tests = rules.run_change_tests(seed_means)
    verdicts = rules.compute_verdicts(change_tests, rules.run_floor_tests(seed_means))
    return combine_verdicts(verdicts.query("activation == 'tanh'")["verdict"])


@pytest.fixture
def report_directory(tmp_path, monkeypatch):
    """A report on synthetic results that trigger each of its caveats."""
    capture_figures(monkeypatch)
    models = MODELS.assign(step=5, weights=9, validation_loss=1.4, test_loss=1.7)
    is_mismatched = models.eval("checkpoint == 'matched' and seed < 3 and activation == 'tanh'")
    models.loc[is_mismatched, "validation_loss"] = 1.2
    samples = pd.DataFrame(
        {"measure": ["real text", *SAMPLE_TITLES], "prompt": "'a'", "text": "'*b*'"}
    )
    tables = {
        "scores": create_scores(TWO_REDUCED),
        "models": models,
        "samples": MODELS.query("seed == 0").merge(samples, how="cross"),
        "rates": pd.DataFrame({"activation": "gelu", "rate": [0.01, 0.04], "validation_loss": 2}),
        "pilot": pd.DataFrame({"needed": [9, 40]}),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    choices = StudyChoices(rates={"gelu": 0.01, "tanh": 0.04, "my_plugin": 0.02}, seeds=12)
    (tmp_path / "choices.json").write_text(choices.model_dump_json())
    write_language_report(LanguageParams(published_loss=1.47), tmp_path, tmp_path / "report")
    return tmp_path / "report"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"factors": ALL_HALVED}, "supported"),
        ({}, "contradicted"),
        ({"factors": TWO_REDUCED}, "mixed"),
        ({"factors": ALL_HALVED | {GREEDY_REPETITION: 0.9}}, "mixed"),
        ({"factors": ALL_HALVED, "checkpoints": ["best"]}, "mixed"),
        ({"noise_sd": 1}, "inconclusive"),
        ({"factors": ALL_HALVED | {GREEDY_REPETITION: 0.8}}, "inconclusive"),
        ({"factors": ALL_HALVED, "gelu_means": {GREEDY_REPETITION: 11}}, "not tested"),
        ({"factors": ALL_HALVED, "gelu_means": {REINFORCEMENT: 4}}, "not tested"),
        # Tanh does not reduce one measure. That counts only if GELU exceeds the measure's floor.
        ({"factors": ALL_HALVED | {SPIKE_LOSS: 1}, "gelu_means": {SPIKE_LOSS: 0.005}}, "supported"),
        ({"factors": ALL_HALVED, "gelu_means": {SPIKE_REPETITION: 45}}, "mixed"),
    ],
)
def test_verdict_matches_known_effects(arguments, expected):
    assert compute_tanh_verdict(create_scores(**arguments)) == expected


@pytest.mark.parametrize("activation", ["gelu", "tanh"])
def test_verdict_is_inconclusive_with_diverged_seed(activation):
    scores = create_scores(ALL_HALVED)
    scores.loc[(scores["activation"] == activation) & (scores["seed"] == 3), "value"] = np.nan
    assert compute_tanh_verdict(scores) == "inconclusive"


def test_seed_counts_grow_with_variance_and_omit_measures_below_floor():
    def estimate_with_noise(noise_sd):
        scores = create_scores(gelu_means={INSERTION_LOSS: 0.005}, noise_sd=noise_sd)
        return estimate_seed_counts(scores.query("activation != 'my_plugin'"))

    low_variance = estimate_with_noise(0.02)
    high_variance = estimate_with_noise(0.3)
    assert low_variance["needed"].max() < 8 < high_variance["needed"].min()
    omitted_measures = {INSERTION_LOSS, SPIKE_REPETITION, "chance", REAL_TEXT_REPETITION}
    assert set(high_variance["measure"]) == set(GELU_MEANS) - omitted_measures


def test_report_states_verdict_and_caveats(report_directory):
    page = (report_directory / "README.md").read_text()
    assert "is mixed. Of 5 measures tested, Tanh clearly cuts 2 by" in page.splitlines()[2]
    assert "Tanh differs from GELU's by −0.050 on average and 0.200 at most" in page
    assert "a chance of 60.0% with GELU" in page
    assert "train at different rates" in page
    assert "We teach them to copy" in page
    assert "12 are enough for 1 of the 2 tests" in page
    assert "For tanh that is at an end of the range" in page
    assert "1.550 against the published 1.47. **The check fails**" in page
    assert "With My plugin in Tanh's place, the verdict would be contradicted" in page


@needs_tex
def test_report_latex_tables_compile(report_directory, tmp_path):
    assert_latex_compiles(
        [path.read_text() for path in report_directory.glob("tables/*.tex")], tmp_path
    )
