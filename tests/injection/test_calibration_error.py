"""The `ece` column of `stress`."""

import pytest
import torch
from torch import nn

import actstress

reference = pytest.importorskip("torchmetrics.functional.classification")


@pytest.mark.parametrize("batch_size", [7, 600])
@pytest.mark.parametrize("class_count", [2, 10, 100])
def test_ece_matches_torchmetrics_at_any_batch_size(class_count, batch_size, device):
    torch.manual_seed(0)
    logits = 2 * torch.randn(600, class_count)
    labels = torch.distributions.Categorical(logits=logits).sample()
    batches = list(zip(logits.split(batch_size), labels.split(batch_size), strict=True))
    model = nn.Sequential(nn.Linear(class_count, class_count))
    model[0].load_state_dict({"weight": torch.eye(class_count), "bias": torch.zeros(class_count)})
    halving = actstress.Distortion(lambda value, level, draw: level * value, "scale", random=False)

    scores = actstress.stress(model.to(device), batches, "0", {halving: [0, 0.5]}, ece=True)

    expected = [
        100
        * reference.multiclass_calibration_error(
            (scale * logits).softmax(1), labels, class_count
        ).item()
        for scale in (1, 0.5)
    ]
    assert scores["ece"].tolist() == pytest.approx(expected, abs=1e-3)
