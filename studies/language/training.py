"""Training the language models, and selecting their best and loss-matched checkpoints."""

from collections.abc import Mapping
from itertools import chain, product
from math import inf, isfinite
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from actstress.language.generation import LanguageModel
from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network
from actstress.models.checkpoints import write_checkpoint
from actstress.models.loading import create_blueprint
from actstress.support.files import write_csv_rows
from actstress.support.parallel import Progress, map_parallel
from actstress.training.trainer import TrainedNetwork, Trainer
from studies.language.params import (
    CHECKPOINT_NAMES,
    FIRST_TUNING_SEED,
    MODELS_FILE,
    REQUIRED_ACTIVATIONS,
    SNAPSHOT_COUNT,
    LanguageTrainParams,
)
from studies.language.text import Corpus, PeriodicWindowData, slice_windows

EVALUATION_WINDOW_COUNT = 128  # of the validation text, and of the test text
RATE_COLUMNS = ("activation", "rate", "seed", "validation_loss")
MODEL_COLUMNS = (
    "checkpoint",
    "activation",
    "seed",
    "step",
    "weights",
    "validation_loss",
    "test_loss",
)

CsvRows = list[tuple[object, ...]]


class Snapshot(NamedTuple):
    """A model at one point in its training."""

    validation_loss: float  # infinite once training has diverged
    network: TrainedNetwork


History = list[Snapshot]  # one model's snapshots, in training order


class TrainingContext:
    """The corpus on `device`, with methods that train models and evaluate their snapshots.

    Attributes:
        validation_windows: Tokens [windows, context + 1].
        test_windows: Tokens [windows, context + 1].
    """

    def __init__(self, params: LanguageTrainParams, device: torch.device) -> None:
        self._params = params
        corpus = Corpus()
        info = corpus.create_info(params.context, params.periodic)
        examples_per_epoch = params.steps // SNAPSHOT_COUNT * params.batch_size
        self._examples = PeriodicWindowData(corpus.train, info, examples_per_epoch, device)
        window_size = params.context + 1
        self.validation_windows, self.test_windows = (
            torch.tensor(slice_windows(tokens, window_size, EVALUATION_WINDOW_COUNT)).to(device)
            for tokens in (corpus.validation, corpus.test)
        )

    def create_trainer(self, activation: str, learning_rate: float) -> Trainer:
        info = self._examples.info
        blueprint = Blueprint(activation, self._params.model, info.shape, info.classes)
        return Trainer(blueprint, self._params.create_trainer_params(learning_rate), self._examples)

    def create_progress(self, description: str, model_count: int) -> Progress:
        example_count = model_count * self._params.steps * self._params.batch_size
        return Progress(f"{description} on {self._examples.device}", example_count)

    def train_seeds(self, trainer: Trainer, seeds: range, progress: Progress) -> list[History]:
        """Train one seed chunk, and return the history of each seed."""
        histories: list[History] = [[] for _ in seeds]
        for networks in trainer.train_seeds(seeds, range(1, SNAPSHOT_COUNT + 1), progress):
            for history, network in zip(histories, networks, strict=True):
                validation_loss = self.compute_loss(network, self.validation_windows)
                history.append(Snapshot(validation_loss, network))
        return histories

    def compute_loss(self, network: TrainedNetwork, windows: Tensor) -> float:
        """Return the mean loss on `windows` from token index 2 on, or infinity if it diverged."""
        module: Any = build_network(create_blueprint(network.metadata), network.weights)
        module.to(windows.device).eval()
        loss = LanguageModel(module.create_decoder).compute_losses(windows, 2).mean().item()
        return loss if isfinite(loss) and not network.metadata.diverged else inf


def select_best_snapshot(history: History) -> Snapshot:
    """Return the snapshot with the lowest validation loss, or the last if training diverged."""
    if not isfinite(history[-1].validation_loss):
        return history[-1]
    return min(history, key=lambda snapshot: snapshot.validation_loss)


