"""Preservation of a user's files in the pipeline's output directories."""

import shutil

USER_FILES = [
    "reports/notes.md",
    "reports/figures/custom.png",
    "data/raw/notes.md",
    "data/notes.md",
    "data/scores/deletion.csv",
    "data/checkpoints/relu/notes.md",
]
USER_CONTENT = "user content"


def write_user_files(project, names):
    for name in names:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(USER_CONTENT)


def test_experiment_in_fresh_clone_preserves_user_files(project):
    clone = project.create_clone("clone")
    write_user_files(clone, USER_FILES)
    shutil.copy(clone / "small.npz", clone / "data/raw/custom.npz")
    overrides = ["data.file=data/raw/custom.npz", "activations=[gelu]", "~distortions.noise"]
    clone.run_command("dvc", "exp", "run", *(f"--set-param={override}" for override in overrides))
    for name in USER_FILES:
        assert (clone / name).read_text() == USER_CONTENT
    assert (clone / "data/raw/custom.npz").read_bytes() == (clone / "small.npz").read_bytes()
    assert "custom.npz" in (clone / "reports/data.json").read_text()
    assert not clone.read_files("reports/**/differences.png")  # it needs two activations
    assert not clone.read_files("reports/**/*yours*")  # no file was renamed as a conflict


def test_check_stage_removes_only_files_recorded_by_dvc(project):
    """The lock has no entry for the checkpoints of tanh, as after a `git checkout`."""
    project.replace_text("dvc.lock", "data/checkpoints/tanh", "data/checkpoints/other")
    shutil.copytree(project / "data/checkpoints/gelu", project / "data/checkpoints/elu")
    edited_paths = ["data/checkpoints/tanh/curves.csv", "data/checkpoints/tanh/notes.md"]
    write_user_files(project, edited_paths)
    original_files = project.read_files("data/**/*")
    project.set_params("activations=[gelu]", "~distortions.noise")
    project.run_command("python", "-m", "stages.check")
    removed_paths = original_files.keys() - project.read_files("data/**/*").keys()
    assert removed_paths == {
        "data/checkpoints/tanh/seed-0.safetensors",
        "data/checkpoints/tanh/seed-1.safetensors",
        "data/scores/noise.csv",
    }
