"""Plot a line per activation: estimates against a numeric setting, or training loss by epoch."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from actstress.reporting.figures.curves import draw_guide, draw_lines, set_spaced_ticks
from actstress.reporting.figures.style import (
    CHARACTER_WIDTH_INCHES,
    LABEL_HEIGHT_INCHES,
    GuideLine,
    assign_line_styles,
    choose_grid_shape,
    create_panels,
    estimate_label_width,
    label_lines,
    remove_unused_panels,
    use_style,
)

MIN_LOG_AXIS_RATIO = 10  # of the largest setting value to the smallest
MAX_PLOTTED_SEED_COUNT = 20
MAX_PANEL_COLUMNS = 5


@use_style()
def plot_by_setting(
    estimates: pd.DataFrame,
    xlabel: str,
    ylabel: str,
    guide: GuideLine | None,
    color_order: Sequence[str] = (),
    max_y: float = 100,
) -> Figure:
    """Plot estimates against a numeric setting, with a panel for each `row` and `measure`.

    Args:
        estimates: Rows with `activation`, `measure`, `mean`, `ci_low`, `ci_high`, `x` (the
            setting's value) and `row` (the title of a row of panels).
        xlabel: The x-axis label.
        ylabel: The y-axis label.
        guide: The y value and label of a horizontal reference line.
        color_order: Activation labels, in the order in which they are assigned colors.
        max_y: The highest value that the y axis may reach.
    """
    line_styles = assign_line_styles([*color_order, *estimates["activation"]])
    measures = estimates["measure"].unique()
    panel_rows = list(estimates.groupby("row", sort=False))
    label_width = estimate_label_width(line_styles) + 0.25
    panel_width = max(2, estimate_label_width([*estimates["row"], *measures]) * 1.25)
    panel_height = max(2.3, LABEL_HEIGHT_INCHES * (len(line_styles) + 1))
    # Each value of `row` starts a row of panels, which wraps if there are many measures.
    wrapped_row_count, column_count = choose_grid_shape(len(measures), MAX_PANEL_COLUMNS)
    figure, axes_grid = create_panels(
        len(panel_rows) * wrapped_row_count,
        column_count,
        (panel_width, panel_height),
        column_gap=label_width + 0.4,
        right_margin=label_width,
        footnote="Bands: 95% intervals over seeds." if estimates["ci_low"].notna().any() else "",
    )
    first_axes = axes_grid[0, 0]
    line_ends_by_axes = {}
    for axes in axes_grid[:, 0]:
        axes.set_ylabel(fill(ylabel, int(panel_height / CHARACTER_WIDTH_INCHES)))
    axes_rows = axes_grid.reshape(len(panel_rows), -1)
    for (row_label, row_table), axes_row in zip(panel_rows, axes_rows, strict=True):
        panels = remove_unused_panels(axes_row, len(measures))
        for measure, axes in zip(measures, panels, strict=True):
            if axes is not first_axes:
                axes.sharey(first_axes)
                axes.sharex(first_axes)
            panel = row_table[row_table["measure"] == measure]
            line_ends_by_axes[axes] = draw_lines(axes, panel, "x", "activation", line_styles)
            axes.set_title(f"{row_label}\n{measure}".strip(), linespacing=1.1)
            axes.set_xlabel(xlabel)
            if guide:
                draw_guide(axes, guide)
    _configure_setting_axis(first_axes, np.unique(estimates["x"]))
    # Labels come last, because drawing any panel changes the shared axis limits.
    for axes, line_ends in line_ends_by_axes.items():
        axes.set_ylim(top=min(axes.get_ylim()[1], max_y))
        label_lines(axes, line_ends, line_styles)
    return figure


@use_style()
def plot_learning_curves(curves: pd.DataFrame) -> Figure:
    """Plot training loss by epoch, from rows with `activation`, `seed`, `epoch` and `loss`."""
    line_styles = assign_line_styles(curves["activation"])
    figure, axes_grid = create_panels(
        1,
        1,
        (5, max(2.7, LABEL_HEIGHT_INCHES * (len(line_styles) + 1))),
        left_margin=0.75,
        right_margin=estimate_label_width(line_styles) + 0.4,
        footnote=f"Thick: the mean over seeds. Thin: single seeds, up to {MAX_PLOTTED_SEED_COUNT}.",
    )
    axes = axes_grid[0, 0]
    line_ends = {}
    for name, rows in curves.groupby("activation", sort=False):
        line_style = line_styles[name]
        losses = rows.pivot(index="epoch", columns="seed", values="loss")
        plotted_losses = losses.iloc[:, :MAX_PLOTTED_SEED_COUNT]
        axes.plot(plotted_losses, color=line_style["color"], linewidth=0.5, alpha=0.2)
        axes.plot(losses.mean(axis=1), marker="o" if len(losses) < 15 else None, **line_style)
        line_ends[name] = losses.index[-1], losses.iloc[-1].mean()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel="mean training loss (nats)", ylim=(0, None))
    label_lines(axes, line_ends, line_styles)
    return figure


def _configure_setting_axis(axes: Axes, sorted_values: np.ndarray) -> None:
    """Put x ticks at `sorted_values`, on a log scale if they span `MIN_LOG_AXIS_RATIO`."""
    if sorted_values[0] > 0 and sorted_values[-1] >= MIN_LOG_AXIS_RATIO * sorted_values[0]:
        axes.set_xscale("log")
        axes.set_xticks([], minor=True)
    set_spaced_ticks(axes, {value: f"{value:g}" for value in sorted_values})
