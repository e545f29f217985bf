"""`actstress sweep`: shared training, caching, resuming and failed runs."""

import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from actstress.cli import app
from actstress.config import plugins
from actstress.config.grid import parse_grid
from actstress.experiments import executor
from actstress.experiments.run import run_pipeline
from actstress.experiments.sweep import run_sweep
from actstress.support.errors import UserError

pytestmark = pytest.mark.usefixtures("captured_figures")


def remove_overrides(overrides, *keys):
    """Return `overrides` without those of `keys`, since a swept key may be set only once."""
    return [override for override in overrides if override.partition("=")[0] not in keys]


def test_sweep_shares_training_and_equals_separate_runs(small_overrides, training_calls, tmp_path):
    swept_overrides = ["train.epochs=1,3", "evaluate.fill=zero,mean", "model.width=6,8"]
    grid = parse_grid(None, [*small_overrides, *swept_overrides])
    run_sweep(grid, tmp_path / "sweep")
    assert training_calls == [("tanh", 6), ("gelu", 6), ("tanh", 8), ("gelu", 8)]
    seeds = pd.read_csv(tmp_path / "sweep/reports/seeds.csv")
    gaps = pd.read_csv(tmp_path / "sweep/reports/gaps.csv")
    assert len(gaps) == 8 * 2
    for run in (grid.runs[1], grid.runs[6]):
        run_pipeline(run.params, tmp_path / "run")
        for sweep_table, run_file, column in (
            (seeds, "seeds.csv", "accuracy"),
            (gaps, "tables/robustness_differences.csv", "ci_low"),
        ):
            is_run_row = (sweep_table[list(run.settings)].astype(str) == run.settings).all(axis=1)
            expected = pd.read_csv(tmp_path / "run/reports" / run_file)[column]
            np.testing.assert_allclose(sweep_table.loc[is_run_row, column], expected)


