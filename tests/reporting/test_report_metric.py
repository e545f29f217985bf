"""Tests of reports on other metrics, of the drop, and of distortions that differ by site."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from typer.testing import CliRunner

from actstress.cli import app
from actstress.experiments.compare import compare
from actstress.reporting.comparison.gaps import GapAnalysis, RunResult
from actstress.reporting.comparison.page import write_comparison_report
from actstress.reporting.formatting import format_level
from actstress.statistics.metric import LOSS
from actstress.statistics.seed_tables import compute_seed_table
from actstress.support.errors import UserError
from tests.synthetic import create_data_info, generate_scores_with_means
from tests.tex import assert_latex_compiles, needs_tex

GELU = {"clean": 90, "spike": 60, "pgd": 20}
TANH = {"clean": 90, "spike": 70, "pgd": 10}
DISTORTIONS_BY_SITE = {
    "activations": ["deletion", "spike", "noise", "quantize"],
    "weights": ["quantize", "prune"],
    "input": ["gaussian_noise", "blur", "pgd"],
}

pytestmark = pytest.mark.usefixtures("captured_figures")


def add_metrics(scores):
    """Derive `loss` and `ece` from the error rate. `pgd` has neither, and is at the input."""
    is_pgd = scores["distortion"] == "pgd"
    error = (100 - scores["accuracy"]).mask(is_pgd & (scores["level"] > 0))
    return scores.assign(loss=error / 50, ece=error / 2, site=scores["site"].mask(is_pgd, "input"))


def build_tables(**accuracies):
    """Build a `stress` table, which has no `activation` column, for each of `accuracies`."""
    scores = add_metrics(generate_scores_with_means(accuracies))
    return {name: rows.drop(columns="activation") for name, rows in scores.groupby("activation")}


def build_suite_table(offset):
    """Build a table of `DISTORTIONS_BY_SITE` with an accuracy near `80 + offset` throughout."""
    tables = [
        generate_scores_with_means(
            {"model": dict.fromkeys(["clean", *names], 80 + offset)},
            levels={"pgd": (0, 2 / 255, 0.1)},
            site=site,
        )
        for site, names in DISTORTIONS_BY_SITE.items()
    ]
    return add_metrics(pd.concat(tables)).drop(columns="activation")


def test_run_report_on_loss_follows_direction_and_omits_pgd(
    write_synthetic_report, captured_figures, tmp_path
):
    report = write_synthetic_report(
        {"gelu": GELU, "tanh": TANH}, "report.metric=loss", transform=add_metrics
    )
    assert report.finding == (
        "Tanh is more robust than GELU in 1 of 1 comparisons under stress, and less robust in "
        "none. The metric is loss, and lower is better. "
        "The report leaves out what has no loss: PGD attack."
    )
    assert "in nats" in report.text and "−0.200 ▼" in report.text
    assert set(report.summary["distortion"]) == {"spike"}
    assert (report.summary["p90"] > report.summary["mean"]).all()
    assert list(report.seeds.columns[-2:]) == ["accuracy", "loss"]
    assert captured_figures["loss"].axes[0].get_ylabel() == "loss (nats)"
    metrics = json.loads((tmp_path / "reports/metrics.json").read_text())
    assert metrics["tanh"] == {"clean": 0.2, "stressed": 0.6}
    assert "Learned nothing" not in (tmp_path / "reports/README.md").read_text()
    assert report.claims.query("claim == 2")["mean"].item() == pytest.approx(10)


def test_run_report_rejects_scores_without_metric(write_synthetic_report):
    with pytest.raises(UserError, match=r"no column for report\.metric=ece"):
        write_synthetic_report({"gelu": GELU}, "report.metric=ece")


def test_run_report_lists_conditions_when_sites_differ(write_synthetic_report, captured_figures):
    report = write_synthetic_report({"gelu": GELU, "tanh": TANH}, transform=add_metrics)
    assert re.search(
        r"Spike before the norm +\+10.0 ▲\n *PGD attack on the input −10.0 ▼", report.text
    )
    assert list(report.seeds.columns[-2:]) == ["seed", "accuracy"]
    titles = [axes.get_title(loc="left") for axes in captured_figures["seeds"].axes]
    assert titles == ["clean", "spike", "PGD attack"]


@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_compare_shows_drop_when_clean_gap_is_decided(metric, tmp_path):
    tables = build_tables(a={"clean": 90, "spike": 50}, b={"clean": 57, "spike": 14})
    report = compare(tables, tmp_path, metric=metric)
    clean_gap, drop_gap = {
        "accuracy": ("lower by 33.0 points", 3),
        "loss": ("higher by 0.660 nats", 0.06),
    }[metric]
    assert report.finding.startswith("The result “b” is less robust")
    assert f"is {clean_gap}. Its drop from clean is larger in 1 of 1" in report.finding
    assert report.drops["mean"].item() == pytest.approx(drop_gap)
    assert "drop from clean of “b”" in (tmp_path / "README.md").read_text().partition("![")[0]


def test_drop_table_names_only_pair_with_decided_clean_gap(tmp_path):
    results = []
    for rate, clean_accuracy in (("0.1", 90), ("0.2", 80)):
        accuracies = {"gelu": GELU, "relu": GELU, "tanh": TANH | {"clean": clean_accuracy}}
        table = compute_seed_table(generate_scores_with_means(accuracies))
        results.append(RunResult({"train.lr": rate}, table, None))
    write_comparison_report(tmp_path, GapAnalysis(results, ["train.lr"], "gelu"), {})
    rows = (tmp_path / "tables/drops.md").read_text().splitlines()[2:]
    assert rows == ["| Tanh | 0.2 | −20.0 ▼ | +0.0 ? |"]


def add_seed_noise(scores, scale):
    """Add zero-mean noise to each of six seeds' accuracies, at all levels alike."""
    return scores.assign(accuracy=scores["accuracy"] + scale * (scores["seed"] - 2.5))


