"""Faults at weight sites."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parametrizations, prune

import actstress
from actstress.distortions import sample_masks
from actstress.support.errors import UserError
from tests.injection.output_capture import capture_outputs


class MatmulLayer(nn.Module):
    """A custom layer, whose type does not determine its weight's unit axis."""

    def __init__(self, *shape):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(*shape))

    def forward(self, x):
        return x @ self.weight


class TensorSubclass(torch.Tensor):
    """Stands in for the weight type of a quantization library."""


class Float8Linear(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.weight = nn.Parameter(self.weight.to(torch.float8_e4m3fn), requires_grad=False)

    def forward(self, x):
        return nn.functional.linear(x, self.weight.float(), self.bias)


@pytest.fixture
def data():
    return [(torch.randn(20, 5), torch.randint(3, (20,)))]


def capture_weight(layer, distortions, **options):
    """Return the weight of `layer` under the first fault of `distortions`."""
    model = nn.Sequential(layer)
    options["forward"] = lambda model, _: model[0].weight.clone()
    return capture_outputs(model, [torch.ones(1)], "0:weight", distortions, **options)[0]


def convert_weight_to_subclass(layer):
    layer.weight = nn.Parameter(layer.weight.as_subclass(TensorSubclass))


def test_single_bit_changes_one_weight_element():
    layer = nn.Linear(50, 60)
    assert (capture_weight(layer, {"single_bit": [1]}) != layer.weight).sum() == 1


@pytest.mark.parametrize("bit_count", [2, 4, 8])
@pytest.mark.parametrize(
    ("create_layer", "axis"),
    [(lambda: nn.Conv2d(3, 5, 3), 0), (lambda: nn.ConvTranspose1d(4, 6, 3), 1)],
)
def test_weight_quantization_matches_torch_per_channel(create_layer, axis, bit_count):
    layer = create_layer()
    max_integer = 2 ** (bit_count - 1) - 1
    weight = layer.weight.detach()
    scales = weight.movedim(axis, 0).flatten(1).abs().amax(1) / max_integer
    zero_points = torch.zeros_like(scales, dtype=torch.int32)
    expected = torch.fake_quantize_per_channel_affine(
        weight, scales, zero_points, axis, -max_integer, max_integer
    )
    torch.testing.assert_close(capture_weight(layer, {"quantize": [bit_count]}), expected)


@pytest.mark.parametrize(
    "create_layer",
    [
        lambda: MatmulLayer(3, 8),
        lambda: MatmulLayer(4, 3, 8),
        lambda: nn.ConvTranspose1d(4, 4, 8, groups=2),
    ],
    ids=["x @ W", "experts", "grouped"],
)
def test_weight_with_unknown_unit_axis_requires_axis(create_layer):
    layer = create_layer()
    for distortions in ({"deletion": [0.5]}, {"quantize": [4]}):
        with pytest.raises(UserError, match="pass `axis`"):
            capture_weight(layer, distortions)
    assert not capture_weight(layer, {"jitter": [1]}).equal(layer.weight)
    is_deleted = capture_weight(layer, {"deletion": [0.5]}, axis=-1) == 0
    assert is_deleted.flatten(0, -2).all(0).sum() == 4


@pytest.mark.parametrize(
    ("modify_layer", "message"),
    [
        (lambda layer: prune.l1_unstructured(layer, "weight", 0.1), "is not a parameter"),
        (parametrizations.weight_norm, "is not a parameter"),
        (convert_weight_to_subclass, "is a TensorSubclass of .* expected a dense torch.Tensor"),
    ],
    ids=["pruned", "parametrized", "quantized"],
)
def test_glob_rejects_undistortable_weight(modify_layer, message, mlp, data):
    modify_layer(mlp[2])
    with pytest.raises(UserError, match=f"'2:weight' {message}"):
        actstress.stress(mlp, data, {"all": "*:weight"}, {"jitter": [1]})


def test_tied_weight_is_distorted_once_for_all_uses():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.Linear(4, 9, bias=False))
    model[2].weight = model[0].weight
    tokens = torch.arange(9)
    expected = []
    for mask in sample_masks("noise", 1, 9, 4, 0):
        masked_model = deepcopy(model)
        masked_model[2].weight.data *= torch.tensor(mask).float()[:, None]
        expected.append(cross_entropy(masked_model(tokens), tokens).item())
    for sites in ("2:weight", {"tied": ["2:weight", "0:weight"]}):
        scores = actstress.stress(model, [(tokens, tokens)], sites, {"noise": [1]}, masks=4)
        assert scores["loss"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("distortion", ["noise", "jitter"])
def test_site_group_draws_independently_per_weight(distortion):
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6))
    model[1].load_state_dict(model[0].state_dict())
    clean_weight = model[0].weight.detach().clone()

    def stack_weights(model, inputs):
        return torch.stack([layer.weight for layer in model])

    ((first_weight, second_weight),) = capture_outputs(
        model, [clean_weight], {"weights": "*:weight"}, {distortion: [1]}, forward=stack_weights
    )
    assert not torch.allclose(first_weight, second_weight)
    assert not torch.allclose(first_weight, clean_weight)
    assert not torch.allclose(second_weight, clean_weight)


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, RuntimeError, None])
def test_stress_restores_weights_exactly(error_type, mlp, data):
    original_state = deepcopy(mlp.state_dict())
    is_clean_by_pass = []

    def compare_weight(outputs, targets):
        is_clean_by_pass.append(torch.equal(mlp[2].weight, original_state["2.weight"]))
        if error_type and len(is_clean_by_pass) == 3:
            raise error_type
        return 0

    sites = {"all": "*:weight"}
    with pytest.raises(error_type) if error_type else nullcontext():
        actstress.stress(mlp, data, sites, {"bitflip": [0.3]}, masks=4, metric=compare_weight)
    assert is_clean_by_pass[:3] == [True, False, False]
    torch.testing.assert_close(mlp.state_dict(), original_state, rtol=0, atol=0)


def test_weight_fault_is_independent_of_autocast_cache(mlp):
    def compute_losses(cache_enabled):
        with torch.autocast("cpu", cache_enabled=cache_enabled):
            return actstress.stress(mlp, [torch.ones(9, 5)], "*:weight", {"jitter": [1]})["loss"]

    assert compute_losses(cache_enabled=True).equals(compute_losses(cache_enabled=False))


def test_embedding_bag_units_are_output_features():
    model = nn.Sequential(nn.EmbeddingBag(12, 3))
    model.max_norm = 1  # a user's attribute, which must not be mistaken for an embedding's
    assert len(actstress.stress(model, [torch.arange(12)[None]], "0:weight", {"spike": [0.9]})) == 3


def test_float8_weight_is_rejected_by_name_and_omitted_by_default(mlp, data):
    mlp[2] = Float8Linear(8, 8)
    with pytest.raises(UserError, match=r"a Tensor of torch\.float8_e4m3fn; .* 16 or more bits"):
        actstress.stress(mlp, data, "2:weight", {"single_bit": [1]})
    sites = set(actstress.sensitivity(mlp, data, distortions={"quantize": [4]})["site"])
    assert sites == {"1", "3", "0:weight", "4:weight"}
