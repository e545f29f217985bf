"""DVC experiments, with `dvc metrics`, `dvc plots` and `actstress compare`."""

import json
import re


def test_experiment_supports_metrics_plots_and_compare(project):
    """The edited title shows that the project's code runs, not the installed package."""
    project.replace_text("src/actstress/reporting/run/page.py", "Activation functions", "Snapshot")
    overrides = ["-S", "train.lr=1e-5", "-S", "activations=[gelu]"]
    project.run_command("dvc", "exp", "run", "--name=slow", *overrides)
    assert (project / "reports/README.md").read_text().startswith("# Snapshot")

    metrics_diff = json.loads(project.run_command("dvc", "metrics", "diff", "--json"))
    assert metrics_diff["reports/metrics.json"]["gelu.clean"]["diff"] < 0

    plots_diff = json.loads(project.run_command("dvc", "plots", "diff", "--json"))
    plot_rows = plots_diff["data"]["accuracy"][0]["content"]["data"]["values"]
    curves = {(row["rev"], row["activation"]) for row in plot_rows}
    assert curves == {("HEAD", "gelu"), ("HEAD", "tanh"), ("workspace", "gelu")}

    output = project.run_command("actstress", "compare", "HEAD", "slow")
    assert re.search(r"train.lr +0.003 +1e-05", output)
    assert re.search(r"Result +Clean.*\n +slow +−\d", output)
    assert (project / "compare.png").exists()


def test_experiment_scores_input_distortions_without_newer_keys(project):
    project.replace_text("params.yaml", "  examples: null\n", "")
    project.replace_text("params.yaml", ", metric: auto", "")
    project.run_command(
        *("dvc", "exp", "run", "-S", "~distortions.noise", "-S", "~distortions.spike"),
        *("-S", "+distortions={pgd: {}, blur: {}}"),
    )
    header = "activation,seed,distortion,site,level,mask,accuracy,loss"
    assert (project / "data/scores/pgd.csv").read_text().startswith(f"{header}\ntanh,0,pgd,input,")
    assert (project / "reports/figures/examples.png").exists()

    project.set_params("~distortions.pgd", "report.metric=loss")
    project.run_repro()
    project.set_params("report.metric=accuracy")
    assert project.run_repro() == {"check", "report"}
    project.set_params("report.metric=ece")
    assert project.run_repro() == {"check", "evaluate@blur", "report"}
    assert (project / "data/scores/blur.csv").read_text().startswith(f"{header},ece\n")


def test_experiment_reads_data_again_only_if_model_starts_to_read_text(project):
    project.set_params("activations=[gelu]", "~distortions.spike", "train.seeds=1")
    project.set_params("model={kind: resnet, norm: batch}", "train.adversarial.epsilon=0.1")
    assert project.run_repro() == {"task", "check", "train@gelu", "evaluate@noise", "report"}

    (project / "data/raw/my text.txt").write_text("To be, or not to be.\n" * 99)
    project.set_params(
        "model.norm=layer", "train.adversarial.epsilon=0", "data.file=data/raw/my text.txt"
    )
    for context in (8, 16):
        project.run_command(
            "dvc", "exp", "run", "-S", "model.kind=gpt", "-S", f"model.context={context}"
        )
        assert json.loads((project / "reports/data.json").read_text())["context"] == context
    assert (project / "reports/figures/loss.png").exists()
