"""Tuning each activation's hyperparameters, and matching activations by their clean score.

Each seed selects its own values on held-out training data, so the paired differences include the
variance of the selection. With matching, the networks that were trained without the held-out data
are scored on the test set. Without it, tuning retrains with the selected values on the whole
training set.

A signed score is the task's metric times its direction, so that higher is always better.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from actstress.config.grid import EPOCHS_KEY, Grid, format_settings
from actstress.config.run_config import RunConfig
from actstress.distortions.params import DistortionParams
from actstress.reporting.comparison.gaps import RunResult
from actstress.statistics.metric import ReportMetric
from actstress.statistics.seed_tables import SEED_KEYS, list_metric_columns
from actstress.statistics.summary import CONDITION_COLUMNS
from actstress.statistics.task import get_task
from actstress.support.seeding import create_rng

# The epoch counts at which matching measures the held-out score: 1, 2, 3, 4, 6, 8, 12, ...
SNAPSHOT_EPOCHS = sorted(factor * 2**power for power in range(14) for factor in (1, 3))
CLEAN_ONLY_DISTORTIONS = {"deletion": DistortionParams(function="deletion", levels=(0,))}

ResultsByName = dict[str, RunResult]  # by run name; failed runs are omitted


class Selection(NamedTuple):
    """The candidate and the snapshots that are selected for one activation."""

    candidate_index: int  # an index into the `curves` of `select_hyperparameters`
    signed_score: float  # on held-out data; NaN if every candidate diverged
    snapshot_weights: dict[int, float]  # by epoch count; empty if there is no match


class SeedSelection(NamedTuple):
    """One seed's `Selection` for one activation, with the candidate resolved to its run."""

    activation: str
    seed: int
    run: RunConfig
    metric: ReportMetric
    score: float
    snapshot_weights: dict[int, float]


class WeightedRun(NamedTuple):
    """A run of one activation that is scored on the test set."""

    run: RunConfig
    seed_weights: dict[int, float]  # interpolation weights of the seeds that selected the run


def run_tuned_sweep(
    grid: Grid, collect_results: Callable[[Sequence[RunConfig]], ResultsByName]
) -> tuple[list[RunResult], pd.DataFrame]:
    """Select hyperparameters on held-out data, then score the selected runs on the test set.

    The candidates of a grid point are the runs that differ only in their tuned values.

    Args:
        grid: The runs, with the options for tuning and matching.
        collect_results: Trains and scores runs. It is called for the trials, then the test runs.

    Returns:
        A result for each grid point, and a table of the selected values with a row for each grid
        point, activation and seed. A grid point is omitted if one of its test runs failed.
    """
    trials_by_run = {run.name: _list_trials(run, grid.is_matched) for run in grid.runs}
    trial_results = collect_results(
        [trial for trials in trials_by_run.values() for trial in trials]
    )
    candidates_by_point: dict[str, list[RunConfig]] = {}
    for run in grid.runs:
        if all(trial.name in trial_results for trial in trials_by_run[run.name]):
            point_name = format_settings(grid.get_swept_settings(run))
            candidates_by_point.setdefault(point_name, []).append(run)
    choices_by_point = [
        _select_by_seed(candidates, trial_results, grid.is_matched)
        for candidates in candidates_by_point.values()
    ]
    test_runs_by_point = [_list_test_runs(choices, grid.is_matched) for choices in choices_by_point]

    test_results = collect_results(
        [test_run.run for test_runs in test_runs_by_point for test_run in test_runs]
    )
    point_results = []
    choice_rows = []
    for choices, test_runs in zip(choices_by_point, test_runs_by_point, strict=True):
        if all(test_run.run.name in test_results for test_run in test_runs):
            choice_rows += [_build_choice_row(choice, grid) for choice in choices]
            if test_runs:
                point_results.append(_combine_test_runs(choices, test_runs, test_results, grid))
    return point_results, pd.DataFrame(choice_rows)


def select_hyperparameters(
    curves: Sequence[pd.DataFrame], is_matched: bool, chance_threshold: float = -np.inf
) -> dict[str, Selection]:
    """Select, for each activation, the candidate with the best final held-out score.

    Args:
        curves: Each candidate's signed held-out scores, [epochs, activations], NaN if diverged.
            Of tied candidates, the first is selected.
        is_matched: Whether to stop each activation at the worst of the selected final scores.
        chance_threshold: A signed score. An activation at or below it sets no target, and has
            no match.
    """
    activations = curves[0].columns
    # [candidates, activations]
    final_scores = np.array([curve.to_numpy()[-1] for curve in curves])
    best_indices = np.nan_to_num(final_scores, nan=-np.inf, neginf=-np.inf).argmax(axis=0)
    scores = final_scores[best_indices, np.arange(len(activations))]
    target_score = scores[scores > chance_threshold].min(initial=np.inf)
    selections = {}
    for activation, best_index, score in zip(activations, best_indices, scores, strict=True):
        curve = curves[best_index][activation]
        weights = {curve.index[-1]: 1.0}
        if is_matched and not score > chance_threshold:  # also true if `score` is NaN
            weights = {}
        elif is_matched and score > target_score:
            score = target_score
            weights = find_interpolation_weights(curve.dropna(), target_score)
        selections[activation] = Selection(best_index, score, weights)
    return selections


