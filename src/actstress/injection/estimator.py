"""First-order estimates of each fault's KL divergence and agreement, accumulated over batches."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from actstress.distortions.draw import create_draw_keys, hash_positions
from actstress.injection.axes import SiteCalls, record_calls
from actstress.injection.batches import Batch, count_examples
from actstress.injection.hooks import ValueSite
from actstress.injection.injector import InjectionContext, Injector, Target
from actstress.injection.model import ForwardPasses, disable_cudnn_for_rnns
from actstress.injection.padding import IGNORE_INDEX
from actstress.injection.runner import NO_PREDICTIONS_MESSAGE, exclude_targets
from actstress.injection.scoring import Scorer
from actstress.injection.sums import get_tile_size
from actstress.injection.taps import GradientTap, record_taps
from actstress.support.errors import UserError
from actstress.support.tensors import are_tensors_equal

SIGN_SET_COUNT = 4  # the random projections that estimate the Fisher matrix
NO_GRADIENT_REASON = "has no gradient: the scored output does not depend on it, or it is detached"
NO_EXAMPLE_AXIS_REASON = (
    "has no slice for each example along its first or second axis; use a batch size of 1"
)

Gradients = list[tuple[Tensor | None, ...]]  # by tap, then by objective


class _ExampleGradients(NamedTuple):
    """A tap's gradients, split by example."""

    tap: GradientTap
    example_axis: int  # in the tapped value
    gradients: Tensor | None  # [examples, objectives, elements]; None if the tap has no gradient


