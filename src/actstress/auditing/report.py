"""Writing an audit's report: the recommendation, the page, its tables and its figures."""

from math import ceil, inf
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from actstress.auditing.bit_flips import FlipResults
from actstress.auditing.clamp import CLAMP_RANGE_FACTOR, CleanResults
from actstress.auditing.defences import CLAMP
from actstress.auditing.flip_injection import ACTIVATIONS, WEIGHTS
from actstress.auditing.flip_report import (
    build_flip_tables,
    combine_rates,
    describe_activation_flips,
    describe_unprotected_values,
    get_format_label,
    plot_flip_rates,
)
from actstress.auditing.labels import Measure, format_significant, get_measure
from actstress.auditing.layers import QuantizedSites
from actstress.auditing.quantization import QuantizationResults
from actstress.auditing.quantization_report import (
    build_formats_table,
    build_precision_table,
    describe_formats,
    format_quantization_label,
    plot_formats,
    select_shown_formats,
)
from actstress.auditing.ranking import FAULT_COLUMNS, MIN_RANK_CORRELATION, Ranking
from actstress.auditing.sampling import MAX_STREAM_EXAMPLES, Sample
from actstress.auditing.subject import AuditSubject
from actstress.distortions.schemes import QUANTIZE, SCHEMES
from actstress.injection.output_error import OUTPUT_ERROR
from actstress.reporting.figures.style import GRAY, PALETTE, create_panels, set_log_scale, use_style
from actstress.reporting.formatting import format_estimate, format_number
from actstress.reporting.writer import Report, SummaryTable, write_report
from actstress.statistics.estimates import compute_binomial_interval

# With fewer, discrete scores can be equal by chance, which gives a spuriously narrow interval.
MIN_HELD_OUT_EXAMPLES = 8
MAX_PANELS_PER_ROW = 3
MAX_SITE_LABEL_LENGTH = 36  # characters that fit above a panel
FAULT_LABEL_FORMATS = {
    "jitter": "noise of {level:g} SD",
    "deletion": "{percent:g}% of units lost",
}
GAIN_MEASURES = {ACTIVATIONS: "single_bit", WEIGHTS: "weight_bit"}  # in `caps.csv`
DEFAULT_FAULT_LABEL_FORMAT = "{distortion} {level:g}"


class AuditResults(NamedTuple):
    """The results of an audit's steps."""

    ranking: Ranking
    quantization: QuantizationResults
    clean: CleanResults
    flips: FlipResults
    magnitudes: pd.DataFrame  # from `find_largest_activations`


class AuditSettings(NamedTuple):
    """The validated arguments of `audit` that its report states.

    Attributes:
        leads_with_formats: Whether quantisation is the headline, instead of the bit flips.
    """

    format: str
    measure: str
    scheme: str
    quantized_sites: QuantizedSites
    leads_with_formats: bool


def recommend_defence(clean: CleanResults, flips: FlipResults) -> tuple[str | None, str]:
    """Return the name of the recommended defence or None, and a sentence for the report."""
    gain = flips.gains.set_index("kind").loc[ACTIVATIONS].to_dict()
    if clean.changed_count:  # even one example may represent the whole of a rare class
        return None, "Do not use the clamp, because it degrades clean predictions."
    if gain["examples"] < MIN_HELD_OUT_EXAMPLES or clean.observed_class_count < 2:
        return None, "There are too few examples or classes to recommend a clamp."
    if gain["sign"] <= 0:
        return None, "The clamp does not clearly help, so it is not recommended."
    if clean.observed_class_count < clean.class_count and not clean.is_language_model:
        return None, "The clamp is not recommended, because it may degrade unseen classes."
    return CLAMP, "Use the clamp."


