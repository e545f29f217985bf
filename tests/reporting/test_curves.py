"""Tests of `actstress.plot`."""

from itertools import pairwise

import pandas as pd
import pytest

import actstress
from tests.synthetic import generate_random_scores


def build_scores(distortion, levels, **columns):
    """Build two draws per level. Accuracy is 100, but 3 in the second draw of a non-zero level."""
    rows = [
        (level, draw_index, 100 - 97 * (level > 0) * draw_index)
        for level in levels
        for draw_index in range(2)
    ]
    scores = pd.DataFrame(rows, columns=["level", "mask", "accuracy"])
    return scores.assign(distortion=distortion, **{"site": "fc"} | columns)


def get_xtick_labels(axes):
    """Return the x tick labels, ordered from left to right."""
    axes.figure.draw_without_rendering()
    labels = sorted(axes.get_xticklabels(), key=lambda label: label.get_window_extent().x0)
    return [label.get_text() for label in labels]


def test_plot_hides_empty_panels():
    scores = generate_random_scores(seed_count=2)
    summary = actstress.summarize(scores.assign(site=scores["distortion"] == "spike"))
    titles = [axes.get_title("left") for axes in actstress.plot(summary).axes if axes.get_visible()]
    assert titles == ["deletion, False", "noise, False", "spike, True"]


def test_plot_separates_labels_of_coinciding_lines():
    scores = generate_random_scores(seed_count=8, stressed_gap=0, gelu_stressed_sd=1)
    scores["activation"] += scores["seed"].astype(str)
    figure = actstress.plot(actstress.summarize(scores))
    figure.draw_without_rendering()
    label_ys = sorted(text.get_window_extent().y0 for text in figure.axes[0].texts)
    assert len(label_ys) == 16
    assert min(above - below for below, above in pairwise(label_ys)) >= 9 / 72 * figure.dpi


def test_plot_inverts_quantize_axis_and_log_scales_bitflip_axis():
    scores = [
        build_scores("quantize", [0, 2, 3, 4, 8]),
        build_scores("bitflip", [0, 1e-5, 1e-4, 2e-3]),
    ]
    quantize_axes, bitflip_axes = actstress.plot(actstress.summarize(pd.concat(scores))).axes
    assert quantize_axes.get_xlabel() == "bits"
    assert get_xtick_labels(quantize_axes) == ["none", "8", "4", "3", "2"]
    assert get_xtick_labels(bitflip_axes) == ["none", "10⁻⁵", "10⁻⁴", "2×10⁻³"]
    decade_points = [(level, 0) for level in (1e-5, 1e-4, 1e-3)]
    left, middle, right = bitflip_axes.transData.transform(decade_points)[:, 0]
    assert middle - left == pytest.approx(right - middle)
    x, y = quantize_axes.lines[0].get_data()
    assert x[y == 100] == quantize_axes.get_xticks().max()  # the clean score is at "none"


def test_plot_gives_many_sites_distinct_colors_and_clips_accuracy_axis():
    names = [f"encoder.layers.{index}.mlp" for index in range(20)]
    scores = pd.concat(build_scores("spike", [0, 0.5], site=name) for name in names)
    figure = actstress.plot(actstress.summarize(scores))
    assert sorted(text.get_text() for axes in figure.axes for text in axes.texts) == sorted(names)
    for axes in figure.axes:
        assert len({text.get_color() for text in axes.texts}) == len(axes.texts)
        assert axes.get_ylim() == (0, 100)


def test_plot_splits_lines_by_custom_column():
    scores = pd.concat(
        build_scores("spike", [0, 0.5], activation="tanh", lr=lr) for lr in (0.1, 0.2)
    )
    (axes,) = actstress.plot(actstress.summarize(scores)).axes
    assert {text.get_text() for text in axes.texts} == {"tanh, lr = 0.1", "tanh, lr = 0.2"}
