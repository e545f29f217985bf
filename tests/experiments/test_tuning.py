"""Tuning and matching, on synthetic scores with known answers and with trained networks."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from actstress.config.grid import parse_grid
from actstress.config.overrides import load_params
from actstress.data.dataset import Dataset
from actstress.experiments import executor
from actstress.experiments.run import run_pipeline
from actstress.experiments.sweep import run_sweep
from actstress.experiments.tuning import run_tuned_sweep
from actstress.reporting.comparison.choices import summarize_choices
from actstress.reporting.comparison.gaps import GapAnalysis, RunResult
from actstress.reporting.comparison.headers import build_tuning_header
from actstress.reporting.comparison.page import write_comparison_report
from actstress.statistics.metric import ACCURACY
from actstress.statistics.summary import CONDITION_COLUMNS
from actstress.support.errors import UserError
from tests.synthetic import create_data_info

TUNED_RATES = ["train.lr=0.001,0.01,0.1"]
SEED_COUNT = 6
# Held-out accuracy at epoch 0, by activation and learning rate: a scalar, or a value per seed.
INITIAL_ACCURACIES = {
    "tanh": {0.001: 70, 0.01: 75, 0.1: 72},
    "gelu": {0.001: 80, 0.01: 81, 0.1: 82},
}
DATA_INFO = create_data_info()


def build_result(run, compute_scores):
    """`compute_scores(activation, run)` returns clean and, optionally, spike scores by seed."""
    rows = [
        (activation, "spike", "pre_norm", level, seed, float(value))
        for activation in run.params.activation_names
        for level, values in zip((0, 0.5), compute_scores(activation, run), strict=False)
        for seed, value in enumerate(np.resize(values, run.params.train.seeds))
    ]
    means = pd.DataFrame(rows, columns=[*CONDITION_COLUMNS, "seed", "accuracy"])
    return RunResult(dict(run.settings), means, DATA_INFO)


def is_trial(run):
    return run.params.data.held_out and not run.keep_test_set


class Simulation:
    """A tuned sweep on synthetic scores. Each epoch adds a point of held-out accuracy.

    The clean test score is highest at the lowest learning rate. The spike score is approximately
    the epoch count.

    Args:
        overrides, tune, match: As for `parse_grid`.
        initial_accuracies: As in `INITIAL_ACCURACIES`. Its keys are the activations.
        clean_offsets: By activation, a scalar or a value per seed to add to the clean test score.
        failing_name: The runs whose names contain this text fail.
    """

    def __init__(
        self,
        *overrides,
        tune=(),
        match=False,
        initial_accuracies=INITIAL_ACCURACIES,
        clean_offsets=None,
        failing_name=None,
    ):
        self.initial_accuracies = initial_accuracies
        self.activations = list(initial_accuracies)
        self.clean_offsets = clean_offsets or {}
        self.failing_name = failing_name
        defaults = [f"activations=[{', '.join(self.activations)}]", f"train.seeds={SEED_COUNT}"]
        self.grid = parse_grid(None, [*defaults, *overrides], tune, match)
        self.results, self.seed_choices = run_tuned_sweep(self.grid, self.collect_results)
        self.choices = summarize_choices(self.seed_choices, self.grid, ACCURACY)

    def collect_results(self, runs):
        self.last_runs = runs
        if self.failing_name:
            runs = [run for run in runs if self.failing_name not in run.name]
        return {run.name: build_result(run, self.compute_scores) for run in runs}

    def compute_scores(self, activation, run):
        learning_rate = run.params.train.lr
        epoch_count = run.params.train.epochs
        if is_trial(run):
            return [np.add(self.initial_accuracies[activation][learning_rate], epoch_count)]
        noise = np.linspace(-0.01, 0.01, SEED_COUNT) * self.activations.index(activation)
        clean_scores = 90 - learning_rate + np.add(self.clean_offsets.get(activation, 0), noise)
        return clean_scores, epoch_count + noise

    def get_scores(self, activation, level):
        """Return the rounded scores of the first grid point, by seed."""
        rows = self.results[0].seed_table.query("activation == @activation and level == @level")
        return dict(zip(rows["seed"], rows["accuracy"].round(1), strict=True))

    def write_report(self, directory, baseline="gelu"):
        setting_keys = list(self.results[0].settings)
        subject = self.activations[0]
        gap_analysis = GapAnalysis(
            self.results, setting_keys, baseline, subject, self.grid.is_matched
        )
        header = build_tuning_header(gap_analysis, self.seed_choices, self.grid)
        return write_comparison_report(directory, gap_analysis, {}, header)


def test_tuning_selects_best_value_on_held_out_data():
    simulation = Simulation(tune=TUNED_RATES)
    assert simulation.choices[
        ["activation", "train.lr", "at_edge", "share"]
    ].to_numpy().tolist() == [
        ["tanh", "0.01", False, 1],
        ["gelu", "0.1", True, 1],
    ]
    clean_rows = simulation.results[0].seed_table.query("level == 0")
    clean_means = clean_rows.groupby("activation")["accuracy"].mean()
    assert clean_means.to_dict() == pytest.approx({"tanh": 89.99, "gelu": 89.9})


def test_report_states_data_and_tuned_values_and_has_no_constant_choice(captured_figures, tmp_path):
    simulation = Simulation(tune=TUNED_RATES)
    simulation.write_report(tmp_path)
    opening, _, sections = (tmp_path / "README.md").read_text("utf-8").partition("##")
    info = simulation.results[0].data_info
    assert f"{info.test_examples:,} test examples of {info.name}" in opening
    assert "For the learning rate, tuning tried 0.001, 0.01 and 0.1." in opening
    assert "“Share of seeds” is 100%" in sections
    assert "Share of seeds" not in (tmp_path / "tables/choices.md").read_text("utf-8")


def test_tuning_selects_per_seed_and_skips_unused_seeds():
    """The rate 0.1 has the highest mean accuracy, but only because of two seeds."""
    initial_accuracies = {"tanh": {0.001: 70, 0.01: 75, 0.1: [99, 74, 99, 74, 74, 74]}}
    simulation = Simulation(tune=TUNED_RATES, initial_accuracies=initial_accuracies)
    assert list(simulation.get_scores("tanh", 0).values()) == [89.9, 90, 89.9, 90, 90, 90]
    assert simulation.choices.iloc[0].to_dict() == {
        "train.epochs": "12",
        "activation": "tanh",
        "train.lr": "0.01",
        "at_edge": False,
        "epochs_trained": 12,
        "held_out_accuracy": 12 + (2 * 99 + 4 * 75) / 6,
        "share": 4 / 6,
    }
    seed_counts = {run.params.train.lr: run.params.train.seeds for run in simulation.last_runs}
    assert seed_counts == {0.1: 3, 0.01: 6}
    assert not any(run.params.data.held_out for run in simulation.last_runs)


def test_tuning_breaks_ties_by_seed_alone():
    initial_accuracies = dict.fromkeys(("tanh", "gelu"), dict.fromkeys((0.001, 0.01, 0.1), 75))

    def select_rates(tune):
        simulation = Simulation("train.seeds=30", tune=tune, initial_accuracies=initial_accuracies)
        return simulation.seed_choices["train.lr"].tolist()

    selected_rates = select_rates(TUNED_RATES)
    assert selected_rates == select_rates(["train.lr=0.1,0.001,0.01"])
    assert selected_rates[:30] == selected_rates[30:]  # the seeds of tanh, then those of gelu
    assert set(selected_rates) == {"0.001", "0.01", "0.1"}


def test_tuning_has_nominal_false_verdict_rate_under_true_null():
    """The two rates are equally accurate and 5 points apart under stress, for both activations.

    Selecting one rate for all seeds would give the activations different rates, and therefore a
    significant gap, in half of the comparisons.
    """
    rng = np.random.default_rng(0)
    comparison_count = 150
    seed_count = 10

    def compute_scores(activation, run):
        clean_scores = rng.binomial(100, 0.85, seed_count)  # with ties, as on a small held-out set
        spike_scores = rng.normal(60 + 5 * (run.params.train.lr == 0.01), 1, seed_count)
        return [clean_scores] if is_trial(run) else [clean_scores, spike_scores]

    overrides = ["activations=[tanh, gelu]", f"train.seeds={seed_count}"]
    overrides.append(f"train.epochs=range(1,{comparison_count + 1})")  # independent repetitions
    results, _ = run_tuned_sweep(
        parse_grid(None, overrides, ["train.lr=0.01,0.03"]),
        lambda runs: {run.name: build_result(run, compute_scores) for run in runs},
    )
    gap_analysis = GapAnalysis(results, ["train.epochs"], "gelu", "tanh")
    spike_tests = gap_analysis.subject_gaps.query("measure == 'spike'")
    assert len(spike_tests) == comparison_count
    assert (spike_tests["p"] < 0.05).sum() <= binom.ppf(0.999, comparison_count, 0.05)


def test_matching_interpolates_along_selected_run():
    """After 12 epochs tanh has 87, which gelu has after 5: between its snapshots at 4 and 6."""
    simulation = Simulation("train.epochs=12,20", tune=TUNED_RATES, match=True)
    assert simulation.choices["epochs_trained"].tolist() == pytest.approx([12, 5, 20, 13])
    assert simulation.choices["held_out_accuracy"].tolist() == pytest.approx([87, 87, 95, 95])
    assert set(simulation.get_scores("tanh", 0.5).values()) == {12}
    assert set(simulation.get_scores("gelu", 0.5).values()) == {5}


def test_matching_targets_least_accurate_activation_per_seed():
    initial_accuracies = {"tanh": {0.01: [75, 84, 78, 81, 75, 75]}, "gelu": {0.01: 81}}
    simulation = Simulation("train.lr=0.01", match=True, initial_accuracies=initial_accuracies)
    assert list(simulation.get_scores("tanh", 0.5).values()) == [12, 9, 12, 12, 12, 12]
    assert list(simulation.get_scores("gelu", 0.5).values()) == [6, 12, 9, 12, 6, 6]


def test_matching_omits_activation_above_target_at_first_snapshot():
    simulation = Simulation("train.epochs=3", "train.lr=0.01", match=True)
    assert set(simulation.results[0].seed_table["activation"]) == {"tanh"}
    assert simulation.choices["epochs_trained"].isna().tolist() == [False, True]


@pytest.mark.parametrize(("accuracy", "diverged_count"), [(95, 0), (40, 0), (np.nan, 1)])
def test_matching_omits_unmatched_seed_and_counts_diverged_seed(
    accuracy, diverged_count, captured_figures, tmp_path
):
    initial_accuracies = {"tanh": {0.01: 75}, "gelu": {0.01: [81, accuracy, 81, 81, 81, 81]}}
    simulation = Simulation("train.lr=0.01", match=True, initial_accuracies=initial_accuracies)
    report = simulation.write_report(tmp_path)
    assert report.against[["seeds", "diverged"]].to_numpy().tolist() == [[5, diverged_count]] * 2
    assert report.choices["epochs_trained"].tolist() == [12, 6]
    assert ("more robust" in report.finding) == (diverged_count == 0)
    assert report.finding.endswith("Seeds that could not be matched are left out.")
    assert "| GELU | 5 of 6 |" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize("accuracy", [np.nan, 40])
def test_matching_takes_no_target_from_diverged_or_chance_level_networks(accuracy):
    initial_accuracies = INITIAL_ACCURACIES | {"relu": {0.01: accuracy}}
    simulation = Simulation("train.lr=0.01", match=True, initial_accuracies=initial_accuracies)
    epochs_trained = simulation.choices["epochs_trained"].tolist()
    assert epochs_trained == pytest.approx([12, 6, np.nan], nan_ok=True)


def test_tuning_skips_value_only_for_seeds_that_diverged():
    initial_accuracies = {"gelu": {0.001: np.nan, 0.01: 70, 0.1: [80, np.nan, 80, 80, 80, 80]}}
    simulation = Simulation(tune=TUNED_RATES, initial_accuracies=initial_accuracies)
    assert simulation.seed_choices["train.lr"].tolist() == [
        "0.1",
        "0.01",
        "0.1",
        "0.1",
        "0.1",
        "0.1",
    ]


def test_tuning_skips_value_that_failed():
    simulation = Simulation(tune=TUNED_RATES, failing_name="train.lr=0.1, train.epochs=12 (held")
    assert simulation.choices["train.lr"].tolist() == ["0.01", "0.01"]


def test_tuning_drops_point_whose_selected_run_failed():
    simulation = Simulation(
        "train.epochs=3,12", tune=TUNED_RATES, failing_name="=3, train.lr=0.1 (gelu"
    )
    assert [result.settings for result in simulation.results] == [{"train.epochs": "12"}]


@pytest.mark.parametrize(
    ("offset", "has_failed"),
    [(1.5, True), (-1.5, True), (0.9, False), ([9, -5, 9, -5, 9, -5], False)],
)
def test_matching_fails_only_if_clean_gap_is_decided_and_over_one_point(
    offset, has_failed, captured_figures, tmp_path
):
    simulation = Simulation("train.lr=0.01", match=True, clean_offsets={"gelu": offset})
    report = simulation.write_report(tmp_path)
    page = (tmp_path / "README.md").read_text()
    assert report.finding.startswith("Matching failed" if has_failed else "Tanh is more robust")
    assert page.splitlines()[0].endswith("with a failed match") == has_failed
    assert ("| no verdict |" in page) == has_failed
    assert ("gaps" in captured_figures) != has_failed
    assert ("figures/gaps.png" in page) != has_failed
    for table in (report.against, report.gaps):
        assert table["matching_failed"].tolist() == [has_failed] * 2
        assert table["p"].isna().tolist() == table["p_holm"].isna().tolist() == [False, has_failed]


def test_failed_match_removes_only_affected_pairs_from_all_tables(captured_figures, tmp_path):
    initial_accuracies = INITIAL_ACCURACIES | {"relu": {0.01: 78}}
    overrides = "train.lr=0.01", "train.epochs=12,16"
    simulation = Simulation(
        *overrides, match=True, initial_accuracies=initial_accuracies, clean_offsets={"relu": 3}
    )
    report = simulation.write_report(tmp_path)
    assert report.finding.startswith(
        "Tanh is more robust than GELU in 2 of 2 comparisons under stress, and less robust in "
        "none. Matching failed for 2 of 4 pairs"
    )
    assert (tmp_path / "tables/gaps.md").read_text().count("(no verdict)") == 2
    assert set(report.dependence["activation"]) == {"tanh"}


def test_matching_raises_when_no_network_learns(small_overrides, tmp_path):
    with pytest.raises(UserError, match="nothing can be matched"):
        run_sweep(parse_grid(None, [*small_overrides, "train.lr=1e-9"], match=True), tmp_path)


@pytest.mark.parametrize(("baseline", "expected_names"), [("gelu", ["tanh"]), ("relu", [])])
def test_report_gives_one_verdict_per_activation_pair(
    baseline, expected_names, captured_figures, tmp_path
):
    initial_accuracies = {"relu": {0.01: 76}} | INITIAL_ACCURACIES
    simulation = Simulation("train.lr=0.01", match=True, initial_accuracies=initial_accuracies)
    report = simulation.write_report(tmp_path, baseline)
    table = "".join(path.read_text() for path in tmp_path.glob("tables/gaps.md"))
    assert [name for name in ("relu", "tanh", "gelu") if name in table.lower()] == expected_names
    gaps = report.gaps.query("activation != 'tanh' and measure == 'spike'")
    against = report.against.query("activation == 'gelu' and measure == 'spike'")
    assert gaps["p_holm"].item() == against["p_holm"].item()


def test_report_compares_other_activations_when_first_has_no_result(captured_figures, tmp_path):
    initial_accuracies = {"relu": {0.01: 40}} | INITIAL_ACCURACIES
    simulation = Simulation("train.lr=0.01", match=True, initial_accuracies=initial_accuracies)
    report = simulation.write_report(tmp_path)
    assert report.finding.startswith("ReLU has no result that can be compared. Tanh is more robust")
    assert "Not matched" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("overrides", "tune", "message"),
    [
        (["train.schedule=cosine"], [], "must be constant"),
        (["data.held_out=true"], [], "must be false"),
        (["activations=[relu,gelu],[tanh,gelu]"], [], "start each list"),
        ([], ["evaluate.masks=1,2"], "cannot be tuned"),
        ([], ["train.epochs=1,2"], "cannot be tuned"),
        ([], ["train.lr=0.1"], "several values"),
        (["train.lr=0.5"], TUNED_RATES, "given twice"),
    ],
)
def test_parse_grid_rejects_invalid_tuning_options(overrides, tune, message):
    with pytest.raises(UserError, match=message):
        parse_grid(None, overrides, tune, match=True)


def test_tuned_result_equals_untuned_run_at_selected_value(
    small_overrides, captured_figures, tmp_path
):
    overrides = [*small_overrides, "activations=[tanh, gelu, relu]", "train={seeds: 3, epochs: 8}"]
    report = run_sweep(parse_grid(None, overrides, ["train.lr=1e-6,0.01"]), tmp_path / "tuned")
    assert report.choices["train.lr"].tolist() == [0.01] * 3
    untuned_params = load_params(None, [*overrides, "train.lr=0.01"])
    untuned_report = run_pipeline(untuned_params, tmp_path / "untuned")
    keys = ["activation", "level", "seed"]
    actual = report.seeds.set_index(keys)["accuracy"].sort_index()
    expected = untuned_report.seeds.set_index(keys)["accuracy"].sort_index()
    pd.testing.assert_series_equal(actual, expected)

    scores = report.scores.set_index(["activation", "measure"])["mean"]
    subject_gaps = report.against.set_index(["activation", "measure"])
    assert subject_gaps["mean"]["relu", "spike"] == pytest.approx(
        scores["tanh", "spike"] - scores["relu", "spike"]
    )
    assert subject_gaps["p_holm"].min() == pytest.approx(min(4 * subject_gaps["p"].min(), 1))
    assert set(report.gaps["baseline"]) == {"gelu"}
    assert "Tanh's accuracy minus the other's" in str(report)
    assert "At the edge" in (tmp_path / "tuned/reports/README.md").read_text()
    assert captured_figures["paths"].axes[0].get_xlabel() == "clean accuracy (%)"


def test_matching_trains_once_and_scores_same_networks_after_interruption(
    small_overrides,
    training_calls,
    mnist_arrays,
    plugin_path,
    captured_figures,
    tmp_path,
    monkeypatch,
):
    """The test set is two copies of the held-out set, so their clean scores must be equal."""
    validation = Dataset.from_arrays("small", mnist_arrays).split_held_out()
    test_set = {"x_test": validation.x_test.reshape(-1, 28, 28), "y_test": validation.y_test}
    doubled_test_set = {name: np.concat([array, array]) for name, array in test_set.items()}
    np.savez("doubled.npz", **mnist_arrays | doubled_test_set)
    overrides = [
        *small_overrides,
        "data.file=doubled.npz",
        "train={seeds: 3, epochs: 8}",
        "activations=[custom.code.ScaledTanh, gelu]",
        "distortions.spike.levels=[0.5]",
    ]
    grid = parse_grid(None, overrides, ["train.lr=0.003,0.004"], match=True)
    evaluate_distortion = executor.evaluate_distortion

    def interrupt_on_test_set(checkpoints, *arguments):
        if checkpoints.data.validation:
            raise KeyboardInterrupt
        evaluate_distortion(checkpoints, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(executor, "evaluate_distortion", interrupt_on_test_set)
        run_sweep(grid, tmp_path / "out")
    report = run_sweep(grid, tmp_path / "out")
    assert len(training_calls) == 2 * 2
    assert not list(tmp_path.rglob("seed-*"))
    actual = report.seeds.query("level == 0")["accuracy"].tolist()
    assert actual == pytest.approx(report.seed_choices["held_out_accuracy"].tolist())
    assert (report.seed_choices["epochs_trained"] < 8).any()


def test_matching_failure_does_not_depend_on_table_size():
    clean_gaps = np.array([1, 5, 2, 4, 6, 0.5])  # p is 0.02, and over 0.05 after Holm's correction
    distortions = ["spike", "noise", "deletion"]
    rows = [
        (activation, distortion, "pre_norm", level, seed, 80 + gap_factor * (gap - 3 * level))
        for activation, gap_factor in (("tanh", 1), ("gelu", 0))
        for distortion in distortions
        for level in (0, 1)
        for seed, gap in enumerate(clean_gaps)
    ]
    means = pd.DataFrame(rows, columns=[*CONDITION_COLUMNS, "seed", "accuracy"])
    result = RunResult({"train.epochs": "3"}, means, None)
    gaps = GapAnalysis([result], ["train.epochs"], "gelu", is_matched=True).gaps
    assert gaps.query("measure == 'clean'")["sign"].item() == 0
    assert gaps["matching_failed"].all()
