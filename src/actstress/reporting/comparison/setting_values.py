"""Parse and sort the values of a swept setting, which tables store as strings."""

from collections.abc import Sequence

import pandas as pd


def parse_numeric_values(values: Sequence[str]) -> dict[str, float]:
    """Map each of `values` to its number. Return an empty dict if any is not numeric."""
    numbers = pd.to_numeric(pd.Series(list(values), dtype=object), errors="coerce")
    return dict(zip(values, numbers, strict=True)) if numbers.notna().all() else {}


def sort_setting_values(values: Sequence[str]) -> list[str]:
    """Sort `values` in ascending numeric order. Keep their order if any is not numeric."""
    numbers = parse_numeric_values(values)
    return sorted(values, key=numbers.__getitem__) if numbers else list(values)
