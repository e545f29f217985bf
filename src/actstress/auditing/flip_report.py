"""The bit flips' part of an audit's report: sentences, tables and the headline figure."""

import pandas as pd
from matplotlib.figure import Figure

from actstress.auditing.bit_flips import FlipResults
from actstress.auditing.flip_injection import ACTIVATIONS, WEIGHTS
from actstress.auditing.labels import format_percent
from actstress.reporting.figures.style import GRAY, PALETTE, create_panels, use_style
from actstress.reporting.formatting import format_estimate, format_list

FORMAT_LABELS = {"int8": "symmetric int8", "uint8": "affine uint8"}
MAX_LISTED_SITE_COUNT = 3  # in the finding
ALL = "all"  # the `site` or `bit` of a rate over all of them


def get_format_label(format: str) -> str:
    return FORMAT_LABELS.get(format, format)


def describe_activation_flips(flips: FlipResults, format: str) -> str:
    """State the rate of changes under flips in activations."""
    unclamped, clamped = _format_rates(flips, ACTIVATIONS)
    return (
        f"In {get_format_label(format)}, flipping one random bit of an activation changed a "
        f"prediction in {unclamped} of cases, and in {clamped} with the activations clamped."
    )


def describe_unprotected_values(flips: FlipResults) -> list[str]:
    """Return sentences on the weights, and on the activations that the clamp does not cover."""
    sentences = ["The clamp does not protect the weights."]
    if flips.rates["kind"].eq(WEIGHTS).any():
        unclamped, clamped = _format_rates(flips, WEIGHTS)
        sentences.append(
            f"A flip in a weight changed a prediction in {unclamped} of cases, and in {clamped} "
            "with the clamp."
        )
    if names := flips.unclamped_site_names:
        listed_names = names[:MAX_LISTED_SITE_COUNT]
        if len(names) > len(listed_names):
            listed_names.append(f"{len(names) - len(listed_names)} more")
        sentences.append(
            f"It cannot clamp these activations, which no layer module reads: "
            f"{format_list(listed_names)}."
        )
    return sentences


def combine_rates(flips: FlipResults) -> pd.DataFrame:
    """Return the table for `flip_rates.csv`: the overall rates, then those by bit and by site."""
    tables = [flips.rates, flips.rates_by_bit, flips.rates_by_site]
    rates = pd.concat([table for table in tables if len(table)], ignore_index=True)
    columns = ["kind", "site", "bit", "clamped", "flips", "mean", "ci_low", "ci_high"]
    rates = rates.reindex(columns=columns).astype({"site": object})
    return rates.fillna({"site": ALL, "bit": ALL})


def build_flip_tables(flips: FlipResults, format: str) -> dict[str, pd.DataFrame]:
    """Return the tables of rates by bit group, and by layer if any layer has enough flips."""
    by_bit = pd.concat([flips.rates.assign(bit=ALL), flips.rates_by_bit])
    by_bit = by_bit.sort_values("kind", kind="stable")
    by_bit["kind"] = by_bit["kind"].str.capitalize() + f" in {get_format_label(format)}"
    tables = {"flip_rates": _build_rates_table(by_bit, {"kind": "Values", "bit": "Bit"})}
    if len(flips.rates_by_site):
        heading = f"Layer, in {get_format_label(format)}"
        tables["flips"] = _build_rates_table(flips.rates_by_site, {"site": heading})
    return tables


@use_style()
def plot_flip_rates(flips: FlipResults, format: str) -> Figure:
    """Plot the overall rates of changes as bars, with their intervals."""
    rates = flips.rates.sort_values(["kind", "clamped"], ignore_index=True)
    gain = flips.gains[flips.gains["kind"] == ACTIVATIONS].iloc[0]
    footnote = (
        "Lines: 95% intervals. On the same flips, the clamp lowers the activations' rate by "
        f"{format_estimate(gain, 1)} points."
    )
    figure, grid = create_panels(1, 1, (4.2, 1.7), left_margin=1.7, footnote=footnote)
    axes = grid[0, 0]
    positions = rates.index + 0.5 * rates["kind"].eq(WEIGHTS)
    colors = [PALETTE[0] if is_clamped else GRAY for is_clamped in rates["clamped"]]
    axes.barh(positions, rates["mean"], 0.75, color=colors)
    axes.hlines(positions, rates["ci_low"], rates["ci_high"], color="black", linewidth=1)
    labels = []
    for position, rate in zip(positions, rates.to_dict("records"), strict=True):
        labels.append(f"{rate['kind']}, {'clamp on' if rate['clamped'] else 'no clamp'}")
        axes.text(rate["ci_high"], position, f"  {format_percent(rate['mean'])}", va="center")
    axes.set_yticks(positions, labels)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.set_xlim(0, 1.2 * rates["ci_high"].max())
    axes.set_xlabel("flips that changed a prediction (%)")
    axes.set_title(f"One random bit flipped, in {get_format_label(format)}")
    return figure


def _format_rates(flips: FlipResults, kind: str) -> list[str]:
    """Return the overall rate of `kind` without the clamp, and with it."""
    rates = flips.rates[flips.rates["kind"] == kind].sort_values("clamped")
    return list(map(format_percent, rates["mean"]))


def _build_rates_table(rates: pd.DataFrame, headings: dict[str, str]) -> pd.DataFrame:
    """Put the clamped and unclamped `rates` side by side, for each value of the `headings` keys."""
    texts = [format_estimate({**row, "diverged": 0}, 1) for row in rates.to_dict("records")]
    rates = rates.assign(text=texts, flips=rates["flips"].map(str))
    unclamped = rates.loc[~rates["clamped"], [*headings, "flips", "text"]]
    clamped = rates.loc[rates["clamped"], [*headings, "text"]]
    table = unclamped.merge(clamped, on=list(headings))
    columns = [*headings.values(), "Flips", "Changed (%)", "Changed with clamp (%)"]
    return table.set_axis(columns, axis=1)
