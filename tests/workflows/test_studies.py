"""The DVC project in `studies/`: incremental reruns, reports and the lock file."""

import pandas as pd
import pytest
import yaml

from actstress.support.schema import read_params_file
from studies.language.params import LanguageParams
from studies.params import (
    GradientGridParams,
    PretrainedModelParams,
    StudyRunParams,
    ValidationModelParams,
    get_run_directory_name,
)
from studies.records import PLAN_DIRECTORY, SCORE_DIRECTORY, read_recorded_plan, write_plans
from tests.language.test_llm import save_model
from tests.studies.test_fingerprints import STUDIES_PARAMS, TRAINING_GROUPS
from tests.studies.test_language import TINY_LANGUAGE_PARAMS as TINY_LANGUAGE_PARAMS
from tests.workflows.conftest import Project

SMALL_ARM = {
    "activations": ["tanh", "gelu"],
    "train": {"seeds": 2, "epochs": 2},
    "evaluate": {"masks": 2},
}


@pytest.fixture
def studies_project(repository_root, create_empty_project):
    """The studies' project, in a checkout with no scores."""
    checkout = create_empty_project("checkout")
    excluded_names = ("scores", "reports", "data", "dvc.lock", ".dvc", "__pycache__")
    study_paths = [
        f"studies/{path.name}"
        for path in (repository_root / "studies").iterdir()
        if path.name not in excluded_names
    ]
    checkout.copy_paths(repository_root, ["src", ".gitignore", "studies/.dvc/config", *study_paths])
    checkout.run_command("git", "init", "-q")
    checkout.commit_all()
    return Project(checkout / "studies", checkout.path.parent / "site-cache")


def test_new_arm_executes_only_runs_without_scores(studies_project):
    params = read_params_file(studies_project / "params.yaml") | {
        "arms": {"small": SMALL_ARM | {"units": True}},
        "gradients": {"depth": 3, "seeds": 2},
    }
    params["factorial"]["recipes"] = {}
    (studies_project / "params.yaml").write_text(yaml.safe_dump(params))
    studies_project.run_command("python", "-m", "stages.groups")
    expected_stages = {"plan@classifiers", "gradients", "group@default"}
    assert studies_project.run_repro("gradients", "group") == expected_stages
    record_path = studies_project / "scores/default/small+epochs-2+lr-0.003/record.yaml"
    assert read_params_file(record_path)["commit"].endswith(", with changes")
    expected_mtime = record_path.stat().st_mtime_ns

    params["arms"]["short"] = SMALL_ARM | {"epochs": 1, "shapes": True}
    (studies_project / "params.yaml").write_text(yaml.safe_dump(params))
    # A source edit that changes no result must not invalidate the scores.
    trainer_path = "../src/actstress/training/trainer.py"
    studies_project.replace_text(trainer_path, "class Trainer:", "UNUSED = 0\n\n\nclass Trainer:")
    assert studies_project.run_repro("gradients", "group") == {"plan@classifiers", "group@default"}
    assert record_path.stat().st_mtime_ns == expected_mtime
    seed_means = pd.read_csv(studies_project / "scores/default/short+epochs-1+lr-0.003/seeds.csv")
    assert len(seed_means) == 4 * 15


def test_language_and_pretrained_studies_run_and_report(studies_project, tmp_path):
    params = read_params_file(studies_project / "params.yaml")
    params["language"] = TINY_LANGUAGE_PARAMS.model_dump(mode="json")
    params["language"]["train"] |= {"activations": ["gelu", "tanh"], "rates": [0.02]}
    params["pretrained"]["models"] = {"tiny": save_model(tmp_path / "model")}
    params["pretrained"]["loops"] = {"prompts": 8, "spikes": 0.5, "caps": 99, "penalties": 1.2}
    (studies_project / "params.yaml").write_text(yaml.safe_dump(params))
    expected_stages = {"plan@language", "language", "plan@pretrained", "pretrained@tiny"}
    assert studies_project.run_repro("language", "pretrained") == expected_stages
    output = studies_project.run_command("python", "-m", "stages.report", "language", "pretrained")
    assert "reduces degeneration, is not tested" in output
    assert len(pd.read_csv(studies_project / "reports/pretrained/tables/links.csv")) == 4


def test_studies_lock_matches_committed_scores(studies_project, repository_root, monkeypatch):
    studies_project.copy_paths(repository_root / "studies", ["scores", "dvc.lock"])
    monkeypatch.chdir(studies_project.path)
    # The settings schema and the score directories of each stage.
    stages = {
        f"classifiers/{name}": (StudyRunParams, map(get_run_directory_name, runs))
        for name, runs in TRAINING_GROUPS.items()
    }
    stages["classifiers/gradients"] = GradientGridParams, ["gradients"]
    stages["language/language"] = LanguageParams, ["language"]
    for label in STUDIES_PARAMS.pretrained.models:
        stages[f"pretrained/{label}"] = PretrainedModelParams, [f"pretrained/{label}"]
    for label in STUDIES_PARAMS.validation:
        stages[f"validation/{label}"] = ValidationModelParams, [f"validation/{label}"]
    for stage, (schema, directories) in stages.items():
        plans = {
            directory: read_recorded_plan(SCORE_DIRECTORY / directory, schema)
            for directory in directories
        }
        write_plans(PLAN_DIRECTORY / f"{stage}.yaml", plans)
    stale_paths = studies_project.list_stale_paths(ignored_prefixes=())
    stale_stages = {stage for stage, _ in stale_paths if not stage.startswith("plan@")}
    assert stale_stages == set(), "run `make studies validation language`, and commit the lock"
