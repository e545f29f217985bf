"""The quantisation part of an audit's report: sentences, tables and the figure of formats."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from actstress.auditing.flip_injection import ACTIVATIONS, WEIGHTS
from actstress.auditing.labels import Measure, format_percent, format_significant
from actstress.auditing.quantization import BOTH
from actstress.distortions.schemes import SCHEMES
from actstress.reporting.figures.style import (
    PALETTE,
    create_panels,
    estimate_label_width,
    use_style,
)
from actstress.reporting.formatting import format_estimate, format_number, format_range
from actstress.reporting.writer import SummaryTable

KIND_LABELS = {WEIGHTS: "weights", ACTIVATIONS: "activations", BOTH: "weights and activations"}
BAR_HEIGHT_INCHES = 0.26


def get_format_name(row: Any) -> str:
    """Return the name of the number format of a `row` with `scheme`, `level` and `kind`."""
    return SCHEMES[row["scheme"]].format_name(row["level"], row["kind"] == WEIGHTS)


def format_quantization_label(row: Any) -> str:
    """Return what `row` quantises and to which format, as in `weights in MXFP4`."""
    return f"{KIND_LABELS[row['kind']]} in {get_format_name(row)}"


def describe_formats(formats: pd.DataFrame) -> list[str]:
    """Return sentences on `QuantizationResults.formats`: one per bit width."""
    sentences = []
    complete_rows = formats[formats["is_complete"]].sort_values("level", ascending=False)
    is_comparison = formats["scheme"].nunique() > 1
    for level, rows in complete_rows.groupby("level", sort=False):
        row = rows.iloc[0]
        if not is_comparison:
            sentences.append(
                f"With {format_quantization_label(row)}, {format_percent(row['changed'])} of "
                "predictions changed."
            )
        else:
            name = f"the {len(rows)} formats of {level:g} bits"
            sentences.append(
                f"In {name if len(rows) > 1 else get_format_name(row)}, the loss changed by "
                f"{format_range(rows['rise_in_loss'], 2, signed=True)} nats."
            )
    return sentences


def select_shown_formats(formats: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of one scheme, or each of several schemes' complete rows by loss."""
    if formats["scheme"].nunique() == 1:
        return formats
    return formats[formats["is_complete"]].sort_values("loss", ignore_index=True)


def build_formats_table(
    formats: pd.DataFrame, measure: Measure, example_count: int
) -> SummaryTable:
    """Tabulate the result of `select_shown_formats`."""
    rows = formats.to_dict("records")
    columns = {
        "Format": list(map(get_format_name, rows)),
        "Quantised": [KIND_LABELS[row["kind"]] for row in rows],
        measure.heading: [format_estimate(row, measure.digits) for row in rows],
        "KL": [format_significant(row["kl"]) for row in rows],
    }
    # With no labels, the measure may be this column with its interval.
    columns.setdefault("Predictions changed (%)", [format_number(x["changed"], 1) for x in rows])
    caption = (
        f"Each row quantises all layers at once, on {example_count} held-out examples. KL is the "
        "divergence from the clean model's probabilities. Intervals are 95%."
    )
    if formats["scheme"].nunique() > 1:
        caption += " Where they overlap, the order by loss may be noise, so compare the KL too."
    return SummaryTable(caption, pd.DataFrame(columns))


def build_precision_table(precision: pd.DataFrame) -> pd.DataFrame:
    """Tabulate `QuantizationResults.precision`."""

    def format_change(column: str, format_value: Callable[[float], str]) -> list[str]:
        pairs = zip(precision[column], precision[f"{column}_kept"], strict=True)
        return [f"{format_value(uniform)} → {format_value(mixed)}" for uniform, mixed in pairs]

    return pd.DataFrame(
        {
            "Quantised": list(map(format_quantization_label, precision.to_dict("records"))),
            "Names of layers kept": precision["keep"],
            "Changed (%)": format_change("changed", partial(format_number, digits=1)),
            "KL": format_change("kl", format_significant),
            "Lowers KL": precision["helps"].map({True: "yes", False: "undecided"}),
        }
    )


@use_style()
def plot_formats(formats: pd.DataFrame, measure: Measure) -> Figure:
    """Plot each row of `select_shown_formats` as a bar of its degradation, with its interval."""
    rows = formats.to_dict("records")
    labels = [
        get_format_name(row) + ("" if row["kind"] == BOTH else f", {row['kind']} only")
        for row in rows
    ]
    figure, grid = create_panels(
        1,
        1,
        (4.0, 0.3 + BAR_HEIGHT_INCHES * len(rows)),
        left_margin=estimate_label_width(labels) + 0.3,
        right_margin=0.5,
        footnote="Lines: 95% intervals over held-out examples.",
    )
    axes = grid[0, 0]
    estimates = formats[["mean", "ci_low", "ci_high"]]
    estimates = estimates.where(estimates.abs() < float("inf"))
    positions = range(len(rows))
    axes.barh(positions, estimates["mean"], 0.7, color=PALETTE[0])
    axes.hlines(positions, estimates["ci_low"], estimates["ci_high"], color="black", linewidth=1)
    for position, row, end in zip(positions, rows, estimates.fillna(0).max(axis=1), strict=True):
        text = format_number(row["mean"], measure.digits)
        axes.text(max(end, 0), position, f"  {text}", va="center")
    axes.set_yticks(positions, labels)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.set_xlabel(measure.heading.lower())
    axes.set_title("All layers quantised")
    return figure
