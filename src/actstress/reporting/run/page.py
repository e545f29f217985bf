"""Assemble a run's report from its statistics, and write it."""

from itertools import chain
from pathlib import Path

import pandas as pd

from actstress.config.effective_params import dump_effective_params, dump_reported_params
from actstress.config.params import Params
from actstress.config.serialization import to_yaml
from actstress.distortions.distortion import INPUT_SITE
from actstress.evaluation.params import WEIGHTS_SITE
from actstress.replication.published import MIN_COMPARISON_SEED_COUNT
from actstress.replication.settings import list_changed_levels, list_changed_settings
from actstress.reporting.conditions import build_measure_table
from actstress.reporting.figures.examples import iter_example_figures
from actstress.reporting.formatting import (
    MISSING_TEXT,
    format_estimate,
    format_interval,
    format_level,
    format_list,
    format_number,
    format_p_value,
)
from actstress.reporting.names import (
    SITE_LABELS,
    capitalize_label,
    get_distortion_label,
    label_activations,
)
from actstress.reporting.run.article_tables import build_claims_table, build_published_table
from actstress.reporting.run.figures import iter_run_figures, sample_example_masks
from actstress.reporting.run.results import RunResults
from actstress.reporting.settings import describe_setup
from actstress.reporting.summary import (
    Summary,
    add_metric_notes,
    summarize_baseline_gaps,
    summarize_scores,
)
from actstress.reporting.tables import (
    format_estimate_cells,
    format_test_cells,
    sort_by_first_appearance,
)
from actstress.reporting.writer import Report, write_report
from actstress.statistics.chance_level import compute_sampling_error, get_majority_baseline
from actstress.statistics.metric import ACCURACY
from actstress.statistics.scores import drop_duplicate_clean_rows
from actstress.statistics.summary import CONDITION_COLUMNS
from actstress.support.example_images import ExampleImages
from actstress.support.files import update_output_directory, write_json, write_text
from actstress.support.paths import REPORT_DIRECTORY
from actstress.support.schema import is_dotted_path


def write_run_report(
    params: Params, root: Path, example_images: ExampleImages | None = None
) -> Report:
    """Write `root/reports/` from the scores and checkpoints in `root/data/`.

    The report is built in a staging directory, so a failure leaves the previous one intact.
    """
    results = RunResults(params, root)
    summary = add_metric_notes(
        _build_summary(results), results.metric, results.unscored_distortions, results.seed_means
    )
    reported_params = dump_reported_params(params)
    changed_settings = list_changed_settings(params, results.primary_site)
    max_accuracy = results.seed_table.groupby(CONDITION_COLUMNS)[ACCURACY.name].mean().max()
    with update_output_directory(root / REPORT_DIRECTORY, is_tracked=True) as staging_directory:
        report = write_report(
            staging_directory,
            title="Activation functions under stress",
            finding=summary.finding,
            summary_table=summary.table,
            extra_summary_tables=summary.extra_tables,
            template_path=Path(__file__).with_name("report.md.jinja"),
            csv_tables=_build_csv_tables(results),
            tables=_build_text_tables(results),
            level_tables=_split_levels_table(results),
            figures=chain(iter_run_figures(results), iter_example_figures(example_images)),
            has_example_images=bool(example_images),
            **vars(results),
            has_gaps=len(results.select_ranked(results.measure_gaps)) > 0,
            params_yaml=to_yaml(reported_params),
            has_studies=(root / "studies/params.yaml").exists(),
            sites_description=_describe_distorted_sites(results),
            setup_description=describe_setup(
                reported_params, results.seed_means["distortion"].unique()
            ),
            norm="none" if is_dotted_path(params.model.kind) else params.model.norm,
            draw_noun=results.draw_noun,
            example_masks=sample_example_masks(results),
            majority_baseline=get_majority_baseline(results.data_info),
            min_seed_count=MIN_COMPARISON_SEED_COUNT,
            changed_settings=changed_settings + list_changed_levels(params),
            sampling_error=compute_sampling_error(max_accuracy, results.data_info),
        )
        write_text(staging_directory / "params.yaml", to_yaml(dump_effective_params(params)))
        write_text(staging_directory / "data.json", results.data_info.model_dump_json(indent=1))
        write_json(staging_directory / "metrics.json", results.metrics)
    return report


def _build_summary(results: RunResults) -> Summary:
    """Summarize the gaps to the baseline or, if there are none, the scores."""
    keys = ["activation", "site"]
    labels = results.activation_labels
    gaps = drop_duplicate_clean_rows(results.select_ranked(results.measure_gaps))
    gaps = results.label_schemes(gaps)
    if gaps["mean"].isna().all():
        scores = drop_duplicate_clean_rows(results.label_schemes(results.measure_estimates))
        is_at_chance_level = scores["activation"].isin(results.chance_level_accuracies)
        has_learned = ~is_at_chance_level & scores["mean"].notna()
        return summarize_scores(
            label_activations(scores, labels), keys, has_learned.any(), results.metric
        )
    drop_gaps = results.label_schemes(results.drop_gaps)
    return summarize_baseline_gaps(
        gaps, drop_gaps, keys, labels, results.params.baseline, results.metric
    )


