"""`evaluate_distortion` against a reference implementation, and across its two runners."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.utils import prune

from actstress import load_checkpoint, stress
from actstress.distortions import DISTORTIONS, sample_masks
from actstress.distortions.params import validate_distortion
from actstress.evaluation import stacked
from actstress.evaluation.params import EvaluateParams
from actstress.evaluation.subset import select_test_examples
from actstress.experiments.checkpoint_set import CheckpointSet, iter_batches
from actstress.experiments.scoring import evaluate_distortion
from actstress.injection import calibration
from actstress.models.checkpoints import read_checkpoint, write_checkpoint
from actstress.models.params import BLOCK_SITES, ModelParams
from actstress.support.devices import select_device
from actstress.support.errors import UserError
from actstress.training.params import TrainParams
from actstress.training.trainer import train_activation
from tests.reference import ReferenceMLP, scale_pixels, score_reference

TRAIN_PARAMS = TrainParams(seeds=3, epochs=2, batch_size=50, lr=0.01)
DEEP_MODEL = ModelParams(depth=3, width=9, bottleneck=6, residual=True, norm="rms")
CPU = torch.device("cpu")


def train_checkpoints(directory, data, activation="gelu", model=None, device=CPU):
    model = model or ModelParams()
    train_activation(activation, model, TRAIN_PARAMS, data, directory / activation, device)
    return CheckpointSet(directory, [activation], model, TRAIN_PARAMS, data, device)


def compute_scores(checkpoints, distortion="deletion", levels=(0, 0.5), has_ece=False, **params):
    """Return the score table for three draws. `params` are fields of `EvaluateParams`."""
    path = checkpoints.directory / "scores.csv"
    evaluate_params = EvaluateParams(masks=3, **params)
    distortion_params = validate_distortion(distortion, {"levels": levels})
    evaluate_distortion(checkpoints, evaluate_params, distortion, distortion_params, path, has_ece)
    return pd.read_csv(path)


def create_reference_intervention(network, data, target, mask, params):
    """Return a function that applies `mask` at `target`, a (layer, site), and the defences."""
    clean_values = {}

    def record_value(layer, site, value):
        return clean_values.setdefault((layer, site), value)

    with torch.no_grad():
        network(scale_pixels(data.x_train), record_value)

    def intervene(layer, site, value):
        clean_value = clean_values[layer, site]
        if (layer, site) == target:
            multipliers = torch.tensor(np.resize(mask, value.shape[1])).float()
            value = value * multipliers
            if params.get("fill") == "centred":
                value = value + (1 - multipliers) * clean_value.mean(0)
            if params.get("fill") == "mean":
                value = torch.where(multipliers == 0, clean_value.mean(0), value)
        if site == "post_activation" and params.get("clamp") == "layer":
            value = value.clamp(clean_value.min(), clean_value.max())
        if site == "post_activation" and params.get("clamp") == "unit":
            value = value.clamp(clean_value.amin(0), clean_value.amax(0))
        return value

    return intervene


@pytest.mark.parametrize("tile_size", [2**18, 700], ids=["whole", "tiled"])
@pytest.mark.parametrize(
    ("activation", "model", "distortion", "params"),
    [
        ("gelu", ModelParams(), "deletion", {}),
        ("tanh", ModelParams(), "noise", {}),
        ("relu", ModelParams(norm="none"), "spike", {"clamp": "layer"}),
        ("swiglu", ModelParams(), "deletion", {"fill": "mean"}),
        ("gelu-tanh", DEEP_MODEL, "deletion", {"layer": 1, "fill": "mean", "clamp": "unit"}),
        ("softmax-gelu", DEEP_MODEL, "spike", {"layer": -1}),
        ("gelu", DEEP_MODEL, "noise", {"layer": 0}),
        ("dyt", DEEP_MODEL, "spike", {"layer": 1, "fill": "centred"}),
    ],
)
def test_stacked_scores_equal_reference_loop(
    activation, model, distortion, params, tile_size, data, device, tmp_path, monkeypatch
):
    monkeypatch.setitem(stacked.MAX_TILE_ELEMENTS, device.type, tile_size)
    checkpoints = train_checkpoints(tmp_path, data, activation, model, device)
    scores = compute_scores(checkpoints, distortion, sites=BLOCK_SITES, **params)
    assert len(scores) == 3 * 3 * (1 + 3)
    layer = params.get("layer", -1) % model.depth
    for row in scores.itertuples():
        _, weights = read_checkpoint(tmp_path / activation / f"seed-{row.seed}.safetensors")
        network = ReferenceMLP(activation, model, weights)
        mask = sample_masks(distortion, row.level, model.widths[layer], 3, row.seed)[row.mask]
        intervene = create_reference_intervention(network, data, (layer, row.site), mask, params)
        expected = score_reference(network, data, intervene)
        assert (row.accuracy, row.loss) == pytest.approx(expected, rel=2e-5)


def test_scores_do_not_depend_on_other_levels(data, tmp_path):
    checkpoints = train_checkpoints(tmp_path, data)
    actual = compute_scores(checkpoints, "noise", (0, 0.5, 1.0)).query("level == 1")
    expected = compute_scores(checkpoints, "noise", (1.0,))
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected)


@pytest.mark.parametrize("kind", ["mlp", "vit"])
def test_diverged_seed_has_nan_rows_and_affects_no_other_seed(kind, data, tmp_path):
    checkpoints = train_checkpoints(tmp_path, data, model=ModelParams(kind=kind))
    original_scores = compute_scores(checkpoints)
    metadata, weights = read_checkpoint(tmp_path / "gelu/seed-1.safetensors")
    weights["head.bias"][:] = np.nan
    write_checkpoint(tmp_path / "gelu", metadata.model_copy(update={"diverged": True}), weights)
    scores = compute_scores(checkpoints)
    assert scores["accuracy"].isna().equals(original_scores["seed"] == 1)
    assert scores.dropna().equals(original_scores.query("seed != 1"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": ModelParams(width=11)}, "model.width=10, expected 11"),
        ({"train": TRAIN_PARAMS.model_copy(update={"lr": 1.0})}, "train.lr=0.01, expected 1.0"),
    ],
)
def test_scoring_rejects_checkpoints_with_different_params(changes, message, data, tmp_path):
    with pytest.raises(UserError, match=message):
        compute_scores(replace(train_checkpoints(tmp_path, data), **changes))
    assert not (tmp_path / "scores.csv").exists()


@pytest.mark.gpu
def test_gpu_checkpoints_are_reproducible_and_score_equally_on_cpu(data, tmp_path):
    checkpoints = train_checkpoints(tmp_path / "a", data, device=select_device("cuda"))
    train_checkpoints(tmp_path / "b", data, device=select_device("cuda"))
    for path in (tmp_path / "a/gelu").iterdir():
        assert path.read_bytes() == (tmp_path / "b/gelu" / path.name).read_bytes()
    cpu_scores = compute_scores(replace(checkpoints, device=CPU))
    np.testing.assert_allclose(cpu_scores["loss"], compute_scores(checkpoints)["loss"], rtol=2e-5)


@pytest.mark.parametrize(
    "distortion", [name for name, entry in DISTORTIONS.items() if not entry.acts_on_input]
)
@pytest.mark.parametrize("params", [{}, {"fill": "centred", "clamp": "unit", "layer": 0}])
def test_stacked_and_hooked_runners_give_equal_scores(
    distortion, params, data, device, tmp_path, monkeypatch
):
    monkeypatch.setitem(stacked.MAX_TILE_ELEMENTS, device.type, 3000)
    checkpoints = train_checkpoints(tmp_path, data, "swiglu-dyt", DEEP_MODEL, device)
    hardware_levels = {"quantize": [0, 3], "bitflip": [0, 0.003], "single_bit": [0, 1]}
    levels = hardware_levels.get(distortion, [0, 0.5])
    stacked_scores = compute_scores(checkpoints, distortion, levels, sites=BLOCK_SITES, **params)
    monkeypatch.setattr("actstress.models.inspection._can_stack", lambda *args: False)
    monkeypatch.delattr(stacked.StackedRunner, "score_test_set")
    hooked_scores = compute_scores(checkpoints, distortion, levels, sites=BLOCK_SITES, **params)
    # Rounding can move a value across a quantization step, or change a bit that is flipped.
    is_exact = distortion not in hardware_levels
    np.testing.assert_allclose(
        stacked_scores.pop("accuracy"), hooked_scores.pop("accuracy"), atol=0 if is_exact else 1
    )
    np.testing.assert_allclose(
        stacked_scores.pop("loss"), hooked_scores.pop("loss"), rtol=2e-5 if is_exact else 2e-2
    )
    assert stacked_scores.equals(hooked_scores)


@pytest.mark.parametrize("kind", ["mlp", "cnn", "tests.example_plugins.RecurrentNetwork"])
def test_weights_site_quantizes_every_weight_matrix(kind, data, tmp_path):
    checkpoints = train_checkpoints(tmp_path, data, model=ModelParams(kind=kind, depth=2))
    scores = compute_scores(checkpoints, "quantize", [2], sites=["weights", "pre_norm"])
    assert scores["site"].tolist() == ["weights", "pre_norm"] * 3
    network = load_checkpoint(tmp_path / "gelu/seed-1.safetensors", allow_imports=True)
    for name, weight in network.state_dict().items():
        if weight.dim() > 1 and "norm" not in name:
            scales = weight.flatten(1).abs().amax(1)
            zeros = torch.zeros_like(scales, dtype=torch.int32)
            weight.copy_(torch.fake_quantize_per_channel_affine(weight, scales, zeros, 0, -1, 1))
    expected = score_reference(lambda inputs, _: network(inputs), data, None)
    assert tuple(scores.loc[2, ["accuracy", "loss"]]) == pytest.approx(expected, rel=1e-4)


def test_weights_site_mask_skips_output_layer(data, tmp_path):
    scores = compute_scores(train_checkpoints(tmp_path, data), "spike", [0.9], sites=["weights"])
    network = load_checkpoint(tmp_path / "gelu/seed-0.safetensors")
    mask = sample_masks("spike", 0.9, 10, 3, 0)[0]
    network.blocks[0].linear.weight.data *= torch.tensor(mask).float()[:, None]
    expected = score_reference(lambda inputs, _: network(inputs), data, None)
    assert tuple(scores.loc[0, ["accuracy", "loss"]]) == pytest.approx(expected, rel=1e-4)


def test_scoring_rejects_checkpoints_with_different_data(data, tmp_path):
    other_data = replace(data, info=data.info.model_copy(update={"fingerprint": "other"}))
    with pytest.raises(UserError, match=r"data\.fingerprint=.*, expected 'other'"):
        compute_scores(replace(train_checkpoints(tmp_path, data), data=other_data))


def test_overflow_counts_as_misclassification_not_divergence(data, tmp_path):
    scores = compute_scores(
        train_checkpoints(tmp_path, data), "bitflip", [0, 0.01], sites=["pre_norm", "weights"]
    )
    assert scores["accuracy"].notna().all()
    overflow_rows = scores[np.isinf(scores["loss"])]
    assert set(overflow_rows["site"]) == {"pre_norm", "weights"}
    assert (overflow_rows["level"] > 0).all()
    # The examples that did not overflow are still scored.
    assert overflow_rows.query("site == 'pre_norm'")["accuracy"].min() > 10


def test_plugin_distortion_receives_values_of_single_network(data, tmp_path):
    checkpoints = train_checkpoints(tmp_path, data)
    path = tmp_path / "custom.csv"
    evaluate_params = EvaluateParams(masks=1, sites="post_activation")
    distortion_values = {"function": "tests.example_plugins.subtract_scaled_mean", "levels": [2]}
    distortion_params = validate_distortion("custom", distortion_values)
    evaluate_distortion(checkpoints, evaluate_params, "custom", distortion_params, path)
    _, weights = read_checkpoint(tmp_path / "gelu/seed-2.safetensors")

    def subtract_mean(layer, site, value):
        return value - 2 * value.mean() if site == "post_activation" else value

    expected = score_reference(ReferenceMLP("gelu", ModelParams(), weights), data, subtract_mean)
    actual = tuple(pd.read_csv(path).loc[2, ["accuracy", "loss"]])
    assert actual == pytest.approx(expected, rel=1e-4)


def test_hooked_runner_calibrates_once_for_all_sites(data, tmp_path, monkeypatch):
    checkpoints = train_checkpoints(tmp_path, data, model=ModelParams(kind="cnn", width=3))
    scores_by_site = [compute_scores(checkpoints, "jitter", sites=[site]) for site in BLOCK_SITES]
    observations = []
    observe = calibration.observe_activations
    monkeypatch.setattr(
        calibration, "observe_activations", lambda *args: observations.append(observe(*args))
    )
    actual = compute_scores(checkpoints, "jitter", sites=BLOCK_SITES)
    assert len(observations) == TRAIN_PARAMS.seeds
    expected = pd.concat(scores_by_site).sort_values("seed", kind="stable", ignore_index=True)
    assert actual.equals(expected)


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
def test_ece_column_equals_ece_of_whole_test_set(kind, data, tmp_path, monkeypatch):
    monkeypatch.setitem(stacked.MAX_TILE_ELEMENTS, "cpu", 700)
    monkeypatch.setattr("actstress.experiments.scoring.MAX_CPU_BATCH_SIZE", 30)
    checkpoints = train_checkpoints(tmp_path, data, model=ModelParams(kind=kind))
    scores = compute_scores(checkpoints, "noise", has_ece=True, sites="post_activation")
    pd.testing.assert_frame_equal(
        scores.drop(columns="ece"), compute_scores(checkpoints, "noise", sites="post_activation")
    )
    network = load_checkpoint(tmp_path / "gelu/seed-2.safetensors")
    batches = iter_batches(data, "test", data.info.test_examples)
    expected = stress(network, batches, "*post_activation", {"noise": [0, 0.5]}, 3, 2, ece=True)
    np.testing.assert_allclose(scores.query("seed == 2")["ece"], expected["ece"], rtol=1e-4)


def test_layer_all_distorts_every_block(data, tmp_path):
    checkpoints = train_checkpoints(tmp_path, data, model=DEEP_MODEL)
    scores = compute_scores(checkpoints, "prune", [0.7], layer="all")
    _, weights = read_checkpoint(tmp_path / "gelu/seed-1.safetensors")

    def prune_pre_norm(layer, site, value):
        ranks = value.abs().argsort(1).argsort(1)
        return value * (ranks >= round(0.7 * value.shape[1])) if site == "pre_norm" else value

    expected = score_reference(ReferenceMLP("gelu", DEEP_MODEL, weights), data, prune_pre_norm)
    assert tuple(scores.loc[1, ["accuracy", "loss"]]) == pytest.approx(expected, rel=1e-4)


def test_layer_all_equals_only_layer(data, tmp_path):
    checkpoints = train_checkpoints(tmp_path, data)
    assert compute_scores(checkpoints, layer="all").equals(compute_scores(checkpoints))


def test_weights_site_prunes_like_l1_unstructured(data, tmp_path):
    scores = compute_scores(train_checkpoints(tmp_path, data), "prune", [0.7], sites=["weights"])
    network = load_checkpoint(tmp_path / "gelu/seed-0.safetensors")
    for layer in (network.blocks[0].linear, network.head):
        prune.l1_unstructured(layer, "weight", 0.7)
    expected = score_reference(lambda inputs, _: network(inputs), data, None)
    assert tuple(scores.loc[0, ["accuracy", "loss"]]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("distortion", ["noise", "contrast", "fgsm"])
def test_examples_param_scores_same_subset_for_every_distortion(distortion, data, tmp_path):
    checkpoints = train_checkpoints(tmp_path, data)
    scores = compute_scores(checkpoints, distortion, sites=["pre_norm", "weights"], examples=40)
    network = load_checkpoint(tmp_path / "gelu/seed-1.safetensors")
    subset = select_test_examples(data, 40)
    expected = score_reference(lambda inputs, _: network(inputs), subset, None)
    clean_rows = scores.query("seed == 1 and level == 0")[["accuracy", "loss"]]
    np.testing.assert_allclose(clean_rows, [expected] * len(clean_rows), rtol=1e-4)
