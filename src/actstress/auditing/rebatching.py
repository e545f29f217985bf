"""Checking that rebatched examples keep the logits and labels that they had in the user's batch."""

from collections.abc import Sequence
from copy import copy
from inspect import ismethod
from itertools import chain
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from actstress.auditing.batch_layout import (
    BatchSplitter,
    Example,
    ExampleSet,
    FlatBatch,
    Layout,
    describe_shapes,
)
from actstress.auditing.predictions import Prediction, predict_batch
from actstress.auditing.ranking import select_evenly_spaced
from actstress.injection.padding import IGNORE_INDEX
from actstress.injection.scoring import Scorer
from actstress.injection.state import StateDiff
from actstress.support.errors import UserError, format_error
from actstress.support.tensors import OperationTracer

MAX_REFERENCE_BATCH_SIZE = 128  # a larger reference batch is truncated to this many examples
CHECKED_ROW_COUNT = 6  # per reference batch
# Errors are RMS differences, relative to the RMS of the centred reference logits.
FLOAT32_TOLERANCE = 1e-3
EPSILON_FACTOR = 8  # the tolerance in lower precision, in machine epsilons
NOISE_FACTOR = 2  # the tolerance for a stochastic model, in differences between two seeds
MAX_NOISE_SEED_COUNT = 8
MASKED_LOGIT_MARGIN = 1000  # a class whose logit is this far below the maximum counts as masked


def select_layout(
    scorer: Scorer, batches: Sequence[FlatBatch], layouts: Sequence[Layout], max_batch_size: int
) -> Layout:
    """Return the layout under which rebatched examples best reproduce their original outputs.

    Args:
        scorer: Runs the model and reads its logits and labels.
        batches: The reference batches: a few of the user's batches, all of one structure.
        layouts: The candidates, in order of preference.
        max_batch_size: The maximum size of a joined batch. Batches of size 1 are checked too.

    Raises:
        UserError: If no layout reproduces them within rounding error and the model's randomness.
    """
    checker = _RebatchingChecker(scorer, batches, max_batch_size)
    results = {}
    for layout in layouts:
        results[layout] = checker.measure_error(layout)
        if results[layout].error <= FLOAT32_TOLERANCE:
            return layout
    best_layout = min(results, key=lambda layout: results[layout].error)
    error, description = results[best_layout]
    if error < inf and (
        error <= checker.get_tolerance() or checker.is_within_noise(best_layout, error)
    ):
        return best_layout
    raise UserError(
        "`data`: an audit slices batches along the first axis and rebatches the examples, which "
        f"must keep their outputs and targets. With {describe_shapes(batches[0])}, {description}. "
        "Make the model batch-first, with outputs that depend on no other example or earlier "
        "batch; or use `stress`, which runs your batches unchanged"
    )


class _ExamplePrediction(NamedTuple):
    """One example's predictions, without those labelled `IGNORE_INDEX`."""

    logits: Tensor  # [predictions, classes]
    labels: Tensor  # [predictions]


class _CheckResult(NamedTuple):
    error: float  # relative; infinite if a pass failed, or a shape or label changed
    description: str  # a clause for the error message


