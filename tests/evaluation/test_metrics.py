"""Per-example correctness and loss."""

from math import inf, nan

import pytest
import torch
from torch.nn.functional import cross_entropy

from actstress.evaluation.metrics import compute_correct_and_loss


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        ([2, 1, 0], True),
        ([2e-20, 1e-20, 0], True),
        ([3e38, -3e38, 0], True),
        ([1, 1, 0], False),
        ([0, 1, 0], False),
        ([inf, 1, 0], False),
        ([2, 1, -inf], False),
        ([2, 1, nan], False),
        ([nan, 1, 0], False),
    ],
)
def test_correctness_requires_finite_logits_and_strict_maximum(logits, expected):
    logits = torch.tensor(logits, dtype=torch.float32)
    is_correct, loss = compute_correct_and_loss(logits, labels=torch.tensor(0))
    assert is_correct.item() is expected
    assert not loss.isnan()


@pytest.mark.parametrize("axis", [2, -2])
def test_metrics_accept_any_class_axis(axis):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 3, 4, 50, generator=generator)
    labels = torch.randint(4, (50,), generator=generator)
    original_logits = logits.clone()
    is_correct, losses = compute_correct_and_loss(logits, labels, axis)
    assert torch.equal(is_correct, original_logits.argmax(2) == labels)
    expected = cross_entropy(
        original_logits.movedim(2, 1), labels.expand(2, 3, 50), reduction="none"
    )
    torch.testing.assert_close(losses, expected)
    assert torch.equal(logits, original_logits)
