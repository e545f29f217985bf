"""Runs, and the training groups of runs that share trained networks. Does not import torch."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from actstress.config.params import Params

MAX_GROUP_NAME_LENGTH = 80  # in characters, before any hash suffix


@dataclass(frozen=True)
class RunConfig:
    """One complete set of params to train and score, alone or within a sweep or study.

    Attributes:
        name: The run's name in messages and results.
        params: The validated params.
        settings: The values that distinguish it from the other runs, by key.
        keep_test_set: Whether to score on the test set even if `data.held_out` is true.
    """

    name: str
    params: Params
    settings: Mapping[str, Any] = field(default_factory=dict)
    keep_test_set: bool = False


def group_runs(runs: Iterable[RunConfig]) -> dict[str, list[RunConfig]]:
    """Partition `runs` into training groups, keyed by `get_group_name`."""
    groups: dict[str, list[RunConfig]] = {}
    for run in runs:
        groups.setdefault(get_group_name(run.params), []).append(run)
    return groups


def get_training_settings(params: Params) -> dict[str, Any]:
    """Return the non-default params that affect a network's training trajectory."""
    ignored_train_keys = {"seeds", *params.train.unused_keys}
    if params.train.schedule == "constant":  # a shorter training is then a prefix of a longer one
        ignored_train_keys.add("epochs")
    return params.model_dump(
        mode="json",
        include={"data", "model", "train"},
        exclude={"data": {"sources"}, "train": ignored_train_keys},
        exclude_defaults=True,
    )


def get_group_name(params: Params) -> str:
    """Return a file name for the training group of `params`, such as `width-32+lr-0.01`.

    A name that needs sanitizing or truncating gets a hash suffix, which keeps it unique.
    """
    name = "+".join(_iter_name_components(get_training_settings(params))) or "default"
    safe_name = re.sub(r"[^a-z0-9_.+-]+", "_", name.lower())[:MAX_GROUP_NAME_LENGTH]
    return name if safe_name == name else f"{safe_name}+{sha256(name.encode()).hexdigest()[:8]}"


def _iter_name_components(settings: dict[str, Any]) -> Iterator[str]:
    """Yield `KEY-VALUE` for each leaf of `settings`, or only `KEY` if the value is True."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _iter_name_components(value)
        else:
            yield key if value is True else f"{key}-{value}"
