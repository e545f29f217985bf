"""Tests that the committed scores are current, and that fingerprints detect stale ones."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from actstress.config.run_config import group_runs
from actstress.distortions import DISTORTIONS
from actstress.support.schema import read_params_file, validate_value
from actstress.training.params import TrainParams
from studies import classifiers
from studies.classifiers import plan_group
from studies.fingerprints import is_quantity_unchanged
from studies.gradients import plan_gradients
from studies.params import StudiesParams
from studies.planning import plan_stages
from studies.records import RECORD_FILE, SCORE_DIRECTORY, find_changes, read_recorded_plan

STUDIES_DIRECTORY = Path(__file__).parents[2] / "studies"
SCORE_ROOT = STUDIES_DIRECTORY / SCORE_DIRECTORY
STUDIES_PARAMS = validate_value(StudiesParams, read_params_file(STUDIES_DIRECTORY / "params.yaml"))
TRAINING_GROUPS = group_runs(STUDIES_PARAMS.list_runs())
SINGLE_RUN_GROUP = "width-32+depth-4+norm-none"


def find_stale_scores(plans):
    """Return what has changed for each of `plans` whose committed scores are stale."""
    changes_by_name = {name: find_changes(SCORE_ROOT / name, plan) for name, plan in plans.items()}
    return {name: changes for name, changes in changes_by_name.items() if changes}


@pytest.mark.parametrize("kind", ["classifiers", "language", "pretrained", "validation"])
def test_committed_scores_are_current(kind):
    for plans in plan_stages(STUDIES_PARAMS, kind).values():
        assert find_stale_scores(plans) == {}, "run `make studies` or `make language`"


def test_score_directories_match_jobs_and_have_records():
    expected_names = [
        *(
            f"{group_name}/{run.name}"
            for group_name, runs in TRAINING_GROUPS.items()
            for run in runs
        ),
        *(f"pretrained/{label}" for label in STUDIES_PARAMS.pretrained.models),
        *(f"validation/{label}" for label in STUDIES_PARAMS.validation),
        "gradients",
        "language",
    ]
    directories = {path.parent for path in SCORE_ROOT.rglob("*.csv")}
    assert directories == {SCORE_ROOT / name for name in expected_names}
    for directory in directories:
        record = read_params_file(directory / RECORD_FILE)
        assert list(record) == ["commit", "processor", "torch", "files", "plan"]


def test_one_percent_more_jitter_invalidates_only_jitter_runs(monkeypatch):
    jitter = DISTORTIONS["jitter"]

    def apply_stronger_jitter(value, level, draw):
        return jitter.function(value, 1.01 * level, draw)

    # The module name selects the code path for built-in distortions.
    apply_stronger_jitter.__module__ = jitter.function.__module__
    monkeypatch.setitem(DISTORTIONS, "jitter", replace(jitter, function=apply_stronger_jitter))
    changes_by_run = find_stale_scores(plan_group(TRAINING_GROUPS["width-128"]))
    assert {name.split("+")[0] for name in changes_by_run} == {
        "width-128/wide_faults",
        "width-128/wide_faults_clamped",
        "width-128/rewritten_wide",
    }
    for changes in changes_by_run.values():
        assert "jitter at post_activation" in changes
        assert not any("quantize" in change for change in changes)


def test_changed_rng_seeding_invalidates_scores(monkeypatch):
    original_class = np.random.SeedSequence
    monkeypatch.setattr(
        np.random, "SeedSequence", lambda seed, **kwargs: original_class(seed + 9, **kwargs)
    )
    assert len(find_stale_scores(plan_group(TRAINING_GROUPS["lr-0.03"]))) == len(
        TRAINING_GROUPS["lr-0.03"]
    )
    assert find_stale_scores({"gradients": plan_gradients(STUDIES_PARAMS.gradients)})


def test_changed_settings_or_data_invalidate_run():
    ((name, plan),) = plan_group(TRAINING_GROUPS[SINGLE_RUN_GROUP]).items()
    train_params = plan.settings.train.model_copy(update={"seeds": 21})
    settings = plan.settings.model_copy(update={"train": train_params})
    changed_settings_plan = plan.model_copy(update={"settings": settings})
    changed_data_plan = plan.model_copy(update={"data": "other"})
    assert find_stale_scores({name: changed_settings_plan}) == {name: ["settings"]}
    assert find_stale_scores({name: changed_data_plan}) == {name: ["data"]}


def test_changed_adam_betas_invalidate_run(monkeypatch):
    monkeypatch.setattr(TrainParams, "betas", (0.9, 0.99))
    uncached_probe = classifiers.probe_optimizer.__wrapped__
    monkeypatch.setattr(classifiers, "probe_optimizer", uncached_probe)
    (changes,) = find_stale_scores(plan_group(TRAINING_GROUPS[SINGLE_RUN_GROUP])).values()
    assert "optimiser" in changes


@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: path.write_text("edited")])
def test_find_changes_reports_deleted_or_edited_file(corrupt_file, tmp_path):
    directory = shutil.copytree(SCORE_ROOT / "gradients", tmp_path / "copy")
    plan = read_recorded_plan(directory, type(STUDIES_PARAMS.gradients))
    assert find_changes(directory, plan) == []
    corrupt_file(directory / "norms.csv")
    assert find_changes(directory, plan) == ["norms.csv"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [([2.000002, 2.000002, 1.999998], True), ([2, 2, 2.1], True), ([2, 2.001, 2.001], False)],
)
def test_quantity_comparison_tolerates_rounding_and_one_outlier_seed(values, expected):
    assert is_quantity_unchanged([2, 2, 2], values) == expected
