"""Injecting one fault at a time into a site or a site group."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple
from warnings import warn

import torch
from torch import Tensor, nn

from actstress.distortions import Distortion
from actstress.distortions.distortion import MaskArray
from actstress.distortions.draw import ValuePosition
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import UnitStatistics
from actstress.evaluation.defences import fill_masked_units
from actstress.injection.axes import (
    SiteCalls,
    get_unit_axis,
    get_weight_layout,
    move_unit_axis_last,
    restore_unit_axis,
)
from actstress.injection.calibration import Calibration
from actstress.injection.hooks import AnySite, ValueSite, WeightSite
from actstress.injection.model import WrappedModel
from actstress.injection.padding import count_unpadded_elements, get_position_mask
from actstress.injection.weights import overwrite_weight, preserve_weight
from actstress.models.blueprint import Site
from actstress.support.errors import UserError
from actstress.support.seeding import create_rng
from actstress.support.tensors import create_nan_like
from actstress.support.torch_internals import get_tensor_version
from actstress.support.unit_axes import Axis

DistortionLevels = Mapping[Distortion, Sequence[float]]


@dataclass(eq=False)
class Target:
    """A site or a site group, with the distortions to inject there.

    Attributes:
        name: Its value in the `site` column of the scores.
        sites: The sites that are distorted together.
        distortions: The levels of each distortion.
        is_named_explicitly: False if a glob or a type matched it, so that it may be excluded
            with a warning.
    """

    name: str
    sites: Sequence[AnySite]
    distortions: DistortionLevels
    is_named_explicitly: bool = True


class Fault(NamedTuple):
    """A distortion at one level and draw, which gives one row of the scores."""

    distortion: Distortion
    level: float
    draw_index: int


@dataclass
class InjectionContext:
    """The model, settings and cached samplers that all injectors of one evaluation share.

    Attributes:
        model: The model to distort.
        calibration: The statistics of the sites' clean values.
        max_draws: The maximum number of draws per level.
        fill: One of `FILL_MODES`, which determines the value that a masked unit takes.
    """

    model: WrappedModel
    calibration: Calibration
    max_draws: int
    fill: str = "zero"
    _samplers: dict[tuple[Any, ...], DistortionSampler] = field(default_factory=dict)

    def get_sampler(
        self,
        distortion: Distortion,
        level: float,
        unit_count: int,
        device: torch.device,
        site_index: int,
    ) -> DistortionSampler:
        """Return a cached sampler. Each `site_index` in a site group gets different masks."""
        if not distortion.mask_sampler:
            site_index = 0
        key = distortion, level, unit_count, device, site_index
        if key not in self._samplers:
            if site_index:
                distortion = self._reseed_masks(distortion, site_index)
            self._samplers[key] = DistortionSampler(
                distortion, level, self.max_draws, self.model.seed, unit_count, device
            )
        return self._samplers[key]

    def _reseed_masks(self, distortion: Distortion, site_index: int) -> Distortion:
        """Derive new random masks for `site_index` or, if all are enumerated, a new order."""
        name = f"{distortion.name} {site_index}"  # seeds the masks
        mask_sampler = distortion.mask_sampler
        assert mask_sampler

        def enumerate_shuffled(max_draws: int, unit_count: int, level: float) -> MaskArray | None:
            numbers = mask_sampler.enumerate_numbers(max_draws, unit_count, level)
            if numbers is None:
                return None
            return create_rng(self.model.seed, name).permutation(numbers)

        shuffled_sampler = replace(mask_sampler, enumerate_numbers=enumerate_shuffled)
        return replace(distortion, name=name, mask_sampler=shuffled_sampler)


class _SavedWeight(NamedTuple):
    site_index: int
    site: WeightSite
    original: Tensor
    get_statistics: Callable[[], UnitStatistics]


class Injector:
    """Injects the faults of one target.

    Call `plan_faults` once. Then enter `register_hooks` for each batch, and call `select_fault`
    before each forward pass.
    """

    def __init__(self, target: Target, context: InjectionContext) -> None:
        self.target = target
        self.faults: list[Fault] = []
        self._sites = target.sites
        self._context = context
        self._axis = context.model.axis
        # Totals over earlier batches, which make the draws independent of the batch size.
        self._example_offset = 0
        self._element_offsets: Counter[tuple[str, int]] = Counter()  # by site name and call index
        # The current batch.
        self._calls: SiteCalls = {}
        self._example_count = 0
        self._token_masks: list[Tensor] = []
        self._saved_weights: list[_SavedWeight] = []
        # The current pass.
        self._fault: Fault | None = None
        self._call_counts = [0] * len(self._sites)
        self._first_distorted_value: Tensor | None = None
        self._first_distorted_version = 0  # its version counter when the hook returned it

    def plan_faults(self, calls: SiteCalls) -> None:
        """Fill `faults` with each draw of each non-zero level that changes a unit in `calls`.

        A site with few units may have fewer distinct masks than `max_draws`.
        """
        context = self._context
        device = context.model.device
        ineffective_levels = []
        for distortion, levels in self.target.distortions.items():
            site_unit_counts = [
                (site_index, unit_count)
                for site_index, site in enumerate(self._sites)
                for unit_count in self._get_unit_counts(site, distortion, calls)
            ]
            unit_counts = {unit_count for _, unit_count in site_unit_counts}
            if not distortion.mask_sampler:  # which counts a weight's elements instead
                unit_counts |= {x.weight.numel() for x in self._sites if isinstance(x, WeightSite)}
            effective_levels = distortion.select_effective_levels(levels, unit_counts)
            ineffective_levels += [
                f"{distortion.name} {level:g}" for level in levels if level not in effective_levels
            ]
            if len(effective_levels) < len(levels):
                unchanged_count = max(unit_counts)
            for level in filter(None, effective_levels):
                samplers = [
                    context.get_sampler(distortion, level, unit_count, device, site_index)
                    for site_index, unit_count in site_unit_counts
                ]
                draw_count = max(sampler.draw_count for sampler in samplers)
                self.faults += [Fault(distortion, level, index) for index in range(draw_count)]
        if ineffective_levels:
            reason = (
                f"{', '.join(ineffective_levels)} changes none of the {unchanged_count} units at "
                f"site {self.target.name!r}"
            )
            if not self.faults and self.target.is_named_explicitly:
                raise UserError(f"`distortions`: {reason}; use a higher level")
            warn(f"{reason}, so it is excluded there", stacklevel=2)

    @contextmanager
    def register_hooks(
        self, calls: SiteCalls, example_count: int, token_masks: list[Tensor]
    ) -> Iterator[None]:
        """Hook the value sites for one batch, and restore the weights on exit.

        Args:
            calls: The sites' calls in the batch's clean pass.
            example_count: The batch size.
            token_masks: The result of `get_token_masks` for the batch.
        """
        self._calls = calls
        self._example_count = example_count
        self._token_masks = token_masks
        self._fault = None
        with ExitStack() as cleanup:
            for site_index, site in enumerate(self._sites):
                if isinstance(site, ValueSite):
                    cleanup.enter_context(
                        site.register_hook(partial(self.distort_value, site_index))
                    )
                else:
                    original = cleanup.enter_context(preserve_weight(site.weight))
                    axis = get_weight_layout(site, self._axis).axis
                    units_last = move_unit_axis_last(original, axis)
                    get_statistics = cache(partial(UnitStatistics.from_value, units_last))
                    saved_weight = _SavedWeight(site_index, site, original, get_statistics)
                    self._saved_weights.append(saved_weight)
            yield
        self._saved_weights = []
        self._first_distorted_value = None
        self._example_offset += example_count
        for site in self._sites:
            for call_index, call in enumerate(calls.get(site.name, [])):
                self._element_offsets[site.name, call_index] += prod(call.shape)

    def select_fault(self, fault: Fault | None) -> None:
        """Set the fault of the next pass, and distort the weights. None selects a clean pass."""
        self._fault = fault
        self._first_distorted_value = None
        self._call_counts = [0] * len(self._sites)
        for site_index, site, original, get_statistics in self._saved_weights:
            overwrite_weight(site.weight, original)
            if fault:
                axis = get_weight_layout(site, self._axis).axis
                is_embedding = isinstance(site.module, nn.Embedding | nn.EmbeddingBag)
                if is_embedding and fault.distortion.scales_embedding_rows:
                    axis = 0
                distorted = self._apply_fault(
                    fault, site_index, 0, site.weight, axis, get_statistics
                )
                overwrite_weight(site.weight, distorted)

    def was_overwritten(self) -> bool:
        """Return whether the latest pass modified its first distorted value in place."""
        value = self._first_distorted_value
        return value is not None and get_tensor_version(value) != self._first_distorted_version

    @contextmanager
    def fill_with_nan(self) -> Iterator[None]:
        """Replace the sites' values and weights by NaN for the duration of the block."""
        with ExitStack() as cleanup:
            for site in self._sites:
                if isinstance(site, ValueSite):
                    cleanup.enter_context(site.register_hook(create_nan_like))
                else:
                    cleanup.enter_context(preserve_weight(site.weight))
                    overwrite_weight(site.weight, create_nan_like(site.weight))
            yield

    def distort_value(self, site_index: int, value: Tensor) -> Tensor:
        """Apply the selected fault to `value`, from the next call of the site at `site_index`."""
        if self._fault is None or not value.numel():
            return value.clone()  # a distortion copies too, which matters to an in-place module
        site = self._sites[site_index]
        call_index = self._call_counts[site_index]
        self._call_counts[site_index] += 1
        axis = get_unit_axis(self._calls.get(site.name, []), call_index, value)
        _check_unit_axis(site, self._fault.distortion, axis, value.shape)
        width = 1 if axis is None else value.shape[axis]
        get_statistics = partial(self._context.calibration.get_statistics, site.name, width)
        distorted = self._apply_fault(
            self._fault, site_index, call_index, value, axis, get_statistics
        )
        if self._first_distorted_value is None and not distorted.is_inference():
            self._first_distorted_value = distorted
            self._first_distorted_version = get_tensor_version(distorted)
        return distorted

    def _apply_fault(
        self,
        fault: Fault,
        site_index: int,
        call_index: int,
        value: Tensor,
        axis: Axis,
        get_statistics: Callable[[], UnitStatistics],
    ) -> Tensor:
        """Return a distorted copy of `value`, an activation or weight with units on `axis`."""
        site = self._sites[site_index]
        units_last = move_unit_axis_last(value, axis)
        unit_count = _get_unit_count(site, units_last.shape[-1])
        sampler = self._context.get_sampler(
            fault.distortion, fault.level, unit_count, value.device, site_index
        )
        draw_index = fault.draw_index % sampler.draw_count
        offset = self._element_offsets[site.name, call_index]
        tensor_index = call_index * len(self._sites) + site_index
        is_weight = isinstance(site, WeightSite)
        find_position = None
        if not is_weight:
            find_position = partial(self._find_position, site_index, call_index, units_last.shape)
        distorted = sampler.apply_draw(
            units_last, draw_index, get_statistics, offset, tensor_index, is_weight, find_position
        )
        if self._context.fill != "zero" and sampler.multipliers is not None:
            distorted = fill_masked_units(
                distorted, sampler.multipliers[draw_index], get_statistics(), self._context.fill
            )
        return restore_unit_axis(distorted, axis, value)

    def _find_position(
        self, site_index: int, call_index: int, shape: Sequence[int]
    ) -> ValuePosition:
        """Locate a value of `shape` [..., units] among the site's calls in the clean pass."""
        site_name = self._sites[site_index].name
        example_count = self._example_count
        call_shapes = [call.shape_units_last for call in self._calls[site_name]]
        for call_shape in [shape, *call_shapes]:
            _check_examples_first(site_name, call_shape, example_count)
        element_counts = torch.stack(  # [calls, examples]
            [
                count_unpadded_elements(site_name, call_shape, example_count, self._token_masks)
                for call_shape in call_shapes
            ]
        )
        position_mask = get_position_mask(site_name, shape, self._token_masks)
        element_mask = None
        if position_mask is not None:
            element_mask = position_mask[..., None].expand(shape).reshape(example_count, -1)
        # The high bits give each site of a group independent random numbers.
        first_example_index = (site_index << 32) + self._example_offset
        earlier_counts = element_counts[:call_index].sum(0)
        return ValuePosition(
            first_example_index, earlier_counts, element_counts.sum(0), element_mask
        )

    def _get_unit_counts(self, site: AnySite, distortion: Distortion, calls: SiteCalls) -> set[int]:
        """Return the unit counts of the site's calls, and check that `distortion` accepts them."""
        if isinstance(site, ValueSite):
            distortion.check_value_site(site.name)
            layouts = calls[site.name]
        else:
            layouts = [get_weight_layout(site, self._axis)]
        for axis, shape in layouts:
            _check_unit_axis(site, distortion, axis, shape)
        return {
            _get_unit_count(site, 1 if axis is None else shape[axis]) for axis, shape in layouts
        }


