"""`actstress run`: its output files, reproducibility and failure handling."""

import json
import re
import subprocess
import sys

import pandas as pd
import pytest
import torch

from actstress.config.overrides import load_params
from actstress.experiments.run import run_pipeline
from actstress.reporting import writer
from actstress.support.errors import UserError
from tests.reference import PARAMETERLESS_ACTIVATIONS

SMALL_OVERRIDES = ["train={seeds: 3, epochs: 2, batch_size: 50}", "evaluate.masks=2"]


def read_output_files(directory):
    paths = (path for name in ("data", "reports") for path in (directory / name).rglob("*.*"))
    return {path.relative_to(directory): path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture
def run_small(npz_path):
    """A function that runs the pipeline on a small dataset, and returns the report's page."""

    def run_small(output_directory, *overrides):
        params = load_params(overrides=[f"data.file={npz_path}", *SMALL_OVERRIDES, *overrides])
        run_pipeline(params, output_directory)
        return (output_directory / "reports/README.md").read_text()

    return run_small


def test_run_writes_documented_files_reproducibly(run_small, tmp_path):
    page = run_small(tmp_path / "a")
    run_small(tmp_path / "b")
    files = read_output_files(tmp_path / "a")
    assert files == read_output_files(tmp_path / "b")
    headers = {str(path): content.partition(b"\n")[0] for path, content in files.items()}
    assert (
        headers["data/scores/spike.csv"]
        == b"activation,seed,distortion,site,level,mask,accuracy,loss"
    )
    assert headers["reports/summary.csv"].startswith(
        b"activation,distortion,site,level,seeds,mean,sd,ci_low,ci_high"
    )
    assert "data/checkpoints/tanh/seed-2.safetensors" in headers
    links = re.findall(r"\]\(((?!http).+?)\)", page)
    assert len(links) > 5
    assert all((tmp_path / "a/reports" / link).exists() for link in links)
    assert "figures replicate" not in page


@pytest.mark.parametrize(
    ("overrides", "expected_phrases"),
    [
        (["activations=[Tanh]", "train.seeds=1"], ["only one seed", "the first one, Tanh,"]),
        (
            [f"activations=[{', '.join(PARAMETERLESS_ACTIVATIONS)}]", "train.epochs=4"],
            ["than GELU in", "| SwiGLU |"],
        ),
        (["distortions={spike: {levels: 0}}", "~distortions.noise", "~distortions.deletion"], []),
        (
            [
                "distortions={noise: {levels: [0, 0.1, 1e6]}}",
                "evaluate.sites=[post_norm, pre_norm]",
            ],
            [],
        ),
        (["train.lr=1e30"], ["Every network diverged", "3 of 3 GELU seeds"]),
    ],
)
def test_run_report_handles_edge_case_params(overrides, expected_phrases, run_small, tmp_path):
    page = run_small(tmp_path, *overrides)
    assert all(phrase in page for phrase in expected_phrases)
    assert not re.search(r"\bnan\b|None", page)
    json.loads((tmp_path / "reports/metrics.json").read_text(), parse_constant=pytest.fail)


def test_run_with_article_params_compares_published_values(tmp_path):
    params = load_params(overrides=["activations=[tanh]", "train.seeds=4", "evaluate.masks=4"])
    run_pipeline(params, tmp_path)
    published = pd.read_csv(tmp_path / "reports/tables/published.csv")
    assert len(published) == 11
    assert published["agrees"].isna().all()  # four seeds are too few for a verdict
    assert published["reproduced"][0] == pytest.approx(92.06, abs=0.6)


def test_run_replaces_previous_output_atomically(run_small, tmp_path, monkeypatch):
    run_small(tmp_path)
    run_small(tmp_path, "activations=[elu]", "~distortions.noise")
    expected = read_output_files(tmp_path)
    assert not any("relu" in str(path) or "noise" in str(path) for path in expected)

    def raise_disk_full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writer, "save_figure", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        run_small(tmp_path)
    assert read_output_files(tmp_path) == expected


def test_run_preserves_user_files(run_small, tmp_path):
    run_small(tmp_path, "activations=[elu]")
    (tmp_path / "data/notes.txt").write_text("user content")
    run_small(tmp_path, "activations=[relu]")
    (tmp_path / "reports/README.md").write_text("user content")
    with pytest.raises(UserError, match=r"README\.md was not written by actstress"):
        run_small(tmp_path)
    assert (tmp_path / "data/notes.txt").read_text() == "user content"
    assert (tmp_path / "reports/README.md").read_text() == "user content"


def test_run_rejects_unavailable_device(tmp_path):
    with pytest.raises(UserError, match="is not available"):
        run_pipeline(load_params(), tmp_path, f"cuda:{torch.cuda.device_count()}")


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code", "expected_error_line_count"),
    [(["--version"], 0, 0), (["run", "--help"], 0, 0), (["run", "--out=x", "-S", "x=1"], 1, 1)],
)
def test_cli_handles_help_version_and_errors_without_torch(
    arguments, expected_exit_code, expected_error_line_count, tmp_path
):
    program = "import sys; sys.modules['torch'] = None; from actstress.cli import main; main()"
    command = [sys.executable, "-c", program, *arguments]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == expected_exit_code
    assert len(process.stderr.splitlines()) == expected_error_line_count
    assert not list(tmp_path.iterdir())
