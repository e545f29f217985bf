"""Measure the gradient norms of untrained networks, unless the recorded ones are current."""

from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams
from actstress.pipeline.stage import run_stage
from actstress.reporting.markup import write_csv
from studies.gradients import measure_gradients
from studies.params import GRADIENT_NORMS_PATH, GradientGridParams
from studies.records import PLAN_DIRECTORY, SCORE_DIRECTORY, read_stale_plans, record_scores

with run_stage():
    plans_path = PLAN_DIRECTORY / "classifiers/gradients.yaml"
    for name, plan in read_stale_plans(plans_path, GradientGridParams).items():
        with record_scores(SCORE_DIRECTORY / name, plan) as staging_directory:
            log_norms = measure_gradients(plan.settings, load_dataset(DataParams()))
            write_csv(staging_directory / GRADIENT_NORMS_PATH.name, log_norms)
