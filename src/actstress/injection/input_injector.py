"""Scoring a model on corrupted or adversarial versions of each batch."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from warnings import warn

import torch
from torch import Tensor

from actstress.distortions import Distortion
from actstress.distortions.distortion import INPUT_SITE
from actstress.distortions.input_range import InputRange
from actstress.distortions.inputs import distort_inputs
from actstress.evaluation.metrics import compute_correct_and_loss
from actstress.injection.attack_target import UnitRangeClassifier
from actstress.injection.injector import DistortionLevels, Fault, Target
from actstress.injection.output_error import OutputErrorAccumulator
from actstress.injection.outputs import ClassificationTask
from actstress.injection.padding import IGNORE_INDEX
from actstress.injection.scoring import Accumulator, Scorer
from actstress.injection.state import StateDiff
from actstress.injection.sums import Sums, merge_sums
from actstress.support.errors import UserError
from actstress.support.tensors import find_tensors
from actstress.support.torch_internals import tree_map_only

MAX_FLAT_SHARE = 0.05  # of the correctly classified examples


def split_distortions(distortions: DistortionLevels) -> tuple[DistortionLevels, DistortionLevels]:
    """Return the `distortions` that act on the input, and those that act at sites."""
    input_levels = {key: levels for key, levels in distortions.items() if key.acts_on_input}
    site_levels = {key: levels for key, levels in distortions.items() if not key.acts_on_input}
    return input_levels, site_levels


class InputInjector:
    """Scores a model under each fault of the input, batch after batch.

    Args:
        distortions: The levels of each distortion, all of which act on the input.
        input_range: The range of the model's inputs.
        scorer: Holds the model, and reads its logits for attacks.

    Attributes:
        target: The `distortions`, under the site name `INPUT_SITE`. It has no sites.
        faults: Each distortion at each of its non-zero levels, in ascending order.
        sums: The metrics' sums so far, with one pass per fault.
    """

    def __init__(
        self, distortions: DistortionLevels, input_range: InputRange, scorer: Scorer
    ) -> None:
        self.target = Target(INPUT_SITE, [], distortions)
        self.sums: Sums = {}
        self.faults = [
            Fault(distortion, level, 0)
            for distortion, levels in distortions.items()
            for level in filter(None, levels)
        ]
        self._input_range = input_range
        self._scorer = scorer
        self._classifiers = {
            distortion: UnitRangeClassifier(scorer, input_range)
            for distortion in distortions
            if distortion.needs_model
        }
        if self._classifiers and scorer.has_custom_metric:
            raise UserError(
                f"`metric` is a function, but {next(iter(self._classifiers)).name} needs logits "
                "and labels; use metric='classification'"
            )
        self._model_states: dict[Fault, StateDiff | None] = {}
        self._element_offset = 0
        self._correct_count = 0  # of the examples without distortion, if any is attacked
        self._flat_counts: Counter[Fault] = Counter()

    def score_batch(
        self,
        inputs: Any,
        clean_outputs: Any,
        targets: Any,
        accumulator: Accumulator,
        output_error: OutputErrorAccumulator | None,
    ) -> None:
        """Add one batch's scores under each of `faults` to `sums`.

        Args:
            inputs: The batch's inputs, in the form in which the model is called.
            clean_outputs: The model's undefended outputs on them.
            targets: The batch's targets, or None.
            accumulator: The batch's accumulator, with no pass pending.
            output_error: Receives each pass too, keyed by `self` and the fault's index.
        """
        if not self.faults:
            return
        for fault_index, outputs in enumerate(self._iter_outputs(inputs, clean_outputs, targets)):
            accumulator.add_pass(outputs)
            if output_error:
                output_error.add_pass((self, fault_index), outputs)
        merge_sums(self.sums, accumulator.pop_sums(), self._scorer.reduction)

    def check_flat_examples(self) -> None:
        """Warn about the examples that count as robust only because an attack found no gradient.

        Raises:
            UserError: If they are over `MAX_FLAT_SHARE` of all the correct examples.
        """
        if not self._flat_counts.total():
            return
        (((distortion, level, _), flat_count),) = self._flat_counts.most_common(1)
        description = (
            f"`model`: at level {level:.4g}, {distortion.name} found only zero or NaN gradients "
            f"for {flat_count} of {self._correct_count} correctly classified examples, even with "
            "the leak and random restarts"
        )
        if flat_count > MAX_FLAT_SHARE * self._correct_count:
            raise UserError(
                f"{description}; expected at most {MAX_FLAT_SHARE:.0%}, as they would count as "
                "robust. Return logits instead of probabilities, which saturate, or pass a "
                "gradient-free `Attack`"
            )
        warn(f"{description}; they count as robust, which may overstate accuracy", stacklevel=2)

    def _iter_outputs(self, inputs: Any, clean_outputs: Any, targets: Any) -> Iterator[Any]:
        """Yield the outputs on one batch under each of `faults`."""
        model = self._scorer.model
        tensor = _find_input_tensor(inputs, is_attacked=bool(self._classifiers))
        clean = self._input_range.to_unit_range(tensor.to(model.device))

        def build_inputs(values: Tensor) -> Any:
            cast_values = values.to(tensor.dtype)
            if inputs is tensor:
                return cast_values
            return tree_map_only(
                Tensor, lambda leaf: cast_values if leaf is tensor else leaf, inputs
            )

        task = self._read_task(inputs, clean_outputs, targets) if self._classifiers else None
        if task:
            self._correct_count += int(_find_correct(task, clean_outputs).sum())
        # By distortion, the inputs and outputs at its previous level.
        previous: dict[Distortion, tuple[Tensor, Any]] = {}
        for fault in self.faults:
            if task and fault.distortion.needs_model:
                distorted = self._attack(fault, clean, task, build_inputs, previous)
            else:
                bounds = self._input_range.bounds
                distorted = distort_inputs(*fault[:2], clean, bounds, self._element_offset)
            model_inputs = build_inputs(self._input_range.from_unit_range(distorted))
            with model.prepare_passes(model_inputs) as passes:
                outputs, self._model_states[fault] = passes.run_pass(self._model_states.get(fault))
            if fault.distortion.stops_at_first_error:
                previous = {fault.distortion: (distorted, outputs)}
            yield outputs
        self._element_offset += clean.numel()

    def _read_task(self, inputs: Any, clean_outputs: Any, targets: Any) -> ClassificationTask:
        """Read the labels, and check that there is one for each example."""
        task = self._scorer.read_task(clean_outputs, inputs, targets)
        example_count = len(find_tensors(inputs)[0])
        if len(task.labels) != example_count:
            raise UserError(
                f"`data`: a batch of {example_count} examples has {len(task.labels)} predictions; "
                "an attack expects one for each example"
            )
        return task

    def _attack(
        self,
        fault: Fault,
        clean: Tensor,
        task: ClassificationTask,
        build_inputs: Callable[[Tensor], Any],
        previous: dict[Distortion, tuple[Tensor, Any]],
    ) -> Tensor:
        """Return adversarial inputs. An error in `previous`, at a lower level, is kept as it is."""
        distortion, level, _ = fault
        adversarial = clean
        is_attacked = task.labels != IGNORE_INDEX
        if distortion in previous:
            adversarial, outputs = previous[distortion]
            is_attacked = _find_correct(task, outputs)
        rows = is_attacked.nonzero()[:, 0]
        if not len(rows):
            return adversarial
        classifier = self._classifiers[distortion]
        attack_target = classifier, task.labels[rows]
        with classifier.prepare_attack(clean, build_inputs):
            if distortion.stops_at_first_error:
                classifier.check_independence(clean, distortion.name)
            attacked = distort_inputs(
                distortion,
                level,
                clean[rows],
                classifier.bounds,
                self._element_offset,
                attack_target,
            )
        self._flat_counts[fault] += classifier.flat_count
        return adversarial.index_copy(0, rows, attacked)


def _find_correct(task: ClassificationTask, outputs: Any) -> Tensor:
    """Flag the examples whose label is not ignored, and which `outputs` classify correctly."""
    is_correct, _ = compute_correct_and_loss(task.read_logits(outputs), task.labels.clamp(min=0))
    return (task.labels != IGNORE_INDEX) & is_correct


def _find_input_tensor(inputs: Any, is_attacked: bool) -> Tensor:
    """Return the only floating-point tensor in `inputs`. An attack allows no other tensor."""
    tensors = find_tensors(inputs)
    candidates = tensors if is_attacked else list(filter(torch.is_floating_point, tensors))
    if len(candidates) != 1 or not candidates[0].is_floating_point():
        actual = [f"{tensor.dtype} {tuple(tensor.shape)}" for tensor in tensors]
        raise UserError(
            f"`data`: the inputs hold the tensors {actual}; a distortion of the input expects one "
            "floating-point tensor, so wrap the model to take only that"
        )
    return candidates[0]
