"""Calibration: the statistics of sites' clean values, and the defences that use them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import IterableDataset

from actstress.distortions.statistics import StatisticsObserver, UnitStatistics
from actstress.evaluation.defences import apply_clamp, apply_soft_cap, get_clean_range
from actstress.injection.axes import (
    SiteCalls,
    get_unit_axis,
    move_unit_axis_last,
    record_calls,
    restore_unit_axis,
)
from actstress.injection.batches import Batch, count_examples, read_batches
from actstress.injection.hooks import Hook, ValueSite, register_hooks
from actstress.injection.model import ForwardPasses, WrappedModel
from actstress.injection.padding import get_position_mask
from actstress.injection.sites import find_value_sites
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.tensors import clone_tensors
from actstress.support.unit_axes import Axis

DEFENCES = ("clamp", "unit_clamp", "soft_cap")
STREAM_CALIBRATION_EXAMPLE_COUNT = 1000  # these examples are buffered in memory

Defence = str | Callable[[Tensor], Tensor]  # one of `DEFENCES`, or a user's function


class ActivationRecord(NamedTuple):
    """A site's value in one call of a clean pass.

    Attributes:
        site_name: The site's name.
        value: The value, [..., units].
        axis: The unit axis before it was moved last.
        batch_index: The index of the batch.
        passes: That batch's inputs and token masks.
    """

    site_name: str
    value: Tensor
    axis: Axis
    batch_index: int
    passes: ForwardPasses


class Calibration:
    """The statistics of `sites` in clean passes on `batches`, excluding padding.

    A site's calls share their statistics if they have the same number of units.
    """

    def __init__(
        self, model: WrappedModel, sites: Collection[ValueSite], batches: Iterable[Batch]
    ) -> None:
        # By site name. Each observer is keyed by unit count.
        self._observers = {site.name: StatisticsObserver[int]() for site in sites}
        if sites:
            observe_activations(model, sites, batches, self._add_record)
        self._non_finite_site_names = {
            site_name
            for site_name, observer in self._observers.items()
            if not all(statistics.sd.isfinite() for statistics in observer.values())
        }

    def get_statistics(self, site_name: str, unit_count: int) -> UnitStatistics:
        """Return the statistics of the site's calls that had `unit_count` units."""
        if site_name in self._non_finite_site_names:
            raise UserError(
                f"site {site_name!r} has clean values that are not finite; expected finite values "
                "to compute its range, so check the calibration data and the weights"
            )
        observer = self._observers[site_name]
        if unit_count not in observer:
            raise UserError(
                f"site {site_name!r} has {unit_count} units; expected one of {sorted(observer)}, "
                "as on the calibration data. Pass batches that cover it as `calibration`"
            )
        return observer[unit_count]

    def get_unit_counts(self, site_name: str) -> set[int]:
        """Return the unit counts of the site's calls. A call with an unknown unit axis has 1."""
        return set(self._observers.get(site_name, ()))

    def get_range(self, site_name: str) -> tuple[float, float]:
        """Return the site's minimum and maximum over all units and calls."""
        all_statistics = [
            self.get_statistics(site_name, unit_count) for unit_count in self._observers[site_name]
        ]
        if not all_statistics:
            raise UserError(
                f"site {site_name!r} was never called on the calibration data; pass batches that "
                "reach it as `calibration`"
            )
        minimum = min(statistics.minimum.item() for statistics in all_statistics)
        maximum = max(statistics.maximum.item() for statistics in all_statistics)
        return minimum, maximum

    def _add_record(self, record: ActivationRecord) -> None:
        value = record.value
        position_mask = get_position_mask(record.site_name, value.shape, record.passes.token_masks)
        if position_mask is not None:
            value = value[position_mask.to(value.device)]
        self._observers[record.site_name].observe(value.shape[-1], value)


