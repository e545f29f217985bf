"""Benchmarks of actstress's training against its PyTorch and JAX peers."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from actstress.config.overrides import load_params
from actstress.data.fetch import load_dataset
from benchmarks.commands import run_command
from benchmarks.train_once import METHODS

# Keys of `METHODS`.
ACTSTRESS = "actstress"
SEQUENTIAL = "one at a time"
PLAIN_LOOP = "plain loop"
VMAP = "torch.func.vmap"
JAX_SINGLE_CALL = "JAX, one call with its own orders"  # the fastest JAX method on a GPU

COMPILER_CACHE_VARIABLES = ("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
# In percentage points of mean accuracy. Different batch orders give different networks.
SAME_ORDER_TOLERANCE = 0.1
DIFFERENT_ORDER_TOLERANCE = 0.3
SHAPES = {
    "1 seed": ["train.seeds=1"],
    "7 seeds": ["train.seeds=7"],
    "200 seeds, 3 epochs": ["train.seeds=200", "train.epochs=3"],
    "width 3": ["model.width=3"],
    "width 128, 4 seeds": ["model.width=128", "train.seeds=4"],
    "batches of 100, 3 epochs": ["train.batch_size=100", "train.epochs=3"],
    "adversarial, 1 epoch": ["train.adversarial.epsilon=0.1", "train.epochs=1"],
    "depth 40, 1 seed, 3 epochs": [
        "model={depth: 40, residual: true}",
        "train={seeds: 1, epochs: 3}",
    ],
    "depth 40, 2 seeds, 3 epochs": [
        "model={depth: 40, residual: true}",
        "train={seeds: 2, epochs: 3}",
    ],
}
GPU_JOBS: dict[str, tuple[list[str], list[str]]] = {  # overrides and peer methods
    "20 seeds": ([], [SEQUENTIAL, JAX_SINGLE_CALL]),
    "1,000 seeds": (["train.seeds=1000"], [JAX_SINGLE_CALL]),
    "width 128, 100 seeds": (["model.width=128", "train.seeds=100"], [JAX_SINGLE_CALL]),
    "20 CNNs": (["model={kind: cnn, width: 32, depth: 2}", "train.epochs=2"], [SEQUENTIAL, VMAP]),
    "20 ViTs": (["model={kind: vit, width: 32, depth: 2}", "train.epochs=2"], [SEQUENTIAL, VMAP]),
}


class TrainingResult(NamedTuple):
    cold_seconds: float  # the first repetition, with empty compiler caches
    warm_seconds: float  # the second repetition, in the same process
    accuracies: list[float]  # in percent, for each seed that was trained
    peak_gigabytes: float


def measure_training(device: torch.device) -> list[dict[str, Any]]:
    """Time every method on the default params on a CPU, or each of `GPU_JOBS` on a GPU."""
    if device.type == "cpu":
        peers = [method for method in METHODS if method not in (ACTSTRESS, PLAIN_LOOP)]
        return _compare_methods(device, [], peers)
    rows = []
    for title, (overrides, peers) in GPU_JOBS.items():
        rows += [{"Job": title, **row} for row in _compare_methods(device, overrides, peers)]
    return rows


def measure_shapes(device: torch.device) -> list[dict[str, Any]]:
    """Time actstress and sequential training on each of `SHAPES`, and on a small table."""
    rows = []
    with TemporaryDirectory() as directory:
        table_path = _write_tabular_dataset(Path(directory))
        shapes = SHAPES | {"a table of 2,000 × 112 floats": [f"data.file={table_path}"]}
        for title, overrides in shapes.items():
            peer_result = time_training(SEQUENTIAL, device, overrides, max_sequential_seeds=1)
            actstress_result = time_training(ACTSTRESS, device, overrides)
            rows.append(
                {
                    "Shape": title,
                    "One at a time (s)": peer_result.warm_seconds,
                    "actstress (s)": actstress_result.warm_seconds,
                    "Speed-up": peer_result.warm_seconds / actstress_result.warm_seconds,
                    "Cold speed-up": peer_result.cold_seconds / actstress_result.cold_seconds,
                    "Accuracy gap": _compute_accuracy_gap(actstress_result, peer_result),
                    "Peak memory (GB)": actstress_result.peak_gigabytes,
                }
            )
    return rows


def _compare_methods(
    device: torch.device, overrides: Sequence[str], peers: Sequence[str]
) -> list[dict[str, Any]]:
    """Return a row for each available peer, then for actstress. Exit if MLP accuracies differ."""
    params = load_params(overrides=overrides)
    available_peers = [peer for peer in peers if "JAX" not in peer or _has_jax(device)]
    results = {
        method: time_training(method, device, overrides) for method in [*available_peers, ACTSTRESS]
    }
    rows = []
    for method, result in results.items():
        gap = _compute_accuracy_gap(results[ACTSTRESS], result)
        tolerance = DIFFERENT_ORDER_TOLERANCE if method == JAX_SINGLE_CALL else SAME_ORDER_TOLERANCE
        if params.model.kind == "mlp" and abs(gap) > tolerance:
            sys.exit(
                f"the accuracy of {method!r} differs from actstress's by {gap:.2f} points; "
                f"expected at most {tolerance}"
            )
        rows.append(
            {
                "Method": method,
                "Cold (s)": result.cold_seconds,
                "Warm (s)": result.warm_seconds,
                "Networks/s": params.train.seeds / result.warm_seconds,
                "Accuracy gap": gap,
                "actstress's speed-up": result.warm_seconds / results[ACTSTRESS].warm_seconds,
            }
        )
    return rows


def time_training(
    method: str,
    device: torch.device,
    overrides: Sequence[str],
    max_sequential_seeds: int = 4,
    warm_run_count: int = 1,
) -> TrainingResult:
    """Time `method` in a new process: once cold, then the fastest of `warm_run_count` runs.

    A sequential method trains at most `max_sequential_seeds` seeds. The time for the other seeds
    is extrapolated from the warm repetition, so that start-up is counted once.
    """
    seed_count = load_params(overrides=overrides).train.seeds
    trained_count = seed_count
    if method.startswith(SEQUENTIAL):
        trained_count = min(seed_count, max_sequential_seeds)
    arguments = (
        method,
        str(device),
        str(1 + warm_run_count),
        *overrides,
        f"train.seeds={trained_count}",
    )
    with TemporaryDirectory() as cache_directory:
        environment: dict[str, Any] = dict.fromkeys(COMPILER_CACHE_VARIABLES, cache_directory)
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        process = run_command("python", "-m", "benchmarks.train_once", *arguments, **environment)
    measurements = json.loads(process.stdout.splitlines()[-1])
    cold_seconds, warm_seconds = measurements["seconds"][0], min(measurements["seconds"][1:])
    durations = f"{cold_seconds:.2f} s cold, {warm_seconds:.2f} s warm"
    print(f"  {method}, {trained_count} seeds: {durations}", flush=True)
    extrapolated_seconds = (seed_count - trained_count) * warm_seconds / trained_count
    return TrainingResult(
        cold_seconds + extrapolated_seconds,
        warm_seconds + extrapolated_seconds,
        measurements["accuracies"],
        process.peak_gigabytes,
    )


def _compute_accuracy_gap(actstress_result: TrainingResult, peer_result: TrainingResult) -> float:
    """Return actstress's mean accuracy minus the peer's, over the seeds that both trained."""
    actstress_accuracies = actstress_result.accuracies[: len(peer_result.accuracies)]
    return float(np.mean(actstress_accuracies) - np.mean(peer_result.accuracies))


def _has_jax(device: torch.device) -> bool:
    """Check in a subprocess, because JAX allocates most of a GPU's memory."""
    command = [sys.executable, "-c", f"import jax; jax.devices({device.type!r})"]
    return subprocess.run(command, capture_output=True).returncode == 0


def _write_tabular_dataset(directory: Path) -> Path:
    """Write every seventh pixel of a subset of MNIST as floats, and return the file's path."""
    mnist = load_dataset(load_params().data)
    arrays = {}
    for split, example_count in {"train": 2000, "test": 500}.items():
        arrays[f"x_{split}"] = getattr(mnist, f"x_{split}")[:example_count, ::7] / 255
        arrays[f"y_{split}"] = getattr(mnist, f"y_{split}")[:example_count]
    path = directory / "small.npz"
    np.savez(path, **arrays)
    return path
