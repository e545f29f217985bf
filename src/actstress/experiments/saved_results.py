"""Reading a finished run's report from a directory, a git revision or a DVC experiment."""

from collections.abc import Callable
from hashlib import md5
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from actstress.config.effective_params import dump_effective_params
from actstress.config.params import Params
from actstress.config.serialization import flatten_params, format_param_value
from actstress.data.fetch import load_dataset
from actstress.data.info import AnyInfo, parse_info
from actstress.data.params import NO_FILE
from actstress.statistics.seed_tables import read_seed_table
from actstress.support.errors import UserError
from actstress.support.paths import REPORT_DIRECTORY
from actstress.support.schema import parse_yaml, validate_value

SEEDS_FILE = REPORT_DIRECTORY / "seeds.csv"
ABSENT = "absent"  # displayed as the value of a param that a result does not have
REBUILD_HINT = "rebuild it with `dvc repro` or `dvc exp run`"

# Reads a path relative to the project directory, or raises FileNotFoundError.
FileReader = Callable[[Path], bytes]


class SavedResult(NamedTuple):
    """The contents of a finished run's report.

    Attributes:
        name: The directory, git revision or DVC experiment that it was read from.
        params: The params that produced the scores.
        seed_table: Each seed's accuracy and `report.metric`, as from `compute_seed_table`.
        data: The description of the dataset.
    """

    name: str
    params: Params
    seed_table: pd.DataFrame
    data: AnyInfo


def load_saved_result(name: str) -> SavedResult:
    """Read the report in `name`: an output directory, `workspace`, a revision or an experiment.

    Raises:
        UserError: If there is no report, or if it is older than its project's params or data.
    """
    try:
        read_file = _create_file_reader(name)
        params_yaml = read_file(REPORT_DIRECTORY / "params.yaml")
        params = validate_value(Params, parse_yaml(BytesIO(params_yaml), name), name)
        seeds_csv = read_file(SEEDS_FILE)
        data_json = read_file(REPORT_DIRECTORY / "data.json")
    except FileNotFoundError:
        raise UserError(
            f"{name!r} is not an output directory, experiment or git revision with a report; "
            "`dvc exp list -A` lists the experiments"
        ) from None
    seed_table = read_seed_table(BytesIO(seeds_csv))
    result = SavedResult(name, params, seed_table, parse_info(data_json))
    _check_report_is_current(result, read_file)
    return result


def flatten_effective_params(params: Params, data: AnyInfo) -> dict[str, Any]:
    """Return the effective params by dotted key, with an `auto` batch size resolved for `data`."""
    batch_size = params.train.batch_size
    if batch_size == "auto":
        batch_size = params.train.get_batch_size(data.train_examples)
    return flatten_params(dump_effective_params(params)) | {"train.batch_size": batch_size}


def _find_result_directory(name: str) -> Path | None:
    """Resolve an output directory or `workspace`. Return None for a revision or an experiment."""
    directory = _find_workspace() if name == "workspace" else Path(name).expanduser()
    return directory if (directory / SEEDS_FILE).is_file() else None


def _find_workspace() -> Path:
    """Return the nearest directory with a report, or else the working directory."""
    working_directory = Path.cwd()
    workspace = _search_upward(working_directory, lambda path: (path / SEEDS_FILE).is_file())
    return workspace or working_directory


def _search_upward(start: Path, predicate: Callable[[Path], bool]) -> Path | None:
    """Return the first of `start` and its ancestors that satisfies `predicate`."""
    return next(filter(predicate, (start, *start.parents)), None)


def _create_file_reader(name: str) -> FileReader:
    if directory := _find_result_directory(name):
        return lambda path: (directory / path).read_bytes()

    from dvc.api import DVCFileSystem  # slow to import
    from dvc.exceptions import DvcException

    workspace = _find_workspace()
    project_directory = _search_upward(workspace, _is_pipeline_project) or workspace
    git_root = _search_upward(project_directory, lambda path: (path / ".git").exists())
    if git_root is None:
        raise FileNotFoundError(name)
    dvc_root = project_directory if (project_directory / ".dvc").is_dir() else git_root
    file_system = DVCFileSystem(dvc_root, rev=name)

    def read_revision_file(path: Path) -> bytes:
        # At a revision, paths are relative to `git_root`, even for a project in a subdirectory.
        git_path = (project_directory / path).relative_to(git_root)
        try:
            return file_system.cat_file(f"/{git_path.as_posix()}")
        except DvcException:  # the revision does not exist
            raise FileNotFoundError(name) from None

    return read_revision_file


def _is_pipeline_project(directory: Path) -> bool:
    """Distinguish the main project from `studies/`, which has `dvc.yaml` but no download stage."""
    return (directory / "dvc.yaml").is_file() and (directory / "stages/download.py").is_file()


def _check_report_is_current(result: SavedResult, read_file: FileReader) -> None:
    """Raise if `result` is a DVC project whose params or data changed after its report."""
    name = result.name
    try:
        read_file(Path("dvc.yaml"))
        values = parse_yaml(BytesIO(read_file(Path("params.yaml"))), f"{name}'s params.yaml")
    except FileNotFoundError:
        return
    project_params = flatten_effective_params(validate_value(Params, values, name), result.data)
    report_params = flatten_effective_params(result.params, result.data)
    if "train.batch_size" not in flatten_params(values):  # its default differs between releases
        project_params["train.batch_size"] = report_params["train.batch_size"]
    for key in project_params | report_params:
        if project_params.get(key) != report_params.get(key):
            project_value = format_param_value(project_params.get(key, ABSENT))
            report_value = format_param_value(report_params.get(key, ABSENT))
            raise UserError(
                f"the report of {name!r} is out of date: {key} is {project_value} in params.yaml, "
                f"but {report_value} in the report; {REBUILD_HINT}"
            )
    if result.params.data.file != NO_FILE and _has_data_changed(result, read_file):
        raise UserError(
            f"the report of {name!r} is out of date: data.file {result.params.data.file} has "
            f"changed; {REBUILD_HINT}"
        )


def _has_data_changed(result: SavedResult, read_file: FileReader) -> bool:
    """Compare `data.file` with the report's fingerprint or, for a revision, with `dvc.lock`."""
    data_params = result.params.data
    if directory := _find_result_directory(result.name):
        path = directory / Path(data_params.file).expanduser()
        if not path.exists():
            return False
        current_params = data_params.model_copy(update={"file": str(path)})
        current_data = load_dataset(current_params, result.params.model.text_context)
        return current_data.info.fingerprint != result.data.fingerprint
    try:
        data_bytes = read_file(Path(data_params.file))
        lock_bytes = read_file(Path("dvc.lock"))
    except (OSError, ValueError):  # the file is not in git
        return False
    return md5(data_bytes).hexdigest().encode() not in lock_bytes