def observe_activations(
    model: WrappedModel,
    sites: Collection[ValueSite],
    batches: Iterable[Batch],
    callback: Callable[[ActivationRecord], None],
    carry_state: bool = True,
) -> None:
    """Run a clean pass on each batch, and call `callback` with each non-empty value of `sites`.

    If `carry_state` is true, each pass starts from the model state that the previous one left.
    """
    calls: SiteCalls = {}
    call_counts: Counter[str] = Counter()  # by site name, in the current pass
    state = None

    def emit_record(site_name: str, batch_index: int, passes: ForwardPasses, value: Tensor) -> None:
        axis = get_unit_axis(calls.get(site_name, []), call_counts[site_name], value)
        call_counts[site_name] += 1
        if value.numel():
            units_last = move_unit_axis_last(value, axis)
            callback(ActivationRecord(site_name, units_last, axis, batch_index, passes))

    for batch_index, batch in enumerate(batches):
        with model.prepare_passes(batch.inputs) as passes:
            if not calls:  # an extra pass infers the unit axes
                with record_calls(sites, model.axis) as calls:
                    passes.run_pass(state, compare_all=True)
            call_counts.clear()
            with register_hooks(
                (site, partial(emit_record, site.name, batch_index, passes)) for site in sites
            ):
                _, next_state = passes.run_pass(state)
        state = next_state if carry_state else None


def split_calibration_batches(
    model: WrappedModel, data: Iterable[Any], calibration: Iterable[Any] | None
) -> tuple[Iterable[Batch], Iterable[Batch]]:
    """Return lazy iterables of the calibration batches and of the batches to score, in that order.

    If `calibration` is None, all of `data` is used for both. If `data` can be iterated only once,
    its first `STREAM_CALIBRATION_EXAMPLE_COUNT` examples are buffered for calibration instead.
    """
    parse_data = partial(read_batches, model.module, forward=model.forward)
    batches = parse_data(data)
    if calibration is not None:
        return parse_data(calibration, "calibration"), batches
    source = getattr(data, "iterable", data)  # unwraps a tqdm progress bar
    is_stream = isinstance(getattr(source, "dataset", source), Iterator | IterableDataset)
    if isinstance(source, Sized) and not is_stream:
        return parse_data(data), batches
    buffered_batches: list[Batch] = []

    def buffer_first_batches() -> Iterator[Batch]:
        example_count = 0
        for batch in batches:
            buffered_batches.append(clone_tensors(batch))  # a stream may reuse its tensors
            yield batch
            example_count += count_examples(*batch)
            if example_count >= STREAM_CALIBRATION_EXAMPLE_COUNT:
                return

    return buffer_first_batches(), chain(buffered_batches, batches)


def find_defences(
    model: nn.Module, defences: Mapping[Any, Defence] | None
) -> dict[ValueSite, Defence]:
    """Validate the argument `defences`, and resolve its site patterns to sites of `model`."""
    if not isinstance(defences, Mapping | None):
        raise UserError(
            f"`defences` must map sites to defences, as in {{torch.nn.ReLU: 'clamp'}}; got "
            f"{defences!r}"
        )
    defences_by_site = {}
    for patterns, defence in (defences or {}).items():
        if not callable(defence) and defence not in DEFENCES:
            raise make_unknown_name_error("defence", defence, DEFENCES)
        defences_by_site.update(dict.fromkeys(find_value_sites(model, patterns), defence))
    return defences_by_site


def create_defence_hook(
    site: ValueSite, defence: Defence, calibration: Calibration, calls: SiteCalls
) -> Hook:
    """Create the hook that applies `defence` at `site`, for the batch that produced `calls`."""
    if callable(defence):
        return defence
    minimum, maximum = calibration.get_range(site.name)
    if defence == "clamp":
        return partial(apply_clamp, low=minimum, high=maximum)
    if defence == "soft_cap":
        return partial(apply_soft_cap, limit=max(-minimum, maximum, torch.finfo().tiny))
    # The prefix cache skips calls, so the axis is looked up by shape instead of by call index.
    site_calls = calls[site.name]
    axes_by_shape = {shape: axis for axis, shape in site_calls}
    if None in axes_by_shape.values() or len(axes_by_shape) < len(set(site_calls)):
        raise UserError(
            f"`defences`: 'unit_clamp' cannot infer the unit axis of site {site.name!r} from its "
            f"shapes {list(axes_by_shape)}; pass `axis`, or use 'clamp'"
        )

    def clamp_units(value: Tensor) -> Tensor:
        axis = axes_by_shape.get(tuple(value.shape), site_calls[0].axis)
        units_last = move_unit_axis_last(value, axis)
        statistics = calibration.get_statistics(site.name, units_last.shape[-1])
        low, high = get_clean_range(statistics, "unit")
        return restore_unit_axis(apply_clamp(units_last, low, high), axis, value)

    return clamp_units
