"""Measuring the magnitudes of clean activations: their percentiles and their maximum's location."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from actstress.auditing.batch_layout import ExampleSet
from actstress.auditing.predictions import get_main_input
from actstress.auditing.subject import AuditSubject
from actstress.injection.calibration import ActivationRecord, observe_activations
from actstress.injection.hooks import ValueSite
from actstress.injection.model import WrappedModel
from actstress.injection.outputs import get_token_mask
from actstress.injection.sites import find_value_sites
from actstress.support.unit_axes import Axis

DROPPED_BIT_COUNT = 14  # low bits of a float32; the remaining bits index bins that are 0.2% wide


class Peak(NamedTuple):
    """The largest magnitude at a site, and its location. The fields are columns of `large.csv`."""

    largest: float = -inf
    example: int | None = None
    unit: int | None = None
    position: int | None = None  # None unless the value is a sequence
    token: int | None = None  # the token ID at `position`


class MagnitudeHistogram:
    """A histogram of one site's absolute values, binned by their leading float32 bits.

    Attributes:
        peak: The largest magnitude. In a sequence, it excludes the first token.
        first_token_max: The largest magnitude at a sequence's first token, or NaN.
    """

    def __init__(self) -> None:
        self._bin_counts = np.zeros(2 ** (31 - DROPPED_BIT_COUNT), np.int64)
        self.peak = Peak()
        self.first_token_max = nan

    def add_values(
        self,
        values: Tensor,
        is_sequence: bool = False,
        tokens: Tensor | None = None,
        example_index: int = 0,
    ) -> None:
        """Update the histogram and the peak with one example's activations.

        Args:
            values: [rows, positions, units], where rows are any other axes, flattened.
            is_sequence: Whether position 0 is a first token, which is tracked separately.
            tokens: The token IDs [positions], if known.
            example_index: The index to record in `peak`.
        """
        magnitudes = np.abs(values.float().cpu().numpy())
        bin_indices = magnitudes.view(np.int32).ravel() >> DROPPED_BIT_COUNT
        self._bin_counts += np.bincount(bin_indices, minlength=len(self._bin_counts))
        if is_sequence:
            self.first_token_max = np.fmax(self.first_token_max, magnitudes[:, 0].max())
            magnitudes[:, 0] = -1
        _, position, unit_index = map(int, np.unravel_index(magnitudes.argmax(), magnitudes.shape))
        max_magnitude = float(magnitudes.max())
        if max_magnitude > self.peak.largest:
            self.peak = Peak(
                largest=max_magnitude,
                example=example_index,
                unit=unit_index,
                position=position if is_sequence else None,
                token=None if tokens is None else int(tokens[position]),
            )

    def get_percentile(self, percent: float) -> float:
        """Return the lower edge of the bin that holds percentile `percent`, from 0 to 100."""
        cumulative_counts = self._bin_counts.cumsum()
        bin_index = np.searchsorted(cumulative_counts, cumulative_counts[-1] * percent / 100)
        return float(np.int32(bin_index << DROPPED_BIT_COUNT).view(np.float32))


def find_largest_activations(
    model: WrappedModel,
    subject: AuditSubject,
    activation_sites: Sequence[ValueSite],
    examples: ExampleSet,
) -> pd.DataFrame:
    """Return a row per site: the fields of its `Peak`, its `median`, and `first_token`.

    In a sequence, `largest` excludes the first token, and `first_token` is the maximum there.
    """
    sites_by_category = subject.sites_by_category or {
        "hidden": [site.name for site in activation_sites]
    }
    all_site_names = [name for site_names in sites_by_category.values() for name in site_names]
    sites = find_value_sites(model.module, all_site_names)
    histograms: dict[str, MagnitudeHistogram] = defaultdict(MagnitudeHistogram)

    def update_histogram(record: ActivationRecord) -> None:
        values, is_sequence, tokens = _reshape_by_position(
            record.value, record.axis, record.passes.inputs
        )
        histograms[record.site_name].add_values(values, is_sequence, tokens, record.batch_index)

    batches = examples.iter_single_example_batches()
    observe_activations(model, sites, batches, update_histogram, carry_state=False)
    rows = []
    for category, site_names in sites_by_category.items():
        for layer_index, site_name in enumerate(site_names):
            if histogram := histograms.get(site_name):
                peak = histogram.peak
                row = {"place": category, "layer": layer_index, "site": site_name, **peak._asdict()}
                if subject.decode_token and peak.token is not None:
                    row["token"] = repr(subject.decode_token(peak.token))
                row["median"] = histogram.get_percentile(50)
                row["first_token"] = histogram.first_token_max
                rows.append(row)
    return pd.DataFrame(rows)


def _reshape_by_position(
    value: Tensor, unit_axis: Axis, inputs: Any
) -> tuple[Tensor, bool, Tensor | None]:
    """Reshape one example's `value` [..., units] for `MagnitudeHistogram.add_values`.

    Returns:
        The values [rows, positions, units] without padding, whether they are a sequence, and the
        token IDs [positions] if `inputs` has them.
    """
    main_input = get_main_input(inputs)
    position_count = value.shape[-2] if value.dim() > 1 and unit_axis == -1 else 1
    has_tokens = main_input.dtype == torch.long and main_input.shape == (1, position_count)
    if position_count == 1 or not (has_tokens or value.dim() == 3):
        return value.reshape(1, -1, value.shape[-1]), False, None
    value = value.reshape(-1, position_count, value.shape[-1])
    if not has_tokens:  # such as a vision transformer's class token and patches
        return value, True, None
    token_mask = get_token_mask(inputs, main_input)[0]
    return value[:, token_mask.to(value.device)], True, main_input[0, token_mask]
