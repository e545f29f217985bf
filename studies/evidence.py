"""Reading the committed scores as per-seed tables, and running paired tests on them."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from actstress.config.grid import EPOCHS_KEY, Grid, format_settings
from actstress.config.run_config import RunConfig
from actstress.data.fetch import load_dataset
from actstress.data.info import AnyInfo
from actstress.data.params import DataParams
from actstress.experiments.tuning import ResultsByName, run_tuned_sweep
from actstress.language.loops.scores import LoopScores
from actstress.reporting.comparison.gaps import RunResult
from actstress.statistics.metric import ACCURACY
from actstress.statistics.paired_tests import compute_paired_differences, run_paired_test
from actstress.statistics.scores import (
    compute_robustness_scores,
    drop_duplicate_clean_rows,
    read_seed_means,
)
from actstress.statistics.seed_tables import read_seed_table, select_metric
from actstress.support.schema import ConfigModel
from studies.params import SEEDS_FILE, Arm, StudiesParams, get_run_directory_name
from studies.records import SCORE_DIRECTORY, check_recorded_settings

KEY_COLUMNS = ["arm", "epochs", "site", "measure"]  # together, they identify one test
MASK_NAMES = ["deletion", "spike", "noise"]
PRE_NORM = "pre_norm"
POST_ACTIVATION = "post_activation"
LR_KEY = "train.lr"


class Evidence:
    """A reader of the scores under `root`, which rejects any that do not match `params`."""

    def __init__(self, params: StudiesParams, root: Path) -> None:
        self.params = params
        self._root = root
        self._arms = params.arms_by_name
        self._tuning_results_by_arm: dict[str, tuple[list[RunResult], pd.DataFrame]] = {}

    def compute_scores(self, *arms: str) -> pd.DataFrame:
        """Return the measures of `arms`: a `value` per `KEY_COLUMNS`, `activation` and `seed`."""
        return compute_measures(self.read_level_scores(*arms))

    def compute_candidate_scores(self, arm: str) -> pd.DataFrame:
        """Like `compute_scores`, at each candidate rate of a tuned `arm`, in the column `lr`."""
        return compute_measures(self._read_test_runs(arm))

    def read_level_scores(self, *arms: str) -> pd.DataFrame:
        """Return each seed's accuracy at each level as `value`, by `arm` and `epochs`.

        With `tune` or `match`, a seed has the scores of the rate and snapshots that it selected.
        """
        return pd.concat([self._read_arm(arm) for arm in arms], ignore_index=True)

    def read_seed_choices(self, *arms: str) -> pd.DataFrame:
        """Return the `lr` and `epochs_trained` that each seed of tuned or matched `arms` chose."""
        choices = pd.concat(self._run_tuning(arm)[1].assign(arm=arm) for arm in arms)
        choices = choices.rename(columns={EPOCHS_KEY: "epochs", LR_KEY: "lr"})
        return choices.astype({"epochs": int, "lr": float}).reset_index(drop=True)

    def read_run_tables(self, file_name: str, *arms: str) -> pd.DataFrame:
        """Concatenate the CSV `file_name` of each run of `arms`, with its settings as columns."""
        tables = [
            pd.read_csv(self._get_run_directory(run) / file_name).assign(**run.settings)
            for arm in arms
            for run in self._arms[arm].list_runs(arm)
        ]
        return pd.concat(tables, ignore_index=True)

    def read_pretrained_scores(self) -> dict[str, LoopScores]:
        """Read the scores of each pretrained language model, keyed by its label."""
        scores = {}
        for label, settings in self.params.pretrained.settings_by_label.items():
            directory = self.get_score_directory(f"pretrained/{label}", settings, "make language")
            scores[label] = LoopScores.from_directory(directory)
        return scores

    def get_language_directory(self) -> Path:
        """Return the score directory of the language models that the study trains."""
        return self.get_score_directory("language", self.params.language, "make language")

    def get_score_directory(
        self, name: str, settings: ConfigModel, command: str = "make studies"
    ) -> Path:
        """Return the directory `name` under `SCORE_DIRECTORY`.

        Raises:
            UserError: If it was not scored with `settings`. The message suggests `command`.
        """
        directory = self._root / SCORE_DIRECTORY / name
        check_recorded_settings(directory, settings, command)
        return directory

    def _get_run_directory(self, run: RunConfig) -> Path:
        return self.get_score_directory(get_run_directory_name(run), run.params)

    def _read_arm(self, arm_name: str) -> pd.DataFrame:
        arm = self._arms[arm_name]
        if not (arm.tune or arm.match):
            return self._read_test_runs(arm_name).drop(columns="lr")
        return pd.concat(
            select_metric(result.seed_table, ACCURACY).assign(
                epochs=int(result.settings[EPOCHS_KEY]), arm=arm_name
            )
            for result in self._run_tuning(arm_name)[0]
        )

    def _read_test_runs(self, arm_name: str) -> pd.DataFrame:
        """Read the scores by level of the arm's runs on the test set, by `lr` and `epochs`."""
        return pd.concat(
            read_seed_means(self._get_run_directory(run) / SEEDS_FILE)
            .drop(columns="loss")
            .assign(lr=run.settings["lr"], epochs=run.settings["epochs"], arm=arm_name)
            for run in self._arms[arm_name].list_runs(arm_name)
            if not run.settings["held_out"]
        )

    def _run_tuning(self, arm_name: str) -> tuple[list[RunResult], pd.DataFrame]:
        """Run a sweep's `run_tuned_sweep` on the arm, with committed scores as its results."""
        if arm_name in self._tuning_results_by_arm:
            return self._tuning_results_by_arm[arm_name]
        arm = self._arms[arm_name]
        seed_tables = {}
        for run in arm.list_runs(arm_name):
            table = read_seed_table(self._get_run_directory(run) / SEEDS_FILE)
            if run.settings["held_out"]:  # a sweep's trial has one row per network
                table = table.drop_duplicates(["activation", "seed"])
            key = run.settings["lr"], run.settings["epochs"], run.settings["held_out"]
            seed_tables[key] = table

        def collect_results(runs: Sequence[RunConfig]) -> ResultsByName:
            results = {}
            for run in runs:
                params = run.params
                is_trial = params.data.held_out and not run.keep_test_set
                table = seed_tables[params.train.lr, params.train.epochs, is_trial]
                table = filter_rows(table, activation=list(params.activation_names))
                results[run.name] = RunResult({}, table, _load_data_info(params.data))
            return results

        self._tuning_results_by_arm[arm_name] = run_tuned_sweep(_create_grid(arm), collect_results)
        return self._tuning_results_by_arm[arm_name]