def test_sweep_resumes_to_identical_report(small_overrides, training_calls, tmp_path, monkeypatch):
    grid = parse_grid(None, [*small_overrides, "model.width=6,8", "train.epochs=1,2"])
    run_sweep(grid, tmp_path / "uninterrupted")
    evaluate_distortion = executor.evaluate_distortion

    def interrupt_last_run(checkpoints, *arguments):
        if (checkpoints.model.width, checkpoints.train.epochs) == (8, 2):
            raise KeyboardInterrupt
        evaluate_distortion(checkpoints, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(executor, "evaluate_distortion", interrupt_last_run)
        run_sweep(grid, tmp_path / "resumed")
    training_calls.clear()
    run_sweep(grid, tmp_path / "resumed")
    assert not training_calls
    for name in ("README.md", "gaps.csv"):
        actual = (tmp_path / "resumed/reports" / name).read_bytes()
        expected = (tmp_path / "uninterrupted/reports" / name).read_bytes()
        assert actual == expected


@pytest.mark.parametrize(
    ("changed_override", "expected_activations"),
    [
        ("evaluate.masks=3", ["gelu"]),
        ("train.seeds=3", ["tanh", "gelu"]),
        ("train.lr=0.01", ["tanh", "gelu"]),
    ],
)
def test_sweep_reuses_valid_checkpoints_after_interrupted_training(
    changed_override, expected_activations, small_overrides, training_calls, tmp_path, monkeypatch
):
    overrides = [*small_overrides, "train.epochs=1,2"]
    train_runs = executor.train_runs

    def interrupt_gelu_training(activation, *arguments):
        if activation == "gelu":
            raise KeyboardInterrupt
        train_runs(activation, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(executor, "train_runs", interrupt_gelu_training)
        run_sweep(parse_grid(None, overrides), tmp_path)
    training_calls.clear()
    assert not run_sweep(parse_grid(None, [*overrides, changed_override]), tmp_path).failures
    assert [activation for activation, _ in training_calls] == expected_activations
    assert not list(tmp_path.rglob("seed-*"))


def test_sweep_cache_is_invalidated_by_params_data_and_code(
    small_overrides, training_calls, plugin_path, npz_path, mnist_arrays, tmp_path, monkeypatch
):
    shutil.copy(npz_path, "custom.npz")
    overrides = [
        *small_overrides,
        "data.file=custom.npz",
        "activations=[custom.code.ScaledTanh]",
        "train.epochs=1,2",
    ]

    def count_training_calls(*extra_overrides):
        training_calls.clear()
        grid = parse_grid(None, [*overrides, *extra_overrides])
        assert not run_sweep(grid, tmp_path / "out").failures
        return len(training_calls)

    assert count_training_calls() == 1
    assert len(list(tmp_path.glob("out/.actstress/runs/*.csv"))) == 2
    assert count_training_calls("report.baseline=tanh") == 0
    assert count_training_calls("report.metric=loss") == 0
    assert count_training_calls("report.metric=ece") == 1
    assert count_training_calls("evaluate.examples=50") == 1
    assert count_training_calls("distortions.spike.levels=[0, 0.4]") == 1
    np.savez("custom.npz", **mnist_arrays | {"y_test": mnist_arrays["y_test"][::-1]})
    assert count_training_calls() == 1
    plugin_path.write_text(plugin_path.read_text().replace("1.0", "2.0"))
    assert count_training_calls() == 1
    assert count_training_calls() == 0
    monkeypatch.setattr(plugins, "_compute_library_checksum", lambda: "edited")
    assert count_training_calls() == 1


def test_sweep_reports_failed_runs_and_keeps_others(
    small_overrides, plugin_path, npz_path, tmp_path
):
    overrides = [
        *remove_overrides(small_overrides, "data.file"),
        f"data.file={npz_path},missing.npz",
        "distortions.custom.function=custom.code.fail_at_level_two",
        "distortions.custom.levels=[0, 2],[0, 1]",
    ]
    options = [argument for override in overrides for argument in ("--set", override)]
    result = CliRunner().invoke(app, ["sweep", "--out", str(tmp_path / "out"), *options])
    assert str(result.exception).startswith("3 of the runs failed")
    assert "Some runs failed" in result.stdout
    page = (tmp_path / "out/reports/README.md").read_text()
    assert "unsupported level" in page
    assert page.count("there is no file 'missing.npz'") == 2
    gaps = pd.read_csv(tmp_path / "out/reports/gaps.csv")
    assert set(gaps["distortions.custom.levels"]) == {"[0, 1]"}


def test_sweep_shares_training_after_preflight_failure(small_overrides, training_calls, tmp_path):
    overrides = [
        *remove_overrides(small_overrides, "activations"),
        "activations=[gelu],[torch.nn.Flatten,torch.nn.GLU]",
        "train.epochs=1,2",
    ]
    assert len(run_sweep(parse_grid(None, overrides), tmp_path).failures) == 2
    assert training_calls == [("gelu", 10)]


def test_sweep_lists_failures_in_grid_order(small_overrides, npz_path, tmp_path):
    overrides = [
        *remove_overrides(small_overrides, "activations", "data.file"),
        "train.epochs=1",
        "activations=[torch.nn.GLU],[gelu]",
        f"data.file={npz_path},missing.npz",
    ]
    grid = parse_grid(None, overrides)
    expected = [grid.runs[index].name for index in (0, 1, 3)]
    assert list(run_sweep(grid, tmp_path).failures) == expected


def test_sweep_isolates_failure_in_shared_training(small_overrides, tmp_path, monkeypatch):
    train_runs = executor.train_runs

    def fail_for_three_epochs(activation, model, runs, examples):
        if any(run.epochs == 3 for run in runs.values()):
            raise MemoryError("out of memory")
        # An active exception would keep the failed attempt's tensors in memory.
        assert sys.exception() is None
        train_runs(activation, model, runs, examples)

    monkeypatch.setattr(executor, "train_runs", fail_for_three_epochs)
    report = run_sweep(parse_grid(None, [*small_overrides, "train.epochs=1,3"]), tmp_path)
    assert report.failures == {"train.epochs=3": "MemoryError: out of memory"}
    expected_page = (tmp_path / "reports/README.md").read_text()
    failing_grid = parse_grid(None, [*small_overrides, "train.epochs=3", "train.seeds=1,3"])
    with pytest.raises(UserError, match="every run failed; the first error: MemoryError"):
        run_sweep(failing_grid, tmp_path)
    assert (tmp_path / "reports/README.md").read_text() == expected_page


def test_sweep_and_run_reject_output_directory_of_other_command(small_overrides, tmp_path):
    grid = parse_grid(None, [*small_overrides, "train.epochs=1,2"])
    run_pipeline(grid.runs[0].params, tmp_path / "run")
    run_sweep(grid, tmp_path / "sweep")
    with pytest.raises(UserError, match="another command's results"):
        run_sweep(grid, tmp_path / "run")
    with pytest.raises(UserError, match="another command's results"):
        run_pipeline(grid.runs[0].params, tmp_path / "sweep")
    assert (tmp_path / "run/data/checkpoints/tanh/seed-0.safetensors").exists()


def test_sweep_page_omits_params_overridden_by_model_kind_and_data_file(small_overrides, tmp_path):
    overrides = [*small_overrides, "model.kind=plugins.networks.post_norm_mlp", "train.epochs=1,2"]
    run_sweep(parse_grid(None, overrides), tmp_path)
    page = (tmp_path / "reports/README.md").read_text()
    assert "built by plugins.networks.post_norm_mlp" in page
    assert not re.search(r"width:? 10|depth|LayerNorm|\bnorm: |name: mnist|sources", page)
