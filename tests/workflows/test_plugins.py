"""Plug-ins in the DVC pipeline, and the stages that an edit to one invalidates."""

import pandas as pd

SNAKE_ACTIVATION = "plugins.activations.Snake"
# Uses only the keys that existed in the first release.
PARAMS_YAML = f"""
activations: [gelu, {SNAKE_ACTIVATION}]
data: {{file: small.npz}}
model: {{width: 7}}
train: {{seeds: 2, epochs: 2}}
evaluate: {{masks: 2}}
distortions: {{drop: {{function: plugins.distortions.drop, levels: [0, 0.5]}}}}
report: {{}}
"""


def test_local_plugin_edit_invalidates_only_dependent_stages(project):
    (project / "params.yaml").write_text(PARAMS_YAML)
    project.run_command("dvc", "exp", "run", "-S", "+model.kind=plugins.networks.post_norm_mlp")
    assert "kind: plugins.networks.post_norm_mlp" in (project / "reports/README.md").read_text()
    summary = pd.read_csv(project / "reports/summary.csv")
    assert len(summary.query("activation == @SNAKE_ACTIVATION and distortion == 'drop'")) == 2

    project.replace_text("plugins/activations.py", "torch.zeros(", "torch.ones(")
    assert project.run_repro("train@gelu") == {"check"}
    stale_stages = {stage for stage, _ in project.list_stale_paths()}
    assert stale_stages == {f"train@{SNAKE_ACTIVATION}", "evaluate@drop"}


def test_installed_plugin_edit_invalidates_dependent_stage(project, tmp_path):
    module_path = tmp_path / "site-packages/waves.py"
    module_path.parent.mkdir()
    module_path.write_text("def apply_sine(x): return x.sin()")
    project.env["PYTHONPATH"] = str(module_path.parent)
    project.set_params("activations=[gelu, waves.apply_sine]")
    assert project.run_repro("train") == {"check", "train@waves.apply_sine"}
    module_path.write_text("def apply_sine(x): return (2 * x).sin()")
    assert project.run_repro("train@gelu") == {"check"}
    stage = "train@waves.apply_sine"
    assert (stage, f"stages/plans/{stage}.json") in project.list_stale_paths()


def test_missing_plugin_stops_pipeline_before_training(project):
    project.set_params("activations=[elu, plugins.activations.Absent]")
    output = project.run_command("dvc", "repro", should_fail=True)
    assert "error: cannot import plugins.activations.Absent" in output
    assert "train@" not in output
