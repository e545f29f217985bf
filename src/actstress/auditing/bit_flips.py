"""Estimating how often a single-bit flip changes a prediction, with and without the clamp."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from actstress.auditing.activation_values import Activations
from actstress.auditing.auditor import Auditor
from actstress.auditing.batch_layout import ExampleSet
from actstress.auditing.defences import CLAMP, ClampLimits
from actstress.auditing.flip_injection import FlipInjector
from actstress.auditing.flip_sampling import get_bit_groups
from actstress.injection.sites import find_distortable_weights
from actstress.statistics.estimates import widen_degenerate_intervals
from actstress.statistics.paired_tests import run_paired_test
from actstress.statistics.weighted_rates import estimate_weighted_rate
from actstress.support.errors import UserError


class FlipResults(NamedTuple):
    """The effect of single-bit flips on held-out examples. `kind` is activations or weights.

    A flip counts once, however many of its example's predictions it changes. Rates are percentages
    over uniformly random elements, as `mean`, `ci_low` and `ci_high`.

    Attributes:
        counts: Flips and changed predictions, with a row per `kind`, `site` and `bit` group.
        scores: The table of `FlipInjector.inject_flips`.
        rates: The rate of changes under a random bit, by `kind` and `clamped`.
        rates_by_bit: The same by `kind`, `bit` and `clamped`.
        rates_by_site: The same by `kind`, `site` and `clamped`, for sites with flips of each group.
        gains: By `kind`, the paired test of the unclamped rate minus the clamped one.
        unclamped_site_names: The activations that a weight multiplies before any clamp.
    """

    counts: pd.DataFrame
    scores: pd.DataFrame
    rates: pd.DataFrame
    rates_by_bit: pd.DataFrame
    rates_by_site: pd.DataFrame
    gains: pd.DataFrame
    unclamped_site_names: list[str]


def evaluate_bit_flips(
    auditor: Auditor,
    activations: Activations,
    limits: ClampLimits,
    examples: ExampleSet,
    format: str,
) -> FlipResults:
    """Flip bits of `format` in `activations` and in the model's weight matrices, one per pass."""
    weights = find_distortable_weights(auditor.context.model.module)
    scores = FlipInjector(auditor, activations, weights, limits, format).inject_flips(examples)
    if scores.empty:
        raise UserError(
            f"`data`: none of the {len(examples)} held-out examples has a prediction to score; "
            "expected a target that is neither ignored nor padding, so raise `examples`"
        )
    bit_counts = {name: len(group.bit_indices) for name, group in get_bit_groups(format).items()}
    site_names = [site.name for site in [*activations.sites, *weights]]
    orders = {"site": list(dict.fromkeys(site_names)).index, "bit": list(bit_counts).index}
    scores = scores.sort_values(
        list(orders), key=lambda column: column.map(orders[column.name]), ignore_index=True
    )
    outcomes = scores.assign(
        changed=scores["changed"] > 0,
        non_finite=scores["non_finite"] > 0,
        bit_count=scores["bit"].map(bit_counts),
    )
    outcomes_by_bit = outcomes.sort_values("bit", key=lambda column: column.map(orders["bit"]))
    has_all_groups = outcomes.groupby("site")["bit"].transform("nunique") == len(bit_counts)
    return FlipResults(
        counts=_count_outcomes(outcomes),
        scores=scores,
        rates=_estimate_rates(outcomes, ["kind", "clamped"]),
        rates_by_bit=_estimate_rates(outcomes_by_bit, ["kind", "bit", "clamped"]),
        rates_by_site=_estimate_rates(outcomes[has_all_groups], ["kind", "site", "clamped"]),
        gains=_test_clamp_gains(outcomes),
        unclamped_site_names=[site.name for site in activations.unclamped_sites],
    )


def _compute_shares(outcomes: pd.DataFrame, keys: Sequence[str]) -> pd.Series:
    """Weight each flip within `keys`, so that a bit group's total is its number of bits."""
    strata = outcomes.groupby(list({*keys, "bit"}))["sampling_weight"]
    return outcomes["sampling_weight"] / strata.transform("sum") * outcomes["bit_count"]


def _estimate_rates(outcomes: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return a row per value of `keys`, with its number of `flips` and their rate of changes."""
    outcomes = outcomes.assign(share=_compute_shares(outcomes, keys))
    rows = [
        {
            **dict(zip(keys, key_values, strict=True)),
            "flips": len(group),
            **estimate_weighted_rate(*group[["changed", "share", "bit", "example"]].to_numpy().T),
        }
        for key_values, group in outcomes.groupby(keys, sort=False)
    ]
    return pd.DataFrame(rows, columns=[*keys, "flips", "mean", "ci_low", "ci_high"])


def _count_outcomes(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Return the table for `FlipResults.counts`."""
    keys = ["kind", "site", "bit"]
    unclamped = outcomes[~outcomes["clamped"]]
    counts = unclamped.groupby(keys, sort=False)[["changed", "non_finite"]].sum()
    counts = counts.join(_estimate_rates(unclamped, keys).set_index(keys).drop(columns="mean"))
    counts["changed_clamped"] = outcomes[outcomes["clamped"]].groupby(keys)["changed"].sum()
    return counts.reset_index()


def _test_clamp_gains(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Return the table for `FlipResults.gains`, in which examples are the sampling units."""
    shares = _compute_shares(outcomes, ["kind", "clamped"])
    shares /= shares.groupby([outcomes["kind"], outcomes["clamped"]]).transform("sum")
    example_counts = outcomes.groupby("kind")["example"].transform("nunique")
    signed_changes = outcomes["changed"] * (1 - 2 * outcomes["clamped"])
    gains = outcomes.assign(value=100 * example_counts * shares * signed_changes)
    example_gains = gains.groupby(["kind", "example"], as_index=False)["value"].sum()
    tests = run_paired_test(example_gains, ["kind"], unit="example", family=["kind"])
    flips_per_group = outcomes[outcomes["clamped"]].groupby(["kind", "bit"]).size()
    sample_sizes = tests["kind"].map(flips_per_group.groupby("kind").mean())
    return widen_degenerate_intervals(tests, sample_sizes).assign(defence=CLAMP)
