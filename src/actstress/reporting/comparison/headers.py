"""Build the title and summary of a sweep's or a comparison's report."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from actstress.config.grid import Grid
from actstress.reporting.comparison.choices import (
    describe_constant_columns,
    describe_tuned_values,
    drop_constant_columns,
    format_choices,
    summarize_choices,
)
from actstress.reporting.comparison.figures import iter_path_figures
from actstress.reporting.comparison.gaps import GapAnalysis, drop_failed_matches
from actstress.reporting.conditions import build_measure_table
from actstress.reporting.formatting import format_list
from actstress.reporting.names import get_activation_labels, get_setting_label, label_activations
from actstress.reporting.summary import (
    NO_VERDICT_TEXT,
    Summary,
    add_drops,
    add_seed_advice,
    build_gap_table,
    build_verdict_table,
    describe_drops,
    describe_verdict_counts,
    find_withheld_tests,
    summarize_baseline_gaps,
    summarize_scores,
)
from actstress.reporting.tables import (
    format_estimate_cells,
    format_test_cells,
    sort_by_first_appearance,
)
from actstress.reporting.writer import SummaryTable
from actstress.statistics.drops import CLEAN_GAP_MARGINS, compute_drop_gaps
from actstress.statistics.estimates import clip_intervals, estimate_mean
from actstress.statistics.metric import ACCURACY, ECE, ReportMetric
from actstress.statistics.scores import drop_duplicate_clean_rows

UNPAIRED_REASON = "share no activation, site, level and seed"


class ReportHeader(NamedTuple):
    """Title, summary, and additional tables and figures for a sweep or comparison report.

    Attributes:
        title: The page's heading.
        summary: The finding and its table, or None if nothing can be compared.
        csv_tables: Unrounded tables, by file stem.
        text_tables: Tables of formatted text, by file stem.
        figures: Figures, by file stem.
        grid: The sweep's grid if activations were tuned or matched, else None.
        setup_note: Plain text on what was run, which follows the summary.
        choices_note: Plain text on what the table of choices omits.
    """

    title: str
    summary: Summary | None
    csv_tables: dict[str, pd.DataFrame]
    text_tables: dict[str, pd.DataFrame]
    figures: dict[str, Figure]
    grid: Grid | None = None
    setup_note: str = ""
    choices_note: str = ""


def build_baseline_header(analysis: GapAnalysis) -> ReportHeader:
    """Build the header of a plain sweep, which compares each activation with the baseline."""
    labels = analysis.activation_labels
    gaps = sort_by_first_appearance(analysis.holm_family_gaps, "activation", "site")
    summary = None
    if gaps["mean"].notna().any():
        keys = ["activation", "site", *analysis.setting_keys]
        summary = _build_summary(
            gaps,
            analysis,
            lambda tests: summarize_baseline_gaps(
                tests, analysis.drop_gaps, keys, labels, analysis.baseline, analysis.metric
            ),
        )
    setting_labels = [get_setting_label(key) for key in analysis.setting_keys]
    title = f"Activations against {labels[analysis.baseline]}, by {format_list(setting_labels)}"
    return ReportHeader(title, summary, _build_drops_csv(analysis.drop_gaps), {}, {})


def build_tuning_header(
    analysis: GapAnalysis, seed_choices: pd.DataFrame, grid: Grid
) -> ReportHeader:
    """Build the header of a tuned or matched sweep, which compares one activation with the rest.

    Args:
        analysis: The sweep's analysis, with the first activation as its `subject`.
        seed_choices: Each seed's tuned values and matched epochs, from `run_tuned_sweep`.
        grid: The sweep's grid.
    """
    metric = analysis.metric
    choices = summarize_choices(seed_choices, grid, analysis.task_metric)
    subject_label = get_activation_labels(choices["activation"])[choices["activation"].iloc[0]]
    subject_tests = drop_duplicate_clean_rows(analysis.subject_gaps, analysis.setting_keys)
    subject_tests = sort_by_first_appearance(subject_tests, "activation", "site")
    shown_tests = drop_duplicate_clean_rows(subject_tests, analysis.clean_score_setting_keys)
    shown_tests = label_activations(shown_tests, analysis.activation_labels)
    shown_tests = shown_tests.assign(against=shown_tests["activation"])
    keys = ["against", "site", *analysis.setting_keys]

    def summarize_tests(tests: pd.DataFrame) -> Summary:
        other_labels = tests["against"].unique()
        reference_label = other_labels[0] if len(other_labels) == 1 else "the others"
        other_label = reference_label if len(other_labels) == 1 else "the other"
        caption = f"{subject_label}'s {{}} minus {other_label}'s"
        summary = Summary(
            describe_verdict_counts(tests, subject_label, reference_label, metric),
            build_gap_table(tests, keys, caption, metric),
        )
        drops = label_activations(analysis.subject_drop_gaps, analysis.activation_labels)
        drops = drops.assign(against=drops["activation"])
        sentences = describe_drops(drop_failed_matches(tests), drops, metric)
        return add_drops(summary, sentences, drops, tests, keys, caption, metric)

    summary = None
    choices_table = format_choices(choices, seed_choices, grid, analysis.task_metric)
    text_tables = {"choices": drop_constant_columns(choices_table)}
    if subject_tests["mean"].notna().any():
        summary = _build_summary(shown_tests, analysis, summarize_tests)
        text_tables["against"] = format_tests(shown_tests, keys, metric)
    elif baseline_summary := build_baseline_header(analysis).summary:
        prefix = f"{subject_label} has no result that can be compared."
        summary = replace(baseline_summary, finding=f"{prefix} {baseline_summary.finding}")
    if summary and seed_choices["epochs_trained"].isna().any():
        summary = summary.append_sentence("Seeds that could not be matched are left out.")

    methods = ["each one tuned"] if grid.tuned_keys else []
    if grid.is_matched:
        # Not "at equal accuracy": an undecided clean gap on the test set need not be small.
        method = f"matched on held-out {analysis.task_metric.label}"
        methods.append("with a failed match" if has_failed_match(analysis) else method)
    title = f"{subject_label} against other activations, {', '.join(methods)}"
    csv_tables = {
        "against": subject_tests.drop(columns="sign"),
        "choices": choices,
        "seed_choices": seed_choices,
        **_build_drops_csv(analysis.subject_drop_gaps),
    }
    figures = dict(iter_path_figures(analysis, choices))
    notes = describe_tuned_values(grid), describe_constant_columns(choices_table)
    return ReportHeader(title, summary, csv_tables, text_tables, figures, grid, *notes)


def build_results_header(
    analysis: GapAnalysis,
    reference_name: str,
    seed_differences: pd.DataFrame,
    tests: pd.DataFrame,
    params_table: pd.DataFrame,
    figures: dict[str, Figure],
) -> ReportHeader:
    """Build the header for `compare`, which compares each result with a reference result.

    Args:
        analysis: The analysis of all results, each with a `result` setting that names it.
        reference_name: The name of the reference result.
        seed_differences: Each other `result`'s measures minus the reference's, by seed.
        tests: The paired tests of `seed_differences`.
        params_table: The params that differ between the results, as text.
        figures: Figures by file stem. They are dropped if no test has a mean.
    """
    metric = analysis.metric
    changes = drop_duplicate_clean_rows(tests, ["result"])
    title = f"Comparison with “{reference_name}”"
    text_tables = {"results": params_table}
    keys = ["result", "site", "activation"]
    if changes["mean"].isna().all():
        summary = summarize_unpaired_scores(analysis, keys)
        if changes.empty:
            finding = f"The results {UNPAIRED_REASON}, so no scores can be paired."
            summary = replace(summary, finding=finding)
        return ReportHeader(title, summary, csv_tables={}, text_tables=text_tables, figures={})
    drops = compute_drop_gaps(seed_differences, changes, ["result", "activation"], metric)
    csv_tables = {"changes": tests.drop(columns="sign"), **_build_drops_csv(drops)}
    changes = label_activations(changes, analysis.activation_labels)
    drops = label_activations(drops, analysis.activation_labels)
    summary = _summarize_changes(changes, drops, keys, f"“{reference_name}”", metric)
    if analysis.seed_means["value"].isna().any():
        summary = summary.append_sentence(
            "Some seeds diverged, and leave their comparisons undecided."
        )
    if changes["result"].nunique() < analysis.seed_means["result"].nunique() - 1:
        summary = summary.append_sentence(
            f"Some results are left out, as they {UNPAIRED_REASON} with the first."
        )
    if clean_table := _build_calibration_table(analysis):
        summary = summary.append_table("clean", clean_table)
    text_tables["changes"] = format_tests(changes, keys, metric)
    return ReportHeader(title, summary, csv_tables, text_tables, figures)


def summarize_unpaired_scores(analysis: GapAnalysis, keys: list[str]) -> Summary:
    """Summarize the scores alone, with a row for each value of `keys`.

    `keys` must include `site`. The keys before it identify a result.
    """
    scores = drop_duplicate_clean_rows(analysis.scores, keys[: keys.index("site")])
    labeled_scores = label_activations(scores, analysis.activation_labels)
    return summarize_scores(labeled_scores, keys, analysis.is_any_above_chance, analysis.metric)


def has_failed_match(analysis: GapAnalysis) -> bool:
    return any(
        len(drop_failed_matches(tests)) < len(tests)
        for tests in (analysis.gaps, analysis.subject_gaps)
    )


def describe_failed_match(task_metric: ReportMetric) -> str:
    if task_metric == ACCURACY:
        return "clean test accuracies still differ by over a point"
    return f"clean test losses still differ by over {CLEAN_GAP_MARGINS[task_metric.name]} nats"


def format_tests(
    tests: pd.DataFrame,
    keys: list[str],
    metric: ReportMetric,
    all_tests: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Tabulate `tests` with their intervals, and label those that have no verdict.

    `keys` and `all_tests` are the `keys` and `all_rows` of `build_measure_table`.
    """
    cells = pd.Series(format_test_cells(tests, metric.digits), tests.index)
    cells = cells.mask(find_withheld_tests(tests), cells + f" ({NO_VERDICT_TEXT})")
    return build_measure_table(tests, keys, cells, all_tests)


