"""The report on the factorial, with its figure."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from actstress.reporting.figures.style import assign_line_styles, create_panels, use_style
from actstress.reporting.names import get_activation_labels
from actstress.reporting.tables import build_test_table
from actstress.reporting.writer import Report
from actstress.statistics.estimates import estimate_mean
from studies.evidence import PRE_NORM, Evidence, filter_rows
from studies.factorial.analysis import (
    MEAN_MEASURE,
    ROW_KEYS,
    analyze_factorial,
    read_factorial_scores,
)
from studies.writing import write_page

ACTIVATION_LABELS = get_activation_labels(["tanh", "gelu"])
LEVEL_LABELS = {  # by factor
    "norm": {"layer": "LayerNorm", "none": "no norm"},
    "fill": {"zero": "scale the means", "centred": "spare the means"},
    "training": {"noise": "defended"},
    "activation": ACTIVATION_LABELS,
}
FIGURE_EPOCHS = 30
LABEL_STYLE = {"ha": "right", "va": "center", "size": 8}


def write_factorial_report(evidence: Evidence, report_root: Path) -> Report:
    """Write the report to `report_root / "factorial"`."""
    scores = read_factorial_scores(evidence)
    tests_by_name = vars(analyze_factorial(scores))
    plotted_scores = filter_rows(
        scores, recipe="main", site=PRE_NORM, epochs=FIGURE_EPOCHS, measure=MEAN_MEASURE
    )
    means = estimate_mean(plotted_scores, [*ROW_KEYS, "activation", "training"])
    return write_page(
        report_root / "factorial",
        Path(__file__).with_name("page.md.jinja"),
        "The activation, the norm, the width and the defence",
        "Tanh's largest leads need plain training and masks that scale the units' means.",
        numbers=tests_by_name | {"means": means},
        tables={name: _format_tests(tests) for name, tests in tests_by_name.items()},
        figures=[("scores", _plot_scores(means))],
        means=means,
        choices=evidence.read_seed_choices("no_norm_tuned"),
        **tests_by_name,
    )


def _format_tests(tests: pd.DataFrame) -> pd.DataFrame:
    """Format `tests` with a column per measure, after the key columns that vary."""
    labeled = tests.replace(LEVEL_LABELS).rename(columns={"fill": "masks", "width": "units"})
    keys = [key for key in labeled.loc[:, :"measure"].columns[:-1] if labeled[key].nunique() > 1]
    return build_test_table(labeled, keys, digits=1)


@use_style()
def _plot_scores(means: pd.DataFrame) -> Figure:
    """Plot the plain and the defended score of each network, with a panel per `fill`."""
    means = means.replace(LEVEL_LABELS)
    networks = means["norm"] + ", " + means["width"].astype(str) + " units"
    network_indices, network_labels = pd.factorize(networks)
    means["y"] = network_indices + means["activation"].map({"Tanh": -0.17, "GELU": 0.17})
    line_styles = assign_line_styles(means["activation"])
    footnote = (
        f"After {FIGURE_EPOCHS} epochs. Hollow: plain training. Filled: trained under noise. "
        "Bands: 95% intervals over seeds."
    )
    figure, grid = create_panels(1, 2, (3.2, 2.4), left_margin=1.6, footnote=footnote)
    for axes, (fill, panel) in zip(grid[0], means.groupby("fill", sort=False), strict=True):
        for (y, activation), pair in panel.groupby(["y", "activation"]):
            color = line_styles[str(activation)]["color"]
            axes.hlines([y, y], pair["ci_low"], pair["ci_high"], color, linewidth=9, alpha=0.25)
            axes.plot(pair["mean"], [y, y], color=color, linewidth=1)
            plain, defended = pair.set_index("training").loc[["plain", "defended"], "mean"]
            axes.plot(plain, y, "o", color=color, markerfacecolor="white", markersize=8)
            axes.plot(defended, y, "o", color=color, markersize=5)
            axes.text(pair["ci_low"].min() - 0.8, y, activation, color=color, **LABEL_STYLE)
        axes.set_yticks(range(len(network_labels)), network_labels if axes is grid[0, 0] else [])
        axes.tick_params(axis="y", length=0)
        axes.set(
            title=f"Masks that {fill}",
            xlabel="accuracy under masks (%)",
            xlim=(means["ci_low"].min() - 8, means["ci_high"].max() + 2),
            ylim=(len(network_labels) - 0.5, -0.5),
        )
    return figure