def test_compare_shows_drop_when_clean_gap_is_large_but_undecided(tmp_path):
    tables = build_tables(a={"clean": 90, "spike": 50}, b={"clean": 80, "spike": 37})
    report = compare(tables | {"b": add_seed_noise(tables["b"], 6)}, tmp_path)
    assert report.changes.query("measure == 'clean'")["p_holm"].item() > 0.05
    assert "lower by 10.0 points. That gap is undecided, but" in report.finding
    assert report.drops["mean"].item() == pytest.approx(3)


def test_undecided_clean_gap_does_not_change_other_drop_tests(tmp_path):
    tables = build_tables(a=GELU, b=TANH | {"clean": 70}, c=TANH | {"clean": 85})
    tables["c"] = add_seed_noise(tables["c"], 6)
    drops = compare(tables, tmp_path / "all").drops
    expected = compare({name: tables[name] for name in "ab"}, tmp_path / "two").drops
    assert set(drops["result"]) == {"b", "c"}
    actual = drops.query("result == 'b'")["p_holm"].tolist()
    assert actual == pytest.approx(expected["p_holm"].tolist(), rel=1e-6, abs=0)


def test_finding_counts_verdicts_of_all_results(tmp_path):
    report = compare(build_tables(a=GELU, b=GELU | {"spike": 70, "pgd": 30}, c=TANH), tmp_path)
    assert report.finding.startswith(
        "The results “b” and “c” are more robust than “a” in 3 of 4 comparisons under stress, "
        "and less robust in 1."
    )
    rows = (tmp_path / "tables/verdicts.md").read_text().splitlines()[2:]
    assert rows == ["| b | 2 | 0 | 0 |", "| c | 1 | 1 | 0 |"]


@pytest.mark.parametrize(("seed_count", "is_advised"), [(3, True), (10, False)])
def test_finding_recommends_more_seeds_only_if_few(seed_count, is_advised, tmp_path):
    scores = generate_scores_with_means({"a": GELU, "b": GELU}, seed_count)
    tables = {name: rows.drop(columns="activation") for name, rows in scores.groupby("activation")}
    assert ("more seeds would help" in compare(tables, tmp_path).finding) == is_advised


def test_compare_omits_drop_when_clean_gap_is_small_and_undecided(tmp_path):
    report = compare(build_tables(a=GELU, b=TANH), tmp_path)
    assert "drop" not in report.text and not hasattr(report, "drops")


def test_compare_keeps_other_metrics_and_shows_clean_ece(tmp_path):
    report = compare(build_tables(a=GELU, b=TANH), tmp_path)
    assert list(report.seeds.columns[-3:]) == ["accuracy", "loss", "ece"]
    assert re.search(r"Calibration error \(%\)\n +a 90.00 \[.*\] +5.00 \[", report.text)


@pytest.mark.parametrize(("higher_is_better", "expected"), [(True, "more"), (False, "less")])
def test_compare_follows_direction_of_user_column(higher_is_better, expected, tmp_path):
    tables = {
        name: table.assign(iou=table["accuracy"] / 1000).drop(columns="accuracy")
        for name, table in build_tables(a=GELU, b=TANH | {"pgd": 30}).items()
    }
    report = compare(tables, tmp_path, metric="iou", higher_is_better=higher_is_better)
    assert report.finding.startswith(f"The result “b” is {expected} robust than “a” in 2 of 2")
    assert "+0.0100 ▲" in report.text
    assert not re.search("accura|points", (tmp_path / "README.md").read_text().lower())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "iou"}, "direction is unknown; pass higher_is_better"),
        ({"metric": "loss", "higher_is_better": True}, "contradicts the built-in"),
        ({"metric": "iou", "higher_is_better": "no"}, "expected True or False"),
        ({"metric": "f1"}, r"no `f1` column.*'iou'"),
    ],
)
def test_compare_rejects_invalid_metric(options, message, tmp_path):
    tables = {name: table.assign(iou=1.0) for name, table in build_tables(a=GELU, b=TANH).items()}
    with pytest.raises(UserError, match=message):
        compare(tables, tmp_path, **options)


