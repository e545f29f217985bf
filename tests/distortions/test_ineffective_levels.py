"""A level that has no effect at a site is omitted, rather than reported as harmless."""

import pytest
import torch
from torch import nn

import actstress


@pytest.fixture
def narrow_model():
    return nn.Sequential(nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 20), nn.ReLU(), nn.Linear(20, 3))


@pytest.mark.parametrize("entry_point", [actstress.stress, actstress.sensitivity])
def test_ineffective_level_has_no_row(entry_point, narrow_model):
    distortions = {"deletion": [0.1, 0.5], "spike": [0.25]}
    with pytest.warns(UserWarning, match="deletion 0.1, spike 0.25 changes none of the 4 units"):
        scores = entry_point(narrow_model, [torch.randn(9, 5)], ["1", "3"], distortions)
    actual = scores.groupby("site")["level"].agg(set).to_dict()
    assert actual == {"1": {0.5}, "3": {0.1, 0.25, 0.5}}


def test_named_site_with_no_effective_level_is_rejected(narrow_model):
    with pytest.raises(actstress.UserError, match="none of the 4 units at site '1'; use a higher"):
        actstress.stress(narrow_model, [torch.randn(9, 5)], "1", {"deletion": [0, 0.1]})


@pytest.fixture
def settings(npz_path):
    train_params = {"seeds": 2, "epochs": 1}
    return {"data.file": npz_path, "activations": ["gelu"], "model.width": 3, "train": train_params}


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
@pytest.mark.filterwarnings("ignore:deletion 0.3 changes none")
def test_run_omits_ineffective_level(kind, settings, tmp_path):
    report = actstress.run(settings | {"model.kind": kind, "evaluate.masks": 1}, tmp_path)
    assert set(report.seeds.query("distortion == 'deletion'")["level"]) == {0, 0.5, 0.7, 0.9}
    assert "deletion at 0.3" in (tmp_path / "reports/README.md").read_text("utf-8")


@pytest.mark.parametrize(
    "overrides",
    [
        {"distortions.deletion.levels": [0, 0.2]},
        {"train.mask": {"distortion": "deletion", "level": 0.2}},
    ],
)
def test_run_rejects_distortion_with_no_effect(overrides, settings, tmp_path):
    with pytest.raises(actstress.UserError, match=r"0\.2 changes none of the 3 units"):
        actstress.run(settings | overrides, tmp_path)


def test_sweep_averages_only_levels_effective_at_all_widths(settings, captured_figures, tmp_path):
    del settings["model.width"]
    report = actstress.sweep({"model.width": [3, 4]}, settings, tmp_path)
    wide_rows = report.seeds.query("`model.width` == 4 and distortion == 'deletion'")
    actual = report.scores.query("`model.width` == 4 and measure == 'deletion'")["mean"].item()
    assert 0.3 in set(wide_rows["level"])
    assert actual == pytest.approx(wide_rows.query("level > 0.3")["accuracy"].mean())
    assert "leaves out deletion at 0.3" in (tmp_path / "reports/README.md").read_text("utf-8")
