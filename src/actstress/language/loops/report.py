"""Writing the report on pretrained models' repetition loops, with a table column per model."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from actstress.language.loops.params import (
    CALIBRATION_WINDOW_COUNT,
    CONTINUATION_LENGTH,
    NGRAM_SIZE,
    NUCLEUS_TOP_P,
    PHRASE_LENGTH,
    PROMPT_LENGTH,
    LoopParams,
)
from actstress.language.loops.scores import (
    CONDITION_KEYS,
    GREEDY,
    LINK_DESCRIPTIONS,
    NUCLEUS,
    ORDINARY_TOKENS,
    PENALTY,
    REFERENCE_TEXT,
    SOFT_CAP,
    SPIKE,
    UNCHANGED,
    LinkTests,
    LoopScores,
    compute_perplexity_ratios,
    run_link_tests,
)
from actstress.reporting.figures.curves import plot
from actstress.reporting.figures.dots import plot_estimates
from actstress.reporting.figures.style import GRAY
from actstress.reporting.formatting import format_list, format_number, format_range
from actstress.reporting.tables import build_estimate_table, build_wide_table, format_test_cells
from actstress.reporting.writer import Report, SummaryTable, write_report
from actstress.statistics.estimates import clip_intervals, estimate_mean
from actstress.statistics.verdicts import (
    MIN_EFFECT_PERCENT,
    MIN_LOOP_POINTS,
    MIN_REINFORCEMENT_POINTS,
    combine_verdicts,
)

MAX_EXCERPT_CHARACTERS = 150
PERPLEXITY_LABEL_X = 140  # the right edge of the repetition figure, whose data ends at 100


def write_loop_report(
    output_directory: Path,
    scores_by_model: Mapping[str, LoopScores],
    params: LoopParams,
    text_name: str,
) -> Report:
    """Test each model's scores, and write the page, tables and figures.

    Args:
        output_directory: The directory to write into.
        scores_by_model: Each model's scores, by its label in the report.
        params: The settings with which the scores were measured.
        text_name: How the report names the text that provided the prompts.
    """
    tests_by_model = {label: run_link_tests(scores) for label, scores in scores_by_model.items()}
    scores = LoopScores(*_concatenate_model_tables(scores_by_model))
    link_tests = LinkTests(*_concatenate_model_tables(tests_by_model))
    verdicts = pd.DataFrame(
        {"model": label, "link": link, "verdict": verdict}
        for label, tests in tests_by_model.items()
        for link, verdict in tests.compute_verdicts().items()
    )
    repetition = _label_conditions(_estimate_percents(scores.texts, CONDITION_KEYS, "repetition"))
    probabilities = _estimate_percents(scores.chances, ["copies"])
    shares = _estimate_percents(scores.shares, ["tokens", "layer"])
    reference_texts = scores.texts[scores.texts["decoding"] == REFERENCE_TEXT]
    clean_losses = reference_texts.groupby("model")["loss"].mean()
    model_metadata = scores.model.join(np.exp(clean_losses.rename("perplexity")), on="model")
    repetition["perplexity"] = pd.concat(
        compute_perplexity_ratios(scores_by_model[label].texts, model_rows)
        for label, model_rows in repetition.groupby("model")
    )
    finding = (
        "The article argues in four links that dominant units make a language model loop. "
        f"The verdict on the whole is {combine_verdicts(verdicts['verdict'])}."
    )
    csv_tables = {
        "links": verdicts,
        "repetition": repetition,
        "chances": probabilities,
        "shares": shares,
        **link_tests._asdict(),
    }
    return write_report(
        output_directory,
        title=f"Do dominant units make {format_list(list(scores_by_model), 'or')} loop?",
        finding=finding,
        summary_table=SummaryTable("The verdict on each link:", _build_verdict_table(verdicts)),
        template_path=Path(__file__).with_name("report.md.jinja"),
        csv_tables={f"tables/{name}": table for name, table in csv_tables.items()},
        tables=_build_display_tables(link_tests, repetition),
        figures=_create_figures(repetition, probabilities, shares),
        repetition_ranges=_format_repetition_ranges(repetition),
        share_ranges=_format_share_ranges(shares),
        excerpts_by_model=_extract_excerpts(scores.samples),
        models=model_metadata.to_dict("records"),
        prompt_count=format_range(repetition["examples"], 0),
        text_name=text_name,
        prompt_length=PROMPT_LENGTH,
        continuation_length=CONTINUATION_LENGTH,
        phrase_length=PHRASE_LENGTH,
        ngram_size=NGRAM_SIZE,
        top_p=NUCLEUS_TOP_P,
        calibration_window_count=CALIBRATION_WINDOW_COUNT,
        params=params,
        min_effect_percent=MIN_EFFECT_PERCENT,
        min_loop_points=MIN_LOOP_POINTS,
        min_reinforcement_points=MIN_REINFORCEMENT_POINTS,
    )


def _concatenate_model_tables(
    tables_by_model: Mapping[str, Iterable[pd.DataFrame]],
) -> Iterator[pd.DataFrame]:
    """Concatenate the models' corresponding tables, adding the column `model`."""
    for tables in zip(*tables_by_model.values(), strict=True):
        table = pd.concat(tables, keys=list(tables_by_model), names=["model", None])
        yield table.reset_index("model").reset_index(drop=True)


