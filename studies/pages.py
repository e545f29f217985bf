"""The registry of the studies' reports."""

from pathlib import Path

from actstress.language.loops.report import write_loop_report
from actstress.reporting.writer import Report
from actstress.support.files import update_output_directory
from studies.evidence import Evidence
from studies.factorial.report import write_factorial_report
from studies.language.report import write_language_report
from studies.paper.report import write_paper
from studies.sensitivity.report import write_sensitivity_report
from studies.when.report import write_when_report
from studies.why.report import write_why_report

PRETRAINED_TEXT_DESCRIPTION = "Tiny Shakespeare, with the lines of each speech joined,"


def write_trained_report(evidence: Evidence, report_root: Path) -> Report:
    """Write the report on the language models that the study trains."""
    return write_language_report(
        evidence.params.language, evidence.get_language_directory(), report_root / "language"
    )


def write_pretrained_report(evidence: Evidence, report_root: Path) -> Report:
    """Write the report on repetition in pretrained language models."""
    with update_output_directory(report_root / "pretrained", is_tracked=True) as staging_directory:
        return write_loop_report(
            staging_directory,
            evidence.read_pretrained_scores(),
            evidence.params.pretrained.loops,
            PRETRAINED_TEXT_DESCRIPTION,
        )


# Each writer takes the evidence and the directory that holds all reports.
REPORT_WRITERS = {
    "factorial": write_factorial_report,
    "when": write_when_report,
    "why": write_why_report,
    "sensitivity": write_sensitivity_report,
    "language": write_trained_report,
    "pretrained": write_pretrained_report,
    "paper": write_paper,
}
