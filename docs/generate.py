"""Regenerate the generated blocks and figures of the README and docs: `python -m docs.generate`.

A block is the text between `<!-- generated: NAME ARGUMENT... -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from actstress.replication.claims import CLAIMS
from actstress.reporting.figures.style import (
    PALETTE,
    create_panels,
    estimate_label_width,
    save_figure,
    use_style,
)
from actstress.reporting.formatting import format_number, format_range
from actstress.reporting.markup import to_markdown
from actstress.statistics.verdicts import SUPPORTED
from docs import activation_facts
from docs.api_reference import render_api_reference

ROOT = Path(__file__).parents[1]
STUDY_REPORT_DIRECTORY = ROOT / "studies/reports"
BLOCK_PATTERN = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def format_headline() -> str:
    """Fill in the main finding. Building the paper asserts the direction of each number."""
    headline_path = STUDY_REPORT_DIRECTORY / "tables/headline.csv"
    (values,) = pd.read_csv(headline_path, dtype=str).to_dict("records")
    return (ROOT / "studies/paper/summary.txt").read_text("utf-8").format(**values).strip()


def format_claims() -> str:
    """Tabulate the claims: the first five from the default run, and the others from the paper."""
    rows = []
    for claim, claim_rows in pd.read_csv(ROOT / "reports/tables/claims.csv").groupby("claim"):
        if (claim_rows["verdict"] != SUPPORTED).any():
            raise AssertionError(
                f"claim {claim} has verdicts {claim_rows['verdict'].tolist()}, expected "
                f"{SUPPORTED!r}; rewrite its template in `format_claims`"
            )
        template = "Their SD is {} times Tanh's." if claim == 5 else "It is {} points ahead."
        rows.append((claim, SUPPORTED, template.format(format_range(claim_rows["mean"]))))
    rows += pd.read_csv(STUDY_REPORT_DIRECTORY / "tables/claims.csv").itertuples(index=False)
    table = pd.DataFrame(
        [(str(claim), CLAIMS[claim], verdict, finding) for claim, verdict, finding in rows],
        columns=["", "The article's claim", "Verdict", "We found"],
    )
    return to_markdown(table)


def format_replication() -> str:
    """State how many of the article's published figures the default run reproduces."""
    agrees = pd.read_csv(ROOT / "reports/tables/published.csv")["agrees"]
    subject = f"{agrees.sum()} of the article's {len(agrees)} published figures"
    return f"{subject} [agree with ours](reports/README.md)."


def format_benchmarks(device_type: str, *sections: str) -> str:
    """Tabulate each of the benchmark `sections` that has results for `device_type`."""
    results = _read_benchmark_results(device_type)
    paragraphs = []
    for section in sections:
        if section in results:
            table = pd.DataFrame(results[section]["rows"]).map(_format_benchmark_value)
            paragraphs.append(to_markdown(table))
            paragraphs.append(f"`{section}`, measured on {results[section]['hardware']}.")
    return "\n\n".join(paragraphs) or "Not measured."


def format_speed() -> str:
    """Summarize the CPU benchmarks of the pipeline and of training."""
    results = _read_benchmark_results("cpu")
    training = results["training"]
    repro_seconds = results["pipeline"]["rows"][1]["Time (s)"]
    # The first row is sequential training, and the last is actstress.
    speed_ups = [row["actstress's speed-up"] for row in training["rows"]]
    return (
        f"On {training['hardware']}, `dvc repro` takes {repro_seconds:.0f} s. "
        f"Training is {speed_ups[0]:.1f}× as fast as one network at a time, and "
        f"{min(speed_ups[1:-1]):.1f}× as fast as the best other method."
    )


def format_activations() -> str:
    return to_markdown(activation_facts.build_activation_table())


BLOCK_FORMATTERS: dict[str, Callable[..., str]] = {
    "api": render_api_reference,
    "opening": format_headline,
    "replication": format_replication,
    "claims": format_claims,
    "speed": format_speed,
    "benchmark": format_benchmarks,
    "activations": format_activations,
}


def regenerate_blocks(text: str) -> str:
    """Return a page's `text` with the contents of every generated block replaced."""

    def format_block(match: re.Match[str]) -> str:
        start_marker, directive, end_marker = match.groups()
        name, *arguments = directive.split()
        return f"{start_marker}{BLOCK_FORMATTERS[name](*arguments)}\n{end_marker}"

    return BLOCK_PATTERN.sub(format_block, text)


def list_pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@use_style()
def plot_training_speed() -> Figure:
    """Plot the networks that each method trains per second on a CPU."""
    result = _read_benchmark_results("cpu")["training"]
    table = pd.DataFrame(result["rows"]).set_index("Method")[::-1]
    left_margin = estimate_label_width(table.index) + 0.3
    figure, grid = create_panels(
        1, 1, (4, 2), left_margin=left_margin, right_margin=0.4, footnote=result["hardware"]
    )
    axes = grid[0, 0]
    colors = [PALETTE[0] if method == "actstress" else "#bbbbbb" for method in table.index]
    bars = axes.barh(table.index, table["Networks/s"], color=colors)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_xlabel("networks trained per second, warm")
    return figure


def main() -> None:
    for page in list_pages():
        page.write_text(regenerate_blocks(page.read_text("utf-8")), "utf-8")
    save_figure(activation_facts.plot_activations(), ROOT / "docs/figures/activations.png")
    save_figure(plot_training_speed(), ROOT / "docs/figures/training.png")


def _format_benchmark_value(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return format_number(value, 3 if 0.001 <= value < 0.01 else 2)


def _read_benchmark_results(device_type: str) -> dict[str, Any]:
    """Return the `hardware` and `rows` of each section that was measured on `device_type`."""
    return json.loads((ROOT / "benchmarks/results.json").read_text()).get(device_type, {})


if __name__ == "__main__":
    main()
