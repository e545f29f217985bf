"""Training and scoring one training group. `run`, `sweep` and the studies share this code."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from actstress.config.run_config import RunConfig
from actstress.data.dataset import Dataset
from actstress.experiments.checkpoint_set import CheckpointSet
from actstress.experiments.scoring import evaluate_distortion
from actstress.models.checkpoints import get_checkpoint_path
from actstress.training.examples import create_training_data
from actstress.training.params import TrainParams
from actstress.training.trainer import train_runs


class ScoredRun(NamedTuple):
    """A run whose checkpoints and scores are on disk."""

    run: RunConfig
    checkpoints: CheckpointSet
    score_directory: Path  # contains a CSV file for each distortion


def execute_runs(
    group: Sequence[RunConfig], data: Dataset, device: torch.device, directory: Path
) -> Iterator[ScoredRun]:
    """Train a training group's networks once, then score and yield each of its runs in order.

    Args:
        group: Runs that share their trained networks.
        data: The dataset of those runs.
        device: The device for training and scoring.
        directory: Receives checkpoints and scores. Checkpoints that it already contains are reused.
    """
    model = group[0].params.model
    examples = create_training_data(data.validation or data, device)
    for activation, train_by_directory in _find_missing_checkpoints(group, directory).items():
        train_runs(activation, model, train_by_directory, examples)
    for run_index, run in enumerate(group):
        params = run.params
        checkpoint_directory = _get_checkpoint_directory(directory, params.train)
        checkpoints = CheckpointSet(
            checkpoint_directory, params.activation_names, model, params.train, data, device
        )
        score_directory = directory / f"scores-{run_index}"
        for name, distortion_params in params.distortions.items():
            score_path = score_directory / f"{name}.csv"
            has_ece = params.report.needs_ece
            evaluate_distortion(
                checkpoints, params.evaluate, name, distortion_params, score_path, has_ece
            )
        yield ScoredRun(run, checkpoints, score_directory)


def _get_checkpoint_directory(group_directory: Path, train: TrainParams) -> Path:
    """Within a training group, only `train.epochs` changes the checkpoint of a seed."""
    return group_directory / f"epochs-{train.epochs}"


def _find_missing_checkpoints(
    group: Sequence[RunConfig], group_directory: Path
) -> dict[str, dict[Path, TrainParams]]:
    """Map each activation to its incomplete checkpoint directories and their training params.

    If runs share a directory, the params are those with the largest `train.seeds`.
    """
    missing: dict[str, dict[Path, TrainParams]] = {}
    for run in sorted(group, key=lambda run: run.params.train.seeds):
        train = run.params.train
        for activation in run.params.activation_names:
            directory = _get_checkpoint_directory(group_directory, train) / activation
            # The directory is written atomically, so the last seed implies all earlier seeds.
            if not get_checkpoint_path(directory, train.seeds - 1).exists():
                missing.setdefault(activation, {})[directory] = train
    return missing
