"""The scores of one model's loop analysis, and the hypothesis tests on them.

The article argues in four causal steps, called links. The tests of one link are paired over
prompts, and form one Holm family.
"""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from actstress.reporting.markup import write_csv
from actstress.statistics.estimates import compute_group_means
from actstress.statistics.paired_tests import (
    compute_paired_differences,
    compute_percent_changes,
    run_paired_test,
)
from actstress.statistics.verdicts import (
    MIN_EFFECT_PERCENT,
    MIN_LOOP_POINTS,
    MIN_REINFORCEMENT_POINTS,
    NOT_TESTED,
    combine_verdicts,
    sign_to_verdict,
)

CONDITION_KEYS = ["decoding", "change", "layers", "level"]
# Values of the column `change`.
UNCHANGED = "none"
SPIKE = "spike"
SOFT_CAP = "soft cap"
PENALTY = "penalty"
# Values of the column `decoding`.
REFERENCE_TEXT = "real text"
GREEDY = "greedy"
NUCLEUS = "nucleus"
# The value of the column `tokens` for the reference continuation.
ORDINARY_TOKENS = "ordinary"
# Values of the column `measure` in the tests of link 1.
LOOP_MEASURE = "greedy − nucleus repetition"
COPY_MEASURE = "chance after the last copy − the first"

LINK_DESCRIPTIONS = {
    1: "repetition reinforces itself",
    2: "repeated, noisy or penalised tokens create dominant units",
    3: "dominant units cause loops",
    4: "bounding them prevents loops",
}


class LoopScores(NamedTuple):
    """One model's measurements. Each field is saved as a CSV file of the same name.

    Attributes:
        texts: By `CONDITION_KEYS` and `example`: the continuation's `repetition` and, on the
            reference text, the `loss` and the top unit's energy `share` in the changed layers.
        chances: By `copies` and `example`: the probability of a repeated phrase, as `value`.
        shares: By `tokens`, `layer` and `example`: the top unit's energy share, as `value`.
        samples: By `CONDITION_KEYS`: the first example's `prompt` and generated `text`.
        model: One row, with `name`, `revision`, and the numbers of `layers` and `weights`.
    """

    texts: pd.DataFrame
    chances: pd.DataFrame
    shares: pd.DataFrame
    samples: pd.DataFrame
    model: pd.DataFrame

    def write_tables(self, directory: Path) -> None:
        for name, table in self._asdict().items():
            write_csv(directory / f"{name}.csv", table)

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        dtypes = {"name": str, "revision": str}  # either may consist of digits
        return cls(*(pd.read_csv(directory / f"{name}.csv", dtype=dtypes) for name in cls._fields))


class LinkTests(NamedTuple):
    """The paired tests of links 1 to 4, in order.

    In each table, `holds` is 1 if a test supports its link, −1 if it contradicts it, and 0 if it
    is undecided.
    """

    reinforcement: pd.DataFrame
    dominance: pd.DataFrame
    spikes: pd.DataFrame
    defences: pd.DataFrame

    def compute_verdicts(self) -> dict[int, str]:
        """Return the verdict for each key of `LINK_DESCRIPTIONS`.

        Links 2 to 4 are existence claims, so their most favourable test decides. Link 4 is not
        tested for a model that has no loops to prevent.
        """
        has_loops = self.reinforcement.set_index("measure").loc[LOOP_MEASURE, "holds"] == 1
        cap_signs = self.defences.loc[self.defences["change"] == SOFT_CAP, "holds"]
        return {
            1: combine_verdicts(self.reinforcement["holds"].map(sign_to_verdict)),
            2: sign_to_verdict(self.dominance["holds"].max()),
            3: sign_to_verdict(self.spikes["holds"].max()),
            4: sign_to_verdict(cap_signs.max()) if has_loops else NOT_TESTED,
        }


def run_link_tests(scores: LoopScores) -> LinkTests:
    """Run the paired tests of all four links on one model's `scores`."""
    texts = scores.texts.assign(value=scores.texts["repetition"])
    return LinkTests(
        reinforcement=_run_reinforcement_tests(texts, scores.chances),
        dominance=_run_dominance_tests(scores.shares),
        spikes=_run_spike_tests(texts),
        defences=_run_defence_tests(texts),
    )


