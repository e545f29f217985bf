"""Scores on data with no labels: agreement with the clean model, and `output_error`."""

import pytest
import torch
from torch import nn

import actstress

SCALE = actstress.Distortion(lambda value, level, draw: value * level, "scale", random=False)


@pytest.mark.parametrize("tie_cause", ["saturated sigmoids", "bfloat16", "all zero"])
def test_accuracy_at_level_zero_is_100_percent_despite_ties(tie_cause, mlp):
    inputs = torch.randn(500, 5)
    if tie_cause == "saturated sigmoids":
        mlp[4].bias.data += 50
        mlp.append(nn.Sigmoid())
    elif tie_cause == "bfloat16":
        mlp[4].bias.data += 100
        mlp = mlp.bfloat16()
        inputs = inputs.bfloat16()
    else:
        mlp.append(nn.Threshold(99, 0))
    top_outputs = mlp(inputs).topk(2).values
    assert (top_outputs[:, 0] == top_outputs[:, 1]).any()
    scores = actstress.stress(mlp, inputs.split(200), "3", {SCALE: [0, 1]})
    assert scores["accuracy"].tolist() == [100, 100]


@pytest.mark.parametrize(
    "last_layer", [nn.Identity(), nn.Sigmoid()], ids=["regression", "multi-label"]
)
def test_output_error_matches_definition(last_layer, mlp, device):
    mlp[4].weight.data[0] = 0  # a constant output, which is excluded
    model = mlp.append(last_layer).to(device)
    inputs = torch.randn(50, 5).to(device)
    clean_outputs = model(inputs)[:, 1:]
    distorted_outputs = model[4:](3 * model[:4](inputs))[:, 1:]
    rms_changes = (distorted_outputs - clean_outputs).square().mean(0).sqrt()
    expected = (rms_changes / clean_outputs.std(0, correction=0)).mean()
    scores = actstress.stress(model, inputs.split(16), "3", {SCALE: [0, 3]})
    assert scores["output_error"].tolist() == pytest.approx([0, expected.item()], rel=1e-4)


def test_output_error_detects_change_when_predictions_are_unchanged(mlp):
    mlp[4].bias.data[0] += 99  # so the first output is always the largest
    distortions = {"jitter": [2], SCALE: [1e39]}
    scores = actstress.stress(mlp, [torch.randn(50, 5)], "3", distortions, masks=1)
    assert scores["accuracy"][0] == 100
    assert scores["output_error"][0] > 1
    assert scores["output_error"][1] == torch.inf


def test_output_error_at_level_zero_includes_defences(mlp):
    defences = {"1": lambda value: value.clamp(max=0.1)}
    scores = actstress.stress(mlp, [torch.randn(50, 5)], "3", {SCALE: [0]}, defences=defences)
    assert scores["output_error"].item() > 0


def test_stress_omits_output_error_with_labels_and_rejects_mixed_batches(mlp):
    data = [(torch.randn(9, 5), torch.randint(3, (9,)))]
    assert list(actstress.stress(mlp, data, "3"))[-2:] == ["accuracy", "loss"]
    with pytest.raises(actstress.UserError, match="first batch is labelled but a later one is not"):
        actstress.stress(mlp, [*data, (torch.randn(9, 5), None)], "3")


def test_stress_rejects_non_finite_clean_outputs(mlp):
    inputs = torch.randn(9, 5).index_fill(0, torch.tensor([4]), torch.nan)
    with pytest.raises(actstress.UserError, match="clean outputs hold NaN"):
        actstress.stress(mlp, [inputs], "3")