def _summarize_changes(
    changes: pd.DataFrame,
    drops: pd.DataFrame,
    keys: list[str],
    reference: str,
    metric: ReportMetric,
) -> Summary:
    """Describe the `changes` of all results together. Several results get a table of verdicts."""
    names = [f"“{name}”" for name in changes["result"].unique()]
    if len(names) == 1:
        subject, verb, pronoun, owner = f"The result {names[0]}", "is", "its", names[0]
    else:
        subject, verb, pronoun = f"The results {format_list(names)}", "are", "their"
        owner = "each result"
    caption = f"The {{}} of {owner} minus that of {reference}"
    finding = describe_verdict_counts(changes, subject, reference, metric, verb)
    summary = Summary(finding, build_gap_table(changes, keys, caption, metric))
    if len(names) > 1 and changes["sign"].any():
        summary = summary.append_table("verdicts", build_verdict_table(changes, reference, metric))
    sentences = describe_drops(changes, drops, metric, pronoun)
    summary = add_drops(summary, sentences, drops, changes, keys, caption, metric)
    return add_seed_advice(summary, changes)


def _build_drops_csv(drop_gaps: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {"drops": drop_gaps.drop(columns="sign")} if len(drop_gaps) else {}


def _build_calibration_table(analysis: GapAnalysis) -> SummaryTable | None:
    """Tabulate each result's clean accuracy and ECE, or return None if no result has both."""
    keys = ["result", "activation"]
    rows = analysis.seed_table.query("level == 0").drop_duplicates([*keys, "seed"])
    if ACCURACY.name not in rows or ECE.name not in rows or rows[ECE.name].isna().all():
        return None
    estimates = pd.concat(
        estimate_mean(rows, keys, metric.name).assign(measure=metric.format_axis_label(), site="")
        for metric in (ACCURACY, ECE)
    )
    estimates = clip_intervals(estimates[estimates["seeds"] > 0])
    estimates = label_activations(estimates, analysis.activation_labels)
    table = build_measure_table(estimates, keys, format_estimate_cells(estimates, ACCURACY.digits))
    caption = "Scores on clean data, with 95% intervals. A lower calibration error (ECE) is better."
    return SummaryTable(caption, table)


def _build_summary(
    tests: pd.DataFrame, analysis: GapAnalysis, summarize_tests: Callable[[pd.DataFrame], Summary]
) -> Summary:
    """Tabulate all `tests`, but exclude the pairs whose matching failed from the finding."""

    def summarize(selected_tests: pd.DataFrame) -> Summary:
        return add_seed_advice(summarize_tests(selected_tests), selected_tests)

    summary = summarize(tests)
    matched_tests = drop_failed_matches(tests)
    if len(matched_tests) == len(tests):
        return summary
    reason = describe_failed_match(analysis.task_metric)
    if matched_tests.empty:
        finding = f"Matching failed: {reason}, so there is no verdict on robustness."
        return replace(summary, finding=finding)
    pair_keys = [*analysis.setting_keys, "activation"]
    pair_count = tests.groupby(pair_keys).ngroups
    failed_count = pair_count - matched_tests.groupby(pair_keys).ngroups
    return replace(summary, finding=summarize(matched_tests).finding).append_sentence(
        f"Matching failed for {failed_count} of {pair_count} pairs: their {reason}."
    )
