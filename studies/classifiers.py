"""Training and scoring the arms' runs, at full size and as smoke runs."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from actstress.config.run_config import RunConfig
from actstress.data.dataset import Dataset
from actstress.data.fetch import load_dataset
from actstress.data.idx import IDX_CHECKSUMS
from actstress.data.params import DataParams
from actstress.experiments.executor import ScoredRun, execute_runs
from actstress.experiments.preflight import run_preflight
from actstress.kernels import first_layer
from actstress.reporting.markup import write_csv
from actstress.statistics.estimates import compute_group_means
from actstress.statistics.scores import read_scores
from actstress.statistics.summary import CONDITION_COLUMNS
from actstress.support.devices import CPU
from actstress.support.paths import CURVES_FILE
from actstress.training.optimizer import OPTIMIZERS
from actstress.training.params import TrainParams
from studies.fingerprints import Fingerprint, compute_finite_means
from studies.measures import (
    estimate_robustness,
    score_rewrites,
    write_shape_measures,
    write_unit_measures,
)
from studies.params import (
    ESTIMATES_FILE,
    REWRITES_FILE,
    SEEDS_FILE,
    SHAPES_FILE,
    UNITS_FILE,
    StudyRunParams,
    get_run_directory_name,
)
from studies.records import SCORE_DIRECTORY, Plan, StagePlans, record_scores

SMOKE_TRAIN_OVERRIDES = {"seeds": 3, "epochs": 2}
SMOKE_TRAIN_SIZE = 1000  # examples
SMOKE_TEST_SIZE = 200  # examples
OPTIMIZER_STEP_COUNT = 300


def run_group(plans: dict[str, Plan[StudyRunParams]], device: torch.device) -> None:
    """Train and score runs of one training group, and save each run as soon as it is scored.

    Args:
        plans: The plan of each run, keyed by its score directory relative to `SCORE_DIRECTORY`.
        device: The device on which to train and score.
    """
    group = [RunConfig(name, plan.settings) for name, plan in plans.items()]
    with TemporaryDirectory(prefix="actstress-") as work_directory:
        # A trial and its test run have different test sets, but share their checkpoints.
        for keep_test_set in sorted({plan.settings.keep_test_set for plan in plans.values()}):
            runs = [run for run in group if plans[run.name].settings.keep_test_set == keep_test_set]
            data = load_dataset(runs[0].params.data, keep_test_set=keep_test_set)
            for scored_run in execute_runs(runs, data, device, Path(work_directory)):
                name = scored_run.run.name
                with record_scores(SCORE_DIRECTORY / name, plans[name]) as staging_directory:
                    save_scores(scored_run, staging_directory)


def save_scores(scored_run: ScoredRun, output_directory: Path) -> None:
    """Write a run's per-seed scores, and a file for each measurement that its params enable."""
    params = scored_run.run.params
    assert isinstance(params, StudyRunParams)
    checkpoints = scored_run.checkpoints
    scores = read_scores(scored_run.score_directory, params.distortions)
    write_csv(output_directory / SEEDS_FILE, _average_over_draws(scores), 10)
    if params.units:
        layer_index = params.evaluate.get_layer_index(params.model.depth)
        write_unit_measures(checkpoints, layer_index, output_directory / UNITS_FILE)
    if params.shapes:
        write_shape_measures(params, output_directory / SHAPES_FILE)
    if params.estimates:
        write_csv(output_directory / ESTIMATES_FILE, estimate_robustness(checkpoints, params), 6)
    if params.rewrites:
        write_csv(output_directory / REWRITES_FILE, score_rewrites(checkpoints, params), 6)


def plan_group(group: Sequence[RunConfig]) -> StagePlans:
    """Execute the smoke runs of a training group, and return the plan of each full-size run."""
    data = load_smoke_data(group[0].params.data.held_out)
    smoke_runs = [_create_smoke_run(run) for run in group]
    for smoke_run in smoke_runs:
        run_preflight(smoke_run.params, data)
    unique_smoke_runs = list({smoke_run.name: smoke_run for smoke_run in smoke_runs}.values())
    fingerprints = dict(_iter_fingerprints(unique_smoke_runs, data))
    plans = {}
    for run, smoke_run in zip(group, smoke_runs, strict=True):
        optimizer_fingerprint = {"optimiser": probe_optimizer(smoke_run.params.train)}
        plans[get_run_directory_name(run)] = Plan(
            settings=run.params,
            data=get_data_checksum(run.params.data),
            fingerprint=optimizer_fingerprint | fingerprints[smoke_run.name],
        )
    return plans


def get_data_checksum(params: DataParams) -> str:
    """Join the first 8 digits of the checksums that the dataset's four files must have to load."""
    return "-".join(checksum[:8] for checksum in IDX_CHECKSUMS[params.name].values())


