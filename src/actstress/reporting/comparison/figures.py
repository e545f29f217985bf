"""Create the figures of a sweep's or a comparison's report."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from actstress.config.grid import EPOCHS_KEY
from actstress.reporting.comparison.gaps import GapAnalysis, get_site_keys
from actstress.reporting.comparison.setting_values import parse_numeric_values, sort_setting_values
from actstress.reporting.conditions import label_measures
from actstress.reporting.figures.curves import plot
from actstress.reporting.figures.dots import plot_estimates
from actstress.reporting.figures.heatmap import pivot_estimates, plot_heatmaps
from actstress.reporting.figures.lines import plot_by_setting
from actstress.reporting.figures.paths import plot_training_paths
from actstress.reporting.figures.style import GuideLine
from actstress.reporting.names import SITE_LABELS, get_setting_label, label_activations
from actstress.statistics.estimates import clip_intervals, estimate_mean
from actstress.statistics.metric import ReportMetric
from actstress.statistics.scores import CLEAN_MEASURE, drop_duplicate_clean_rows
from actstress.statistics.summary import CONDITION_COLUMNS

MAX_PANEL_ROWS = 6


def iter_comparison_figures(
    analysis: GapAnalysis, gaps: pd.DataFrame
) -> Iterator[tuple[str, Figure]]:
    """Yield (file stem, figure) for `gaps`, unless it is empty, and for the analysis's scores."""
    metric = analysis.metric
    if len(gaps):
        baseline_label = analysis.activation_labels[analysis.baseline]
        value_label = metric.format_difference_label(f"{metric.label} minus {baseline_label}'s")
        yield "gaps", _plot_against_settings(gaps, analysis, value_label, (0, ""))
    scores_figure = _plot_against_settings(
        analysis.scores, analysis, metric.format_axis_label(), analysis.baseline_guide
    )
    yield "scores", scores_figure


def iter_result_figures(
    analysis: GapAnalysis, differences: pd.DataFrame, names: Sequence[str]
) -> Iterator[tuple[str, Figure]]:
    """Yield the figures by level of `compare`: `changes` and, if lines are results, `levels`.

    Args:
        analysis: The analysis of all results, each with a `result` setting that names it.
        differences: The seed means of each other `result` minus those of the reference.
        names: The names of the results, with the reference first.
    """
    if differences.empty:
        return
    metric = analysis.metric
    keys = ["result", *CONDITION_COLUMNS]
    estimates = estimate_mean(differences, keys).replace({"site": SITE_LABELS})
    subject = names[1] if len(names) == 2 else "each result"
    plot_changes = partial(
        plot,
        ylabel=metric.format_difference_label(f"difference in {metric.label}"),
        guide=(0, ""),
        note=f"Lines: {subject} minus {names[0]}.",
    )
    if _has_one_activation_per_result(analysis):
        yield "changes", plot_changes(estimates, lines="result", names=names)
        scores = estimate_mean(analysis.seed_means, keys).replace({"site": SITE_LABELS})
        scores = clip_intervals(scores, metric.bounds).rename_axis(columns=metric.name)
        yield "levels", plot(scores, lines="result", names=names, ylabel=metric.format_axis_label())
        return
    panel_labels = estimates["result"]
    if estimates["site"].nunique() > 1:
        panel_labels = estimates["site"] + ", " + panel_labels
    estimates = label_activations(estimates.assign(panel=panel_labels), analysis.activation_labels)
    color_order = list(analysis.activation_labels.values())
    yield "changes", plot_changes(estimates, rows="panel", names=color_order)


