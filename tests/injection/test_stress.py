"""`stress` and `sites`: agreement with reference implementations, side effects and errors."""

from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet18
from torchvision.models.convnext import CNBlock, LayerNorm2d

import actstress
from actstress.distortions import sample_masks
from actstress.distortions.params import validate_distortion
from actstress.evaluation.params import EvaluateParams
from actstress.experiments.checkpoint_set import CheckpointSet
from actstress.experiments.scoring import evaluate_distortion
from actstress.injection.stress import DEFAULT_STRESS_LEVELS
from actstress.models.params import BLOCK_SITES, ModelParams
from actstress.support.errors import UserError
from actstress.training.params import TrainParams
from actstress.training.trainer import train_activation
from tests.reference import scale_pixels

NOISE = {"noise": [1]}
MASK_COUNT = 3


class InPlaceModel(nn.Module):
    """Ignores its in-place ReLU's result, and modifies an earlier output in small batches only."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(5, 6)
        self.relu = nn.ReLU(inplace=True)
        self.last = nn.Linear(6, 3)
        self.site = nn.Tanh()

    def forward(self, x):
        hidden = self.first(x)
        branch = self.site(hidden)
        if len(x) < 5:
            hidden += branch
        hidden = hidden + branch
        self.relu(hidden)
        return self.last(hidden)


class SideEffectModel(nn.Module):
    """Calls a module twice, modifies an output in place, and has a layer with a side effect."""

    def __init__(self, uses_side_effect):
        super().__init__()
        self.first = nn.Linear(5, 6)
        self.shared = nn.Linear(6, 6)
        self.last = nn.Linear(6, 3)
        self.site = nn.Tanh()
        self.uses_side_effect = uses_side_effect
        self.call_counter = iter(range(99))  # an iterator, because `stress` would restore an int
        self.first.forward = self.run_first_layer

    def run_first_layer(self, x, side_outputs):
        next(self.call_counter)
        side_outputs["scale"] = x.sum()
        return nn.Linear.forward(self.first, x)

    def forward(self, x):
        side_outputs = {"scale": 1}
        hidden = self.shared(self.first(x, side_outputs))
        hidden += self.shared(self.site(hidden))
        return self.last(hidden) * (side_outputs["scale"] if self.uses_side_effect else 1)


class InterruptingLayer(nn.Module):
    """Changes its buffers in each pass, and raises in pass `interrupted_pass`, counted from 1."""

    def __init__(self, interrupted_pass):
        super().__init__()
        self.interrupted_pass = interrupted_pass
        self.pass_counter = iter(range(1, 999))
        self.register_buffer("call_count", torch.zeros(()))
        self.register_buffer("history", torch.zeros(1))
        self.register_buffer("last_input", None)

    def forward(self, x):
        self.call_count += 1
        self.last_input = x
        self.history = torch.cat([self.history, torch.rand(1)])
        if next(self.pass_counter) == self.interrupted_pass:
            raise KeyboardInterrupt
        return x


@pytest.fixture
def mlp():
    return nn.Sequential(
        nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 3)
    )


@pytest.fixture
def batches():
    return [(torch.randn(size, 5), torch.randint(3, (size,))) for size in (7, 2)]


def compute_losses(model, batches, site, **options):
    return actstress.stress(model, batches, site, NOISE, MASK_COUNT, **options)["loss"].tolist()


@torch.no_grad()
def compute_reference_losses(model, batches, site, mask_shape):
    """Return `pytest.approx` of the loss under each noise mask, from a hook and uncached passes."""
    model = deepcopy(model).eval()
    module = model.get_submodule(site)
    labels = torch.cat([batch_labels for _, batch_labels in batches])
    losses = []
    for mask in sample_masks("noise", 1, mask_shape[0], MASK_COUNT, 0):
        mask = torch.tensor(mask).float().view(mask_shape)
        with module.register_forward_hook(lambda _, __, output, mask=mask: output * mask):
            logits = torch.cat([model(inputs.clone()) for inputs, _ in batches])
        losses.append(F.cross_entropy(logits, labels).item())
    return pytest.approx(losses, rel=1e-5)


def compute_mean_square(outputs, targets):
    return outputs.float().square().mean()


def find_unit_axes(model, input_shape):
    return actstress.sites(model, torch.randn(input_shape)).set_index("site")["axis"]


@pytest.mark.parametrize("distortion", DEFAULT_STRESS_LEVELS)
def test_stress_matches_pipeline_on_checkpoint(distortion, data, device, tmp_path):
    model_params = ModelParams()
    train_params = TrainParams(seeds=2, epochs=2, batch_size=50)
    train_activation("gelu", model_params, train_params, data, tmp_path / "gelu", device)
    checkpoints = CheckpointSet(tmp_path, ["gelu"], model_params, train_params, data, device)
    evaluate_distortion(
        checkpoints,
        EvaluateParams(sites=BLOCK_SITES),
        distortion,
        validate_distortion(distortion, {}),
        tmp_path / "scores.csv",
    )
    expected = pd.read_csv(tmp_path / "scores.csv").query("seed == 1").loc[:, "distortion":]

    network = actstress.load_checkpoint(tmp_path / "gelu/seed-1.safetensors").to(device)
    inputs = scale_pixels(data.x_test)
    labels = torch.tensor(data.y_test)
    batches = zip(inputs.split(150), labels.split(150), strict=True)
    distortions = {distortion: DEFAULT_STRESS_LEVELS[distortion]}
    actual = actstress.stress(network, batches, ["blocks.0.p*"], distortions, seed=1)
    pipeline_site_names = dict(zip(actual["site"].unique(), BLOCK_SITES, strict=True))
    actual["site"] = actual["site"].map(pipeline_site_names)
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True), rtol=2e-5)


@pytest.mark.parametrize(
    ("site", "width"), [("conv1", 64), ("layer3.1.relu", 256), ("layer4", 512)]
)
def test_stress_masks_resnet_channels_in_every_call(site, width):
    model = resnet18()
    data = [(torch.randn(2, 3, 32, 32), torch.randint(1000, (2,))) for _ in range(2)]
    actual = compute_losses(model, data, site)
    assert actual == compute_reference_losses(model, data, site, (width, 1, 1))


def test_sites_lists_widths_axes_and_calls():
    table = actstress.sites(resnet18(), torch.randn(1, 3, 64, 64)).set_index("site")
    assert table.loc["layer1.0.relu"].tolist() == ["ReLU", 1, 64, 2]
    assert table.loc["fc:input"].tolist() == ["Linear", -1, 512, 1]
    model = nn.Sequential(nn.Conv1d(2, 6, 1), nn.ReLU(), nn.Linear(6, 6), nn.ReLU())
    assert find_unit_axes(model, (1, 2, 6))[["1", "2:input", "3"]].tolist() == [1, -1, -1]


def test_sites_infers_axis_when_sizes_are_equal():
    assert find_unit_axes(nn.Sequential(nn.Linear(3, 8), nn.GLU()), (2, 8, 3))["1"] == -1
    assert find_unit_axes(nn.Sequential(nn.LSTM(4, 8, bidirectional=True)), (2, 8, 4))["0"] == -1
    assert find_unit_axes(nn.Sequential(nn.ReLU(), nn.Conv1d(3, 4, 1)), (2, 3, 5))["0"] == 1
    convnext = nn.Sequential(CNBlock(8, 1, 0), LayerNorm2d(8))
    assert find_unit_axes(convnext, (2, 8, 8, 8))[["0.block.4", "0", "1"]].tolist() == [-1, 1, 1]


def test_in_place_changes_are_applied_exactly_once(batches):
    model = InPlaceModel()
    actual = compute_losses(model, batches, "site")
    assert actual == compute_reference_losses(model, batches, "site", (6,))
    expected = compute_losses(model, batches, "last:input")
    assert len(set(expected)) == 3
    for site in ("relu", "relu:input"):
        assert compute_losses(model, batches, site) == pytest.approx(expected)


def test_axis_argument_overrides_inferred_axis():
    model = nn.Sequential(nn.Conv1d(2, 4, 1), nn.Flatten(), nn.Linear(24, 3))
    data = [(torch.randn(5, 2, 6), torch.randint(3, (5,)))]
    actual = compute_losses(model, data, "0", axis=2)
    assert actual == compute_reference_losses(model, data, "0", (6,))


def test_in_place_module_matches_reference_and_does_not_modify_data(mlp, batches):
    actual = compute_losses(mlp, iter(batches), "2:input")
    assert actual == compute_reference_losses(mlp, batches, "1", (8,))
    model = nn.Sequential(nn.LeakyReLU(0.5, inplace=True), mlp)
    original_batches = deepcopy(batches)
    actual = compute_losses(model, batches, "0")
    assert actual == compute_reference_losses(model, batches, "0", (5,))
    assert torch.equal(batches[0][0], original_batches[0][0])


@pytest.mark.parametrize(("uses_side_effect", "calls_per_batch"), [(False, 2), (True, 4)])
def test_prefix_cache_is_used_only_when_exact(uses_side_effect, calls_per_batch, batches):
    model = SideEffectModel(uses_side_effect)
    actual = compute_losses(model, batches, "site")
    assert actual == compute_reference_losses(model, batches, "site", (6,))
    assert next(model.call_counter) == len(batches) * calls_per_batch
    assert model.first.forward == model.run_first_layer


@pytest.mark.parametrize("interrupted_pass", [1, 2, 3, 4, None])
def test_stress_restores_model_and_global_state(interrupted_pass, mlp, batches):
    mlp.append(InterruptingLayer(interrupted_pass))
    mlp[3].eval()
    original_model = deepcopy(mlp)
    original_rng_state = torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt) if interrupted_pass else nullcontext():
        actstress.stress(mlp, batches, ["2", "4:input"])
    torch.testing.assert_close(mlp.state_dict(), original_model.state_dict(), rtol=0, atol=0)
    for actual, expected in zip(mlp.modules(), original_model.modules(), strict=True):
        assert actual.training == expected.training
        assert vars(actual).keys() == vars(expected).keys()
        assert not actual._forward_hooks
        assert not actual._forward_pre_hooks
    assert torch.equal(torch.get_rng_state(), original_rng_state)
    assert torch.backends.mha.get_fastpath_enabled()


def test_stress_disables_transformer_fast_path():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 2)
    is_padding = torch.arange(5) >= torch.tensor([[5], [3]])
    data = [({"src": torch.randn(2, 5, 8), "src_key_padding_mask": is_padding}, None)]
    options = {"distortions": {"noise": [0, 1]}, "masks": 2, "metric": lambda x, _: x[..., 0]}
    scores = actstress.stress(model, data, ["*.linear1", "layers.0.self_attn"], **options)
    assert scores.groupby("site")["score"].nunique().tolist() == [3, 3, 3]
    with pytest.raises(UserError, match="was never called"):
        actstress.stress(model, data, "layers.0.self_attn.out_proj", **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_scores_match_float32_and_stay_finite(dtype, mlp, batches):
    half_batches = [(inputs.to(dtype), targets) for inputs, targets in batches]
    expected = compute_losses(mlp, batches, "2")
    assert compute_losses(mlp.to(dtype), half_batches, "2") == pytest.approx(expected, rel=0.02)
    near_overflow_data = [(torch.full((1, 9), 60_000, dtype=dtype), None)]
    model = nn.Sequential(nn.Identity())
    scores = actstress.stress(model, near_overflow_data, "0", metric=compute_mean_square)
    assert np.isfinite(scores["score"]).all()


def test_stress_accepts_custom_mask_function_and_metric(mlp, batches):
    def delete_all_units(width, level, rng):
        return np.zeros(width)

    distortions = {delete_all_units: [0, 1]}
    scores = actstress.stress(mlp, batches, "2", distortions, masks=1, metric=compute_mean_square)
    clean_outputs = mlp.eval()(torch.cat([inputs for inputs, _ in batches]))
    expected = [
        compute_mean_square(outputs, None).item() for outputs in (clean_outputs, mlp[4].bias)
    ]
    assert scores["score"].tolist() == pytest.approx(expected)
    assert set(scores["distortion"]) == {"delete_all_units"}


def test_summary_and_plot_of_single_model_report_intervals_over_masks(mlp, batches):
    scores = actstress.stress(mlp, batches, ["0", "2"], NOISE)
    summary = actstress.summarize(scores, "loss")
    assert summary["sd"].tolist() == pytest.approx(scores.groupby("site")["loss"].std().tolist())
    assert set(summary["interval_over"]) == {"masks"}
    figure = actstress.plot(summary)
    assert "over masks" in figure.texts[0].get_text()
    assert figure.axes[0].get_ylabel() == "loss"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sites": "layer1.0.rleu"}, "did you mean 'layer1.0.relu'"),
        ({"sites": "*.gelu"}, "unknown site"),
        ({"sites": []}, "`sites` is empty"),
        ({"data": iter(())}, "`data` is empty.* may be exhausted"),
        ({"data": (torch.ones(3, 3, 8, 8), torch.ones(3))}, "`data` is a single .* pairs"),
        ({"distortions": {"spoke": [0.5]}}, "did you mean 'spike'"),
        ({"distortions": {"spike": [2]}}, "out of range"),
        ({"distortions": {lambda width, level, rng: [1]: [1]}}, "must return 64"),
        ({"data": [(torch.ones(2, 3, 8, 8), torch.tensor([0, -1]))]}, "is -1; .* from 0 to 999"),
        ({"data": [(torch.ones(2, 3, 8, 8), torch.ones(2))]}, "cannot read logits"),
        ({"metric": lambda outputs, targets: {"level": 1}}, "names other than"),
        ({"masks": 0}, "masks"),
        ({"axis": 7}, "axis 7"),
        ({"metric": "accuracy"}, "unknown metric"),
    ],
)
def test_stress_rejects_invalid_argument(overrides, message):
    defaults = {"data": [(torch.ones(2, 3, 8, 8), torch.tensor([0, 1]))], "sites": "relu"}
    with pytest.raises(UserError, match=message):
        actstress.stress(resnet18(), **(defaults | overrides))