def compute_perplexity_ratios(texts: pd.DataFrame, conditions: pd.DataFrame) -> pd.Series:
    """Divide the reference text's perplexity under each condition by the unchanged model's.

    Args:
        texts: The table `LoopScores.texts`.
        conditions: A table with the columns `CONDITION_KEYS`. The result has its index.
    """
    losses = compute_group_means(texts, CONDITION_KEYS, "loss").set_index(CONDITION_KEYS)
    unchanged_loss = _select_unchanged(texts, GREEDY)["loss"].mean()
    return np.exp(conditions.join(losses, on=CONDITION_KEYS)["value"] - unchanged_loss)


def _select_unchanged(texts: pd.DataFrame, decoding: str) -> pd.DataFrame:
    return texts[(texts["change"] == UNCHANGED) & (texts["decoding"] == decoding)]


def _run_reinforcement_tests(texts: pd.DataFrame, probabilities: pd.DataFrame) -> pd.DataFrame:
    """Test link 1: greedy text repeats more than nucleus text, and copies raise probability."""
    after_last_copy = probabilities[probabilities["copies"] == probabilities["copies"].max()]
    after_first_copy = probabilities[probabilities["copies"] == 1]
    repetition_differences = compute_paired_differences(
        _select_unchanged(texts, GREEDY), _select_unchanged(texts, NUCLEUS), [], "example"
    )
    probability_gains = compute_paired_differences(after_last_copy, after_first_copy, [], "example")
    differences = pd.concat(
        [
            repetition_differences.assign(measure=LOOP_MEASURE, null=MIN_LOOP_POINTS),
            probability_gains.assign(measure=COPY_MEASURE, null=MIN_REINFORCEMENT_POINTS),
        ]
    )
    tests = run_paired_test(differences, ["measure", "null"], unit="example", null="null")
    return tests.assign(holds=tests["sign"])


def _run_dominance_tests(shares: pd.DataFrame) -> pd.DataFrame:
    """Test link 2: the percent change from ordinary text in the top share's mean over layers."""
    means = compute_group_means(shares, ["tokens", "example"])
    is_ordinary = means["tokens"] == ORDINARY_TOKENS
    percent_changes = compute_percent_changes(
        means[~is_ordinary], means[is_ordinary], [], ["tokens"], "example"
    )
    tests = run_paired_test(percent_changes, ["tokens"], unit="example", null=MIN_EFFECT_PERCENT)
    return tests.assign(holds=tests["sign"])


def _run_spike_tests(texts: pd.DataFrame) -> pd.DataFrame:
    """Test link 3: the percentage points of repetition that each spike adds."""
    spiked_texts = texts[texts["change"] == SPIKE]
    unchanged_texts = texts[texts["change"] == UNCHANGED]
    differences = compute_paired_differences(spiked_texts, unchanged_texts, ["decoding"], "example")
    tests = run_paired_test(differences, CONDITION_KEYS, unit="example", null=MIN_LOOP_POINTS)
    return tests.assign(holds=tests["sign"], cost=_compute_perplexity_costs(texts, tests))


def _run_defence_tests(texts: pd.DataFrame) -> pd.DataFrame:
    """Test link 4: the percent change in greedy repetition under each defence.

    A defence that raises perplexity by over `MIN_EFFECT_PERCENT` fails, whatever its effect.
    """
    defended_texts = texts[texts["change"].isin([SOFT_CAP, PENALTY])]
    percent_changes = compute_percent_changes(
        defended_texts, _select_unchanged(texts, GREEDY), [], CONDITION_KEYS, "example"
    )
    tests = run_paired_test(
        percent_changes, CONDITION_KEYS, unit="example", null=-MIN_EFFECT_PERCENT
    )
    costs = _compute_perplexity_costs(texts, tests)
    return tests.assign(holds=np.where(costs <= MIN_EFFECT_PERCENT, -tests["sign"], -1), cost=costs)


def _compute_perplexity_costs(texts: pd.DataFrame, tests: pd.DataFrame) -> pd.Series:
    """Compute the increase in perplexity under each test's condition, in percent."""
    return 100 * (compute_perplexity_ratios(texts, tests) - 1)
