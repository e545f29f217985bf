"""Checking that new examples have the range of a network's training data."""

from collections.abc import Sequence

import numpy as np

from actstress.data.examples import MIN_RANGE_EXAMPLES
from actstress.data.scaling import MIN_PIXEL_COUNT, TABLE_CLIP_LIMIT, Array, Scaling
from actstress.support.errors import UserError

MAX_OUT_OF_RANGE_FRACTION = 0.01
# An integer maximum of at least this, such as 16 or 255, indicates unscaled pixels.
MIN_PIXEL_MAXIMUM = 4
MAX_SD_RATIO = 3
MAX_COLUMN_DRIFT = 100  # in units of the column's spread: about ten times its training range
RANGE_HINT = "with no scaling of your own. If they already are, pass check_range=False"


def check_input_range(inputs: Array, scaling: Scaling, column_names: Sequence[str] | None) -> None:
    """Raise `UserError` if `inputs` seem to be in different units from the training data.

    Args:
        inputs: Raw inputs, [examples, ...].
        scaling: The scaling that was fitted to the training data.
        column_names: For a CSV, each input's name, to use in the error.
    """
    values = inputs.reshape(len(inputs), -1)
    low, high = np.array(scaling.low), np.array(scaling.high)
    if low.ndim == 0:
        if _has_different_range(values, float(low), float(high)):
            raise UserError(
                f"`examples` range from {values.min():g} to {values.max():g}, but the training "
                f"data from {low:g} to {high:g}; pass them in that range, {RANGE_HINT}"
            )
    elif (index := _find_rescaled_column(values, low, high)) is not None:
        name = column_names[index] if column_names else index
        column = values[:, index]
        raise UserError(
            f"`examples`: column {name!r} ranges from {column.min():g} to {column.max():g}, but in "
            f"training mostly from {low[index]:g} to {high[index]:g}; pass the columns in their "
            f"original units, {RANGE_HINT}"
        )


def _has_different_range(values: Array, low: float, high: float) -> bool:
    """Return whether `values` [examples, inputs] mismatch the training range, `low` to `high`."""
    width = high - low
    is_out_of_range = (values < low - width / 2) | (values > high + width / 2)
    if is_out_of_range.mean() > MAX_OUT_OF_RANGE_FRACTION:
        return True
    if values.size < MIN_PIXEL_COUNT:
        return False
    if low >= 0 and _is_standardized(values) and (values < -0.1).mean() > MAX_OUT_OF_RANGE_FRACTION:
        return True
    has_pixel_range = high >= MIN_PIXEL_MAXIMUM and high.is_integer()
    # With a training range such as −1 to 1, a large enough sample should have negative values.
    expects_negatives = -low >= width / 2 and len(values) >= MIN_RANGE_EXAMPLES
    return bool(_is_in_unit_interval(values) and (has_pixel_range or expects_negatives))


def _find_rescaled_column(values: Array, low: Array, high: Array) -> int | None:
    """Return the index of a column that seems rescaled, or None.

    A column is reported if most non-binary columns mismatch the training data, or if its own drift
    exceeds `MAX_COLUMN_DRIFT`.

    Args:
        values: Raw inputs, [examples, inputs].
        low: Each column's training mean minus its spread, [inputs].
        high: Each column's training mean plus its spread, [inputs].
    """
    z_scores = (2 * values.astype(float) - low - high) / (high - low)
    drift = np.median(abs(z_scores), axis=0)
    sd_ratio = z_scores.std(axis=0)
    is_mismatched = drift > TABLE_CLIP_LIMIT
    has_enough_examples = len(values) >= MIN_RANGE_EXAMPLES
    if has_enough_examples:
        is_normalized = _is_standardized(values, axis=0) | _is_in_unit_interval(values, axis=0)
        has_different_mean = abs(z_scores.mean(axis=0)) > 1
        has_different_sd = (sd_ratio < 1 / MAX_SD_RATIO) | (sd_ratio > MAX_SD_RATIO)
        is_mismatched |= is_normalized & (has_different_mean | has_different_sd)
    is_non_binary = ~np.isin(values, (0, 1)).all(axis=0)
    is_mismatched &= is_non_binary
    if is_mismatched.sum() > is_non_binary.sum() / 2:
        return int(is_mismatched.argmax())
    if has_enough_examples and drift.max() > MAX_COLUMN_DRIFT:
        return int(drift.argmax())
    return None


def _is_standardized(values: Array, axis: int | None = None) -> Array:
    """Return whether the mean along `axis` is near 0 and the SD near 1."""
    mean, sd = np.mean(values, axis), np.std(values, axis)
    return np.asarray((np.abs(mean) < 0.5) & (np.abs(sd - 1) < 0.5))


def _is_in_unit_interval(values: Array, axis: int | None = None) -> Array:
    """Return whether the values along `axis` vary, and lie in [0, 1] within rounding error."""
    minimum, maximum = np.min(values, axis), np.max(values, axis)
    return np.asarray((minimum >= -1e-6) & (minimum < maximum) & (maximum <= 1 + 1e-6))
