"""Benchmark of `actstress sweep` against DVC's experiment queue, on the same grid."""

import sys
from collections.abc import Sequence
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

from actstress.config.grid import parse_grid
from benchmarks.commands import create_project, run_command

GRIDS = {
    "epochs × width": ["train.epochs=3,6,12", "model.width=10,32"],
}
SHARED_OVERRIDES = ["activations=[tanh, gelu]", "train.seeds=10"]
GAPS_FILE = "reports/tables/robustness_differences.csv"  # in a DVC experiment
GAP_TOLERANCE = 0.01  # percentage points


def measure_sweep(device: torch.device) -> list[dict[str, Any]]:
    """Time both methods on each grid, and check that they give the same gaps."""
    return [{"Grid": title, **_time_grid(grid, device)} for title, grid in GRIDS.items()]


def _time_grid(grid: Sequence[str], device: torch.device) -> dict[str, Any]:
    options = [argument for override in grid for argument in ("-S", override)]
    with TemporaryDirectory() as root:
        project_directory = create_project(Path(root, "project"), SHARED_OVERRIDES)
        environment = {
            "ACTSTRESS_DEVICE": str(device),
            "DVC_SITE_CACHE_DIR": f"{root}/site",
            "NUMBA_CACHE_DIR": f"{root}/numba",
        }
        for role in ("AUTHOR", "COMMITTER"):
            environment[f"GIT_{role}_NAME"] = "benchmark"
            environment[f"GIT_{role}_EMAIL"] = "benchmark@example.com"
        run_in_project = partial(run_command, cwd=project_directory, **environment)
        run_in_project("dvc", "repro", "download")  # so that DVC finds the data in its cache
        run_in_project("git", "add", "-A")
        run_in_project("git", "commit", "-qm", "start")

        sweep_command = "actstress", "sweep", "--out=../out", "--params=params.yaml", *options
        sweep_seconds = run_in_project(*sweep_command).seconds
        dvc_seconds = run_in_project("dvc", "exp", "run", "--queue", *options).seconds
        dvc_seconds += run_in_project("dvc", "exp", "run", "--run-all").seconds

        commits = run_in_project("dvc", "exp", "list", "--sha-only").stdout.split()
        csv_texts = [
            run_in_project("git", "show", f"{commit}:{GAPS_FILE}").stdout for commit in commits
        ]
        dvc_gaps = sorted(pd.concat(pd.read_csv(StringIO(text)) for text in csv_texts)["mean"])
        sweep_gaps = sorted(pd.read_csv(f"{root}/out/reports/gaps.csv")["mean"])
    has_same_length = len(sweep_gaps) == len(dvc_gaps)
    if not (has_same_length and np.allclose(sweep_gaps, dvc_gaps, rtol=0, atol=GAP_TOLERANCE)):
        sys.exit(f"grid {grid}: the sweep's gaps are {sweep_gaps}, but DVC's are {dvc_gaps}")
    return {
        "Runs": str(len(parse_grid(None, grid).runs)),
        "dvc exp run --queue (s)": dvc_seconds,
        "actstress sweep (s)": sweep_seconds,
        "Speed-up": dvc_seconds / sweep_seconds,
    }
