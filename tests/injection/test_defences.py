"""The arguments `fill` and `defences` of `stress`."""

import pytest
import torch
from torch import nn

import actstress
from actstress.distortions import sample_masks
from tests.injection.output_capture import capture_outputs


@pytest.mark.parametrize("fill", ["mean", "centred"])
def test_fill_uses_channel_means(fill):
    model = nn.Sequential(nn.Conv2d(2, 4, 1))
    images = torch.randn(4, 2, 4, 4)
    clean_outputs = model(images).detach()
    means = clean_outputs.mean((0, 2, 3), keepdim=True)
    mask = torch.tensor(sample_masks("deletion", 0.5, 4, 1, 0)).float().view(4, 1, 1)
    expected_by_fill = {
        "mean": (clean_outputs * mask).where(mask > 0, means),
        "centred": means + (clean_outputs - means) * mask,
    }
    (actual,) = capture_outputs(model, [images], "0", {"deletion": [0.5]}, fill=fill)
    torch.testing.assert_close(actual, expected_by_fill[fill])


@pytest.mark.parametrize(
    ("defence", "expected"),
    [
        ("clamp", [[-1, 0], [4, 4]]),
        ("unit_clamp", [[-1, 2], [1, 4]]),
        ("soft_cap", [[-4, 0], [4, 4]]),
        (lambda value: value.nan_to_num(7).clamp(-9, 9), [[-9, 7], [9, 9]]),
    ],
)
def test_defence_runs_after_distortion_and_replaces_nan(defence, expected):
    corrupted_value = torch.tensor([[-1e30, torch.nan], [torch.inf, 1e30]])
    distortions = {actstress.Distortion(lambda value, level, draw: corrupted_value): [1]}
    data = [torch.tensor([[-1.0, 2], [1, 4]])]
    model = nn.Sequential(nn.Identity(), nn.Identity())
    for site in ("0", "1:input", "1"):
        (actual,) = capture_outputs(model, data, "0", distortions, defences={site: defence})
        assert actual.tolist() == expected


def test_defence_at_level_zero_is_scored_against_undefended_prediction(mlp):
    inputs = torch.randn(50, 5)
    mlp[4].bias.data -= mlp(inputs).mean(0).detach()
    scores = actstress.stress(mlp, [inputs], "1", {"spike": [0]}, defences={"4": torch.neg})
    assert scores["accuracy"].tolist() == [0]
