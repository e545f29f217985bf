"""Compile tables with pdfLaTeX, using only the `article` class and `booktabs`."""

import re
import shutil
import subprocess

import pytest

needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")


def assert_latex_compiles(tables, directory):
    """Compile the LaTeX strings `tables`. Assert no error, missing glyph or overfull box."""
    assert tables
    body = "\n\\clearpage\n".join(tables)
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (directory / "paper.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}\n", "ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-1500:]
    log = (directory / "paper.log").read_text("latin-1")
    warnings = re.findall(r"Overfull.*|Missing character.*", log)
    assert not warnings, warnings
