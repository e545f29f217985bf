"""Tests of reading and selecting the studies' scores, and of the assertions in their pages."""

from types import SimpleNamespace

import pandas as pd
import pytest

from actstress.config.run_config import get_group_name
from actstress.support.errors import UserError
from studies.evidence import Evidence, compute_gap, filter_rows, run_paired_tests, subtract_scores
from studies.params import Arm, FactorialCell
from studies.writing import (
    format_above_null,
    format_below_null,
    format_in_range,
    format_nonsignificant,
)
from tests.studies.score_files import save_run_scores
from tests.studies.test_fingerprints import STUDIES_PARAMS
from tests.synthetic import generate_scores_with_means

ARM_NAME = "synthetic"
ARM_PARAMS = {"activations": ["tanh", "gelu"], "distortions": {"spike": {}}}
PAIRED_TESTS = pd.DataFrame(
    {"epochs": [1, 2, 3, 4], "mean": [2, 5, -3, 0.4], "sign": [1, 1, -1, 0]}
)


def create_evidence(arm, get_accuracies, root):
    """Save synthetic scores for each run of `arm` under `root`, and return their reader.

    `get_accuracies(settings, activation)` returns the clean accuracy and that under spikes.
    """
    for run in arm.list_runs(ARM_NAME):
        settings = SimpleNamespace(**run.settings)
        accuracies = {}
        for activation in run.params.activation_names:
            clean_accuracy, spike_accuracy = get_accuracies(settings, activation)
            accuracies[activation] = {"clean": clean_accuracy, "spike": spike_accuracy}
        scores = generate_scores_with_means(accuracies)
        save_run_scores(root, run, scores.query("level == 0") if settings.held_out else scores)
    return Evidence(STUDIES_PARAMS.model_copy(update={"arms": {ARM_NAME: arm}}), root)


def compute_means(evidence, measure):
    """Return the mean of `measure` over seeds, keyed by `(epochs, activation)`."""
    scores = filter_rows(evidence.compute_scores(ARM_NAME), measure=measure)
    return scores.groupby(["epochs", "activation"])["value"].mean().round(1).to_dict()


def get_selected_values(evidence, column):
    """Return the seeds' median `lr` or `epochs_trained`, keyed by `(epochs, activation)`."""
    choices = evidence.read_seed_choices(ARM_NAME)
    return choices.groupby(["epochs", "activation"])[column].median().to_dict()


def test_tune_selects_rate_on_held_out_data_not_test_set(tmp_path):
    expected_rates = {(1, "tanh"): 0.1, (1, "gelu"): 0.2, (5, "tanh"): 0.2, (5, "gelu"): 0.2}

    def get_accuracies(settings, activation):
        # The expected rate is the best on held-out data, and the worst on the test set.
        is_expected_rate = settings.lr == expected_rates[settings.epochs, activation]
        clean_accuracy = 85 if is_expected_rate == settings.held_out else 80
        return clean_accuracy, 100 * settings.lr + settings.epochs

    arm = Arm(**ARM_PARAMS, epochs=[1, 5], tune=[0.1, 0.2])
    evidence = create_evidence(arm, get_accuracies, tmp_path)
    assert get_selected_values(evidence, "lr") == expected_rates
    expected_means = {(1, "tanh"): 11, (1, "gelu"): 21, (5, "tanh"): 25, (5, "gelu"): 25}
    assert compute_means(evidence, "spike") == pytest.approx(expected_means, abs=0.2)


def test_tune_selects_rate_for_each_seed(tmp_path):
    arm = Arm(**ARM_PARAMS, tune=[0.1, 0.2])
    for run in arm.list_runs(ARM_NAME):
        lr = run.settings["lr"]
        accuracies = {"clean": 80, "spike": 100 * lr}
        scores = generate_scores_with_means(dict.fromkeys(["tanh", "gelu"], accuracies))
        if run.settings["held_out"]:  # the rate 0.1 is the best for seed 0 alone
            scores = scores.query("level == 0")
            scores["accuracy"] += 5 * (scores["seed"].eq(0) == (lr == 0.1))
        save_run_scores(tmp_path, run, scores)
    evidence = Evidence(STUDIES_PARAMS.model_copy(update={"arms": {ARM_NAME: arm}}), tmp_path)
    scores = filter_rows(evidence.compute_scores(ARM_NAME), measure="spike")
    expected = [10 if seed == 0 else 20 for seed in scores["seed"]]
    assert scores["value"].tolist() == pytest.approx(expected, abs=2)


