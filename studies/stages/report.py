"""Rebuild the reports named on the command line (default: all) from `scores/`, with no training."""

import sys
from pathlib import Path

from actstress.pipeline.stage import run_stage
from actstress.support.errors import make_unknown_name_error
from actstress.support.paths import REPORT_DIRECTORY
from studies.evidence import Evidence
from studies.pages import REPORT_WRITERS
from studies.params import StudiesParams

with run_stage() as stage:
    requested_names = sys.argv[1:]
    for name in requested_names:
        if name not in REPORT_WRITERS:
            raise make_unknown_name_error("report", name, REPORT_WRITERS)
    evidence = Evidence(stage.validate_params(StudiesParams), Path())
    for name in requested_names or REPORT_WRITERS:
        report = REPORT_WRITERS[name](evidence, REPORT_DIRECTORY)
        print(f"{name}: {report.finding}")
