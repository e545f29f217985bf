"""Building the plans of every stage, which requires a smoke run of each job."""

from actstress.config.run_config import group_runs
from studies.classifiers import plan_group
from studies.gradients import plan_gradients
from studies.language.run import plan_language
from studies.params import GRADIENT_NORMS_PATH, StudiesParams
from studies.records import StagePlans


def plan_stages(params: StudiesParams, kind: str) -> dict[str, StagePlans]:
    """Return the plans of each stage of one `kind`, an item of the `plan` stage in dvc.yaml."""
    if kind == "language":
        return {"language": {"language": plan_language(params.language)}}
    if kind == "pretrained":
        from studies.pretrained import plan_pretrained  # needs the llm extra

        return plan_pretrained(params.pretrained)
    if kind == "validation":
        from studies.sensitivity.measure import plan_validation  # needs the llm extra

        return plan_validation(params.validation)
    groups = group_runs(params.list_runs())
    plans_by_stage = {name: plan_group(group) for name, group in groups.items()}
    gradient_plans = {GRADIENT_NORMS_PATH.parent.name: plan_gradients(params.gradients)}
    return plans_by_stage | {"gradients": gradient_plans}