def test_match_interpolates_to_lower_accuracy(tmp_path):
    clean_accuracies = {"tanh": [70, 75, 80, 85], "gelu": [72, 80, 90, 95]}  # from epoch 1

    def get_accuracies(settings, activation):
        return clean_accuracies[activation][settings.epochs - 1], 10 + settings.epochs

    arm = Arm(**ARM_PARAMS, epochs=[1, 4], match=True)
    evidence = create_evidence(arm, get_accuracies, tmp_path)
    # GELU's first checkpoint already exceeds Tanh's accuracy, so it has no match at epoch 1.
    expected = {(1, "tanh"): 70, (4, "tanh"): 85, (4, "gelu"): 85}
    assert compute_means(evidence, "clean") == pytest.approx(expected, abs=0.2)
    assert compute_means(evidence, "spike")[4, "gelu"] == pytest.approx(12.5, abs=0.2)
    trained_epochs = get_selected_values(evidence, "epochs_trained")
    assert trained_epochs[4, "gelu"] == pytest.approx(2.5, abs=0.05)
    assert trained_epochs[4, "tanh"] == 4


def test_match_scores_its_trials_networks_on_test_set():
    test_run, trial = Arm(**ARM_PARAMS, epochs=[1], match=True).list_runs(ARM_NAME)
    assert get_group_name(test_run.params) == get_group_name(trial.params) == "held_out"
    assert (test_run.params.keep_test_set, trial.params.keep_test_set) == (True, False)


def test_factorial_arm_has_settings_of_its_cell():
    cell = FactorialCell("main", 128, "none", "noise", "centred")
    arm = STUDIES_PARAMS.arms_by_name[cell.arm_name]
    assert (arm.model.width, arm.model.norm, arm.evaluate.fill) == (128, "none", "centred")
    assert (arm.train.lr, arm.train.mask.level) == (0.001, 0.5)
    plain_arm = STUDIES_PARAMS.arms_by_name[cell._replace(training="plain").arm_name]
    assert plain_arm.train.mask.level == 0


def test_subtract_scores_pairs_gaps_by_seed(tmp_path):
    gap_by_epoch = {3: 8, 9: 1}

    def get_accuracies(settings, activation):
        advantage = gap_by_epoch[settings.epochs] if activation == "tanh" else 0
        return 90, 60 + advantage

    evidence = create_evidence(Arm(**ARM_PARAMS, epochs=[3, 9]), get_accuracies, tmp_path)
    gaps = compute_gap(evidence.compute_scores(ARM_NAME))
    changes = subtract_scores(filter_rows(gaps, epochs=9), filter_rows(gaps, epochs=3), "epochs")
    assert format_below_null(run_paired_tests(changes), measure="spike") == "7.0"


def test_evidence_rejects_scores_with_different_settings(tmp_path):
    evidence = create_evidence(Arm(**ARM_PARAMS), lambda settings, activation: (90, 50), tmp_path)
    evidence.params.arms[ARM_NAME] = Arm(**ARM_PARAMS, evaluate={"masks": 3})
    evidence = Evidence(evidence.params, tmp_path)
    with pytest.raises(UserError, match="no scores for these settings"):
        evidence.compute_scores(ARM_NAME)


def test_page_assertions_format_range_when_sign_matches():
    assert format_above_null(PAIRED_TESTS, epochs=[1, 2]) == "2.0 to 5.0"
    assert format_below_null(PAIRED_TESTS, 0, epochs=3) == "3"
    assert format_nonsignificant(PAIRED_TESTS, epochs=4) == "+0.4"


@pytest.mark.parametrize(
    "format_statement",
    [
        lambda: format_above_null(PAIRED_TESTS, epochs=[1, 4]),
        lambda: format_below_null(PAIRED_TESTS, epochs=[2, 3]),
        lambda: format_nonsignificant(PAIRED_TESTS, epochs=3),
        lambda: format_in_range(-2, 9, PAIRED_TESTS["mean"]),
        lambda: format_above_null(PAIRED_TESTS, epochs=[1, 5]),  # no row has epochs=5
    ],
)
def test_page_assertions_raise_on_unsupported_statement(format_statement):
    with pytest.raises(AssertionError):
        format_statement()
