"""Params as text: YAML, dotted keys, and values in the syntax of `--set`."""

from typing import Any

import yaml


def to_yaml(values: object) -> str:
    """Dump `values` in key order, with collections of scalars in flow style."""
    return yaml.safe_dump(
        values, sort_keys=False, default_flow_style=None, width=96, allow_unicode=True
    )


def flatten_params(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested `values` into a mapping by dotted key. Each key starts with `prefix`."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat_values |= flatten_params(value, f"{prefix}{key}.")
        else:
            flat_values[prefix + key] = value
    return flat_values


def format_param_value(value: object) -> str:
    """Format `value` as it would follow `--set KEY=`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_param_value, value))}]"
    if isinstance(value, dict):
        entries = (f"{key}: {format_param_value(item)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.12g}" if isinstance(value, float) else str(value)
