"""Sweeps on a Dask scheduler with two worker processes, all on the loopback address."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import actstress
from actstress.config import plugins
from actstress.config.grid import Grid, parse_grid
from actstress.experiments import cluster
from actstress.experiments.sweep import run_sweep
from actstress.support.errors import UserError

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("captured_figures")

LOOPBACK = "127.0.0.1"
DASHBOARD_ADDRESS = f"{LOOPBACK}:0"
WORKER_OPTIONS = ["--host", LOOPBACK, "--nthreads", "1", "--no-nanny", "--no-dashboard"]
WORKER_OPTIONS += ["--dashboard-address", DASHBOARD_ADDRESS]
WORKER_TIMEOUT_SECONDS = 120


@pytest.fixture
def dask_cluster(tmp_path):
    """The scheduler's address, the signal directory, and two workers with no data or plug-ins."""
    signal_directory = tmp_path / "remote/signals"
    signal_directory.mkdir(parents=True)
    environment = os.environ | {
        "SIGNAL_DIRECTORY": str(signal_directory),
        "PYTHONPATH": str(Path(actstress.__file__).parents[1]),
        "TMPDIR": str(signal_directory),  # a killed worker does not remove its temporary files
    }
    with ExitStack() as stack:
        local_cluster = distributed.LocalCluster(
            n_workers=0, host=LOOPBACK, scheduler_port=0, dashboard_address=DASHBOARD_ADDRESS
        )
        address = stack.enter_context(local_cluster).scheduler_address
        command = [sys.executable, "-m", "dask", "worker", address, *WORKER_OPTIONS]
        workers = [
            subprocess.Popen(command, cwd=signal_directory.parent, env=environment)
            for _ in range(2)
        ]
        for worker in workers:
            stack.callback(worker.wait)
            stack.callback(worker.kill)
        yield address, signal_directory, workers


def test_cluster_sweep_equals_local_sweep_after_worker_loss(
    dask_cluster, small_overrides, plugin_path, tmp_path, monkeypatch
):
    address, signal_directory, workers = dask_cluster
    cluster_output = tmp_path / "cluster"
    local_output = tmp_path / "local"
    overrides = [
        *small_overrides,
        "distortions.custom={function: custom.code.wait_for_release, levels: [0, 1]}",
        "evaluate.sites=[pre_norm, weights]",
        "train.epochs=1,2",
        "model.width=6,8,10",
    ]
    grid = parse_grid(None, overrides)

    def list_busy_signals():
        return {path.name for path in signal_directory.glob("busy-*")}

    def kill_worker_when_all_are_busy():
        deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
        while len(list_busy_signals()) < len(workers) and time.monotonic() < deadline:
            time.sleep(0.05)
        busy_signals = list_busy_signals()
        workers[0].kill()
        (signal_directory / "release").touch()
        return busy_signals

    with ThreadPoolExecutor(1) as pool:
        signals_future = pool.submit(kill_worker_when_all_are_busy)
        failures = run_sweep(grid, cluster_output, cluster=address).failures
    assert signals_future.result() == {f"busy-{worker.pid}" for worker in workers}
    assert not failures
    run_sweep(grid, local_output)
    for name in ("reports/README.md", "reports/seeds.csv", "reports/gaps.csv"):
        assert (cluster_output / name).read_bytes() == (local_output / name).read_bytes()

    # A worker keeps no checkpoints, so it must reproduce the networks that were matched.
    matched_grid = parse_grid(
        None, [*small_overrides, "train.epochs=6"], ["train.lr=0.003,0.004"], match=True
    )
    actual = run_sweep(matched_grid, tmp_path / "cluster-matched", cluster=address).seeds
    expected = run_sweep(matched_grid, tmp_path / "local-matched").seeds
    assert actual.equals(expected)

    # The remaining worker uses the current source of an edited plug-in.
    single_run_grid = Grid(grid.runs[:1])
    plugin_path.write_text(plugin_path.read_text().replace("value + level", "value * 0"))
    assert not run_sweep(single_run_grid, cluster_output, cluster=address).failures
    last_row = (cluster_output / "reports/seeds.csv").read_text().splitlines()[-1]
    assert last_row not in (local_output / "reports/seeds.csv").read_text()

    # It rejects a client with a different version of the library.
    monkeypatch.setattr(plugins, "_compute_library_checksum", lambda: "edited")
    with pytest.raises(UserError, match="a worker has different code for actstress"):
        run_sweep(single_run_grid, cluster_output, cluster=address)


def test_cluster_sweep_rejects_address_without_scheduler(small_overrides, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.5)
    grid = parse_grid(None, [*small_overrides, "train.epochs=1,2"])
    with socket.socket() as reserved_socket:
        reserved_socket.bind((LOOPBACK, 0))  # reserves a port without listening on it
        address = f"tcp://{LOOPBACK}:{reserved_socket.getsockname()[1]}"
        with pytest.raises(UserError, match="cannot connect to a Dask scheduler"):
            run_sweep(grid, tmp_path, cluster=address)
