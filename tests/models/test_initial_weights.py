"""The distribution of initial weights, and their dependence on the seed."""

import numpy as np
import pytest
import torch
from torch import nn

from actstress.models.blueprint import Blueprint
from actstress.models.build import iter_initial_weights
from actstress.models.params import ModelParams

FIRST_WEIGHT = "blocks.0.linear.weight"


def create_initial_weights(activation="gelu", seed=0, **model_params):
    blueprint = Blueprint(activation, ModelParams(**model_params), (784,), 10)
    return next(iter_initial_weights(blueprint, [seed]))


def test_initial_weights_depend_on_seed_but_not_activation_or_depth():
    gelu_weights = create_initial_weights()
    tanh_weights = create_initial_weights("tanh")
    assert all((gelu_weights[name] == tanh_weights[name]).all() for name in gelu_weights)
    expected = gelu_weights[FIRST_WEIGHT]
    assert (create_initial_weights("swiglu")[FIRST_WEIGHT][:10] == expected).all()
    assert (create_initial_weights(depth=3)[FIRST_WEIGHT] == expected).all()
    other_seed_weight = create_initial_weights(seed=1)[FIRST_WEIGHT]
    assert abs(np.corrcoef(expected.ravel(), other_seed_weight.ravel())[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("init", "torch_initializer"),
    [
        ("pytorch", lambda weight: weight),
        ("xavier", nn.init.xavier_uniform_),
        ("he", nn.init.kaiming_normal_),
        ("orthogonal", nn.init.orthogonal_),
    ],
)
def test_initial_weights_match_torch_distribution(init, torch_initializer):
    torch.manual_seed(0)
    layer = nn.Linear(784, 500)
    weights = create_initial_weights(init=init, width=500)
    quantiles = [0.01, 0.2, 0.8, 0.99]
    expected = np.quantile(torch_initializer(layer.weight).detach(), quantiles)
    np.testing.assert_allclose(np.quantile(weights[FIRST_WEIGHT], quantiles), expected, rtol=0.02)
    expected_max_bias = layer.bias.abs().max().item() if init == "pytorch" else 0
    actual_max_bias = np.abs(weights["blocks.0.linear.bias"]).max()
    assert actual_max_bias == pytest.approx(expected_max_bias, rel=0.05)


def test_orthogonal_init_gives_orthonormal_rows():
    weight = create_initial_weights(init="orthogonal")[FIRST_WEIGHT]
    np.testing.assert_allclose(weight @ weight.T, np.eye(10), atol=1e-5)
