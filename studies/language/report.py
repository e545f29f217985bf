"""The report on the language models that the study trains, with its tables and figures."""

from collections import Counter
from collections.abc import Iterator
from math import inf
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from actstress.config.serialization import to_yaml
from actstress.reporting.figures.curves import plot
from actstress.reporting.figures.dots import plot_estimates
from actstress.reporting.figures.style import GRAY
from actstress.reporting.formatting import format_estimate, format_number
from actstress.reporting.names import SITE_LABELS, get_activation_labels, label_activations
from actstress.reporting.tables import build_estimate_table, build_test_table, build_wide_table
from actstress.reporting.writer import Report, SummaryTable, write_report
from actstress.statistics.estimates import compute_group_means, estimate_mean
from actstress.statistics.verdicts import (
    CONTRADICTED,
    MIN_EFFECT_PERCENT,
    MIN_LOOP_POINTS,
    MIN_REINFORCEMENT_POINTS,
    NOT_TESTED,
    SUPPORTED,
    combine_verdicts,
)
from actstress.support.files import update_output_directory
from studies.language import rules
from studies.language.params import (
    COPY_PROBABILITY,
    GREEDY_REPETITION,
    LOW_TEMPERATURE,
    MODELS_FILE,
    NGRAM_SIZE,
    PILOT_FILE,
    RATES_FILE,
    REAL_TEXT_REPETITION,
    SAMPLED_REPETITION,
    SAMPLES_FILE,
    SCORES_FILE,
    SNAPSHOT_COUNT,
    LanguageParams,
    StudyChoices,
)
from studies.language.text import Corpus

SUMMARY_CAPTION = (
    "Tanh's change from GELU in percent, with 95% intervals over paired seeds. "
    f"✓ is clearly a cut of over {MIN_EFFECT_PERCENT}%, and ✗ is clearly not, "
    "after Holm's correction."
)
PUBLISHED_LOSS_TOLERANCE_NATS = 0.05
BEST_GELU_QUERY = "activation == 'gelu' and checkpoint == 'best'"
SAMPLE_TITLES = {  # keyed by the measures whose generated text the report shows
    GREEDY_REPETITION: "Greedy",
    "repetition after repeats": "After repeats",
    "repetition under spike at pre_activation": "Under a spike before the activation",
}
CHECKPOINT_TITLES = {"best": "at the best checkpoint", "matched": "at matched loss"}
DECODING_LABELS = {GREEDY_REPETITION: "greedy", SAMPLED_REPETITION: "low temperature"}


def write_language_report(
    params: LanguageParams, score_directory: Path, output_directory: Path
) -> Report:
    """Write the report on the files that `run_language_study` wrote to `score_directory`."""
    scores = pd.read_csv(score_directory / SCORES_FILE)
    models = pd.read_csv(score_directory / MODELS_FILE)
    tuning_losses = pd.read_csv(score_directory / RATES_FILE)
    pilot_estimates = pd.read_csv(score_directory / PILOT_FILE)
    samples = pd.read_csv(score_directory / SAMPLES_FILE)
    choices = StudyChoices.from_directory(score_directory)

    seed_means = rules.average_over_levels(scores)
    estimates = estimate_mean(seed_means, ["activation", *rules.TEST_COLUMNS])
    floor_tests = rules.run_floor_tests(seed_means)
    change_tests = rules.run_change_tests(seed_means)
    verdicts = rules.compute_verdicts(change_tests, floor_tests)
    change_tests = change_tests.merge(verdicts)
    claim_verdicts = verdicts.groupby("activation", sort=False)["verdict"].agg(combine_verdicts)

    changes_table = _build_changes_table(change_tests).set_index("Activation")
    numbers = {
        "verdicts": verdicts,
        "comparisons": change_tests.drop(columns="sign"),
        "symptoms": floor_tests,
        "summary": estimates,
        "seeds": seed_means,
        "models": models,
        "rates": tuning_losses,
        "pilot": pilot_estimates,
    }
    tables = {
        "symptoms": _build_floor_table(floor_tests),
        "changes": changes_table.reset_index(),
        "scores": _build_scores_table(estimates),
        "models": _build_models_table(models, choices.rates),
        "rates": _build_rates_table(tuning_losses),
    }
    rate_bounds = min(params.train.rates), max(params.train.rates)
    gelu_losses = models.query(BEST_GELU_QUERY)[["validation_loss", "test_loss"]]
    with update_output_directory(output_directory, is_tracked=True) as staging_directory:
        return write_report(
            staging_directory,
            title="Does Tanh keep a language model from degenerating?",
            finding=_format_finding(claim_verdicts["tanh"], verdicts),
            summary_table=SummaryTable(SUMMARY_CAPTION, changes_table.loc[["tanh"]]),
            template_path=Path(__file__).with_name("report.md.jinja"),
            csv_tables=numbers,
            tables=tables,
            figures=_iter_figures(scores, seed_means, change_tests),
            params=params,
            choices=choices,
            ngram_size=NGRAM_SIZE,
            low_temperature=LOW_TEMPERATURE,
            snapshot_count=SNAPSHOT_COUNT,
            min_effect_percent=MIN_EFFECT_PERCENT,
            min_loop_points=MIN_LOOP_POINTS,
            min_reinforcement_points=MIN_REINFORCEMENT_POINTS,
            min_loss_increase=rules.MIN_LOSS_INCREASE_NATS,
            statistical_power=rules.STATISTICAL_POWER,
            matched_loss_differences=_compute_matched_loss_differences(models),
            gelu_means=estimates.query(BEST_GELU_QUERY).set_index("measure")["mean"],
            copy_probabilities=_compute_copy_probabilities(scores),
            claim_verdicts=claim_verdicts,
            activation_labels=get_activation_labels(models["activation"].unique()),
            required_seed_counts=pilot_estimates["needed"],
            activations_at_rate_bound=[
                activation for activation, rate in choices.rates.items() if rate in rate_bounds
            ],
            models=models,
            gelu_held_out_loss=gelu_losses.mean(axis=None),
            published_loss_tolerance=PUBLISHED_LOSS_TOLERANCE_NATS,
            trigram_loss=Corpus().compute_trigram_loss(),
            samples=list(_iter_samples(samples)),
            params_yaml=to_yaml(params.model_dump(mode="json", exclude_none=True)),
        )


