"""Tests of the report on several results, on scores with known means."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

from actstress.reporting.comparison.gaps import GapAnalysis, RunResult
from actstress.reporting.comparison.page import write_comparison_report
from actstress.statistics.seed_tables import compute_seed_table
from tests.synthetic import create_data_info, generate_scores_with_means
from tests.tex import assert_latex_compiles, needs_tex

SPIKE_GAP_BY_EPOCHS = {"12": 6, "3": 9, "30": 0, "60": -2}  # tanh minus gelu

pytestmark = pytest.mark.usefixtures("captured_figures")


def build_result(
    spike_gap, settings, clean_accuracy=90, seed_count=6, activations=("gelu", "tanh")
):
    """Build a result whose gaps are −1 (clean), `spike_gap` (spike) and half of that (noise)."""
    accuracies = {
        "gelu": {"clean": clean_accuracy, "spike": 60, "noise": 50},
        "tanh": {"clean": clean_accuracy - 1, "spike": 60 + spike_gap, "noise": 50 + spike_gap / 2},
    }
    scores = generate_scores_with_means(
        {name: accuracies[name] for name in activations}, seed_count
    )
    return RunResult(settings, compute_seed_table(scores), create_data_info())


def write_sweep_report(results, directory):
    analysis = GapAnalysis(results, list(results[0].settings), "gelu")
    return write_comparison_report(directory, analysis, {})


def build_grid_results(sign=1, widths=("10", "32")):
    return [
        build_result(
            sign * SPIKE_GAP_BY_EPOCHS[epochs], {"train.epochs": epochs, "model.width": width}
        )
        for epochs, width in product(SPIKE_GAP_BY_EPOCHS, widths)
    ]


def get_spike_gap_changes(report, setting):
    """Return the significant changes in the spike gap, by (from, to) values of `setting`."""
    tests = report.dependence.query("setting == @setting and measure == 'spike' and p_holm < 0.05")
    return {(row["from"], row["to"]): round(row["mean"], 6) for _, row in tests.iterrows()}


def test_sweep_report_counts_and_tabulates_verdicts(tmp_path, captured_figures):
    report = write_sweep_report(build_grid_results(), tmp_path)
    assert report.finding == (
        "Tanh is more robust than GELU in 8 of 16 comparisons under stress, and less robust in 4. "
        "The rest are undecided. On clean data, its accuracy is lower by 1.0 points, in 8 of 8 "
        "comparisons. Its drop from clean is smaller in 12 of 16 comparisons, and larger in 2. "
        "With 6 seeds the tests are weak, so more seeds would help."
    )
    summary = (tmp_path / "README.md").read_text().partition("![")[0]
    assert "| 60 | 32 | −1.0 ▼ | −2.0 ▼ | −1.0 ▼ |" in summary
    assert "| 30 | 10 | −1.0 ▼ | +0.0 ? | +0.0 ? |" in summary
    assert get_spike_gap_changes(report, "train.epochs")["3", "60"] == -11
    gaps = pd.read_csv(tmp_path / "gaps.csv")
    expected_header = "train.epochs,model.width,activation,site,measure,mean,ci_low,ci_high"
    assert ",".join(gaps.columns[:8]) == expected_header
    assert gaps.query("measure == 'spike'")["mean"].tolist() == pytest.approx(
        [6, 6, 9, 9, 0, 0, -2, -2]
    )
    spike_axes = captured_figures["gaps"].axes[1]
    assert (spike_axes.get_xlabel(), spike_axes.get_xscale()) == ("epochs", "log")
    actual_points = spike_axes.lines[0].get_xydata().round(6).tolist()
    assert actual_points == [[3, 9], [12, 6], [30, 0], [60, -2]]


def test_finding_states_more_frequent_direction_first(tmp_path):
    finding = write_sweep_report(build_grid_results(-1), tmp_path).finding
    assert finding.startswith(
        "Tanh is less robust than GELU in 8 of 16 comparisons under stress, and more"
    )


def test_dependence_is_unbiased_by_missing_run(tmp_path):
    """Width 32 lacks the large gap at 3 epochs, so its unpaired mean would be lower."""
    results = [
        result for result in build_grid_results() if list(result.settings.values()) != ["3", "32"]
    ]
    tests = write_sweep_report(results, tmp_path).dependence.query("setting == 'model.width'")
    assert tests["mean"].tolist() == pytest.approx([0, 0, 0])


def test_chance_level_networks_are_listed_and_not_ranked(tmp_path):
    results = [
        build_result(5, {"train.lr": "0.1"}),
        build_result(-5, {"train.lr": "9"}, clean_accuracy=61),
    ]
    finding = write_sweep_report(results, tmp_path).finding
    assert "in 2 of 2 comparisons under stress, and less robust in none." in finding
    assert "| 9 | Tanh |" in (tmp_path / "README.md").read_text().partition("Learned nothing")[2]
    assert write_sweep_report(results[1:], tmp_path).finding.startswith(
        "The networks learned nothing"
    )


def test_single_seed_reports_gaps_without_verdict(tmp_path):
    results = [
        build_result(spike_gap, {"train.epochs": epochs}, seed_count=1)
        for epochs, spike_gap in SPIKE_GAP_BY_EPOCHS.items()
    ]
    report = write_sweep_report(results, tmp_path)
    assert report.finding.startswith("One seed allows no test") and "+9.0 ?" in str(report)


def test_single_activation_reports_scores_only(tmp_path, captured_figures):
    results = [
        build_result(spike_gap, {"train.epochs": epochs}, activations=["tanh"])
        for epochs, spike_gap in SPIKE_GAP_BY_EPOCHS.items()
    ]
    assert "scores alone" in write_sweep_report(results, tmp_path).finding
    assert "| 60 | 89.0 | 58.0 | 49.0 |" in (tmp_path / "README.md").read_text()
    assert list(captured_figures) == ["scores"]


def test_non_numeric_settings_are_plotted_as_heatmap(tmp_path, captured_figures):
    results = [
        build_result(spike_gap, {"model.norm": norm, "data.file": file})
        for spike_gap, (norm, file) in enumerate(
            product(["layer", "rms", "none"], ["é.csv", "中.csv"])
        )
    ]
    write_sweep_report(results, tmp_path)
    (image,) = captured_figures["gaps"].axes[1].images
    assert image.get_array().round(6).tolist() == [[None, 2, 4], [1, 3, 5]]
    assert (
        captured_figures["gaps"].axes[1].texts[0].get_text() == "(0.0)"
    )  # undecided, so it has no color


@needs_tex
def test_sweep_latex_tables_compile(tmp_path):
    write_sweep_report(
        build_grid_results(widths=["données_très_longues.csv", "数据.csv"]), tmp_path
    )
    assert_latex_compiles([path.read_text() for path in tmp_path.glob("tables/*.tex")], tmp_path)


def test_finding_selects_activation_with_largest_gap(tmp_path):
    accuracies = {
        "gelu": {"clean": 90, "spike": 60},
        "silu": {"clean": 90, "spike": 61},
        "relu": {"clean": 90, "spike": 52},
    }
    means = compute_seed_table(generate_scores_with_means(accuracies))
    results = [RunResult({"model.width": width}, means, create_data_info()) for width in ("4", "8")]
    assert write_sweep_report(results, tmp_path).finding.startswith(
        "ReLU is less robust than GELU in 2 of 2"
    )


@pytest.mark.parametrize(("name", "family_size"), [("gaps", 8 * 3), ("dependence", 7 * 3)])
def test_holm_family_spans_grid(name, family_size, tmp_path):
    """Three measures for each of 8 runs, or for each of 6 epoch pairs and 1 width pair."""
    results = build_grid_results()
    for index, result in enumerate(results):
        result.seed_table["accuracy"] += np.random.default_rng(index).normal(
            0, 1, len(result.seed_table)
        )
    write_sweep_report(results, tmp_path)
    table = pd.read_csv(tmp_path / f"{name}.csv")
    min_p_row = table.loc[table["p"].idxmin()]
    assert min_p_row["p_holm"] / min_p_row["p"] == pytest.approx(family_size)


@pytest.mark.parametrize(("key", "clean_count"), [("evaluate.fill", 1), ("evaluate.clamp", 2)])
def test_holm_family_is_summary_table_with_each_clean_test_once(key, clean_count, tmp_path):
    """Two runs, two sites and two ranked activations. The third, relu, is at chance level."""
    accuracies = {
        "gelu": {"clean": 90, "spike": 60},
        "tanh": {"clean": 89, "spike": 61},
        "silu": {"clean": 90, "spike": 60},
        "relu": {"clean": 60, "spike": 60},
    }
    means = compute_seed_table(
        pd.concat(generate_scores_with_means(accuracies, site=site) for site in "ab")
    )
    report = write_sweep_report(
        [RunResult({key: value}, means, create_data_info()) for value in "xy"], tmp_path
    )
    shown_count = len(re.findall("[▲▼?]", (tmp_path / "tables/answer.md").read_text()))
    assert shown_count == 2 * (clean_count + 4)
    assert (report.gaps["p_holm"] / report.gaps["p"]).max() == pytest.approx(shown_count)
    assert report.gaps["p_holm"].notna().equals(report.gaps["learned"])


def test_large_noisy_gap_is_undecided(tmp_path):
    results = [build_result(6, {"model.width": width}) for width in ("4", "8")]
    means = results[1].seed_table
    is_stressed_tanh = (means["activation"] == "tanh") & (means["level"] > 0)
    means["accuracy"] += (
        is_stressed_tanh * (means["seed"] - 2.5) * 8
    )  # zero-mean noise over 6 seeds
    assert "+6.0 ? +3.0 ?" in str(write_sweep_report(results, tmp_path))


def test_sweep_report_notes_diverged_run(tmp_path):
    results = [build_result(6, {"train.lr": rate}) for rate in ("0.1", "9")]
    results[1].seed_table["accuracy"] = np.nan
    assert "in 2 of 4 comparisons" in write_sweep_report(results, tmp_path).finding
    assert "**Diverged:**" in (tmp_path / "README.md").read_text()


def test_dependence_tests_swept_site(tmp_path):
    results = [
        build_result(6, {"evaluate.sites": "[a]"}),
        build_result(2, {"evaluate.sites": "[b]"}),
    ]
    results[1].seed_table["site"] = "b"
    assert get_spike_gap_changes(write_sweep_report(results, tmp_path), "evaluate.sites") == {
        ("[a]", "[b]"): -4
    }


def test_heatmap_has_no_empty_cells_with_swept_site(captured_figures, tmp_path):
    results = []
    for norm, site in product(("layer", "none"), ("a", "b")):
        results.append(build_result(6, {"model.norm": norm, "evaluate.sites": f"[{site}]"}))
        results[-1].seed_table["site"] = site
    write_sweep_report(results, tmp_path)
    arrays = [image.get_array() for axes in captured_figures["gaps"].axes for image in axes.images]
    assert [array.count() for array in arrays] == [4, 4, 4]


def test_gaps_figure_uses_dots_when_one_run_converged(captured_figures, tmp_path):
    results = [build_result(6, {"train.lr": rate}) for rate in ("0.1", "9")]
    results[1].seed_table["accuracy"] = np.nan
    write_sweep_report(results, tmp_path)
    labels = [label.get_text() for label in captured_figures["gaps"].axes[0].get_yticklabels()]
    assert labels[0] == "learning rate 0.1, Tanh"  # a dot plot, as a band would have zero width


def test_activation_color_is_same_in_gaps_and_scores_figures(captured_figures, tmp_path):
    means = compute_seed_table(
        generate_scores_with_means(
            {name: {"clean": 90, "spike": 60} for name in ("gelu", "silu", "mish")}
        )
    )
    write_sweep_report(
        [RunResult({"model.width": width}, means, create_data_info()) for width in "48"], tmp_path
    )
    colors = [
        next(
            text.get_color()
            for text in captured_figures[name].axes[0].texts
            if text.get_text() == "Mish"
        )
        for name in ("gaps", "scores")
    ]
    assert colors[0] == colors[1]
