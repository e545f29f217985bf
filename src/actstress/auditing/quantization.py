"""Quantising all layers at once: in each number format, and with the most sensitive excluded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from actstress.auditing.auditor import Auditor
from actstress.auditing.flip_injection import ACTIVATIONS, WEIGHTS
from actstress.auditing.layers import QuantizedSites, get_layer_name
from actstress.auditing.ranking import Ranking, compute_weighted_means, estimate_degradation
from actstress.distortions.schemes import QUANTIZE, SCHEMES
from actstress.injection.batches import Batch
from actstress.injection.hooks import AnySite
from actstress.injection.injector import Target
from actstress.statistics.paired_tests import compute_paired_differences, run_paired_test

BOTH = "both"  # the `kind` that quantises weights and activations together
FORMAT_COLUMNS = ["scheme", "kind", "level"]
SCORE_COLUMNS = ["kl", "changed", "rise_in_loss"]
MAX_UNQUANTIZED_LAYER_COUNT = 3
MIN_KL = 1e-9  # keeps the logarithm finite


class QuantizationResults(NamedTuple):
    """The effect of quantising all layers, on held-out examples.

    Attributes:
        formats: A row per `scheme`, `kind` and `level`, with the `SCORE_COLUMNS`, the `loss`, and
            the degradation's `mean`, `ci_low` and `ci_high`. `is_complete` marks the kind that
            quantises all that its scheme can.
        precision: A row per `kind` and `level` of the audit's scheme. `keep` lists what is left
            unquantised, and the `SCORE_COLUMNS` with the suffix `_kept` are the scores then.
            `helps` is whether that significantly lowers the KL.
    """

    formats: pd.DataFrame
    precision: pd.DataFrame


class _Deployment(NamedTuple):
    """Sites that are quantised together. `keep` names what is excluded from all of that `kind`."""

    scheme: str
    kind: str
    level: float
    keep: str
    sites: Sequence[AnySite]


def evaluate_quantization(
    auditor: Auditor,
    sites: QuantizedSites,
    ranking: Ranking,
    scheme: str,
    compared_formats: Sequence[tuple[str, int]],
    batches: Sequence[Batch],
    measure: str,
) -> QuantizationResults:
    """Quantise all weights, all activations and both, and then all but the most sensitive.

    Args:
        auditor: Runs the model.
        sites: The sites to quantise.
        ranking: The result of `rank_layers`, which has the levels of `scheme`.
        scheme: The name of the audit's scheme.
        compared_formats: More (scheme, bit width) pairs, each of which is applied to all `sites`.
        batches: Examples that were not used for the ranking.
        measure: The score whose degradation gets confidence intervals.
    """
    deployments = _plan_deployments(sites, ranking, scheme)
    audited_formats = {(scheme, deployment.level) for deployment in deployments}
    for name, level in compared_formats:
        if (name, level) not in audited_formats:
            kind, kind_sites = list(_group_by_kind(sites, name).items())[-1]
            deployments.append(_Deployment(name, kind, float(level), "", kind_sites))
    if not deployments:
        return QuantizationResults(
            pd.DataFrame(columns=[*FORMAT_COLUMNS, *SCORE_COLUMNS]),
            pd.DataFrame(columns=[*FORMAT_COLUMNS, "keep", "helps"]),
        )

    targets = [
        Target(str(index), group, {SCHEMES[name].distortion: (level,)}, is_named_explicitly=False)
        for index, (name, _, level, _, group) in enumerate(deployments)
    ]
    keys = pd.DataFrame(deployments, index=[target.name for target in targets])
    scores = auditor.inject_faults(targets, batches)
    scores = scores.join(keys[["scheme", "kind", "keep"]], on="site")
    uniform_scores = scores[scores["keep"] == ""]
    is_labelled = batches[0].targets is not None
    formats = compute_weighted_means(uniform_scores, FORMAT_COLUMNS, [*SCORE_COLUMNS, "loss"])
    formats = formats.reset_index().merge(
        estimate_degradation(uniform_scores, FORMAT_COLUMNS, measure, is_labelled)
    )
    formats["is_complete"] = ~formats.duplicated(["scheme", "level"], keep="last")
    return QuantizationResults(formats, _compare_precision(uniform_scores, scores))


def _group_by_kind(sites: QuantizedSites, scheme: str) -> dict[str, Sequence[AnySite]]:
    """Return the non-empty groups that `scheme` can quantise. The last one has all their sites."""
    values = sites.values if SCHEMES[scheme].distortion.accepts_values else []
    groups: dict[str, Sequence[AnySite]] = {WEIGHTS: sites.weights, ACTIVATIONS: values}
    if sites.weights and values:
        groups[BOTH] = [*sites.weights, *values]
    return {kind: group for kind, group in groups.items() if group}


def _plan_deployments(sites: QuantizedSites, ranking: Ranking, scheme: str) -> list[_Deployment]:
    """List, per level and kind, all sites and then all but the most sensitive.

    Under `BOTH`, a layer's weight and input are excluded together, by the sum of their KL.
    """
    layers = ranking.layers.assign(score=ranking.ranking_scores)
    layers = layers[layers["distortion"] == QUANTIZE.name]
    deployments = []
    for level in sorted(set(layers["level"]), reverse=True):
        site_scores = layers[layers["level"] == level].set_index("site")["score"]
        for kind, group in _group_by_kind(sites, scheme).items():
            deployments.append(_Deployment(scheme, kind, level, "", group))
            names = {site: get_layer_name(site) if kind == BOTH else site.name for site in group}
            scores = pd.Series([site_scores[site.name] for site in group], list(names.values()))
            scores = scores.dropna().groupby(level=0, sort=False).sum()
            if len(scores) > 1:
                kept_count = min(max(len(scores) // 3, 1), MAX_UNQUANTIZED_LAYER_COUNT)
                kept_names = list(scores.nlargest(kept_count).index)
                other_sites = [site for site in group if names[site] not in kept_names]
                keep = ", ".join(kept_names)
                deployments.append(_Deployment(scheme, kind, level, keep, other_sites))
    return deployments


def _compare_precision(uniform_scores: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Return the table for `QuantizationResults.precision`."""
    mixed_scores = scores[scores["keep"] != ""]
    if mixed_scores.empty:
        return pd.DataFrame(columns=[*FORMAT_COLUMNS, "keep", "helps"])
    keys = FORMAT_COLUMNS
    rows = mixed_scores[[*keys, "keep"]].drop_duplicates(ignore_index=True)
    uniform_log_kl, mixed_log_kl = (  # KL is heavy-tailed over examples
        table.assign(value=np.log(table["kl"].clip(lower=MIN_KL)))
        for table in (uniform_scores.merge(rows[keys]), mixed_scores)
    )
    differences = compute_paired_differences(uniform_log_kl, mixed_log_kl, keys, "example")
    tests = run_paired_test(differences, keys, unit="example").set_index(keys)
    mixed_means = compute_weighted_means(mixed_scores, keys, SCORE_COLUMNS)
    return (
        rows.join(compute_weighted_means(uniform_scores, keys, SCORE_COLUMNS), on=keys)
        .join(mixed_means.add_suffix("_kept"), on=keys)
        .join(tests["sign"].gt(0).rename("helps"), on=keys)
    )