def _format_finding(claim_verdict: str, verdicts: pd.DataFrame) -> str:
    verdict_counts = Counter(verdicts.loc[verdicts["activation"] == "tanh", "verdict"])
    tested_count = verdict_counts.total() - verdict_counts[NOT_TESTED]
    return (
        f"The verdict on claim 10, that Tanh reduces degeneration, is {claim_verdict}. "
        f"Of {tested_count} measures tested, Tanh clearly cuts {verdict_counts[SUPPORTED]} "
        f"by over {MIN_EFFECT_PERCENT}%, and clearly falls short of that in "
        f"{verdict_counts[CONTRADICTED]}."
    )


def _compute_copy_probabilities(scores: pd.DataFrame) -> pd.Series:
    """Return each activation's mean probability of a phrase after one copy, at matched loss."""
    rows = scores.query(
        f"measure == '{COPY_PROBABILITY}' and level == 1 and checkpoint == 'matched'"
    )
    return rows.groupby("activation")["value"].mean()


def _compute_matched_loss_differences(models: pd.DataFrame) -> pd.DataFrame:
    """Return each activation's `mean` and `max_abs` difference from GELU's matched loss."""
    matched_models = models[models["checkpoint"] == "matched"]
    losses = matched_models.pivot(index="seed", columns="activation", values="validation_loss")
    differences = losses.drop(columns="gelu").sub(losses["gelu"], axis=0)
    return pd.DataFrame({"mean": differences.mean(), "max_abs": differences.abs().max()})


def _iter_samples(samples: pd.DataFrame) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each sample's title, with its prompt, the real text and each activation's text."""
    best_samples = samples[samples["checkpoint"] == "best"]
    real_text = best_samples.loc[best_samples["measure"] == "real text", "text"].iloc[0]
    for measure, title in SAMPLE_TITLES.items():
        rows = best_samples[best_samples["measure"] == measure]
        generated_texts = rows.set_index("activation")["text"].to_dict()
        yield title, {"prompt": rows["prompt"].iloc[0], "real text": real_text, **generated_texts}


def _build_floor_table(floor_tests: pd.DataFrame) -> pd.DataFrame:
    rows = floor_tests.assign(floor=floor_tests["floor"].map("{:g}".format))
    cells = _format_estimates(floor_tests) + floor_tests["sign"].map({1: " ✓", -1: "", 0: ""})
    return build_wide_table(rows, ["measure", "floor"], cells, "checkpoint")


def _build_changes_table(change_tests: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the changes from GELU. A measure that is not tested gets no ✓ or ✗."""
    signs = change_tests["holds"].where(change_tests["verdict"] != NOT_TESTED, 0)
    keys = ["activation", "measure", "verdict"]
    return build_test_table(change_tests.assign(sign=signs, expected_sign=1), keys, 1, "checkpoint")


def _build_scores_table(estimates: pd.DataFrame) -> pd.DataFrame:
    cells = _format_estimates(estimates)
    return build_wide_table(estimates, ["checkpoint", "measure"], cells, "activation")