def _estimate_percents(table: pd.DataFrame, keys: list[str], column: str = "value") -> pd.DataFrame:
    """Average a percentage `column` by model and `keys`, with an interval over prompts."""
    estimates = estimate_mean(table, ["model", *keys], column, "example")
    return clip_intervals(estimates).assign(interval_over="prompts")


def _format_repetition_ranges(repetition: pd.DataFrame) -> dict[str, str]:
    """Format the unchanged models' repetition by decoding, as a range over the models."""
    by_decoding = repetition[repetition["change"] == UNCHANGED].groupby("decoding")["mean"]
    return {str(decoding): format_range(means) for decoding, means in by_decoding}


def _format_share_ranges(shares: pd.DataFrame) -> dict[str, str]:
    """Format the top unit's share, as a range over the models.

    Keys start with `ordinary`, or with `atypical` for the maximum over all other token types.
    They end with `mean` or `max`, the reduction over layers.
    """
    layer_means = shares.groupby(["model", "tokens"], as_index=False)["mean"].mean()
    is_ordinary = layer_means["tokens"] == ORDINARY_TOKENS
    maxima = shares.groupby([shares["tokens"] == ORDINARY_TOKENS, "model"])["mean"].max()
    return {
        "ordinary_mean": format_range(layer_means.loc[is_ordinary, "mean"]),
        "atypical_mean": format_range(layer_means[~is_ordinary].groupby("model")["mean"].max()),
        "ordinary_max": format_range(maxima[True]),
        "atypical_max": format_range(maxima[False]),
    }


