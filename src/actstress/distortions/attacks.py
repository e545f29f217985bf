"""Adversarial attacks in the L∞ norm, and the `Attack` type that adapts one to a distortion."""

from __future__ import annotations

__lazy_modules__ = ["torch"]

from collections.abc import Callable
from dataclasses import dataclass
from math import cos, inf, pi
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch

from actstress.distortions.distortion import Distortion
from actstress.support.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

    from actstress.distortions.draw import Draw

DEFAULT_EPSILONS = (0, 2 / 255, 8 / 255, 0.1)
BOUND_TOLERANCE = 1e-5  # for rounding, as a share of the range
PGD_MOMENTUM = 0.5
MIN_GRADIENT_NORM = 2.0**-126  # the smallest normal float32


class PgdRun(NamedTuple):
    """One run of `pgd`. A class's margin is its logit minus the label's logit.

    Attributes:
        step_count: The number of steps, whose size falls from ε to 0 along a cosine.
        start: The clean input, the best point so far, or a random corner of the ε-ball.
        target: The wrong class whose margin is raised. "top" is the highest at each step. The
            others rank the classes by their highest margin so far: "first", "second", or "new"
            for the first that no run has targeted.
        max_gap: An example is skipped if its margin is further from 0 than this share of its gain:
            the margin's rise so far, or the first-order estimate of that rise if it is larger.
            An example with no gradient at its clean input is never skipped.
        initial_leak: The leak at the first step. It falls to 0 halfway through the run.
    """

    step_count: int
    start: Literal["clean", "best", "corner"]
    target: Literal["top", "first", "second", "new"]
    max_gap: float = inf
    initial_leak: float = 0.1


# Short runs on every example, then longer ones on those that are nearly misclassified.
PGD_RUNS = (
    *[PgdRun(5, "clean", "new")] * 4,
    *[PgdRun(5, "clean", "new", max_gap=0.2)] * 2,
    PgdRun(10, "best", "top", max_gap=0.4, initial_leak=0),
    PgdRun(20, "corner", "first", max_gap=0.12),
    PgdRun(15, "corner", "second", max_gap=0.08),
    PgdRun(20, "best", "top", max_gap=0.06, initial_leak=0),
)
# Further runs, only on the examples that have no gradient at their clean input.
PGD_RESTARTS = (
    *[PgdRun(5, "corner", "top", max_gap=-inf)] * 16,
    PgdRun(20, "best", "top", max_gap=-inf),
)


@dataclass(frozen=True, kw_only=True)
class Attack(Distortion):
    """An adversarial attack, for use as a distortion of the input. Its level is ε in the L∞ norm.

    It is rejected if a result is further than ε from its input, or outside the input's range.

    Attributes:
        function: Maps `(model, inputs, labels, level)` to adversarial inputs. `inputs` are scaled
            to the range 0 to 1, and `model` rescales them and returns logits.
        name: The name in results. Defaults to `function.__name__`.
    """

    label: str = "ε, as a share of the range"
    levels: tuple[float, ...] = DEFAULT_EPSILONS
    max_level: float = 1
    random: bool = False
    acts_on_input: bool = True
    needs_model: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.function, _CheckedAttack):
            object.__setattr__(self, "function", _CheckedAttack(self.function, self.name))


@dataclass(frozen=True)
class _CheckedAttack:
    """Calls an attack with a distortion's arguments, and checks its threat model."""

    func: Callable[..., Tensor]  # named as in `functools.partial`, for `Distortion.is_plugin`
    name: str

    def __call__(self, inputs: Tensor, epsilon: float, draw: Draw) -> Any:
        assert draw.attack_target, f"{self.name} needs a model and labels"
        model, labels = draw.attack_target
        with torch.enable_grad():
            result = self.func(model, inputs.clone(), labels.clone(), epsilon)
        if not torch.is_tensor(result) or result.shape != inputs.shape:
            return result  # `Distortion.__call__` rejects it
        result = result.detach()
        distance = (result - inputs).abs().max().item()
        if not distance <= epsilon + BOUND_TOLERANCE:
            raise UserError(
                f"the attack {self.name} moved an input by {distance:.4g}; expected at most its "
                f"level, {epsilon:.4g}, in the L∞ norm"
            )
        low, high = model.bounds
        if result.min() < low - BOUND_TOLERANCE or result.max() > high + BOUND_TOLERANCE:
            raise UserError(
                f"the attack {self.name} returned inputs from {result.min():.4g} to "
                f"{result.max():.4g}; expected them to be clipped to the range {low} to {high}"
            )
        return result


