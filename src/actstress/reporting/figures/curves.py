"""Plot a metric against the distortion level, with a panel per distortion and site."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from actstress.distortions import DISTORTIONS, Distortion
from actstress.reporting.figures.style import (
    CHARACTER_WIDTH_INCHES,
    GRAY,
    LABEL_HEIGHT_INCHES,
    GuideLine,
    LineEnds,
    LineStyles,
    assign_line_styles,
    choose_grid_shape,
    create_panels,
    estimate_label_width,
    label_lines,
    use_style,
)
from actstress.reporting.formatting import format_level
from actstress.reporting.names import get_distortion_label
from actstress.statistics.metric import METRICS
from actstress.support.errors import UserError, make_unknown_name_error

MAX_UNSPLIT_LINE_COUNT = 7  # the size of the palette; more lines are split over rows of panels
LINES_PER_SPLIT_ROW = 5
MAX_PANEL_COLUMNS = 4
MAX_ROW_LABEL_CHARACTERS = 26  # a longer label would overlap the next panel's title
MIN_TICK_SPACING_FRACTION = 0.12  # of the axis length, for a label of three characters
MIN_LOG_AXIS_RATIO = 100  # of the largest level to the smallest positive level
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Panel(NamedTuple):
    """The points of one distortion, at one value of the row column."""

    title: str
    row_label: Any
    points: pd.DataFrame


@use_style()
def plot(
    summary: pd.DataFrame,
    *,
    lines: str | None = None,
    rows: str | None = None,
    names: Sequence[str] = (),
    xlabel: str = "level",
    ylabel: str | Mapping[str, str] | None = None,
    ylim: tuple[float, float] | None = None,
    guide: GuideLine | None = None,
    markers: pd.DataFrame | None = None,
    note: str = "",
    distortions: Iterable[Distortion] = (),
) -> Figure:
    """Plot means and their 95% intervals against the level, with a panel column per distortion.

    If the rows have different distortions, their panels follow one another and leave no gap.

    Args:
        summary: A table from `summarize`.
        lines: The column whose values each get a line. Defaults to `activation`, else to the
            first of your own columns that varies, else to `site`.
        rows: The column whose values each get a row of panels. Defaults to `site`, unless the
            lines are sites.
        names: Line names, in the order in which they are assigned colors.
        xlabel: The x-axis label for a distortion that is neither built in nor in `distortions`.
        ylabel: The y-axis label. Defaults to the metric's name. A mapping from each value of
            `rows` to a label also gives each row of panels its own y scale.
        ylim: The lower and upper limits of the y axis.
        guide: The y value and label of a horizontal reference line, such as `(10, "chance")`.
        markers: Points to draw as hollow markers, with the columns `activation`, `distortion`,
            `site`, `level` and `mean`.
        note: Text to append to the footnote.
        distortions: Custom distortions, whose `label` and `axis` set up their x axes.

    Returns:
        A matplotlib figure, which is not registered with pyplot.

    Raises:
        UserError: If `summary` is not from `summarize`, or lacks the column `lines` or `rows`.
    """
    if "ci_low" not in summary:
        raise UserError(
            "`summary` has no column 'ci_low'; expected a table from `summarize`, "
            "so call plot(summarize(scores))"
        )
    metric = summary.columns.name
    summary, panel_rows = _assign_lines_and_rows(summary, lines, rows)
    row_count = len(panel_rows)
    line_styles = assign_line_styles([*names, *summary["line"]])
    if row_count > 1 and panel_rows[0][0] == "":  # the lines were split, so rows can reuse colors
        for _, row_table in panel_rows:
            line_styles |= assign_line_styles(row_table["line"])
    panel_grid = _arrange_panels(summary, panel_rows, can_wrap=not isinstance(ylabel, Mapping))
    distortions_by_name = DISTORTIONS | {distortion.name: distortion for distortion in distortions}

    label_width = estimate_label_width(line_styles) + 0.25
    max_line_count = max(row_table["line"].nunique() for _, row_table in panel_rows)
    min_panel_height = 2.7 if len(panel_grid) < 4 else 1.9
    panel_height = max(min_panel_height, LABEL_HEIGHT_INCHES * (max_line_count + 1))
    figure, axes_grid = create_panels(
        len(panel_grid),
        len(panel_grid[0]),
        (2.5, panel_height),
        column_gap=label_width + 0.45,
        right_margin=label_width,
        footnote=f"{_build_footnote(summary)} {note}".strip(),
    )

    line_ends_by_axes = {}
    for panels, axes_row in zip(panel_grid, axes_grid, strict=True):
        if isinstance(ylabel, Mapping):
            row_ylabel = ylabel[panels[0].row_label]
            shared_y_axes = axes_row[0]
        else:
            row_ylabel = ylabel or metric or ""
            shared_y_axes = axes_grid[0, 0]
        axes_row[0].set_ylabel(fill(row_ylabel, int(panel_height / CHARACTER_WIDTH_INCHES)))
        for axes in axes_row[len(panels) :]:
            axes.remove()
        for (title, _, panel), axes in zip(panels, axes_row, strict=False):
            if axes is not shared_y_axes:
                axes.sharey(shared_y_axes)
            if panel.empty:
                axes.set_visible(False)
                continue
            distortion = distortions_by_name.get(panel["distortion"].iloc[0])
            axis_kind = distortion.axis if distortion else ""
            x_by_level = _configure_level_axis(axes, panel["level"].to_numpy(), axis_kind)
            points = panel.assign(x=panel["level"].map(x_by_level))
            line_ends_by_axes[axes] = draw_lines(axes, points, "x", "line", line_styles)
            axes.set_xlabel(distortion.label if distortion else xlabel)
            axes.set_title(title)
            if guide:
                draw_guide(axes, guide)
            if markers is not None:
                _draw_markers(axes, markers, panel, line_styles)

    if ylim:
        axes_grid[0, 0].set_ylim(ylim)
    # Labels come last, because drawing any panel changes the shared axis limits.
    for axes, line_ends in line_ends_by_axes.items():
        if metric in METRICS:
            axes.set_ylim(np.clip(axes.get_ylim(), *METRICS[metric].bounds))
        label_lines(axes, line_ends, line_styles)
    return figure


def draw_lines(
    axes: Axes, table: pd.DataFrame, x_column: str, line_column: str, line_styles: LineStyles
) -> LineEnds:
    """Draw `mean` against `x_column` for each value of `line_column`, with its interval as a band.

    Returns:
        The rightmost finite point of each line that has one.
    """
    line_ends = {}
    # Bands are fainter when there are many, so that they stay distinguishable.
    band_alpha = 0.18 / max(1, table[line_column].nunique() / 4.5)
    table = table.replace([np.inf, -np.inf], np.nan)
    lines = table.sort_values(x_column, kind="stable").groupby(line_column, sort=False)
    # Each line is thinner than the one drawn before it, so that coinciding lines stay visible.
    line_widths = np.linspace(1.2, 2.8, len(lines))[::-1]
    for (name, line), line_width in zip(lines, line_widths, strict=True):
        color = line_styles[name]["color"]
        x = line[x_column]
        if len(line) == 1:
            axes.vlines(x, line["ci_low"], line["ci_high"], color, alpha=0.5)
        axes.fill_between(x, line["ci_low"], line["ci_high"], color=color, alpha=band_alpha, lw=0)
        axes.plot(
            x,
            line["mean"],
            marker="o" if len(line) < 15 else None,
            **line_styles[name],
            linewidth=line_width,
            markersize=1.5 + 1.8 * line_width,
        )
        finite_points = line.dropna(subset="mean")
        if len(finite_points):
            end_index = 0 if axes.xaxis_inverted() else -1
            line_ends[name] = (
                finite_points[x_column].iloc[end_index],
                finite_points["mean"].iloc[end_index],
            )
    return line_ends


def draw_guide(axes: Axes, guide: GuideLine) -> None:
    """Draw a dashed horizontal reference line and its label."""
    y, label = guide
    axes.axhline(y, color=GRAY, linestyle=(0, (4, 3)), linewidth=0.8)
    transform = axes.get_yaxis_transform()
    axes.annotate(label, (0.02, y), (0, 3), transform, "offset points", color=GRAY, fontsize=8)


def set_spaced_ticks(axes: Axes, labels_by_x: dict[float, str]) -> None:
    """Set the x ticks, skipping any whose label would overlap the previous one."""
    xs = sorted(labels_by_x)
    scaled_xs = axes.xaxis.get_transform().transform(np.array(xs, dtype=float))
    ticks = {}
    previous_scaled_x = -np.inf
    for x, scaled_x in zip(xs, scaled_xs, strict=True):
        min_spacing = MIN_TICK_SPACING_FRACTION * np.ptp(scaled_xs) * len(labels_by_x[x]) / 3
        if scaled_x - previous_scaled_x >= min_spacing:
            ticks[x] = labels_by_x[x]
            previous_scaled_x = scaled_x
    axes.set_xticks(list(ticks), list(ticks.values()))


def _assign_lines_and_rows(
    summary: pd.DataFrame, line_column: str | None, row_column: str | None
) -> tuple[pd.DataFrame, list[tuple[Any, pd.DataFrame]]]:
    """Add a `line` column of line names to `summary`, and split it into rows of panels.

    Returns:
        The extended summary, and a (label, table) pair for each row of panels. The label is the
        value of the row column, or "" if there is no such column.
    """
    for column in filter(None, (line_column, row_column)):
        if column not in summary:
            raise make_unknown_name_error("column", column, summary.columns)
    condition_columns = takewhile(lambda column: column not in ("seeds", "mean"), summary.columns)
    reserved_columns = ("distortion", "level", "site", line_column, row_column)
    other_columns = [column for column in condition_columns if column not in reserved_columns]
    varying_columns = [
        column for column in other_columns if summary[column].nunique(dropna=False) > 1
    ]
    if not line_column:
        default_column = next(iter(varying_columns), "site")
        line_column = "activation" if "activation" in other_columns else default_column
    if not row_column and line_column != "site" and "site" in summary:
        row_column = "site"

    # Extend the line names with further columns until no two conditions share a line.
    name_columns = [line_column]
    for column in (*varying_columns, "site"):
        point_keys = [*name_columns, *filter(None, [row_column]), "distortion", "level"]
        if column in summary and column not in point_keys and summary.duplicated(point_keys).any():
            name_columns.append(column)
    labels = [summary[column].map(partial(_format_value_label, column)) for column in name_columns]
    summary = summary.assign(line=[", ".join(values) for values in zip(*labels, strict=True)])

    if row_column:
        return summary, list(summary.groupby(row_column, sort=False))
    line_indices = summary.groupby("line", sort=False).ngroup()
    if line_indices.max() < MAX_UNSPLIT_LINE_COUNT:
        return summary, [("", summary)]
    row_indices = line_indices // LINES_PER_SPLIT_ROW
    return summary, [("", row_table) for _, row_table in summary.groupby(row_indices)]


def _arrange_panels(
    summary: pd.DataFrame, panel_rows: list[tuple[Any, pd.DataFrame]], can_wrap: bool
) -> list[list[Panel]]:
    """Split each of `panel_rows` into a panel per distortion, and return the grid's rows.

    With `can_wrap`, the panels are wrapped instead if some would be empty or the rows too long.
    """
    names = summary["distortion"].unique()
    panel_count = sum(table["distortion"].nunique() for _, table in panel_rows)
    has_empty_panel = panel_count < len(names) * len(panel_rows)
    is_wrapped = can_wrap and (has_empty_panel or len(names) > MAX_PANEL_COLUMNS)
    panels = []
    for row_label, table in panel_rows:
        shown_label = f"{row_label}" if len(panel_rows) > 1 else ""
        for index, name in enumerate(names):
            points = table[table["distortion"] == name]
            if len(points) or not is_wrapped:
                title = _format_panel_title(name, shown_label, is_wrapped or index == 0)
                panels.append(Panel(title, row_label, points))
    column_count = (
        choose_grid_shape(len(panels), MAX_PANEL_COLUMNS)[1] if is_wrapped else len(names)
    )
    return [panels[start : start + column_count] for start in range(0, len(panels), column_count)]


def _format_value_label(column: str, value: object) -> str:
    return value if isinstance(value, str) else f"{column} = {value}"


def _format_panel_title(distortion_name: str, row_label: str, shows_long_label: bool) -> str:
    label = get_distortion_label(distortion_name)
    if not row_label:
        return label
    if len(row_label) <= MAX_ROW_LABEL_CHARACTERS:
        return f"{label}, {row_label}"
    return f"{row_label}\n{label}" if shows_long_label else label


def _build_footnote(summary: pd.DataFrame) -> str:
    sentences = []
    interval_over = summary["interval_over"].iloc[0] if "interval_over" in summary else "seeds"
    if summary["ci_low"].notna().any():
        sentences.append(f"Bands: 95% intervals over {interval_over}.")
    if not np.isfinite(summary["mean"]).all():
        sentences.append("Points with no finite mean are left out.")
    return " ".join(sentences)


def _draw_markers(
    axes: Axes, markers: pd.DataFrame, panel: pd.DataFrame, line_styles: LineStyles
) -> None:
    """Draw the `markers` that belong to `panel`. Those at level 0 belong to every distortion."""
    is_in_panel = markers["distortion"].isin(panel["distortion"]) | (markers["level"] == 0)
    is_in_panel &= markers["site"].isin(panel["site"]) & markers["level"].isin(panel["level"])
    for point in markers[is_in_panel].itertuples():
        color = line_styles[point.activation]["color"]
        axes.plot(point.level, point.mean, "o", color=color, fillstyle="none", markersize=7)


def _configure_level_axis(axes: Axes, levels: np.ndarray, axis_kind: str) -> dict[float, float]:
    """Set the scale and ticks of the x axis, and return each level's x coordinate.

    `axis_kind` is a `Distortion.axis`. "falling" inverts the axis and puts level 0 leftmost. "log",
    a level such as 2/255, or levels that span `MIN_LOG_AXIS_RATIO` make it logarithmic.
    """
    levels = np.unique(levels)
    positive_levels = levels[levels > 0]
    x_by_level = dict(zip(levels, levels, strict=True))
    tick_labels = {level: format_level(level) for level in levels}
    has_fraction = any("/" in label for label in tick_labels.values())
    if len(positive_levels) and axis_kind == "falling":
        x_by_level[0] = positive_levels[-1] + max(1, np.ptp(positive_levels) / 3)
        tick_labels[0] = "none"
        axes.xaxis.set_inverted(True)
    elif len(positive_levels) and (
        axis_kind == "log"
        or has_fraction
        or positive_levels[-1] >= MIN_LOG_AXIS_RATIO * positive_levels[0]
    ):
        decade_count = max(1, np.log10(positive_levels[-1] / positive_levels[0]))
        axes.set_xscale("symlog", linthresh=positive_levels[0], linscale=decade_count / 3)
        tick_labels = {level: _format_log_tick(level) for level in positive_levels} | {0: "none"}
        axes.set_xticks([], minor=True)
    elif (np.diff(levels) < MIN_TICK_SPACING_FRACTION * np.ptp(levels)).any():
        return x_by_level  # the levels are too close to label, so keep matplotlib's round ticks
    set_spaced_ticks(axes, {x_by_level[level]: tick_labels[level] for level in levels})
    return x_by_level


def _format_log_tick(level: float) -> str:
    """Format `level` as a plain number within [0.1, 1000), else as `2/255` or `2×10⁻³`."""
    if 0.1 <= level < 1000 or "/" in format_level(level):
        return format_level(level)
    mantissa, exponent = f"{level:.1e}".split("e")
    factor = "" if mantissa == "1.0" else f"{float(mantissa):g}×"
    return f"{factor}10{str(int(exponent)).translate(SUPERSCRIPTS)}"
