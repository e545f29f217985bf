"""Write a report: its page (Markdown, HTML), tables (CSV, Markdown, LaTeX) and figures."""

import html
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from actstress.reporting.figures.style import save_figure
from actstress.reporting.formatting import format_level, format_list, format_number
from actstress.reporting.latex import to_latex_table
from actstress.reporting.markup import (
    MAX_EXPANDED_ROWS,
    escape_markdown,
    to_collapsible_markdown,
    to_csv,
    to_markdown,
)
from actstress.support.files import write_text

MARKDOWN_PARSER = MarkdownIt().enable("table")
HTML_TEMPLATE_PATH = Path(__file__).with_name("page.html")


class SummaryTable(NamedTuple):
    """The small table of formatted text that follows a report's finding."""

    caption: str
    table: pd.DataFrame


class Report(SimpleNamespace):
    """The contents of a written report. It prints as `text`, and a notebook displays `html`.

    Each CSV file is also a DataFrame attribute, named by the file's stem: `gaps` for `gaps.csv`.

    Attributes:
        finding: The main result, as plain text.
        text: The summary (the finding and its table), as plain text.
        html: The whole page, as an HTML fragment with embedded figures.
    """

    def __repr__(self) -> str:
        return str(self.text)

    def _repr_html_(self) -> str:
        return str(self.html)


def write_report(
    output_directory: Path,
    *,
    title: str,
    finding: str,
    summary_table: SummaryTable | None = None,
    extra_summary_tables: Mapping[str, SummaryTable] | None = None,
    template_path: Path,
    csv_tables: Mapping[str, pd.DataFrame],
    tables: Mapping[str, pd.DataFrame],
    figures: Iterable[tuple[str, Figure]],
    **template_variables: Any,
) -> Report:
    """Write `README.md`, `report.html`, and the tables and figures of a report.

    Args:
        output_directory: The destination. Pass a staging directory, so that the previous report
            is replaced only when this one is complete.
        title: The page's heading, as plain text.
        finding: The sentences under the heading, as plain text.
        summary_table: The table under the finding. It is added to `tables` as `answer`.
        extra_summary_tables: The tables that follow it, which are added to `tables` by name.
        template_path: The Jinja template for the rest of the page. It receives `tables`, and has
            the filters `to_markdown`, `escape_markdown`, `format_number`, `format_level` and
            `format_list`.
        csv_tables: Unrounded tables, for `NAME.csv`. A name may include a subdirectory, as in
            `tables/layers`.
        tables: Tables of formatted text, for `tables/NAME.md` and `tables/NAME.tex`.
        figures: (name, figure) pairs, for `figures/NAME.png` and `figures/NAME.pdf`.
        **template_variables: Additional variables for `template_path`.
    """
    markdown_blocks = [f"# {escape_markdown(title)}", f"**{escape_markdown(finding)}**"]
    text_blocks = [finding]
    summary_tables = {"answer": summary_table} if summary_table else {}
    for name, (caption, table) in (summary_tables | dict(extra_summary_tables or {})).items():
        tables = {name: table, **tables}
        markdown_blocks += [escape_markdown(caption), to_collapsible_markdown(table)]
        text_blocks += [caption, table.to_string(index=False, max_rows=MAX_EXPANDED_ROWS)]
    markdown_blocks.append(_render_template(template_path, tables=tables, **template_variables))
    markdown = "\n\n".join(markdown_blocks)

    write_text(output_directory / "README.md", markdown)
    write_text(output_directory / "report.html", _render_html_page(title, markdown))
    for name, table in csv_tables.items():
        write_text(output_directory / f"{name}.csv", to_csv(table))
    for name, table in tables.items():
        write_text(output_directory / "tables" / f"{name}.md", to_markdown(table))
        write_text(output_directory / "tables" / f"{name}.tex", to_latex_table(table))
    for name, figure in figures:
        for suffix in ("png", "pdf"):
            save_figure(figure, output_directory / "figures" / f"{name}.{suffix}")

    return Report(
        **{Path(name).name: table for name, table in csv_tables.items()},
        finding=finding,
        text="\n\n".join(text_blocks),
        html=_render_notebook_html(markdown, output_directory),
    )


def _render_template(template: Path, **variables: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(template.parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_number": format_number,
        "format_level": format_level,
        "format_list": format_list,
        "escape_markdown": escape_markdown,
        "to_markdown": to_collapsible_markdown,
    }
    return environment.get_template(template.name).render(variables)


def _render_html_page(title: str, markdown: str) -> str:
    """Render `report.html`. Relative links to a `README.md` become links to its `report.html`."""
    body = MARKDOWN_PARSER.render(markdown)
    body = re.sub(r'(<a href="[\w./-]*)README\.md', r"\1report.html", body)
    before_title, before_body, after_body = HTML_TEMPLATE_PATH.read_text("utf-8").split("{}")
    return before_title + html.escape(title) + before_body + body + after_body


def _render_notebook_html(markdown: str, report_directory: Path) -> str:
    """Render an HTML fragment with embedded figures and no relative links.

    A notebook cannot load files from `report_directory`. Everything from the first section heading
    on is collapsed, because Jupyter puts a long output in a small scrolling box.
    """

    def embed_image(match: re.Match[str]) -> str:
        encoded_png = b64encode((report_directory / match[1]).read_bytes()).decode()
        return f'<img src="data:image/png;base64,{encoded_png}"'

    body = MARKDOWN_PARSER.render(markdown)
    body = re.sub(r'<img src="(figures/[\w-]+\.png)"', embed_image, body)
    body = re.sub(r'<a href="(?!https://)[^"]*">(.*?)</a>', r"\1", body)
    return re.sub(
        "(?s)<h2>.*", r"<details><summary>The whole report</summary>\g<0></details>", body
    )
