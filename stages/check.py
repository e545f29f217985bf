"""The `check` stage: validate the params and plug-ins, and write the plans of later stages."""

from actstress.config.params import Params
from actstress.pipeline.check import run_checks
from actstress.pipeline.stage import run_stage

with run_stage() as stage:
    run_checks(stage.validate_params(Params))
