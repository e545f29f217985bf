"""Grouping runs that share trained networks."""

import pytest
import torch

from actstress.config.overrides import load_params
from actstress.config.run_config import RunConfig, get_group_name, group_runs
from actstress.experiments import executor


def create_runs(**overrides_by_name):
    """Create a run per keyword, from its overrides separated by semicolons."""
    return [
        RunConfig(name, load_params(overrides=overrides.split(";")))
        for name, overrides in overrides_by_name.items()
    ]


def group_run_names(runs):
    return {name: [run.name for run in group] for name, group in group_runs(runs).items()}


def test_group_runs_separates_only_different_training_settings():
    runs = create_runs(
        long="train.epochs=60;activations=[Tanh]",
        more_seeds="train.seeds=50;evaluate.clamp=unit;activations=[tanh, elu]",
        same_training="data.sources=mirrors;~distortions.noise;report.baseline=tanh",
        wide="model.width=32;model.residual=true;train.mask.level=0.5",
    )
    assert group_run_names(runs) == {
        "default": ["long", "more_seeds", "same_training"],
        "width-32+residual+level-0.5": ["wide"],
    }


def test_group_runs_separates_epoch_counts_under_schedule():
    schedule = "train.schedule=cosine"
    runs = create_runs(
        long=schedule, fewer_seeds=f"{schedule};train.seeds=2", short=f"{schedule};train.epochs=3"
    )
    assert list(group_run_names(runs).values()) == [["long", "fewer_seeds"], ["short"]]


def test_execute_runs_trains_once_with_max_seed_count(data, tmp_path, monkeypatch):
    seed_counts = {}  # by activation, then by epoch count

    def record_training(activation, model, train_params, examples):
        seed_counts[activation] = {params.epochs: params.seeds for params in train_params.values()}

    monkeypatch.setattr(executor, "train_runs", record_training)
    monkeypatch.setattr(executor, "evaluate_distortion", lambda *arguments: None)
    runs = create_runs(
        long="train.epochs=60;activations=[Tanh]",
        more_seeds="train.seeds=50;activations=[tanh, elu]",
        with_gelu="activations=[tanh, gelu]",
    )
    assert len(list(executor.execute_runs(runs, data, torch.device("cpu"), tmp_path))) == 3
    assert seed_counts == {"elu": {12: 50}, "gelu": {12: 20}, "tanh": {12: 50, 60: 20}}


@pytest.mark.parametrize(
    "data_files", [("a/b.csv", "a_b.csv"), ("A.csv", "a.csv"), ("x" * 300, "x" * 301)]
)
def test_group_name_is_unique_and_valid_file_name(data_files):
    names = {get_group_name(load_params(overrides=[f"data.file={file}"])) for file in data_files}
    assert len(names) == 2
    assert all(name.islower() and "/" not in name and len(name) < 100 for name in names)