def _describe_distorted_sites(results: RunResults) -> str:
    """Return a Markdown phrase such as `distortions before the norm or on the weights`."""
    sites = list(results.seed_means["site"].unique())
    unlayered_sites = [site for site in (WEIGHTS_SITE, INPUT_SITE) if site in sites]
    layer_suffix = ""
    if results.layer_count > 1 and results.params.evaluate.layer == "all":
        layer_suffix = f" in all {results.layer_count} hidden layers at once"
    elif results.layer_count > 1:
        layer_index = results.params.evaluate.get_layer_index(results.layer_count)
        layer_suffix = f" in hidden layer {layer_index + 1} of {results.layer_count}"
    phrases = [
        SITE_LABELS.get(site, f"at `{site}`") + layer_suffix
        for site in sites
        if site not in unlayered_sites
    ]
    phrases += [SITE_LABELS[site] for site in unlayered_sites]
    return f"distortions {format_list(phrases, 'or')}"


def _build_csv_tables(results: RunResults) -> dict[str, pd.DataFrame]:
    def build_gaps_csv(gaps: pd.DataFrame) -> pd.DataFrame:
        gaps = gaps.drop(columns="sign")
        gaps.insert(gaps.columns.get_loc("p"), "baseline", results.params.baseline)
        return gaps

    tables = {
        "summary": results.level_estimates,
        "seeds": results.seed_table,
        "tables/differences": build_gaps_csv(results.level_gaps),
        "tables/robustness": results.measure_estimates,
        "tables/robustness_differences": build_gaps_csv(results.measure_gaps),
        "tables/claims": results.claims,
    }
    if len(results.drop_gaps):
        tables["tables/drops"] = build_gaps_csv(results.drop_gaps)
    if len(results.published):
        tables["tables/published"] = results.published
    return tables


def _build_text_tables(results: RunResults) -> dict[str, pd.DataFrame]:
    tables = {
        "levels": _drop_uninformative_columns(_build_levels_table(results)),
        "robustness": _build_robustness_table(results),
    }
    if len(results.claims):
        tables["claims"] = build_claims_table(results.claims)
    if len(results.published):
        tables["published"] = build_published_table(results.published)
    return tables


def _build_levels_table(results: RunResults) -> pd.DataFrame:
    """Format each activation's score and gap, by distortion, site and level."""
    labels = results.activation_labels
    digits = results.metric.digits
    percentile = 10 if results.metric.higher_is_better else 90
    gaps_by_condition = {
        tuple(gap[key] for key in CONDITION_COLUMNS): gap
        for gap in results.select_ranked(results.level_gaps).to_dict("records")
    }
    rows = []
    level_keys = ["distortion", "site", "level"]
    for _, estimates in results.level_estimates.groupby(level_keys, sort=False):
        for estimate in estimates.to_dict("records"):
            gap = gaps_by_condition.get(tuple(estimate[key] for key in CONDITION_COLUMNS))
            sample_size_text = f"{estimate['seeds']} × {estimate['masks']}"
            if estimate["diverged"]:
                sample_size_text += f" ({estimate['diverged']} diverged)"
            gap_text = "" if gap is None else format_estimate(gap, digits, signed=True)
            name = results.scheme_labels.get(estimate["distortion"], estimate["distortion"])
            rows.append(
                {
                    "Distortion": capitalize_label(get_distortion_label(name)),
                    "Site": SITE_LABELS.get(estimate["site"], estimate["site"]),
                    "Level": format_level(estimate["level"]),
                    "Activation": labels[estimate["activation"]],
                    "Mean": format_number(estimate["mean"], digits),
                    "SD": format_number(estimate["sd"], digits),
                    "95% interval": format_interval(
                        estimate["ci_low"], estimate["ci_high"], digits
                    ),
                    f"{percentile}th percentile": format_number(estimate[f"p{percentile}"], digits),
                    f"Seeds × {results.draw_noun}s": sample_size_text,
                    f"Minus {labels[results.params.baseline]}": gap_text,
                    "Holm p": "" if gap is None else format_p_value(gap["p_holm"]),
                }
            )
    return pd.DataFrame(rows)


def _split_levels_table(results: RunResults) -> dict[str, pd.DataFrame]:
    """Split the table of levels by distortion, for the page's subsections."""
    tables = _build_levels_table(results).groupby("Distortion", sort=False)
    return {name: _drop_uninformative_columns(table) for name, table in tables}


def _build_robustness_table(results: RunResults) -> pd.DataFrame:
    """Format each site's measures, followed by their gaps to the baseline."""
    labels = results.activation_labels
    digits = results.metric.digits
    estimates = label_activations(results.measure_estimates, labels)
    gaps = label_activations(results.select_ranked(results.measure_gaps), labels)
    gaps["activation"] = gaps["activation"].astype(str) + f" − {labels[results.params.baseline]}"
    cells = [*format_estimate_cells(estimates, digits), *format_test_cells(gaps, digits)]
    rows = sort_by_first_appearance(pd.concat([estimates, gaps]).assign(cell=cells), "site")
    return build_measure_table(results.label_schemes(rows), ["site", "activation"], rows["cell"])


def _drop_uninformative_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns with no number, and the constant ones that describe a condition."""
    constant_columns = [
        column
        for column in table
        if column.startswith(("Distortion", "Site", "Activation", "Seeds"))
        and table[column].nunique() == 1
        and not table[column].str.contains("diverged").any()
    ]
    return table.loc[:, (~table.isin(["", MISSING_TEXT])).any()].drop(columns=constant_columns)
