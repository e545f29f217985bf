"""Create the figures of a run's report."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from actstress.distortions import MASKS
from actstress.replication.settings import ARTICLE_SITE
from actstress.reporting.figures.curves import plot
from actstress.reporting.figures.dots import plot_estimates
from actstress.reporting.figures.heatmap import plot_heatmaps
from actstress.reporting.figures.lines import plot_learning_curves
from actstress.reporting.names import SITE_LABELS, get_distortion_label, label_activations
from actstress.reporting.run.results import RunResults
from actstress.statistics.metric import ACCURACY
from actstress.statistics.scores import CLEAN_MEASURE
from actstress.support.schema import is_dotted_path


def iter_run_figures(results: RunResults) -> Iterator[tuple[str, Figure]]:
    """Yield the file stem and figure of each plot that applies to `results`."""
    params = results.params
    metric = results.metric
    is_accuracy = metric == ACCURACY
    published = results.published if is_accuracy else results.published.iloc[:0]
    baseline_guide = results.task.get_guide(metric, results.level_estimates["mean"])
    apply_labels = partial(label_activations, labels=results.activation_labels)
    color_order = list(results.activation_labels.values())
    # Loading a user's distortion function would import torch, so it gets the default axis.
    built_in_distortions = [
        distortion_params.create_distortion(results.scheme_labels.get(name, name))
        for name, distortion_params in params.distortions.items()
        if not is_dotted_path(distortion_params.function or name)
    ]

    levels_figure = plot(
        apply_labels(results.label_schemes(results.level_estimates)).replace({"site": SITE_LABELS}),
        ylabel=metric.format_axis_label(),
        ylim=metric.bounds if is_accuracy else None,
        guide=baseline_guide,
        markers=apply_labels(published).assign(
            site=SITE_LABELS[ARTICLE_SITE], mean=published["published"]
        ),
        note="Hollow markers: the article's figures." if len(published) else "",
        distortions=built_in_distortions,
    )
    yield metric.name, levels_figure

    level_gaps = results.label_schemes(results.select_ranked(results.level_gaps))
    if len(level_gaps):
        baseline_label = results.activation_labels[params.baseline]
        gaps_figure = plot(
            apply_labels(level_gaps).replace({"site": SITE_LABELS}),
            names=color_order,
            ylabel=metric.format_difference_label(f"{metric.label} minus {baseline_label}'s"),
            guide=(0, ""),
            distortions=built_in_distortions,
        )
        yield "differences", gaps_figure

    estimates, seed_measures = (
        apply_labels(table.assign(measure=table["measure"].map(get_distortion_label)))
        for table in map(
            results.select_primary_site,
            map(results.label_schemes, (results.measure_estimates, results.seed_measures)),
        )
    )
    xlabels = {
        measure: metric.format_axis_label()
        if measure == CLEAN_MEASURE
        else metric.format_robustness_label()
        for measure in estimates["measure"]
    }
    seeds_figure = plot_estimates(
        estimates,
        "activation",
        xlabels,
        seed_measures,
        # A guide far below every dot would stretch the x axis until the dots overlap.
        guide=baseline_guide if results.chance_level_scores else None,
        color_order=color_order,
    )
    yield "seeds", seeds_figure

    yield "learning", plot_learning_curves(apply_labels(results.learning_curves))
    if example_masks := sample_example_masks(results):
        yield "masks", plot_heatmaps(example_masks, "multiplier")


def sample_example_masks(results: RunResults) -> dict[str, pd.DataFrame]:
    """Sample one mask per level, as a table [levels, units] for each mask distortion."""
    masks = {}
    for name, distortion_params in results.params.distortions.items():
        if (distortion_params.function or name) in MASKS and results.unit_count:
            distortion = distortion_params.create_distortion(name)
            rows = {
                f"{level:g}": distortion.sample_masks(level, results.unit_count, 1, seed=0)[0]
                for level in distortion_params.levels
            }
            masks[name] = pd.DataFrame(rows).T.rename_axis(index="level", columns="unit")
    return masks
