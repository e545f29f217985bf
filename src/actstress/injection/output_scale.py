"""Detecting whether a classifier outputs logits or probabilities, and converting them to logits."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actstress.support.errors import UserError
from actstress.support.tensors import find_tensors

PROBE_SD = 100  # saturates any bounded function, and fits float16
PROBABILITY_TOLERANCE = 0.02  # allows rounding, clamping or an added epsilon
CONVERSION_ADVICE = "pass as `output` a function that converts them to logits"

OutputScale = Literal["logits", "softmax", "sigmoid"]


def find_output_scale(clean_outputs: Tensor, run_model: Callable[[], Tensor]) -> OutputScale:
    """Classify outputs as logits, a distribution over classes, or independent probabilities.

    Small logits can lie between 0 and 1 too. In an ambiguous case, the model runs again with its
    layers' results replaced by large noise: logits then leave that range, and probabilities do not.

    Args:
        clean_outputs: The undistorted outputs, [predictions, outputs].
        run_model: Runs the model again, and returns its outputs.
    """
    if _is_distribution(clean_outputs, _get_rounding_tolerance(clean_outputs)):
        return "softmax"
    is_single_output = clean_outputs.shape[1] == 1
    is_ambiguous = _is_within_unit_interval(clean_outputs) or (
        is_single_output and not _has_both_signs(clean_outputs)
    )
    if not is_ambiguous:
        return "logits"
    outputs_by_pass = [clean_outputs.flatten()]
    for sign in (1, -1):
        with _LayerNoise(sign * PROBE_SD):
            outputs_by_pass.append(run_model().flatten())
    all_outputs = torch.cat(outputs_by_pass)
    all_outputs = all_outputs[~all_outputs.isnan()]
    if _is_within_unit_interval(all_outputs):
        return "softmax" if _is_distribution(clean_outputs, PROBABILITY_TOLERANCE) else "sigmoid"
    if is_single_output and not _has_both_signs(all_outputs):
        raise UserError(
            f"the model's single output ranges from {all_outputs.min():.3g} to "
            f"{all_outputs.max():.3g}; expected a logit of either sign or a probability. For such "
            f"outputs, {CONVERSION_ADVICE}"
        )
    return "logits"


def check_output_scale(clean_outputs: Tensor, scale: OutputScale) -> None:
    """Raise `UserError` unless a later batch's outputs [predictions, outputs] match `scale`."""
    if scale != "logits" and not _is_within_unit_interval(clean_outputs[~clean_outputs.isnan()]):
        raise UserError(
            f"the model's outputs were {scale} probabilities on the first batch, but range from "
            f"{clean_outputs.min():.3g} to {clean_outputs.max():.3g} on a later one; "
            f"{CONVERSION_ADVICE}"
        )


def convert_to_logits(outputs: Tensor, scale: OutputScale) -> Tensor:
    """Convert `outputs` [predictions, outputs] to logits [predictions, classes].

    A single output becomes the logit of class 1, with a logit of 0 for class 0.
    """
    if scale == "softmax":
        outputs = outputs.float().clamp(min=torch.finfo(torch.float32).tiny).log()
    elif scale == "sigmoid":
        outputs = outputs.float().clamp(torch.finfo(torch.float32).tiny, 1 - 2**-24).logit()
    return outputs if outputs.shape[1] > 1 else torch.cat([torch.zeros_like(outputs), outputs], 1)


class _LayerNoise(TorchFunctionMode):
    """Replaces the result of each linear or convolutional operation by `factor` × normal noise.

    An operation that only combines probabilities, such as a weighted mean of them, is left intact.
    """

    def __init__(self, factor: float) -> None:
        super().__init__()
        self._factor = factor
        self._has_replaced_result = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not (isinstance(result, Tensor) and result.is_floating_point()):
            return result
        operands = find_tensors((args, kwargs))
        has_weight_matrix = any(
            isinstance(operand, nn.Parameter) and operand.dim() > 1 for operand in operands
        )
        # A quantized layer's weight is not an `nn.Parameter`, so it is recognized by name.
        if not (has_weight_matrix or "linear" in func.__name__):
            return result
        inputs = [
            operand
            for operand in operands
            if operand.is_floating_point() and not isinstance(operand, nn.Parameter)
        ]
        if self._has_replaced_result and inputs and all(map(_is_within_unit_interval, inputs)):
            return result
        self._has_replaced_result = True
        return self._factor * torch.randn_like(result)


def _get_rounding_tolerance(values: Tensor) -> float:
    return max(1e-4, 4 * torch.finfo(values.dtype).eps)


def _is_within_unit_interval(values: Tensor) -> bool:
    return bool(((values >= 0) & (values <= 1 + PROBABILITY_TOLERANCE)).all())


def _is_distribution(values: Tensor, tolerance: float) -> bool:
    """Return whether each row of `values` has several probabilities, which sum to 1."""
    if values.shape[1] == 1 or not _is_within_unit_interval(values):
        return False
    return bool(((values.sum(1) - 1).abs() <= tolerance).all())


def _has_both_signs(values: Tensor) -> bool:
    return bool((values > 0).any() and (values < 0).any())
