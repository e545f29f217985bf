"""Tests of the studies' additional measurements, gradient norms and quantizers."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

from actstress.distortions.statistics import UnitStatistics
from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network, iter_initial_weights
from actstress.models.params import ModelParams
from actstress.models.stacked import StackedMLP
from actstress.support.parallel import Progress
from actstress.support.seeding import create_rng
from studies.gradients import compute_gradient_norms
from studies.grids import MIN_TO_MAX, SYMMETRIC
from studies.measures import (
    compute_gini,
    compute_mask_correlation,
    compute_unit_measures,
    shift_hidden_outputs,
)
from tests.reference import ReferenceMLP, scale_pixels


def measure_first_layer(blueprint, weights, data):
    """Return the unit measures of one network's first hidden layer, as floats."""
    network = StackedMLP(blueprint, [weights])
    progress = Progress("", data.info.test_examples)
    measures = compute_unit_measures(network, data, 0, is_elementwise=True, progress=progress)
    return {name: value.item() for name, value in measures.items()}


def record_site_values(reference, inputs):
    """Run the `reference` network, and return its logits and its values by `(layer, site)`."""
    site_values = {}
    logits = reference(
        inputs, lambda layer, site, value: site_values.setdefault((layer, site), value)
    )
    return logits, site_values


def test_gini_matches_known_values():
    values = torch.tensor([[1.0, 1, 1], [0, 5, 0], [1, 0, 1]]).T
    assert compute_gini(values).tolist() == pytest.approx([0, 1, 0.5])


def test_unit_measures_detect_dead_saturated_and_dominant_units(data):
    blueprint = Blueprint("relu1", ModelParams(norm="none"), (784,), 10)
    (weights,) = iter_initial_weights(blueprint, [0])
    # Three units always output 0, and six the upper bound. Only the last one detects class 1.
    weights["blocks.0.linear.bias"][:] = [-99] * 3 + [99] * 6 + [0.5]
    class_direction = scale_pixels(data.x_train[data.y_train == 1]).mean(0) - scale_pixels(
        data.x_train
    ).mean(0)
    weights["blocks.0.linear.weight"][9] = class_direction / 1000
    weights["head.weight"][1, 9] = 5
    measures = measure_first_layer(blueprint, weights, data)
    actual = [measures[name] for name in ("concentration", "dead", "saturated")]
    assert actual == pytest.approx([100, 90, 60], abs=0.1)


def test_gradient_norms_match_reference_network(data):
    model_params = ModelParams(depth=4, width=6, residual=True)
    blueprint = Blueprint("tanh", model_params, (784,), 10)
    row_indices = create_rng(1, "batch order").permutation(601)[:512]
    reference = ReferenceMLP("tanh", model_params, *iter_initial_weights(blueprint, [1]))
    logits, site_values = record_site_values(reference, scale_pixels(data.x_train[row_indices]))
    loss = F.cross_entropy(logits, torch.tensor(data.y_train[row_indices]))
    gradients = torch.autograd.grad(loss, [site_values[layer, "pre_norm"] for layer in range(4)])
    expected = [gradient.norm().item() for gradient in gradients]
    actual = compute_gradient_norms(blueprint, range(2), data)[1].tolist()
    assert actual == pytest.approx(expected, rel=1e-4)


def test_offset_and_sparsity_match_reference_network(data):
    blueprint = Blueprint("gelu", ModelParams(), (784,), 10)
    (weights,) = iter_initial_weights(blueprint, [0])
    reference = ReferenceMLP("gelu", blueprint.model, weights)
    _, train_values = record_site_values(reference, scale_pixels(data.x_train))
    _, test_values = record_site_values(reference, scale_pixels(data.x_test))
    pre_norm = train_values[0, "pre_norm"].detach()
    outputs = test_values[0, "post_activation"].detach()
    expected_offset = pre_norm.mean(0).square().sum() / pre_norm.square().mean(0).sum()
    expected_sparsity = 1 - outputs.abs().mean() ** 2 / outputs.square().mean()
    actual = measure_first_layer(blueprint, weights, data)
    assert actual["offset"] == pytest.approx(100 * expected_offset.item(), rel=1e-4)
    assert actual["sparsity"] == pytest.approx(100 * expected_sparsity.item(), rel=1e-4)


def test_mask_correlation_matches_analytic_values():
    # In 10 units, a spike of level 0.1 is a mask of ones.
    assert compute_mask_correlation("gelu", "spike", [0.1], 10) == pytest.approx(1)
    # If a fraction p of many Gaussian units remains, the correlation is √p.
    actual = compute_mask_correlation("identity", "deletion", [0.75], 100)
    assert actual == pytest.approx(0.5, abs=0.01)


def test_split_held_out_partitions_training_set(data):
    def to_rows(inputs, labels):
        return [(*features, label) for features, label in zip(inputs, labels, strict=True)]

    split = data.split_held_out()
    assert (split.info.train_examples, split.info.test_examples) == (501, 100)
    actual = to_rows(split.x_train, split.y_train) + to_rows(split.x_test, split.y_test)
    assert sorted(actual) == sorted(to_rows(data.x_train, data.y_train))


@torch.no_grad()
def test_shift_hidden_outputs_preserves_logits():
    blueprint = Blueprint("tanh", ModelParams(), (5,), 3)
    (weights,) = iter_initial_weights(blueprint, range(1))
    network = build_network(blueprint, weights)
    inputs = torch.randn(7, 5)
    shift = torch.arange(10.0)
    shifted_network = shift_hidden_outputs(network, shift)
    torch.testing.assert_close(shifted_network(inputs), network(inputs))
    torch.testing.assert_close(shifted_network.blocks(inputs), network.blocks(inputs) + shift)


@pytest.mark.parametrize(
    ("quantizer", "expected"), [(MIN_TO_MAX, [-1, 1, 3, 5]), (SYMMETRIC, [-5 / 3, 5 / 3, 5])]
)
def test_quantizers_round_to_their_grid_points(quantizer, expected):
    values = torch.linspace(-1, 5, 60).view(-1, 2)
    draw = SimpleNamespace(clean=UnitStatistics.from_value(values))
    assert quantizer(values, 2, draw).unique().tolist() == pytest.approx(expected)