def select_matched_snapshots(histories: Mapping[str, History]) -> dict[str, Snapshot]:
    """Select a snapshot for each activation, so that their validation losses are about equal.

    The target is the higher of the best losses of `REQUIRED_ACTIVATIONS`. Each activation gets the
    snapshot nearest to it, among those up to its best. If that activation diverged, or the target
    is infinite, it gets `select_best_snapshot`.
    """
    selected = {name: select_best_snapshot(history) for name, history in histories.items()}
    target_loss = max(selected[name].validation_loss for name in REQUIRED_ACTIVATIONS)
    for name, history in histories.items():
        best_loss = selected[name].validation_loss
        if isfinite(target_loss) and isfinite(best_loss):
            best_index = [snapshot.validation_loss for snapshot in history].index(best_loss)
            selected[name] = min(
                history[: best_index + 1],
                key=lambda snapshot: abs(snapshot.validation_loss - target_loss),
            )
    return selected


def tune_learning_rates(
    params: LanguageTrainParams, seed_count: int, output_path: Path, device: torch.device
) -> None:
    """Write a CSV of the best validation loss per activation, learning rate and tuning seed."""
    context = TrainingContext(params, device)
    tuning_seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + seed_count)
    trainers = {
        (activation, rate): context.create_trainer(activation, rate)
        for activation, rate in product(params.activations, params.rates)
    }
    jobs = [
        (activation, rate, seed_chunk)
        for (activation, rate), trainer in trainers.items()
        for seed_chunk in trainer.split_seeds(tuning_seeds)
    ]
    progress = context.create_progress("tune learning rates", len(trainers) * seed_count)

    def run_job(job: tuple[str, float, range]) -> CsvRows:
        activation, rate, seed_chunk = job
        histories = context.train_seeds(trainers[activation, rate], seed_chunk, progress)
        return [
            (activation, rate, seed, f"{select_best_snapshot(history).validation_loss:.6g}")
            for seed, history in zip(seed_chunk, histories, strict=True)
        ]

    is_serial = any(trainer.is_serial for trainer in trainers.values())
    rows_by_job = map_parallel(jobs, run_job, device, progress, is_serial)
    write_csv_rows(output_path, RATE_COLUMNS, chain.from_iterable(rows_by_job))


def train_language_models(
    params: LanguageTrainParams,
    learning_rates: Mapping[str, float],
    seeds: range,
    output_directory: Path,
    device: torch.device,
) -> None:
    """Train each activation in `learning_rates` at its rate, once for each seed.

    Writes `CHECKPOINT/ACTIVATION/seed-N.safetensors` in `output_directory`, and a row for each of
    those files in `MODELS_FILE`.
    """
    context = TrainingContext(params, device)
    trainers = {name: context.create_trainer(name, rate) for name, rate in learning_rates.items()}
    progress = context.create_progress("train language models", len(trainers) * len(seeds))

    def train_seed_chunk(seed_chunk: range) -> CsvRows:
        histories = [  # [activations][seeds]
            context.train_seeds(trainer, seed_chunk, progress) for trainer in trainers.values()
        ]
        rows: CsvRows = []
        for seed_histories in zip(*histories, strict=True):
            rows += save_checkpoints(dict(zip(trainers, seed_histories, strict=True)))
        return rows

    def save_checkpoints(histories: dict[str, History]) -> CsvRows:
        """Save one seed's checkpoints, from its history with each activation."""
        best = {name: select_best_snapshot(history) for name, history in histories.items()}
        matched = select_matched_snapshots(histories)
        rows: CsvRows = []
        for checkpoint, snapshots in zip(CHECKPOINT_NAMES, (best, matched), strict=True):
            for activation, (validation_loss, network) in snapshots.items():
                directory = output_directory / checkpoint / activation
                directory.mkdir(parents=True, exist_ok=True)
                write_checkpoint(directory, network.metadata, network.weights)
                seed = network.metadata.seed
                step = len(network.curve) * params.steps // SNAPSHOT_COUNT
                weight_count = sum(weight.size for weight in network.weights.values())
                test_loss = context.compute_loss(network, context.test_windows)
                losses = f"{validation_loss:.6g}", f"{test_loss:.6g}"
                rows.append((checkpoint, activation, seed, step, weight_count, *losses))
        return rows

    is_serial = any(trainer.is_serial for trainer in trainers.values())
    # Matching needs a seed's activations in one job, so all trainers use the finest split.
    seed_chunks = max((trainer.split_seeds(seeds) for trainer in trainers.values()), key=len)
    rows_by_chunk = map_parallel(seed_chunks, train_seed_chunk, device, progress, is_serial)
    write_csv_rows(
        output_directory / MODELS_FILE, MODEL_COLUMNS, chain.from_iterable(rows_by_chunk)
    )
