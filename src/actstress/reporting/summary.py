"""Build the summary of a run, sweep or comparison report: a finding and small tables.

`tests` and `gaps` are tables from `run_paired_test`. A test is decided if its `sign` is not 0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from actstress.reporting.comparison.gaps import MATCHING_FAILED_COLUMN
from actstress.reporting.conditions import build_measure_table
from actstress.reporting.formatting import format_list, format_number, format_range
from actstress.reporting.names import get_distortion_label, label_activations
from actstress.reporting.writer import SummaryTable
from actstress.statistics.drops import select_notable_clean_tests
from actstress.statistics.metric import ACCURACY, ReportMetric
from actstress.statistics.scores import CLEAN_MEASURE

SIGN_SYMBOLS = {1: "▲", -1: "▼", 0: "?"}
DROP_LEGEND = (
    "▼ is a smaller drop and ▲ a larger one. A network that starts worse has less to lose."
)
RECOMMENDED_SEED_COUNT = 10
NO_VERDICT_TEXT = "no verdict"
DIVERGED_FINDING = "Every network diverged, so there is no result. Try a lower learning rate."
CHANCE_LEVEL_FINDING = (
    "The networks learned nothing: they do not clearly beat guessing. "
    "Check the data, or try more epochs or another learning rate."
)


@dataclass(frozen=True)
class Summary:
    """The opening of a report.

    Attributes:
        finding: The main result, as plain text.
        table: The table under the finding.
        extra_tables: The tables that follow it, by file stem.
    """

    finding: str
    table: SummaryTable
    extra_tables: Mapping[str, SummaryTable] = field(default_factory=dict)

    def append_sentence(self, sentence: str) -> Self:
        return replace(self, finding=f"{self.finding} {sentence}")

    def append_table(self, name: str, table: SummaryTable) -> Self:
        return replace(self, extra_tables={**self.extra_tables, name: table})


def summarize_baseline_gaps(
    gaps: pd.DataFrame,
    drop_gaps: pd.DataFrame,
    keys: Sequence[str],
    activation_labels: dict[str, str],
    baseline: str,
    metric: ReportMetric,
) -> Summary:
    """Describe the activation with the most decided gaps, and tabulate all `gaps`.

    Args:
        gaps: Tests of each activation minus the baseline, by `measure`.
        drop_gaps: The result of `compute_drop_gaps` for those.
        keys: The columns that identify a row of the summary table.
        activation_labels: The label of each activation key.
        baseline: The baseline activation's key.
        metric: The metric of `gaps`.
    """
    gaps = label_activations(gaps, activation_labels)
    drop_gaps = label_activations(drop_gaps, activation_labels)
    selected_gaps = select_most_decided(gaps, "activation")
    subject = selected_gaps["activation"].iloc[0]
    reference = activation_labels[baseline]
    owner = subject if gaps["activation"].nunique() == 1 else "Each activation"
    caption = f"{owner}'s {{}} minus {reference}'s"
    summary = Summary(
        describe_verdict_counts(selected_gaps, subject, reference, metric),
        build_gap_table(gaps, keys, caption, metric),
    )
    selected_drops = drop_gaps[drop_gaps["activation"] == subject]
    sentences = describe_drops(selected_gaps, selected_drops, metric)
    return add_drops(summary, sentences, drop_gaps, gaps, keys, caption, metric)


def summarize_scores(
    scores: pd.DataFrame, keys: Sequence[str], is_any_above_chance: bool, metric: ReportMetric
) -> Summary:
    """Summarize a report that has no gap to show, by tabulating mean scores.

    Args:
        scores: Rows of `estimate_mean`, by `measure`.
        keys: The columns that identify a row of the summary table.
        is_any_above_chance: Whether any network is above chance level.
        metric: The metric of `scores`.
    """
    if scores["mean"].isna().all():
        finding = DIVERGED_FINDING
    elif is_any_above_chance:
        finding = "No two sets of networks can be compared, so the table gives their scores alone."
    else:
        finding = CHANCE_LEVEL_FINDING
    cells = [format_number(mean, metric.summary_digits) for mean in scores["mean"]]
    caption = f"Mean {metric.format_axis_label()}."
    return Summary(finding, SummaryTable(caption, build_measure_table(scores, keys, cells)))


def add_metric_notes(
    summary: Summary,
    metric: ReportMetric,
    unscored_distortions: Sequence[str],
    seed_means: pd.DataFrame,
) -> Summary:
    """State a metric other than accuracy, the distortions that lack it, and infinite values."""
    if metric != ACCURACY:
        better_direction = "higher" if metric.higher_is_better else "lower"
        summary = summary.append_sentence(
            f"The metric is {metric.label}, and {better_direction} is better."
        )
    if unscored_distortions:
        labels = format_list([get_distortion_label(name) for name in unscored_distortions])
        summary = summary.append_sentence(
            f"The report leaves out what has no {metric.label}: {labels}."
        )
    if np.isinf(seed_means["value"]).any():
        summary = summary.append_sentence(
            "Some scores are infinite, and leave their comparisons undecided."
        )
    return summary


def add_drops(
    summary: Summary,
    sentences: str,
    drop_gaps: pd.DataFrame,
    tests: pd.DataFrame,
    keys: Sequence[str],
    caption: str,
    metric: ReportMetric,
) -> Summary:
    """Append `sentences` and the table of `drop_gaps` to `summary`, unless there is no drop.

    The other arguments are those of `build_gap_table`.
    """
    if drop_gaps.empty:
        return summary
    caption = _format_caption(caption, "drop from clean", metric)
    table = build_measure_table(drop_gaps, keys, _format_gap_cells(drop_gaps, metric), tests)
    drop_table = SummaryTable(f"{caption} {DROP_LEGEND}", table)
    return summary.append_sentence(sentences).append_table("drops", drop_table)


def select_most_decided(tests: pd.DataFrame, column: str) -> pd.DataFrame:
    """Group `tests` by `column`, and return the group with the most decided tests under stress.

    The sum of absolute gaps breaks ties.
    """
    magnitudes = _select_stressed_tests(tests).set_index(column)[["sign", "mean"]].abs()
    totals = magnitudes.groupby(column, sort=False).sum()
    ranking = totals.sort_values(["sign", "mean"], ascending=False)
    return tests[tests[column] == ranking.index[0]]


def describe_verdict_counts(
    tests: pd.DataFrame, subject: str, reference: str, metric: ReportMetric, verb: str = "is"
) -> str:
    """State how many `tests` of `subject` minus `reference` are decided in each direction.

    `verb` is "are" for a plural `subject`.
    """
    tests = _select_stressed_tests(tests)
    if (tests["seeds"] + tests["diverged"] == 1).all():
        return f"One seed allows no test, so every comparison with {reference} is undecided."
    condition, comparatives = _get_verdict_words(tests, metric)
    signs = metric.direction * tests["sign"]
    if not signs.any():
        return (
            f"{subject} {verb} compared with {reference} {condition}, "
            "and every comparison is undecided."
        )
    (majority, majority_count), (minority, minority_count) = _count_signs(signs, comparatives)
    sentence = (
        f"{subject} {verb} {majority} than {reference} "
        f"in {majority_count} of {len(tests)} comparisons {condition}, "
        f"and {minority} in {minority_count or 'none'}."
    )
    return sentence if signs.all() else f"{sentence} The rest are undecided."


def build_verdict_table(tests: pd.DataFrame, reference: str, metric: ReportMetric) -> SummaryTable:
    """Count the verdicts of `describe_verdict_counts` for each `result` in `tests`."""
    tests = _select_stressed_tests(tests)
    condition, (better, worse) = _get_verdict_words(tests, metric)
    signs = metric.direction * tests["sign"]
    flags = pd.DataFrame({better: signs > 0, worse: signs < 0, "undecided": signs == 0})
    table = flags.groupby(tests["result"], sort=False).sum().astype(str).reset_index()
    caption = f"The number of comparisons with {reference} {condition}, by verdict."
    return SummaryTable(caption, table.rename(columns=str.capitalize))


def add_seed_advice(summary: Summary, tests: pd.DataFrame) -> Summary:
    """Recommend more seeds if a test is undecided with fewer than `RECOMMENDED_SEED_COUNT`."""
    tests = _select_stressed_tests(tests)
    is_testable = tests["p"].notna() & (tests["diverged"] == 0)
    seed_count = tests.loc[is_testable & (tests["sign"] == 0), "seeds"].max()
    if not seed_count < RECOMMENDED_SEED_COUNT:  # NaN if no such test is undecided
        return summary
    return summary.append_sentence(
        f"With {seed_count} seeds the tests are weak, so more seeds would help."
    )


def describe_drops(
    tests: pd.DataFrame, drop_gaps: pd.DataFrame, metric: ReportMetric, pronoun: str = "its"
) -> str:
    """State the notable clean gaps in a subject's `tests`, and the verdicts of its `drop_gaps`.

    `pronoun` is "their" for a plural subject.
    """
    if drop_gaps.empty:
        return "Where clean scores differ, the second table compares the drops from clean."
    clean_tests = select_notable_clean_tests(tests, metric)
    clean_signs = set(np.sign(clean_tests["mean"]))
    directions = [word for sign, word in ((1, "higher"), (-1, "lower")) if sign in clean_signs]
    size = format_range(clean_tests["mean"].abs(), metric.summary_digits)
    clean_count = (tests["measure"] == CLEAN_MEASURE).sum()
    scope = "" if clean_count == 1 else f", in {len(clean_tests)} of {clean_count} comparisons"
    clean_sentence = (
        f"On clean data, {pronoun} {metric.label} is {' or '.join(directions)} "
        f"by {f'{size} {metric.difference_unit}'.strip()}{scope}."
    )
    if undecided_count := (clean_tests["sign"] == 0).sum():
        verb = "is" if undecided_count == 1 else "are"
        subject = f"Of those gaps, {undecided_count}"
        if undecided_count == len(clean_tests):
            subject = "That gap" if undecided_count == 1 else "Those gaps"
        clean_sentence += f" {subject} {verb} undecided, but may carry over under stress."
    restriction = "" if len(clean_tests) == clean_count else "in those, "
    if not drop_gaps["sign"].any():
        sentence = f"{restriction}whether {pronoun} drop from clean differs is undecided."
        return f"{clean_sentence} {sentence.capitalize()}"
    (majority, majority_count), (minority, minority_count) = _count_signs(
        -drop_gaps["sign"], ("smaller", "larger")
    )
    return (
        f"{clean_sentence} {(restriction + pronoun).capitalize()} drop from clean is {majority} "
        f"in {majority_count} of {len(drop_gaps)} comparisons, "
        f"and {minority} in {minority_count or 'none'}."
    )


def build_gap_table(
    tests: pd.DataFrame, keys: Sequence[str], caption: str, metric: ReportMetric
) -> SummaryTable:
    """Tabulate `tests` with `build_measure_table`.

    Args:
        tests: The tests, with labels in their `activation` column.
        keys: The columns that identify a row of the table.
        caption: What was subtracted, with `{}` for the quantity, as in `Tanh's {} minus GELU's`.
        metric: The metric of `tests`.
    """
    cells = _format_gap_cells(tests, metric).mask(find_withheld_tests(tests), NO_VERDICT_TEXT)
    if metric == ACCURACY:
        higher, lower = "more accurate", "less accurate"
    else:
        qualities = ("better", "worse")[:: metric.direction]
        higher, lower = f"higher ({qualities[0]})", f"lower ({qualities[1]})"
    legend = f"▲ is {higher}, ▼ is {lower} and ? is undecided."
    caption = _format_caption(caption, metric.label, metric)
    return SummaryTable(f"{caption} {legend}", build_measure_table(tests, keys, cells))


def find_withheld_tests(tests: pd.DataFrame) -> pd.Series:
    """Flag the rows with no verdict: the tests under stress of a pair whose matching failed."""
    return (tests["measure"] != CLEAN_MEASURE) & tests.get(MATCHING_FAILED_COLUMN, False)


def _get_verdict_words(tests: pd.DataFrame, metric: ReportMetric) -> tuple[str, tuple[str, str]]:
    """Return the condition of `tests`, and the comparatives for a better and a worse score."""
    if (tests["measure"] != CLEAN_MEASURE).any():
        return "under stress", ("more robust", "less robust")
    comparatives = ("more accurate", "less accurate") if metric == ACCURACY else ("better", "worse")
    return "on clean data", comparatives


def _count_signs(signs: pd.Series, words: tuple[str, str]) -> list[tuple[str, int]]:
    """Pair `words` with the counts of positive and negative `signs`, the larger count first."""
    counts = [(words[0], (signs > 0).sum()), (words[1], (signs < 0).sum())]
    return sorted(counts, key=lambda item: -item[1])


def _format_caption(caption: str, quantity: str, metric: ReportMetric) -> str:
    unit = f", in {metric.difference_unit}" if metric.difference_unit else ""
    return f"{caption.replace('{}', quantity, 1)}{unit}."


def _format_gap_cells(tests: pd.DataFrame, metric: ReportMetric) -> pd.Series:
    cells = [
        f"{format_number(test.mean, metric.summary_digits, signed=True)} {SIGN_SYMBOLS[test.sign]}"
        for test in tests.itertuples()
    ]
    return pd.Series(cells, tests.index)


def _select_stressed_tests(tests: pd.DataFrame) -> pd.DataFrame:
    """Drop the tests on clean data, unless there are no others."""
    stressed_tests = tests[tests["measure"] != CLEAN_MEASURE]
    return stressed_tests if len(stressed_tests) else tests
