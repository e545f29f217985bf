"""Injecting sampled bit flips into one example at a time, with and without the clamp."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from actstress.auditing.activation_values import Activations, ActivationSite
from actstress.auditing.auditor import Auditor
from actstress.auditing.batch_layout import ExampleSet
from actstress.auditing.clamp import RangeObserver, create_clamp_hooks
from actstress.auditing.defences import ClampLimits
from actstress.auditing.flip_sampling import (
    EXPONENT_BIT_COUNTS,
    Flip,
    FlipSampler,
    count_flips,
    flip_element,
)
from actstress.injection.axes import move_unit_axis_last
from actstress.injection.batches import Batch
from actstress.injection.example_scores import find_top_classes, has_non_finite_logit
from actstress.injection.hooks import WeightSite, register_hooks
from actstress.injection.model import ForwardPasses
from actstress.injection.padding import IGNORE_INDEX, get_position_mask
from actstress.injection.weights import overwrite_weight, preserve_weight
from actstress.support.seeding import create_rng

ACTIVATIONS, WEIGHTS = "activations", "weights"  # the values of the column `kind`
# A large linear layer reuses its clean output for a row whose relative change is below this, which
# is about the rounding error of a float32 product.
ROW_TOLERANCE = 1e-6

FaultContext = Callable[[], AbstractContextManager[Any]]  # applies a fault in its block
FlipSite = ActivationSite | WeightSite


class FlipInjector:
    """Flips one bit per forward pass, on batches of one example, so that flips are independent.

    Args:
        auditor: Runs the model.
        activations: The values to flip.
        weights: The weights to flip.
        limits: The clamp's limits.
        format: The number format of the flipped element. All others keep their precision.
    """

    def __init__(
        self,
        auditor: Auditor,
        activations: Activations,
        weights: Sequence[WeightSite],
        limits: ClampLimits,
        format: str,
    ) -> None:
        self._model = auditor.context.model
        self._draw_count = auditor.context.max_draws
        self._scorer = auditor.scorer
        self._activations = activations
        self._weights = weights
        self._limits = limits
        self._format = format
        self._ranges: dict[Any, tuple[float, float]] = {}  # only for an integer format

    def inject_flips(self, examples: ExampleSet) -> pd.DataFrame:
        """Return two rows per flip, one of which is `clamped`.

        The columns are `kind`, `site`, `bit` (the group), `bit_index`, `example`,
        `sampling_weight`, `predictions`, and the percentages `changed` and `non_finite` of those.
        """
        if self._format not in EXPONENT_BIT_COUNTS:
            self._ranges = self._observe_ranges(examples)
        flip_counts = count_flips(self._format, self._draw_count)
        rng = create_rng(self._model.seed, "audit flips")
        samplers = {
            kind: FlipSampler(counts, self._format, len(examples), rng)
            for kind, counts in zip((ACTIVATIONS, WEIGHTS), flip_counts, strict=True)
        }
        rows: list[dict[str, Any]] = []
        for example_index, batch in enumerate(examples.iter_single_example_batches()):
            with (
                self._model.prepare_passes(batch.inputs) as passes,
                self._model.call_cache.record(),
            ):
                rows += self._inject_example(batch, passes, samplers, example_index)
        return pd.DataFrame(rows)

    def _observe_ranges(self, examples: ExampleSet) -> dict[Any, tuple[float, float]]:
        observer = RangeObserver()
        for site in self._weights:
            observer.observe(site, site.weight)
        for batch in examples.iter_batches():
            with (
                self._model.prepare_passes(batch.inputs) as passes,
                self._activations.register_hook(self._activations.sites, observer.observe),
            ):
                passes.run_pass()
        return observer.get_ranges()

    def _inject_example(
        self,
        batch: Batch,
        passes: ForwardPasses,
        samplers: dict[str, FlipSampler],
        example_index: int,
    ) -> Iterator[dict[str, Any]]:
        """Yield the rows of `inject_flips` for the one example of `batch`."""
        element_counts: dict[FlipSite, int] = defaultdict(int)
        observer = RangeObserver()

        def count_elements(site: ActivationSite, value: Tensor) -> None:
            element_counts[site] += _select_unpadded(site, value, passes)[2]

        def observe_clamp_sites() -> AbstractContextManager[None]:
            observer.clear()
            return register_hooks((site, partial(observer.observe, site)) for site in self._limits)

        with (
            observe_clamp_sites(),
            self._activations.register_hook(self._activations.sites, count_elements),
        ):
            clean_outputs, _ = passes.run_pass()
        is_clean_pass_clamped = observer.exceeds_limits(self._limits)
        task = self._scorer.read_task(clean_outputs, passes.inputs, batch.targets)
        is_scored = task.labels != IGNORE_INDEX
        if not is_scored.any():
            return
        clean_logits = task.read_logits(clean_outputs)

        def run_pass(site: FlipSite | None, fault: FaultContext, is_clamped: bool) -> Tensor:
            changed_sites = [site] if site else []
            if is_clamped and is_clean_pass_clamped:  # a cached call would omit the clamp
                changed_sites += self._limits
            clamp_hooks = create_clamp_hooks(self._limits).items()
            with (
                register_hooks(clamp_hooks) if is_clamped else observe_clamp_sites(),
                fault(),
                self._model.call_cache.reuse(changed_sites, ROW_TOLERANCE),
            ):
                return task.read_logits(passes.run_pass()[0])

        references = dict.fromkeys([False, True], find_top_classes(clean_logits))
        if is_clean_pass_clamped:
            references[True] = find_top_classes(run_pass(None, nullcontext, is_clamped=True))

        def score_flip(site: FlipSite, flip: Flip, is_clamped: bool) -> dict[str, Any]:
            logits = run_pass(site, partial(self._apply_flip, site, flip, passes), is_clamped)
            is_non_finite = has_non_finite_logit(logits)
            is_changed = (find_top_classes(logits) != references[is_clamped]) | is_non_finite
            percentages = 100 * torch.stack([is_changed, is_non_finite])[:, is_scored].float()
            return dict(zip(["changed", "non_finite"], percentages.mean(1).tolist(), strict=True))

        element_counts.update({site: site.weight.numel() for site in self._weights})
        sites: Sequence[FlipSite]
        for kind, sites in ((ACTIVATIONS, self._activations.sites), (WEIGHTS, self._weights)):
            counts = [element_counts[site] for site in sites]
            for flip in samplers[kind].sample_flips(example_index, counts):
                site = sites[flip.site_index]
                row = {
                    "kind": kind,
                    "site": site.name,
                    "bit": flip.group_name,
                    "bit_index": flip.bit_index,
                    "example": example_index,
                    "sampling_weight": flip.sampling_weight,
                    "predictions": int(is_scored.sum()),
                }
                scores = score_flip(site, flip, is_clamped=False)
                yield {**row, "clamped": False, **scores}
                # If no value left the limits, the clamped pass would be the same pass.
                if is_clean_pass_clamped or observer.exceeds_limits(self._limits):
                    scores = score_flip(site, flip, is_clamped=True)
                yield {**row, "clamped": True, **scores}

    @contextmanager
    def _apply_flip(self, site: FlipSite, flip: Flip, passes: ForwardPasses) -> Iterator[None]:
        """Apply `flip` at `site`, for the one pass in the block."""
        flip_bit = partial(
            flip_element,
            bit_index=flip.bit_index,
            format=self._format,
            value_range=self._ranges.get(site, (0.0, 0.0)),
        )
        if isinstance(site, WeightSite):
            element = _view_element(site.weight, flip.element_index)
            with preserve_weight(element):
                overwrite_weight(element, flip_bit(element))
                yield
            return
        remaining_index = flip.element_index  # the site's elements are numbered across its calls

        def flip_value(site: ActivationSite, value: Tensor) -> Tensor | None:
            nonlocal remaining_index
            element_index = remaining_index
            remaining_index -= _select_unpadded(site, value, passes)[2]
            if element_index < 0 or remaining_index >= 0:
                return None
            value = value.clone()
            units_last, position_indices, _ = _select_unpadded(site, value, passes)
            if position_indices is not None:
                position_index, unit_index = divmod(element_index, units_last.shape[-1])
                element_index = position_indices[position_index] * units_last.shape[-1] + unit_index
            element = _view_element(units_last, element_index)
            element.copy_(flip_bit(element))
            return value

        with self._activations.register_hook([site], flip_value):
            yield


def _select_unpadded(
    site: ActivationSite, value: Tensor, passes: ForwardPasses
) -> tuple[Tensor, list[int] | None, int]:
    """Locate the elements of one example's `value` that are not padding.

    Returns:
        A view [..., units]; the flat indices of its unpadded positions, or None for all; and the
        number of elements at those positions.
    """
    for axis in (-1, 1) if passes.token_masks and value.dim() > 1 else ():
        units_last = move_unit_axis_last(value, axis)
        mask = get_position_mask(site.name, units_last.shape, passes.token_masks)
        if mask is not None:
            position_indices = mask.flatten().nonzero()[:, 0].tolist()
            return units_last, position_indices, len(position_indices) * units_last.shape[-1]
    return value, None, value.numel()


def _view_element(tensor: Tensor, flat_index: int) -> Tensor:
    """Return a scalar view of the element of `tensor` at `flat_index`, in row-major order."""
    return tensor[tuple(map(int, np.unravel_index(flat_index, tensor.shape)))]
