"""Pytest hooks, and the fixtures that all test packages share."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from actstress.config.overrides import load_params
from actstress.data.dataset import Dataset
from actstress.data.idx import read_idx_dataset
from actstress.reporting.run.page import write_run_report
from actstress.support.devices import select_device
from actstress.support.paths import (
    CHECKPOINT_DIRECTORY,
    CURVES_FILE,
    RAW_DATA_DIRECTORY,
    SCORE_DIRECTORY,
)
from tests.synthetic import capture_figures, create_data_info, generate_scores_with_means

os.environ["DVC_NO_ANALYTICS"] = "1"
os.environ["ACTSTRESS_DEVICE"] = "cpu"
if "PYTEST_XDIST_WORKER" in os.environ:  # oversubscribed OpenMP threads busy-wait
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # otherwise each full collection spends 0.5 s on torch's objects


def pytest_unconfigure():
    gc.unfreeze()  # otherwise Triton reports its objects as leaks


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(autouse=True)
def restore_plugin_imports():
    """Restore `sys.path`, and unload a test's `plugins`, which would shadow the repository's."""
    original_path = list(sys.path)
    plugin_directory = str(Path(__file__).parents[1] / "plugins")
    yield
    sys.path[:] = original_path
    for name, module in list(sys.modules.items()):
        is_plugin = name.partition(".")[0] == "plugins"
        if is_plugin and not str(getattr(module, "__file__", "")).startswith(plugin_directory):
            del sys.modules[name]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return select_device(request.param)


@pytest.fixture(scope="session")
def mnist_arrays():
    """A subset of MNIST whose split sizes (601 and 203) leave a partial last batch."""
    mnist = read_idx_dataset("mnist", ["bundled"])
    return {key: values[: 601 if "train" in key else 203].copy() for key, values in mnist.items()}


@pytest.fixture(scope="session")
def data(mnist_arrays):
    """The MNIST subset `arrays`, as a `Dataset`."""
    return Dataset.from_arrays("small", mnist_arrays)


@pytest.fixture(scope="session")
def npz_path(mnist_arrays, tmp_path_factory):
    """The path of an .npz file that holds `arrays`."""
    path = tmp_path_factory.mktemp("data") / "small.npz"
    np.savez(path, **mnist_arrays)
    return path


@pytest.fixture
def write_synthetic_report(tmp_path):
    """A function that writes a run's report on `generate_scores_with_means`, and returns it.

    Its `transform` maps those scores to the ones that are saved.
    """

    def write_synthetic_report(
        accuracies,
        *overrides,
        root=tmp_path,
        data=None,
        seeds=6,
        site="pre_norm",
        transform=lambda scores: scores,
    ):
        _, *distortion_names = next(iter(accuracies.values()))
        params = load_params(
            overrides=[
                *(f"~distortions.{name}" for name in ("deletion", "spike", "noise")),
                *(f"distortions.{name}={{}}" for name in distortion_names),
                f"activations=[{', '.join(accuracies)}]",
                f"train.seeds={seeds}",
                f"evaluate.sites={site}",
                *overrides,
            ]
        )
        checkpoint_directories = [CHECKPOINT_DIRECTORY / name for name in accuracies]
        for directory in (SCORE_DIRECTORY, RAW_DATA_DIRECTORY, *checkpoint_directories):
            (root / directory).mkdir(parents=True, exist_ok=True)
        levels = {name: distortion.levels for name, distortion in params.distortions.items()}
        all_scores = transform(generate_scores_with_means(accuracies, seeds, levels, site))
        for name, scores in all_scores.groupby("distortion"):
            scores.to_csv(root / SCORE_DIRECTORY / f"{name}.csv", index=False)
        curves = pd.DataFrame({"seed": range(seeds), "epoch": 1, "loss": 0.5})
        for directory in checkpoint_directories:
            curves.to_csv(root / directory / CURVES_FILE, index=False)
        info_json = (data or create_data_info()).model_dump_json()
        (root / RAW_DATA_DIRECTORY / "info.json").write_text(info_json, "utf-8")
        return write_run_report(params, root)

    return write_synthetic_report


@pytest.fixture
def captured_figures(monkeypatch):
    """The figures that reports create, by file stem. They are not saved."""
    return capture_figures(monkeypatch)