def iter_path_figures(analysis: GapAnalysis, choices: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    """Yield the `paths` figure: robustness against the clean score, as training proceeds.

    `choices` is from `summarize_choices`. Nothing is yielded if there is no point to plot, or if
    the figure would have over `MAX_PANEL_ROWS` rows of panels.
    """
    setting_keys = analysis.setting_keys
    labels = analysis.activation_labels
    network_keys = [*setting_keys, "activation"]
    scores = label_measures(analysis.scores[np.isfinite(analysis.scores["mean"])], network_keys)
    scores = scores.merge(choices[[*network_keys, "epochs_trained"]])
    clean_scores = drop_duplicate_clean_rows(
        scores[scores["measure"] == CLEAN_MEASURE], setting_keys
    )
    clean_scores = clean_scores[network_keys].assign(x=clean_scores["mean"])
    points = scores[scores["measure"] != CLEAN_MEASURE].merge(clean_scores)
    if points.empty:
        return
    if EPOCHS_KEY in setting_keys:
        points = points.sort_values(EPOCHS_KEY, key=pd.to_numeric, kind="stable")
    row_keys = [key for key in setting_keys if key != EPOCHS_KEY]
    subject = choices["activation"].iloc[0]
    epoch_labels = points["epochs_trained"].round(1).map("{:g}".format)
    # Labels on every activation's points would cover the paths.
    has_label = (points["activation"] == subject) & (epoch_labels.nunique() > 1)
    points = points.assign(
        name=points["activation"].map(labels),
        y=points["mean"],
        margin=points["ci_high"] - points["mean"],
        step=epoch_labels.where(has_label, ""),
        row=_format_row_labels(points, [*row_keys, *get_site_keys(points, setting_keys)]),
        column=points["measure"],
    )
    if points["row"].nunique() <= MAX_PANEL_ROWS:
        figure = plot_training_paths(
            points,
            xlabel=analysis.metric.format_axis_label(f"clean {analysis.metric.label}"),
            ylabel=analysis.metric.format_robustness_label(),
            step_description=f"mean epochs of {labels.get(subject, subject)}",
            color_order=list(labels.values()),
        )
        yield "paths", figure


def _plot_against_settings(
    estimates: pd.DataFrame, analysis: GapAnalysis, value_label: str, guide: GuideLine | None
) -> Figure:
    """Plot `estimates` with the first plot type that suits the settings.

    Lines need a numeric setting that varies and, with several settings, at most `MAX_PANEL_ROWS`
    rows of panels. Heat maps need several settings, none of which is `result`. Dots suit the rest.
    """
    keys = analysis.setting_keys
    metric = analysis.metric
    estimates = label_measures(estimates, [*keys, "activation"])
    estimates = label_activations(estimates, analysis.activation_labels)
    color_order = list(analysis.activation_labels.values())
    varying_keys = [key for key in keys if estimates.dropna(subset="mean")[key].nunique() > 1]
    numeric_keys = [key for key in varying_keys if parse_numeric_values(estimates[key].unique())]
    x_key = max(numeric_keys or keys, key=lambda key: estimates[key].nunique())
    row_keys = [key for key in keys if key != x_key]
    site_keys = get_site_keys(estimates, keys)
    row_labels = _format_row_labels(estimates, [*row_keys, *site_keys])
    if numeric_keys and (not row_keys or row_labels.nunique() <= MAX_PANEL_ROWS):
        estimates = estimates.assign(x=pd.to_numeric(estimates[x_key]), row=row_labels)
        return plot_by_setting(
            estimates,
            get_setting_label(x_key),
            value_label,
            guide,
            color_order,
            max_y=metric.bounds[1],
        )
    if row_keys and "result" not in keys:
        estimates = estimates.assign(row=_format_row_labels(estimates, row_keys))
        return _plot_setting_heatmaps(estimates, x_key, site_keys, value_label, metric)
    color_column = "activation"
    if _has_one_activation_per_result(analysis):
        color_column = "result"
        color_order = list(analysis.seed_means["result"].unique())
    label_keys = list(dict.fromkeys([*keys, *site_keys, color_column]))
    row_labels = _format_row_labels(estimates, label_keys)
    xlabels = dict.fromkeys(estimates["measure"], value_label)
    return plot_estimates(
        estimates.assign(row=row_labels),
        "row",
        xlabels,
        color_column=color_column,
        guide=guide,
        color_order=color_order,
    )


def _plot_setting_heatmaps(
    estimates: pd.DataFrame,
    x_key: str,
    site_keys: list[str],
    value_label: str,
    metric: ReportMetric,
) -> Figure:
    """Plot `row` against `x_key`, with a panel per measure in a row per activation and site."""
    column_labels = pd.Index(
        sort_setting_values(estimates[x_key].unique()), name=get_setting_label(x_key)
    )
    means_by_title = {}
    decided_by_title = {}
    group_labels = _format_row_labels(estimates, ["activation", *site_keys])
    for group_label, group_rows in estimates.groupby(group_labels, sort=False):
        for measure in estimates["measure"].unique():
            title = f"{measure}, {group_label}"
            panel = group_rows[group_rows["measure"] == measure]
            means_by_title[title], decided_by_title[title] = pivot_estimates(
                panel, x_key, estimates["row"].unique(), column_labels
            )
    return plot_heatmaps(
        means_by_title,
        value_label,
        digits=metric.summary_digits,
        higher_is_better=metric.higher_is_better,
        panels_per_row=estimates["measure"].nunique(),
        is_decided_by_title=decided_by_title if "sign" in estimates else {},
    )


def _has_one_activation_per_result(analysis: GapAnalysis) -> bool:
    """Return whether the analysis is of `compare`'s results, and none has several activations."""
    means = analysis.seed_means
    return "result" in means and means.groupby("result")["activation"].nunique().max() == 1


def _format_row_labels(table: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Label each row of `table` by its values of `keys`, as in `learning rate 0.1, Tanh`."""

    def format_value(key: str, value: str) -> str:
        if key in ("result", "activation"):
            return value
        if key == "site":
            return SITE_LABELS.get(value, value)
        return f"{get_setting_label(key)} {value}"

    rows = table.to_dict("records")
    labels = [", ".join(format_value(key, row[key]) for key in keys) for row in rows]
    return pd.Series(labels, table.index)
