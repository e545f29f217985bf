"""Running a sweep's training groups on a Dask cluster.

The datasets and the local plug-in sources are sent to the workers, so no file system is shared.
"""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from actstress.config.plugins import (
    compute_code_checksums,
    find_plugin_files,
    is_installed,
    list_plugins,
)
from actstress.config.run_config import RunConfig
from actstress.data.dataset import Dataset
from actstress.experiments.training_group import RunOutcome, run_group
from actstress.support.errors import UserError, format_error

CONNECT_TIMEOUT_SECONDS = 10
# A worker runs one group at a time, because torch's flags and `sys.modules` are process-wide.
WORKER_LOCK = Lock()

SourceFiles = dict[str, bytes]  # contents, by path relative to the client's working directory


def run_on_cluster(
    groups: Sequence[tuple[Sequence[RunConfig], Dataset]], address: str, device_name: str | None
) -> Iterator[RunOutcome]:
    """Yield each run's outcome as its training group finishes. Dask reruns a lost worker's groups.

    Args:
        groups: Each training group with its dataset.
        address: The address of the Dask scheduler.
        device_name: The device to use on each worker.
    """
    if not find_spec("distributed"):
        raise UserError(
            "--cluster needs Dask, but the package `distributed` is not installed; "
            "run `pip install '.[cluster]'` in the checkout"
        )
    import dask.config
    from distributed import Client, as_completed

    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"--cluster {address}: cannot connect to a Dask scheduler at this address ({error})"
        ) from None
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        if not client.nthreads():
            print(f"waiting for a worker to join {address}", file=sys.stderr)
        # Dask recomputes a task's result if its worker is lost. Scattered data would be lost too.
        datasets = {id(data): data for _, data in groups}
        dataset_futures = {
            dataset_id: client.submit(_return_dataset, data, pure=False)
            for dataset_id, data in datasets.items()
        }
        group_by_future = {}
        for group, data in groups:
            checksums = compute_code_checksums(run.params for run in group)
            sources = _read_local_plugins(group)
            task = partial(_run_on_worker, group, checksums, sources, device_name)
            future = client.submit(task, dataset_futures[id(data)], pure=False)
            group_by_future[future] = group
        for future in as_completed(group_by_future, loop=client.loop):
            try:
                outcomes = future.result()
            except (Exception, CancelledError) as error:
                message = format_error(error)
                outcomes = [RunOutcome(run, error=message) for run in group_by_future[future]]
            yield from outcomes


def _return_dataset(data: Dataset) -> Dataset:
    return data


def _run_on_worker(
    group: Sequence[RunConfig],
    client_checksums: dict[str, str],
    sources: SourceFiles,
    device_name: str | None,
    data: Dataset,
) -> list[RunOutcome]:
    """Run `group` in a temporary directory, if the worker's code matches `client_checksums`."""
    with WORKER_LOCK, _expose_sources(sources):
        for path, checksum in compute_code_checksums(run.params for run in group).items():
            if checksum != client_checksums[path]:
                raise UserError(
                    f"a worker has different code for {path}: checksum {checksum[:12]}, expected "
                    f"{client_checksums[path][:12]}; install the same version and restart it"
                )
        with TemporaryDirectory(prefix="actstress-") as directory:
            return list(run_group(group, data, device_name, Path(directory)))


def _read_local_plugins(group: Sequence[RunConfig]) -> SourceFiles:
    """Read the plug-in files under the working directory. Installed packages are not sent."""
    working_directory = Path.cwd().resolve()
    sources: SourceFiles = {}
    for dotted_path in {path for run in group for path in list_plugins(run.params)}:
        for file in find_plugin_files(dotted_path):
            if file.is_relative_to(working_directory) and not is_installed(file):
                relative_path = file.relative_to(working_directory)
                # A worker's regular package would take precedence over a namespace package.
                for package in relative_path.parents[:-1]:
                    sources.setdefault(f"{package.as_posix()}/__init__.py", b"")
                sources[relative_path.as_posix()] = file.read_bytes()
    return sources


@contextmanager
def _expose_sources(sources: SourceFiles) -> Iterator[None]:
    """Put `sources` first on `sys.path` within the block, and unload their modules afterwards."""
    packages = {Path(relative_path).parts[0].removesuffix(".py") for relative_path in sources}
    with TemporaryDirectory(prefix="actstress-") as directory:
        for relative_path, content in sources.items():
            path = Path(directory, relative_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        sys.path.insert(0, directory)
        try:
            yield
        finally:
            sys.path.remove(directory)
            module_names = [name for name in sys.modules if name.partition(".")[0] in packages]
            for name in module_names:
                del sys.modules[name]