def write_audit_report(
    output_directory: Path,
    subject: AuditSubject,
    results: AuditResults,
    sample: Sample,
    settings: AuditSettings,
) -> Report:
    """Write the report into `output_directory`, and return it with `recommended` set."""
    ranking, (formats, precision), clean, flips, magnitudes = results
    format = settings.format
    measure = get_measure(settings.measure, sample.is_labelled)
    layers = _add_scheme_column(ranking.layers, settings.scheme)
    agreement = _add_scheme_column(ranking.agreement, settings.scheme)
    example_count = ranking.scores["example"].nunique()
    recommended_defence, recommendation = recommend_defence(clean, flips)
    cost_low, cost_high = compute_binomial_interval(clean.changed_count, clean.held_out_count)
    clean_gain = {
        "mean": -100 * clean.changed_count / clean.held_out_count,
        "ci_low": -cost_high,
        "ci_high": -cost_low,
        "defence": CLAMP,
        "measure": "clean",
    }
    flip_gains = flips.gains.assign(measure=flips.gains["kind"].map(GAIN_MEASURES))
    flip_gains = flip_gains.drop(columns="kind")  # the activations' row is first
    clamp_gains = pd.concat([flip_gains[:1], pd.DataFrame([clean_gain]), flip_gains[1:]])
    sentences = [
        describe_activation_flips(flips, format),
        recommendation,
        *describe_unprotected_values(flips),
        f"On clean data, the clamp changed {clean.changed_count:,} of {clean.held_out_count:,} "
        f"examples (95% upper bound: {ceil(10 * cost_high) / 10}%).",
        _describe_class_coverage(clean, sample.is_labelled),
    ]

    injected_layers = layers.dropna(subset="kl")
    injected_layers = injected_layers.sort_values([*FAULT_COLUMNS, "rank"], kind="stable")
    csv_tables = {
        "layers": layers,
        "agreement": agreement,
        "formats": formats,
        "precision": precision,
        "flips": flips.counts.assign(format=format),
        "flip_rates": combine_rates(flips).assign(format=format),
        "caps": clamp_gains,
        "large": magnitudes,
        "scores": _add_scheme_column(ranking.scores, settings.scheme),
        "capped": flips.scores,
    }
    display_tables = {
        "layers": _build_layers_table(injected_layers, measure),
        "agreement": _build_agreement_table(agreement),
        **build_flip_tables(flips, format),
        "large": _build_magnitudes_table(magnitudes),
    }
    if len(precision):
        display_tables["precision"] = build_precision_table(precision)
    summary_tables = {"worst_layers": _build_summary_table(injected_layers, measure, example_count)}
    figures = [
        ("flips", plot_flip_rates(flips, format)),
        ("fragility", _plot_layer_kl(layers.sort_values(FAULT_COLUMNS, kind="stable"))),
    ]
    if len(formats):
        shown_formats = select_shown_formats(formats)
        formats_table = build_formats_table(shown_formats, measure, example_count)
        figures.append(("formats", plot_formats(shown_formats, measure)))
        if settings.leads_with_formats:
            sentences = [*describe_formats(formats), *sentences]
            summary_tables = {"formats": formats_table, **summary_tables}
        else:
            sentences += describe_formats(formats)
            summary_tables["formats"] = formats_table
    first_table = summary_tables.pop(next(iter(summary_tables)))
    report = write_report(
        output_directory,
        title=f"Audit of {subject.name}",
        finding=" ".join(sentences),
        summary_table=first_table,
        extra_summary_tables=summary_tables,
        template_path=Path(__file__).with_name("report.md.jinja"),
        csv_tables={f"tables/{name}": table for name, table in csv_tables.items()},
        tables=display_tables,
        figures=figures,
        has_formats=not formats.empty,
        leads_with_formats=settings.leads_with_formats,
        scheme=SCHEMES[settings.scheme],
        quantized_sites=settings.quantized_sites,
        clean=clean,
        clamp_gains={
            row["kind"]: format_estimate(row, 1) for row in flips.gains.to_dict("records")
        },
        example_count=example_count,
        estimation_error=ranking.estimation_error,
        recommended_defence=recommended_defence,
        is_labelled=sample.is_labelled,
        data_name=subject.data_name,
        is_data_truncated=not sample.is_complete,
        max_stream_examples=MAX_STREAM_EXAMPLES,
        number_format=format,
        format_label=get_format_label(format),
        min_rank_correlation=MIN_RANK_CORRELATION,
        clamp_range_factor=CLAMP_RANGE_FACTOR,
    )
    report.recommended = recommended_defence
    return report


def _describe_class_coverage(clean: CleanResults, is_labelled: bool) -> str:
    """State how many classes calibrated the clamp's limits, and how to cover the rest."""
    if clean.is_language_model:
        return "Its limits were set on this text, so audit each kind of text that the model reads."
    if clean.observed_class_count == clean.class_count:
        return f"Its limits were set on all {clean.class_count:,} classes."
    qualifier = "" if is_labelled else ", as predicted"
    return (
        f"Its limits were set on only {clean.observed_class_count:,} of {clean.class_count:,} "
        f"classes{qualifier}. "
        "Audit again with data of every class, and enough clean examples to sample them all."
    )


def _add_scheme_column(faults: pd.DataFrame, scheme: str) -> pd.DataFrame:
    """Return `faults` with `scheme` in the rows of `quantize`."""
    return faults.assign(scheme=faults["distortion"].map({QUANTIZE.name: scheme}))


