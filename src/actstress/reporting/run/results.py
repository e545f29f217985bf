"""Load a run's scores, and compute the statistics that its report shows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from actstress.config.params import Params
from actstress.distortions import DISTORTIONS, MASKS
from actstress.distortions.distortion import INPUT_SITE
from actstress.evaluation.subset import load_subset_info
from actstress.models.checkpoints import get_checkpoint_path, read_checkpoint
from actstress.replication.claims import judge_claims
from actstress.replication.published import compare_published
from actstress.replication.settings import ARTICLE_SITE, is_article_network, list_changed_settings
from actstress.reporting.formatting import format_level
from actstress.reporting.names import get_activation_labels, get_scheme_labels
from actstress.statistics.chance_level import find_chance_level_activations
from actstress.statistics.drops import compute_drop_gaps
from actstress.statistics.estimates import clip_intervals, compute_group_means, estimate_mean
from actstress.statistics.metric import ACCURACY, METRICS
from actstress.statistics.scores import (
    CLEAN_MEASURE,
    compute_level_gaps,
    compute_measure_gaps,
    compute_robustness_scores,
    read_scores,
    subtract_baseline,
)
from actstress.statistics.seed_tables import (
    compute_seed_table,
    drop_distortions,
    drop_unreported_metrics,
    find_unscored_distortions,
    replace_undefined_losses,
    select_metric,
)
from actstress.statistics.summary import CONDITION_COLUMNS, summarize
from actstress.support.errors import UserError
from actstress.support.paths import (
    CHECKPOINT_DIRECTORY,
    CURVES_FILE,
    RAW_DATA_DIRECTORY,
    SCORE_DIRECTORY,
)


class RunResults:
    """The statistics of one run. Each attribute is also a variable of `report.md.jinja`.

    Args:
        params: The run's params.
        root: The directory that contains the run's `data/`.

    Attributes:
        metric: The metric of all estimates and gaps. Chance level and the claims use accuracy.
        unscored_distortions: The distortions that are left out, as they have no such metric.
        seed_table: Each seed's accuracy and `metric` at each level.
        data_info: The data set's metadata.
        activation_labels: The label of each activation, for prose and figures.
        scheme_labels: The label of each distortion that has a `scheme`.
        primary_site: The one site that the claims and `metrics` refer to.
        unit_count: The number of units at `primary_site`, or None if that is the weights.
        layer_count: The largest number of layers that have one of the distorted sites.
        omitted_levels: Descriptions of the levels that some site has no scores for.
        seed_means: Each seed's accuracy at each level, averaged over draws.
        level_estimates: The mean accuracy and its interval at each level.
        level_gaps: Paired tests of each activation minus the baseline, at each level.
        seed_measures: Each seed's clean score and robustness scores.
        measure_estimates: The mean of each measure, and its interval.
        measure_gaps: Paired tests of each activation minus the baseline, for each measure.
        drop_gaps: Paired tests of the drop from clean, where the clean gap is decided.
        chance_level_accuracies: The accuracy of each activation that is at chance level.
        diverged_seeds: The seeds that diverged, for each activation that has any.
        learning_curves: The training loss by activation, seed and epoch, without diverged seeds.
        claims: The verdicts on the article's claims. Empty for another network or data set.
        published: The comparison with the article's accuracies. Empty for other settings.

    Raises:
        UserError: If the stored scores do not match `params`.
    """

    def __init__(self, params: Params, root: Path) -> None:
        scores = read_scores(root / SCORE_DIRECTORY, params.distortions)
        self.params = params
        self.metric = METRICS[params.report.metric]
        self.data_info = load_subset_info(root / RAW_DATA_DIRECTORY, params.evaluate.examples)
        self.activation_labels = get_activation_labels(params.activation_names)
        self.scheme_labels = get_scheme_labels(
            {name: entry.scheme for name, entry in params.distortions.items()}
        )

        distorted_sites = params.evaluate.sites
        self.primary_site = ARTICLE_SITE if ARTICLE_SITE in distorted_sites else distorted_sites[0]
        checkpoint_directory = root / CHECKPOINT_DIRECTORY
        checkpoint_path = get_checkpoint_path(checkpoint_directory / params.activations[0], 0)
        widths_by_site = params.model.sites or read_checkpoint(checkpoint_path)[0].sites
        unit_counts = {width for widths in widths_by_site.values() for width in widths}
        _check_scores_match_params(scores, params, unit_counts | {self.data_info.classes})
        self.omitted_levels = _list_omitted_levels(scores, params)
        self.unit_count: int | None = None
        if self.primary_site in widths_by_site:
            self.unit_count = max(params.evaluate.select_layers(widths_by_site[self.primary_site]))
        self.layer_count = max(len(widths_by_site.get(site, ())) for site in distorted_sites)

        self.seed_table = drop_unreported_metrics(compute_seed_table(scores), self.metric)
        self.unscored_distortions = find_unscored_distortions(scores, self.metric)
        reported_seeds = drop_distortions(self.seed_table, self.unscored_distortions)
        self.seed_means = select_metric(reported_seeds, self.metric)
        self.level_estimates = self._estimate_levels(scores)
        accuracies = select_metric(self.seed_table, ACCURACY)
        self.chance_level_accuracies = find_chance_level_activations(accuracies, self.data_info)
        self._excluded_activations = (
            params.activation_names
            if params.baseline in self.chance_level_accuracies
            else list(self.chance_level_accuracies)
        )
        self.level_gaps = compute_level_gaps(
            self.seed_means, params.baseline, self._excluded_activations
        )
        self.seed_measures = compute_robustness_scores(self.seed_means)
        self.measure_estimates = clip_intervals(
            estimate_mean(self.seed_measures, ["activation", "site", "measure"]), self.metric.bounds
        )
        self.measure_gaps = compute_measure_gaps(
            self.seed_measures, params.baseline, self._excluded_activations
        )
        seed_gaps = subtract_baseline(self.seed_measures, params.baseline, ["site", "measure"])
        self.drop_gaps = compute_drop_gaps(
            seed_gaps, self.measure_gaps, ["activation"], self.metric
        )

        diverged_rows = accuracies[accuracies["value"].isna()]
        self.diverged_seeds = {
            name: sorted(set(seeds))
            for name, seeds in diverged_rows.groupby("activation", sort=False)["seed"]
        }
        self.learning_curves = pd.concat(self._read_learning_curves(checkpoint_directory))

        is_at_chance_level = scores["activation"].isin(self.chance_level_accuracies)
        eligible_scores = scores[~is_at_chance_level & (scores["site"] == self.primary_site)]
        empty_scores = eligible_scores.iloc[:0]
        changed_settings = list_changed_settings(params, self.primary_site)
        self.claims = judge_claims(eligible_scores if is_article_network(params) else empty_scores)
        self.published = compare_published(empty_scores if changed_settings else eligible_scores)

    @property
    def draw_noun(self) -> str:
        """The report's word for a draw: "mask" if every distortion is a mask, else "draw"."""
        function_names = {
            distortion_params.function or name
            for name, distortion_params in self.params.distortions.items()
        }
        return "mask" if function_names <= set(MASKS) else "draw"

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`: each activation's `clean` and `stressed` score.

        `stressed` averages all robustness scores, so that DVC's tables fit a screen. An activation
        with diverged seeds also gets their count, as `diverged`.
        """
        measures = self.select_primary_site(self.seed_measures)
        metric_names = measures["measure"].where(measures["measure"] == CLEAN_MEASURE, "stressed")
        seed_metrics = compute_group_means(
            measures.assign(metric=metric_names), ["activation", "metric", "seed"]
        )
        means = seed_metrics.groupby(["activation", "metric"])["value"].mean()
        metrics: dict[str, Any] = {name: {} for name in self.params.activation_names}
        for (name, metric_name), mean in means.items():
            metrics[name][metric_name] = (
                round(mean, self.metric.digits) if np.isfinite(mean) else None
            )
        for name, seeds in self.diverged_seeds.items():
            metrics[name]["diverged"] = len(seeds)
        return metrics

    def label_schemes(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with `scheme_labels` applied to its `distortion` or `measure` column."""
        column = "measure" if "measure" in table else "distortion"
        labels = table[column].map(lambda name: self.scheme_labels.get(name, name))
        return table.assign(**{column: labels})

    def select_ranked(self, gaps: pd.DataFrame) -> pd.DataFrame:
        """Select the `gaps` whose activation and baseline are both above chance level."""
        return gaps[~gaps["activation"].isin(self._excluded_activations)]

    def select_primary_site(self, table: pd.DataFrame) -> pd.DataFrame:
        """Select the rows of `table` at `primary_site` or at the input, with clean rows once."""
        rows = table[table["site"].isin([self.primary_site, INPUT_SITE])]
        keys = [key for key in ("activation", "measure", "seed") if key in rows]
        return rows.drop_duplicates(keys)

    def _estimate_levels(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Call `summarize`. If lower is better, the worst decile is `p90`, which replaces `p10`."""
        scores = drop_distortions(replace_undefined_losses(scores), self.unscored_distortions)
        estimates = summarize(scores, self.metric.name)
        if self.metric.higher_is_better:
            return estimates
        groups = scores.groupby(CONDITION_COLUMNS, sort=False)[self.metric.name]
        # Linear interpolation next to an infinite loss would give NaN.
        percentiles = groups.quantile(0.9, interpolation="higher").to_numpy()
        return estimates.assign(p10=percentiles).rename(columns={"p10": "p90"})

    def _read_learning_curves(self, checkpoint_directory: Path) -> Iterator[pd.DataFrame]:
        for directory_name, name in zip(
            self.params.activations, self.params.activation_names, strict=True
        ):
            curves = pd.read_csv(checkpoint_directory / directory_name / CURVES_FILE)
            curves = curves.assign(activation=name)
            yield curves[~curves["seed"].isin(self.diverged_seeds.get(name, []))]


def _list_omitted_levels(scores: pd.DataFrame, params: Params) -> list[str]:
    """List the levels that some site has no scores for, each once, as in `deletion at 0.3`."""
    descriptions = (
        f"{distortion} at {format_level(level)}"
        for (distortion, _), rows in scores.groupby(["distortion", "site"], sort=False)
        for level in sorted(set(params.distortions[distortion].levels) - set(rows["level"]))
    )
    return list(dict.fromkeys(descriptions))


def _check_scores_match_params(scores: pd.DataFrame, params: Params, unit_counts: set[int]) -> None:
    """Raise `UserError` unless `scores` has the activations, seeds, sites and levels of `params`.

    A built-in distortion's level may be absent if it has no effect at one of `unit_counts`.
    """
    if params.report.metric not in scores:
        raise UserError(
            f"{SCORE_DIRECTORY} has no column for report.metric={params.report.metric}; "
            "run `dvc repro`"
        )
    for distortion, rows in scores.groupby("distortion"):
        distortion_params = params.distortions[distortion]
        expected_levels = set(distortion_params.levels)
        if built_in := DISTORTIONS.get(distortion_params.function or distortion):
            for level in expected_levels - set(rows["level"]):
                if not all(built_in.has_effect(level, count) for count in unit_counts):
                    expected_levels.remove(level)
        expected_by_column: dict[str, set[Any]] = {
            "activation": set(params.activation_names),
            "seed": set(range(params.train.seeds)),
            "site": {INPUT_SITE} if INPUT_SITE in set(rows["site"]) else set(params.evaluate.sites),
            "level": expected_levels,
        }
        for column, expected in expected_by_column.items():
            actual = rows[column].unique().tolist()
            if set(actual) != expected:
                path = SCORE_DIRECTORY / f"{distortion}.csv"
                raise UserError(
                    f"{path}: column {column!r} has values {actual}, "
                    f"expected {sorted(expected)}; run `dvc repro`"
                )