def interpolate_scores(
    weighted_means: Iterable[tuple[float | pd.Series, pd.DataFrame]],
    columns: Sequence[str] = ("value",),
) -> pd.DataFrame:
    """Return the weighted sum of seed means by condition and seed. It is NaN if any term is NaN.

    Args:
        weighted_means: Pairs of a weight and a table of seed means. A weight is a scalar, or a
            Series with a value for each row.
        columns: The columns to interpolate.
    """
    terms = pd.concat(
        means.assign(**means[list(columns)].mul(weight, axis=0)) for weight, means in weighted_means
    )
    grouped = terms.groupby(SEED_KEYS, sort=False)[list(columns)]
    return grouped.sum().where(grouped.count().eq(grouped.size(), axis=0)).reset_index()


def find_interpolation_weights(curve: pd.Series, target: float) -> dict[int, float]:
    """Weight the snapshots on either side of where `curve` first reaches `target`.

    Args:
        curve: Signed scores, indexed by epoch count.
        target: A signed score that `curve` reaches.

    Returns:
        Linear interpolation weights by epoch count. Empty if `curve` starts above `target`.
    """
    upper_index = int(np.argmax(curve >= target))
    upper_score = curve.iloc[upper_index]
    if upper_score == target:
        return {curve.index[upper_index]: 1.0}
    if upper_index == 0:
        return {}
    lower_score = curve.iloc[upper_index - 1]
    upper_weight = (target - lower_score) / (upper_score - lower_score)
    return {curve.index[upper_index - 1]: 1 - upper_weight, curve.index[upper_index]: upper_weight}


def _list_trials(run: RunConfig, is_matched: bool) -> list[RunConfig]:
    """List the trials of `run`'s clean score on held-out data. The last has `train.epochs`."""
    params = run.params
    # One clean pass is cheap, so a trial uses every held-out example.
    evaluate_updates = {"sites": params.evaluate.sites[:1], "layer": -1, "examples": None}
    section_updates = {
        "data": params.data.model_copy(update={"held_out": True}),
        "distortions": CLEAN_ONLY_DISTORTIONS,
        "evaluate": params.evaluate.model_copy(update=evaluate_updates),
        "report": params.report.model_copy(update={"metric": "auto"}),
    }
    epoch_counts = [
        epochs for epochs in SNAPSHOT_EPOCHS if is_matched and epochs < params.train.epochs
    ]
    epoch_counts.append(params.train.epochs)
    return [_derive_run(run, epochs, "held out", section_updates) for epochs in epoch_counts]


def _derive_run(
    run: RunConfig, epoch_count: int, name_suffix: str, section_updates: dict[str, Any]
) -> RunConfig:
    """Copy `run`, with `section_updates` in its params and with `train.epochs = epoch_count`."""
    params = run.params.model_copy(update=section_updates)
    train = params.train.model_copy(update={"epochs": int(epoch_count)})
    settings = {**run.settings, EPOCHS_KEY: str(epoch_count)}
    name = f"{format_settings(settings)} ({name_suffix})"
    return RunConfig(name, params.model_copy(update={"train": train}), settings)


def _select_by_seed(
    candidates: Sequence[RunConfig], trial_results: ResultsByName, is_matched: bool
) -> list[SeedSelection]:
    """Apply `select_hyperparameters` to each seed's curves. Sort by activation, then by seed."""
    candidates = sorted(candidates, key=lambda run: run.name)
    trials_by_candidate = [_list_trials(run, is_matched) for run in candidates]
    data_info = trial_results[trials_by_candidate[0][-1].name].data_info
    assert data_info is not None
    task = get_task(data_info)
    direction = task.metric.direction
    curves_by_candidate = [
        _build_seed_curves(trials, trial_results, task.metric) for trials in trials_by_candidate
    ]
    chance_threshold = direction * task.chance_threshold
    choices = []
    for seed, seed_curves in enumerate(zip(*curves_by_candidate, strict=True)):
        # A small held-out set gives ties, which must not depend on the order of the tuned values.
        permutation = create_rng(seed, "tuning ties").permutation(len(candidates))
        shuffled_curves = [seed_curves[index] for index in permutation]
        selections = select_hyperparameters(shuffled_curves, is_matched, chance_threshold)
        for activation, (shuffled_index, signed_score, weights) in selections.items():
            run = candidates[permutation[shuffled_index]]
            score = direction * signed_score
            choices.append(SeedSelection(activation, seed, run, task.metric, score, weights))
    activations = candidates[0].params.activation_names
    return sorted(choices, key=lambda choice: activations.index(choice.activation))


