"""Sharing data, experiments and checkpoints between clones through a DVC remote."""

import shutil

import pytest
import yaml
from PIL import Image

SMALL_EXPERIMENT_OPTIONS = ["-S", "activations=[gelu]", "-S", "~distortions.noise"]


@pytest.fixture
def origin_project(project, tmp_path):
    """A project whose default DVC remote is a local directory."""
    project.run_command("dvc", "remote", "add", "-d", "shared", str(tmp_path / "remote"))
    project.commit_all()
    return project


def write_datasets(project, arrays, name):
    """Write `name`.npz and the image directory `name` under data/raw; return their contents."""
    shutil.copy(project / "small.npz", project / f"data/raw/{name}.npz")
    for index, image in enumerate(arrays["x_train"][:40]):
        class_directory = project / f"data/raw/{name}/{index % 2}"
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(class_directory / f"{index}.png")
    return read_datasets(project, name)


def read_datasets(project, name):
    return project.read_files(f"data/raw/{name}.npz") | project.read_files(f"data/raw/{name}/*/*")


def test_tracked_data_is_preserved_by_experiments_and_pulled_by_clone(origin_project, mnist_arrays):
    expected = write_datasets(origin_project, mnist_arrays, "custom")
    origin_project.run_command("dvc", "add", "data/raw/custom.npz", "data/raw/custom")
    origin_project.run_command(
        "dvc", "exp", "run", "--temp", "-S", "data.file=data/raw/custom", "download"
    )
    origin_project.run_command(
        "dvc", "exp", "run", "--queue", "-S", "data.file=data/raw/custom.npz", "download"
    )
    origin_project.run_command("dvc", "exp", "run", "--run-all")
    experiment_refs = origin_project.run_command("git", "for-each-ref", "refs/exps/??/*/*")
    assert len(experiment_refs.splitlines()) == 2
    origin_project.run_command(
        "dvc", "exp", "run", "-S", "data.file=data/raw/custom", *SMALL_EXPERIMENT_OPTIONS
    )
    assert read_datasets(origin_project, "custom") == expected
    origin_project.commit_all()
    origin_project.run_command("dvc", "push")
    clone = origin_project.create_clone("clone")
    clone.run_command("dvc", "pull")
    assert read_datasets(clone, "custom") == expected
    assert clone.list_stale_paths(ignored_prefixes=()) == []


def test_untracked_data_is_preserved_by_experiment_and_not_committed(origin_project, mnist_arrays):
    """`dvc exp apply` stashes the untracked pointer file, which is in the same directory."""
    expected = write_datasets(origin_project, mnist_arrays, "private")
    (origin_project / "data/raw/other.csv").write_text("x,label\n1,a\n")
    origin_project.run_command("dvc", "add", "data/raw/other.csv")
    origin_project.run_command("git", "reset", "-q")
    origin_project.run_command(
        "dvc", "exp", "run", "--name=private-data", "-S", "data.file=data/raw/private", "download"
    )
    origin_project.run_command("dvc", "exp", "apply", "private-data")
    assert read_datasets(origin_project, "private") == expected
    origin_project.commit_all()
    committed_paths = origin_project.run_command(
        "git", "log", "--all", "--name-only", "--format=", "--", "data/raw"
    )
    assert set(committed_paths.split()) == {"data/raw/.gitignore", "data/raw/other.csv.dvc"}


def test_pushed_experiment_is_restored_in_clones_without_training(origin_project, tmp_path):
    """A --temp experiment is not in the workspace, so `dvc push` would omit its outputs."""
    git_remote = str(tmp_path / "origin.git")
    origin_project.run_command("git", "clone", "-q", "--bare", ".", git_remote)
    apply_clone = origin_project.create_clone("apply")
    rerun_clone = origin_project.create_clone("rerun")
    overrides = ["-S", "train.lr=0.01", *SMALL_EXPERIMENT_OPTIONS]
    origin_project.run_command("dvc", "exp", "run", "--temp", "--name=fast", *overrides)
    origin_project.run_command("dvc", "exp", "push", "--run-cache", git_remote, "fast")

    apply_clone.run_command("dvc", "exp", "pull", git_remote, "fast")
    apply_clone.run_command("dvc", "exp", "apply", "fast")
    assert apply_clone.list_stale_paths(ignored_prefixes=()) == []
    checkpoints = apply_clone.read_files("data/checkpoints/*/*")
    assert checkpoints.keys() == origin_project.read_files("data/checkpoints/gelu/*").keys()
    assert checkpoints != origin_project.read_files("data/checkpoints/gelu/*")

    output = rerun_clone.run_command("dvc", "exp", "run", "--pull", *overrides, "train@gelu")
    assert "Stage 'train@gelu' is cached" in output
    assert rerun_clone.read_files("data/checkpoints/gelu/*") == checkpoints


def test_pulled_clone_evaluates_without_training(origin_project):
    origin_project.run_command("dvc", "push")
    clone = origin_project.create_clone("clone")
    clone.run_command("dvc", "pull")
    assert clone.list_stale_paths(ignored_prefixes=()) == []
    clone.set_params("distortions.noise.levels=[0, 4]")
    assert clone.run_repro("evaluate") == {"check", "evaluate@noise"}


def test_run_cache_shares_training_between_clones(origin_project):
    """The committed lock has a checksum for gelu's checkpoints from different hardware."""
    lock = yaml.safe_load((origin_project / "dvc.lock").read_text())
    checksum = lock["stages"]["train@gelu"]["outs"][0]["md5"]
    origin_project.replace_text("dvc.lock", checksum, "a" * 32 + ".dir")
    origin_project.commit_all()
    worker_clone = origin_project.create_clone("worker")
    collector_clone = origin_project.create_clone("collector")
    assert "train@gelu" in worker_clone.run_repro("train@gelu")
    worker_clone.run_command("dvc", "push", "--run-cache", "train@gelu")
    (collector_clone / "dvc.lock").unlink()
    assert collector_clone.run_repro("--pull", "train@gelu") <= {"task", "check", "download"}
    actual = collector_clone.read_files("data/checkpoints/*/*")
    assert actual == worker_clone.read_files("data/checkpoints/*/*")