class SensitivityEstimator:
    """Estimates the effect of each fault at `targets` as ⟨gradient, distorted − clean⟩.

    Call `add_batch` for each batch, then `to_table`. Without `has_agreement`, that column is NaN,
    which saves one backward pass per batch.
    """

    def __init__(
        self,
        context: InjectionContext,
        targets: Sequence[Target],
        scorer: Scorer,
        has_agreement: bool = True,
    ) -> None:
        self._model = context.model
        self._scorer = scorer
        self._injectors = {
            target: Injector(target, context) for target in targets if target.distortions
        }
        # By target, [faults, (KL divergence, count of unchanged predictions)].
        self._sums: dict[Target, Any] = dict.fromkeys(targets, 0)
        self._sign_keys = create_draw_keys([context.model.seed], "signs", SIGN_SET_COUNT)
        self._batch_count = 0
        self._logit_count = 0
        self._prediction_count = 0
        self._has_agreement = has_agreement  # also requires one prediction per example

    def add_batch(self, batch: Batch) -> None:
        """Accumulate the estimates on `batch` for each fault at each target."""
        value_sites = [
            site
            for target in self._injectors
            for site in target.sites
            if isinstance(site, ValueSite)
        ]
        with (
            disable_cudnn_for_rnns(self._model.module),
            self._model.prepare_passes(batch.inputs) as passes,
        ):
            # 1. One forward pass records each site's value and builds the autograd graph.
            with (
                record_calls(value_sites, self._model.axis) as calls,
                record_taps(self._injectors) as taps,
            ):
                outputs, state = passes.run_pass(compare_all=True)
            detached_targets = {tap.target for tap in taps if tap.edge is None}
            self._exclude_targets(detached_targets, NO_GRADIENT_REASON)
            taps = [tap for tap in taps if tap.target in self._injectors]
            if state:
                _check_stateless(passes)
            task = self._scorer.read_task(outputs, passes.inputs, batch.targets)
            with torch.enable_grad():
                logits = task.read_logits(outputs).float()  # [predictions, classes]
            example_count = count_examples(passes.inputs, batch.targets)
            is_scored = (task.labels != IGNORE_INDEX).view(example_count, -1)
            self._has_agreement &= bool(is_scored.sum(1).max() <= 1)

            # 2. One backward pass per objective gives its gradient at every site.
            margins, gradients = self._compute_gradients(logits, is_scored, taps)
            if not self._batch_count:
                self._plan_faults(taps, gradients, calls)
            gradients_by_target = self._split_by_example(taps, gradients, example_count)

            # 3. Each fault then costs one dot product.
            for target, injector in self._injectors.items():
                with injector.register_hooks(calls, example_count, passes.token_masks):
                    self._sums[target] += _estimate_faults(
                        injector,
                        gradients_by_target.pop(target, []),
                        margins,
                        example_count,
                        logits.device,
                    )
        self._batch_count += 1
        self._logit_count += logits.numel()
        self._prediction_count += int(is_scored.sum())

    def to_table(self) -> pd.DataFrame:
        """Return a row per `site`, `distortion` and `level`, with `kl` and `agreement`."""
        if not self._prediction_count:
            raise UserError(NO_PREDICTIONS_MESSAGE)
        rows = []
        for target, injector in self._injectors.items():
            sums = self._sums[target]
            for distortion, levels in target.distortions.items():
                for level in levels:
                    is_selected = [
                        (fault.distortion, fault.level) == (distortion, level)
                        for fault in injector.faults
                    ]
                    if not level:
                        kl, unchanged_fraction = 0, 1
                    elif any(is_selected):
                        kl, unchanged_fraction = sums[is_selected].mean(0) / self._prediction_count
                    else:  # the site has too few units for this level to change any
                        continue
                    if not np.isfinite(kl):
                        raise UserError(
                            f"{distortion.name} {level:g} changes site {target.name!r}, or the "
                            "output, by an amount that is not finite; use `stress`"
                        )
                    agreement = 100 * unchanged_fraction if self._has_agreement else np.nan
                    rows.append((target.name, distortion.name, level, kl, agreement))
        return pd.DataFrame(rows, columns=["site", "distortion", "level", "kl", "agreement"])

    def _compute_gradients(
        self, logits: Tensor, is_scored: Tensor, taps: list[GradientTap]
    ) -> tuple[Tensor | None, Gradients]:
        """Backpropagate each objective from `logits` to `taps`.

        The objectives are the margin of the top class over the second (only for the agreement),
        one Fisher projection per sign set, and the last of those on the examples of even index.

        Args:
            logits: [predictions, classes].
            is_scored: True where a prediction is scored, [examples, positions].
            taps: Where to read the gradients.

        Returns:
            The margins [examples] or None, and the gradients. An unscored example's margin is -inf.
        """
        if not logits.requires_grad or not taps:
            raise UserError("the output has no gradient at these sites; use `stress`")

        def backpropagate(logit_gradients: Tensor, is_included: Tensor) -> Sequence[Tensor | None]:
            edges = [tap.edge for tap in taps if tap.edge]
            logit_gradients = logit_gradients.where(is_included.view(-1, 1), 0)
            return torch.autograd.grad(
                logits, edges, logit_gradients, retain_graph=True, allow_unused=True
            )

        margins = None
        gradients_by_objective = []
        if self._has_agreement:
            top_logits, top_classes = logits.topk(2)
            prediction_margins = top_logits[:, 0] - top_logits[:, 1]
            margins = prediction_margins.view_as(is_scored).where(is_scored, 0).sum(1)
            margins = margins.where(is_scored.any(1), -torch.inf)
            margin_gradients = torch.zeros_like(logits).scatter_(1, top_classes[:, :1], 1)
            margin_gradients.scatter_(1, top_classes[:, 1:], -1)
            gradients_by_objective.append(backpropagate(margin_gradients, is_scored))

        probabilities = logits.softmax(1)
        for key in self._sign_keys[:, 0]:
            projection = _project_fisher(probabilities, key, self._logit_count)
            gradients_by_objective.append(backpropagate(projection, is_scored))
        is_even = _create_even_row_mask(len(is_scored), is_scored.device)
        gradients_by_objective.append(backpropagate(projection, is_scored & is_even))
        gradients = list(zip(*gradients_by_objective, strict=True))
        return margins, gradients

    def _plan_faults(self, taps: list[GradientTap], gradients: Gradients, calls: SiteCalls) -> None:
        """Exclude the targets that have no gradient, and list the faults of the others."""
        differentiable_targets = {
            tap.target
            for tap, tap_gradients in zip(taps, gradients, strict=True)
            if tap_gradients[0] is not None
        }
        self._exclude_targets(self._injectors.keys() - differentiable_targets, NO_GRADIENT_REASON)
        for injector in self._injectors.values():
            injector.plan_faults(calls)

    def _split_by_example(
        self, taps: list[GradientTap], gradients: Gradients, example_count: int
    ) -> dict[Target, list[_ExampleGradients]]:
        """Split each tap's gradients by example, and exclude the targets with no example axis.

        `gradients` is emptied in the process, to free its memory.
        """
        gradients_by_target: dict[Target, list[_ExampleGradients]] = {}
        unsplittable_targets = []
        for tap in taps:
            *tap_gradients, even_gradient = gradients.pop(0)
            if even_gradient is None or tap_gradients[-1] is None:
                example_gradients = _ExampleGradients(tap, 0, None)
            else:
                axis = _find_example_axis(tap, tap_gradients[-1], even_gradient, example_count)
                if axis is None:
                    unsplittable_targets.append(tap.target)
                    continue
                stacked_gradients = torch.stack(
                    [
                        _flatten_by_example(gradient, tap, axis, example_count)
                        for gradient in tap_gradients
                        if gradient is not None
                    ],
                    1,
                )
                example_gradients = _ExampleGradients(tap, axis, stacked_gradients)
            gradients_by_target.setdefault(tap.target, []).append(example_gradients)
        self._exclude_targets(unsplittable_targets, NO_EXAMPLE_AXIS_REASON)
        return gradients_by_target

    def _exclude_targets(self, excluded_targets: Collection[Target], reason: str) -> None:
        ordered_targets = [target for target in self._injectors if target in excluded_targets]
        remaining_targets = exclude_targets(list(self._injectors), ordered_targets, reason)
        self._injectors = {target: self._injectors[target] for target in remaining_targets}