def run_fgsm(model: Any, inputs: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    """Take one step of `epsilon` in the direction that raises the cross-entropy.

    The objective is logsumexp(other logits) − the label's logit, whose gradient cannot underflow.
    `model` is a `UnitRangeClassifier`.
    """
    logits = model(inputs.requires_grad_())
    label_indices = labels[:, None]
    weights = _compute_margins(logits, label_indices).softmax(1).scatter_(1, label_indices, -1)
    gradient = model.compute_gradient(logits, weights, inputs)
    return inputs.detach().add(gradient.sign(), alpha=epsilon).clamp_(*model.bounds)


def run_pgd(model: Any, inputs: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    """Return for each example an input within `epsilon`, misclassified if `PGD_RUNS` find one.

    `model` is a `UnitRangeClassifier`. No example's result depends on the others in the batch.
    The correct examples that had no gradient at any point are added to `model.flat_count`.
    """
    search = _PgdSearch(model, inputs, labels, epsilon)
    for run in PGD_RUNS:
        search.execute_run(run)
    if search.needs_restarts:
        for run in PGD_RESTARTS:
            search.execute_run(run)
        model.flat_count += search.count_flat_examples()
    return search.best_points


def _compute_margins(logits: Tensor, label_indices: Tensor) -> Tensor:
    """Subtract the label's logit from `logits` [examples, classes]. Its own margin is −∞."""
    logits = logits.detach()
    return (logits - logits.gather(1, label_indices)).scatter_(1, label_indices, -inf)


class _PgdSearch:
    """The state of `run_pgd` on one batch. An example is misclassified at a positive margin.

    Attributes:
        best_points: For each example, the final point with the highest margin of any run so far.
        needs_restarts: Whether a correct example has a zero or NaN gradient at its clean input.
    """

    def __init__(self, model: Any, inputs: Tensor, labels: Tensor, epsilon: float) -> None:
        self.best_points = inputs.clone()
        self._model = model
        self._inputs = inputs
        self._label_indices = labels[:, None]
        self._epsilon = epsilon
        self._generator = torch.Generator().manual_seed(0)
        with torch.no_grad():  # the highest margin of each class so far, [examples, classes]
            self._best_margins = _compute_margins(model(inputs), self._label_indices)
        self._clean_margins = self._best_margins.amax(1)
        self._is_targeted = torch.zeros_like(self._best_margins, dtype=torch.bool)
        # The first-order estimate of each margin's rise within the ball, set at the first step.
        self._linear_gains = torch.zeros_like(self._clean_margins)
        self._is_first_step = True
        # Whether a correct example has no gradient at its clean input, and at every point so far.
        self._starts_flat = self._clean_margins < 0
        self._is_flat = self._starts_flat.clone()
        self.needs_restarts = bool(self._starts_flat.any())

    def count_flat_examples(self) -> int:
        """Count the examples that are still correct, and had no gradient at any point."""
        return int((self._is_flat & (self._best_margins.amax(1) <= 0)).sum())

    def execute_run(self, run: PgdRun) -> None:
        """Make `run` on the examples that it selects, and update `best_points`."""
        rows, targets = self._select_targets(run)
        if not len(rows):
            return
        point = self._inputs.index_select(0, rows)
        lower_bound = (point - self._epsilon).clamp_(min=self._model.bounds[0])
        upper_bound = (point + self._epsilon).clamp_(max=self._model.bounds[1])
        if run.start == "best":
            point = self.best_points.index_select(0, rows)
        elif run.start == "corner":  # the same for all examples, whatever their batch
            is_upper = torch.rand(point.shape[1:], generator=self._generator) < 0.5
            point = upper_bound.where(is_upper.to(point.device), lower_bound)
        label_indices = self._label_indices[rows]
        weights = self._create_margin_weights(label_indices, targets)
        velocity = torch.zeros_like(point)
        input_axes = tuple(range(1, point.dim()))
        for step in range(run.step_count):
            progress = step / run.step_count
            leak = run.initial_leak * max(0, 1 - 2 * progress)
            logits = self._model(point.requires_grad_(), leak=leak)
            if run.target == "top":
                targets = _compute_margins(logits, label_indices).max(1, keepdim=True).indices
                weights = self._create_margin_weights(label_indices, targets)
            gradient = self._model.compute_gradient(logits, weights, point)
            point, logits = point.detach(), logits.detach()
            norms = gradient.abs().sum(input_axes, keepdim=True)
            if self.needs_restarts or self._is_first_step:
                self._record_gradient_norms(rows, norms.flatten())
            velocity = gradient.div_(norms.clamp_(min=MIN_GRADIENT_NORM)).add_(
                velocity, alpha=PGD_MOMENTUM
            )
            # A tie stays in the batch, because it counts as correct in unlabelled data.
            top_logits, label_logits = logits.amax(1, keepdim=True), logits.gather(1, label_indices)
            if not top_logits.equal(label_logits):
                is_remaining = (top_logits == label_logits).flatten()
                errors = (~is_remaining).nonzero().flatten()
                self._record_errors(rows.index_select(0, errors), point.index_select(0, errors))
                remaining = is_remaining.nonzero().flatten()
                if not remaining.numel():
                    return
                batch = rows, label_indices, weights, point, velocity, lower_bound, upper_bound
                rows, label_indices, weights, point, velocity, lower_bound, upper_bound = [
                    tensor.index_select(0, remaining) for tensor in batch
                ]
            step_size = self._epsilon * (1 + cos(pi * progress)) / 2
            point = point.add_(velocity.sign(), alpha=step_size).clamp_(lower_bound, upper_bound)
        with torch.no_grad():
            self._record_points(rows, point, _compute_margins(self._model(point), label_indices))

    def _select_targets(self, run: PgdRun) -> tuple[Tensor, Tensor]:
        """Return the indices [rows] of the examples for `run`, and their targets [rows, 1]."""
        margins = self._best_margins.amax(1)
        gains = self._linear_gains.maximum(margins - self._clean_margins)
        is_selected = (margins <= 0) & ~(-margins / gains > run.max_gap)  # 0 / 0 is selected
        if self.needs_restarts:
            is_selected |= (margins <= 0) & self._starts_flat
        candidates = self._best_margins
        if run.target == "new":
            candidates = candidates.masked_fill(self._is_targeted, -inf)
        target_margins, targets = candidates.topk(2 if run.target == "second" else 1)
        rows = (is_selected & (target_margins[:, -1] > -inf)).nonzero()[:, 0]
        self._is_targeted[rows, targets[rows, -1]] = True
        return rows, targets[rows, -1:]

    def _create_margin_weights(self, label_indices: Tensor, targets: Tensor) -> Tensor:
        """Return the weights [rows, classes] with which logits sum to the margins of `targets`."""
        weights = self._best_margins.new_zeros(targets.shape[0], self._best_margins.shape[1])
        return weights.scatter_(1, label_indices, -1).scatter_(1, targets, 1)

    def _record_errors(self, rows: Tensor, points: Tensor) -> None:
        """Store the misclassified `points`, and exclude their `rows` from later runs."""
        self.best_points.index_copy_(0, rows, points)
        self._best_margins.index_fill_(0, rows, inf)

    def _record_points(self, rows: Tensor, points: Tensor, margins: Tensor) -> None:
        """Update `best_points` from `points` and their `margins`. A NaN margin is an error."""
        previous_margins = self._best_margins[rows]
        improved = (~(margins.amax(1) <= previous_margins.amax(1))).nonzero()[:, 0]
        self.best_points.index_copy_(0, rows[improved], points.index_select(0, improved))
        self._best_margins[rows] = previous_margins.maximum(margins)

    def _record_gradient_norms(self, rows: Tensor, norms: Tensor) -> None:
        """Update which examples are flat from their gradients' L1 `norms`, and set the gains."""
        self._is_flat[rows] &= norms == 0
        if self._is_first_step:
            self._is_first_step = False
            self._linear_gains[rows] = self._epsilon * norms
            self._starts_flat = self._is_flat.clone()
            self.needs_restarts = bool(self._starts_flat.any())


ATTACKS = (Attack(run_fgsm, "fgsm"), Attack(run_pgd, "pgd", stops_at_first_error=True))