def _get_unit_count(site: AnySite, width: int) -> int:
    """Return the unit count that a `Site` module declares, or else the unit axis's `width`."""
    return site.module.units if isinstance(site.module, Site) else width


def _check_unit_axis(
    site: AnySite, distortion: Distortion, axis: Axis, shape: Sequence[int]
) -> None:
    """Raise `UserError` if `distortion` needs a unit axis that is unknown or too short."""
    needs_weight_units = isinstance(site, WeightSite) and distortion.needs_weight_units
    if axis is None and (distortion.needs_units or needs_weight_units):
        raise UserError(
            f"cannot infer which axis of site {site.name!r}, of shape {tuple(shape)}, holds the "
            "units; pass `axis` to `stress`, or use a layer of torch.nn"
        )
    if axis is not None and shape[axis] < distortion.min_units:
        raise UserError(
            f"site {site.name!r} has shape {tuple(shape)}; {distortion.name} needs "
            f"{distortion.min_units} or more units on axis {axis}"
        )


def _check_examples_first(site_name: str, shape: Sequence[int], example_count: int) -> None:
    """Raise `UserError` unless the first axis of `shape` [..., units] splits into the examples."""
    are_examples_second = shape[0] != example_count and len(shape) > 2 and shape[1] == example_count
    if shape[0] % example_count or (are_examples_second and example_count > 1):
        raise UserError(
            f"single_bit needs the {example_count} examples along the first axis of site "
            f"{site_name!r}, whose size is {shape[0]}; use a batch size of 1, or bitflip"
        )
