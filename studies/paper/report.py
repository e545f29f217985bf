"""Writing the paper, and the headline values that the README quotes from it."""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from actstress.language.loops.scores import SOFT_CAP, run_link_tests
from actstress.replication.claims import CLAIMS
from actstress.reporting.writer import Report
from actstress.statistics.verdicts import MIXED, SUPPORTED, combine_verdicts
from studies.evidence import MASK_NAMES, PRE_NORM, Evidence, filter_rows
from studies.factorial.analysis import analyze_factorial, read_factorial_scores
from studies.language import rules
from studies.language.params import COPY_PROBABILITY, GREEDY_REPETITION, SCORES_FILE
from studies.when.analysis import analyze_gaps
from studies.why.analysis import analyze_causes, compute_verdicts
from studies.writing import (
    assert_statement,
    format_above_null,
    format_below_null,
    format_in_range,
    write_page,
)

PRE_ACTIVATION_SPIKE_MEASURE = "loss rise under spike at pre_activation"
POST_ACTIVATION_SPIKE_MEASURE = "loss rise under spike at post_activation"


def write_paper(evidence: Evidence, report_root: Path) -> Report:
    """Write the paper to `report_root` itself, from the analyses of the other studies."""
    gaps = analyze_gaps(evidence)
    factorial = analyze_factorial(read_factorial_scores(evidence))
    causes = analyze_causes(evidence)
    bound_shares = causes.bound_parts.set_index("activation")["share"]
    verdicts = compute_verdicts(causes)

    language_scores = pd.read_csv(evidence.get_language_directory() / SCORES_FILE)
    seed_means = rules.average_over_levels(language_scores)
    change_tests = filter_rows(rules.run_change_tests(seed_means), activation="tanh")
    language_verdicts = rules.compute_verdicts(change_tests, rules.run_floor_tests(seed_means))
    verdicts[10] = combine_verdicts(language_verdicts["verdict"])
    copy_scores = filter_rows(language_scores, measure=COPY_PROBABILITY, level=7, checkpoint="best")

    loop_defence_tests = pd.concat(
        run_link_tests(scores).defences for scores in evidence.read_pretrained_scores().values()
    )
    assert_statement(
        filter_rows(loop_defence_tests, change=SOFT_CAP)["sign"].min() > -1, "no cap reduces loops"
    )

    headline = _format_headline_values(gaps, factorial)
    claims = _summarize_claims(causes, bound_shares, change_tests, verdicts)
    claims_table = claims.astype(str).set_axis(["No.", "Verdict", "What we found"], axis=1)
    claims_table.insert(1, "The article's claim", claims["claim"].map(CLAIMS))
    return write_page(
        report_root,
        Path(__file__).with_name("page.md.jinja"),
        "How much does the activation function matter for robustness?",
        "In small networks it can matter a lot, but the winner depends on the norm, the width, "
        "the training and the fault.",
        numbers={"claims": claims, "headline": pd.DataFrame([headline])},
        tables={"claims": claims_table},
        figures=[],
        headline=headline,
        gaps=gaps,
        causes=causes,
        factorial=factorial,
        bound_shares=bound_shares,
        change_tests=change_tests,
        copy_probabilities=copy_scores.groupby("activation")["value"].mean(),
        loop_defence_tests=loop_defence_tests,
    )


def _format_headline_values(gaps: SimpleNamespace, factorial: SimpleNamespace) -> dict[str, str]:
    """Format the values in `headline.csv`, and assert each statement in `summary.txt`."""
    article_tests = filter_rows(gaps.training, site=PRE_NORM, measure=MASK_NAMES)
    assert_statement(
        filter_rows(article_tests, epochs=60)["sign"].eq(0).all(), "the undecided gap at 60 epochs"
    )
    no_norm_tests = filter_rows(factorial.effects, norm="none", width=128)
    return {
        "lead": format_above_null(article_tests, 0, epochs=12),
        "wide_lead": format_above_null(
            gaps.map, 0, arm="128 units", site=PRE_NORM, epochs=60, measure=["spike", "noise"]
        ),
        "no_norm_lead": format_above_null(no_norm_tests, 0, fill="zero", measure="plain gap"),
        "no_norm_deficit": format_below_null(
            no_norm_tests, 0, fill="centred", measure="defended gap"
        ),
    }


def _summarize_claims(
    causes: SimpleNamespace,
    bound_shares: pd.Series,
    change_tests: pd.DataFrame,
    verdicts: dict[str | int, str],
) -> pd.DataFrame:
    """Return the `verdict` and a one-`line` summary for each `claim` from 6 to 10."""
    assert_statement(causes.one_remedy["sign"].eq(-1).all(), "the summary of claim 8")
    assert_statement(
        list(verdicts.values())[-5:] == [MIXED, *[SUPPORTED] * 3, MIXED], "the claims' summaries"
    )
    assert_statement(
        filter_rows(change_tests, measure=GREEDY_REPETITION)["mean"].min() > 0,
        "the summary of claim 10",
    )
    gini_gap = format_above_null(causes.spread, 0, epochs=12)
    first_layer_gap = format_below_null(causes.first_layer, 0, measure=["spike", "noise"])
    harm_reduction = format_below_null(change_tests, 0, measure=PRE_ACTIVATION_SPIKE_MEASURE)
    harm_increase = format_above_null(change_tests, 0, measure=POST_ACTIVATION_SPIKE_MEASURE)
    shares = {name: format_in_range(0, 100, share, 0) for name, share in bound_shares.items()}
    summaries = {
        6: f"A bound is not always enough: Hardtanh gets {shares['hardtanh']}% of Tanh's lead "
        f"under spikes, but ReLU1 {shares['relu1']}%. "
        f"Nor is it needed: unbounded asinh gets {shares['asinh']}%.",
        7: f"Its units matter more evenly, by {gini_gap} points of the Gini coefficient.",
        8: "Together they do, in 40 layers. No one of them was enough alone.",
        9: "It does in the bottleneck. Under spikes and noise in the first layer, "
        f"it trails Tanh by {first_layer_gap} points.",
        10: f"Greedy loops do not fall. A spike harms Tanh {harm_reduction}% less before the "
        f"activation, and {harm_increase}% more after it.",
    }
    return pd.DataFrame(
        [(claim, verdicts[claim], summary) for claim, summary in summaries.items()],
        columns=["claim", "verdict", "line"],
    )
