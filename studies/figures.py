"""The scatter plot of estimated against measured values, which two reports share."""

import pandas as pd
from matplotlib.figure import Figure

from actstress.reporting.figures.style import (
    FIXED_COLOR_ACTIVATIONS,
    GRAY,
    assign_line_styles,
    create_panels,
    set_log_scale,
    use_style,
)


@use_style()
def plot_agreement(
    points: pd.DataFrame, axis_labels: dict[str, str], log_scale: bool = False
) -> Figure:
    """Plot measured against estimated values, with the identity line.

    Args:
        points: The x value `estimate`, the y value `value`, the series `name`, and the `row` and
            `column` that select each point's panel.
        axis_labels: The quantity that both axes show, keyed by `row`.
        log_scale: Whether both axes are logarithmic.
    """
    rows = list(points["row"].unique())
    columns = list(points["column"].unique())
    line_styles = assign_line_styles([*FIXED_COLOR_ACTIVATIONS, *points["name"].str.lower()])
    caption = "On the grey line, the estimate equals the measurement."
    figure, grid = create_panels(
        len(rows), len(columns), (2.2, 2.2), left_margin=0.9, column_gap=0.7, footnote=caption
    )
    for (row, column), panel_points in points.groupby(["row", "column"]):
        axes = grid[rows.index(row), columns.index(column)]
        for name, series in panel_points.groupby("name", sort=False):
            color = line_styles[name.lower()]["color"]
            style = {"color": color, "alpha": 0.6, "markeredgewidth": 0}
            axes.plot(series["estimate"], series["value"], "o", label=name, **style)
        if log_scale:
            set_log_scale(axes, "x")
            set_log_scale(axes, "y")
            axes.locator_params(axis="x", numticks=4)
        axis_bounds = [*axes.get_xlim(), *axes.get_ylim()]
        limits = min(axis_bounds), max(axis_bounds)
        axes.plot(limits, limits, color=GRAY, linewidth=0.8, zorder=1.9)
        axes.set(xlim=limits, ylim=limits, title=column, xlabel=f"estimated {axis_labels[row]}")
    for row, axes in zip(rows, grid[:, 0], strict=True):
        axes.set_ylabel(f"measured {axis_labels[row]}")
        axes.legend(frameon=False, fontsize=8, handletextpad=0, borderaxespad=0, loc="upper left")
    return figure
