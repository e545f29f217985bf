"""Execution of the example notebook."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK_PATH = Path(__file__).parents[1] / "docs/example.ipynb"


def test_example_notebook_displays_report_table_and_figure(tmp_path):
    notebook = nbformat.read(NOTEBOOK_PATH, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    report, choices, figure = (
        output.data for output in outputs if output.output_type == "execute_result"
    )
    assert "<h1>snake against other activations" in report["text/html"]
    summary_html, _, collapsed_html = report["text/html"].partition("<details>")
    assert "<img" in summary_html
    assert "<h2>" not in summary_html
    assert "<h2>" in collapsed_html
    stderr = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert stderr.count("\n") == 2  # one line for the trials, and one for the test runs
    assert "__main__.snake" in choices["text/plain"]
    assert "image/png" in figure
