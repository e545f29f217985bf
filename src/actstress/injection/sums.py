"""The sums of metrics that accumulators return, and merging them across batches."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from actstress.support.errors import UserError

CPU_TILE_ELEMENTS = 2**18  # so that a tile of logits fits in the CPU cache
GPU_TILE_ELEMENTS = 2**24

Reduction = Literal["mean", "none"]  # over examples
# By metric, [passes, (sum, count)]. With no reduction, [passes, (sum, count), examples].
Sums = dict[str, NDArray[np.float64]]


def get_tile_size(device: torch.device) -> int:
    """Return the number of logits to score at once on `device`."""
    return CPU_TILE_ELEMENTS if device.type == "cpu" else GPU_TILE_ELEMENTS


def merge_sums(totals: Sums, batch_sums: Sums, reduction: Reduction) -> None:
    """Add `batch_sums` to `totals` in place or, with no reduction, append their examples."""
    if not totals:
        totals.update(batch_sums)
        return
    if totals.keys() != batch_sums.keys():
        raise UserError(
            f"`metric` returned keys {list(batch_sums)}; expected {list(totals)}, as on the first "
            "batch"
        )
    for metric, sums in batch_sums.items():
        if reduction == "mean":
            totals[metric] = totals[metric] + sums
        else:
            totals[metric] = np.concatenate([totals[metric], sums], 2)
