"""Label and lay out measures for tables and figures, even if distortions differ by site."""

from collections.abc import Iterable, Sequence

import pandas as pd

from actstress.reporting.names import (
    SITE_LABELS,
    capitalize_label,
    get_distortion_label,
    get_setting_label,
)
from actstress.reporting.tables import build_wide_table, sort_by_first_appearance
from actstress.statistics.scores import CLEAN_MEASURE

# The columns that name what is compared, in order of preference as a table's column headings.
SUBJECT_KEYS = ("against", "activation", "result")


def has_uneven_sites(table: pd.DataFrame) -> bool:
    """Return whether some `site` of `table` lacks a `measure` under stress that another has."""
    pairs = table.loc[table["measure"] != CLEAN_MEASURE, ["site", "measure"]].drop_duplicates()
    return len(pairs) < pairs["site"].nunique() * pairs["measure"].nunique()


def label_measures(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Replace each `measure` with its label.

    With uneven sites, the label includes the site, as in `blur on the input`, and `site` becomes
    "". One clean row then remains for each value of the columns `keys`.
    """
    labels = table["measure"].map(get_distortion_label)
    if not has_uneven_sites(table):
        return table.assign(measure=labels)
    site_labels = table["site"].map(lambda site: SITE_LABELS.get(site, f"at {site}"))
    labels = labels.where(table["measure"] == CLEAN_MEASURE, labels + " " + site_labels)
    return table.assign(measure=labels, site="").drop_duplicates([*keys, "measure"])


def build_measure_table(
    rows: pd.DataFrame,
    keys: Sequence[str],
    cells: Iterable[str],
    all_rows: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Pivot `cells` into a table with labels in place of keys, and no constant key column.

    It has a row for each value of `keys` and a column for each measure. With uneven sites, most of
    those cells would be empty, so it has a row for each measure and a column for each subject.

    Args:
        rows: Estimates or tests, with the columns `keys`, `site` and `measure`.
        keys: The columns that identify a row. The first subject key stays if all are constant.
        cells: The text for each of `rows`, in order.
        all_rows: The table that `rows` were selected from. A key that varies there stays.
    """
    selection_keys = []
    if all_rows is not None:
        selection_keys = [key for key in all_rows if key != "site" and all_rows[key].nunique() > 1]
    is_transposed = has_uneven_sites(rows)
    rows = label_measures(rows.assign(cell=list(cells)), [key for key in keys if key != "site"])
    rows = rows.replace({"site": SITE_LABELS})
    rows["measure"] = rows["measure"].map(capitalize_label)
    default_key = next(key for key in keys if key in SUBJECT_KEYS)
    shown_keys = [key for key in keys if rows[key].nunique() > 1 or key in selection_keys]
    if is_transposed:
        subject_key = next((key for key in SUBJECT_KEYS if key in shown_keys), default_key)
        shown_keys = [key for key in shown_keys if key != subject_key]
        rows = sort_by_first_appearance(rows, *shown_keys, "measure")
        rows = rows.rename(columns={"measure": "condition"})
        table = build_wide_table(rows, [*shown_keys, "condition"], rows["cell"], subject_key)
    else:
        table = build_wide_table(rows, shown_keys or [default_key], rows["cell"])
    return label_setting_headings(table, keys)


def label_setting_headings(table: pd.DataFrame, keys: Iterable[str]) -> pd.DataFrame:
    """Rename the columns that are dotted params keys in `keys`, unless their labels collide."""
    headings = {key: capitalize_label(get_setting_label(key)) for key in keys if "." in key}
    labeled_table = table.rename(columns=headings)
    return labeled_table if labeled_table.columns.is_unique else table
