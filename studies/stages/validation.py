"""Validate `actstress.sensitivity` on one model, unless the recorded scores are current."""

from actstress.pipeline.stage import run_stage
from actstress.reporting.markup import write_csv
from actstress.support.devices import select_device
from studies.params import LAYERS_FILE, ValidationModelParams
from studies.records import PLAN_DIRECTORY, SCORE_DIRECTORY, read_stale_plans, record_scores
from studies.sensitivity.measure import validate_model

with run_stage() as stage:
    plans_path = PLAN_DIRECTORY / "validation" / f"{stage.item}.yaml"
    for name, plan in read_stale_plans(plans_path, ValidationModelParams).items():
        with record_scores(SCORE_DIRECTORY / name, plan) as staging_directory:
            divergences = validate_model(plan.settings, select_device())
            write_csv(staging_directory / LAYERS_FILE, divergences)
