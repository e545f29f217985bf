"""Per-example scores of each forward pass, relative to the clean pass."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from actstress.evaluation.metrics import compute_correct_and_loss
from actstress.injection.outputs import ClassificationTask
from actstress.injection.padding import IGNORE_INDEX
from actstress.injection.sums import Sums, get_tile_size

METRICS = ["kl", "changed", "non_finite", "accuracy", "loss", "fall_in_accuracy", "rise_in_loss"]
MAX_LOGIT_CHANGE = 60  # its exponential is well within the range of float32


class ExampleAccumulator:
    """Sums the `METRICS` over each example's predictions. `scoring.py` describes the interface.

    Args:
        task: The batch's labels, and how to read its logits.
        example_count: The number of examples in the batch.
        clean_logits: The reference logits, [predictions, classes], which are scored only once.
    """

    def __init__(self, task: ClassificationTask, example_count: int, clean_logits: Tensor) -> None:
        self.read_outputs = task.read_logits
        # [examples, positions]
        self._is_scored = (task.labels != IGNORE_INDEX).view(example_count, -1)
        self._tile_row_count = max(1, get_tile_size(task.labels.device) // clean_logits.shape[1])
        label_tiles = task.labels.clamp(min=0).split(self._tile_row_count)
        self._references = list(
            map(_score_reference, clean_logits.split(self._tile_row_count), label_tiles)
        )
        self._sums: list[Tensor] = []  # by pass, [metrics, examples]

    def add_pass(self, outputs: Any) -> None:
        tiles = self.read_outputs(outputs).split(self._tile_row_count)
        metrics = torch.cat(list(map(_compute_metrics, tiles, self._references)), 1)
        metrics = metrics.unflatten(1, self._is_scored.shape)  # [metrics, examples, positions]
        self._sums.append(metrics.where(self._is_scored, 0).sum(2))

    def pop_sums(self) -> Sums:
        sums = torch.stack(self._sums, 1)  # [metrics, passes, examples]
        self._sums = []
        counts = self._is_scored.sum(1).expand_as(sums)
        sums_and_counts = torch.stack([sums, counts], 2).cpu().numpy().astype(float)
        return dict(zip(METRICS, sums_and_counts, strict=True))


def find_top_classes(logits: Tensor) -> Tensor:
    """Return the index of each row's first maximum in `logits` [predictions, classes]."""
    if logits.device.type == "cpu" and logits.dtype == torch.float32:  # NumPy's is vectorized
        return torch.from_numpy(logits.detach().numpy().argmax(1))
    return logits.argmax(1)


def has_non_finite_logit(logits: Tensor) -> Tensor:
    """Return whether each row of `logits` [predictions, classes] holds NaN or an infinity."""
    return ~(logits.amax(1).isfinite() & logits.amin(1).isfinite())


class _Reference(NamedTuple):
    """The clean scores of a tile of predictions. The first two have a class axis."""

    logits: Tensor
    probabilities: Tensor
    labels: Tensor
    top_classes: Tensor
    is_correct: Tensor
    loss: Tensor


def _score_reference(logits: Tensor, labels: Tensor) -> _Reference:
    logits = logits.to(torch.float32, copy=True)
    is_correct, loss = compute_correct_and_loss(logits, labels)
    return _Reference(logits, logits.softmax(1), labels, find_top_classes(logits), is_correct, loss)


def _compute_metrics(logits: Tensor, reference: _Reference) -> Tensor:
    """Compute the `METRICS` of `logits` [predictions, classes], as [metrics, predictions]."""
    labels = reference.labels
    kl, rise_in_loss, is_non_finite = _compare_logits(logits.float(), reference)
    top_classes = find_top_classes(logits)
    is_changed = (top_classes != reference.top_classes) | is_non_finite
    is_correct = top_classes == labels
    if logits.device.type == "cpu":  # only these rows can tie; selecting them would stall a GPU
        rows = is_correct.nonzero()[:, 0]
        is_correct[rows] = compute_correct_and_loss(logits[rows], labels[rows])[0]
    else:
        is_correct = compute_correct_and_loss(logits, labels)[0]
    percentages = 100.0 * torch.stack([is_changed, is_non_finite, is_correct, reference.is_correct])
    changed, non_finite, accuracy, reference_accuracy = percentages
    fall_in_accuracy = reference_accuracy - accuracy
    loss = (reference.loss + rise_in_loss).clamp_(min=0).nan_to_num_(torch.inf, torch.inf)
    return torch.stack([kl, changed, non_finite, accuracy, loss, fall_in_accuracy, rise_in_loss])


def _compare_logits(logits: Tensor, reference: _Reference) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's KL divergence from `reference`, rise in loss, and non-finite flag.

    With p the clean probabilities, and d the change in the logits minus its mean under p, the KL
    divergence is log(1 + Σ p·(exp d − 1 − d)). Each term is non-negative, so a small divergence is
    not lost to cancellation. Rows in which exp d could overflow use the log-probabilities instead.
    """
    p = reference.probabilities
    changes = logits - reference.logits
    changes -= (p * changes).sum(1, keepdim=True)
    kl = changes.expm1().sub_(changes).mul_(p).sum(1).log1p_()
    rise_in_loss = kl - changes.gather(1, reference.labels[:, None])[:, 0]
    is_non_finite = torch.zeros_like(kl, dtype=torch.bool)
    is_in_range = changes.amax(1) <= MAX_LOGIT_CHANGE  # false if any logit is not finite
    if not is_in_range.all():
        rows = (~is_in_range).nonzero()[:, 0]
        log_ratios = reference.logits[rows].log_softmax(1) - logits[rows].log_softmax(1)
        kl[rows] = (p[rows] * log_ratios).sum(1).clamp_(min=0)
        rise_in_loss[rows] = log_ratios.gather(1, reference.labels[rows, None])[:, 0]
        is_non_finite[rows] = has_non_finite_logit(logits[rows])
    kl, rise_in_loss = torch.stack([kl, rise_in_loss]).nan_to_num_(torch.inf, torch.inf)
    return kl, rise_in_loss, is_non_finite
