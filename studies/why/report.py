"""The report on the explanations of the gap and on claims 6 to 9, with its figures."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from actstress.reporting.figures.dots import plot_estimates
from actstress.reporting.figures.style import FIXED_COLOR_ACTIVATIONS
from actstress.reporting.formatting import format_number
from actstress.reporting.names import SITE_LABELS
from actstress.reporting.writer import Report
from studies.evidence import Evidence
from studies.figures import plot_agreement
from studies.why.analysis import analyze_causes, compute_mean_gaps, compute_verdicts
from studies.writing import format_tests, write_page

ARM_LABELS = {
    "rewritten": "10 units",
    "rewritten_wide": "128 units",
    **{f"units_{width}": f"{width} units" for width in (10, 32, 128)},
    "first_layer": "hybrid − Tanh",
}


def write_why_report(evidence: Evidence, report_root: Path) -> Report:
    """Write the report to `report_root / "why"`."""
    causes = analyze_causes(evidence)
    results_by_name = vars(causes)
    test_tables = {
        name: format_tests(results, ARM_LABELS, digits=2)
        for name, results in results_by_name.items()
        if "sign" in results  # only tables of tests have this column
    }
    return write_page(
        report_root / "why",
        Path(__file__).with_name("page.md.jinja"),
        "Why does the activation matter?",
        "No one cause explains the gap, and much of it depends on where a layer's zero lies.",
        numbers=results_by_name,
        tables=test_tables | {"estimate": _build_estimate_table(causes.estimate)},
        figures=[
            ("zero", _plot_rewrite_gaps(causes.rewrites)),
            ("estimate", _plot_estimate_agreement(causes.networks)),
        ],
        verdicts=compute_verdicts(causes),
        **results_by_name,
    )


def _build_estimate_table(fits: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Site": fits["site"].map(SITE_LABELS),
            "Mask": fits["mask"],
            "Correlation": fits["correlation"].map(format_number),
            "r² of the gap": fits["r_squared"].map(format_number),
            "Fading": fits["fading"].apply(format_number, digits=1),
            "Estimated fading": fits["estimated_fading"].apply(format_number, digits=1),
        }
    )


def _plot_rewrite_gaps(tests: pd.DataFrame) -> Figure:
    """Plot the gap for each width and rewrite, in the color of the more robust activation."""
    rows = tests.query("measure != 'clean'").sort_values("arm", kind="stable")
    rows = rows.assign(
        row=rows["arm"].map(ARM_LABELS) + ", " + rows["rewrite"],
        muted=rows["sign"] == 0,
        # An undecided gap is muted to gray, so "relu" is only a placeholder.
        color_key=rows["sign"].map({1: "tanh", -1: "gelu", 0: "relu"}),
    )
    xlabels = dict.fromkeys(rows["measure"], "Tanh − GELU (points)")
    figure = plot_estimates(
        rows,
        "row",
        xlabels,
        color_column="color_key",
        guide=(0, ""),
        color_order=FIXED_COLOR_ACTIVATIONS,
    )
    for axes in figure.axes:
        axes.set_xlim(rows["ci_low"].min() - 1, rows["ci_high"].max() + 1)
    return figure


def _plot_estimate_agreement(networks: pd.DataFrame) -> Figure:
    """Plot measured against estimated values: each network's score, and each setting's gap."""
    gaps = compute_mean_gaps(networks)
    points = pd.concat([networks.assign(row="scores"), gaps.assign(row="gaps")])
    points = points.assign(column=points["site"].map(SITE_LABELS), name=points["measure"])
    axis_labels = {"scores": "score under masks (%)", "gaps": "Tanh − GELU (points)"}
    return plot_agreement(points, axis_labels)
