"""Measure one pretrained model's repetition, unless the recorded scores are current."""

from actstress.pipeline.stage import run_stage
from actstress.support.devices import select_device
from studies.params import PretrainedModelParams
from studies.pretrained import score_model
from studies.records import PLAN_DIRECTORY, SCORE_DIRECTORY, read_stale_plans, record_scores

with run_stage() as stage:
    plans_path = PLAN_DIRECTORY / "pretrained" / f"{stage.item}.yaml"
    for name, plan in read_stale_plans(plans_path, PretrainedModelParams).items():
        with record_scores(SCORE_DIRECTORY / name, plan) as staging_directory:
            score_model(plan.settings, select_device()).write_tables(staging_directory)