def _format_fault_labels(faults: pd.DataFrame) -> list[str]:
    labels = []
    for fault in faults.to_dict("records"):
        if fault["distortion"] == QUANTIZE.name:
            label = format_quantization_label(fault)
        else:
            label_format = FAULT_LABEL_FORMATS.get(fault["distortion"], DEFAULT_FAULT_LABEL_FORMAT)
            label = label_format.format(percent=100 * fault["level"], **fault)
        labels.append(label[0].upper() + label[1:])
    return labels


def _build_summary_table(
    injected_layers: pd.DataFrame, measure: Measure, example_count: int
) -> SummaryTable:
    """Tabulate each fault's most sensitive layer. `injected_layers` is sorted by fault and rank."""
    top_layers = injected_layers.drop_duplicates(FAULT_COLUMNS)
    top_layers = top_layers.assign(site=top_layers["site"].where(top_layers["kl"] > 0, "none"))
    table = _build_layers_table(top_layers, measure).drop(columns="Estimated KL")
    table = table.rename(columns={"Layer": "Worst layer's name", "Measured KL": "KL"})
    caption = (
        f"These faults go to one layer at a time, on {example_count} examples and with no "
        "clamp. The worst layer has the largest KL divergence from the clean model. Intervals are "
        "95%."
    )
    if OUTPUT_ERROR in injected_layers:
        caption += (
            " With no labels, the outputs are read as classes. If they are not, read only the "
            "output error: each output's RMS change, in its own clean SDs."
        )
    return SummaryTable(caption, table)


def _build_layers_table(layers: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    degradations = [format_estimate(row, measure.digits) for row in layers.to_dict("records")]
    table = pd.DataFrame(
        {
            "Fault": _format_fault_labels(layers),
            "Layer": list(layers["site"]),
            "Estimated KL": list(map(format_significant, layers["estimate"])),
            "Measured KL": list(map(format_significant, layers["kl"])),
            measure.heading: degradations,
        }
    )
    if OUTPUT_ERROR in layers:
        table["Output error"] = list(map(format_significant, layers[OUTPUT_ERROR]))
    return table


def _build_agreement_table(agreement: pd.DataFrame) -> pd.DataFrame:
    rows = agreement.sort_values(FAULT_COLUMNS)
    return pd.DataFrame(
        {
            "Fault": _format_fault_labels(rows),
            "Layers": rows["layers"].map(str),
            "Injected": rows["injected"].map(str),
            "Rank correlation": rows["correlation"].map(format_number),
            "Median estimate ÷ measured": rows["ratio"].map(format_number),
        }
    )


def _build_magnitudes_table(magnitudes: pd.DataFrame) -> pd.DataFrame:
    table = magnitudes[["site", "median", "largest", "unit", "position", "token", "first_token"]]
    table = table.dropna(axis=1, how="all")
    for column, digits in {"median": 3, "largest": 2, "first_token": 2, "position": 0}.items():
        if column in table:
            table[column] = table[column].apply(format_number, digits=digits)
    table = table.rename(columns={"first_token": "largest_at_first_token"})
    return (
        table.astype(object)
        .fillna("")
        .rename(columns=lambda name: name.replace("_", " ").capitalize())
    )


@use_style()
def _plot_layer_kl(layers: pd.DataFrame) -> Figure:
    """Plot the estimated and measured KL divergence by layer, with one panel per fault."""
    fault_tables = [rows.reset_index(drop=True) for _, rows in layers.groupby(FAULT_COLUMNS)]
    column_count = min(len(fault_tables), MAX_PANELS_PER_ROW)
    row_count = ceil(len(fault_tables) / column_count)
    caption = "Grey rings: estimated from gradients. Blue dots: measured by injection."
    figure, grid = create_panels(
        row_count, column_count, (2.6, 1.9), column_gap=0.75, footnote=caption
    )
    for rows, axes in zip(fault_tables, grid.flat, strict=False):
        positions = rows.index + 1
        axes.plot(positions, rows["estimate"], "o", color=GRAY, fillstyle="none", markersize=6)
        axes.plot(positions, rows["kl"], "o", color=PALETTE[0], markersize=3.5)
        top_site = rows.sort_values("rank")["site"].iloc[0]
        subtitle = f"worst: {top_site[-MAX_SITE_LABEL_LENGTH:]}"
        axes.set_title(f"{_format_fault_labels(rows)[0]}\n", pad=4)
        axes.text(0, 1.03, subtitle, transform=axes.transAxes, size=8)
        axes.set_xlabel("layer, in order")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if rows["kl"].between(0, inf, inclusive="neither").any():
            set_log_scale(axes, "y")
    for axes in grid[:, 0]:
        axes.set_ylabel("KL divergence (nats)")
    for axes in grid.flat[len(fault_tables) :]:
        axes.set_visible(False)
    return figure
