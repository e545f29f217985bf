"""Train and score the language models, unless the recorded scores are current."""

from pathlib import Path

from actstress.pipeline.stage import run_stage
from actstress.support.devices import select_device
from studies.language.params import LanguageParams
from studies.language.run import run_language_study
from studies.records import PLAN_DIRECTORY, SCORE_DIRECTORY, read_stale_plans, record_scores

WORK_DIRECTORY = Path("data/language")

with run_stage():
    plans_path = PLAN_DIRECTORY / "language/language.yaml"
    for name, plan in read_stale_plans(plans_path, LanguageParams).items():
        with record_scores(SCORE_DIRECTORY / name, plan) as staging_directory:
            run_language_study(plan, WORK_DIRECTORY, staging_directory, select_device())
