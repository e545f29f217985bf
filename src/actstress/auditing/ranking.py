"""Ranking layers by sensitivity: estimated from gradients, and measured for a few."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from actstress.auditing.auditor import Auditor
from actstress.injection.batches import Batch
from actstress.injection.hooks import WeightSite
from actstress.injection.injector import Target
from actstress.injection.output_error import OUTPUT_ERROR
from actstress.injection.sensitivity import is_float_bit_flip
from actstress.statistics.estimates import (
    compute_binomial_interval,
    compute_group_means,
    estimate_mean,
    widen_degenerate_intervals,
)
from actstress.support.errors import UserError, format_error

FAULT_COLUMNS = ["kind", "distortion", "level"]  # `kind` is "weights" or "activations"
SITE_FAULT_COLUMNS = ["site", "distortion", "level"]
DEGRADATION_COLUMNS = {"accuracy": "fall_in_accuracy", "loss": "rise_in_loss"}
# Per fault, a round injects this many of the most sensitive layers, and as many other layers.
FIRST_ROUND_LAYER_COUNT = 3
SECOND_ROUND_LAYER_COUNT = 12
MIN_RANK_CORRELATION = 0.7  # Spearman's; reversing the top three of six layers gives 0.77


class Ranking(NamedTuple):
    """The result of `rank_layers`.

    Attributes:
        layers: A row per site and fault, with the KL `estimate`, any measurements, and `rank`.
        agreement: A row per fault, which compares the estimated and the measured KL.
        scores: Each example's scores under the injected faults.
        estimation_error: Why gradients gave no estimate, or "" if they gave one.
        ranking_scores: The scores that `rank` orders, for each row of `layers`.
    """

    layers: pd.DataFrame
    agreement: pd.DataFrame
    scores: pd.DataFrame
    estimation_error: str
    ranking_scores: pd.Series


def rank_layers(
    auditor: Auditor, targets: Sequence[Target], batches: Sequence[Batch], measure: str
) -> Ranking:
    """Rank `targets` by KL divergence under each fault.

    Gradients estimate the KL for all targets, and injection measures it for a few. A second round
    injects more targets for each fault whose rank correlation is below `MIN_RANK_CORRELATION`.

    Args:
        auditor: Runs the model.
        targets: One target per site.
        batches: The examples to score.
        measure: The key in `DEGRADATION_COLUMNS` of the score that gets confidence intervals.
    """
    layers, estimation_error = _estimate_layer_kl(auditor, targets, batches)
    first_round = _select_layers_to_inject(layers, FIRST_ROUND_LAYER_COUNT)
    scores = auditor.inject_faults(_filter_targets(targets, first_round), batches)

    measured_kl = compute_weighted_means(scores, SITE_FAULT_COLUMNS, ["kl"])
    by_fault = first_round.join(measured_kl, on=SITE_FAULT_COLUMNS).groupby(
        FAULT_COLUMNS, sort=False
    )
    agreement = by_fault[["estimate", "kl"]].apply(_compute_agreement)
    is_reliable = layers.join(agreement, on=FAULT_COLUMNS)["correlation"] >= MIN_RANK_CORRELATION
    second_round = _select_layers_to_inject(layers[~is_reliable], SECOND_ROUND_LAYER_COUNT)
    second_round = second_round.drop(first_round.index, errors="ignore")
    if len(second_round):
        second_scores = auditor.inject_faults(_filter_targets(targets, second_round), batches)
        scores = pd.concat([scores, second_scores], ignore_index=True)

    score_columns = [column for column in ("kl", "changed", OUTPUT_ERROR) if column in scores]
    mean_scores = compute_weighted_means(scores, SITE_FAULT_COLUMNS, score_columns)
    layers = layers.join(mean_scores, on=SITE_FAULT_COLUMNS)
    is_labelled = batches[0].targets is not None
    degradations = estimate_degradation(scores, SITE_FAULT_COLUMNS, measure, is_labelled)
    layers = layers.merge(degradations, how="left")
    # A layer that was not injected is ranked by its estimate, corrected by the median ratio of
    # estimated to measured KL.
    estimate_ratios = layers.join(agreement, on=FAULT_COLUMNS)["ratio"].fillna(1)
    ranking_scores = layers["kl"].fillna(layers["estimate"] / estimate_ratios)
    # One flipped exponent bit makes the mean KL unbounded, so rank those faults by `changed`.
    ranking_scores = ranking_scores.where(layers.pop("is_estimable"), layers["changed"])
    ranks = ranking_scores.groupby([layers[key] for key in FAULT_COLUMNS]).rank(
        "min", ascending=False
    )
    layer_counts = layers.groupby(FAULT_COLUMNS, sort=False)["kl"].agg(
        layers="size", injected="count"
    )
    agreement = layer_counts.join(agreement).reset_index()
    layers["rank"] = ranks.astype("Int64")
    return Ranking(layers, agreement, scores, estimation_error, ranking_scores)


def compute_weighted_means(
    scores: pd.DataFrame, keys: list[str], columns: list[str]
) -> pd.DataFrame:
    """Average `columns` by `keys`, weighting each row by its number of `predictions`."""
    weighted_scores = scores.assign(**scores[columns].mul(scores["predictions"], axis=0))
    totals = weighted_scores.groupby(keys, sort=False)[[*columns, "predictions"]].sum()
    return totals[columns].div(totals["predictions"], axis=0)


def estimate_degradation(
    scores: pd.DataFrame, keys: list[str], measure: str, is_labelled: bool
) -> pd.DataFrame:
    """Estimate `measure`'s degradation per prediction by `keys`, with an interval over examples.

    The estimate is a ratio of sums, so its interval uses the delta method.
    """
    column = DEGRADATION_COLUMNS[measure]
    examples = compute_group_means(scores, [*keys, "example", "predictions"], column)
    fault_means = compute_weighted_means(scores, keys, [column])
    means = examples.join(fault_means, on=keys)[column]
    weights = examples["predictions"] / examples["predictions"].mean()
    examples["value"] = means + (weights * (examples["value"] - means)).fillna(0)
    estimates = estimate_mean(examples, keys, unit="example")
    if measure != "accuracy":
        return estimates
    example_counts = estimates["examples"]
    if is_labelled:
        return widen_degenerate_intervals(estimates, example_counts)
    # Without labels, the degradation is the proportion of changed predictions.
    changed_counts = estimates["mean"].clip(0, 100) / 100 * example_counts
    ci_low, ci_high = compute_binomial_interval(changed_counts, example_counts)
    return estimates.assign(ci_low=ci_low, ci_high=ci_high)


def select_evenly_spaced[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return up to `max_count` of `items`, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(len(items), max_count)).round()
    return [items[int(index)] for index in indices]


def _estimate_layer_kl(
    auditor: Auditor, targets: Sequence[Target], batches: Sequence[Batch]
) -> tuple[pd.DataFrame, str]:
    """Estimate the KL divergence from gradients.

    Returns:
        A row per site and fault, with `is_estimable` and the `estimate` or NaN; and the value
        for `Ranking.estimation_error`.
    """
    rows = []
    for target in targets:
        kind = "weights" if isinstance(target.sites[0], WeightSite) else "activations"
        for distortion, levels in target.distortions.items():
            is_estimable = not is_float_bit_flip(distortion)
            rows += [(target.name, kind, distortion.name, level, is_estimable) for level in levels]
    layers = pd.DataFrame(rows, columns=["site", *FAULT_COLUMNS, "is_estimable"])
    estimable_targets = _filter_targets(targets, layers[layers["is_estimable"]])
    if not estimable_targets:
        return layers.assign(
            estimate=np.nan
        ), "gradients cannot estimate the KL divergence of floating-point bit flips"
    try:
        estimates = auditor.estimate_sensitivity(estimable_targets, batches)
    except (UserError, RuntimeError) as error:  # invalid input raises again under injection
        first_clause = re.split(r"[;.] ", format_error(error))[0]
        return layers.assign(estimate=np.nan), first_clause
    estimated_kl = estimates.set_index(SITE_FAULT_COLUMNS)["kl"].rename("estimate")
    return layers.join(estimated_kl, on=SITE_FAULT_COLUMNS), ""


def _select_layers_to_inject(layers: pd.DataFrame, layer_count: int) -> pd.DataFrame:
    """Select, per fault, the `layer_count` rows with the highest estimates and as many others.

    Rows without an estimate are selected evenly, up to the size of a second round.
    """
    selected_indices: list[int] = []
    for _, fault_layers in layers.groupby(FAULT_COLUMNS):
        estimates = fault_layers["estimate"]
        descending_indices = estimates.dropna().sort_values(ascending=False).index.tolist()
        remaining_indices = descending_indices[layer_count:][::-1]
        unestimated_indices = fault_layers.index[estimates.isna()].tolist()
        selected_indices += [
            *descending_indices[:layer_count],
            *select_evenly_spaced(remaining_indices, layer_count),
            *select_evenly_spaced(unestimated_indices, 2 * SECOND_ROUND_LAYER_COUNT),
        ]
    return layers.loc[sorted(selected_indices)]


def _filter_targets(targets: Sequence[Target], layers: pd.DataFrame) -> list[Target]:
    """Restrict `targets` to the sites, distortions and levels in the rows of `layers`."""
    levels_by_key = layers.groupby(["site", "distortion"])["level"].agg(tuple).to_dict()
    filtered_targets = []
    for target in targets:
        distortions = {
            distortion: levels_by_key[target.name, distortion.name]
            for distortion in target.distortions
            if (target.name, distortion.name) in levels_by_key
        }
        if distortions:
            filtered_targets.append(replace(target, distortions=distortions))
    return filtered_targets


def _compute_agreement(layers: pd.DataFrame) -> pd.Series:
    """Return the rank `correlation` and the median `ratio` of the columns `estimate` and `kl`."""
    correlation = layers.corr("spearman").iloc[0, 1]
    ratio = (layers["estimate"] / layers["kl"].where(layers["kl"] > 0)).dropna().median()
    return pd.Series({"correlation": correlation, "ratio": ratio if ratio > 0 else np.nan})
