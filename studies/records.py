"""Recording what a score directory was computed from, and detecting when it is stale.

Scores depend on their settings, their data and the fingerprint of the job's smoke run. They do not
depend on source files, so a refactor leaves them current.
"""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from actstress.config.serialization import to_yaml
from actstress.support.errors import UserError
from actstress.support.files import compute_file_checksum, write_atomically, write_text
from actstress.support.schema import ConfigModel, read_params_file, validate_value
from studies.fingerprints import Fingerprint, is_quantity_unchanged

SCORE_DIRECTORY = Path("scores")  # tracked in git
PLAN_DIRECTORY = Path("data/plans")  # one file per stage, which is that stage's only DVC dependency
RECORD_FILE = "record.yaml"
CODE_PATHSPECS = (":/src", ":/plugins", ":/studies/*.py", ":/studies/params.yaml")
CHECKSUM_LENGTH = 16  # hexadecimal digits


class Plan[Settings: ConfigModel](ConfigModel):
    """Everything that a score directory depends on.

    Attributes:
        settings: The job's params.
        data: A checksum of the job's data.
        fingerprint: The values that the job's smoke run produced.
    """

    settings: Settings
    data: str
    fingerprint: Fingerprint


# The plans of one stage, keyed by score directory relative to `SCORE_DIRECTORY`.
StagePlans = Mapping[str, Plan[Any]]


def read_recorded_plan[Settings: ConfigModel](
    directory: Path, schema: type[Settings]
) -> Plan[Settings] | None:
    """Read the plan in `directory`'s record, or return None if it is missing or invalid.

    Its settings are validated against `schema`, so a param added since then gets its default.
    """
    try:
        return _parse_plan(read_params_file(directory / RECORD_FILE)["plan"], schema)
    except (FileNotFoundError, UserError):
        return None


def find_changes(directory: Path, plan: Plan[Any]) -> list[str]:
    """List what differs between `directory`'s record and the current `plan` and files.

    Returns:
        Any of "settings", "data", the names of modified or missing files, and the names of changed
        fingerprint quantities. An empty list means that the scores are current.
    """
    recorded = read_recorded_plan(directory, type(plan.settings))
    if recorded is None:
        return ["no scores yet"]
    changes = [key for key in ("settings", "data") if getattr(recorded, key) != getattr(plan, key)]
    for file_name, checksum in read_params_file(directory / RECORD_FILE)["files"].items():
        if _compute_checksum(directory / file_name) != checksum:
            changes.append(file_name)
    for name in recorded.fingerprint | plan.fingerprint:
        if not is_quantity_unchanged(recorded.fingerprint.get(name), plan.fingerprint.get(name)):
            changes.append(name)
    return changes


def check_recorded_settings(directory: Path, settings: ConfigModel, command: str) -> None:
    """Raise a `UserError` that suggests `command`, unless `directory` records `settings`."""
    recorded = read_recorded_plan(directory, type(settings))
    if recorded is None or recorded.settings != settings:
        raise UserError(f"{directory} has no scores for these settings; run `{command}`")


@contextmanager
def record_scores(directory: Path, plan: Plan[Any]) -> Iterator[Path]:
    """Yield an empty staging directory; on success, add its record and move it to `directory`."""
    from actstress.support.devices import describe_hardware, select_device  # imports torch

    provenance = {"commit": _describe_commit(), **describe_hardware(select_device())}
    with write_atomically(directory) as staging_directory:
        staging_directory.mkdir()
        yield staging_directory
        _write_record(staging_directory, provenance, plan)


def write_plans(path: Path, plans: StagePlans) -> None:
    """Write a stage's plans to `path`, and print the changes of those that are stale.

    For current scores the recorded plan is written instead, so that rounding differences in a
    fingerprint do not make DVC rerun the stage.
    """
    serialized_plans = {}
    for name, plan in plans.items():
        if changes := find_changes(SCORE_DIRECTORY / name, plan):
            print(f"{name} will run: {', '.join(changes)}")
        else:
            plan = read_recorded_plan(SCORE_DIRECTORY / name, type(plan.settings)) or plan
        serialized_plans[name] = plan.model_dump(mode="json", serialize_as_any=True)
    write_text(path, to_yaml(serialized_plans))


def read_stale_plans[Settings: ConfigModel](
    path: Path, schema: type[Settings]
) -> dict[str, Plan[Settings]]:
    """Read a stage's plans from `path`, and return those whose scores are not current."""
    plans = {name: _parse_plan(values, schema) for name, values in read_params_file(path).items()}
    stale_plans = {
        name: plan for name, plan in plans.items() if find_changes(SCORE_DIRECTORY / name, plan)
    }
    current_count = len(plans) - len(stale_plans)
    print(f"{len(stale_plans)} to run; {current_count} kept, as their records are current")
    return stale_plans


def _write_record(directory: Path, provenance: dict[str, str], plan: Plan[Any]) -> None:
    """Write `provenance`, the checksum of each file in `directory` and `plan` to its record."""
    paths = sorted(path for path in directory.rglob("*.*") if path.name != RECORD_FILE)
    checksums = {path.relative_to(directory).as_posix(): _compute_checksum(path) for path in paths}
    serialized_plan = plan.model_dump(mode="json", serialize_as_any=True)
    record = provenance | {"files": checksums, "plan": serialized_plan}
    write_text(directory / RECORD_FILE, to_yaml(record))


def _parse_plan[Settings: ConfigModel](values: Any, schema: type[Settings]) -> Plan[Settings]:
    return validate_value(Plan[schema], values)  # type: ignore[valid-type]


def _compute_checksum(path: Path) -> str | None:
    return compute_file_checksum(path)[:CHECKSUM_LENGTH] if path.is_file() else None


def _describe_commit() -> str:
    """Return HEAD's short hash, with a suffix if `CODE_PATHSPECS` has uncommitted changes."""
    if not shutil.which("git"):
        return "unknown"
    commit = _run_git("rev-parse", "--verify", "--quiet", "--short=12", "HEAD") or "unknown"
    if _run_git("status", "--porcelain", "--", *CODE_PATHSPECS):
        return f"{commit}, with changes"
    return commit


def _run_git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()
