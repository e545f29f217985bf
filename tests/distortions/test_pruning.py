"""`prune` at weights and values."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import prune

import actstress


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 10, 3), nn.Tanh(), nn.Flatten(), nn.Linear(40, 3))


@pytest.fixture
def batch():
    torch.manual_seed(1)
    return 5 * torch.randn(30, 2, 4, 4), torch.randint(3, (30,))


@pytest.mark.parametrize("layer_index", [0, 3])
def test_weight_pruning_matches_l1_unstructured(model, batch, layer_index):
    scores = actstress.stress(model, [batch], f"{layer_index}:weight", {"prune": [0.7]})
    pruned_model = deepcopy(model)
    prune.l1_unstructured(pruned_model[layer_index], "weight", 0.7)
    expected = cross_entropy(pruned_model(batch[0]), batch[1]).item()
    assert scores["loss"].tolist() == pytest.approx([expected], rel=1e-5)


def test_value_pruning_keeps_largest_channels_at_each_position(model, batch):
    scores = actstress.stress(model, [batch], "0", {"prune": [0.7]})
    values = model[0](batch[0])
    is_kept = values.abs() >= values.abs().topk(3, dim=1).values[:, -1:]
    expected = cross_entropy(model[1:](values * is_kept), batch[1]).item()
    assert scores["loss"].tolist() == pytest.approx([expected], rel=1e-5)
