"""Tests of the language study's training and scoring, with tiny models."""

from math import inf

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

from actstress import load_checkpoint
from actstress.models.blueprint import Blueprint
from actstress.models.inspection import inspect_network
from actstress.support.errors import UserError
from actstress.support.schema import read_params_file, validate_value
from actstress.training.trainer import MAX_BATCH_VALUE_COUNT
from studies.language import training
from studies.language.params import LanguageParams, StudyChoices
from studies.language.report import write_language_report
from studies.language.run import run_language_study, select_learning_rates
from studies.language.text import Corpus, PeriodicWindowData, slice_windows
from studies.language.training import (
    Snapshot,
    select_best_snapshot,
    select_matched_snapshots,
    train_language_models,
)
from studies.records import Plan
from tests.synthetic import capture_figures
from tests.workflows.conftest import ROOT

CPU = torch.device("cpu")
TINY_LANGUAGE_PARAMS = LanguageParams(
    train={
        "activations": ["gelu", "tanh", "swiglu"],
        "layers": 1,
        "width": 16,
        "context": 32,
        "steps": 25,
        "rates": [1e-5, 0.02],
    },
    seeds={"tuning": 1, "pilot": 2, "fewest": 2, "most": 2},
    stress={"windows": 6, "spikes": [0.9]},
)
PLAN = Plan(
    settings=TINY_LANGUAGE_PARAMS, data="", fingerprint={"training": [1.0], "scoring": [1.0]}
)
STEP_FUNCTIONS = (
    "tune_learning_rates",
    "run_pilot",
    "train_language_models",
    "score_language_models",
)


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """The work and output directory of a finished study, with its report in `report/`."""
    directory = tmp_path_factory.mktemp("language")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "EVALUATION_WINDOW_COUNT", 8)
        capture_figures(patch)
        run_language_study(PLAN, directory, directory, CPU)
        write_language_report(TINY_LANGUAGE_PARAMS, directory, directory / "report")
    return directory


def test_claim_is_not_tested_when_models_cannot_copy(study_directory):
    assert set(pd.read_csv(study_directory / "report/verdicts.csv")["verdict"]) == {"not tested"}
    expected_choices = StudyChoices(
        rates=dict.fromkeys(TINY_LANGUAGE_PARAMS.train.activations, 0.02), seeds=2
    )
    assert StudyChoices.from_directory(study_directory) == expected_choices
    assert set(pd.read_csv(study_directory / "rates.csv")["seed"]) == {1000}
    assert set(pd.read_csv(study_directory / "scores.csv")["seed"]) == {0, 1}


@pytest.mark.parametrize(
    ("plan_update", "expected_step"),
    [
        ({}, "score_language_models"),
        ({"fingerprint": {"training": [1.0], "scoring": [2.0]}}, "run_pilot"),
        ({"fingerprint": {"training": [2.0], "scoring": [1.0]}}, "tune_learning_rates"),
    ],
)
def test_study_resumes_at_first_stale_step(
    plan_update, expected_step, study_directory, monkeypatch
):
    called_steps = []

    def create_interrupting_mock(name):
        def record_and_interrupt(*arguments):
            called_steps.append(name)
            raise KeyboardInterrupt

        return record_and_interrupt

    for name in STEP_FUNCTIONS:
        monkeypatch.setattr(f"studies.language.run.{name}", create_interrupting_mock(name))
    plan = PLAN.model_copy(update=plan_update)
    with pytest.raises(KeyboardInterrupt):
        run_language_study(plan, study_directory, study_directory, CPU)
    assert called_steps == [expected_step]


