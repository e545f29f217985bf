"""`compare` on output directories and git revisions."""

import os
import re
import shutil
import subprocess
import sys
from hashlib import md5
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams
from actstress.experiments.compare import compare
from actstress.reporting.run import results
from actstress.support.errors import UserError
from tests.synthetic import create_data_info, generate_scores_with_means

GELU_ACCURACIES = {"clean": 90, "spike": 70}
FIRST_RELEASE_RESULT = Path(__file__).with_name("report-0.1")


@pytest.fixture
def write_result(write_synthetic_report, captured_figures, tmp_path, monkeypatch):
    """A function that writes a run's report in `tmp_path / name`, and returns that directory.

    Under spikes, tanh's accuracy exceeds gelu's by `spike_gap`.
    """
    monkeypatch.chdir(tmp_path)

    def write_result(name, spike_gap, *overrides, **options):
        tanh_accuracies = GELU_ACCURACIES | {"spike": GELU_ACCURACIES["spike"] + spike_gap}
        accuracies = {"gelu": GELU_ACCURACIES, "tanh": tanh_accuracies}
        write_synthetic_report(accuracies, *overrides, root=tmp_path / name, **options)
        return tmp_path / name

    return write_result


def run_compare(*names, figure="compare.png"):
    """Write the comparison in `out`, and return its printed summary."""
    return str(compare({name: name for name in names}, "out", figure=Path(figure)))


def run_git(*arguments):
    author_options = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *author_options, *arguments], check=True, capture_output=True)


def create_repository():
    """Commit the working directory to a new git repository."""
    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "initial")


def add_pipeline_files(directory):
    """Add the files by which `compare` recognizes a DVC project, with the report's params."""
    (directory / "stages").mkdir(exist_ok=True)
    (directory / "stages/download.py").touch()
    (directory / "dvc.yaml").touch()
    shutil.copy(directory / "reports/params.yaml", directory / "params.yaml")


def test_compare_uses_first_result_as_reference_and_keeps_names(write_result):
    write_result("ripe-pear", 6)
    write_result("lazy-duck", 2, "train.lr=0.01", seeds=7)
    summary = run_compare("ripe-pear", "lazy-duck")
    assert summary.startswith("The result “lazy-duck” is less robust than “ripe-pear” in 1 of 2")
    assert re.search(r"Tanh .* −[34]\.\d ▼", summary)
    assert re.search(r"train.seeds +6 +7\n +train.lr +0.003 +0.01", summary)
    page = Path("out/README.md").read_text()
    assert "| Param | ripe-pear | lazy-duck |" in page
    assert "| train.lr | 0.003 | 0.01 |" in page
    gaps = pd.read_csv("out/gaps.csv").query("measure == 'spike'")
    assert gaps[["train.lr", "mean"]].to_numpy().round(6).tolist() == [[0.003, 6], [0.01, 2]]


def test_compare_attributes_gap_to_param_only_if_it_varies_alone(write_result):
    write_result("a", 6)
    write_result("b", 2, "train.lr=0.01", "model.width=32")
    write_result("c", 6, "train.lr=0.01")
    expected_by_names = {
        ("a", "b"): {"result": -4},
        ("a", "b", "c"): {"model.width": -4, "train.lr": 0},
    }
    for names, expected in expected_by_names.items():
        run_compare(*names)
        dependence = pd.read_csv("out/dependence.csv").query("measure == 'spike'")
        actual = dict(zip(dependence["setting"], dependence["mean"], strict=True))
        assert actual == pytest.approx(expected)


def test_compare_pairs_different_sites_and_reports_unpairable_results(
    write_result, write_synthetic_report, tmp_path
):
    write_result("a", 6)
    write_result("b", 2, site="post_norm")
    run_compare("a", "b")
    assert re.search(r"\| Tanh .* −4.00", Path("out/tables/changes.md").read_text())
    assert set(pd.read_csv("out/changes.csv")["site"]) == {"post_norm − pre_norm"}
    write_synthetic_report({"relu": GELU_ACCURACIES}, root=tmp_path / "c")
    assert "no scores can be paired" in run_compare("a", "c")


@pytest.mark.parametrize("config_path", [".dvc/config", "other/config"])
def test_compare_reads_revisions_of_project_in_subdirectory(config_path, write_result, monkeypatch):
    project = write_result("work/project", 6)
    add_pipeline_files(project)
    (project / config_path).parent.mkdir()
    (project / config_path).write_text("[core]\n    analytics = false\n")
    create_repository()
    add_pipeline_files(write_result("work/project", 2, "train.lr=0.01"))
    monkeypatch.chdir(project / "stages")
    assert re.search(r"Tanh .* −4.0 ", run_compare("HEAD", "workspace"))
    with pytest.raises(UserError, match="'typo' is not an output directory"):
        run_compare("HEAD", "typo")

    params_path = project / "params.yaml"
    params_path.write_text(params_path.read_text().replace("0.01", "1e-5"))
    run_git("commit", "-am", "change only the params")
    for name in ("workspace", "HEAD"):
        with pytest.raises(UserError, match=r"out of date: train.lr is 1e-05 .* but 0.01 in"):
            run_compare("HEAD~1", name)


