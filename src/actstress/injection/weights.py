"""Overwriting a model's weight in place, and restoring it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from actstress.support.tensors import get_storage_pointer

_OVERWRITE_COUNTS: Counter[int] = Counter()  # by storage pointer


def overwrite_weight(weight: Tensor, values: Tensor) -> None:
    """Copy `values` into `weight`, so that the change applies to every module that shares it."""
    with torch.inference_mode(weight.is_inference()):
        weight.copy_(values)
    _OVERWRITE_COUNTS[get_storage_pointer(weight)] += 1
    torch.clear_autocast_cache()  # it holds casts of the previous values


def get_overwrite_count(weight: Tensor) -> int:
    """Return a number that `overwrite_weight` increments, unlike the version of `weight`."""
    return _OVERWRITE_COUNTS[get_storage_pointer(weight)]


@contextmanager
def preserve_weight(weight: Tensor) -> Iterator[Tensor]:
    """Yield a copy of `weight`, and write it back on exit."""
    original = weight.clone()
    try:
        yield original
    finally:
        try:
            overwrite_weight(weight, original)
        except KeyboardInterrupt:  # a second Ctrl-C must not leave the weight distorted
            overwrite_weight(weight, original)
            raise
