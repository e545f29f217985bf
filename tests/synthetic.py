"""Inputs for tests of statistics and reports: synthetic scores, metadata and figure capture."""

from itertools import product

import numpy as np
import pandas as pd

from actstress.data.info import DataInfo
from actstress.reporting import writer

DISTORTION_LEVELS = {"deletion": [0, 0.5], "spike": [0, 0.5, 0.7], "noise": [0, 1]}
SCORE_COLUMNS = ["activation", "seed", "distortion", "site", "level", "mask", "accuracy"]


def generate_random_scores(
    clean_gap=0.8, stressed_gap=5, gelu_stressed_sd=4, seed_count=20, clean_sd=0.1
):
    """Generate random scores for gelu and tanh, with 8 draws at each non-zero level.

    Args:
        clean_gap: The mean accuracy of gelu minus that of tanh, on clean data.
        stressed_gap: The mean accuracy of tanh minus that of gelu, under stress.
        gelu_stressed_sd: The SD of gelu's scores under stress. That of tanh is 1.
        seed_count: The number of seeds.
        clean_sd: The SD of the clean scores, apart from a seed offset that both activations share.
    """
    rng = np.random.default_rng(0)
    seed_offsets = rng.normal(0, 0.3, seed_count)
    rows = []
    for activation, seed in product(("gelu", "tanh"), range(seed_count)):
        is_tanh = activation == "tanh"
        clean_accuracy = 92 + seed_offsets[seed] - clean_gap * is_tanh + rng.normal(0, clean_sd)
        for distortion, levels in DISTORTION_LEVELS.items():
            rows.append((activation, seed, distortion, "pre_norm", 0.0, 0, clean_accuracy))
            for level, draw_index in product(levels[1:], range(8)):
                accuracy = (
                    60 + stressed_gap * is_tanh + rng.normal(0, 1 if is_tanh else gelu_stressed_sd)
                )
                rows.append((activation, seed, distortion, "pre_norm", level, draw_index, accuracy))
    return pd.DataFrame(rows, columns=SCORE_COLUMNS)


def generate_scores_with_means(accuracies, seed_count=6, levels=None, site="pre_norm"):
    """Generate scores with exactly the given means over seeds, and one draw per level.

    Args:
        accuracies: The mean accuracy by activation and measure. The first measure must be `clean`.
        seed_count: The number of seeds.
        levels: The levels of each distortion. Defaults to 0 and 0.5.
        site: The value of the `site` column.
    """
    rng = np.random.default_rng(0)
    rows = []
    for activation, means in accuracies.items():
        offsets = rng.normal(0, 0.2, (len(means), seed_count))
        centered_offsets = offsets - offsets.mean(axis=1, keepdims=True)
        offsets_by_measure = dict(zip(means, centered_offsets, strict=True))
        for distortion, seed in product(list(means)[1:], range(seed_count)):
            for level in (levels or {}).get(distortion, (0.0, 0.5)):
                measure = distortion if level else "clean"
                accuracy = means[measure] + offsets_by_measure[measure][seed]
                rows.append((activation, seed, distortion, site, level, 0, accuracy, 1.0))
    return pd.DataFrame(rows, columns=[*SCORE_COLUMNS, "loss"])


def capture_figures(monkeypatch):
    """Make `write_report` create empty figure files, since saving takes most of its time.

    Returns:
        A dict that collects the figures by file stem.
    """
    figures = {}

    def capture_figure(figure, path):
        figures[path.stem] = figure
        path.parent.mkdir(exist_ok=True)
        path.touch()

    monkeypatch.setattr(writer, "save_figure", capture_figure)
    return figures


def create_data_info(**overrides):
    """Create the `DataInfo` of a small two-class data set whose majority class is 60%."""
    sizes = {"inputs": 4, "classes": 2, "train_examples": 4000, "test_examples": 1000}
    other_fields = {"name": "mine", "low": 0, "high": 1, "fingerprint": "0" * 64, "majority": 60}
    return DataInfo(**sizes | other_fields | overrides)
