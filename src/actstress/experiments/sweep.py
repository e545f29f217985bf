"""`actstress sweep`: executing the runs of a grid that are not cached, and reporting on all."""

import json
import shutil
import sys
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from actstress.config.effective_params import dump_reported_params, find_shared_params
from actstress.config.grid import Grid
from actstress.config.params import print_baseline_note
from actstress.config.plugins import compute_code_checksums, list_plugins
from actstress.config.run_config import RunConfig, get_group_name, get_training_settings, group_runs
from actstress.data.dataset import Dataset
from actstress.data.fetch import load_dataset
from actstress.data.info import DataInfo
from actstress.data.params import DataParams
from actstress.evaluation.subset import select_test_examples
from actstress.experiments.cluster import run_on_cluster
from actstress.experiments.example_images import create_example_images, list_corruption_names
from actstress.experiments.training_group import RunOutcome, run_group
from actstress.experiments.tuning import run_tuned_sweep
from actstress.reporting.comparison.gaps import GapAnalysis, RunResult
from actstress.reporting.comparison.headers import build_tuning_header
from actstress.reporting.comparison.page import write_comparison_report
from actstress.reporting.writer import Report
from actstress.statistics.metric import METRICS
from actstress.statistics.seed_tables import drop_unreported_metrics, read_seed_table
from actstress.support.errors import UserError, format_error
from actstress.support.example_images import ExampleImages
from actstress.support.files import update_output_directory, write_text
from actstress.support.paths import REPORT_DIRECTORY
from actstress.support.runtime import is_notebook

RUN_CACHE_DIRECTORY = Path(".actstress/runs")  # a CSV file of seed means for each finished run
TRAINING_CACHE_DIRECTORY = Path(".actstress/training")  # a group's checkpoints, until it is scored
NOTEBOOK_LINE_WIDTH = 100


def run_sweep(
    grid: Grid,
    output_directory: Path,
    device_name: str | None = None,
    cluster: str | None = None,
    cache_plugin_runs: bool = True,
) -> Report:
    """Execute the runs of `grid` that have no cached result, and write the comparison report.

    Args:
        grid: The runs, with the options for tuning and matching.
        output_directory: Receives `reports/`, and holds the caches.
        device_name: The device to use, in this process or on each worker.
        cluster: The address of a Dask scheduler, or None to run in this process.
        cache_plugin_runs: Whether to cache the runs that use a plug-in between calls.

    Raises:
        UserError: If no run has a result. Other failures are listed in the report.
    """
    first_params = grid.runs[0].params
    if all(run.params.report.baseline not in run.params.activation_names for run in grid.runs):
        print_baseline_note(first_params)
    expected_files = ["reports/README.md", "reports/gaps.csv"]
    with (
        update_output_directory(
            output_directory, expected_names=expected_files
        ) as staging_directory,
        TemporaryDirectory(prefix="actstress-") as temporary_directory,
    ):
        runner = _CachingRunner(
            cache_root=output_directory,
            plugin_cache_root=output_directory if cache_plugin_runs else Path(temporary_directory),
            device_name=device_name,
            cluster=cluster,
            keep_checkpoints=grid.is_matched,
        )
        example_images = runner.create_example_images(grid.runs)
        if grid.tuned_keys or grid.is_matched:
            results, choices = run_tuned_sweep(grid, runner.collect_results)
        else:
            results = list(runner.collect_results(grid.runs).values())
            choices = None
        # This also removes the checkpoints that an interrupted sweep left.
        shutil.rmtree(output_directory / TRAINING_CACHE_DIRECTORY, ignore_errors=True)
        if not results and runner.errors:
            first_error = next(iter(runner.errors.values()))
            raise UserError(f"every run failed; the first error: {first_error}")
        if not results:
            raise UserError(
                "nothing can be matched, because every network diverged or stayed at chance "
                "level; change train.lr or train.epochs"
            )

        subject = None if choices is None else first_params.activation_names[0]
        setting_keys = list(results[0].settings)
        baseline = first_params.report.baseline
        metric = METRICS[first_params.report.metric]
        results = [
            replace(result, seed_table=drop_unreported_metrics(result.seed_table, metric))
            for result in results
        ]
        gap_analysis = GapAnalysis(
            results, setting_keys, baseline, subject, grid.is_matched, metric
        )
        shared_params = find_shared_params([dump_reported_params(run.params) for run in grid.runs])
        header = None if choices is None else build_tuning_header(gap_analysis, choices, grid)
        return write_comparison_report(
            staging_directory / REPORT_DIRECTORY,
            gap_analysis,
            shared_params,
            header,
            runner.errors,
            example_images,
        )


