"""Listing the differences between a run's params and the article's, which are the defaults."""

from typing import Any

from actstress.config.params import Params
from actstress.config.serialization import flatten_params, format_param_value
from actstress.data.params import NO_FILE

ARTICLE_SITE = "pre_norm"
ARTICLE_BATCH_SIZE = 512
# More seeds, masks or sites estimate the same quantities.
IGNORED_KEYS = ("train.seeds", "evaluate.masks", "evaluate.sites", "evaluate.layer")


def list_changed_settings(params: Params, site: str) -> list[str]:
    """List how `params` and the scored `site` differ from the article's, as `model.width = 32`."""
    defaults = _extract_settings(Params())
    settings = _extract_settings(params)
    changes = {key: value for key, value in settings.items() if value != defaults.get(key)}
    if changes.get("train.batch_size") == ARTICLE_BATCH_SIZE:
        del changes["train.batch_size"]
    if site != ARTICLE_SITE:
        changes["evaluate.sites"] = site
    return [f"{key} = {format_param_value(value)}" for key, value in changes.items()]


def is_article_network(params: Params) -> bool:
    """Return whether the `model` and `data` params are the article's, regardless of `train`."""
    changes = list_changed_settings(params, ARTICLE_SITE)
    return not any(change.startswith(("model.", "data.")) for change in changes)


def list_changed_levels(params: Params) -> list[str]:
    """List the distortions' `levels` that differ from the article's.

    They change the robustness scores, but not the accuracy at any published level.
    """
    changes = []
    for name, default in Params().distortions.items():
        levels = params.distortions.get(name, default).levels
        if {0, *levels} != set(default.levels):
            changes.append(f"distortions.{name}.levels = {format_param_value(levels)}")
    return changes


def _extract_settings(params: Params) -> dict[str, Any]:
    """Return the params to compare with the article's, by dotted key."""
    if params.data.file == NO_FILE:
        data_source = {"data.name": params.data.name}
    else:
        data_source = {"data.file": params.data.file}
    values = flatten_params(params.model_dump(mode="json", include={"model", "train", "evaluate"}))
    values["data.held_out"] = params.data.held_out
    return data_source | {key: value for key, value in values.items() if key not in IGNORED_KEYS}
