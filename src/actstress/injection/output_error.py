"""`output_error`: a metric for unlabelled data that does not assume that outputs are classes."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from actstress.distortions.statistics import StatisticsObserver

OUTPUT_ERROR = "output_error"


class OutputErrorAccumulator:
    """Computes each output's RMS change over its clean SD across examples, averaged over outputs.

    Outputs that are constant or not finite on clean data are excluded from the average.
    """

    def __init__(self) -> None:
        self._observer = StatisticsObserver[str]()
        self._squared_change_sums: dict[Hashable, Tensor] = {}  # by key, [outputs]

    def start_batch(self, read_outputs: Callable[[Any], Tensor], clean_outputs: Any) -> None:
        """Set the reference. `read_outputs` maps a pass's outputs to [predictions, outputs]."""
        self._read_outputs = read_outputs
        self._clean_outputs = read_outputs(clean_outputs).float()
        self._observer.observe("outputs", self._clean_outputs)

    def add_pass(self, key: Hashable, outputs: Any) -> None:
        """Add a pass on the current batch to the sums of `key`, which identifies its fault."""
        batch_sums = (self._read_outputs(outputs) - self._clean_outputs).square_().sum(0)
        self._squared_change_sums[key] = self._squared_change_sums.get(key, 0) + batch_sums

    def compute_errors(self) -> dict[Hashable, float]:
        """Return each key's error: `inf` if an output overflowed, NaN if no output varies."""
        prediction_count, _, variance, minimum, maximum = self._observer["outputs"]
        is_varying = (maximum > minimum) & variance.isfinite()
        sums = torch.stack(list(self._squared_change_sums.values()))[:, is_varying]
        errors = (sums / prediction_count / variance[is_varying]).sqrt_()
        mean_errors = errors.nan_to_num_(nan=torch.inf, posinf=torch.inf).mean(1)
        return dict(zip(self._squared_change_sums, mean_errors.tolist(), strict=True))
