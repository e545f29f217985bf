"""Benchmarks of whole commands, each timed from process start to exit."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
import torch

from actstress.config.overrides import load_params
from actstress.config.serialization import to_yaml
from actstress.reporting.run.article_tables import build_claims_table

ROOT = Path(__file__).parents[1]
# A child inherits its parent's peak memory, so commands are started by this small process.
LAUNCHER_PROGRAM = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(f"\\n{time.perf_counter() - start} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
"""
FALLBACK_MESSAGE = b"note: training disables"  # printed by actstress.training.backends


class CommandResult(NamedTuple):
    seconds: float
    peak_gigabytes: float
    stdout: str


def measure_pipeline(device: torch.device) -> list[dict[str, Any]]:
    """Time the default experiment as a plain script, under DVC and through `actstress run`."""
    with TemporaryDirectory() as temporary_directory:
        project_directory = create_project(Path(temporary_directory))
        run_in_project = partial(run_command, cwd=project_directory, ACTSTRESS_DEVICE=str(device))
        results = {
            "The article's procedure, in one script": run_command(
                "python", "-m", "benchmarks.article"
            ),
            "dvc repro, empty cache, kernel not yet compiled": run_in_project("dvc", "repro"),
            "actstress run": run_in_project("actstress", "run", "--out", "out"),
        }
        _write_params(project_directory, ["distortions.noise.levels=[0, 0.5, 1, 2, 4]"])
        results["dvc repro, one level changed"] = run_in_project("dvc", "repro")
        results["dvc repro, nothing changed"] = run_in_project("dvc", "repro")
    return [
        {"Command": label, "Time (s)": result.seconds, "Peak memory (GB)": result.peak_gigabytes}
        for label, result in results.items()
    ]


def measure_thousand_seeds(device: torch.device) -> list[dict[str, Any]]:
    """Run the default experiment with 1,000 seeds. Return its claims, then its time and memory."""
    with TemporaryDirectory() as output_directory:
        options = "--out", output_directory, "--device", str(device), "--set", "train.seeds=1000"
        result = run_command("python", "-m", "actstress", "run", *options)
        claims_path = Path(output_directory) / "reports/tables/claims.csv"
        claims = build_claims_table(pd.read_csv(claims_path))
    cost = f"{result.seconds:.0f} s, {result.peak_gigabytes:.1f} GB"
    cost_row = dict.fromkeys(claims, "") | {"Claim": f"Time and peak memory of the run: {cost}"}
    return [*claims.to_dict("records"), cost_row]


def run_command(*command: str, cwd: Path = ROOT, **environment: str) -> CommandResult:
    """Run and time `command`, with `environment` added to this process's variables.

    Exit if the command fails, or if its training falls back to a slower backend.
    """
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    launcher = [sys.executable, "-c", LAUNCHER_PROGRAM, *command]
    process = subprocess.run(launcher, cwd=cwd, env=os.environ | environment, capture_output=True)
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr.decode()}")
    if FALLBACK_MESSAGE in process.stdout:
        sys.exit(f"{command} used a fallback training backend:\n{process.stdout.decode()}")
    stdout, _, usage_line = process.stdout.decode().rstrip().rpartition("\n")
    seconds, peak_kilobytes = usage_line.split()
    return CommandResult(float(seconds), int(peak_kilobytes) / 1e6, stdout)


def create_project(directory: Path, overrides: Sequence[str] = ()) -> Path:
    """Copy the pipeline without its outputs into a new git repository, and return `directory`."""
    for name in ("src", "stages", "plugins", ".dvc/plots"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    (directory / "data/raw").mkdir(parents=True)
    ignore_files = (".dvcignore", ".gitignore", "data/raw/.gitignore")
    for name in ("dvc.yaml", ".dvc/config", "data/none", *ignore_files):
        shutil.copy2(ROOT / name, directory / name)
    run_command("git", "init", cwd=directory)
    _write_params(directory, overrides)
    return directory


def _write_params(directory: Path, overrides: Sequence[str]) -> None:
    values = load_params(overrides=overrides).model_dump(mode="json")
    (directory / "params.yaml").write_text(to_yaml(values))
