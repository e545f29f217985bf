"""Accumulating a batch's metrics on the device, with one transfer to the host for many passes.

Each accumulator has three methods:

- `read_outputs(outputs)` extracts what is scored from the model's outputs.
- `add_pass(outputs)` scores one forward pass.
- `pop_sums()` returns and clears the `Sums` of the passes added since its previous call.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import copy
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actstress.evaluation.metrics import (
    ECE,
    compute_confidence,
    compute_correct_and_loss,
    sum_calibration_bins,
)
from actstress.injection.batches import check_decoder_inputs, count_examples, find_encoder_decoders
from actstress.injection.example_scores import ExampleAccumulator
from actstress.injection.model import WrappedModel
from actstress.injection.outputs import (
    ClassificationTask,
    OutputReader,
    OutputSelector,
    select_output,
)
from actstress.injection.padding import IGNORE_INDEX
from actstress.injection.state import StateDiff
from actstress.injection.sums import Reduction, Sums, get_tile_size
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.torch_internals import tree_map_only

BUILT_IN_METRICS = ("auto", "classification", "next_token")
KEY_COLUMNS = ("distortion", "site", "level", "mask")
# With fewer classes, reductions are faster if the predictions are the last axis.
MIN_LAST_AXIS_CLASS_COUNT = 64

Metric = Callable[[Any, Any], Any]  # (outputs, targets) to values


class ClassificationAccumulator:
    """Sums accuracy in percent, cross-entropy and, with `has_ece`, the calibration bins.

    Small logits are buffered and scored together.
    """

    def __init__(self, task: ClassificationTask, has_ece: bool = False) -> None:
        self.read_outputs = task.read_logits
        is_scored = task.labels != IGNORE_INDEX
        self._prediction_count = int(is_scored.sum())
        # None if all predictions are scored.
        self._is_scored = None if self._prediction_count == len(task.labels) else is_scored
        self._labels = task.labels.where(is_scored, 0)
        self._tile_size = get_tile_size(task.labels.device)
        self._pending_logits: list[Tensor] = []  # by pass, [predictions, classes]
        self._sums: list[Tensor] = []  # each [(correct count, loss), passes]
        self._has_ece = has_ece
        self._bin_sums: list[Tensor] = []  # each [passes, bins]

    def add_pass(self, outputs: Any) -> None:
        logits = self.read_outputs(outputs)
        self._pending_logits.append(logits)
        if (len(self._pending_logits) + 1) * logits.numel() > self._tile_size:
            self._score_pending_logits()

    def pop_sums(self) -> Sums:
        if self._pending_logits:
            self._score_pending_logits()
        correct_counts, loss_sums = torch.cat(self._sums, 1).cpu().numpy().astype(float)
        self._sums.clear()
        prediction_counts = np.full_like(correct_counts, self._prediction_count)
        sums = {
            "accuracy": np.stack([100 * correct_counts, prediction_counts], 1),
            "loss": np.stack([loss_sums, prediction_counts], 1),
        }
        if self._has_ece:
            bin_sums = torch.cat(self._bin_sums).cpu().numpy().astype(float)
            self._bin_sums.clear()
            sums[ECE] = np.stack([bin_sums, np.full_like(bin_sums, self._prediction_count)], 1)
        return sums

    def _score_pending_logits(self) -> None:
        pending_logits = self._pending_logits
        self._pending_logits = []
        class_count = pending_logits[0].shape[1]
        row_count = max(1, self._tile_size // (len(pending_logits) * class_count))
        tile_metrics = []
        for start in range(0, len(self._labels), row_count):
            rows = slice(start, start + row_count)
            if class_count < MIN_LAST_AXIS_CLASS_COUNT:
                tile = torch.stack([logits[rows].T for logits in pending_logits])
                class_axis = 1
            elif len(pending_logits) > 1:
                tile = torch.stack([logits[rows] for logits in pending_logits])
                class_axis = 2
            else:
                tile = pending_logits[0][None, rows]  # a view, which avoids the copy
                class_axis = 2
            is_correct, losses = compute_correct_and_loss(tile, self._labels[rows], class_axis)
            confidences = [compute_confidence(tile, class_axis)] if self._has_ece else []
            tile_metrics.append(torch.stack([is_correct, losses, *confidences]))
        metrics = torch.cat(tile_metrics, 2)  # [metrics, passes, predictions]
        if self._is_scored is not None:
            metrics = metrics.where(self._is_scored, 0)
        self._sums.append(metrics[:2].sum(2))
        if self._has_ece:
            self._bin_sums.append(sum_calibration_bins(metrics[0], metrics[2]))


class CustomMetricAccumulator:
    """Sums a user's metric.

    Args:
        metric: Returns the batch's mean, values to average, or a mapping from names to those.
        read_outputs: Selects the outputs that are passed to `metric`.
        targets: The batch's targets, which are passed to `metric`.
        example_count: The batch size, which is the weight of a mean.
    """

    def __init__(
        self, metric: Metric, read_outputs: Callable[[Any], Any], targets: Any, example_count: int
    ) -> None:
        self.read_outputs = read_outputs
        self._metric = metric
        self._targets = targets
        self._example_count = example_count
        # By metric name, then by pass.
        self._sums: dict[str, list[Tensor]] = {}
        self._weights: dict[str, list[tuple[int, int]]] = {}  # (multiplier of the sum, count)

    def add_pass(self, outputs: Any) -> None:
        result = self._metric(self.read_outputs(outputs), self._targets)
        if result is None:
            raise UserError("`metric` returned None; expected numbers, or a mapping of them")
        results_by_name = result if isinstance(result, Mapping) else {"score": result}
        if not results_by_name.keys().isdisjoint(KEY_COLUMNS):
            raise UserError(
                f"`metric` returned keys {list(results_by_name)}; expected names other than "
                f"{KEY_COLUMNS}"
            )
        if self._sums and results_by_name.keys() != self._sums.keys():
            raise UserError(
                f"`metric` returned keys {list(results_by_name)}; expected {list(self._sums)}, as "
                "on the first call"
            )
        for name, values in results_by_name.items():
            if not isinstance(values, Tensor):
                values = torch.tensor(np.array(values, float))
            dtype = torch.promote_types(values.dtype, torch.float32)
            self._sums.setdefault(name, []).append(values.sum(dtype=dtype))
            # A scalar is the batch's mean, and counts once per example.
            example_count = self._example_count
            weights = (1, values.numel()) if values.dim() else (example_count, example_count)
            self._weights.setdefault(name, []).append(weights)

    def pop_sums(self) -> Sums:
        weighted_sums = {name: np.array(weights, float) for name, weights in self._weights.items()}
        for name, sums in self._sums.items():
            stacked_sums = torch.stack([pass_sum.to(sums[0]) for pass_sum in sums])
            weighted_sums[name][:, 0] *= stacked_sums.cpu().numpy()
            sums.clear()
            self._weights[name].clear()
        return weighted_sums


Accumulator = ClassificationAccumulator | ExampleAccumulator | CustomMetricAccumulator


class Scorer:
    """Creates each batch's accumulator, and caches what the first batch reveals about the outputs.

    Args:
        model: The model to score.
        metric: One of `BUILT_IN_METRICS`, or a function `(outputs, targets)`.
        output: Selects the output to score.
        reduction: With `"none"`, each example has its own scores, relative to the clean pass.
        has_ece: Whether to add the expected calibration error to accuracy and loss.
    """

    def __init__(
        self,
        model: WrappedModel,
        metric: str | Metric,
        output: OutputSelector,
        reduction: Reduction = "mean",
        has_ece: bool = False,
    ) -> None:
        if not callable(metric) and metric not in BUILT_IN_METRICS:
            raise make_unknown_name_error("metric", metric, BUILT_IN_METRICS)
        if has_ece and callable(metric):
            raise UserError("`ece` needs logits and labels, but `metric` is a function; drop one")
        self.model = model
        self.has_ece = has_ece
        self.reduction = reduction
        self._metric = metric
        self._output = output
        self._is_decoder_checked = False
        self._reader = OutputReader(str(metric), output, model.is_encoder_decoder)

    @property
    def has_custom_metric(self) -> bool:
        return callable(self._metric)

    def with_reduction(self, reduction: Reduction) -> "Scorer":
        """Return a scorer that shares this one's cache, so that no probe of the model repeats."""
        scorer = copy(self)
        scorer.reduction = reduction
        return scorer

    def create_accumulator(
        self, outputs: Any, inputs: Any, targets: Any, state: StateDiff | None
    ) -> Accumulator:
        """Create the accumulator for a batch. The arguments are those of `read_task`."""
        if not callable(self._metric):
            task = self.read_task(outputs, inputs, targets, state)
            if self.reduction == "mean":
                return ClassificationAccumulator(task, self.has_ece)
            clean_logits = task.read_logits(outputs)
            return ExampleAccumulator(task, count_examples(inputs, targets), clean_logits)
        targets = tree_map_only(Tensor, methodcaller("to", self.model.device), targets)
        read_outputs = partial(select_output, output=self._output)
        example_count = count_examples(inputs, targets)
        return CustomMetricAccumulator(self._metric, read_outputs, targets, example_count)

    def read_example_logits(self, outputs: Any, example_count: int) -> Tensor:
        """Return logits [examples, classes] from a pass on any examples, after a `read_task`."""
        return self._reader.read_example_logits(outputs, example_count)

    def read_task(
        self, outputs: Any, inputs: Any, targets: Any, state: StateDiff | None = None
    ) -> ClassificationTask:
        """Infer a batch's labels and the format of its logits, with extra passes if necessary.

        Args:
            outputs: The model's clean outputs on `inputs`.
            inputs: The batch's inputs.
            targets: The batch's targets, or None to use the clean predictions as labels.
            state: The model state from which the clean pass started.
        """

        def run_model(inputs: Any) -> Any:
            with self.model.prepare_passes(inputs) as passes:
                return passes.run_pass(state)[0]

        if self.model.is_encoder_decoder and targets is not None and not self._is_decoder_checked:
            self._is_decoder_checked = True
            with ExitStack() as hooks:
                for module in find_encoder_decoders(self.model.module):
                    hook = module.register_forward_pre_hook(check_decoder_inputs, with_kwargs=True)
                    hooks.enter_context(hook)
                run_model(inputs)
        return self._reader.read_task(outputs, inputs, targets, run_model)
