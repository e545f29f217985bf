"""The Python interface to the commands `run` and `sweep`."""

import json
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from actstress.config.grid import parse_grid
from actstress.config.overrides import load_params
from actstress.experiments.run import run_pipeline
from actstress.experiments.sweep import run_sweep
from actstress.reporting.writer import Report
from actstress.support.errors import UserError

# Gives a dotted path to a class or function that has none, because it is defined in a function.
INLINE_MODULE = sys.modules.setdefault("actstress_inline", ModuleType("actstress_inline"))

Settings = Mapping[str, Any]  # a value for each dotted params key
GridValues = Mapping[str, Iterable[Any]]  # several values for each dotted params key
InlineObjects = dict[str, object]  # what one call has added to `INLINE_MODULE`, by `__name__`
PathName = str | PathLike[str]


def run(
    settings: Settings | None = None,
    out: PathName = "run",
    *,
    params: PathName | None = None,
    device: str | None = None,
) -> Report:
    """Train networks, score them under distortions and write a report, as `actstress run` does.

    Args:
        settings: Overrides of the params by dotted key, as in
            `{"train.seeds": 5, "activations": ["gelu", Snake]}`. A class or named function is
            accepted wherever a dotted path is.
        out: The output directory, which receives `data/` and `reports/`.
        params: The params file that `settings` overrides. Default: the article's settings.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. Default: `$ACTSTRESS_DEVICE`, else `auto`.

    Returns:
        The report, with its `finding` and a DataFrame attribute for each CSV file.
    """
    overrides = _format_overrides(settings, inline_objects={})
    params_path = _expand_path(params) if params else None
    return run_pipeline(load_params(params_path, overrides), _expand_path(out), device)


def sweep(
    grid: GridValues | None = None,
    settings: Settings | None = None,
    out: PathName = "sweep",
    *,
    tune: GridValues | None = None,
    match: bool = False,
    params: PathName | None = None,
    device: str | None = None,
    cluster: str | None = None,
) -> Report:
    """Train and score every combination of the values in `grid`, as `actstress sweep` does.

    Args:
        grid: The values of each swept params key, as in `{"train.epochs": [3, 12, 60]}`.
        settings: Overrides of the params that apply to every run, as for `run`.
        out: The output directory, which receives `reports/`. It also caches finished runs, so
            that a repeated call resumes. Runs that use a plug-in are not cached.
        tune: Candidate values of each tuned params key. Each activation and seed selects the
            candidate with the highest held-out accuracy.
        match: Whether to compare activations at equal clean accuracy, by stopping training early.
        params: The params file that the other arguments override. Default: the article's settings.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. Default: `$ACTSTRESS_DEVICE`, else `auto`.
        cluster: The address of a Dask scheduler. Default: run in this process.

    Returns:
        The report, with its `finding` and a DataFrame attribute for each CSV file. Its `failures`
        maps the name of each failed run to the error message.
    """
    inline_objects: InlineObjects = {}
    overrides = _format_overrides(settings, inline_objects)
    overrides += _format_grid_options(grid, inline_objects)
    tune_options = _format_grid_options(tune, inline_objects)
    params_path = _expand_path(params) if params else None
    parsed_grid = parse_grid(params_path, overrides, tune_options, match)
    # An imported module can differ from its file, so a file checksum cannot identify a plug-in.
    return run_sweep(parsed_grid, _expand_path(out), device, cluster, cache_plugin_runs=False)


def _expand_path(path: PathName) -> Path:
    return Path(path).expanduser()


def _format_overrides(settings: Settings | None, inline_objects: InlineObjects) -> list[str]:
    """Format each setting as the command's `KEY=VALUE` option."""
    return [
        f"{key}={_format_value(value, inline_objects)}" for key, value in (settings or {}).items()
    ]


def _format_grid_options(grid: GridValues | None, inline_objects: InlineObjects) -> list[str]:
    """Format each key's values as the command's `KEY=A,B` option."""
    options = []
    for key, values in (grid or {}).items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        texts = [_format_value(value, inline_objects) for value in values] if is_list else []
        if not texts:
            raise UserError(f"{key}: expected a non-empty list of values, got {values!r}")
        options.append(f"{key}={','.join(texts)}")
    return options


def _format_value(value: Any, inline_objects: InlineObjects) -> str:
    """Serialize `value` as JSON, which the option parser reads as YAML."""
    default = partial(_to_serializable, inline_objects=inline_objects)
    return json.dumps(value, default=default, ensure_ascii=False)


def _to_serializable(value: Any, inline_objects: InlineObjects) -> Any:
    """Convert a path to a string, an array or range to a list, and a callable to a dotted path.

    A callable that cannot be imported is added to `INLINE_MODULE` and to `inline_objects`.
    """
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, np.ndarray | np.generic | range):
        return np.asarray(value).tolist()
    name = getattr(value, "__name__", "")
    if not (callable(value) and name.isidentifier()):
        raise UserError(
            f"a setting has the value {value!r}; expected plain data, a class or a named function"
        )
    module_name = getattr(value, "__module__", "")
    if getattr(sys.modules.get(module_name), name, None) is value:
        return f"{module_name}.{name}"
    if inline_objects.setdefault(name, value) is not value:
        raise UserError(
            f"two different objects in the settings have __name__ {name!r}; "
            "give each a unique __name__"
        )
    setattr(INLINE_MODULE, name, value)
    return f"{INLINE_MODULE.__name__}.{name}"
