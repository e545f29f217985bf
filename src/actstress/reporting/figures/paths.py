"""Plot training paths: one estimate against another, at successive stages of training."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from actstress.reporting.figures.style import (
    LineStyles,
    assign_line_styles,
    choose_grid_shape,
    create_panels,
    remove_unused_panels,
    use_style,
)

MAX_PANEL_COLUMNS = 4
MAX_TITLE_CHARACTERS = 36  # a longer title takes two lines
LABEL_FONT_POINTS = 7.5
# Candidate offsets of a label from its point, in order of preference.
LABEL_DISTANCES_POINTS = range(9, 80, 5)
LABEL_ANGLES_DEGREES = (30, 150, -30, -150, 0, 180, 60, -60, 120, -120)


class PointLabel(NamedTuple):
    text: str
    point: tuple[float, float]  # in data coordinates
    color: str


@use_style()
def plot_training_paths(
    points: pd.DataFrame,
    xlabel: str,
    ylabel: str,
    step_description: str,
    color_order: Sequence[str] = (),
    share_y: bool = False,
) -> Figure:
    """Plot a path through the `points` of each `name`, in table order.

    Args:
        points: Rows with `name`, `x`, `y`, `margin` (half the width of the interval of `y`),
            `step` (the point's label, or ""), and the panel's `row` and `column` titles.
        xlabel: The x-axis label.
        ylabel: The y-axis label.
        step_description: What the `step` labels mean, for the footnote.
        color_order: Path names, in the order in which they are assigned colors.
        share_y: Whether the panels of a row share their y axis. They always share their x axis.
    """
    row_titles = points["row"].unique()
    column_titles = points["column"].unique()
    footnote = "Bars: 95% intervals over seeds."
    if points["step"].ne("").any():
        footnote = f"Numbers: {step_description}. {footnote}"
    wrapped_row_count, column_count = choose_grid_shape(len(column_titles), MAX_PANEL_COLUMNS)
    figure, axes_grid = create_panels(
        len(row_titles) * wrapped_row_count,
        column_count,
        (3.2, 2.6),
        column_gap=0.55,
        footnote=footnote,
    )
    line_styles = assign_line_styles([*color_order, *points["name"]])
    labels_by_axes = {}
    for axes in axes_grid[:, 0]:
        axes.set_ylabel(ylabel)
    for row_title, axes_row in zip(row_titles, axes_grid.reshape(len(row_titles), -1), strict=True):
        panels = remove_unused_panels(axes_row, len(column_titles))
        for column_title, axes in zip(column_titles, panels, strict=True):
            separator = ", " if len(column_title + row_title) <= MAX_TITLE_CHARACTERS else ",\n"
            axes.set(title=separator.join(filter(None, (column_title, row_title))), xlabel=xlabel)
            axes.margins(0.12)
            if axes is not axes_row[0]:
                axes.sharex(axes_row[0])
                if share_y:
                    axes.sharey(axes_row[0])
            panel = points[(points["row"] == row_title) & (points["column"] == column_title)]
            labels_by_axes[axes] = _draw_paths(axes, panel.dropna(subset=["x", "y"]), line_styles)
    # Labels come last, because drawing any panel changes the shared axis limits.
    for axes, labels in labels_by_axes.items():
        _draw_point_labels(axes, labels)
    return figure


def _draw_paths(axes: Axes, points: pd.DataFrame, line_styles: LineStyles) -> list[PointLabel]:
    """Draw each path, and return its point labels. The first label includes the path's name."""
    labels = []
    for name, path in points.groupby("name", sort=False):
        line_style = line_styles[name]
        axes.errorbar("x", "y", "margin", data=path, marker="o", elinewidth=0.7, **line_style)
        texts = [f"{name}, {path['step'].iloc[0]}".removesuffix(", "), *path["step"].iloc[1:]]
        for text, point in zip(texts, path[["x", "y"]].to_numpy(), strict=True):
            if text:
                labels.append(PointLabel(text, point, line_style["color"]))
    return labels


def _draw_point_labels(axes: Axes, labels: list[PointLabel]) -> None:
    """Draw each label at the nearest unoccupied offset, with a connector to its point.

    If all candidate offsets are occupied, the last is used. Lengths are in typographic points.
    """
    axes.autoscale_view()
    points_per_pixel = 72 / axes.figure.dpi
    axes_box = Bbox(axes.bbox.get_points() * points_per_pixel)
    anchors = [axes.transData.transform(label.point) * points_per_pixel for label in labels]
    occupied_boxes = [Bbox([anchor - 2.5, anchor + 2.5]) for anchor in anchors]
    for polyline in _get_polylines(axes):
        vertices = axes.transData.transform(polyline) * points_per_pixel
        for start, end in pairwise(vertices):
            samples = np.linspace(start, end, 30)
            occupied_boxes += [Bbox([sample - 1, sample + 1]) for sample in samples]

    angles = np.radians(LABEL_ANGLES_DEGREES)
    for label, anchor in zip(labels, anchors, strict=True):
        half_size = LABEL_FONT_POINTS * np.array([0.3 * len(label.text), 0.55])
        for distance, angle in product(LABEL_DISTANCES_POINTS, angles):
            direction = np.array([np.cos(angle), np.sin(angle)])
            offset = distance * direction + half_size * direction.round()
            box = Bbox([anchor + offset - half_size, anchor + offset + half_size])
            is_inside_axes = axes_box.count_contains(box.corners()) == 4
            if is_inside_axes and not box.count_overlaps(occupied_boxes):
                break
        occupied_boxes.append(box.padded(3))
        axes.annotate(
            label.text,
            label.point,
            xytext=tuple(offset),
            xycoords="data",
            textcoords="offset points",
            arrowprops={
                "arrowstyle": "-",
                "color": label.color,
                "lw": 0.5,
                "shrinkA": 0,
                "shrinkB": 2,
            },
            color=label.color,
            size=LABEL_FONT_POINTS,
            ha="center",
            va="center",
        )


def _get_polylines(axes: Axes) -> list[Any]:
    """Return the vertices [vertices, 2] of each line and error bar, in data coordinates."""
    polylines = [line.get_xydata() for line in axes.lines if line.get_linestyle() != "None"]
    error_bar_collections: list[Any] = list(axes.collections)
    for collection in error_bar_collections:
        polylines += [segment for segment in collection.get_segments() if len(segment)]
    return polylines
