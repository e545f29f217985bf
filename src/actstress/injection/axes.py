"""Recording which sites are called in a forward pass, and inferring each one's unit axis."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from actstress.injection.hooks import ValueSite, WeightSite, register_hooks
from actstress.models.blueprint import Site
from actstress.support.errors import UserError
from actstress.support.tensors import OperationTracer
from actstress.support.unit_axes import Axis, AxisTracker, Layout

CONVOLUTION_LAYERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED_CONVOLUTION_LAYERS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
CHANNEL_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm, nn.GroupNorm)
# Layers whose weights have the shape [outputs, ...].
OUTPUTS_FIRST_LAYERS = (
    nn.Linear,
    nn.Bilinear,
    nn.MultiheadAttention,
    nn.RNNBase,
    nn.RNNCellBase,
    *CONVOLUTION_LAYERS,
)


class SiteCall(NamedTuple):
    """The unit axis and shape of a site's value in one call of its module."""

    axis: Axis
    shape: tuple[int, ...]

    @property
    def shape_units_last(self) -> tuple[int, ...]:
        return tuple(move_unit_axis_last(torch.empty(self.shape, device="meta"), self.axis).shape)


SiteCalls = dict[str, list[SiteCall]]  # by site name, ordered by each site's first call


@contextmanager
def record_calls(sites: Iterable[ValueSite], axis: Axis = None) -> Iterator[SiteCalls]:
    """Record each call of `sites` during the forward pass inside the `with` block.

    Args:
        sites: The sites to record.
        axis: The unit axis of all sites, or None to infer it for each call.

    Yields:
        A dict that is filled when the block exits. It omits sites that were not called.
    """
    declared_axes = {}
    for site in sites:
        candidate_axes = (site.axis, axis, get_declared_axis(site.module))
        declared_axes[site] = next((axis for axis in candidate_axes if axis is not None), None)
    records_by_site: dict[str, list[tuple[Layout, tuple[int, ...]]]] = {}
    tracker = AxisTracker()

    def record_call(site: ValueSite, value: Tensor) -> None:
        declared_axis = declared_axes[site]
        layout = tracker.get_layout(value) if declared_axis is None else Layout(declared_axis)
        records_by_site.setdefault(site.name, []).append((layout, tuple(value.shape)))

    calls: SiteCalls = {}
    needs_tracing = None in declared_axes.values()
    tracer = OperationTracer(tracker.track_operation) if needs_tracing else nullcontext()
    with register_hooks((site, partial(record_call, site)) for site in declared_axes), tracer:
        yield calls
    for name, records in records_by_site.items():
        calls[name] = [_create_site_call(name, layout.axis, shape) for layout, shape in records]


def get_weight_layout(site: WeightSite, axis: Axis) -> SiteCall:
    """Return a weight's shape and unit axis, which indexes the outputs of its layer.

    `axis` is used only if the layer's type does not determine the unit axis.
    """
    layer = site.module
    shape = tuple(site.weight.shape)
    is_ungrouped = isinstance(layer, TRANSPOSED_CONVOLUTION_LAYERS) and layer.groups == 1
    if len(shape) == 1 or isinstance(layer, OUTPUTS_FIRST_LAYERS):
        return SiteCall(0, shape)
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag) or _is_gpt2_linear(layer) or is_ungrouped:
        return SiteCall(1, shape)
    return SiteCall(None, shape) if axis is None else _create_site_call(site.name, axis, shape)


def get_unit_axis(calls: list[SiteCall], call_index: int, value: Tensor) -> Axis:
    """Return the unit axis of `value`, given the site's `calls` in the clean pass.

    A distortion can change the number of calls. If `calls[call_index]` is missing or has another
    rank, the result is the axis that all calls of the same rank share, or None.
    """
    if call_index < len(calls) and len(calls[call_index].shape) == value.dim():
        return calls[call_index].axis
    candidate_axes = {axis for axis, shape in calls if len(shape) == value.dim()}
    return candidate_axes.pop() if len(candidate_axes) == 1 else None


def move_unit_axis_last(value: Tensor, axis: Axis) -> Tensor:
    """View `value` as [..., units]. If `axis` is None, the whole tensor counts as one unit."""
    if axis is None:
        return value.unsqueeze(-1)
    return value if axis == -1 else value.movedim(axis, -1)


def restore_unit_axis(value: Tensor, axis: Axis, original: Tensor) -> Tensor:
    """Invert `move_unit_axis_last`. The result is contiguous if `original` is."""
    if axis is None:
        value = value.squeeze(-1)
    elif axis != -1:
        value = value.movedim(-1, axis)
    return value.contiguous() if original.is_contiguous() else value


def get_declared_axis(module: nn.Module) -> Axis:
    """Return the unit axis of a module's input and output, if its type determines one."""
    if isinstance(module, Site):
        return module.axis
    if isinstance(module, CONVOLUTION_LAYERS + TRANSPOSED_CONVOLUTION_LAYERS):
        return -1 - len(module.kernel_size)
    if isinstance(module, CHANNEL_NORMS):
        return 1
    is_linear = type(module) in (nn.Linear, nn.MultiheadAttention) or _is_gpt2_linear(module)
    return -1 if is_linear else None


def _is_gpt2_linear(module: nn.Module) -> bool:
    """Return whether `module` is Transformers' linear layer with a weight of [inputs, outputs]."""
    return type(module).__name__ == "Conv1D"


def _create_site_call(site_name: str, axis: Axis, shape: tuple[int, ...]) -> SiteCall:
    """Normalize `axis` to -1 if it is the last axis, and to a non-negative index otherwise.

    An unknown axis defaults to -1 if `shape` has at most two dimensions.
    """
    rank = len(shape)
    if axis is None:
        return SiteCall(-1 if rank <= 2 else None, shape)
    if not -rank <= axis < rank:
        raise UserError(
            f"`axis`: site {site_name!r} of shape {shape} has no axis {axis}; expected an axis "
            f"from {-rank} to {rank - 1}"
        )
    axis %= rank
    return SiteCall(-1 if axis == rank - 1 else axis, shape)
