"""Correctness, loss and calibration, shared by the stacked and the hook-based runner."""

from math import inf
from typing import Any

import torch
from torch import Tensor

ECE = "ece"
ECE_BIN_COUNT = 15


def compute_correct_and_loss(
    logits: Tensor, labels: Tensor, axis: int = -1
) -> tuple[Tensor, Tensor]:
    """Return whether each example is classified correctly, and its cross-entropy.

    An example is correct only if its label's logit is strictly highest and all of its logits are
    finite. A NaN loss is returned as infinity.

    Args:
        logits: The logits, with the classes along `axis`.
        labels: Class indices, broadcastable to the shape of `logits` without `axis`.
        axis: The class axis.

    Returns:
        A boolean and a float tensor, each with the shape of `logits` without `axis`.
    """
    example_shape = list(logits.shape)
    del example_shape[axis]
    label_indices = labels.expand(example_shape).unsqueeze(axis)
    dtype = torch.promote_types(logits.dtype, torch.float32)
    log_probabilities = logits.log_softmax(axis, dtype=dtype)
    losses = log_probabilities.gather(axis, label_indices).squeeze(axis).neg_()

    # On the CPU, argmax would cost more than the rest of this function. Rounding can tie the
    # log-probabilities of two classes, so the logits are compared, in the same buffer.
    other_logits = log_probabilities.copy_(logits).scatter_(axis, label_indices, -inf)
    max_other_logit = other_logits.amax(axis)
    label_logit = logits.gather(axis, label_indices).squeeze(axis)
    margin = label_logit - max_other_logit
    margin.add_(label_logit * 0).add_(logits.amin(axis).mul_(0))  # inf * 0 makes the margin NaN
    return margin > 0, losses.nan_to_num_(nan=inf, posinf=inf)


def compute_confidence(logits: Tensor, axis: int = -1) -> Tensor:
    """Return the top class's probability, with the class `axis` removed. NaN counts as 1."""
    dtype = torch.promote_types(logits.dtype, torch.float32)
    return logits.softmax(axis, dtype=dtype).amax(axis).nan_to_num_(nan=1)


def sum_calibration_bins(is_correct: Tensor, confidences: Tensor) -> Tensor:
    """Sum correctness minus confidence within each of the equal-width bins of confidence.

    Both arguments are [..., examples], and the result is [..., bins]. Add the results of all
    batches before `compute_ece`, because a mean of batches' errors is too high.
    """
    bin_indices = (confidences * ECE_BIN_COUNT).floor_().clamp_(max=ECE_BIN_COUNT - 1)
    # A product with one-hot rows, since `scatter_add` is not deterministic on a GPU.
    is_in_bin = bin_indices[..., None] == torch.arange(ECE_BIN_COUNT, device=confidences.device)
    errors = is_correct.to(confidences.dtype) - confidences
    return (errors[..., None, :] @ is_in_bin.to(errors.dtype))[..., 0, :]


def compute_ece(bin_sums: Any, example_count: Any) -> Any:
    """Return the expected calibration error in percent, from an array or tensor [..., bins]."""
    return 100 * abs(bin_sums).sum(-1) / example_count
