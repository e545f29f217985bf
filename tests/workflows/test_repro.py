"""`dvc repro`: stage dependencies, the run cache and the lock file."""

import numpy as np
import pandas as pd
import yaml

from actstress.support.schema import read_params_file
from tests.workflows.conftest import Project


def read_stage_output(project, path):
    """Return the contents of the file at `path`, or of all files under that directory."""
    return project.read_files(path) | project.read_files(f"{path}/**/*")


def test_repro_removes_unlisted_outputs_and_restores_them_from_run_cache(project):
    expected = project.read_files("data/checkpoints/*/*") | project.read_files("reports/**/*")
    assert project.run_repro() == {"check"}
    project.set_params("activations=[gelu, ELU]", "~distortions.noise")
    (project / "data/checkpoints/my notes").mkdir()
    assert project.run_repro() == {"check", "train@ELU", "evaluate@spike", "report"}
    directory_names = {path.name for path in (project / "data/checkpoints").iterdir()}
    assert directory_names == {"gelu", "ELU", "my notes"}
    assert list(project.read_files("data/scores/*")) == ["data/scores/spike.csv"]
    assert set(pd.read_csv(project / "reports/summary.csv")["activation"]) == {"gelu", "elu"}
    project.run_command("git", "checkout", "params.yaml")
    assert project.run_repro() == {"check", "report"}
    actual = project.read_files("data/checkpoints/*/*") | project.read_files("reports/**/*")
    assert actual == expected


def test_edit_invalidates_only_dependent_stages(project, mnist_arrays):
    project.replace_text(
        "src/actstress/reporting/figures/style.mplstyle", "font.size: 9", "font.size: 8"
    )
    project.replace_text("src/actstress/statistics/estimates.py", "ALPHA = 0.05", "ALPHA = 0.1")
    assert {stage for stage, _ in project.list_stale_paths(ignored_prefixes=())} == {"report"}
    np.savez(project / "small.npz", **mnist_arrays | {"y_train": mnist_arrays["y_train"][::-1]})
    assert project.run_repro("download") == {"download"}
    stale_paths = project.list_stale_paths(ignored_prefixes=())
    assert ("train@gelu", "data/raw/arrays.safetensors") in stale_paths


def test_stages_run_with_only_declared_dependencies(reproduced_project, create_empty_project):
    """Run each stage in a directory with only its `deps`, and with undeclared params invalid."""
    stages = yaml.safe_load((reproduced_project / "dvc.lock").read_text())["stages"]
    for name in ("task", "download", "train@gelu", "evaluate@spike", "report"):
        stage = stages[name]
        isolated_project = create_empty_project(name)
        isolated_project.copy_paths(reproduced_project.path, [dep["path"] for dep in stage["deps"]])
        declared_params = stage["params"]["params.yaml"]
        params = read_params_file(reproduced_project / "params.yaml")
        for key in params.keys() - declared_params.keys():
            if key == "distortions":  # an evaluate stage declares only its own distortion
                params[key] = {
                    distortion: declared_params.get(f"{key}.{distortion}", "invalid")
                    for distortion in params[key]
                }
            else:
                params[key] = "invalid"
        (isolated_project / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))
        isolated_project.env["DVC_STAGE"] = name
        isolated_project.run_command(*stage["cmd"].split())
        for output in stage["outs"]:
            actual = read_stage_output(isolated_project, output["path"])
            assert actual
            assert actual == read_stage_output(reproduced_project, output["path"])


def test_committed_lock_is_current(repository_root, tmp_path):
    stale_paths = Project(repository_root, tmp_path).list_stale_paths()
    assert stale_paths == [], "run `make repro`; commit dvc.lock with reports/"


def test_stale_lock_is_detected_in_fresh_clone(project):
    clone = project.create_clone("clone")
    assert clone.list_stale_paths() == []
    clone.set_params("train.lr=0.1")
    clone.replace_text("src/actstress/evaluation/stacked.py", "2**24", "2**23")
    expected = {("train@gelu", "params.yaml"), ("evaluate@spike", "src/actstress/evaluation")}
    assert expected <= set(clone.list_stale_paths())


def test_installed_wheel_reproduces_pipeline_outputs(reproduced_project, create_empty_project):
    wheel_project = create_empty_project("wheel")
    options = "--quiet", "--no-deps", "--no-build-isolation", "--no-index"
    wheel_project.run_command("pip", "wheel", *options, str(reproduced_project.path))
    wheel_names = list(wheel_project.read_files("*.whl"))
    wheel_project.run_command("pip", "install", *options, "--target=site", *wheel_names)
    wheel_project.copy_paths(reproduced_project.path, ["params.yaml", "small.npz"])
    wheel_project.env["PYTHONPATH"] = str(wheel_project / "site")
    wheel_project.run_command("site/bin/actstress", "run", "--out=.", "--params=params.yaml")
    assert len(wheel_project.read_files("site/actstress/data/mnist/*.gz")) == 4
    for pattern in ("data/*/**/[!.]*", "reports/**/*"):
        assert wheel_project.read_files(pattern) == reproduced_project.read_files(pattern)