def compute_measures(level_scores: pd.DataFrame) -> pd.DataFrame:
    """Convert scores by level to robustness scores, with each network's clean score once."""
    measures = compute_robustness_scores(level_scores)
    network_keys = measures.columns.difference(["activation", "site", "measure", "value"])
    return drop_duplicate_clean_rows(measures, list(network_keys))


def filter_rows(table: pd.DataFrame, **filters: Any) -> pd.DataFrame:
    """Return the rows of `table` that match `filters`: a value or a list of values per column.

    Raises:
        AssertionError: If a requested value occurs in none of the matching rows.
    """
    values_by_column = {
        column: value if isinstance(value, list) else [value] for column, value in filters.items()
    }
    for column, values in values_by_column.items():
        table = table[table[column].isin(values)]
    for column, values in values_by_column.items():
        if set(values) != set(table[column]):
            raise AssertionError(
                f"rows that match {filters} have {column} values {set(table[column])}, "
                f"expected {set(values)}"
            )
    return table


def compute_gap(
    scores: pd.DataFrame, activation: str = "tanh", baseline: str = "gelu"
) -> pd.DataFrame:
    """Subtract the scores of `baseline` from those of `activation`, paired by seed."""
    return compute_paired_differences(
        filter_rows(scores, activation=activation),
        filter_rows(scores, activation=baseline),
        KEY_COLUMNS,
    )


def subtract_scores(
    scores: pd.DataFrame, baseline_scores: pd.DataFrame, *ignored_keys: str
) -> pd.DataFrame:
    """Subtract `baseline_scores`, paired by seed and by all `KEY_COLUMNS` but `ignored_keys`."""
    keys = [key for key in KEY_COLUMNS if key not in ignored_keys]
    return compute_paired_differences(scores, baseline_scores, keys)


def run_paired_tests(
    differences: pd.DataFrame, *extra_keys: str, null: float | str = 0
) -> pd.DataFrame:
    """Run a paired test for each combination of `extra_keys` and `KEY_COLUMNS`, as one Holm family.

    Args:
        differences: A `value` per seed, as `compute_gap` returns.
        extra_keys: Further columns that distinguish the tests.
        null: The mean under the null hypothesis, or the name of the column that holds it.
    """
    return run_paired_test(differences, [*extra_keys, *KEY_COLUMNS], unit="seed", null=null)


def _create_grid(arm: Arm) -> Grid:
    """Create the grid of a sweep over the arm's epoch counts that tunes its learning rate."""
    runs = []
    for epoch_count, lr in product(arm.epoch_counts, arm.tune or [arm.train.lr]):
        settings = {EPOCHS_KEY: str(epoch_count), LR_KEY: str(lr)}
        train = arm.train.model_copy(update={"epochs": epoch_count, "lr": lr})
        params = arm.model_copy(update={"train": train})
        runs.append(RunConfig(format_settings(settings), params, settings))
    return Grid(runs, [LR_KEY], arm.match)


@cache
def _load_data_info(params: DataParams) -> AnyInfo:
    return load_dataset(params).info
