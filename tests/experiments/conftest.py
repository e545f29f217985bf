"""Fixtures for the tests of `run`, `sweep` and `compare`."""

import sys

import pytest

from actstress.experiments import executor

PLUGIN_SOURCE = '''
import os, pathlib, time
import torch

class ScaledTanh(torch.nn.Module):
    def forward(self, x):
        return torch.tanh(1.0 * x)

def fail_at_level_two(value, level, draw):
    """Pass the preflight, whose batch has 3 examples, but fail on a larger batch at level 2."""
    if level == 2 and len(value) > 3:
        raise RuntimeError("unsupported level")
    return value * (1 + level)

def wait_for_release(value, level, draw):
    """Create the file `busy-PID` in $SIGNAL_DIRECTORY, then block until `release` exists there."""
    if directory := os.environ.get("SIGNAL_DIRECTORY"):
        pathlib.Path(directory, f"busy-{os.getpid()}").touch()
        while not pathlib.Path(directory, "release").exists():
            time.sleep(0.05)
    return value + level
'''


@pytest.fixture
def plugin_path(tmp_path, monkeypatch):
    """The file of the plug-in module `custom.code`, under a new working directory."""
    working_directory = tmp_path / "client"
    path = working_directory / "custom/code.py"
    path.parent.mkdir(parents=True)
    path.write_text(PLUGIN_SOURCE)
    monkeypatch.chdir(working_directory)
    monkeypatch.syspath_prepend(working_directory)
    yield path
    for name in ("custom", "custom.code"):
        sys.modules.pop(name, None)


@pytest.fixture
def training_calls(monkeypatch):
    """The activation and `model.width` of each call to `train_runs`."""
    calls = []
    train_runs = executor.train_runs

    def record_and_train(activation, model, *arguments):
        calls.append((activation, model.width))
        train_runs(activation, model, *arguments)

    monkeypatch.setattr(executor, "train_runs", record_and_train)
    return calls


@pytest.fixture
def small_overrides(npz_path):
    """Overrides for a fast run, with two activations, two seeds and one distortion."""
    return [
        f"data.file={npz_path}",
        "activations=[tanh, gelu]",
        "train={seeds: 2, epochs: 2, batch_size: 100}",
        "evaluate.masks=2",
        "~distortions.deletion",
        "~distortions.noise",
    ]
