"""The schemes of `quantize` in the pipeline: both runners, runs, sweeps and their reports."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from actstress import UserError, compare_models
from actstress.config.grid import parse_grid
from actstress.config.overrides import load_params
from actstress.distortions.params import validate_distortion
from actstress.evaluation import stacked
from actstress.evaluation.params import EvaluateParams
from actstress.experiments.run import run_pipeline
from actstress.experiments.scoring import evaluate_distortion
from actstress.experiments.sweep import run_sweep
from actstress.models.params import BLOCK_SITES, ModelParams
from actstress.reporting.names import get_scheme_labels
from tests.experiments.test_scoring import train_checkpoints

pytestmark = pytest.mark.usefixtures("captured_figures")


def test_stacked_and_hooked_runners_agree_under_each_scheme(data, device, tmp_path, monkeypatch):
    monkeypatch.setitem(stacked.MAX_TILE_ELEMENTS, device.type, 20_000)
    checkpoints = train_checkpoints(tmp_path, data, "swiglu", ModelParams(width=36), device)
    bit_widths = {"per_tensor": 4, "dynamic": 4, "fp8": 8, "mx": 4, "nvfp4": 4}

    def compute_losses(scheme):
        entry = validate_distortion("quantize", {"scheme": scheme, "levels": [bit_widths[scheme]]})
        path = tmp_path / "scores.csv"
        evaluate_distortion(checkpoints, EvaluateParams(sites=BLOCK_SITES), "quantize", entry, path)
        return pd.read_csv(path)["loss"].tolist()

    stacked_losses = list(map(compute_losses, bit_widths))
    monkeypatch.setattr("actstress.models.inspection._can_stack", lambda *args: False)
    monkeypatch.delattr(stacked.StackedRunner, "score_test_set")
    np.testing.assert_allclose(stacked_losses, list(map(compute_losses, bit_widths)), rtol=1e-3)
    assert len(set(map(tuple, stacked_losses))) == len(bit_widths)


def test_run_scores_and_names_several_schemes(small_overrides, captured_figures, tmp_path):
    distortions = (
        "distortions={quantize: {scheme: nvfp4}, fp8: {function: quantize, scheme: fp8}, "
        "mxfp4: {function: quantize, scheme: mx, levels: [4]}}"
    )
    sites = "evaluate.sites=[post_activation, weights]"
    overrides = [*small_overrides, distortions, "~distortions.spike", sites]
    run_pipeline(load_params(None, overrides), tmp_path)
    seeds = pd.read_csv(tmp_path / "reports/seeds.csv")
    levels = seeds.groupby("distortion")["level"].agg(set).to_dict()
    assert levels == {"quantize": {0, 4}, "fp8": {0, 8}, "mxfp4": {4}}
    page = (tmp_path / "reports/README.md").read_text("utf-8").replace("\\", "")
    assert "NVFP4 rounds to E2M1 floats" in page
    for name in ("answer", "levels", "robustness"):
        assert "NVFP4" in (tmp_path / f"reports/tables/{name}.md").read_text("utf-8")
    panels = captured_figures["accuracy"].axes[:3]
    assert {axes.get_title("left").partition(",")[0] for axes in panels} == {
        "NVFP4",
        "FP8",
        "mxfp4 (MX)",
    }
    assert {axes.get_xlabel() for axes in panels} == {"bits"}


def test_scheme_labels_stay_distinct_for_repeated_scheme():
    labels = get_scheme_labels({"quantize": "mx", "mx": "mx", "spike": None})
    assert labels == {"quantize": "quantize (MX)", "mx": "mx (MX)"}


def test_sweep_over_schemes_uses_each_scheme_default_levels(small_overrides, tmp_path):
    overrides = ["distortions.quantize.scheme=fp8,mx", "~distortions.spike"]
    run_sweep(parse_grid(None, [*small_overrides, *overrides]), tmp_path)
    seeds = pd.read_csv(tmp_path / "reports/seeds.csv")
    levels = seeds.groupby("distortions.quantize.scheme")["level"].agg(set).to_dict()
    assert levels == {"fp8": {0, 8}, "mx": {0, 4, 6, 8}}


def test_run_rejects_group_at_value_site_before_training(small_overrides, training_calls, tmp_path):
    params = load_params(None, [*small_overrides, "distortions.quantize.scheme=group"])
    with pytest.raises(UserError, match="only to weights, but site 'pre_norm' is a value"):
        run_pipeline(params, tmp_path)
    assert training_calls == []


def test_compare_models_applies_group_only_to_weights(tmp_path):
    models = {
        name: [nn.Sequential(nn.Linear(6, 8), activation, nn.Linear(8, 3)) for _ in range(2)]
        for name, activation in {"relu": nn.ReLU(), "tanh": nn.Tanh()}.items()
    }
    batches = [(torch.randn(30, 6), torch.arange(30) % 3)]
    compare_models(models, batches, tmp_path, distortions={"quantize": {"scheme": "group"}})
    assert set(pd.read_csv(tmp_path / "seeds.csv")["site"]) == {"weights"}