@cache
def load_smoke_data(held_out: bool = False) -> Dataset:
    """Load the first examples of MNIST, which also replace Fashion-MNIST: it may be absent."""
    mnist = _load_mnist(held_out)
    sizes = {"train_examples": SMOKE_TRAIN_SIZE, "test_examples": SMOKE_TEST_SIZE}
    return Dataset(
        mnist.info.model_copy(update=sizes),
        mnist.x_train[:SMOKE_TRAIN_SIZE],
        mnist.y_train[:SMOKE_TRAIN_SIZE],
        mnist.x_test[:SMOKE_TEST_SIZE],
        mnist.y_test[:SMOKE_TEST_SIZE],
    )


@cache
def probe_optimizer(params: TrainParams) -> list[float]:
    """Return three weights after `OPTIMIZER_STEP_COUNT` steps on synthetic gradients.

    A smoke run takes too few steps to reveal a change in β₂ or the weight decay.
    """
    weights = torch.nn.Parameter(torch.ones(3))
    optimizer = OPTIMIZERS[params.optimizer](torch.nn.ParameterList([weights]), params)
    for step in range(1, OPTIMIZER_STEP_COUNT + 1):
        gradient = torch.tensor([3 / step, step / 100, -1e-7])
        optimizer.step(weights @ gradient, params.lr)
    return [round(weight, 6) for weight in weights.tolist()]


def compute_fingerprint(
    checkpoint_directory: Path, score_directory: Path, activations: Sequence[str]
) -> Fingerprint:
    """Compute a smoke run's fingerprint from its training curves and its score files."""
    fingerprint: Fingerprint = {}
    for activation in activations:
        curves = pd.read_csv(checkpoint_directory / activation / CURVES_FILE)
        fingerprint[f"training {activation}"] = compute_finite_means(curves, "loss")

    scores = pd.read_csv(score_directory / SEEDS_FILE)
    # Without the logarithm, the loss after one flipped exponent bit would dominate the mean.
    scores["log loss"] = np.log(scores["loss"])
    for (distortion, site), rows in scores.groupby(["distortion", "site"], sort=False):
        fingerprint[f"{distortion} at {site}"] = compute_finite_means(rows, "log loss")
    fingerprint["accuracy"] = _compute_mean_fractions(scores, "accuracy")

    if (score_directory / UNITS_FILE).exists():
        unit_measures = pd.read_csv(score_directory / UNITS_FILE)
        for measure, rows in unit_measures.groupby("measure", sort=False):
            fingerprint[str(measure)] = _compute_mean_fractions(rows, "value")
    if (score_directory / SHAPES_FILE).exists():
        shapes = pd.read_csv(score_directory / SHAPES_FILE)
        fingerprint["likeness"] = compute_finite_means(shapes, "likeness", group_by="measure")
    for file_name, column in {ESTIMATES_FILE: "agreement", REWRITES_FILE: "accuracy"}.items():
        if (score_directory / file_name).exists():
            table = pd.read_csv(score_directory / file_name)
            fingerprint[file_name] = _compute_mean_fractions(table, column)
    return fingerprint


def _average_over_draws(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `accuracy` and `loss` for each condition and seed."""
    keys = [*CONDITION_COLUMNS, "seed"]
    means = compute_group_means(scores, keys, "accuracy").rename(columns={"value": "accuracy"})
    losses = compute_group_means(scores, keys, "loss")["value"]
    return means.assign(loss=losses.map("{:.6g}".format))


def _compute_mean_fractions(table: pd.DataFrame, percent_column: str) -> list[float]:
    """Return each seed's mean of `percent_column`, divided by 100."""
    return compute_finite_means(table.assign(fraction=table[percent_column] / 100), "fraction")


@cache
def _load_mnist(held_out: bool) -> Dataset:
    return load_dataset(DataParams(held_out=held_out))


def _create_smoke_run(run: RunConfig) -> RunConfig:
    """Reduce `run` to a few steps at its full batch size, too few for rounding errors to grow.

    The smoke run is named by its params, so identical smoke runs have the same name.
    """
    params = run.params
    train_size = _load_mnist(params.data.held_out).info.train_examples
    overrides = SMOKE_TRAIN_OVERRIDES | {"batch_size": params.train.get_batch_size(train_size)}
    smoke_params = params.model_copy(update={"train": params.train.model_copy(update=overrides)})
    return RunConfig(smoke_params.model_dump_json(), smoke_params)


def _iter_fingerprints(
    smoke_runs: Sequence[RunConfig], data: Dataset
) -> Iterator[tuple[str, Fingerprint]]:
    """Execute the smoke runs of one training group, and yield each name and fingerprint."""
    # Full-size runs train with the sparse kernel, which a workload this small would not select.
    with (
        TemporaryDirectory(prefix="actstress-") as work_directory,
        patch.object(first_layer, "MIN_SPARSE_WORKLOAD", 0),
    ):
        for scored_run in execute_runs(smoke_runs, data, CPU, Path(work_directory)):
            run, checkpoints, score_directory = scored_run
            save_scores(scored_run, score_directory)
            yield (
                run.name,
                compute_fingerprint(
                    checkpoints.directory, score_directory, run.params.activation_names
                ),
            )
