"""`actstress run`: every pipeline stage in one process, without DVC."""

__lazy_modules__ = [
    "actstress.experiments.executor",
    "actstress.experiments.preflight",
    "actstress.reporting.run.page",
    "actstress.reporting.writer",
    "actstress.support.devices",
]

from pathlib import Path
from tempfile import TemporaryDirectory

from actstress.config.params import Params, print_baseline_note
from actstress.config.run_config import RunConfig
from actstress.data.fetch import load_dataset
from actstress.experiments.example_images import create_example_images
from actstress.experiments.executor import execute_runs
from actstress.experiments.preflight import run_preflight
from actstress.reporting.run.page import write_run_report
from actstress.reporting.writer import Report
from actstress.support.devices import use_device
from actstress.support.files import update_output_directory
from actstress.support.paths import CHECKPOINT_DIRECTORY, RAW_DATA_DIRECTORY, SCORE_DIRECTORY


def run_pipeline(params: Params, output_directory: Path, device_name: str | None = None) -> Report:
    """Train, score and report one run, and write `data/` and `reports/` in `output_directory`."""
    print_baseline_note(params)
    expected_files = ["reports/README.md", "reports/summary.csv"]
    with update_output_directory(
        output_directory, expected_names=expected_files
    ) as staging_directory:
        data = load_dataset(params.data, params.model.text_context)
        data.save(staging_directory / RAW_DATA_DIRECTORY)

        with (
            use_device(device_name) as device,
            TemporaryDirectory(dir=staging_directory) as temporary_directory,
        ):
            run_preflight(params, data)
            group = [RunConfig("run", params)]
            (scored_run,) = execute_runs(group, data, device, Path(temporary_directory))
            scored_run.score_directory.rename(staging_directory / SCORE_DIRECTORY)
            checkpoint_directory = staging_directory / CHECKPOINT_DIRECTORY
            checkpoint_directory.mkdir()
            # As under DVC, each subdirectory has the activation's spelling in the params.
            for canonical_name, spelling in zip(
                params.activation_names, params.activations, strict=True
            ):
                source = scored_run.checkpoints.directory / canonical_name
                source.rename(checkpoint_directory / spelling)
        return write_run_report(params, staging_directory, create_example_images([params], data))
