"""Loading params with overrides in the syntax of `dvc exp run -S`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from actstress.config.params import Params
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.schema import parse_yaml, read_params_file, validate_value


def load_params(path: Path | None = None, overrides: Iterable[str] = ()) -> Params:
    """Load and validate params.

    Args:
        path: A params file, whose sections replace the default ones. None loads the defaults.
        overrides: Applied in order. `KEY=VALUE` replaces a scalar or list and merges into a
            mapping. `~KEY` deletes a key.
    """
    values = Params().model_dump(mode="json")
    if path:
        values |= read_params_file(path)
    for override in overrides:
        _apply_override(values, override)
    return validate_value(Params, values)


def _apply_override(values: dict[str, Any], override: str) -> None:
    """Apply one override to the nested `values`, in place."""
    key, separator, value_text = override.partition("=")
    *parent_keys, leaf_key = key.strip().lstrip("+~").split(".")
    section: Any = values
    for parent_key in parent_keys:
        section = section.setdefault(parent_key, {})
        if not isinstance(section, dict):
            raise UserError(
                f"--set {key}: {parent_key} is {section!r}, which has no keys; "
                f"set {parent_key} itself"
            )
    if key.startswith("~"):
        if leaf_key not in section:
            raise make_unknown_name_error("key", leaf_key, section)
        del section[leaf_key]
    elif separator:
        new_value = parse_yaml(value_text, f"--set {override}")
        section[leaf_key] = _merge_values(section.get(leaf_key), new_value)
    else:
        raise UserError(f"--set {override}: expected KEY=VALUE, such as train.seeds=5")


def _merge_values(old_value: Any, new_value: Any) -> Any:
    """Merge two mappings recursively. For any other pair, return `new_value`."""
    if not (isinstance(old_value, dict) and isinstance(new_value, dict)):
        return new_value
    updates = {key: _merge_values(old_value.get(key), value) for key, value in new_value.items()}
    return old_value | updates
