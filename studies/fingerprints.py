"""Computing and comparing fingerprints: the values that a job produces in its smoke run."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np
import pandas as pd

FINGERPRINT_TOLERANCE = 5e-5  # both relative and absolute

# Maps the name of each quantity to one value per seed of the smoke run.
Fingerprint = dict[str, list[float]]


def compute_finite_means(table: pd.DataFrame, column: str, group_by: str = "seed") -> list[float]:
    """Compute a fingerprint quantity: the mean of `column` for each value of `group_by`.

    Non-finite values are ignored, and a group with no finite value gives 0. Each mean is rounded
    to 7 significant digits.
    """
    finite_values = table[column].where(np.isfinite(table[column]))
    means = finite_values.groupby(table[group_by]).mean().fillna(0)
    return [float(f"{mean:.7g}") for mean in means]


def compute_text_checksums(texts: Iterable[str]) -> list[float]:
    """Compute a fingerprint quantity: the CRC-32 of each generated text, modulo 1000."""
    return [float(crc32(text.encode()) % 1000) for text in texts]


def is_quantity_unchanged(recorded: list[float] | None, current: list[float] | None) -> bool:
    """Return whether more than half of a quantity's values agree within `FINGERPRINT_TOLERANCE`.

    A code change affects every seed, whereas another processor's rounding that moves a value
    across a threshold affects only one. None means that the fingerprint lacks the quantity.
    """
    if recorded is None or current is None or len(recorded) != len(current):
        return False
    is_close = np.isclose(current, recorded, rtol=FINGERPRINT_TOLERANCE, atol=FINGERPRINT_TOLERANCE)
    return bool(is_close.mean() > 0.5)
