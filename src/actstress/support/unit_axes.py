"""Tracking each tensor's unit axis through a forward pass.

A layer that produces units, such as a convolution, determines their axis, and later operations
propagate it. If it becomes unknown, as when a reshape splits it, the next layer that consumes units
determines it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from actstress.support.tensors import get_storage_pointer

# Names of torch operations, grouped by their effect on the unit axis.
UNITS_LAST_OPERATIONS = {
    "addmm",
    "baddbmm",
    "bilinear",
    "embedding",
    "gru",
    "linear",
    "lstm",
    "multi_head_attention_forward",
    "rnn_relu",
    "rnn_tanh",
    "scaled_dot_product_attention",
}
UNITS_SECOND_OPERATIONS = {"batch_norm", "group_norm", "instance_norm"}
MATMUL_OPERATIONS = {"matmul", "mm", "bmm"}
RESHAPE_OPERATIONS = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten"}
CONVOLUTION_UNIT_AXES = {
    f"{prefix}{spatial_rank}d": -1 - spatial_rank
    for prefix in ("conv", "conv_transpose")
    for spatial_rank in (1, 2, 3)
}

Axis = int | None  # a tensor's unit axis; None if it is unknown
AxisKey = Callable[[Tensor, int], Any]  # (tensor, axis) to a property that an operation preserves


@dataclass
class Layout:
    """The unit axis that tensors with equivalent axes share. All axis indices are negative.

    Attributes:
        axis: The unit axis, or None while it is unknown.
        source: The layout of the tensor that this one is a view of.
        source_axes: Maps each axis of this tensor to the corresponding axis of that tensor.
    """

    axis: Axis = None
    source: "Layout | None" = None
    source_axes: dict[int, int] = field(default_factory=dict)

    def resolve_axis(self, axis: int) -> None:
        """Set the unit axis if it is still unknown, and propagate it back to `source`."""
        if self.axis is None:
            self.axis = axis
            if self.source and axis in self.source_axes:
                self.source.resolve_axis(self.source_axes[axis])


class AxisTracker:
    """Propagates the unit axis from each operation's operands to its result."""

    def __init__(self) -> None:
        self._layouts = WeakIdKeyDictionary()

    def get_layout(self, tensor: Tensor) -> Layout:
        """Return the layout of `tensor`. Its axis is final only after the forward pass."""
        return self._layouts.setdefault(tensor, Layout())

    def track_operation(self, operation: str, operands: list[Tensor], result: Tensor) -> None:
        if operands and result.dim() and not result.is_nested and result not in self._layouts:
            self._layouts[result] = self._infer_layout(operation, operands, result)

    def _infer_layout(self, operation: str, operands: list[Tensor], result: Tensor) -> Layout:
        first_operand = operands[0]
        axis = self._get_produced_axis(operation, operands, result)
        if axis is not None:
            if operation not in MATMUL_OPERATIONS:  # a layer's input and output share a unit axis
                for operand in operands:
                    if operand is first_operand or operand.dim() == result.dim():
                        self.get_layout(operand).resolve_axis(axis)
            return Layout(axis)
        if operation in RESHAPE_OPERATIONS:
            return self._infer_view_layout(first_operand, result, _get_reshape_key)
        if get_storage_pointer(result) == get_storage_pointer(first_operand):
            return self._infer_view_layout(first_operand, result, Tensor.stride)
        if operation == "einsum":
            return Layout()
        return self._infer_inherited_layout(operation, operands, result)

    def _infer_inherited_layout(
        self, operation: str, operands: list[Tensor], result: Tensor
    ) -> Layout:
        """Infer the layout of a result that has the same axes as its operands, such as a sum."""
        values = [operand for operand in operands if not isinstance(operand, nn.Parameter)]
        values = values or operands
        matching_values = [value for value in values if value.shape == result.shape]
        if not matching_values:
            matching_values = [value for value in values if value.dim() == result.dim()]
        if not matching_values:  # the operation added or removed axes
            return self._infer_view_layout(operands[0], result, Tensor.size)
        layouts = [self.get_layout(value) for value in matching_values]
        layouts_by_axis = {layout.axis: layout for layout in layouts if layout.axis is not None}
        has_conflict = len(layouts_by_axis) > 1
        layout = Layout() if has_conflict else next(iter(layouts_by_axis.values()), layouts[0])
        if operation in ("mul", "add"):
            for operand in operands:
                if (axis := _get_affine_parameter_axis(operand)) is not None:
                    layout.resolve_axis(axis)
        return layout

    def _get_produced_axis(self, operation: str, operands: list[Tensor], result: Tensor) -> Axis:
        """Return the axis on which `operation` produces units, or None if it produces none."""
        if operation in UNITS_LAST_OPERATIONS:
            return -1
        if operation in ("layer_norm", "rms_norm"):
            has_vector_gain = len(operands) > 1 and operands[1].dim() == 1
            return -1 if has_vector_gain else None
        if operation in UNITS_SECOND_OPERATIONS:
            return 1 - result.dim()
        if operation in MATMUL_OPERATIONS:
            left, right = operands[:2]
            if isinstance(right, nn.Parameter) or result.dim() == 1:
                return -1
            units_are_rows = isinstance(left, nn.Parameter) or self.get_layout(left).axis == -2
            return -2 if units_are_rows else -1
        return CONVOLUTION_UNIT_AXES.get(operation)

    def _infer_view_layout(self, source: Tensor, result: Tensor, get_key: AxisKey) -> Layout:
        """Match the axes of `source` and `result` that have the same unique `get_key` value."""
        source_axes_by_key = _index_axes_by_key(source, get_key)
        result_axes_by_key = _index_axes_by_key(result, get_key)
        source_axes = {
            axis: source_axes_by_key[key]
            for key, axis in result_axes_by_key.items()
            if key in source_axes_by_key
        }
        source_layout = self.get_layout(source)
        unit_axes = (axis for axis in source_axes if source_axes[axis] == source_layout.axis)
        return Layout(next(unit_axes, None), source_layout, source_axes)


def _index_axes_by_key(tensor: Tensor, get_key: AxisKey) -> dict[Any, int]:
    """Map each key to its axis, omitting axes of size 1 and keys that several axes share."""
    keys_by_axis = {
        axis: get_key(tensor, axis) for axis in range(-tensor.dim(), 0) if tensor.size(axis) > 1
    }
    keys = list(keys_by_axis.values())
    return {key: axis for axis, key in keys_by_axis.items() if keys.count(key) == 1}


def _get_reshape_key(tensor: Tensor, axis: int) -> tuple[int, int]:
    """Return what a reshape preserves of `axis`: the product of the earlier sizes, and its size."""
    return prod(tensor.shape[:axis]), tensor.shape[axis]


def _get_affine_parameter_axis(operand: Tensor) -> Axis:
    """Return the only non-singleton axis of a per-unit gain or bias, or None for other tensors."""
    if not isinstance(operand, nn.Parameter):
        return None
    non_singleton_axes = [axis for axis in range(-operand.dim(), 0) if operand.size(axis) > 1]
    return non_singleton_axes[0] if len(non_singleton_axes) == 1 else None
