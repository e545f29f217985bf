"""Strips of test images at each level of each corruption."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from actstress.reporting.figures.style import NotebookFigure, use_style
from actstress.reporting.names import get_distortion_label
from actstress.support.example_images import ExampleImages

MAX_COLUMN_COUNT = 6  # further levels wrap to a new row
PANEL_WIDTH_INCHES = 2.0
MARGIN_INCHES = 0.12
TITLE_HEIGHT_INCHES = 0.3


def iter_example_figures(examples: ExampleImages | None) -> Iterator[tuple[str, Figure]]:
    """Yield the file stem and figure of `plot_example_images`, if there are `examples`."""
    if examples:
        yield "examples", plot_example_images(examples)


@use_style()
def plot_example_images(examples: ExampleImages) -> Figure:
    """Draw a row for each corruption, with a strip of images for each of its levels."""
    rows = []
    for name in sorted({name for name, _ in examples}):
        keys = sorted(key for key in examples if key[0] == name)
        starts = range(0, len(keys), MAX_COLUMN_COUNT)
        rows += [keys[start : start + MAX_COLUMN_COUNT] for start in starts]
    example_count, _, image_height, image_width = next(iter(examples.values())).shape
    aspect_ratio = min(image_height / (example_count * image_width), 1)
    panel_height = PANEL_WIDTH_INCHES * aspect_ratio
    cell_width = PANEL_WIDTH_INCHES + MARGIN_INCHES
    cell_height = panel_height + TITLE_HEIGHT_INCHES + MARGIN_INCHES
    width = max(map(len, rows)) * cell_width + MARGIN_INCHES
    height = len(rows) * cell_height
    figure = NotebookFigure(figsize=(width, height))
    for row_index, keys in enumerate(rows):
        bottom = height - (row_index + 1) * cell_height + MARGIN_INCHES
        for column_index, (name, level) in enumerate(keys):
            left = MARGIN_INCHES + column_index * cell_width
            axes = figure.add_axes(
                (left / width, bottom / height, PANEL_WIDTH_INCHES / width, panel_height / height)
            )
            title = f"{get_distortion_label(name)} {level:g}" if level else "clean"
            axes.set_title(title, fontsize=9)
            _draw_strip(axes, examples[name, level])
    return figure


def _draw_strip(axes: Axes, images: NDArray[np.uint8]) -> None:
    """Draw `images` [examples, channels, height, width] side by side, on a fixed 0 to 255 scale.

    Three or four channels are shown as RGB, and any other number as their mean in gray.
    """
    strip = np.concatenate(images, axis=-1)
    pixels = np.moveaxis(strip[:3], 0, -1) if len(strip) in (3, 4) else strip.mean(0)
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    axes.set_axis_off()
