"""Corruptions and attacks in the pipeline, against `stress` on the same network."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from actstress import load_checkpoint, stress
from actstress.config.grid import parse_grid
from actstress.config.overrides import load_params
from actstress.data.dataset import Dataset
from actstress.distortions import DISTORTIONS
from actstress.distortions.params import validate_distortion
from actstress.evaluation import corrupted_inputs, stacked
from actstress.evaluation.params import EvaluateParams
from actstress.experiments import scoring
from actstress.experiments.checkpoint_set import iter_batches
from actstress.experiments.preflight import run_preflight
from actstress.experiments.run import run_pipeline
from actstress.experiments.sweep import run_sweep
from actstress.models.checkpoints import read_checkpoint, write_checkpoint
from actstress.models.params import BLOCK_SITES, ModelParams
from actstress.support.errors import UserError
from tests.experiments.test_scoring import CPU, compute_scores, train_checkpoints

INPUT_DISTORTIONS = [name for name, entry in DISTORTIONS.items() if entry.acts_on_input]
METRICS = ["accuracy", "loss", "ece"]


@pytest.fixture(scope="module", params=["mlp", "cnn"])
def checkpoints(request, data, tmp_path_factory):
    """Checkpoints for the stacked runner, then for the hooked one."""
    model = ModelParams(kind=request.param)
    return train_checkpoints(tmp_path_factory.mktemp("checkpoints"), data, model=model)


@pytest.fixture(scope="module")
def table():
    """A table whose scaled inputs exceed the range −1 to 1."""
    inputs = np.random.default_rng(0).normal(size=(400, 3)) * [1, 10, 100]
    labels = (inputs[:, 0] > 1).astype(int)
    arrays = {"x_train": inputs[:300], "y_train": labels[:300]}
    return Dataset.from_arrays("rows", arrays | {"x_test": inputs[300:], "y_test": labels[300:]})


def stress_checkpoint(checkpoints, distortions, **arguments):
    """Score seed 1 with `stress`, in batches of a size that the pipeline does not use."""
    network = load_checkpoint(checkpoints.directory / "gelu/seed-1.safetensors")
    batches = iter_batches(checkpoints.data, "test", 120)
    return stress(network, batches, None, distortions, input_range=(-1, 1), ece=True, **arguments)


@pytest.mark.parametrize("name", INPUT_DISTORTIONS)
def test_input_distortion_scores_equal_stress(name, checkpoints, monkeypatch):
    monkeypatch.setitem(stacked.MAX_TILE_ELEMENTS, "cpu", 700)
    levels = DISTORTIONS[name].levels[::2]
    scores = compute_scores(checkpoints, name, levels, has_ece=True, sites=BLOCK_SITES)
    assert scores[["seed", "site", "level", "mask"]].to_numpy().tolist() == [
        [seed, "input", pytest.approx(level), 0] for seed in range(3) for level in levels
    ]
    expected = stress_checkpoint(checkpoints, {name: levels})
    np.testing.assert_allclose(scores.query("seed == 1")[METRICS], expected[METRICS], rtol=1e-3)
    assert scores["loss"].isna().equals((scores["level"] > 0) & (name == "pgd"))


@pytest.mark.parametrize("name", ["brightness", "fgsm"])
def test_input_distortion_applies_clamp(name, checkpoints):
    scores = compute_scores(checkpoints, name, [0.5], has_ece=True, clamp="unit")
    expected = stress_checkpoint(
        checkpoints,
        {name: [0.5]},
        defences={"*post_activation": "unit_clamp"},
        calibration=iter_batches(checkpoints.data, "train", 200),
    )
    np.testing.assert_allclose(scores.query("seed == 1")[METRICS], expected[METRICS], rtol=2e-5)
    assert not scores["loss"].equals(compute_scores(checkpoints, name, [0.5])["loss"])


@pytest.mark.parametrize("max_elements", [2**28, 1], ids=["one pass", "a pass per level"])
def test_corruption_is_computed_once_for_all_networks(max_elements, checkpoints, monkeypatch):
    expected = compute_scores(checkpoints, "blur", [0, 0.5, 1])
    monkeypatch.setattr(scoring, "MAX_CORRUPTED_ELEMENTS", max_elements)
    blur = DISTORTIONS["blur"]
    image_counts = []

    def count_and_blur(images, level, draw):
        image_counts.append(len(images))
        return blur.function(images, level, draw)

    monkeypatch.setitem(DISTORTIONS, "blur", replace(blur, function=count_and_blur))
    assert compute_scores(checkpoints, "blur", [0, 0.5, 1]).equals(expected)
    assert sum(image_counts) == 2 * checkpoints.data.info.test_examples


def test_attack_by_dotted_path_equals_fgsm(checkpoints, tmp_path):
    entry = {"function": "tests.example_plugins.GRADIENT_ATTACK", "levels": [0, 0.03]}
    params = validate_distortion("mine", entry)
    scoring.evaluate_distortion(checkpoints, EvaluateParams(), "mine", params, tmp_path / "a.csv")
    actual = pd.read_csv(tmp_path / "a.csv").assign(distortion="fgsm")
    pd.testing.assert_frame_equal(actual, compute_scores(checkpoints, "fgsm", [0, 0.03]), rtol=1e-3)


@pytest.mark.parametrize("name", ["gaussian_noise", "pgd"])
def test_diverged_seed_has_nan_rows_under_input_distortion(name, data, tmp_path):
    checkpoints = train_checkpoints(tmp_path, data)
    metadata, weights = read_checkpoint(tmp_path / "gelu/seed-1.safetensors")
    weights["head.bias"][:] = np.nan
    write_checkpoint(tmp_path / "gelu", metadata.model_copy(update={"diverged": True}), weights)
    scores = compute_scores(checkpoints, name, [0, 0.1], examples=20)
    assert scores["accuracy"].isna().equals(scores["seed"] == 1)


def test_table_noise_is_share_of_range_and_unclipped(table):
    clean, noisy = (
        corrupted_inputs.corrupt_test_inputs(table, DISTORTIONS["gaussian_noise"], level, CPU)
        for level in (0, 0.1)
    )
    assert noisy.abs().max() > 2
    assert (noisy - clean).std() == pytest.approx(0.1 * 2, rel=0.15)


def test_table_attack_is_share_of_range_and_unclipped(table, tmp_path):
    scores = compute_scores(train_checkpoints(tmp_path, table), "fgsm", [0.1])
    network = load_checkpoint(tmp_path / "gelu/seed-0.safetensors")
    ((inputs, labels),) = iter_batches(table, "test", 100)
    torch.nn.functional.cross_entropy(network(inputs.requires_grad_()), labels).backward()
    logits = network(inputs + 0.1 * 2 * inputs.grad.sign())
    expected = torch.nn.functional.cross_entropy(logits, labels).item()
    assert scores.loc[0, "loss"] == pytest.approx(expected, rel=1e-4)


def test_preflight_accepts_only_noise_and_attacks_on_table(table):
    run_preflight(load_params(overrides=["distortions={gaussian_noise: {}, pgd: {}}"]), table)
    with pytest.raises(UserError, match="contrast needs images"):
        run_preflight(load_params(overrides=["distortions.contrast={}"]), table)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("blur: {levels: [10]}", "blur level 10 has a radius of 30 pixels"),
        (
            "mine: {function: tests.example_plugins.OVERSHOOTING_ATTACK, levels: [0.1]}",
            "moved an input by 0.2",
        ),
    ],
)
def test_preflight_rejects_invalid_input_distortion(entry, message, data):
    with pytest.raises(UserError, match=message):
        run_preflight(load_params(overrides=[f"distortions={{{entry}}}"]), data)


@pytest.mark.filterwarnings("ignore:prune 0.01 changes none")
def test_run_reports_subset_all_layers_and_input_site(small_overrides, captured_figures, tmp_path):
    overrides = [
        "distortions={pgd: {levels: [0, 0.1]}, contrast: {}, prune: {levels: [0, 0.01, 0.5]}}",
        "evaluate={examples: 50, layer: ALL}",
        "model.depth=2",
    ]
    report = run_pipeline(load_params(overrides=small_overrides + overrides), tmp_path)
    distortions_by_site = report.seeds.groupby("site")["distortion"].agg(set).to_dict()
    assert distortions_by_site == {"input": {"pgd", "contrast"}, "pre_norm": {"prune", "spike"}}
    page = (tmp_path / "reports/README.md").read_text("utf-8")
    for phrase in ("the 50 test examples", "in all 2 hidden layers", "prune at 0.01"):
        assert phrase in page


@pytest.mark.parametrize("match", [False, True], ids=["tuned", "matched"])
def test_tuned_sweep_scores_ece_on_subset(match, small_overrides, captured_figures, tmp_path):
    overrides = [
        *small_overrides,
        "train={epochs: 8, batch_size: 20}",
        "distortions={fgsm: {levels: [0, 0.1]}, contrast: {levels: [0, 0.5]}}",
        "evaluate.examples=50",
        "report.metric=ece",
    ]
    seeds = run_sweep(parse_grid(None, overrides, ["train.lr=0.003,0.01"], match), tmp_path).seeds
    assert seeds["ece"].between(0, 100).all()
    clean_rows = seeds.query("level == 0").groupby(["activation", "seed"])["ece"]
    assert clean_rows.size().tolist() == [3] * 4
    np.testing.assert_allclose(clean_rows.min(), clean_rows.max(), rtol=1e-4)
    if not match:  # matching interpolates between snapshots
        assert (seeds.query("site == 'input'")["accuracy"] % (100 / 50) == 0).all()
