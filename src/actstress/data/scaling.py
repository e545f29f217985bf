"""Scaling raw inputs for a network: one scale for images, and one per column for tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import floor, isqrt, log10
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actstress.support.errors import UserError
from actstress.support.seeding import create_rng

Array = NDArray[Any]

INPUT_LOW, INPUT_HIGH = -1.0, 1.0  # the network inputs for the raw `low` and `high`
BLOCK_SIZE = 2**16  # values converted at a time, so that no whole array is copied as float64
SAMPLE_SIZE = 20_000  # examples from which a column's statistics are estimated
TABLE_CLIP_LIMIT = 5.0  # in units of a column's spread: its SD, or more if the column is skewed
OUTLIER_DEVIATION_FACTOR = 10  # times a column's typical deviation from its median
MAX_COLUMN_COUNT = 1_000_000  # every checkpoint stores two numbers per column
MIN_PIXEL_COUNT = 64  # fewer values are not treated as an image


@dataclass(frozen=True)
class Scaling:
    """An affine map from raw inputs to network inputs, with optional clipping.

    Attributes:
        low: The raw value that maps to −1, either for all inputs or per input.
        high: The raw value that maps to +1, either for all inputs or per input.
        clip: If set, network inputs are clipped to ±`clip`.
    """

    low: float | tuple[float, ...]
    high: float | tuple[float, ...]
    clip: float | None = None

    @classmethod
    def fit(cls, inputs: Array) -> "Scaling":
        """Fit a scaling to training `inputs`: a table [examples, columns], or images.

        Images, and tables whose columns share a range, map their minimum and maximum to ∓1.
        Other tables are standardized per column, and clipped to ±`TABLE_CLIP_LIMIT`.
        """
        low, high = float(inputs.min()), float(inputs.max())
        if low == high:
            raise UserError(f"every training input is {low:g}; there is nothing to learn from")
        if inputs.ndim > 2:
            return cls(low, high)
        column_count = inputs.shape[1]
        if column_count > MAX_COLUMN_COUNT:
            raise UserError(
                f"the table has {column_count:,} columns, over the limit of {MAX_COLUMN_COUNT:,}; "
                "use fewer"
            )
        statistics = [_compute_inlier_statistics(block) for block in iter_sampled_columns(inputs)]
        mean, sd, minimum, maximum = np.concatenate(statistics, axis=1)
        if _has_shared_range(minimum, maximum, low, high):
            return cls(low, high)
        max_deviation = np.maximum(maximum - mean, mean - minimum)
        # Do not clip inliers: a rare 1 among 0s is many SDs from the mean.
        spread = np.maximum(sd, max_deviation / TABLE_CLIP_LIMIT)
        magnitude = np.maximum(abs(minimum), abs(maximum))
        is_constant = max_deviation <= _get_relative_tolerance(inputs.dtype) * magnitude
        spread = np.where(is_constant, np.maximum(magnitude, 1), spread)
        return cls(
            low=_round_bounds(mean - spread, spread),
            high=_round_bounds(mean + spread, spread),
            clip=TABLE_CLIP_LIMIT,
        )

    @property
    def scale(self) -> float:
        """The factor for which the network inputs are `stored * scale − 1`."""
        if isinstance(self.low, tuple) or isinstance(self.high, tuple):
            return 1.0
        return 2 / (self.high - self.low)

    def to_network_inputs(self, stored: Any) -> Any:
        """Convert a tensor in the format of `to_stored` to network inputs of the same shape."""
        return (stored * self.scale).sub_(1)

    def to_stored(self, inputs: Array) -> Array:
        """Convert raw `inputs` [examples, ...] to the stored format, [examples, inputs].

        Stored values are relative to `low`, so MNIST stays sparse. The dtype is uint8 if that is
        lossless, and float32 otherwise.
        """
        if inputs.dtype == np.uint8 and self.low == 0:
            return np.ascontiguousarray(inputs).reshape(len(inputs), -1)
        fits_uint8 = all(
            np.array_equal(block, block.clip(0, 255).round())
            for block in self._iter_stored_blocks(inputs)
        )
        stored = np.empty((len(inputs), inputs[0].size), np.uint8 if fits_uint8 else np.float32)
        blocks = self._iter_stored_blocks(inputs)
        for destination, block in zip(_iter_blocks(stored), blocks, strict=True):
            destination[:] = block
        return stored

    def _iter_stored_blocks(self, inputs: Array) -> Iterator[Array]:
        """Yield the stored values of `inputs` in float32 blocks of [examples, inputs]."""
        low, high = np.array(self.low), np.array(self.high)
        for block in _iter_blocks(inputs):
            values = block.reshape(len(block), -1) - low
            if self.clip:
                values = np.clip(2 * values / (high - low), 1 - self.clip, 1 + self.clip)
            yield values.astype(np.float32)


def iter_sampled_columns(table: Array) -> Iterator[Array]:
    """Yield a fixed sample of the rows of `table`, in float64 blocks of [columns, examples]."""
    sample_size = min(len(table), SAMPLE_SIZE)
    row_indices = np.sort(create_rng(0, "sample").choice(len(table), sample_size, replace=False))
    columns_per_block = BLOCK_SIZE // sample_size
    for start in range(0, table.shape[1], columns_per_block):
        yield table[row_indices, start : start + columns_per_block].T.astype(np.float64, order="C")


def _iter_blocks(values: Array) -> Iterator[Array]:
    """Yield consecutive views along the first axis, of about `BLOCK_SIZE` values each."""
    rows_per_block = max(1, BLOCK_SIZE // values[0].size)
    for start in range(0, len(values), rows_per_block):
        yield values[start : start + rows_per_block]


def _compute_inlier_statistics(values: Array) -> Array:
    """Reduce [columns, examples] to [4, columns]: the inliers' mean, SD, minimum and maximum."""
    example_count = values.shape[1]
    median = np.sort(values)[:, [example_count // 2]]
    # The typical deviation is the ninth decile of the non-zero ones, as a column may be sparse.
    deviations = np.sort(abs(values - median))
    zero_count = np.sum(deviations == 0, axis=1, keepdims=True)
    decile_index = zero_count + 9 * (example_count - zero_count - 1) // 10
    typical_deviation = np.take_along_axis(deviations, decile_index, axis=1)
    is_inlier = abs(values - median) <= OUTLIER_DEVIATION_FACTOR * typical_deviation
    inliers = np.where(is_inlier, values, median)
    mean = values.mean(axis=1, where=is_inlier)
    sd = values.std(axis=1, where=is_inlier)
    return np.stack([mean, sd, inliers.min(axis=1), inliers.max(axis=1)])


def _has_shared_range(minimum: Array, maximum: Array, low: float, high: float) -> bool:
    """Return whether all non-constant columns span about the whole table's range.

    If the column count is that of a flattened square image, a quarter of the columns is enough.

    Args:
        minimum: Each column's minimum, [columns].
        maximum: Each column's maximum, [columns].
        low: The table's minimum.
        high: The table's maximum.
    """
    spans_range = maximum - minimum >= 0.9 * (high - low)
    column_count = len(spans_range)
    is_square_image = any(
        channel_count * isqrt(column_count // channel_count) ** 2 == column_count
        for channel_count in (1, 3)
    )
    if column_count >= MIN_PIXEL_COUNT and is_square_image:
        return bool(spans_range.mean() >= 0.25)
    return bool(spans_range[maximum > minimum].all() and spans_range.any())


def _get_relative_tolerance(dtype: np.dtype[Any]) -> float:
    """Return the relative error that floating-point rounding may cause in values of `dtype`."""
    return 5e-7 if dtype.str.endswith("f4") else 1e-13


def _round_bounds(bounds: Array, spreads: Array) -> tuple[float, ...]:
    """Round each bound to about 1/1000 of its spread, to keep checkpoint metadata small."""
    pairs = zip(bounds.tolist(), spreads.tolist(), strict=True)
    return tuple(round(bound, 3 - floor(log10(spread))) for bound, spread in pairs)
