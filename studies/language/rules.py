"""The statistical tests and rules that turn the trained models' scores into claim 10's verdict."""

import numpy as np
import pandas as pd
from scipy import stats

from actstress.statistics.estimates import ALPHA, compute_group_means
from actstress.statistics.paired_tests import compute_percent_changes, run_paired_test
from actstress.statistics.verdicts import (
    MIN_EFFECT_PERCENT,
    MIN_LOOP_POINTS,
    MIN_REINFORCEMENT_POINTS,
    NOT_TESTED,
    combine_verdicts,
    sign_to_verdict,
)
from studies.language.params import (
    COPY_PROBABILITY,
    GREEDY_REPETITION,
    REAL_TEXT_REPETITION,
    REPETITION_PREFIX,
    SAMPLED_REPETITION,
    SELF_REINFORCEMENT,
)

# Unless GELU exceeds the floor of both measures, no measure is tested.
REQUIRED_MEASURES = (GREEDY_REPETITION, SELF_REINFORCEMENT)
TEST_COLUMNS = ["measure", "checkpoint"]  # together, they identify one test of an activation
MIN_LOSS_INCREASE_NATS = 0.01
STATISTICAL_POWER = 0.8
MAX_SEED_COUNT = 1000
MIN_SD_PERCENT = 0.01


def average_over_levels(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `value` per `activation`, `measure`, `checkpoint` and `seed`.

    `COPY_PROBABILITY` is omitted, since it is not a measure of degeneration.
    """
    degeneration_scores = scores[scores["measure"] != COPY_PROBABILITY]
    return compute_group_means(degeneration_scores, ["activation", *TEST_COLUMNS, "seed"])


def run_floor_tests(seed_means: pd.DataFrame) -> pd.DataFrame:
    """Test whether each of GELU's measures exceeds its `floor`, the least that is worth reducing.

    Clean repetition is taken relative to the real text's, and repetition under stress relative to
    `SAMPLED_REPETITION`. `seed_means` is the result of `average_over_levels`.
    """
    gelu_rows = seed_means[seed_means["activation"] == "gelu"]
    gelu_values = gelu_rows.set_index(["checkpoint", "seed", "measure"])["value"]
    values_by_measure = gelu_values.unstack(sort=False)
    tables = []
    for measure in values_by_measure.columns.drop(REAL_TEXT_REPETITION):
        values = values_by_measure[measure]
        floor = MIN_LOSS_INCREASE_NATS
        if measure == SELF_REINFORCEMENT:
            floor = MIN_REINFORCEMENT_POINTS
        elif measure.startswith(REPETITION_PREFIX):
            is_clean = measure in (GREEDY_REPETITION, SAMPLED_REPETITION)
            reference_measure = REAL_TEXT_REPETITION if is_clean else SAMPLED_REPETITION
            values = values - values_by_measure[reference_measure]
            floor = MIN_LOOP_POINTS
        tables.append(values.reset_index(name="value").assign(measure=measure, floor=floor))
    return run_paired_test(pd.concat(tables), [*TEST_COLUMNS, "floor"], unit="seed", null="floor")


def run_change_tests(seed_means: pd.DataFrame) -> pd.DataFrame:
    """Test each activation's percent change from GELU against −`MIN_EFFECT_PERCENT`.

    The column `holds` is 1 where the reduction is significantly larger than that margin, −1 where
    it is significantly smaller, and otherwise 0. Each activation is one Holm family.
    """
    model_rows = seed_means[seed_means["measure"] != REAL_TEXT_REPETITION]
    is_gelu = model_rows["activation"] == "gelu"
    keys = ["activation", *TEST_COLUMNS]
    percent_changes = compute_percent_changes(
        model_rows[~is_gelu], model_rows[is_gelu], TEST_COLUMNS, keys, "seed"
    )
    tests = run_paired_test(
        percent_changes, keys, unit="seed", family=["activation"], null=-MIN_EFFECT_PERCENT
    )
    return tests.assign(holds=-tests["sign"])


def compute_verdicts(change_tests: pd.DataFrame, floor_tests: pd.DataFrame) -> pd.DataFrame:
    """Return a `verdict` per `activation` and `measure`, combined over both checkpoints.

    It is `NOT_TESTED` unless GELU exceeds the floor of that measure and of `REQUIRED_MEASURES`.
    """
    rows = change_tests.assign(verdict=change_tests["holds"].map(sign_to_verdict))
    verdicts = rows.groupby(["activation", "measure"], sort=False)["verdict"].agg(combine_verdicts)
    is_above_floor = _is_above_floor(floor_tests)
    has_required_measures = is_above_floor[list(REQUIRED_MEASURES)].all()
    measures = verdicts.index.get_level_values("measure")
    is_tested = is_above_floor[measures].to_numpy() & has_required_measures
    return verdicts.where(is_tested, NOT_TESTED).reset_index()


def compute_required_seed_count(sd: float, test_count: int) -> int:
    """Return the smallest seed count at which a t-test distinguishes no change from the margin.

    The test must reach `STATISTICAL_POWER` at Holm's strictest threshold. The result is at most
    `MAX_SEED_COUNT`.

    Args:
        sd: The standard deviation of the percent change over seeds.
        test_count: The size of the Holm family.
    """
    seed_counts = np.arange(2, MAX_SEED_COUNT + 1)
    degrees_of_freedom = seed_counts - 1
    critical_values = stats.t.isf(ALPHA / test_count / 2, degrees_of_freedom)
    noncentrality = MIN_EFFECT_PERCENT / max(sd, MIN_SD_PERCENT) * np.sqrt(seed_counts)
    power = stats.nct.sf(critical_values, degrees_of_freedom, noncentrality)
    return int(seed_counts[power >= STATISTICAL_POWER].min(initial=MAX_SEED_COUNT))


def _is_above_floor(floor_tests: pd.DataFrame) -> pd.Series:
    """Return, by measure, whether GELU exceeds its floor at both checkpoints.

    A test with a diverged seed counts as exceeding it, so that divergence excludes no measure.
    """
    is_above = (floor_tests["sign"] == 1) | (floor_tests["diverged"] > 0)
    return is_above.groupby(floor_tests["measure"]).all()
