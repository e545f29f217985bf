"""Plot estimates as dots with interval bars, with a row per condition and a panel per measure."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from actstress.reporting.figures.style import (
    GRAY,
    GuideLine,
    assign_line_styles,
    choose_grid_shape,
    create_panels,
    estimate_label_width,
    remove_unused_panels,
    use_style,
)

ROW_HEIGHT_INCHES = 0.26
MAX_PANEL_COLUMNS = 5
MAX_TITLE_CHARACTERS = 26
MUTED_COLOR = "#bbbbbb"


@use_style()
def plot_estimates(
    estimates: pd.DataFrame,
    label_column: str,
    xlabels: dict[str, str],
    seed_values: pd.DataFrame | None = None,
    color_column: str = "activation",
    guide: GuideLine | None = None,
    color_order: Sequence[str] = (),
) -> Figure:
    """Plot each estimate's `mean` as a dot, and its interval as a horizontal bar.

    Args:
        estimates: Rows with `measure`, `mean`, `ci_low` and `ci_high`. A row is gray if its
            optional `muted` column is true.
        label_column: The column whose values label the y axis.
        xlabels: The x-axis label of each measure. Each entry gets a panel.
        seed_values: Rows with `label_column`, `measure` and one seed's `value`, for small dots.
        color_column: The column whose values select the colors.
        guide: The x value and label of a vertical reference line.
        color_order: Values of the color column, in the order in which they are assigned colors.
    """
    labels = list(estimates[label_column].unique())
    line_styles = assign_line_styles([*color_order, *estimates[color_column]])
    figure, axes_grid = create_panels(
        *choose_grid_shape(len(xlabels), MAX_PANEL_COLUMNS),
        (2.2, max(1.5, ROW_HEIGHT_INCHES * len(labels))),
        left_margin=estimate_label_width(labels) + 0.3,
        column_gap=0.3,
        footnote=_build_footnote(estimates, has_seed_dots=seed_values is not None),
    )
    panels = remove_unused_panels(axes_grid, len(xlabels))
    for (measure, xlabel), axes in zip(xlabels.items(), panels, strict=True):
        for row in estimates[estimates["measure"] == measure].to_dict("records"):
            y = labels.index(row[label_column])
            color = MUTED_COLOR if row.get("muted") else line_styles[row[color_column]]["color"]
            if seed_values is not None:
                is_selected = seed_values[label_column] == row[label_column]
                is_selected &= seed_values["measure"] == measure
                values = seed_values.loc[is_selected, "value"]
                dot_ys = y + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
                axes.plot(values, dot_ys, ".", color=color, alpha=0.35, markeredgewidth=0, ms=6)
            axes.plot([row["ci_low"], row["ci_high"]], [y, y], color=color, linewidth=2)
            axes.plot(row["mean"], y, "o", color=color, markeredgecolor="white", markersize=6.5)
        if guide:
            x, guide_label = guide
            axes.axvline(x, color=GRAY, linewidth=0.8)
            transform = axes.get_xaxis_transform()
            axes.annotate(
                guide_label, (x, 0), (3, 3), transform, "offset points", color=GRAY, size=8
            )
        axes.set_yticks(range(len(labels)), labels if axes in axes_grid[:, 0] else [])
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=5)
        title = fill(measure, MAX_TITLE_CHARACTERS)
        axes.set(ylim=(len(labels) - 0.5, -0.5), title=title, xlabel=xlabel)
    return figure


def _build_footnote(estimates: pd.DataFrame, has_seed_dots: bool) -> str:
    interval_over = estimates["interval_over"].iloc[0] if "interval_over" in estimates else "seeds"
    if estimates["ci_low"].isna().all():
        return ""
    footnote = f"Bars: 95% intervals over {interval_over}."
    return f"{footnote} Small dots: single seeds." if has_seed_dots else footnote
