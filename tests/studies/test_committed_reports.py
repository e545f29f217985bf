"""Tests that the committed reports can be rebuilt from the committed scores."""

import re

import pandas as pd
import pytest

from studies.evidence import Evidence
from studies.pages import REPORT_WRITERS
from tests.studies.test_fingerprints import STUDIES_DIRECTORY, STUDIES_PARAMS
from tests.synthetic import capture_figures
from tests.tex import assert_latex_compiles, needs_tex

EVIDENCE = Evidence(STUDIES_PARAMS, STUDIES_DIRECTORY)
REPORT_ROOT = STUDIES_DIRECTORY / "reports"


@pytest.mark.parametrize("name", REPORT_WRITERS)
def test_rebuilt_report_matches_committed_report(name, tmp_path, monkeypatch):
    capture_figures(monkeypatch)
    REPORT_WRITERS[name](EVIDENCE, tmp_path)
    (page_path,) = tmp_path.rglob("README.md")
    committed_path = REPORT_ROOT / page_path.relative_to(tmp_path)
    assert page_path.read_bytes() == committed_path.read_bytes()
    for csv_path in tmp_path.rglob("*.csv"):
        expected = pd.read_csv(REPORT_ROOT / csv_path.relative_to(tmp_path))
        pd.testing.assert_frame_equal(pd.read_csv(csv_path), expected, rtol=1e-6, atol=1e-9)
    relative_links = re.findall(r"\]\((?!http|#)([^)#]+)", page_path.read_text("utf-8"))
    broken_links = [link for link in relative_links if not (committed_path.parent / link).exists()]
    assert broken_links == []


@needs_tex
def test_committed_latex_tables_compile(tmp_path):
    assert_latex_compiles([path.read_text() for path in REPORT_ROOT.rglob("*.tex")], tmp_path)