@torch.no_grad()
def test_scores_and_samples_match_uncached_forward_passes(study_directory):
    corpus = Corpus()
    model = load_checkpoint(study_directory / "models/best/swiglu/seed-0.safetensors")
    windows = torch.tensor(slice_windows(corpus.test, 24, 6))  # 8 prompt tokens, then 16

    def read_model_rows(file_name):
        table = pd.read_csv(study_directory / file_name)
        return table.query("checkpoint == 'best' and activation == 'swiglu' and seed == 0")

    def compute_continuation_loss(tokens):
        return F.cross_entropy(model(tokens)[:, -17:-1].mT, tokens[:, -16:]).item()

    scores = read_model_rows("scores.csv")
    means = scores.groupby("measure")["value"].mean()
    with_repeats = torch.cat([windows[:, :6], windows[:, 6:8].tile(4), windows[:, 6:]], 1)
    expected_increase = compute_continuation_loss(with_repeats) - compute_continuation_loss(windows)
    assert means["loss rise after repeats"] == pytest.approx(expected_increase, abs=1e-5)

    generated = windows[:, :8]
    for _ in range(16):
        generated = torch.cat([generated, model(generated)[:, -1:].argmax(2)], 1)
    texts = [corpus.decode_tokens(tokens) for tokens in generated[:, 8:].tolist()]
    # Each continuation of 16 characters has nine 8-grams.
    unique_counts = [len({text[start : start + 8] for start in range(9)}) for text in texts]
    expected_repetition = 100 * (1 - np.mean(unique_counts) / 9)
    assert means["repetition, greedy"] == pytest.approx(expected_repetition, abs=1e-3)
    samples = read_model_rows("samples.csv").set_index("measure")["text"]
    assert samples["repetition, greedy"] == repr(texts[0])

    copy_probabilities = scores.query("measure == 'chance'")["value"]
    expected_reinforcement = copy_probabilities.iloc[2:].mean() - copy_probabilities.iloc[1]
    assert means["self-reinforcement"] == pytest.approx(expected_reinforcement, abs=1e-3)
    assert means["loss rise under spike at residual"] > 0.01

    validation_windows = torch.tensor(slice_windows(corpus.validation, 33, 8))
    logits = model(validation_windows[:, :-1])[:, 1:]
    expected_loss = F.cross_entropy(logits.mT, validation_windows[:, 2:]).item()
    (actual_loss,) = read_model_rows("models/models.csv")["validation_loss"]
    assert actual_loss == pytest.approx(expected_loss, rel=1e-5)


def test_diverged_model_is_saved_with_infinite_loss(tmp_path, device):
    train_language_models(
        TINY_LANGUAGE_PARAMS.train, {"gelu": 0.02, "tanh": 1e20}, range(1), tmp_path, device
    )
    models = pd.read_csv(tmp_path / "models.csv")
    assert (models["validation_loss"] == inf).tolist() == [False, True] * 2


def test_snapshot_selection_finds_best_and_matched_losses():
    loss_curves = {
        "gelu": [3, 2.05, 1.5, 2],
        "tanh": [3, 2.5, 2, 2.2],
        "relu": [3, 2.9, 2.8, 2.7],
        "diverged": [2, 1, inf, inf],
    }
    histories = {
        name: [Snapshot(loss, network=index) for index, loss in enumerate(losses)]
        for name, losses in loss_curves.items()
    }
    best_snapshots = [select_best_snapshot(history) for history in histories.values()]
    matched_snapshots = select_matched_snapshots(histories).values()
    assert [snapshot.network for snapshot in best_snapshots] == [2, 2, 3, 3]
    assert [snapshot.network for snapshot in matched_snapshots] == [1, 2, 3, 3]


def test_rate_selection_skips_rate_with_diverged_seed():
    tuning_losses = pd.DataFrame(
        {"activation": "gelu", "rate": [1, 1, 2, 2, 3, 3], "validation_loss": [3, 3, 2, 2, 1, inf]}
    )
    assert select_learning_rates(tuning_losses) == {"gelu": 2}


def test_training_windows_have_requested_periodic_fraction():
    info = Corpus().create_info(context=32, periodic=0.25)
    examples = PeriodicWindowData(np.arange(1000), info, 4000, CPU)
    row_indices = torch.from_numpy(examples.draw_order(np.random.default_rng(0))).int()
    inputs, labels = examples.get_batch(row_indices)
    assert inputs[:, 1:].equal(labels[:, :-1])
    offsets = torch.cat([inputs, labels[:, -1:]], 1) - inputs[:, :1]
    periods = offsets.amax(1, keepdim=True) + 1
    assert offsets.equal(torch.arange(33) % periods)
    assert periods.unique().tolist() == [*range(4, 17), 33]
    assert (periods < 33).float().mean().item() == pytest.approx(0.25, abs=0.02)


def test_larger_language_batches_are_within_gpu_limit():
    for values in read_params_file(ROOT / "studies/params.yaml")["larger_language"].values():
        train_params = validate_value(LanguageParams, values).train
        blueprint = Blueprint("gelu", train_params.model, (train_params.context,), 65)
        profile = inspect_network(blueprint, torch.zeros(1, train_params.context).long())
        assert train_params.batch_size * profile.total_output_size <= MAX_BATCH_VALUE_COUNT["cuda"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train": {"activations": ["gelu", "relu"]}}, "train.activations.*relu.*keep both"),
        ({"train": {"width": 12, "heads": 4}}, "width is 12, expected a multiple of 2 × heads = 8"),
        ({"train": {"steps": 1010}}, "train.steps.*multiple of 25"),
        ({"train": {"width": 2048, "layers": 2}}, "over the limit"),
        ({"seeds": {"most": 4}}, "`fewest` is 8, expected no more than `most`, 4"),
    ],
)
def test_invalid_language_params_raise_error_naming_cause(values, message):
    with pytest.raises(UserError, match=message):
        validate_value(LanguageParams, values)
