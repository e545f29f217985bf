"""Summarize the seeds' tuned values and matched epochs, for each run and activation."""

from collections import Counter

import pandas as pd

from actstress.config.grid import Grid
from actstress.reporting.comparison.setting_values import parse_numeric_values, sort_setting_values
from actstress.reporting.conditions import label_setting_headings
from actstress.reporting.formatting import format_list, format_number
from actstress.reporting.names import get_activation_labels, get_setting_label, label_activations
from actstress.statistics.metric import ReportMetric


def summarize_choices(seed_choices: pd.DataFrame, grid: Grid, metric: ReportMetric) -> pd.DataFrame:
    """Reduce the per-seed table from `run_tuned_sweep` to one row per run and activation.

    A row has the most frequent combination of tuned values (the first in the grid, if tied),
    whether any of them is `at_edge` of its numeric range, and the combination's `share` of the
    seeds. `epochs_trained` and the held-out `metric` are means over the seeds that have them.
    """
    keys = [*grid.get_swept_settings(grid.runs[0]), "activation"]
    candidates = [tuple(run.settings[key] for key in grid.tuned_keys) for run in grid.runs]
    edge_settings = set()
    for key in grid.tuned_keys:
        if numbers := parse_numeric_values([run.settings[key] for run in grid.runs]):
            edge_settings.add((key, min(numbers, key=numbers.__getitem__)))
            edge_settings.add((key, max(numbers, key=numbers.__getitem__)))
    rows = []
    for key_values, seed_rows in seed_choices.groupby(keys, sort=False):
        seed_counts = Counter(map(tuple, seed_rows[list(grid.tuned_keys)].to_numpy()))
        most_frequent = max(candidates, key=seed_counts.__getitem__)
        tuned_settings = dict(zip(grid.tuned_keys, most_frequent, strict=True))
        rows.append(
            {
                **dict(zip(keys, key_values, strict=True)),
                **tuned_settings,
                "at_edge": not edge_settings.isdisjoint(tuned_settings.items()),
                **seed_rows[["epochs_trained", f"held_out_{metric.name}"]].mean(),
                "share": seed_counts[most_frequent] / len(seed_rows),
            }
        )
    return pd.DataFrame(rows)


def describe_tuned_values(grid: Grid) -> str:
    """State the values that were tried for each tuned key."""
    sentences = []
    for key in grid.tuned_keys:
        values = sort_setting_values(list(dict.fromkeys(run.settings[key] for run in grid.runs)))
        sentences.append(f"For the {get_setting_label(key)}, tuning tried {format_list(values)}.")
    return " ".join(sentences)


def describe_constant_columns(table: pd.DataFrame) -> str:
    """State the value of each column of `table` that `drop_constant_columns` drops."""
    names = table.columns.difference(drop_constant_columns(table).columns, sort=False)
    items = [f"“{name}” is {table[name].iloc[0]}" for name in names]
    return f"In every row, {format_list(items)}." if items else ""


def drop_constant_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the choices that are the same in all rows of `table`, the result of `format_choices`."""
    is_kept = (table.nunique() > 1) | table.columns.str.match("Activation$|Held-out")
    return table.loc[:, is_kept] if len(table) > 1 else table


def format_choices(
    choices: pd.DataFrame, seed_choices: pd.DataFrame, grid: Grid, metric: ReportMetric
) -> pd.DataFrame:
    """Format `choices`, the result of `summarize_choices` on the other arguments, as text."""
    keys = [*grid.get_swept_settings(grid.runs[0]), "activation"]
    shown_keys = [key for key in keys if key == "activation" or choices[key].nunique() > 1]
    table = label_activations(choices, get_activation_labels(choices["activation"]))
    table = table[[*shown_keys, *grid.tuned_keys]].rename(columns={"activation": "Activation"})
    table = label_setting_headings(table, [*keys, *grid.tuned_keys])
    if grid.tuned_keys:
        table["Share of seeds"] = choices["share"].map("{:.0%}".format)
    if choices["at_edge"].any():
        table["At the grid's edge"] = choices["at_edge"].map({True: "yes", False: "no"})
    if grid.is_matched:
        counts = seed_choices.groupby(keys, sort=False)["epochs_trained"].agg(["count", "size"])
        table["Seeds matched"] = [
            f"{matched_count} of {seed_count}" for matched_count, seed_count in counts.to_numpy()
        ]
        table["Epochs trained"] = [format_number(epochs, 1) for epochs in choices["epochs_trained"]]
    scores = choices[f"held_out_{metric.name}"]
    table[f"Held-out {metric.label}"] = [format_number(score, metric.digits) for score in scores]
    return table
