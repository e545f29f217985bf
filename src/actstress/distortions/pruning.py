"""Magnitude pruning of weights or values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from actstress.distortions.distortion import Distortion

if TYPE_CHECKING:
    from torch import Tensor

    from actstress.distortions.draw import Draw


def prune_by_magnitude(value: Tensor, share: float, draw: Draw) -> Tensor:
    """Zero the `share` of elements with the smallest magnitudes.

    A weight is pruned as a whole, and a value [..., units] over the units at each position.
    """
    rows = value.flatten() if draw.is_weight else value
    pruned_count = round(share * rows.shape[-1])
    indices = rows.abs().topk(pruned_count, largest=False, sorted=False).indices
    return rows.scatter(-1, indices, 0).view(value.shape)


PRUNE = Distortion(
    prune_by_magnitude,
    "prune",
    label="share pruned",
    levels=(0, 0.5, 0.7, 0.9),
    max_level=1,
    random=False,
    needs_statistics=False,
    has_effect=lambda share, element_count: round(share * element_count) > 0,
)
