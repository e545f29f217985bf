"""Temporary git and DVC projects, in which the workflow tests run commands as subprocesses."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from actstress.config.overrides import load_params
from actstress.config.serialization import to_yaml

ROOT = Path(__file__).parents[2]
PROJECT_PATHS = [
    "src",
    "stages",
    "plugins",
    "dvc.yaml",
    "params.yaml",
    "data/none",
    "data/raw/.gitignore",
    ".gitignore",
    ".dvc/config",
    ".dvc/plots",
    ".dvc/.gitignore",
    ".dvcignore",
    "pyproject.toml",
    "README.md",
    "LICENSE",
]
SMALL_OVERRIDES = [
    "activations=[tanh, gelu]",
    "data.file=small.npz",
    "train={seeds: 2, epochs: 1, batch_size: 50}",
    "evaluate.masks=2",
    "~distortions.deletion",
]
# Outputs that a fresh clone lacks until `dvc pull`.
CACHED_OUTPUTS = ("data/raw", "data/checkpoints", "data/scores")


class Project:
    """A directory in which to run commands, with a git identity and a separate DVC site cache.

    `project / name` is a path within it.
    """

    def __init__(self, path, site_cache_directory=None):
        self.path = path
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DVC_SITE_CACHE_DIR": str(site_cache_directory or path.parent / "site-cache"),
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # users have __pycache__ directories
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.com"}

    def __truediv__(self, name):
        return self.path / name

    def start_process(self, *command, **popen_options):
        return subprocess.Popen(
            command,
            cwd=self.path,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **popen_options,
        )

    def run_command(self, *command, should_fail=False, **popen_options):
        """Return the command's output, after asserting its exit status and no traceback."""
        process = self.start_process(*command, **popen_options)
        output, _ = process.communicate()
        assert bool(process.returncode) == should_fail, output
        assert "Traceback" not in output, output
        return output

    def run_repro(self, *arguments):
        """Run `dvc repro`, and return the names of the stages that ran."""
        output = self.run_command("dvc", "repro", *arguments)
        return set(re.findall(r"Running stage '(.*)'", output))

    def list_stale_paths(self, ignored_prefixes=CACHED_OUTPUTS):
        """Return each (stage, path) that `dvc status` reports as changed."""
        status = json.loads(self.run_command("dvc", "status", "--json"))
        status.pop("check", None)  # this stage is `always_changed`
        return [
            (stage, path)
            for stage, changes in status.items()
            for change in changes
            for paths in (change.values() if isinstance(change, dict) else [[change]])
            for path in paths
            if not path.startswith(ignored_prefixes)
        ]

    def set_params(self, *overrides):
        values = load_params(self / "params.yaml", overrides).model_dump(mode="json")
        (self / "params.yaml").write_text(to_yaml(values))

    def replace_text(self, name, old_text, new_text):
        text = (self / name).read_text()
        assert old_text in text, f"{name} does not contain {old_text!r}"
        (self / name).write_text(text.replace(old_text, new_text))

    def copy_paths(self, source_directory, names):
        """Copy files and directories from `source_directory` to the same relative paths."""
        for name in names:
            source = source_directory / name
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, self / name, ignore=ignore, dirs_exist_ok=True)
            else:
                shutil.copy(source, self / name)

    def commit_all(self):
        self.run_command("git", "add", "-A")
        self.run_command("git", "commit", "-qm", "results")

    def create_clone(self, name):
        """Clone the repository into the sibling directory `name`."""
        self.run_command("git", "clone", "-q", ".", f"../{name}")
        clone = Project(self.path.parent / name)
        clone.env = self.env
        return clone

    def read_files(self, pattern):
        """Return the contents of the files that match a glob, by relative path."""
        paths = (path for path in self.path.glob(pattern) if path.is_file())
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def repository_root():
    return ROOT


@pytest.fixture
def create_empty_project(tmp_path):
    """A function that returns a `Project` in the new directory `tmp_path / name`."""

    def create_empty_project(name):
        (tmp_path / name).mkdir()
        return Project(tmp_path / name)

    return create_empty_project


@pytest.fixture(scope="session")
def reproduced_project(tmp_path_factory, npz_path, worker_id):
    """A small project with committed results. All xdist workers share it, so it is read-only."""
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory if worker_id == "master" else base_directory.parent
    project = Project(shared_directory / "reproduced/project")
    with FileLock(shared_directory / "reproduced.lock"):
        if not (project / "dvc.lock").exists():
            project.copy_paths(ROOT, PROJECT_PATHS)
            shutil.copy(npz_path, project / "small.npz")
            project.set_params(*SMALL_OVERRIDES)
            project.run_command("git", "init", "-q")
            assert len(project.run_repro()) == 8
            project.commit_all()
    return project


@pytest.fixture
def project(reproduced_project, tmp_path):
    """A writable copy of `reproduced_project`, with a space in its path."""
    return Project(shutil.copytree(reproduced_project.path, tmp_path / "my project"))
