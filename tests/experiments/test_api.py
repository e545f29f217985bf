"""The Python functions `run`, `sweep` and `compare`."""

import numpy as np
import pandas as pd
import pytest
import torch

import actstress
from actstress.cli import app
from actstress.experiments import executor
from actstress.support.errors import UserError
from tests.synthetic import generate_scores_with_means

pytestmark = pytest.mark.usefixtures("captured_figures")


@pytest.fixture
def small_settings(npz_path):
    return {
        "data.file": npz_path,
        "train.seeds": np.int64(2),
        "train.lr": 1e-2,
        "evaluate.masks": 1,
    }


def create_activation_class(function):
    """Return a class that has no importable dotted path."""

    class LocalActivation(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return LocalActivation


def test_run_accepts_classes_and_functions(small_settings, tmp_path):
    def apply_tanh(x):
        return torch.tanh(x)

    settings = small_settings | {
        "train.epochs": 1,
        "activations": ["tanh", create_activation_class(torch.tanh), apply_tanh],
    }
    report = actstress.run(settings, out=tmp_path)
    clean_accuracies = report.robustness.query("measure == 'clean'")["mean"]
    assert clean_accuracies.tolist() == pytest.approx([clean_accuracies.iloc[0]] * 3, abs=0.5)
    assert report.finding in (tmp_path / "reports/README.md").read_text()
    assert '<img src="data:image/png;base64,' in report._repr_html_()


def test_sweep_caches_only_runs_without_plugins(small_settings, tmp_path, monkeypatch):
    def compute_sweep_scores(activation):
        settings = small_settings | {"activations": [activation]}
        report = actstress.sweep({"train.epochs": range(1, 3)}, settings, out=tmp_path)
        return report.scores.query("`train.epochs` == 2")["mean"].tolist()

    tanh_class_scores = compute_sweep_scores(create_activation_class(torch.tanh))
    relu_class_scores = compute_sweep_scores(create_activation_class(torch.relu))
    assert tanh_class_scores != relu_class_scores
    expected = compute_sweep_scores("tanh")
    monkeypatch.setattr(executor, "train_runs", None)
    assert compute_sweep_scores("tanh") == expected


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"train.epochs": 3}, "train.epochs: expected a non-empty list of values, got 3"),
        ({"model.norm": "rms"}, "model.norm: expected a non-empty list of values, got 'rms'"),
        ({"activations": [[lambda x: x], ["tanh"]]}, "a named function"),
        (
            {
                "activations": [
                    [create_activation_class(torch.sin)],
                    [create_activation_class(torch.cos)],
                ]
            },
            "two different objects .* have __name__ 'LocalActivation'",
        ),
        ({"activations": [[torch.nn.Tanh()], ["tanh"]]}, "a class or"),
    ],
)
def test_sweep_rejects_invalid_grid(grid, message, tmp_path):
    with pytest.raises(UserError, match=message):
        actstress.sweep(grid, out=tmp_path)


def build_scores(spike_accuracy):
    """Return a table like that of `stress`, with a `seed` column."""
    scores = generate_scores_with_means({"any": {"clean": 90, "spike": spike_accuracy}})
    return scores.drop(columns="activation")


def test_compare_pairs_score_tables_by_seed(tmp_path):
    new_scores = build_scores(66).assign(
        accuracy=lambda rows: rows["accuracy"] + rows["seed"] % 2 * rows["level"]
    )
    report = actstress.compare({"old": build_scores(60), "new": new_scores[::-1]}, out=tmp_path)
    assert report.finding.startswith("The result “new” is more robust than “old” in 1 of 1")
    spike_change = report.changes.set_index("measure").loc["spike"]
    assert spike_change[["mean", "sd"]].tolist() == pytest.approx(
        [6.25, np.std([0, 0.5] * 3, ddof=1)]
    )
    assert "+6.25" in (tmp_path / "tables/changes.tex").read_text()


def test_compare_reports_omitted_result_with_disjoint_seeds(tmp_path):
    disjoint_scores = build_scores(70).assign(seed=lambda rows: rows["seed"] + 100)
    results = {"old": build_scores(60), "new": build_scores(66), "disjoint": disjoint_scores}
    report = actstress.compare(results, tmp_path)
    assert "Some results are left out" in report.finding


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (build_scores(60).drop(columns="seed"), "no `seed`"),
        (pd.concat([build_scores(60)] * 2), "one row for"),
    ],
)
def test_compare_rejects_table_with_missing_or_duplicate_keys(scores, message, tmp_path):
    with pytest.raises(UserError, match=message):
        actstress.compare({"old": build_scores(60), "new": scores}, out=tmp_path)


def test_compare_escapes_result_names_in_html_and_csv(tmp_path):
    names = ["=1+1", "-2", "<img src=x> ![a](figures/none.png) [b](https://example.com)"]
    results = {name: build_scores(60 + index) for index, name in enumerate(names)}
    report = actstress.compare(results, tmp_path)
    assert list(pd.read_csv(tmp_path / "scores.csv")["result"].unique()) == ["'=1+1", *names[1:]]
    for page in ((tmp_path / "report.html").read_text("utf-8"), report._repr_html_()):
        assert "&lt;img src=x&gt; ![a](figures/none.png) [b](https://example.com)" in page
        assert "<table>" in page
        assert "<img src=x" not in page


def test_entry_points_expand_home_directory_in_paths(small_settings, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text("activations: [gelu]\ntrain: {epochs: 1}")
    actstress.run(small_settings, out="~/run", params="~/params.yaml")
    actstress.sweep({"model.width": [4, 5]}, small_settings, out="~/sweep", params="~/params.yaml")
    actstress.load_checkpoint("~/run/data/checkpoints/gelu/seed-0.safetensors")
    options = [f"--set={key}={value}" for key, value in small_settings.items()]
    app(["run", "--out=~/command", "--params=~/params.yaml", *options], standalone_mode=False)
    output_names = {path.parts[-3] for path in tmp_path.glob("*/reports/README.md")}
    assert output_names == {"run", "sweep", "command"}
    assert not (tmp_path / "~").exists()
