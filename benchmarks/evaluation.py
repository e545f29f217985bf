"""Benchmark of the pipeline's evaluation against a plain forward pass for each draw."""

import time
from functools import cache, partial
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from torchvision.transforms.v2.functional import adjust_contrast, gaussian_blur

from actstress.config.overrides import load_params
from actstress.config.params import Params
from actstress.data.fetch import load_dataset
from actstress.distortions.params import validate_distortion
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import UnitStatistics
from actstress.experiments.checkpoint_set import CheckpointSet
from actstress.experiments.scoring import evaluate_distortion
from actstress.models.build import iter_initial_weights
from actstress.training.trainer import train_activation
from benchmarks.article import score_network
from benchmarks.peers import TrainingJob

CASES = [  # activations and distortion
    (["relu"], "noise"),
    (["tanh"], "noise"),
    (["gelu"], "noise"),
    (["gelu"], "jitter"),
    (["gelu"], "quantize"),
    (["gelu"], "bitflip"),
    (["relu", "tanh", "gelu"], "blur"),  # the default run's 60 networks share a corruption
    (["relu", "tanh", "gelu"], "contrast"),
]
PLAIN_CORRUPTIONS = {  # of images from 0 to 1
    "blur": lambda images, sd: gaussian_blur(images, [2 * ceil(3 * sd) + 1] * 2, [sd] * 2),
    "contrast": lambda images, share: adjust_contrast(images, 1 - share),
}
PLAIN_SEED_COUNT = 4
ACCURACY_TOLERANCE = 0.05  # percentage points


def measure_evaluation(device: torch.device) -> list[dict[str, Any]]:
    """Time both methods per draw, and check that they give the same accuracies."""
    params = load_params(overrides=["train.epochs=1"])
    data = load_dataset(params.data)
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for activation in params.activations:
            train_activation(
                activation, params.model, params.train, data, directory / activation, device
            )
        return [
            _measure_case(
                CheckpointSet(directory, activations, params.model, params.train, data, device),
                params,
                distortion_name,
            )
            for activations, distortion_name in CASES
        ]


def _measure_case(
    checkpoints: CheckpointSet, params: Params, distortion_name: str
) -> dict[str, Any]:
    """Return one row of the results. The plain loop scores the first activation's first seeds."""
    distortion_params = validate_distortion(distortion_name, {})
    with TemporaryDirectory() as temporary_directory:
        score_path = Path(temporary_directory, "scores.csv")
        start_time = time.perf_counter()
        evaluate_distortion(
            checkpoints, params.evaluate, distortion_name, distortion_params, score_path
        )
        actstress_seconds = time.perf_counter() - start_time
        accuracies = pd.read_csv(score_path)["accuracy"]
    job = TrainingJob(checkpoints.activations[0], params, checkpoints.data, checkpoints.device)
    plain_accuracies, plain_seconds = _run_plain_loop(job, checkpoints, distortion_name)
    np.testing.assert_allclose(
        accuracies[: len(plain_accuracies)], plain_accuracies, atol=ACCURACY_TOLERANCE
    )
    actstress_ms_per_draw = 1000 * actstress_seconds / len(accuracies)
    plain_ms_per_draw = 1000 * plain_seconds / len(plain_accuracies)
    return {
        "Activation": ", ".join(checkpoints.activations),
        "Distortion": distortion_name,
        "Plain (ms)": plain_ms_per_draw,
        "actstress (ms)": actstress_ms_per_draw,
        "Speed-up": plain_ms_per_draw / actstress_ms_per_draw,
    }


@torch.no_grad()
def _run_plain_loop(
    job: TrainingJob, checkpoints: CheckpointSet, distortion_name: str
) -> tuple[list[float], float]:
    """Return the accuracy for each seed, level and draw, and the elapsed seconds.

    The time includes the clean statistics, if the distortion needs them.
    """
    distortion_params = validate_distortion(distortion_name, {})
    draw_count = job.params.evaluate.masks
    unit_count = job.params.model.width
    train_inputs, _ = job.load_split("train")
    test_inputs, test_labels = job.load_split("test")
    seed_weights, _ = checkpoints.load_weights(job.activation, range(PLAIN_SEED_COUNT))
    weight_names = list(next(iter_initial_weights(job.blueprint, [0])))
    networks = [job.build_network(map(weights.get, weight_names)) for weights in seed_weights]
    accuracies = []
    start_time = time.perf_counter()
    for seed, network in enumerate(networks):
        get_statistics = cache(
            lambda network=network: UnitStatistics.from_value(network[0](train_inputs))
        )
        for level in distortion_params.levels:
            if corrupt := PLAIN_CORRUPTIONS.get(distortion_name):
                inputs = test_inputs
                if level:
                    images = test_inputs.view(-1, *job.data.info.shape) / 2 + 0.5
                    inputs = corrupt(images, level).flatten(1) * 2 - 1
                accuracies.append(score_network(network, lambda x: x, inputs, test_labels)[0])
                continue
            distortion = distortion_params.create_distortion(distortion_name)
            sampler = DistortionSampler(distortion, level, draw_count, seed, unit_count, job.device)
            for draw_index in range(sampler.draw_count):
                distort = partial(
                    sampler.apply_draw, draw_index=draw_index, get_statistics=get_statistics
                )
                accuracy, _ = score_network(network, distort, test_inputs, test_labels)
                accuracies.append(accuracy)
    return accuracies, time.perf_counter() - start_time
