"""Calibrating the clamp's limits, and measuring its cost on clean data."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import isfinite
from typing import Any, NamedTuple

import torch
from torch import Tensor

from actstress.auditing.auditor import Auditor
from actstress.auditing.batch_layout import get_batch_size
from actstress.auditing.defences import ClampLimits
from actstress.auditing.predictions import is_language_model, predict_batch
from actstress.auditing.sampling import Sample
from actstress.evaluation.defences import apply_clamp
from actstress.evaluation.metrics import compute_correct_and_loss
from actstress.injection.batches import Batch
from actstress.injection.example_scores import find_top_classes
from actstress.injection.hooks import ValueSite
from actstress.injection.padding import IGNORE_INDEX
from actstress.support.errors import UserError

CLAMP_RANGE_FACTOR = 2  # the clamp's limits, as a multiple of the observed range


class CleanResults(NamedTuple):
    """The clamp's limits, and the model's behaviour on clean data.

    Attributes:
        limits: The clamp's limits, calibrated on the selection half of the sample.
        accuracy: The unclamped accuracy over both halves, in percent.
        loss: The unclamped cross-entropy over both halves, in nats.
        held_out_count: The number of held-out examples.
        changed_count: The number of held-out examples in which the clamp changed any prediction.
        class_count: The number of classes in the model's output.
        observed_class_count: The number of distinct labels in the selection half, or of
            predicted classes if there are no labels.
        is_language_model: Whether the classes are the tokens of a vocabulary.
    """

    limits: ClampLimits
    accuracy: float
    loss: float
    held_out_count: int
    changed_count: int
    class_count: int
    observed_class_count: int
    is_language_model: bool


class RangeObserver:
    """Tracks the minimum and maximum value of each site."""

    def __init__(self) -> None:
        self._extremes: dict[Any, list[Tensor]] = {}  # by site and call, [(minimum, maximum)]

    def observe(self, site: Hashable, value: Tensor) -> None:
        if value.numel():
            self._extremes.setdefault(site, []).append(torch.stack([value.amin(), value.amax()]))

    def clear(self) -> None:
        self._extremes.clear()

    def get_ranges(self) -> dict[Any, tuple[float, float]]:
        """Return each site's range, widened to include 0. It is NaN if any value was NaN."""
        ranges = {}
        for site, extremes in self._extremes.items():
            low, high = torch.cat([*extremes, extremes[0].new_zeros(1)]).aminmax()
            ranges[site] = low.item(), high.item()
        return ranges

    def exceeds_limits(self, limits: ClampLimits) -> bool:
        """Return whether a clamp to `limits` would have changed any observed value."""
        return not all(
            limits[site][0] <= low and high <= limits[site][1]
            for site, (low, high) in self.get_ranges().items()
            if site in limits
        )


def calibrate_clamp(auditor: Auditor, sites: Sequence[ValueSite], sample: Sample) -> CleanResults:
    """Set clamp limits for `sites` on `sample.selection`, and test them on `sample.held_out`."""
    scorer = auditor.scorer
    batch_scores: list[Tensor] = []  # each is [2, predictions]: accuracy, then loss
    observed_classes: set[int] = set()
    observer = RangeObserver()

    def run_clean_pass(batch: Batch) -> tuple[Tensor, Tensor]:
        """Record the ranges and scores of `batch`, and return its logits and labels."""
        hooks = {site: partial(observer.observe, site) for site in sites}
        logits, labels, _ = predict_batch(scorer, batch, hooks)
        is_scored = labels != IGNORE_INDEX
        is_correct, losses = compute_correct_and_loss(logits, labels.clamp(min=0))
        batch_scores.append(torch.stack([100.0 * is_correct, losses.float()])[:, is_scored].cpu())
        return logits, labels

    for batch in sample.selection.iter_batches():
        logits, labels = run_clean_pass(batch)
        observed_classes.update(labels[labels != IGNORE_INDEX].unique().tolist())
    has_token_classes = auditor.metric == "next_token" or is_language_model(
        scorer.model, batch, logits
    )
    limits = {
        site: (CLAMP_RANGE_FACTOR * low, CLAMP_RANGE_FACTOR * high)
        for site, (low, high) in observer.get_ranges().items()
    }
    for site, limit in limits.items():
        if not all(map(isfinite, limit)):
            raise UserError(
                f"site {site.name!r} has the clean range {limit}; expected finite values to set "
                "the clamp's limits, so check the data and the weights"
            )

    changed_count = 0
    for batch in sample.held_out.iter_batches():
        observer.clear()
        logits, labels = run_clean_pass(batch)
        if observer.exceeds_limits(limits):  # otherwise the clamp changes nothing
            clamped_logits = predict_batch(scorer, batch, create_clamp_hooks(limits)).logits
            is_changed = find_top_classes(clamped_logits) != find_top_classes(logits)
            is_changed &= labels != IGNORE_INDEX
            changed_count += int(is_changed.view(get_batch_size(batch), -1).any(1).sum())
    accuracy, loss = torch.cat(batch_scores, 1).mean(1).tolist()
    return CleanResults(
        limits=limits,
        accuracy=accuracy,
        loss=loss,
        held_out_count=len(sample.held_out),
        changed_count=changed_count,
        class_count=logits.shape[1],
        observed_class_count=len(observed_classes),
        is_language_model=has_token_classes,
    )


def create_clamp_hooks(limits: ClampLimits) -> dict[ValueSite, Callable[[Tensor], Tensor]]:
    return {site: partial(apply_clamp, low=low, high=high) for site, (low, high) in limits.items()}
