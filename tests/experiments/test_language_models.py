"""A GPT on a text, through `run`, `sweep` and `compare`."""

import pandas as pd
import pytest
import torch
from torch.nn import functional as F

import actstress
from actstress.data.dataset import Dataset

TEXT = "".join(f"{number} squared is {number**2}.\n" for number in range(300))


@pytest.fixture
def settings(tmp_path, captured_figures):
    path = tmp_path / "squares.txt"
    path.write_text(TEXT)
    return {
        "activations": ["swiglu", "gelu"],
        "data.file": path,
        "model": {"kind": "gpt", "width": 12, "context": 8},
        "train": {"seeds": 2, "epochs": 1, "batch_size": 64, "lr": 0.02},
        "evaluate": {"masks": 2, "sites": ["post_activation"]},
        "~distortions.deletion": None,
        "~distortions.spike": None,
        "distortions.noise.levels": [0, 1],
    }


def test_run_reports_loss_of_checkpoints_on_test_windows(settings, tmp_path):
    distortions = {name: {} for name in ("jitter", "quantize", "prune", "single_bit")}
    settings |= {"distortions": distortions, "evaluate.sites": ["pre_activation", "weights"]}
    report = actstress.run(settings, tmp_path / "out")
    data = Dataset.load(tmp_path / "out/data/raw")
    network = actstress.load_checkpoint(tmp_path / "out/data/checkpoints/swiglu/seed-1.safetensors")
    inputs, labels = torch.tensor(data.x_test).long(), torch.tensor(data.y_test).long()
    expected = F.cross_entropy(network(inputs).mT, labels).item()
    clean_rows = report.seeds.query("activation == 'swiglu' and seed == 1 and level == 0")
    assert clean_rows["loss"].tolist() == pytest.approx([expected] * 10, rel=1e-5)
    assert "The metric is loss" in report.finding
    page = (tmp_path / "out/reports/README.md").read_text("utf-8")
    assert f"Loss per character on the {len(inputs)} test windows" in page
    assert "Learned nothing" not in page


@pytest.mark.parametrize("metric", ["auto", "accuracy"])
def test_network_no_better_than_character_frequencies_is_not_ranked(metric, settings, tmp_path):
    report = actstress.run(settings | {"train.lr": 1e-4, "report.metric": metric}, tmp_path / "out")
    assert report.finding.startswith("The networks learned nothing")
    unigram_loss = Dataset.load(tmp_path / "out/data/raw").info.unigram_loss
    page = (tmp_path / "out/reports/README.md").read_text("utf-8")
    assert f"does not clearly beat guessing ({unigram_loss:.3f} nats)" in page


def test_tuning_selects_lowest_loss_and_matching_equalizes_it(settings, tmp_path):
    settings |= {"train.epochs": 4}
    tune = {"train.lr": [0.0001, 0.02]}
    report = actstress.sweep(None, settings, tmp_path / "out", tune=tune, match=True)
    choices = report.seed_choices
    assert set(choices["train.lr"]) == {0.02}
    assert (choices.groupby("seed")["held_out_loss"].nunique() == 1).all()
    epochs = choices.groupby("seed")["epochs_trained"]
    assert (epochs.max() == 4).all()
    assert (epochs.min() < 4).all()
    assert "matched on held-out loss" in (tmp_path / "out/reports/README.md").read_text("utf-8")


def test_compare_defaults_to_loss(settings, tmp_path):
    settings |= {"activations": ["gelu"]}
    results = {name: tmp_path / name for name in ("short", "long")}
    short = actstress.run(settings, results["short"])
    long = actstress.run(settings | {"train.epochs": 3}, results["long"])
    changes = actstress.compare(results, tmp_path / "comparison").changes
    losses = pd.Series([run.seeds.query("level == 0")["loss"].mean() for run in (short, long)])
    actual = changes.query("measure == 'clean'")["mean"].item()
    assert actual == pytest.approx(losses.diff()[1], abs=1e-4)
    assert actual < 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"distortions.pgd": {}}, "pgd changes numeric inputs"),
        ({"distortions.gaussian_noise": {}}, "gaussian_noise changes numeric inputs"),
        ({"train.adversarial.epsilon": 0.1}, "needs floating-point inputs"),
        ({"model.context": 1000}, "model.context=1000 needs 20,010"),
        ({"model.norm": "batch"}, "norm=batch does not suit kind=gpt"),
    ],
)
def test_run_and_sweep_reject_settings_that_do_not_suit_text(
    overrides, message, settings, tmp_path
):
    with pytest.raises(actstress.UserError, match=message):
        actstress.run(settings | overrides, tmp_path / "run")
    with pytest.raises(actstress.UserError, match=message):
        actstress.sweep({"model.width": [4, 8]}, settings | overrides, tmp_path / "sweep")
