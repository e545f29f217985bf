"""Training networks that are not stacked, against a plain loop and the processor's peak."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from actstress.config.overrides import load_params
from actstress.data.fetch import load_dataset
from actstress.data.idx import read_idx_dataset
from actstress.models.blueprint import Blueprint
from actstress.models.build import construct_network
from benchmarks.commands import ROOT
from benchmarks.training import ACTSTRESS, PLAIN_LOOP, time_training

SEED_COUNT = 5
WARM_RUN_COUNT = 3  # the jobs are short, so one repetition is dominated by the machine's noise
PEAK_MATRIX_SIZE = 2048
VISION_RECIPE = (
    "train={batch_size: 128, optimizer: sgd, lr: 0.05, weight_decay: 0.0005, augment: [crop, flip]}"
)
TEXT_RECIPE = "train={batch_size: 12, lr: 0.001, weight_decay: 0.1, max_grad_norm: 1}"
# Each job is one epoch on so many images or characters, with these overrides.
JOBS: dict[str, tuple[int, list[str]]] = {
    "MLP, 512 units": (60_000, ["model.width=512"]),
    "CNN, 16 channels": (60_000, ["model={kind: cnn, width: 16}"]),
    "ViT, width 32": (40_000, ["model={kind: vit, width: 32}"]),
    "ResNet-8, 8 channels": (6400, ["model={kind: resnet, width: 8, norm: batch}", VISION_RECIPE]),
    "ResNet-20": (1280, ["model={kind: resnet, depth: 3, width: 16, norm: batch}", VISION_RECIPE]),
    "timm's resnet18": (1280, ["model.kind=timm:resnet18", VISION_RECIPE]),
    "GPT, 2 × 64": (120_000, ["model={kind: gpt, depth: 2, width: 64}", TEXT_RECIPE]),
    "GPT, 4 × 128": (50_000, ["model={kind: gpt, depth: 4, width: 128, heads: 4}", TEXT_RECIPE]),
}


def measure_networks(device: torch.device) -> list[dict[str, Any]]:
    """Time each of `JOBS` for one seed and for `SEED_COUNT`, and count its operations."""
    time_job = partial(time_training, device=device, warm_run_count=WARM_RUN_COUNT)
    rows = []
    for title, (example_count, job_overrides) in JOBS.items():
        with TemporaryDirectory() as directory:
            is_text = TEXT_RECIPE in job_overrides
            path = _write_data(Path(directory), example_count, is_text)
            overrides = [*job_overrides, f"data.file={path}", "train.epochs=1", "train.seeds=1"]
            plain = time_job(PLAIN_LOOP, overrides=overrides)
            single = time_job(ACTSTRESS, overrides=overrides)
            several = time_job(ACTSTRESS, overrides=[*overrides, f"train.seeds={SEED_COUNT}"])
            peak_seconds = _count_operations(overrides) / _measure_peak_rate()
        seconds_per_seed = several.warm_seconds / SEED_COUNT
        rows.append(
            {
                "Network": title,
                "Plain loop (s)": plain.warm_seconds,
                "Speed-up, 1 seed": plain.warm_seconds / single.warm_seconds,
                f"Speed-up, {SEED_COUNT} seeds": plain.warm_seconds / seconds_per_seed,
                "Upper bound": plain.warm_seconds / peak_seconds,
                "Plain loop (GB)": plain.peak_gigabytes,
                "1 seed (GB)": single.peak_gigabytes,
                f"{SEED_COUNT} seeds (GB)": several.peak_gigabytes,
            }
        )
    return rows


def _write_data(directory: Path, example_count: int, is_text: bool) -> Path:
    """Write the start of Tiny Shakespeare or of MNIST, and return the file's path."""
    if is_text:
        text = (ROOT / "studies/language/tinyshakespeare.txt").read_bytes()
        (directory / "text.txt").write_bytes(text[:example_count])
        return directory / "text.txt"
    arrays = read_idx_dataset("mnist", ["bundled"])
    sizes = {key: example_count if "train" in key else 100 for key in arrays}
    np.savez(directory / "images.npz", **{key: arrays[key][: sizes[key]] for key in arrays})
    return directory / "images.npz"


def _count_operations(overrides: Sequence[str]) -> float:
    """Count the floating-point operations of one epoch's matrix products and convolutions."""
    params = load_params(overrides=overrides)
    data = load_dataset(params.data, params.model.text_context)
    blueprint = Blueprint("gelu", params.model, data.info.shape, data.info.classes)
    network = construct_network(blueprint, seed=0)
    inputs = data.to_network_inputs(torch.from_numpy(data.x_train[:2]))
    # The counter misses the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(inputs).sum().backward()
    return counter.get_total_flops() / len(inputs) * data.info.train_examples


def _measure_peak_rate() -> float:
    """Return the operations per second of the fastest of five large float32 matrix products."""
    matrix = torch.randn(PEAK_MATRIX_SIZE, PEAK_MATRIX_SIZE)
    durations = []
    for _ in range(5):
        start_time = time.perf_counter()
        matrix @ matrix
        durations.append(time.perf_counter() - start_time)
    return 2 * PEAK_MATRIX_SIZE**3 / min(durations)
