"""Per-example scores, against a float64 computation from the log-probabilities."""

import pytest
import torch

from actstress.injection.example_scores import ExampleAccumulator
from actstress.injection.outputs import ClassificationTask

EXAMPLE_COUNT = 6
CLASS_COUNT = 50


def score_logits(clean_logits, logits, labels):
    task = ClassificationTask(lambda outputs: outputs, labels, lambda outputs: outputs)
    accumulator = ExampleAccumulator(task, len(labels), clean_logits)
    accumulator.add_pass(logits)
    return {name: sums[0, 0] for name, sums in accumulator.pop_sums().items()}


@pytest.fixture
def clean_logits():
    """Logits with a large offset, as GPT-2's have, and a masked class."""
    torch.manual_seed(0)
    logits = 5 * torch.randn(EXAMPLE_COUNT, CLASS_COUNT) - 100
    return logits.index_fill(1, torch.tensor([CLASS_COUNT - 1]), -1e9)


@pytest.mark.parametrize("has_autocast", [False, True])
def test_kl_and_loss_are_accurate_from_tiny_to_huge_changes(clean_logits, has_autocast):
    scales = torch.tensor([1e-3, 0.1, 3, 100, 1e4, 1e20])[:, None]
    logits = clean_logits + scales * torch.randn_like(clean_logits) + 7
    labels = torch.arange(EXAMPLE_COUNT)
    with torch.autocast("cpu", enabled=has_autocast):
        scores = score_logits(clean_logits, logits, labels)
    log_p, log_q = clean_logits.double().log_softmax(1), logits.double().log_softmax(1)
    expected_kl = (log_p.exp() * (log_p - log_q)).sum(1)
    assert scores["kl"] == pytest.approx(expected_kl.numpy(), rel=1e-3, abs=0)
    assert scores["loss"] == pytest.approx(-log_q[labels, labels].numpy(), rel=1e-4)
    expected_rises = (log_p - log_q)[labels, labels].numpy()
    assert scores["rise_in_loss"] == pytest.approx(expected_rises, rel=1e-3, abs=1e-5)
    assert not scores["non_finite"].any()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_logit_affects_only_its_example(clean_logits, value):
    logits = clean_logits.clone()
    logits[0, 3] = value
    scores = score_logits(clean_logits, logits, clean_logits.argmax(1))
    other_count = EXAMPLE_COUNT - 1
    assert scores["kl"].tolist() == [torch.inf] + [0] * other_count
    for name in ("non_finite", "changed", "fall_in_accuracy"):
        assert scores[name].tolist() == [100] + [0] * other_count
