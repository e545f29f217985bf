"""Plot numeric tables as heat maps that share one color scale."""

from collections.abc import Mapping, Sequence
from math import ceil
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from actstress.reporting.figures.style import (
    CHARACTER_WIDTH_INCHES,
    GRAY,
    create_panels,
    estimate_label_width,
    use_style,
)
from actstress.reporting.formatting import format_number

MAX_COLUMN_TICKS = 12
MAX_ROW_TICKS = 60
ROW_HEIGHT_INCHES = 0.2


@use_style()
def plot_heatmaps(
    tables: Mapping[str, pd.DataFrame],
    colorbar_label: str,
    digits: int = 1,
    panels_per_row: int | None = None,
    is_decided_by_title: Mapping[str, pd.DataFrame] | None = None,
    panel_width: float = 2.8,
    higher_is_better: bool = True,
) -> Figure:
    """Plot a heat map of each table. Good values are blue, and bad values red.

    Args:
        tables: Numeric tables by panel title. A table's index and columns label its axes.
        colorbar_label: The quantity that the colors show.
        digits: The number of decimals in each cell's text.
        panels_per_row: Defaults to all panels in one row.
        is_decided_by_title: A boolean table for each of `tables`. Where it is false, the cell has
            no color and its value is in parentheses.
        panel_width: The width of one panel, in inches.
        higher_is_better: Whether positive values are the good ones.
    """
    values = np.concatenate([table.to_numpy(float).ravel() for table in tables.values()])
    finite_values = values[np.isfinite(values)]
    max_magnitude = np.abs(finite_values).max(initial=1e-9)
    color_scale = Normalize(-max_magnitude if (finite_values < 0).any() else 0, max_magnitude)
    if color_scale.vmin:
        colormap = "RdBu" if higher_is_better else "RdBu_r"
    else:
        colormap = "Blues" if higher_is_better else "Reds"

    panels_per_row = panels_per_row or len(tables)
    first_table = next(iter(tables.values()))
    has_shared_index = all(table.index.equals(first_table.index) for table in tables.values())
    row_labels = (str(label) for table in tables.values() for label in table.index)
    label_width = estimate_label_width(row_labels) + 0.5
    row_count = min(max(len(table) for table in tables.values()), MAX_ROW_TICKS)
    panel_height = max(ROW_HEIGHT_INCHES * row_count, min(0.3 * row_count, 3), 1.2)
    figure, axes_grid = create_panels(
        ceil(len(tables) / panels_per_row),
        panels_per_row,
        (panel_width, panel_height),
        left_margin=label_width,
        column_gap=0.3 if has_shared_index else label_width,
        right_margin=1.1,
        footnote="A number in brackets is undecided." if is_decided_by_title else "",
    )

    for (title, table), axes in zip(tables.items(), axes_grid.flat, strict=False):
        is_decided = is_decided_by_title[title].eq(True) if is_decided_by_title else table.notna()
        image = _draw_heatmap(axes, table, is_decided.to_numpy(), color_scale, colormap, digits)
        axes.set_title(title)
        if has_shared_index and axes not in axes_grid[:, 0]:
            axes.set(yticks=[], ylabel="")
    for axes in axes_grid.flat[len(tables) :]:
        axes.set_visible(False)
    colorbar = figure.colorbar(image, cax=axes_grid[0, -1].inset_axes((1.05, 0, 0.04, 1)))
    colorbar.set_label(fill(colorbar_label, int(panel_height / CHARACTER_WIDTH_INCHES)), size=8)
    return figure


def pivot_estimates(
    estimates: pd.DataFrame, pivot_column: str, row_labels: Sequence[str], column_labels: pd.Index
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Pivot estimates into one entry of the `tables` and `decided` arguments of `plot_heatmaps`.

    Args:
        estimates: Rows with `row`, `pivot_column`, `mean` and optionally `sign`.
        pivot_column: The column whose values become the output columns.
        row_labels: The values of `row`, in output order.
        column_labels: The values of `pivot_column`, in output order. Its name labels the x axis.

    Returns:
        The means, and whether each `sign` is non-zero. Both are [rows, columns].
    """
    indexed = estimates.assign(sign=estimates.get("sign", 1)).set_index(["row", pivot_column])
    means = indexed["mean"].unstack().reindex(row_labels, columns=column_labels)
    signs = indexed["sign"].unstack().reindex(row_labels, columns=column_labels)
    return means.rename_axis(index=None, columns=column_labels.name), signs != 0


def _draw_heatmap(
    axes: Axes,
    table: pd.DataFrame,
    is_decided: np.ndarray,
    color_scale: Normalize,
    colormap: str,
    digits: int,
) -> AxesImage:
    """Draw `table`, and print each cell's value if every row and column has a tick."""
    values = table.to_numpy(float)
    # Clipping gives an infinite loss the darkest color. NaN cells get no color.
    color_values = np.where(is_decided, values.clip(color_scale.vmin, color_scale.vmax), np.nan)
    normalized_values = np.asarray(color_scale(color_values))
    is_diverging = bool(color_scale.vmin)
    image = axes.imshow(color_values, colormap, color_scale, aspect="auto", interpolation="none")
    for axis, labels, max_tick_count in (
        (axes.xaxis, table.columns, MAX_COLUMN_TICKS),
        (axes.yaxis, table.index, MAX_ROW_TICKS),
    ):
        step = 1 if len(labels) <= max_tick_count else ceil(2 * len(labels) / max_tick_count)
        ticks = range(0, len(labels), step)
        axis.set_ticks(ticks, [str(labels[tick]) for tick in ticks])
        axis.set_label_text(labels.name)
    if len(table) <= MAX_ROW_TICKS and len(table.columns) <= MAX_COLUMN_TICKS:
        darkness = np.abs(2 * normalized_values - 1) if is_diverging else normalized_values
        for (y, x), value in np.ndenumerate(values):
            text_color = "white" if darkness[y, x] > 0.6 else "#222222"
            text = "" if np.isnan(value) else format_number(value, digits)
            if text and not is_decided[y, x]:
                text = f"({text})"
                text_color = GRAY
            axes.text(x, y, text, ha="center", va="center", fontsize=7, color=text_color)
    axes.grid(visible=False)
    return image
