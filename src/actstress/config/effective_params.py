"""The params that take effect, in the form that reports state them."""

from typing import Any

from actstress.config.params import Params


def dump_effective_params(params: Params) -> dict[str, Any]:
    """Dump `params` with canonical activations, a resolved metric, and no unused `data` keys."""
    values = params.model_dump(mode="json", exclude={"data": params.data.unused_keys})
    values["report"]["metric"] = params.metric_name
    return values | {"activations": params.activation_names}


def dump_reported_params(params: Params) -> dict[str, Any]:
    """Dump the effective params, without `model` defaults that an external network may ignore."""
    values = dump_effective_params(params)
    if not params.model.is_built_in:
        values["model"] = params.model.model_dump(mode="json", exclude_defaults=True)
    return values


def find_shared_params(all_params: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the nested keys and values that are equal in every mapping of `all_params`."""
    shared_params = {}
    for key, first_value in all_params[0].items():
        values = [params[key] for params in all_params if key in params]
        if len(values) < len(all_params):
            continue
        if all(value == first_value for value in values):
            shared_params[key] = first_value
        elif all(isinstance(value, dict) for value in values):
            shared_section = find_shared_params(values)
            if shared_section:
                shared_params[key] = shared_section
    return shared_params
