"""Time one training method in a separate process, and print the result as JSON.

Usage: python -m benchmarks.train_once METHOD DEVICE REPEAT_COUNT [KEY=VALUE]...
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch

from actstress.config.overrides import load_params
from actstress.data.fetch import load_dataset
from actstress.support.devices import select_device
from actstress.support.parallel import Progress, map_parallel
from actstress.training.examples import create_training_data
from actstress.training.trainer import Trainer
from benchmarks.peers import (
    TrainedWeights,
    TrainingJob,
    train_sequentially,
    train_with_recipe,
    train_with_vmap,
)


def train_with_actstress(job: TrainingJob) -> TrainedWeights:
    """Train as the pipeline does, but without writing checkpoints."""
    params = job.params.train
    progress = Progress("", 1)
    trainer = Trainer(job.blueprint, params, create_training_data(job.data, job.device))

    def train_chunk(seeds: range) -> TrainedWeights:
        (snapshots,) = trainer.train_seeds(seeds, [params.epochs], progress)
        return [list(snapshot.weights.values()) for snapshot in snapshots]

    seed_chunks = trainer.split_seeds(range(params.seeds))
    chunk_results = map_parallel(seed_chunks, train_chunk, job.device, progress)
    return [weights for chunk_weights in chunk_results for weights in chunk_weights]


def train_with_jax(job: TrainingJob, shuffle_on_device: bool) -> TrainedWeights:
    from benchmarks import peer_jax  # JAX is an optional dependency

    return peer_jax.train_with_jax(job, shuffle_on_device)


METHODS: dict[str, Callable[[TrainingJob], TrainedWeights]] = {
    "one at a time": train_sequentially,
    "one at a time, fused Adam and index_select": partial(train_sequentially, is_optimized=True),
    "plain loop": train_with_recipe,
    "torch.func.vmap": train_with_vmap,
    "torch.func.vmap with torch.compile": partial(train_with_vmap, is_compiled=True),
    "JAX, an epoch a call": partial(train_with_jax, shuffle_on_device=False),
    "JAX, one call with its own orders": partial(train_with_jax, shuffle_on_device=True),
    "actstress": train_with_actstress,
}


@torch.no_grad()
def time_method(
    method: str, device_name: str, repeat_count: int, overrides: Sequence[str]
) -> dict[str, list[float]]:
    """Return the `seconds` of each repetition, and the test `accuracies` of the last by seed."""
    params = load_params(overrides=overrides)
    data = load_dataset(params.data, params.model.text_context)
    job = TrainingJob("gelu", params, data, select_device(device_name))
    seconds = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        with torch.enable_grad():
            trained_weights = METHODS[method](job)  # copies to the CPU, which synchronizes a GPU
        seconds.append(time.perf_counter() - start_time)
    inputs, labels = job.load_split("test")
    accuracies = []
    for weights in trained_weights:
        is_correct = job.build_network(weights).eval()(inputs).argmax(-1) == labels
        accuracies.append(100 * is_correct.float().mean().item())
    return {"seconds": seconds, "accuracies": accuracies}


def main() -> None:
    method, device_name, repeat_count, *overrides = sys.argv[1:]
    print(json.dumps(time_method(method, device_name, int(repeat_count), overrides)))


if __name__ == "__main__":
    main()
