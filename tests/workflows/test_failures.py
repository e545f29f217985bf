"""The DVC pipeline under invalid params, interruptions and a full disk."""

import os
import resource
import signal

import psutil
import pytest


def read_outputs(project):
    return project.read_files("data/*/**/*") | project.read_files("reports/**/*")


@pytest.mark.parametrize("activation", ["$(touch pwned)", "a/../../../plugins/../LICENSE"])
def test_invalid_activation_stops_pipeline_and_preserves_outputs(activation, project):
    expected = read_outputs(project)
    project.replace_text("params.yaml", "[tanh, gelu]", f"['{activation}']")
    output = project.run_command("dvc", "repro", "train", should_fail=True)
    assert "error: activations: unknown activation" in output
    assert read_outputs(project) == expected
    assert project.run_command("git", "status", "--short") == " M params.yaml\n"


def test_misspelled_params_section_is_rejected(project):
    project.replace_text("params.yaml", "report:", "trian: {seeds: 3}\nreport:")
    assert "did you mean 'train'?" in project.run_command("dvc", "repro", should_fail=True)
    assert project.run_command("git", "status", "--short") == " M params.yaml\n"


@pytest.mark.parametrize("interruption", ["ctrl-c", "kill -9"])
def test_interrupted_stage_exits_and_next_repro_recovers(interruption, project):
    expected = read_outputs(project)
    project.set_params("train.epochs=10000")
    project.env["SHELL"] = "/bin/sh"
    dvc_process = project.start_process("dvc", "repro", start_new_session=True)
    # Wait for training to start. Its progress bar writes no newline, so limit each read.
    output_chunks = iter(lambda: dvc_process.stdout.readline(20), "")
    next(chunk for chunk in output_chunks if "train tanh" in chunk)
    stage_processes = psutil.Process(dvc_process.pid).children(recursive=True)
    if interruption == "ctrl-c":
        os.killpg(dvc_process.pid, signal.SIGINT)
    else:
        dvc_process.kill()
    assert stage_processes
    output, _ = dvc_process.communicate(timeout=30)  # returns when the stage has exited
    assert "Traceback" not in output
    assert not (project / "data/checkpoints/tanh").exists()
    project.run_command("git", "checkout", "params.yaml")
    project.run_repro("train")
    outputs = read_outputs(project)
    actual = {name: content for name, content in outputs.items() if ".partial" not in name}
    assert actual == expected


@pytest.mark.parametrize("stage", ["download", "train@gelu", "evaluate@spike", "report"])
def test_full_disk_leaves_no_partial_output(stage, project):
    expected = read_outputs(project)
    project.env |= {"DVC_STAGE": stage, "PYTHONDONTWRITEBYTECODE": "1"}
    output = project.run_command(
        *("python", "-m", f"stages.{stage.partition('@')[0]}"),
        should_fail=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600)),
    )
    assert output.splitlines()[-1].startswith("error: ")
    assert read_outputs(project) == expected
