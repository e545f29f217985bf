"""Expansion of `--set` and `--tune` options, in DVC's sweep syntax, into a grid of runs."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any

import yaml

from actstress.config.effective_params import dump_effective_params
from actstress.config.overrides import load_params
from actstress.config.params import Params
from actstress.config.run_config import RunConfig
from actstress.config.serialization import format_param_value
from actstress.support.errors import UserError

MAX_RUN_COUNT = 1000
EPOCHS_KEY = "train.epochs"
SWEEP_FUNCTION_PATTERN = re.compile(r"\s*[a-z]+\(.*\)\s*")  # such as `range(1,9,2)`

Settings = dict[str, str]  # formatted values by dotted key


@dataclass(frozen=True)
class Grid:
    """The runs of a sweep.

    Attributes:
        runs: One run for each combination of the swept and tuned values.
        tuned_keys: The dotted keys whose values are selected on held-out data.
        is_matched: Whether activations are compared at equal clean accuracy.
    """

    runs: list[RunConfig]
    tuned_keys: Sequence[str] = ()
    is_matched: bool = False

    def get_swept_settings(self, run: RunConfig) -> Settings:
        """Return the settings of `run` that are not tuned, or its epoch count if there are none."""
        settings = {key: value for key, value in run.settings.items() if key not in self.tuned_keys}
        return settings or {EPOCHS_KEY: str(run.params.train.epochs)}


def format_settings(settings: Settings) -> str:
    """Format `settings` as `KEY=VALUE, KEY=VALUE`."""
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def parse_grid(
    params_path: Path | None,
    overrides: Sequence[str],
    tune: Sequence[str] = (),
    match: bool = False,
) -> Grid:
    """Parse and validate a sweep's options.

    Args:
        params_path: The params file, or None for the defaults.
        overrides: The `--set` options. One with a single value applies to every run.
        tune: The `--tune` options, in the same syntax.
        match: Whether `--match` was passed.
    """
    for override in tune:
        _check_tunable(override)
    runs = _create_runs(params_path, [*overrides, *tune])
    if not (runs[0].settings or match):
        raise UserError(
            "nothing is swept; give a key several values, as in --set train.epochs=3,12"
        )
    if tune or match:
        for run in runs:
            _check_tuning_params(run.params, runs[0].params.activation_names[0], match)
    return Grid(runs, [_parse_key(override) for override in tune], match)


def _check_tunable(override: str) -> None:
    key = _parse_key(override)
    if not key.startswith(("train.", "model.")) or key in (EPOCHS_KEY, "train.seeds"):
        raise UserError(
            f"{key} cannot be tuned; expected a model or train key such as train.lr, "
            f"other than {EPOCHS_KEY} and train.seeds"
        )
    if len(_expand_override(override)) < 2:
        raise UserError(
            f"--tune {override}: tuning needs several values of {key}, "
            "as in --tune train.lr=0.001,0.01"
        )


def _check_tuning_params(params: Params, first_activation: str, is_matched: bool) -> None:
    """Raise if a run's `params` are incompatible with tuning or matching."""
    if params.data.held_out:
        raise UserError(
            "data.held_out is true, but must be false: tuning and matching select on held-out data"
        )
    if params.activation_names[0] != first_activation:
        raise UserError(
            f"activations starts with {params.activation_names[0]}, expected "
            f"{first_activation}; the first "
            "activation is compared with the others, so start each list with it"
        )
    if is_matched and params.train.schedule != "constant":
        raise UserError(
            f"train.schedule is {params.train.schedule}, but must be constant: "
            "matching stops training early"
        )


def _create_runs(params_path: Path | None, overrides: Sequence[str]) -> list[RunConfig]:
    """Create and validate a run for each combination of the values in `overrides`."""
    alternatives = [_expand_override(override) for override in overrides]
    keys = [_parse_key(override) for override in overrides]
    swept_indices = {key: index for index, key in enumerate(keys) if len(alternatives[index]) > 1}
    for key in ("report.baseline", "report.metric"):
        if key in swept_indices:
            raise UserError(f"{key} changes no score, so it cannot be swept; give one value")
    for key in swept_indices:
        if keys.count(key) > 1:
            raise UserError(f"{key} is given twice; put all of its values in one option")
    if prod(map(len, alternatives)) > MAX_RUN_COUNT:
        raise UserError(
            f"the grid over {', '.join(swept_indices)} has over {MAX_RUN_COUNT:,} runs; "
            "sweep fewer values"
        )

    runs_by_params: dict[str, RunConfig] = {}
    for combination in product(*alternatives):
        swept_overrides = {key: combination[index] for key, index in swept_indices.items()}
        try:
            params = load_params(params_path, combination)
        except UserError as error:
            context = ", ".join(swept_overrides.values())
            raise UserError(f"{context}: {error}" if context else str(error)) from None
        values = params.model_dump(mode="json")
        settings = {
            key: _format_setting(values, key, override) for key, override in swept_overrides.items()
        }
        run = RunConfig(format_settings(settings), params, settings)
        existing_run = runs_by_params.setdefault(json.dumps(dump_effective_params(params)), run)
        if existing_run is not run:
            raise UserError(
                f"two runs have the same params in effect ({existing_run.name}; {run.name}); "
                "give each value once, and sweep no key that data.file overrides"
            )
    return list(runs_by_params.values())


def _parse_key(override: str) -> str:
    return override.partition("=")[0].strip().lstrip("+")


def _format_setting(values: dict[str, Any], key: str, override: str) -> str:
    """Format the validated value at the dotted `key`, so that `1e-3` becomes `0.001`.

    A mapping keeps its spelling in `override`.
    """
    value: Any = values
    for name in key.split("."):
        value = (value or {}).get(name)
    return override.partition("=")[2] if isinstance(value, dict) else format_param_value(value)


def _expand_override(override: str) -> list[str]:
    """Return an override for each value in `KEY=A,B`, `KEY=choice(A,B)` or `KEY=range(1,9,2)`."""
    key, _, text = override.partition("=")
    if SWEEP_FUNCTION_PATTERN.fullmatch(text):
        return [f"{key}={value}" for value in _evaluate_sweep_function(override)]
    list_text = f"[{text}]"
    try:
        sequence: Any = yaml.compose(list_text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return [override]  # `load_params` reports the syntax error
    values = [list_text[node.start_mark.index : node.end_mark.index] for node in sequence.value]
    return [f"{key}={value}" for value in values] or [override]


def _evaluate_sweep_function(override: str) -> list[str]:
    """List the values of a function such as `range`, with Hydra's parser, as DVC does."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        parsed_override = OverridesParser.create().parse_override(override)
        values = list(islice(parsed_override.sweep_string_iterator(), MAX_RUN_COUNT + 1))
    except HydraException:
        values = []
    if not values:
        raise UserError(f"--set {override} lists no values; expected A,B or range(START,STOP,STEP)")
    return values
