"""Assemble and write the report of `actstress sweep` or `actstress compare`."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from actstress.config.serialization import to_yaml
from actstress.reporting.comparison.figures import iter_comparison_figures
from actstress.reporting.comparison.gaps import (
    CHANGE_KEYS,
    PAIRED_TEST_KEYS,
    GapAnalysis,
    drop_failed_matches,
)
from actstress.reporting.comparison.headers import (
    ReportHeader,
    build_baseline_header,
    describe_failed_match,
    format_tests,
    has_failed_match,
    summarize_unpaired_scores,
)
from actstress.reporting.comparison.setting_values import parse_numeric_values
from actstress.reporting.conditions import build_measure_table, label_setting_headings
from actstress.reporting.figures.examples import iter_example_figures
from actstress.reporting.formatting import format_list
from actstress.reporting.names import get_setting_label, label_activations
from actstress.reporting.settings import describe_setup
from actstress.reporting.summary import add_metric_notes
from actstress.reporting.tables import format_estimate_cells, sort_by_first_appearance
from actstress.reporting.writer import Report, write_report
from actstress.statistics.scores import drop_duplicate_clean_rows
from actstress.support.example_images import ExampleImages

ESTIMATE_COLUMNS = ["mean", "ci_low", "ci_high"]


def write_comparison_report(
    output_directory: Path,
    analysis: GapAnalysis,
    shared_params: dict[str, Any],
    header: ReportHeader | None = None,
    failures: Mapping[str, str] | None = None,
    example_images: ExampleImages | None = None,
) -> Report:
    """Write the report on several results.

    Args:
        output_directory: The destination, normally a staging directory.
        analysis: The results' scores and tests.
        shared_params: The params that all results have in common, as nested dicts.
        header: Defaults to `build_baseline_header(analysis)`.
        failures: The error message of each run that failed, by run name. The returned report
            has a copy, as `failures`.
        example_images: Test images at each level of the corruptions.
    """
    header = header or build_baseline_header(analysis)
    row_keys = [*analysis.setting_keys, "site", "activation"]
    summary = header.summary or summarize_unpaired_scores(analysis, row_keys)
    summary = add_metric_notes(
        summary, analysis.metric, analysis.unscored_distortions, analysis.seed_means
    )
    if failures:
        summary = summary.append_sentence("Some runs failed, and have no result.")
    csv_tables = _build_csv_tables(analysis) | header.csv_tables
    plotted_gaps = drop_failed_matches(analysis.gaps[analysis.gaps["learned"]])
    tuned_keys = header.grid.tuned_keys if header.grid else ()
    report = write_report(
        output_directory,
        title=header.title,
        finding=summary.finding,
        summary_table=summary.table,
        extra_summary_tables=summary.extra_tables,
        template_path=Path(__file__).with_name("report.md.jinja"),
        csv_tables={name: _convert_numeric_settings(table) for name, table in csv_tables.items()},
        tables=_build_text_tables(analysis) | header.text_tables,
        figures=chain(
            header.figures.items(),
            iter_comparison_figures(analysis, plotted_gaps),
            iter_example_figures(example_images),
        ),
        csv_names=[name for name, table in csv_tables.items() if len(table) and name != "seeds"],
        has_example_images=bool(example_images),
        analysis=analysis,
        metric=analysis.metric,
        chance_level_table=_format_chance_level_networks(analysis),
        change_labels=_label_changes(analysis.gap_change_tests)["change"].unique(),
        has_levels_figure="levels" in header.figures,
        grid=header.grid,
        choices=header.csv_tables.get("choices"),
        seed_choices=header.csv_tables.get("seed_choices"),
        has_paths_figure="paths" in header.figures,
        has_gaps_figure=len(plotted_gaps) > 0,
        has_failed_match=has_failed_match(analysis),
        failed_match_reason=describe_failed_match(analysis.task_metric),
        tuned_labels=[get_setting_label(key) for key in tuned_keys],
        failures=failures or {},
        data_description=_describe_data(analysis),
        setup_note=header.setup_note,
        choices_note=header.choices_note,
        setup_description=describe_setup(shared_params, analysis.seed_means["distortion"].unique()),
        params_yaml=to_yaml(shared_params) if shared_params else "",
    )
    report.failures = dict(failures or {})
    return report


def _describe_data(analysis: GapAnalysis) -> str:
    """Name each data set and its number of scored examples."""
    phrases = {
        f"{info.test_examples:,} test {info.example_noun}s of {info.name}": None
        for info in analysis.data_infos
    }
    return f"The scores are on {format_list(list(phrases), 'or')}." if phrases else ""


def _build_csv_tables(analysis: GapAnalysis) -> dict[str, pd.DataFrame]:
    gaps = analysis.gaps.drop(columns="sign").assign(baseline=analysis.baseline)
    setting_columns = gaps.columns[: gaps.columns.get_loc("activation")]
    leading_columns = [*setting_columns, *PAIRED_TEST_KEYS, *ESTIMATE_COLUMNS]
    other_columns = [column for column in gaps if column not in leading_columns]
    return {
        "gaps": gaps[[*leading_columns, *other_columns]],
        "dependence": analysis.gap_change_tests.drop(columns="sign"),
        "scores": analysis.scores,
        "seeds": analysis.seed_table,
    }


def _convert_numeric_settings(table: pd.DataFrame) -> pd.DataFrame:
    """Convert each setting column from strings to numbers, if all its values are numeric."""
    numeric_keys = [
        key
        for key in table.select_dtypes(exclude="number")
        if "." in key and parse_numeric_values(table[key].unique())
    ]
    return table.assign(**{key: pd.to_numeric(table[key]) for key in numeric_keys})


def _build_text_tables(analysis: GapAnalysis) -> dict[str, pd.DataFrame]:
    setting_keys = analysis.setting_keys
    metric = analysis.metric
    apply_labels = partial(label_activations, labels=analysis.activation_labels)
    scores = apply_labels(drop_duplicate_clean_rows(analysis.scores, setting_keys))
    cells = format_estimate_cells(scores, metric.digits)
    tables = {"scores": build_measure_table(scores, [*setting_keys, "site", "activation"], cells)}
    gaps = sort_by_first_appearance(analysis.holm_family_gaps, "activation", "site")
    changes = drop_duplicate_clean_rows(analysis.gap_change_tests, CHANGE_KEYS)
    changes = _label_changes(sort_by_first_appearance(changes, "activation", "site"))
    for name, tests, keys in (("gaps", gaps, setting_keys), ("dependence", changes, ["change"])):
        if len(tests):
            tables[name] = format_tests(
                apply_labels(tests), ["activation", "site", *keys], metric, analysis.gaps
            )
    return tables


def _label_changes(tests: pd.DataFrame) -> pd.DataFrame:
    """Add a `change` column to tests of a setting's change, as in `epochs 3 → 12`."""
    labels = [
        f"{get_setting_label(setting)} {from_value} → {to_value}"
        for setting, from_value, to_value in tests[CHANGE_KEYS].to_numpy()
    ]
    return tests.assign(change=labels)


def _format_chance_level_networks(analysis: GapAnalysis) -> pd.DataFrame:
    table = label_activations(analysis.chance_level_networks, analysis.activation_labels)
    table = table.rename(columns={"activation": "Activation", "result": "Result"})
    return label_setting_headings(table, analysis.setting_keys)
