"""Update groups.yaml, from which DVC creates a stage for each training group."""

from actstress.pipeline.stage import run_stage
from studies.params import StudiesParams, update_groups_file

with run_stage() as stage:
    update_groups_file(stage.validate_params(StudiesParams))
