"""The `report` stage: write `reports/` from the scores, and print its summary."""

from pathlib import Path

from actstress.config.params import Params
from actstress.pipeline.stage import PLAN_DIRECTORY, run_stage
from actstress.reporting.run.page import write_run_report
from actstress.support.example_images import load_example_images

with run_stage() as stage:
    example_images = load_example_images(PLAN_DIRECTORY)
    print(write_run_report(stage.validate_params(Params), Path(), example_images))