def _build_models_table(models: pd.DataFrame, learning_rates: dict[str, float]) -> pd.DataFrame:
    keys = ["checkpoint", "activation"]
    losses = models.melt([*keys, "seed"], ["validation_loss", "test_loss"], "measure")
    losses["value"] = losses["value"].where(losses["value"] < inf)
    mean_counts = models.groupby(keys)[["weights", "step"]].mean().map("{:,.0f}".format)
    estimates = estimate_mean(losses, [*keys, "measure"]).join(mean_counts, on=keys)
    estimates["rate"] = estimates["activation"].map(learning_rates)
    return build_estimate_table(estimates, [*keys, "rate", *mean_counts], digits=3)


def _build_rates_table(tuning_losses: pd.DataFrame) -> pd.DataFrame:
    means = compute_group_means(tuning_losses, ["activation", "rate"], "validation_loss")
    cells = (format_number(loss, 3) for loss in means["value"])
    return build_wide_table(means, ["activation"], cells, "rate")


def _format_estimates(estimates: pd.DataFrame) -> pd.Series:
    """Format each mean and its interval, with 3 decimal places for a loss and otherwise 1."""
    cells = []
    for row in estimates.to_dict("records"):
        digits = 3 if row["measure"].startswith("loss") else 1
        cells.append(format_estimate(row, digits))
    return pd.Series(cells, estimates.index)


def _iter_figures(
    scores: pd.DataFrame, seed_means: pd.DataFrame, change_tests: pd.DataFrame
) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each of the report's plots."""
    activation_labels = get_activation_labels(scores["activation"].unique())
    scores = label_activations(scores, activation_labels)
    seed_means = label_activations(seed_means, activation_labels)
    yield "changes", _plot_changes(change_tests[change_tests["activation"] == "tanh"])
    yield "repetition", _plot_repetition(seed_means[seed_means["checkpoint"] == "best"])

    keys = ["activation", "measure", "level"]
    best_scores = compute_group_means(scores[scores["checkpoint"] == "best"], [*keys, "seed"])
    # `plot` draws one panel per `distortion`.
    curves = estimate_mean(best_scores, keys).rename(columns={"measure": "distortion"})
    yield "copies", _plot_copy_probabilities(curves)
    yield "recovery", _plot_recovery(curves)


def _plot_changes(change_tests: pd.DataFrame) -> Figure:
    """Plot Tanh's percent change in each measure, with lines at zero and at the margin."""
    site_replacements = {f"at {site}": label for site, label in SITE_LABELS.items()}
    labels = change_tests["measure"].replace(site_replacements, regex=True)
    is_untested = change_tests["verdict"] == NOT_TESTED
    rows = change_tests.assign(
        row=labels.mask(is_untested, labels + " (not tested)"),
        measure=change_tests["checkpoint"].map(CHECKPOINT_TITLES),
        muted=is_untested,
    )
    xlabels = dict.fromkeys(CHECKPOINT_TITLES.values(), "Tanh's change from GELU (%)")
    figure = plot_estimates(rows, "row", xlabels)
    for axes in figure.axes:
        axes.axvline(0, color=GRAY, linewidth=0.8)
        axes.axvline(-MIN_EFFECT_PERCENT, color=GRAY, linewidth=0.8, linestyle=(0, (4, 3)))
        axes.text(
            -MIN_EFFECT_PERCENT,
            0.99,
            f"−{MIN_EFFECT_PERCENT}% ",
            transform=axes.get_xaxis_transform(),
            color=GRAY,
            size=8,
            ha="right",
            va="top",
        )
    figure.axes[1].sharex(figure.axes[0])
    figure.axes[0].autoscale(axis="x")
    return figure


def _plot_repetition(seed_means: pd.DataFrame) -> Figure:
    """Plot each activation's repetition under each decoding, with a line at the real text's."""
    real_text_mean = seed_means.loc[seed_means["measure"] == REAL_TEXT_REPETITION, "value"].mean()
    decodings = seed_means["measure"].map(DECODING_LABELS)
    rows = seed_means.assign(measure=decodings).dropna(subset="measure")
    xlabels = dict.fromkeys(DECODING_LABELS.values(), f"repeated {NGRAM_SIZE}-grams (%)")
    estimates = estimate_mean(rows, ["activation", "measure"])
    figure = plot_estimates(
        estimates, "activation", xlabels, rows, guide=(real_text_mean, "real text")
    )
    for axes in figure.axes:
        axes.set_xlim(-3, 103)
    return figure


def _plot_copy_probabilities(curves: pd.DataFrame) -> Figure:
    rows = curves[curves["distortion"] == COPY_PROBABILITY].assign(distortion="a repeated phrase")
    ylabel = "chance of its next character (%)"
    return plot(rows, xlabel="earlier copies", ylabel=ylabel, ylim=(0, 100))


def _plot_recovery(curves: pd.DataFrame) -> Figure:
    rows = curves[curves["distortion"].str.startswith("loss rise after")]
    return plot(
        rows.assign(distortion=rows["distortion"].str.removeprefix("loss rise ")),
        xlabel="characters after the prompt",
        ylabel="rise in loss (nats)",
        guide=(0, "recovered"),
    )
