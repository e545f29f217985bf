"""Execute the smoke runs of one kind of study, and write a plans file for each of its stages."""

from contextlib import redirect_stderr
from io import StringIO

from actstress.pipeline.stage import run_stage
from actstress.support.errors import UserError
from studies.params import GROUPS_PATH, StudiesParams, update_groups_file
from studies.planning import plan_stages
from studies.records import PLAN_DIRECTORY, write_plans

with run_stage() as stage:
    params = stage.validate_params(StudiesParams)
    if update_groups_file(params):
        raise UserError(
            f"{GROUPS_PATH} did not match `arms` in params.yaml and has been updated; run again"
        )
    with redirect_stderr(StringIO()):  # suppresses hundreds of progress bars
        plans_by_stage = plan_stages(params, stage.item)
    for name, plans in plans_by_stage.items():
        write_plans(PLAN_DIRECTORY / stage.item / f"{name}.yaml", plans)