def test_compare_command_reads_metric_of_saved_reports(write_synthetic_report, tmp_path):
    for name, accuracies in {"a": GELU, "b": TANH}.items():
        write_synthetic_report(
            {"gelu": accuracies}, "report.metric=ece", root=tmp_path / name, transform=add_metrics
        )
    paths = [str(tmp_path / name) for name in ("a", "b", "out", "figure.png")]
    arguments = ["compare", *paths[:2], "--out", paths[2], "--figure", paths[3], "--metric"]
    assert "−5.0 ▼" in CliRunner().invoke(app, [*arguments, "ece", "--lower-is-better"]).output
    assert "report.metric=loss" in str(CliRunner().invoke(app, [*arguments, "loss"]).exception)


@pytest.mark.parametrize("loss", [np.inf, np.nan])
@pytest.mark.parametrize("names", ["a", "b", "ab"])
def test_non_finite_loss_leaves_comparison_undecided(loss, names, tmp_path):
    """Without its first seed, `b` would be decidedly more robust."""
    tables = build_tables(a=GELU, b=TANH)
    for name in names:
        table = tables[name]
        table.loc[table.eval("seed == 0 and level > 0 and distortion == 'spike'"), "loss"] = loss
    report = compare(tables, tmp_path, metric="loss")
    assert "every comparison is undecided" in report.finding
    assert "Some scores are infinite" in report.finding


def test_matching_fails_on_accuracy_in_report_on_loss():
    accuracies = {"gelu": GELU, "tanh": TANH | {"clean": 88}}  # a loss gap of only 0.04
    table = compute_seed_table(add_metrics(generate_scores_with_means(accuracies)))
    results = [RunResult({"train.epochs": "3"}, table, None)]
    gaps = GapAnalysis(results, ["train.epochs"], "gelu", is_matched=True, metric=LOSS).gaps
    assert gaps["matching_failed"].tolist() == [True, True]


def test_sweep_heatmap_shows_lower_loss_in_blue(captured_figures, tmp_path):
    table = compute_seed_table(
        add_metrics(generate_scores_with_means({"gelu": GELU, "tanh": TANH}))
    )
    results = [
        RunResult({"model.norm": norm, "model.init": init}, table, create_data_info())
        for norm in ("layer", "none")
        for init in ("he", "xavier")
    ]
    analysis = GapAnalysis(results, list(results[0].settings), "gelu", metric=LOSS)
    write_comparison_report(tmp_path, analysis, {})
    (image,) = captured_figures["gaps"].axes[1].images
    red, _, blue, _ = image.to_rgba(image.get_array())[0, 0]
    assert image.get_array()[0, 0] == pytest.approx(-0.2) and blue > red


def test_compare_figures_name_and_color_results_without_blank_panels(captured_figures, tmp_path):
    names = ["gelu", "mine", "other"]
    compare({name: build_suite_table(index) for index, name in enumerate(names)}, tmp_path)
    panel_counts = {name: len(figure.axes) for name, figure in captured_figures.items()}
    assert panel_counts == {"changes": 9, "levels": 9, "scores": 10}
    assert all(axes.lines for figure in captured_figures.values() for axes in figure.axes)
    colors = {
        name: {text.get_text(): to_hex(text.get_color()) for text in figure.axes[0].texts}
        for name, figure in captured_figures.items()
    }
    assert set(colors["levels"]) == set(names) and len(set(colors["levels"].values())) == 3
    assert colors["changes"]["mine"] == colors["levels"]["mine"]
    dot_colors = {to_hex(line.get_color()) for line in captured_figures["scores"].axes[0].lines}
    assert dot_colors == set(colors["levels"].values())
    pgd_axes = captured_figures["levels"].axes[-1]
    assert "2/255" in [label.get_text() for label in pgd_axes.get_xticklabels()]
    assert "|  |" not in (tmp_path / "tables/answer.md").read_text()


@needs_tex
def test_sweep_tables_have_labels_and_no_constant_column(tmp_path):
    scores = generate_scores_with_means({"gelu": GELU, "xielu.XIELU": TANH, "tanh": GELU})
    table = compute_seed_table(scores)
    results = [RunResult({"train.lr": rate, "train.seeds": "6"}, table, None) for rate in "12"]
    write_comparison_report(tmp_path, GapAnalysis(results, ["train.lr", "train.seeds"], "gelu"), {})
    sources = [path.read_text() for path in tmp_path.glob("tables/*.tex")]
    assert all("XIELU &" in source for source in sources)
    assert not re.search(r"xielu|train\.|Seeds|Site|parbox", "".join(sources))
    assert_latex_compiles(sources, tmp_path)


@pytest.mark.parametrize(
    ("level", "expected"),
    [(2 / 255, "2/255"), (0.0313725, "8/255"), (0.2, "0.2"), (1e-5, "1e-05"), (0, "0")],
)
def test_format_level_uses_fraction_only_for_long_decimals(level, expected):
    assert format_level(level) == expected
