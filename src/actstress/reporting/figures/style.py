"""The style that all figures share: colors, panel layout, line labels and file metadata."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from itertools import cycle
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

SOFTWARE_NAME = "actstress"
GRAY = "#777777"
# Okabe and Ito's colorblind-safe palette, without its yellow.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASH_PATTERNS = ("-", "--", ":", "-.")
FIXED_COLOR_ACTIVATIONS = ("tanh", "gelu", "relu")  # each has the same color in every figure
NOTEBOOK_DPI = 100
LABEL_HEIGHT_INCHES = 0.135
CHARACTER_WIDTH_INCHES = 0.068

GuideLine = tuple[float, str]  # the value and label of a reference line
LineEnds = dict[str, tuple[float, float]]  # each line's rightmost point, in data coordinates
LineStyles = Mapping[str, dict[str, Any]]  # each line's keyword arguments for `Axes.plot`


class NotebookFigure(Figure):
    """A figure that a notebook can display although it is not registered with pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        with use_style():
            self.savefig(buffer, format="png", dpi=NOTEBOOK_DPI)
        return buffer.getvalue()


@contextmanager
def use_style() -> Iterator[None]:
    """Replace the user's matplotlib settings with `style.mplstyle`. Also works as a decorator."""
    with style.context(["default", Path(__file__).with_name("style.mplstyle")]):
        yield


def assign_line_styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Assign a `color` and a `linestyle` to each of `names`, in order of first appearance.

    `FIXED_COLOR_ACTIVATIONS` always get the same colors, in any letter case. A variant of one,
    such as `Tanh + noise`, gets its color and a dashed line.
    """
    names = list(dict.fromkeys(names))
    all_styles = [
        {"color": color, "linestyle": pattern} for pattern in DASH_PATTERNS for color in PALETTE
    ]
    activation_styles = dict(zip(FIXED_COLOR_ACTIVATIONS, all_styles, strict=False))
    fixed_styles = {}
    for name in names:
        activation, separator, _ = name.lower().partition(" + ")
        if activation in activation_styles:
            fixed_styles[name] = activation_styles[activation]
            if separator:
                fixed_styles[name] = fixed_styles[name] | {"linestyle": DASH_PATTERNS[1]}
    unused_styles = cycle(
        line_style for line_style in all_styles if line_style not in fixed_styles.values()
    )
    return {name: fixed_styles.get(name) or next(unused_styles) for name in names}


def estimate_label_width(labels: Iterable[str]) -> float:
    """Estimate the width of the longest of `labels`, in inches."""
    return CHARACTER_WIDTH_INCHES * max((len(label) for label in labels), default=0)


def choose_grid_shape(panel_count: int, max_columns: int) -> tuple[int, int]:
    """Return the (rows, columns) with the fewest rows, and then the fewest unused positions."""
    row_count = ceil(panel_count / max_columns)
    return row_count, ceil(panel_count / row_count)


def remove_unused_panels(axes_grid: Any, panel_count: int) -> list[Axes]:
    """Return the first `panel_count` axes in row-major order, and remove the others."""
    for axes in axes_grid.flat[panel_count:]:
        axes.remove()
    return list(axes_grid.flat[:panel_count])


def create_panels(
    row_count: int,
    column_count: int,
    panel_size: tuple[float, float] = (2.6, 2.6),
    *,
    left_margin: float = 0.8,
    column_gap: float = 0.45,
    right_margin: float = 0.2,
    footnote: str = "",
) -> tuple[Figure, Any]:
    """Create a figure with a grid of equal panels. All lengths are in inches.

    The layout is computed here because a matplotlib layout engine would draw everything twice.

    Args:
        row_count: The number of rows of panels.
        column_count: The number of columns of panels.
        panel_size: The width and height of one panel.
        left_margin: The left margin.
        column_gap: The horizontal space between panels.
        right_margin: The right margin. It grows if the footnote needs a wider figure.
        footnote: The footnote.

    Returns:
        The figure, and its axes [row_count, column_count].
    """
    panel_width, panel_height = panel_size
    top_margin = 0.45
    row_gap = 0.95
    bottom_margin = 0.55
    if footnote:
        bottom_margin += 0.25
    right_edge = left_margin + column_count * panel_width + (column_count - 1) * column_gap
    width = max(right_edge + right_margin, 0.85 * estimate_label_width([footnote]) + 0.2)
    height = top_margin + row_count * panel_height + (row_count - 1) * row_gap + bottom_margin
    figure = NotebookFigure(figsize=(width, height))
    layout = {
        "left": left_margin / width,
        "right": right_edge / width,
        "top": 1 - top_margin / height,
        "bottom": bottom_margin / height,
        "wspace": column_gap / panel_width,
        "hspace": row_gap / panel_height,
    }
    figure.text(0.1 / width, 0.08 / height, footnote, color=GRAY, fontsize=8)
    return figure, figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=layout)


def set_log_scale(axes: Axes, axis_name: str) -> None:
    """Make the "x" or "y" axis logarithmic, with plain tick labels: the style disables mathtext."""
    axes.set(**{f"{axis_name}scale": "log"})
    axis = getattr(axes, f"{axis_name}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=5))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def label_lines(axes: Axes, line_ends: LineEnds, line_styles: LineStyles) -> None:
    """Label each line in the right margin, shifting labels vertically so that none overlap."""
    names = [name for name, (_, y) in line_ends.items() if np.isfinite(y)]
    names.sort(key=lambda name: line_ends[name][1])
    if not names:
        return
    axes.autoscale_view()  # the transform depends on the final axis limits
    data_to_axes = axes.transData + axes.transAxes.inverted()
    end_xs, end_ys = data_to_axes.transform([line_ends[name] for name in names]).T
    # Labels are at least one label height apart if and only if `y - offsets` is non-decreasing.
    offsets = np.arange(len(names)) * LABEL_HEIGHT_INCHES * axes.figure.dpi / axes.bbox.height
    upper_envelope = np.maximum.accumulate(end_ys - offsets)
    lower_envelope = np.minimum.accumulate((end_ys - offsets)[::-1])[::-1]
    label_ys = ((upper_envelope + lower_envelope) / 2).clip(0.02, 1 - offsets[-1]) + offsets
    connector_style: dict[str, Any] = {
        "transform": axes.transAxes,
        "clip_on": False,
        "linewidth": 0.7,
        "linestyle": ":",
    }
    for name, end_x, end_y, label_y in zip(names, end_xs, end_ys, label_ys, strict=True):
        color = line_styles[name]["color"]
        axes.text(1.05, label_y, name, color=color, va="center", transform=axes.transAxes)
        connector_xs = [end_x + 0.02, max(end_x + 0.02, 0.98), 1.04]
        axes.plot(connector_xs, [end_y, end_y, label_y], color=color, **connector_style)


@use_style()
def save_figure(
    figure: Figure, path: Path, file_format: str = "", title: str | None = None
) -> None:
    """Save `figure` with no timestamp, so that equal figures give equal bytes.

    Args:
        figure: The figure to save.
        path: The output file. Missing parent directories are created.
        file_format: "png" or "pdf". Defaults to the suffix of `path`.
        title: The title in the file's metadata.
    """
    file_format = file_format or path.suffix[1:]
    metadata_by_format: dict[str, dict[str, Any]] = {
        "png": {"Software": SOFTWARE_NAME},
        "pdf": {"Creator": SOFTWARE_NAME, "CreationDate": None},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = metadata_by_format[file_format] | {"Title": title}
    figure.savefig(path, format=file_format, metadata=metadata)