class _RebatchingChecker:
    """Compares predictions on rebatched examples with cached predictions on reference batches."""

    def __init__(self, scorer: Scorer, batches: Sequence[FlatBatch], max_batch_size: int) -> None:
        self._scorer = scorer
        self._batches = batches
        self._max_batch_size = max_batch_size
        self._checked_rows = [_select_checked_rows(batch.size) for batch in batches]
        # Keyed by batch index, seed, and the layout that truncated the batch.
        self._reference_cache: dict[tuple[int, int, Layout | None], list[_ExamplePrediction]] = {}
        self._traced_dtypes: set[torch.dtype] = set()  # from all tensors in the reference passes
        self._model_state: StateDiff | None = None  # after the latest reference pass

    def measure_error(self, layout: Layout) -> _CheckResult:
        """Compare joined batches, and batches of size 1, with the reference batches."""
        references = self._predict_references(layout, self._scorer)
        splitter = BatchSplitter(self._batches[0].structure, layout)
        examples = list(chain(*map(splitter.split_batch, self._batches, self._checked_rows)))
        errors = []
        for batch_size in (self._max_batch_size, 1):
            try:
                predictions = self._predict_examples(ExampleSet(examples, batch_size))
            except Exception as exception:
                self._recover_from_error(exception)
                cause = format_error(exception).rstrip(".")
                return _CheckResult(inf, f"a rebatched pass failed ({cause})")
            pairs = [
                (predictions[example], reference)
                for example, reference in zip(examples, references, strict=True)
            ]
            if any(actual.logits.shape != expected.logits.shape for actual, expected in pairs):
                return _CheckResult(inf, "rebatching changed an example's number of predictions")
            if self._batches[0].is_labelled and not all(
                torch.equal(actual.labels, expected.labels) for actual, expected in pairs
            ):
                return _CheckResult(inf, "rebatching changed an example's targets")
            errors.append(_compute_relative_error(pairs, self._get_epsilon()))
        max_error = max(errors)
        return _CheckResult(max_error, f"rebatching changed the logits by {max_error:.1%} (RMS)")

    def get_tolerance(self) -> float:
        """Return the error allowed by the model's least precise operation, or 0 for float32."""
        model = self._scorer.model
        dtypes = self._traced_dtypes & {torch.float16, torch.bfloat16}
        if model.device.type != "cpu":
            dtypes.add(torch.float16)  # TF32 has the same mantissa
        # A dynamically quantised layer, whose `weight` is a method, takes its scale from the batch.
        has_dynamic_quantization = any(
            ismethod(getattr(module, "weight", None)) for module in model.module.modules()
        )
        if has_dynamic_quantization or torch.int8 in self._traced_dtypes:
            dtypes.add(torch.bfloat16)  # also 8 significant bits
        return max((EPSILON_FACTOR * torch.finfo(dtype).eps for dtype in dtypes), default=0)

    def is_within_noise(self, layout: Layout, error: float) -> bool:
        """Return whether another seed changes the reference logits about as much as `error`."""
        expected = self._predict_references(layout, self._scorer)
        reseeded_scorer = copy(self._scorer)
        reseeded_scorer.model = copy(reseeded_scorer.model)
        for _ in range(MAX_NOISE_SEED_COUNT):
            reseeded_scorer.model.seed += 1
            actual = self._predict_references(layout, reseeded_scorer)
            noise = _compute_relative_error(list(zip(actual, expected, strict=True)), epsilon=0)
            if noise == 0 or error <= NOISE_FACTOR * noise:
                return noise > 0
        return False

    def _get_epsilon(self) -> float:
        """Return the machine epsilon of the model's least precise operation."""
        return self.get_tolerance() / EPSILON_FACTOR or torch.finfo(torch.float32).eps

    def _predict_references(self, layout: Layout, scorer: Scorer) -> list[_ExamplePrediction]:
        """Return the predictions for the checked rows of all reference batches."""
        references = []
        for batch_index, batch in enumerate(self._batches):
            truncation_layout = layout if batch.size > MAX_REFERENCE_BATCH_SIZE else None
            try:
                references += self._predict_reference(batch_index, truncation_layout, scorer)
            except Exception as exception:
                if truncation_layout is None:
                    raise
                # Truncation may be the cause, so retry with the whole batch.
                self._recover_from_error(exception)
                references += self._predict_reference(batch_index, None, scorer)
        return references

    def _predict_reference(
        self, batch_index: int, truncation_layout: Layout | None, scorer: Scorer
    ) -> list[_ExamplePrediction]:
        """Return the cached predictions for the checked rows of one reference batch.

        With a `truncation_layout`, only the first `MAX_REFERENCE_BATCH_SIZE` rows are run.
        """
        cache_key = (batch_index, scorer.model.seed, truncation_layout)
        if cache_key not in self._reference_cache:
            flat_batch = self._batches[batch_index]
            if truncation_layout:
                batch_size = MAX_REFERENCE_BATCH_SIZE
                splitter = BatchSplitter(flat_batch.structure, truncation_layout)
                batch = splitter.join_examples(splitter.split_batch(flat_batch, range(batch_size)))
            else:
                batch_size = flat_batch.size
                batch = flat_batch.to_batch()
            with OperationTracer(lambda _, __, result: self._traced_dtypes.add(result.dtype)):
                prediction = predict_batch(scorer, batch)
            self._model_state = prediction.state
            row_indices = self._checked_rows[batch_index]
            self._reference_cache[cache_key] = _extract_rows(prediction, batch_size, row_indices)
        return self._reference_cache[cache_key]

    def _predict_examples(self, examples: ExampleSet) -> dict[Example, _ExamplePrediction]:
        """Run the batches in order. The model's state carries over, as it does under injection."""
        predictions: dict[Example, _ExamplePrediction] = {}
        state = self._model_state
        for group, batch in zip(examples.group_examples(), examples.iter_batches(), strict=True):
            prediction = predict_batch(self._scorer, batch, state=state)
            state = prediction.state
            rows = _extract_rows(prediction, len(group), range(len(group)))
            predictions.update(zip(group, rows, strict=True))
        return predictions

    def _recover_from_error(self, exception: Exception) -> None:
        """Revert the state that a failed pass wrote to the model.

        An out-of-memory error is raised again, because it is not evidence against a layout.
        """
        if type(exception).__name__.endswith("MemoryError"):
            raise exception
        state = self._scorer.model.state
        if diff := state.compute_diff(compare_all=True):
            state.revert_diff(diff)


