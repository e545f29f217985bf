"""Train and score the stale runs of one training group."""

from actstress.pipeline.stage import run_stage
from studies.params import StudyRunParams
from studies.records import PLAN_DIRECTORY, read_stale_plans

with run_stage() as stage:
    plans_path = PLAN_DIRECTORY / "classifiers" / f"{stage.item}.yaml"
    if stale_plans := read_stale_plans(plans_path, StudyRunParams):
        # These import torch, which a group with current scores does not need.
        from actstress.support.devices import select_device
        from studies.classifiers import run_group

        run_group(stale_plans, select_device())
