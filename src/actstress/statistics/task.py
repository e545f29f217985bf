"""A data set's task: the metric that judges learning, and a trivial predictor's score."""

from dataclasses import dataclass
from math import sqrt

import pandas as pd
from scipy.special import ndtri

from actstress.data.info import AnyInfo, TextInfo
from actstress.statistics.estimates import ALPHA
from actstress.statistics.metric import ACCURACY, LOSS, ReportMetric


@dataclass(frozen=True)
class Task:
    """What the networks of one data set are trained to do.

    Attributes:
        metric: The metric by which they are tuned and matched.
        baseline: The test score of a predictor that ignores its input.
        baseline_label: That predictor's name in figures.
        baseline_error: The standard error of `baseline`.
    """

    metric: ReportMetric
    baseline: float
    baseline_label: str
    baseline_error: float

    @property
    def chance_threshold(self) -> float:
        """The score that is better than `baseline` by its 95% margin of error."""
        margin = float(ndtri(1 - ALPHA / 2)) * self.baseline_error
        return self.baseline + self.metric.direction * margin

    def get_guide(self, metric: ReportMetric, scores: pd.Series) -> tuple[float, str] | None:
        """Return the baseline and its label for a figure of `scores`, which are of `metric`.

        A loss gets none if all scores beat it, as it would stretch the axis until they overlap.
        """
        if metric != self.metric or (metric == LOSS and scores.max() < self.chance_threshold):
            return None
        return self.baseline, self.baseline_label

    def find_chance_level_activations(self, seed_table: pd.DataFrame) -> dict[str, float]:
        """Return the activations that do not beat `chance_threshold`, with their scores.

        An activation's score is its mean in `seed_table` at level 0 or, if there is no level 0, at
        its best level.
        """
        direction = self.metric.direction
        clean_rows = seed_table[seed_table["level"] == 0]
        rows = clean_rows if len(clean_rows) else seed_table
        keys = ["activation", "distortion", "site", "level"]
        signed_means = direction * rows.groupby(keys, sort=False)[self.metric.name].mean()
        scores = direction * signed_means.groupby("activation", sort=False).max()
        return scores[direction * scores <= direction * self.chance_threshold].to_dict()


def get_task(info: AnyInfo) -> Task:
    """Return the task of a text, which is judged by its loss, or else of a classification.

    Results from older releases lack `info.majority`, and get the accuracy of a uniform guess.
    """
    if isinstance(info, TextInfo):
        return Task(LOSS, info.unigram_loss, "character frequencies", info.unigram_error)
    accuracy, label = info.majority, "majority class"
    if accuracy is None:
        accuracy, label = 100 / info.classes, "chance"
    return Task(ACCURACY, accuracy, label, compute_sampling_error(accuracy, info))


def compute_sampling_error(accuracy: float, info: AnyInfo) -> float:
    """Return the binomial standard error of `accuracy` on the test set. Both are in percent."""
    return sqrt(accuracy * max(100 - accuracy, 0) / info.test_examples)