def test_compare_rejects_report_older_than_data_file(write_result, mnist_arrays, monkeypatch):
    np.savez("custom.npz", **mnist_arrays)
    info = load_dataset(DataParams(file="custom.npz")).info
    project = write_result(".", 6, "data.file=custom.npz", data=info)
    add_pipeline_files(project)
    Path("dvc.lock").write_text(f"md5: {md5(Path('custom.npz').read_bytes()).hexdigest()}")
    create_repository()
    assert "Param" not in run_compare("HEAD", "workspace")
    np.savez("custom.npz", **mnist_arrays | {"y_test": mnist_arrays["y_test"][::-1]})
    run_git("commit", "-am", "change only the data")
    for name in ("workspace", "HEAD"):
        with pytest.raises(UserError, match=r"out of date: data.file custom\.npz has changed"):
            run_compare("HEAD~1", name)


def test_compare_does_not_overwrite_user_files(write_result):
    write_result("a", 6)
    run_compare("a", "./a", figure="figure.png")
    run_compare("a", "./a", figure="figure.png")
    Image.new("L", (2, 2)).save("photo.png")
    Path("notes.png").write_text("actstress")
    shutil.copy(Path(__file__).parents[2] / "reports/figures/seeds.png", "seeds.png")
    for name in ("photo.png", "notes.png", "seeds.png"):
        with pytest.raises(UserError, match="not written by actstress compare"):
            run_compare("a", "./a", figure=name)
    Path("out/README.md").write_text("edited")
    with pytest.raises(UserError, match="has been edited"):
        run_compare("a", "./a")


def test_compare_reads_first_release_report_on_ascii_console(write_result):
    write_result("új", -3, seeds=3)
    command = [sys.executable, "-c", "from actstress.cli import main; main()", "compare"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = subprocess.run(
        [*command, FIRST_RELEASE_RESULT, "új"], env=environment, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    assert re.search(rb"train.seeds +20 +3", process.stdout)
    assert re.search(rb"GELU +-2\.\d ", process.stdout)
    assert {path.suffix for path in Path("compare-report").glob("[ft]*/*")} >= {".pdf", ".tex"}


def test_compare_uses_effective_batch_size(write_result, tmp_path):
    large_data = create_data_info(train_examples=60_000)
    add_pipeline_files(write_result("explicit", 6, "train.batch_size=512", data=large_data))
    automatic_result = write_result("automatic", 6, data=large_data)
    shutil.copy(automatic_result / "reports/params.yaml", tmp_path / "explicit")
    assert "Param" not in run_compare("explicit", "automatic")


def test_compare_does_not_replace_run_report(write_result):
    write_result("a", 6)
    with pytest.raises(UserError, match="another command's results"):
        compare({"first": "a", "second": "a"}, "a/reports")
    assert Path("a/reports/summary.csv").exists()


@pytest.mark.parametrize("result_count", [2, 6])
def test_compare_holm_family_is_summary_table_with_one_clean_test(
    result_count, captured_figures, tmp_path
):
    def build_scores(index):
        scores = pd.concat(
            generate_scores_with_means({"gelu": GELU_ACCURACIES}, site=site) for site in "abc"
        )
        return scores.assign(accuracy=scores["accuracy"] + index * (index + scores["seed"]))

    tables = {index: build_scores(index) for index in range(result_count)}
    changes = compare(tables, tmp_path).changes
    verdict_count = len(re.findall("[▲▼?]", (tmp_path / "tables/answer.md").read_text()))
    assert verdict_count == (result_count - 1) * (1 + 3)
    assert (changes["p_holm"] / changes["p"]).max() == pytest.approx(verdict_count)
    assert changes["p_holm"].notna().all()


def test_compare_omits_dataset_name_for_data_file(write_result):
    write_result("known", 6, "data.name=fashion_mnist")
    write_result("file", 6, "data.file=custom.npz")
    write_result("other", 6, "data.file=custom.npz", "train.lr=0.01")
    summary = run_compare("known", "file")
    assert re.search(r"Param.*\n *data.file +fashion_mnist +custom.npz$", summary)
    assert not re.search("name: |sources", Path("out/README.md").read_text())
    run_compare("file", "other")
    assert not re.search("mnist|sources", Path("out/README.md").read_text())


def test_compare_omits_default_model_params_for_builder(write_result, monkeypatch):
    checkpoint = SimpleNamespace(sites={"pre_norm": (64,)})
    monkeypatch.setattr(results, "read_checkpoint", lambda path: [checkpoint])
    builder = "model.kind=custom.resnet"
    write_result("mlp", 6, "model.width=32")
    write_result("plain", 6, builder)
    write_result("deep", 6, builder, "model.depth=2")
    summary = run_compare("mlp", "plain", "deep")
    assert re.search(r"model.width +32 +absent +absent\n *model.depth +1 +1 +2", summary)
    assert not re.search(r"LayerNorm|\bnorm: ", Path("out/README.md").read_text())


def test_compare_expands_home_directory_in_all_paths(write_result, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_result("home/a", 6)
    compare({"first": "~/a", "second": Path("~/a")}, "~/out", figure="~/figure.png")
    assert {path.name for path in Path("home").iterdir()} == {"a", "out", "figure.png"}
    assert not Path("~").exists()