@dataclass
class _CachingRunner:
    """Executes runs, locally or on a cluster, and caches each result as soon as it is available.

    Attributes:
        cache_root: The directory that contains the caches.
        plugin_cache_root: Replaces `cache_root` for the runs that use a plug-in.
        device_name: The device to use, in this process or on each worker.
        cluster: The address of a Dask scheduler, or None to run in this process.
        keep_checkpoints: Whether a later `collect_results` call will score the same networks.
        errors: The error message of each failed run, by run name.
        datasets: The loaded datasets, by the arguments of `load_dataset`.
        checkpoint_directories: The directory of each training group, by group name.
    """

    cache_root: Path
    plugin_cache_root: Path
    device_name: str | None
    cluster: str | None
    keep_checkpoints: bool
    errors: dict[str, str] = field(default_factory=dict)
    datasets: dict[tuple[DataParams, int | None, bool], Dataset] = field(default_factory=dict)
    checkpoint_directories: dict[str, Path] = field(default_factory=dict)

    def collect_results(self, runs: Sequence[RunConfig]) -> dict[str, RunResult]:
        """Return each run's result by run name. Failed runs are added to `errors` instead."""
        runs_by_name = {run.name: run for run in runs}
        result_paths = {}
        errors = {}
        for name, run in runs_by_name.items():
            try:
                settings = run.params.model_dump(mode="json", exclude={"report"})
                settings["has_ece"] = run.params.report.needs_ece
                cache_path = self._get_cache_path(RUN_CACHE_DIRECTORY, settings, [run])
                result_paths[name] = cache_path.with_suffix(".csv")
            except (UserError, OSError) as error:
                errors[name] = format_error(error)
                _print_progress(f"{name} failed: {errors[name]}")

        # A group keeps its directory in later calls, even if their runs name other plug-ins.
        for group_name, group in group_runs(runs_by_name[name] for name in result_paths).items():
            settings = get_training_settings(group[0].params)
            directory = self._get_cache_path(TRAINING_CACHE_DIRECTORY, settings, group)
            self.checkpoint_directories.setdefault(group_name, directory)

        pending = [runs_by_name[name] for name, path in result_paths.items() if not path.exists()]
        cached_count = len(result_paths) - len(pending)
        start_time = time.monotonic()
        _print_progress(f"{len(runs_by_name)} runs: {cached_count} cached, {len(pending)} pending")
        # Closing the generator restores torch's flags, even if the loop raises.
        with closing(self._iter_outcomes(pending)) as outcomes:
            for finished_count, (run, means, message) in enumerate(outcomes, 1):
                elapsed_seconds = time.monotonic() - start_time
                prefix = f"[{finished_count}/{len(pending)}, {elapsed_seconds:.0f} s] {run.name}"
                if means is None:
                    errors[run.name] = message
                    _print_progress(f"{prefix} failed: {message}")
                else:
                    write_text(result_paths[run.name], means.to_csv(index=False))
                    _print_progress(f"{prefix} done", is_transient=True)
        # Record the errors in the order of `runs`, not in order of completion.
        self.errors |= {name: errors[name] for name in runs_by_name if name in errors}
        return {
            name: RunResult(
                dict(run.settings), read_seed_table(result_paths[name]), self._get_scored_info(run)
            )
            for name, run in runs_by_name.items()
            if name not in errors
        }

    def create_example_images(self, runs: Sequence[RunConfig]) -> ExampleImages:
        """Return the example images of the first image data set that `runs` corrupt.

        This also rejects a corruption that does not suit its data, which a trial would not notice.
        """
        runs_by_data: dict[DataParams, list[RunConfig]] = {}
        for run in runs:
            if list_corruption_names(run.params):
                runs_by_data.setdefault(run.params.data, []).append(run)
        all_examples = [
            create_example_images([run.params for run in group], self._get_dataset(group[0]))
            for group in runs_by_data.values()
        ]
        return next(filter(None, all_examples), {})

    def _iter_outcomes(self, runs: Sequence[RunConfig]) -> Generator[RunOutcome]:
        """Execute `runs` by training group, and yield their outcomes in order of completion."""
        groups = [(group, self._get_dataset(group[0])) for group in group_runs(runs).values()]
        if self.cluster and groups:
            yield from run_on_cluster(groups, self.cluster, self.device_name)
        else:
            for group, data in groups:
                directory = self.checkpoint_directories[get_group_name(group[0].params)]
                yield from run_group(group, data, self.device_name, directory)
                if not self.keep_checkpoints:
                    shutil.rmtree(directory, ignore_errors=True)

    def _get_dataset(self, run: RunConfig) -> Dataset:
        key = run.params.data, run.params.model.text_context, run.keep_test_set
        if key not in self.datasets:
            self.datasets[key] = load_dataset(*key)
        return self.datasets[key]

    def _get_scored_info(self, run: RunConfig) -> DataInfo:
        return select_test_examples(self._get_dataset(run), run.params.evaluate.examples).info

    def _get_cache_path(
        self, cache_directory: Path, settings: dict[str, Any], runs: Sequence[RunConfig]
    ) -> Path:
        """Name a cache entry by a hash of `settings`, the data, the code and torch's version."""
        code_checksums = compute_code_checksums(run.params for run in runs)
        data_info = self._get_dataset(runs[0]).info.model_dump(mode="json")
        cache_key = json.dumps([settings, data_info, code_checksums, version("torch")])
        uses_plugins = any(list_plugins(run.params) for run in runs)
        root = self.plugin_cache_root if uses_plugins else self.cache_root
        return root / cache_directory / sha256(cache_key.encode()).hexdigest()[:32]


def _print_progress(text: str, is_transient: bool = False) -> None:
    """Print a line to stderr. In a notebook, the next line overwrites a transient one."""
    end = "\n"
    if is_notebook():
        text = text.ljust(NOTEBOOK_LINE_WIDTH)  # erases a longer transient line
        end = "\r" if is_transient else "\n"
    print(text, end=end, file=sys.stderr, flush=True)
