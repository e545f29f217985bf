"""The training loop for every network and device, and the checkpoints that it writes."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from itertools import pairwise
from math import log, prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actstress.activations import canonicalize_activation
from actstress.data.dataset import Dataset
from actstress.models.blueprint import Blueprint
from actstress.models.build import construct_network
from actstress.models.checkpoints import CheckpointMetadata, Weights, write_checkpoint
from actstress.models.inspection import NetworkProfile, check_site_exists, inspect_network
from actstress.models.params import ModelParams
from actstress.support.devices import get_gpu_properties, synchronize_device
from actstress.support.errors import UserError
from actstress.support.files import write_atomically, write_csv_rows
from actstress.support.parallel import Progress, map_parallel, split_seeds
from actstress.support.paths import CURVES_FILE
from actstress.support.seeding import seed_torch
from actstress.training.adversarial import check_input_gradient
from actstress.training.backends import EAGER_BACKEND, run_steps, select_backend
from actstress.training.examples import TrainingData, create_training_data, iter_batch_orders
from actstress.training.noise import list_training_noise
from actstress.training.params import TrainParams, compute_batch_sizes

# Limits on a seed chunk.
MAX_CHUNK_FLOATS = {"cpu": 2**26, "cuda": 2**31}
MAX_GPU_MEMORY_FRACTION = 0.4
MAX_CPU_LAYER_FLOATS = 2**16  # one layer's outputs, so that a step stays in the CPU cache
MAX_CPU_INPUT_FLOATS = 2**21  # the augmented or adversarial inputs of one step, for the same reason
MAX_CUDA_STREAM_COUNT = 32

MAX_BATCH_VALUE_COUNT = {"cpu": 100_000_000, "cuda": 500_000_000}  # layer outputs for one batch
# On the CPU, a single seed is faster unstacked if it is deeper, as torch.nn's norm is fused, or if
# it is wider, as torch's matrix product is multithreaded.
MAX_SINGLE_SEED_STACKED_DEPTH = 3
MAX_SINGLE_SEED_STACKED_WIDTH = 256
# A seed has diverged if its final loss exceeds this multiple of its initial or chance-level loss,
# whichever is higher.
DIVERGED_LOSS_FACTOR = 10


class TrainedNetwork(NamedTuple):
    """A snapshot of one seed's training.

    Attributes:
        metadata: The metadata for its checkpoint.
        weights: Its `state_dict`.
        curve: The mean training loss of each epoch so far.
    """

    metadata: CheckpointMetadata
    weights: Weights
    curve: list[float]


class Trainer:
    """Trains the seeds of one network, with the fastest backend that passes its check.

    Attributes:
        is_serial: Whether seeds must train one at a time, because the network or a plug-in
            distortion may draw from torch's global generator.
        backend: The selected `TrainingBackend`.
    """

    def __init__(
        self, blueprint: Blueprint, params: TrainParams, training_data: TrainingData
    ) -> None:
        self._blueprint = blueprint
        self._params = params
        self._training_data = training_data
        self._profile = inspect_training(blueprint, params, training_data)
        example_count = training_data.examples_per_epoch
        self._batch_size = _get_effective_batch_size(params, training_data)
        ends_with_single_example = example_count % self._batch_size == 1
        should_merge_last = ends_with_single_example and (
            blueprint.model.norm == "batch" or _fails_on_single_example(blueprint, training_data)
        )
        self._batch_sizes = compute_batch_sizes(example_count, self._batch_size, should_merge_last)
        if blueprint.external_names and training_data.device.type == "cuda":
            _check_gpu_forward(blueprint, training_data)
        has_plugin_noise = any(noise.distortion.is_plugin for noise in list_training_noise(params))
        self.is_serial = self._profile.uses_global_rng or has_plugin_noise
        is_large = (
            blueprint.model.depth > MAX_SINGLE_SEED_STACKED_DEPTH
            or blueprint.model.widths[0] > MAX_SINGLE_SEED_STACKED_WIDTH
        )
        is_faster_unstacked = (
            params.seeds == 1
            and not params.adversarial.epsilon  # its signs would amplify the change in rounding
            and training_data.device.type == "cpu"
            and is_large
        )
        can_stack = self._profile.is_stackable and not is_faster_unstacked
        self.backend = EAGER_BACKEND
        if not self.is_serial:
            self.backend = select_backend(blueprint, params, training_data, can_stack)

    def split_seeds(self, seeds: range) -> list[range]:
        """Split `seeds` into seed chunks that fit the device's memory and the backend."""
        profile = self._profile
        device = self._training_data.device
        input_size = prod(self._blueprint.inputs)
        transforms_inputs = bool(self._params.adversarial.epsilon or self._params.augment)
        input_copy_count = 6 if transforms_inputs else 2
        floats_per_example = 8 * profile.total_output_size + input_copy_count * input_size
        floats_per_seed = (  # a rough estimate
            5 * profile.parameter_count  # weights, with Adam's state
            + self._batch_size * floats_per_example  # values, with their gradients
            + 4 * self._training_data.examples_per_epoch  # batch orders
        )
        max_floats = MAX_CHUNK_FLOATS[device.type]
        if device.type == "cuda":
            max_bytes = MAX_GPU_MEMORY_FRACTION * get_gpu_properties(device).memory_bytes
            max_floats = min(max_floats, int(max_bytes / 4))
        max_chunk_size = max_floats // floats_per_seed
        if self.backend.first_layer is None:
            uses_streams = self.backend.uses_cuda_graphs
            max_chunk_size = min(max_chunk_size, MAX_CUDA_STREAM_COUNT) if uses_streams else 1
        elif device.type == "cpu":
            layer_floats_per_seed = profile.max_layer_size * self._batch_size
            max_chunk_size = min(max_chunk_size, MAX_CPU_LAYER_FLOATS // layer_floats_per_seed)
            if transforms_inputs:
                input_floats_per_seed = input_size * self._batch_size
                max_chunk_size = min(max_chunk_size, MAX_CPU_INPUT_FLOATS // input_floats_per_seed)
        return split_seeds(seeds, max_chunk_size, device)

    def train_seeds(
        self, seeds: range, snapshot_epochs: Collection[int], progress: Progress
    ) -> Iterator[list[TrainedNetwork]]:
        """Train one seed chunk, and yield its networks after each of `snapshot_epochs`.

        Epochs count from 1. `progress` advances by one for each seed and example.
        """
        training_data = self._training_data
        device = training_data.device
        steps = self.backend.create_steps(
            self._blueprint, self._params, training_data, seeds, len(self._batch_sizes)
        )
        epoch_losses: list[np.ndarray] = []  # [epochs, seeds]
        initial_losses: list[float] = []  # [seeds], on the first batch

        def read_loss_sums() -> np.ndarray:
            synchronize_device(device)
            return torch.cat([step.loss_sum for step in steps]).cpu().numpy()

        with seed_torch(seeds[0], "training", device) if self.is_serial else nullcontext():
            orders = iter_batch_orders(training_data, seeds, max(snapshot_epochs))
            for epoch, order in enumerate(orders, 1):
                for step in steps:
                    step.loss_sum.zero_()
                synchronize_device(device)
                for rows in order.split(self._batch_sizes, 1):
                    run_steps(steps, rows)
                    progress.advance(rows.numel())
                    if not initial_losses:
                        initial_losses = (read_loss_sums() / rows.shape[1]).tolist()
                epoch_losses.append(read_loss_sums() / training_data.examples_per_epoch)
                progress.set_postfix(f"loss {epoch_losses[-1].mean():.4g}")
                if epoch in snapshot_epochs:
                    seed_weights = [
                        weights for step in steps for weights in step.learner.copy_weights()
                    ]
                    curves = np.transpose(epoch_losses).tolist()
                    yield list(
                        map(self._create_snapshot, seeds, seed_weights, curves, initial_losses)
                    )

    def _create_snapshot(
        self, seed: int, weights: Weights, curve: list[float], initial_loss: float
    ) -> TrainedNetwork:
        max_loss = DIVERGED_LOSS_FACTOR * max(log(self._blueprint.classes), initial_loss)
        is_finite = all(np.isfinite(weights[name]).all() for name in self._profile.parameter_names)
        settings = self._params.get_seed_settings(self._training_data.examples_per_epoch)
        metadata = CheckpointMetadata(
            activation=self._blueprint.activation_name,
            seed=seed,
            model=self._blueprint.model,
            train=settings | {"epochs": len(curve)},
            data=self._training_data.info,
            sites=self._profile.sites,
            diverged=not (is_finite and curve[-1] <= max_loss),  # a NaN loss fails the comparison
        )
        return TrainedNetwork(metadata, weights, curve)


def inspect_training(
    blueprint: Blueprint, params: TrainParams, training_data: TrainingData
) -> NetworkProfile:
    """Profile the network, and raise `UserError` if it cannot be trained with `params`."""
    batch_size = _get_effective_batch_size(params, training_data)
    if blueprint.model.norm == "batch" and batch_size < 2:
        raise UserError("model.norm=batch needs a train.batch_size of 2 or more; got 1")
    if params.augment and len(blueprint.inputs) != 3:
        raise UserError(
            f"train.augment is {list(params.augment)}, but {training_data.info.name} has no "
            "images; set it to []"
        )
    inputs = _get_cpu_inputs(training_data, min(batch_size, 2))
    profile = inspect_network(blueprint, inputs)
    value_count = batch_size * profile.total_output_size
    max_value_count = MAX_BATCH_VALUE_COUNT[training_data.device.type]
    if value_count > max_value_count:
        raise UserError(
            f"a batch of {batch_size:,} examples would produce {value_count:,} hidden values, over "
            f"the limit of {max_value_count:,}; lower train.batch_size, model.width or model.depth"
        )
    if params.adversarial.epsilon:
        check_input_gradient(blueprint, inputs)
    for noise in list_training_noise(params):
        check_site_exists(profile.sites, noise.site, f"training with {noise.distortion.name}")
        unit_counts = profile.sites[noise.site]
        if not noise.distortion.select_effective_levels([noise.level], unit_counts):
            raise UserError(
                f"train.mask: {noise.distortion.name} {noise.level:g} changes none of the "
                f"{max(unit_counts)} units at {noise.site}; use a higher level, or 0"
            )
    return profile


def train_activation(
    activation: str,
    model: ModelParams,
    params: TrainParams,
    data: Dataset,
    output_directory: Path,
    device: torch.device,
) -> None:
    """Train an activation's seeds, and write their checkpoints and learning curves."""
    train_runs(activation, model, {output_directory: params}, create_training_data(data, device))


def train_runs(
    activation: str,
    model: ModelParams,
    runs: Mapping[Path, TrainParams],
    training_data: TrainingData,
) -> None:
    """Write the checkpoints and learning curves of several runs, training each seed only once.

    Args:
        activation: The activation's name.
        model: The architecture, which all runs share.
        runs: Each run's settings, by output directory. They may differ only in `seeds` and, under
            the constant schedule, in `epochs`: a shorter run is a snapshot of a longer one.
        training_data: The training data, on the device to train on.
    """
    activation_name = canonicalize_activation(activation)
    seed_count = max(run.seeds for run in runs.values())
    longest_run = max(runs.values(), key=lambda run: run.epochs)
    has_shorter_run = any(run.epochs < longest_run.epochs for run in runs.values())
    assert longest_run.schedule == "constant" or not has_shorter_run
    blueprint = Blueprint(
        activation_name, model, training_data.info.shape, training_data.info.classes
    )
    trainer = Trainer(
        blueprint, longest_run.model_copy(update={"seeds": seed_count}), training_data
    )
    # No chunk crosses a run's seed count, so a run includes either all of a chunk or none of it.
    seed_boundaries = sorted({0, *(run.seeds for run in runs.values())})
    seed_chunks = [
        seed_chunk
        for start, stop in pairwise(seed_boundaries)
        for seed_chunk in trainer.split_seeds(range(start, stop))
    ]
    curves: dict[int, list[float]] = {}
    diverged_seeds: set[int] = set()

    def get_epoch_counts(seed_chunk: range) -> dict[Path, int]:
        """Return the epoch count of each run that includes `seed_chunk`, by output directory."""
        return {
            directory: run.epochs for directory, run in runs.items() if run.seeds >= seed_chunk.stop
        }

    def train_chunk(seed_chunk: range) -> None:
        epoch_counts = get_epoch_counts(seed_chunk)
        for networks in trainer.train_seeds(seed_chunk, epoch_counts.values(), progress):
            for metadata, weights, curve in networks:
                curves[metadata.seed] = curve
                if metadata.diverged:
                    diverged_seeds.add(metadata.seed)
                for directory, epoch_count in epoch_counts.items():
                    if epoch_count == len(curve):
                        write_checkpoint(staging_directories[directory], metadata, weights)

    with ExitStack() as exit_stack:
        staging_directories = {
            directory: exit_stack.enter_context(write_atomically(directory)) for directory in runs
        }
        for staging_directory in staging_directories.values():
            staging_directory.mkdir()
        total_epoch_count = sum(
            len(seed_chunk) * max(get_epoch_counts(seed_chunk).values())
            for seed_chunk in seed_chunks
        )
        label = f"train {activation_name} × {seed_count} on {training_data.device}"
        progress = Progress(label, total_epoch_count * training_data.examples_per_epoch)
        map_parallel(
            seed_chunks, train_chunk, training_data.device, progress, is_serial=trainer.is_serial
        )
        for directory, run in runs.items():
            _write_curves(staging_directories[directory] / CURVES_FILE, curves, run)
    if diverged_seeds:
        print(
            f"{activation_name}: {len(diverged_seeds)} of {seed_count} seeds diverged; "
            "try a lower train.lr"
        )


def _get_effective_batch_size(params: TrainParams, training_data: TrainingData) -> int:
    return min(
        params.get_batch_size(training_data.examples_per_epoch), training_data.examples_per_epoch
    )


def _get_cpu_inputs(training_data: TrainingData, batch_size: int) -> Tensor:
    inputs, _ = training_data.get_batch(torch.arange(batch_size, device=training_data.device))
    return inputs.cpu()


def _fails_on_single_example(blueprint: Blueprint, training_data: TrainingData) -> bool:
    """Return whether the network fails on a training batch of size 1, as batch norm does."""
    try:
        inspect_network(blueprint, _get_cpu_inputs(training_data, 1))
    except UserError:
        return True
    return False


def _check_gpu_forward(blueprint: Blueprint, training_data: TrainingData) -> None:
    """Run one forward pass of an external network on the GPU. Inspection covers only the CPU."""
    inputs, _ = training_data.get_batch(torch.arange(2, device=training_data.device))
    try:
        with seed_torch(0, "inspection", training_data.device):
            construct_network(blueprint, seed=0).to(training_data.device)(inputs)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise UserError(
            f"{' and '.join(blueprint.external_names)} fails on {training_data.device} ({error}); "
            "a tensor in a plain attribute stays on the CPU, so store it with register_buffer"
        ) from None


def _write_curves(path: Path, curves: Mapping[int, list[float]], params: TrainParams) -> None:
    """Write a CSV of the losses in `curves`, truncated to the seeds and epochs of `params`."""
    rows = (
        (seed, epoch, f"{loss:.6g}")
        for seed in range(params.seeds)
        for epoch, loss in enumerate(curves[seed][: params.epochs], 1)
    )
    write_csv_rows(path, ("seed", "epoch", "loss"), rows)
