"""Built-in activations against reference values, and activations named by dotted path."""

import pytest
import torch

from actstress.activations import ACTIVATION_FORMULAS, list_layer_activations
from actstress.activations.detection import is_elementwise_activation
from actstress.activations.modules import ACTIVATIONS, create_activation
from actstress.models.stacked import FastTanh
from tests.reference import create_reference_activation

KNOWN_INPUTS = [-2, -0.5, 0, 0.5, 2]
KNOWN_OUTPUTS = {
    "sigmoid": [0.1192, 0.3775, 0.5, 0.6225, 0.8808],
    "tanh": [-0.9640, -0.4621, 0, 0.4621, 0.9640],
    "gelu": [-0.0455, -0.1543, 0, 0.3457, 1.9545],
}
INPUT_GRID = torch.linspace(-6, 6, 1200, dtype=torch.float64).view(-1, 6)


@pytest.mark.parametrize("name", KNOWN_OUTPUTS)
def test_activation_matches_known_outputs(name):
    actual = create_activation(name, 5)(torch.tensor(KNOWN_INPUTS))
    assert actual.tolist() == pytest.approx(KNOWN_OUTPUTS[name], abs=5e-5)


@pytest.mark.parametrize("name", ACTIVATION_FORMULAS)
def test_activation_matches_reference_implementation(name):
    actual = create_activation(name, 6)(INPUT_GRID.float())
    expected = create_reference_activation(name, 6)(INPUT_GRID.float())
    torch.testing.assert_close(actual, expected)


def test_gelu_approx_is_close_but_not_equal_to_gelu():
    exact = create_activation("gelu", 6)(INPUT_GRID)
    approximate = create_activation("gelu_approx", 6)(INPUT_GRID)
    assert 1e-4 < (exact - approximate).abs().max() < 1e-3


def test_quick_tanh_matches_tanh():
    extreme_inputs = torch.tensor([-torch.inf, -1e30, 1e-30, torch.inf])
    inputs = torch.cat([INPUT_GRID.flatten(), extreme_inputs])
    assert (FastTanh()(inputs.float()) - inputs.tanh()).abs().max() < 2e-7


def test_hybrid_switches_in_last_layer_and_preserves_dotted_path_case():
    assert list_layer_activations("GELU-torch.nn.Tanh", 3) == ["gelu", "gelu", "torch.nn.Tanh"]


def test_formulas_cover_all_activations():
    assert ACTIVATION_FORMULAS.keys() == ACTIVATIONS.keys()


@pytest.mark.parametrize(
    ("dotted_path", "expected"),
    [
        ("torch.nn.Softsign", -0.5),
        ("torch.nn.functional.softsign", -0.5),
        ("torch.abs", 1),
        ("tests.example_plugins.leaky_relu_factory", -0.2),
        ("tests.example_plugins.softplus_module", 0.0162),
        ("plugins.activations.Snake", -0.2919),
    ],
)
def test_create_activation_accepts_path_to_class_module_or_function(dotted_path, expected):
    actual = create_activation(dotted_path, 2)(-torch.ones(2))
    assert actual.tolist() == pytest.approx([expected] * 2, abs=1e-4)


def test_softmax_is_not_elementwise_activation_at_any_width():
    for width in (2, 3, 8, 10, 16, 100, 5000, 6000, 7000, 8000):
        assert not is_elementwise_activation(torch.nn.Softmax(1), torch.zeros(8, width))
        assert is_elementwise_activation(torch.nn.Sigmoid(), torch.zeros(8, width))
