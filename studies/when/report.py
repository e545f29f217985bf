"""The report on the conditions under which Tanh and GELU differ, with its figures."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from actstress.reporting.figures.dots import plot_estimates
from actstress.reporting.figures.heatmap import pivot_estimates, plot_heatmaps
from actstress.reporting.figures.lines import plot_by_setting
from actstress.reporting.figures.style import FIXED_COLOR_ACTIVATIONS
from actstress.reporting.names import SITE_LABELS, get_activation_labels, label_activations
from actstress.reporting.tables import sort_by_first_appearance
from actstress.reporting.writer import Report
from actstress.statistics.estimates import compute_group_means, estimate_mean
from studies.evidence import KEY_COLUMNS, MASK_NAMES, Evidence, compute_gap, filter_rows
from studies.when.analysis import ARM_LABELS, WIDTH_ARMS, analyze_gaps
from studies.writing import format_tests, write_page

GAP_AXIS_LABEL = "Tanh − GELU (points)"
DISTORTION_LABELS = {"bitflip": "bit flips", "single_bit": "one bit", "quantize": "rounding"}


def write_when_report(evidence: Evidence, report_root: Path) -> Report:
    """Write the report to `report_root / "when"`."""
    gaps = analyze_gaps(evidence)
    tests_by_name = vars(gaps)
    activation_scores = _average_over_masks(evidence.compute_scores("roster"))
    choices = evidence.read_seed_choices("tuned", "no_norm_tuned", "matched")
    return write_page(
        report_root / "when",
        Path(__file__).with_name("page.md.jinja"),
        "When is Tanh more robust than GELU?",
        "It depends on the fault, on where the fault strikes, and on how the network was trained.",
        numbers=tests_by_name | {"choices": choices},
        tables={name: format_tests(tests, ARM_LABELS) for name, tests in tests_by_name.items()},
        figures=[
            ("fading", _plot_gap_by_epoch(compute_gap(evidence.compute_scores(*WIDTH_ARMS)))),
            ("map", _plot_gap_heatmaps(gaps.map)),
            ("roster", _plot_activation_ranking(activation_scores)),
        ],
        choices=choices,
        activation_means=activation_scores.groupby(["epochs", "activation"])["value"].mean(),
        **tests_by_name,
    )


def _average_over_masks(scores: pd.DataFrame) -> pd.DataFrame:
    """Return each network's mean robustness score over `MASK_NAMES`, at each site."""
    keys = ["arm", "epochs", "site", "activation", "seed"]
    return compute_group_means(filter_rows(scores, measure=MASK_NAMES), keys)


def _plot_gap_by_epoch(gaps: pd.DataFrame) -> Figure:
    """Plot the gap against the epoch count, with a line per arm and a panel per site and mask."""
    rows = estimate_mean(filter_rows(gaps, measure=MASK_NAMES).query("epochs > 1"), KEY_COLUMNS)
    arm_labels = rows["arm"].map(ARM_LABELS)
    # `plot_by_setting` draws one line per `activation`.
    lines = rows.assign(x=rows["epochs"], activation=arm_labels, row=rows["site"].map(SITE_LABELS))
    return plot_by_setting(
        lines, "epochs", GAP_AXIS_LABEL, (0, ""), color_order=FIXED_COLOR_ACTIVATIONS
    )


def _plot_gap_heatmaps(tests: pd.DataFrame) -> Figure:
    """Plot a heatmap per epoch count, with a row per site and width and a column per distortion."""
    tests = tests.query("measure != 'clean'").replace({"measure": DISTORTION_LABELS})
    tests = sort_by_first_appearance(tests, "site")
    tests["row"] = tests["site"].map(SITE_LABELS) + ", " + tests["arm"]
    row_labels = tests["row"].unique()
    column_labels = pd.Index(tests["measure"].unique())
    means = {}
    is_significant = {}
    for epoch_count, epoch_tests in tests.groupby("epochs"):
        title = f"after {epoch_count} epochs"
        means[title], is_significant[title] = pivot_estimates(
            epoch_tests, "measure", row_labels, column_labels
        )
    return plot_heatmaps(means, GAP_AXIS_LABEL, is_decided_by_title=is_significant, panel_width=4.2)


def _plot_activation_ranking(scores: pd.DataFrame) -> Figure:
    """Plot each activation's mean accuracy under masks, with a panel per epoch count."""
    scores = scores.assign(measure="after " + scores["epochs"].astype(str) + " epochs")
    estimates = estimate_mean(scores, ["measure", "activation"])
    estimates = estimates.sort_values(["measure", "mean"], ascending=[True, False])
    estimates["muted"] = ~estimates["activation"].isin(FIXED_COLOR_ACTIVATIONS)
    activation_labels = get_activation_labels(estimates["activation"].unique())
    xlabels = dict.fromkeys(estimates["measure"], "accuracy under masks (%)")
    figure = plot_estimates(label_activations(estimates, activation_labels), "activation", xlabels)
    for axes in figure.axes:
        axes.set_xlim(estimates["ci_low"].min() - 1, estimates["ci_high"].max() + 1)
    return figure