def _project_fisher(probabilities: Tensor, key: Tensor, start_position: int) -> Tensor:
    """Return the gradient of Σ ±√p·log p at the logits. Its covariance is the Fisher matrix.

    Args:
        probabilities: [predictions, classes].
        key: The hash key of the signs.
        start_position: The number of logits in earlier batches.
    """
    projection = torch.empty_like(probabilities)
    row_count = max(1, get_tile_size(probabilities.device) // probabilities.shape[1])
    for tile, output in zip(
        probabilities.split(row_count), projection.split(row_count), strict=True
    ):
        positions = torch.arange(start_position, start_position + tile.numel(), device=tile.device)
        start_position += tile.numel()
        signed_roots = tile.sqrt().copysign_(hash_positions(key, positions).view(tile.shape))
        torch.sub(signed_roots, tile * signed_roots.sum(1, keepdim=True), out=output)
    return projection


def _estimate_faults(
    injector: Injector,
    tap_gradients: list[_ExampleGradients],
    margins: Tensor | None,
    example_count: int,
    device: torch.device,
) -> NDArray[np.float64]:
    """Estimate each fault of `injector` on a batch whose clean `margins` are [examples] or None.

    Returns:
        [faults, 2]: the sum of the KL divergences, and the count of margins that stay positive.
    """
    shape = len(injector.faults), example_count, SIGN_SET_COUNT + (margins is not None)
    objective_changes = torch.zeros(shape, dtype=torch.float32, device=device)
    for fault, objective_change in zip(injector.faults, objective_changes, strict=True):
        injector.select_fault(fault)
        # The changes from a module's calls and from tied weights are summed before squaring.
        for tap, example_axis, gradients in tap_gradients:
            value_change = tap.compute_distorted_value(injector) - tap.clean_value
            if gradients is not None:
                value_change = _flatten_by_example(value_change, tap, example_axis, example_count)
                products = value_change[:, None] @ gradients.mT
                # A model may span several GPUs.
                objective_change += products[:, 0].to(objective_change.device)
    kl_sums = objective_changes[..., -SIGN_SET_COUNT:].square().mean(2).sum(1) / 2
    unchanged_counts = torch.zeros_like(kl_sums)
    if margins is not None:
        unchanged_counts = (margins + objective_changes[..., 0] > 0).sum(1)
    return torch.stack([kl_sums, unchanged_counts], 1).cpu().numpy().astype(float)


def _find_example_axis(
    tap: GradientTap, full_gradient: Tensor, even_gradient: Tensor, example_count: int
) -> int | None:
    """Find the axis along which each slice of a tapped value affects only its own example.

    Args:
        tap: The tapped value.
        full_gradient: The gradient of an objective that is summed over all examples.
        even_gradient: The gradient of that objective over the examples of even index only.
        example_count: The batch size.

    Returns:
        0 or 1, or None if the value has no example axis.
    """
    if example_count == 1:
        return 0
    candidate_axes = [
        axis for axis, size in enumerate(full_gradient.shape[:2]) if size % example_count == 0
    ]
    if not candidate_axes or not tap.depends_on_inputs:
        return None
    relative_tolerance = max(1e-4, 4 * torch.finfo(full_gradient.dtype).eps)
    tolerance = relative_tolerance * full_gradient.float().norm()
    is_even = _create_even_row_mask(example_count, full_gradient.device)
    for axis in candidate_axes:
        expected = _flatten_by_example(full_gradient, tap, axis, example_count) * is_even
        error = (_flatten_by_example(even_gradient, tap, axis, example_count) - expected).norm()
        if not error > tolerance:  # also true for NaN
            return axis
    if len(full_gradient) == 1:  # broadcast over the examples, such as a position embedding
        return None
    raise UserError(
        f"the examples of a batch affect each other after site {tap.target.name!r}, as with batch "
        "statistics; use `stress`, or a batch size of 1"
    )


def _flatten_by_example(
    value: Tensor, tap: GradientTap, example_axis: int, example_count: int
) -> Tensor:
    """Reshape `value` to [examples, elements] in float32, in the memory order of the tapped value.

    That order avoids a copy if `value` is channels-last too.
    """
    strides = tap.clean_value.stride()
    other_axes = [axis for axis in range(value.dim()) if axis != example_axis]
    other_axes.sort(key=strides.__getitem__, reverse=True)
    if other_axes:
        value = value.permute(example_axis, *other_axes)
    return value.reshape(example_count, -1).float()


def _create_even_row_mask(row_count: int, device: torch.device) -> Tensor:
    """Return a boolean [rows, 1] that is true at even row indices."""
    return torch.arange(row_count, device=device)[:, None] % 2 == 0


def _check_stateless(passes: ForwardPasses) -> None:
    """Raise `UserError` if the model's outputs depend on the state that the previous pass left."""
    first_outputs, state = passes.run_pass(compare_all=True)
    second_outputs, _ = passes.run_pass(state)
    if not are_tensors_equal(first_outputs, second_outputs):
        raise UserError(
            "`model` carries state from one forward pass to the next; expected the same outputs "
            "for the same inputs, so use `stress`"
        )
