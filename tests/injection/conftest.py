"""Fixtures for the tests of `actstress.injection`."""

import pytest
import torch
from torch import nn

from actstress.injection import prefix_cache


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def forced_prefix_cache(monkeypatch):
    """Force the prefix cache on: it saves no time on models this small, and would go untested."""
    monkeypatch.setattr(
        prefix_cache._PrefixRecorder, "is_faster_with_cache", lambda self, pass_count: True
    )


@pytest.fixture
def mlp():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))
