"""The report that compares `actstress.sensitivity` with fault injection."""

from pathlib import Path

import pandas as pd

from actstress.reporting.formatting import format_number
from actstress.reporting.tables import build_wide_table
from actstress.reporting.writer import Report
from studies.evidence import Evidence, filter_rows
from studies.figures import plot_agreement
from studies.params import LAYERS_FILE
from studies.writing import format_in_range, write_page

MODEL_NAMES = {
    "resnet18": "ResNet-18",
    "distilbert": "DistilBERT",
    "distilgpt2": "distilgpt2",
    "smollm2": "SmolLM2",
}
SITE_FAULT_COLUMNS = ["severity", "kind", "distortion", "level"]


def write_sensitivity_report(evidence: Evidence, report_root: Path) -> Report:
    """Write the report to `report_root / "sensitivity"`."""
    divergences = _read_divergences(evidence)
    fault_groups = divergences.groupby(["model", *SITE_FAULT_COLUMNS], sort=False)
    kl_columns = ["estimate", "value", "first", "second"]
    fits = fault_groups[kl_columns].apply(_compute_agreement).reset_index()
    mild_fits = filter_rows(fits, severity="mild")
    median_correlations = mild_fits.groupby("model", sort=False)["correlation"].median()
    mild_divergences = filter_rows(divergences, severity="mild")
    mild_ratios = mild_divergences["estimate"] / mild_divergences["value"]
    points = divergences.assign(
        row=divergences["kind"], column=divergences["model"], name=divergences["distortion"]
    )
    axis_labels = {kind: f"KL, {kind}" for kind in divergences["kind"].unique()}
    return write_page(
        report_root / "sensitivity",
        Path(__file__).with_name("page.md.jinja"),
        "Do gradients rank layers as injection does?",
        "Mostly. Under mild faults, the median rank correlation is "
        f"{format_in_range(0, 1, median_correlations, 2)} "
        f"in {len(median_correlations)} pretrained models.",
        numbers={"fits": fits},
        tables={
            column: _build_fit_table(fits, column) for column in ("correlation", "repeat", "ratio")
        },
        figures=[("agreement", plot_agreement(points, axis_labels, log_scale=True))],
        fits=fits,
        median_correlations=median_correlations,
        outlier_percent=100 * (1 - mild_ratios.between(0.5, 2).mean()),
        models=evidence.params.validation,
    )


def _read_divergences(evidence: Evidence) -> pd.DataFrame:
    """Read every model's divergences, and add the mean of the two measurements as `value`."""
    tables = []
    for label, settings in evidence.params.validation.items():
        directory = evidence.get_score_directory(f"validation/{label}", settings, "make validation")
        model_name = MODEL_NAMES.get(label, label)
        tables.append(pd.read_csv(directory / LAYERS_FILE).assign(model=model_name))
    divergences = pd.concat(tables)
    divergences["value"] = divergences[["first", "second"]].mean(axis=1)
    return divergences


def _compute_agreement(divergences: pd.DataFrame) -> pd.Series:
    """Compare the estimates with the measurements, over one model's sites under one fault.

    Returns:
        Their rank `correlation`, the median `ratio` of estimate to measurement, and `repeat`, the
        rank correlation between the two measurements.
    """
    correlations = divergences.corr("spearman")
    return pd.Series(
        {
            "correlation": correlations.loc["estimate", "value"],
            "repeat": correlations.loc["first", "second"],
            "ratio": (divergences["estimate"] / divergences["value"]).median(),
        }
    )


def _build_fit_table(fits: pd.DataFrame, column: str) -> pd.DataFrame:
    """Tabulate `column` of `fits`, with a row per fault and a column per model."""
    rows = fits.assign(level=fits["level"].map("{:g}".format))
    return build_wide_table(rows, SITE_FAULT_COLUMNS, fits[column].map(format_number), "model")
