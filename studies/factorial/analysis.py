"""The paired tests of the factorial. Each table is one Holm family."""

from types import SimpleNamespace

import pandas as pd

from actstress.statistics.estimates import compute_group_means
from actstress.statistics.paired_tests import compute_paired_differences, run_paired_test
from studies.evidence import MASK_NAMES, POST_ACTIVATION, PRE_NORM, Evidence, filter_rows
from studies.params import FactorialCell

MEAN_MEASURE = "mean"  # of the three masks' robustness scores
# Together, these identify one score of one seed.
SCORE_KEYS = [*FactorialCell._fields, "epochs", "site", "activation", "measure"]
ROW_KEYS = ["norm", "width", "fill", "epochs"]  # together, they identify a row of a table


def read_factorial_scores(evidence: Evidence) -> pd.DataFrame:
    """Return a `value` per `SCORE_KEYS` and `seed`, including the measure `MEAN_MEASURE`."""
    scores = pd.concat(
        evidence.compute_scores(cell.arm_name).assign(**cell._asdict())
        for cell in evidence.params.factorial.list_cells()
    )
    mask_scores = filter_rows(scores, measure=MASK_NAMES).assign(measure=MEAN_MEASURE)
    return pd.concat([scores, compute_group_means(mask_scores, [*SCORE_KEYS, "seed"])])


def analyze_factorial(scores: pd.DataFrame) -> SimpleNamespace:
    """Test the result of `read_factorial_scores`. Each attribute is a table of the report."""
    gaps = _subtract_levels(scores, "activation", "tanh", "gelu")
    gains = _subtract_levels(scores, "training", "noise", "plain")
    effects = {
        "plain gap": filter_rows(gaps, training="plain"),
        "defended gap": filter_rows(gaps, training="noise"),
        "GELU's gain": filter_rows(gains, activation="gelu"),
        "Tanh's gain": filter_rows(gains, activation="tanh"),
    }
    mean_effects = pd.concat(
        filter_rows(rows, measure=MEAN_MEASURE).assign(measure=name)
        for name, rows in effects.items()
    )

    def run_tests(
        differences: pd.DataFrame, *extra_keys: str, recipe: str = "main", site: str = PRE_NORM
    ) -> pd.DataFrame:
        rows = filter_rows(differences, recipe=recipe, site=site)
        return run_paired_test(rows, [*ROW_KEYS, *extra_keys, "measure"], unit="seed")

    return SimpleNamespace(
        effects=run_tests(mean_effects),
        by_mask=run_tests(gaps[gaps["measure"] != MEAN_MEASURE], "training"),
        costs=run_tests(filter_rows(gains, measure="clean", fill="zero"), "activation"),
        higher_rates=run_tests(mean_effects, recipe="fast"),
        after_activation=run_tests(mean_effects, site=POST_ACTIVATION),
    )


def _subtract_levels(scores: pd.DataFrame, factor: str, level: str, baseline: str) -> pd.DataFrame:
    """Subtract the rows where `factor` is `baseline` from those where it is `level`, by seed."""
    return compute_paired_differences(
        filter_rows(scores, **{factor: level}),
        filter_rows(scores, **{factor: baseline}),
        [key for key in SCORE_KEYS if key != factor],
    )
