"""The checks of networks and plug-ins that run before training."""

import pytest
import torch

from actstress.config.overrides import load_params
from actstress.data.dataset import Dataset
from actstress.experiments.preflight import run_preflight
from actstress.models.blueprint import Blueprint
from actstress.models.inspection import inspect_network
from actstress.models.params import ModelParams
from actstress.support.errors import UserError


def test_inspect_network_lists_unit_counts_by_site():
    blueprint = Blueprint("swiglu", ModelParams(kind="vit", depth=2, bottleneck=3), (1, 8, 8), 5)
    sites = inspect_network(blueprint, torch.ones(2, 1, 8, 8)).sites
    assert sites == blueprint.model.sites
    assert sites["pre_norm"] == (10, 10)
    assert sites["pre_activation"] == (40, 12)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("activations=[gelu, plugins.absent.Snake]", "cannot import plugins.absent.Snake"),
        ("activations=[plugins.activations.snake]", "has no attribute 'snake'"),
        (
            "activations=[tests.example_plugins.drop_odd_units]",
            r"turns the shape \(3, 10\) into \(3, 5\)",
        ),
        ("activations=[torch.nn.Linear]", "does not work as an activation"),
        (
            "activations=[tests.example_plugins.PairwiseLinear];model.width=9",
            "units must be even; got 9",
        ),
        ("activations=[math.pi]", "does not work as an activation"),
        (
            "model.kind=tests.example_plugins.build_with_wrong_class_count",
            r"returns \(2, 3\) .* expected logits of shape \(2, 10\)",
        ),
        (
            "model.kind=tests.example_plugins.build_with_wrong_input_size",
            "shapes cannot be multiplied",
        ),
        (
            "model.kind=tests.example_plugins.build_with_wrong_unit_count",
            "has 9 units, but axis -1",
        ),
        ("model.kind=tests.example_plugins.build_non_module", "returns str"),
        ("model.kind=tests.example_plugins.build_without_sites", "mark one with actstress.Site"),
        ("model.kind=plugins.networks.post_norm_mlp;train.dropout=0.1", "site post_activation"),
        ("model.kind=plugins.networks.post_norm_mlp;evaluate.layer=1", "from -1 to 0"),
        (
            "activations=[tests.example_plugins.overwrite_saved_tensor]",
            "modified by an inplace operation",
        ),
        (
            "model.kind=tests.example_plugins.build_with_half_unit_count",
            "has 392 units, but axis -1",
        ),
        (
            "distortions.custom={function: tests.example_plugins.shift_with_python_rng, levels: 1}",
            "draw.normal",
        ),
        (
            "train.mask={distortion: tests.example_plugins.scale_in_place, level: 0.5}",
            "inplace operation",
        ),
        (
            "train.mask={distortion: actstress.distortions.schemes.QUANTIZE, level: 2}",
            "no gradient",
        ),
        ("model.kind=gpt", "needs text"),
        (
            "distortions.custom={function: tests.example_plugins.omit_draw_parameter, levels: 1}",
            "value, level, draw",
        ),
        ("train.mask={distortion: tests.example_plugins.absent, level: 1}", "cannot import"),
    ],
)
def test_preflight_rejects_invalid_component(overrides, message, data):
    with pytest.raises(UserError, match=message):
        run_preflight(load_params(overrides=overrides.split(";")), data)


@pytest.mark.parametrize(
    "overrides",
    [
        "model.kind=cnn;"
        "distortions.custom={function: tests.example_plugins.blur_rows, levels: 0.5}",
        "model.kind=cnn;train.mask={distortion: tests.example_plugins.blur_rows, level: 0.5}",
        "model.kind=tests.example_plugins.build_with_capitalized_site;"
        "evaluate.sites=[Pixels, weights]",
        "model.kind=plugins.networks.post_norm_mlp;activations=[swiglu];train.mask.level=1",
        "distortions.custom={function: Bitflip, format: INT8}",
    ],
)
def test_preflight_accepts_valid_component(overrides, data):
    run_preflight(load_params(overrides=overrides.split(";")), data)


@pytest.mark.parametrize("kind", ["cnn", "vit"])
def test_preflight_rejects_image_network_on_tabular_data(kind, mnist_arrays):
    table_arrays = {
        key: array[:, 14, 9:16] if key.startswith("x") else array
        for key, array in mnist_arrays.items()
    }
    data = Dataset.from_arrays("table", table_arrays)
    with pytest.raises(UserError, match="needs images, but the data is a table of 7 columns"):
        run_preflight(load_params(overrides=[f"model.kind={kind}"]), data)


def test_preflight_rejects_weight_with_unknown_unit_axis(data):
    params = load_params(
        overrides=["model.kind=tests.example_plugins.BareWeightNetwork", "evaluate.sites=weights"]
    )
    with pytest.raises(UserError, match="cannot infer which axis of site ':weight'"):
        run_preflight(params, data)