def _select_checked_rows(batch_size: int) -> list[int]:
    """Return evenly spaced row indices, reversed to expose a model that needs sorted batches."""
    row_indices = range(min(batch_size, MAX_REFERENCE_BATCH_SIZE))
    return select_evenly_spaced(row_indices, CHECKED_ROW_COUNT)[::-1]


def _extract_rows(
    prediction: Prediction, batch_size: int, row_indices: Sequence[int]
) -> list[_ExamplePrediction]:
    """Return the scored predictions of the examples at `row_indices`."""
    if len(prediction.labels) % batch_size:
        raise UserError(
            f"`data`: a batch with {batch_size} rows along the first axis gave "
            f"{len(prediction.labels)} predictions; an audit expects the same number for each row. "
            "Make the model batch-first, with a per-example tensor as its first input, or use "
            "`stress`"
        )
    logits = prediction.logits.unflatten(0, (batch_size, -1))
    labels = prediction.labels.unflatten(0, (batch_size, -1))
    is_scored = labels != IGNORE_INDEX
    return [
        _ExamplePrediction(logits[index][is_scored[index]], labels[index][is_scored[index]])
        for index in row_indices
    ]


def _compute_relative_error(
    pairs: Sequence[tuple[_ExamplePrediction, _ExamplePrediction]], epsilon: float
) -> float:
    """Return RMS(actual − expected) / RMS(expected − its mean), over the unmasked logits.

    Each of `pairs` is (actual, expected). A large common offset would hide any change, so the
    logits are centred. Rounding error grows with that offset, so a difference of `epsilon` times
    each logit's magnitude is not counted.
    """
    squared_error = squared_norm = 0.0
    for actual, expected in pairs:
        reference = expected.logits.float()
        is_unmasked = reference > reference.amax(1, keepdim=True) - MASKED_LOGIT_MARGIN
        excess = ((actual.logits - reference).abs() - epsilon * reference.abs()).clamp(min=0)
        squared_error += excess.where(is_unmasked, 0).nan_to_num(inf, inf).square().sum().item()
        unmasked_logits = reference.where(is_unmasked, torch.nan)
        centered_logits = unmasked_logits - unmasked_logits.nanmean(1, keepdim=True)
        squared_norm += centered_logits.square().nansum().item()
    if not squared_norm:
        return inf if squared_error else 0.0
    return (squared_error / squared_norm) ** 0.5