def _extract_excerpts(samples: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Return excerpts by model and condition label, for the last variant of each `change`.

    They are the end of the first prompt, and the start of each continuation.
    """
    excerpts_by_model = {}
    for model, model_rows in _label_conditions(samples).groupby("model", sort=False):
        last_variants = model_rows.drop_duplicates(["decoding", "change"], keep="last")
        # The texts are `repr` strings. Drop the quotation mark on the truncated side.
        excerpts = {"prompt": "…" + model_rows["prompt"].iloc[0][1:][-MAX_EXCERPT_CHARACTERS:]}
        continuations = last_variants["text"].str[:-1].str[:MAX_EXCERPT_CHARACTERS] + "…"
        excerpts.update(zip(last_variants["condition"], continuations, strict=True))
        excerpts_by_model[str(model)] = excerpts
    return excerpts_by_model


def _format_condition(row: Mapping[Any, Any]) -> str:
    suffixes = {
        UNCHANGED: "",
        SPIKE: f", spike {row['level']:g}, {row['layers']}",
        SOFT_CAP: f", soft cap at {row['level']:g}%",
        PENALTY: f", penalty {row['level']:g}",
    }
    return row["decoding"] + suffixes[row["change"]]


def _label_conditions(table: pd.DataFrame) -> pd.DataFrame:
    """Sort `table` by decoding, and add a display label as the column `condition`."""
    decoding_order = {REFERENCE_TEXT: 0, NUCLEUS: 1, GREEDY: 2}
    table = table.sort_values(
        "decoding", key=lambda decodings: decodings.map(decoding_order), kind="stable"
    )
    return table.assign(condition=[_format_condition(row) for row in table.to_dict("records")])


def _format_ratio(ratio: float) -> str:
    return f"×{ratio:,.0f}" if ratio >= 10 else f"×{format_number(ratio)}"


def _build_verdict_table(verdicts: pd.DataFrame) -> pd.DataFrame:
    labels = [f"Link {link}: {LINK_DESCRIPTIONS[link]}" for link in verdicts["link"]]
    return build_wide_table(verdicts.assign(link=labels), ["link"], verdicts["verdict"], "model")


def _build_display_tables(
    link_tests: LinkTests, repetition: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    unchanged_repetition = repetition[repetition["change"] == UNCHANGED]
    return {
        "repetition": build_estimate_table(unchanged_repetition, ["decoding"], 1, "model"),
        "reinforcement": _build_test_table(link_tests.reinforcement, "measure"),
        "dominance": _build_test_table(link_tests.dominance, "tokens"),
        "spikes": _build_test_table(_label_conditions(link_tests.spikes), "condition"),
        "defences": _build_test_table(_label_conditions(link_tests.defences), "condition"),
    }


def _build_test_table(tests: pd.DataFrame, row_key: str) -> pd.DataFrame:
    """Tabulate `tests` by `row_key` and model, marked ✓ or ✗, with any perplexity ratio."""
    cells = format_test_cells(tests.assign(sign=tests["holds"], expected_sign=1), 1)
    if "cost" in tests:
        ratios = (1 + tests["cost"] / 100).map(_format_ratio)
        cells = [f"{cell}, {ratio}" for cell, ratio in zip(cells, ratios, strict=True)]
    return build_wide_table(tests, [row_key], cells, "model")


def _create_figures(
    repetition: pd.DataFrame, probabilities: pd.DataFrame, shares: pd.DataFrame
) -> Iterator[tuple[str, Figure]]:
    yield "repetition", _plot_repetition(repetition)
    yield "copies", _plot_copy_probabilities(probabilities)
    yield "shares", _plot_top_shares(shares)


def _plot_repetition(repetition: pd.DataFrame) -> Figure:
    """Plot each condition's repetition and perplexity ratio, with one panel per model."""
    xlabels = dict.fromkeys(repetition["model"], f"repeated {NGRAM_SIZE}-grams (%)")
    estimates = repetition.assign(measure=repetition["model"])
    figure = plot_estimates(estimates, "condition", xlabels, color_column="change")
    conditions = list(repetition["condition"].unique())
    by_model = repetition.groupby("model", sort=False)
    for axes, (_, model_rows) in zip(figure.axes, by_model, strict=True):
        axes.set(xlim=(-3, PERPLEXITY_LABEL_X), xticks=[0, 50, 100])
        axes.text(PERPLEXITY_LABEL_X, -0.7, "perplexity", ha="right", size=8, color=GRAY)
        for condition, ratio in zip(model_rows["condition"], model_rows["perplexity"], strict=True):
            y = conditions.index(condition)
            axes.text(PERPLEXITY_LABEL_X, y, _format_ratio(ratio), ha="right", va="center", size=7)
    return figure


def _plot_copy_probabilities(probabilities: pd.DataFrame) -> Figure:
    # `plot` takes the x values from `level`, and draws a panel per `distortion`.
    curves = probabilities.rename(columns={"copies": "level"})
    curves = curves.assign(distortion="a repeated phrase")
    ylabel = "chance of its next token (%)"
    return plot(curves, lines="model", xlabel="earlier copies", ylabel=ylabel, ylim=(0, 100))


def _plot_top_shares(shares: pd.DataFrame) -> Figure:
    curves = shares.rename(columns={"layer": "level", "model": "distortion"})
    figure = plot(curves, lines="tokens", xlabel="layer", ylabel="top unit's share of energy (%)")
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.xaxis.set_major_formatter("{x:.0f}")
    return figure
