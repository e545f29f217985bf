"""Executing one training group of a sweep, with each run's failure isolated from the others."""

__lazy_modules__ = [
    "actstress.experiments.executor",
    "actstress.experiments.preflight",
    "actstress.support.devices",
    "torch",
]

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from actstress.config.run_config import RunConfig
from actstress.data.dataset import Dataset
from actstress.experiments.executor import execute_runs
from actstress.experiments.preflight import run_preflight
from actstress.statistics.scores import read_scores
from actstress.statistics.seed_tables import compute_seed_table
from actstress.support.devices import use_device
from actstress.support.errors import format_error


class RunOutcome(NamedTuple):
    """A run's seed means, or its error message."""

    run: RunConfig
    means: pd.DataFrame | None = None  # from `compute_seed_table`; None if the run failed
    error: str = ""


def run_group(
    group: Sequence[RunConfig], data: Dataset, device_name: str | None, directory: Path
) -> Iterator[RunOutcome]:
    """Yield each run's outcome as soon as it is available. A failed run does not stop the others.

    Checkpoints and scores are written in `directory`, as by `execute_runs`.
    """
    with use_device(device_name) as device:
        yield from _iter_outcomes(group, data, device, directory)


def _iter_outcomes(
    group: Sequence[RunConfig], data: Dataset, device: torch.device, directory: Path
) -> Iterator[RunOutcome]:
    """Execute the runs that pass the preflight. After an error, retry each pending run alone."""
    valid_runs = []
    for run in group:
        try:
            run_preflight(run.params, data)
            valid_runs.append(run)
        except Exception as error:
            yield RunOutcome(run, error=format_error(error))
    if not valid_runs:
        return
    pending = list(valid_runs)
    try:
        for run, _, score_directory in execute_runs(valid_runs, data, device, directory):
            means = compute_seed_table(read_scores(score_directory, run.params.distortions))
            yield RunOutcome(run, means)
            pending.remove(run)
    except Exception as error:
        message = format_error(error)
    # Retry outside `except`, whose traceback keeps the failed attempt's tensors in memory.
    for run in pending:
        if len(valid_runs) == 1:
            yield RunOutcome(run, error=message)
        else:  # any one of the runs may have caused the error
            yield from _iter_outcomes([run], data, device, directory)
