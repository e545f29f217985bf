"""The example images of corruptions, from the data set to a report's figure."""

import numpy as np
import pytest

from actstress.config.grid import parse_grid
from actstress.config.overrides import load_params
from actstress.evaluation.subset import select_test_examples
from actstress.experiments.example_images import create_example_images
from actstress.experiments.run import run_pipeline
from actstress.experiments.sweep import run_sweep
from actstress.reporting.figures.examples import plot_example_images
from actstress.support.errors import UserError
from actstress.support.example_images import load_example_images, save_example_images


def test_example_images_hold_each_corruption_level_and_round_trip(data, tmp_path):
    params = load_params(overrides=["distortions={brightness: {levels: [0.2]}, pgd: {}}"])
    save_example_images(tmp_path, create_example_images([params], data))
    examples = load_example_images(tmp_path)
    assert examples.keys() == {("brightness", 0), ("brightness", 0.2)}
    clean = select_test_examples(data, 4).x_test.reshape(4, 1, 28, 28)
    np.testing.assert_array_equal(examples["brightness", 0], clean)
    np.testing.assert_array_equal(examples["brightness", 0.2], (clean + 51.0).clip(max=255))


def test_plot_example_images_wraps_levels_and_keeps_colors():
    images = np.random.default_rng(0).integers(256, size=(2, 3, 5, 4), dtype=np.uint8)
    figure = plot_example_images({("blur", float(level)): images for level in range(8)})
    assert len({axes.get_position().y0 for axes in figure.axes}) == 2
    strip = figure.axes[-1].images[0].get_array()
    np.testing.assert_array_equal(strip[:, 4:], images[1].transpose(1, 2, 0))


def test_run_shows_example_images_only_with_corruption(small_overrides, captured_figures, tmp_path):
    for extra_overrides in ([], ["distortions.contrast={}"]):
        run_pipeline(load_params(overrides=small_overrides + extra_overrides), tmp_path)
        page = (tmp_path / "reports/README.md").read_text("utf-8")
        assert ("figures/examples.png" in page) == bool(extra_overrides)
        assert ("examples" in captured_figures) == bool(extra_overrides)


def test_sweep_shows_levels_of_all_runs(small_overrides, captured_figures, tmp_path):
    overrides = [*small_overrides, "distortions.contrast.levels=[0.5],[0.9]"]
    run_sweep(parse_grid(None, overrides), tmp_path)
    assert "figures/examples.png" in (tmp_path / "reports/README.md").read_text("utf-8")
    axes = captured_figures["examples"].axes
    titles = [panel.get_title("left") or panel.get_title() for panel in axes]
    assert titles == ["clean", "contrast 0.5", "contrast 0.9"]


def test_tuned_sweep_rejects_wide_blur_before_training(small_overrides, training_calls, tmp_path):
    overrides = [*small_overrides, "distortions.blur.levels=10"]
    with pytest.raises(UserError, match="blur level 10 has a radius"):
        run_sweep(parse_grid(None, overrides, ["train.lr=0.003,0.01"]), tmp_path)
    assert not training_calls