def _build_seed_curves(
    trials: Sequence[RunConfig], trial_results: ResultsByName, metric: ReportMetric
) -> list[pd.DataFrame]:
    """Tabulate each seed's signed held-out scores, as [epochs, activations]."""
    activations = pd.Index(trials[0].params.activation_names)
    epoch_counts = pd.Index([trial.params.train.epochs for trial in trials])
    snapshots = [
        trial_results[trial.name].seed_table.pivot(
            index="seed", columns="activation", values=metric.name
        )
        for trial in trials
    ]
    scores = metric.direction * np.stack([snapshot[activations] for snapshot in snapshots], axis=1)
    return [pd.DataFrame(seed_scores, epoch_counts, activations) for seed_scores in scores]


def _list_test_runs(choices: Sequence[SeedSelection], is_matched: bool) -> list[WeightedRun]:
    """List a run for each activation, candidate and snapshot that at least one seed selected."""
    candidates = {choice.run.name: choice.run for choice in choices}
    weights_by_snapshot: dict[tuple[str, str, int], dict[int, float]] = {}
    for choice in choices:
        for epoch_count, weight in choice.snapshot_weights.items():
            snapshot = choice.activation, choice.run.name, epoch_count
            weights_by_snapshot.setdefault(snapshot, {})[choice.seed] = weight
    test_runs = []
    for (activation, run_name, epoch_count), seed_weights in weights_by_snapshot.items():
        params = candidates[run_name].params
        section_updates: dict[str, Any] = {"activations": (activation,)}
        if is_matched:
            section_updates["data"] = params.data.model_copy(update={"held_out": True})
            section_updates["distortions"] = _add_clean_level(params.distortions)
        else:  # a run's seeds start at 0, so only trailing seeds can be skipped
            seed_count = max(seed_weights) + 1
            section_updates["train"] = params.train.model_copy(update={"seeds": seed_count})
        run = _derive_run(candidates[run_name], epoch_count, activation, section_updates)
        test_runs.append(WeightedRun(replace(run, keep_test_set=is_matched), seed_weights))
    return test_runs


def _add_clean_level(distortions: dict[str, DistortionParams]) -> dict[str, DistortionParams]:
    """Add level 0 if no distortion has it, since the clean test score verifies a match."""
    if any(0 in distortion.levels for distortion in distortions.values()):
        return distortions
    name, distortion = next(iter(distortions.items()))
    return distortions | {name: distortion.model_copy(update={"levels": (0.0, *distortion.levels)})}


def _combine_test_runs(
    choices: Sequence[SeedSelection],
    test_runs: Sequence[WeightedRun],
    test_results: ResultsByName,
    grid: Grid,
) -> RunResult:
    """Build a grid point's result, in which each seed has the scores of the runs that it selected.

    A seed with no match has no rows. A diverged seed has NaN rows, which leave its comparisons
    undecided, unless its activation has no rows at all.
    """
    weighted_means = []
    for run, seed_weights in test_runs:
        run_means = test_results[run.name].seed_table
        run_means = run_means[run_means["seed"].isin(seed_weights)]
        weighted_means.append((run_means["seed"].map(seed_weights), run_means))
    means = interpolate_scores(weighted_means, list_metric_columns(run_means))
    conditions = means[CONDITION_COLUMNS].drop_duplicates()
    diverged_rows = [
        conditions[conditions["activation"] == choice.activation].assign(seed=choice.seed)
        for choice in choices
        if np.isnan(choice.score) and not choice.snapshot_weights
    ]
    means = pd.concat([means, *diverged_rows])
    activation_indices = {
        name: index for index, name in enumerate(choices[0].run.params.activation_names)
    }
    row_order = np.lexsort((means["seed"], means["activation"].map(activation_indices)))
    means = means.iloc[row_order].reset_index(drop=True)
    data_info = test_results[test_runs[0].run.name].data_info
    return RunResult(grid.get_swept_settings(choices[0].run), means, data_info)


def _build_choice_row(choice: SeedSelection, grid: Grid) -> dict[str, Any]:
    """Return a row of `seed_choices.csv`. The last two values are NaN for a seed with no match."""
    epochs_trained = sum(
        epoch_count * weight for epoch_count, weight in choice.snapshot_weights.items()
    )
    return {
        **grid.get_swept_settings(choice.run),
        "activation": choice.activation,
        "seed": choice.seed,
        **{key: choice.run.settings[key] for key in grid.tuned_keys},
        "epochs_trained": epochs_trained or np.nan,
        f"held_out_{choice.metric.name}": choice.score if epochs_trained else np.nan,
    }
