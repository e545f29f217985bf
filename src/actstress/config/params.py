"""The schema of the whole params file, with the checks that span its sections."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from actstress.activations import ActivationName, canonicalize_activation
from actstress.data.params import DataParams
from actstress.distortions.params import Distortions, get_article_distortions
from actstress.evaluation.params import WEIGHTS_SITE, EvaluateParams
from actstress.models.params import ModelParams
from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.schema import ConfigModel, UniqueTuple, check_unique, is_dotted_path
from actstress.training.params import TrainParams

MAX_SCORE_COUNT = 20_000_000
MAX_MASK_ELEMENTS_PER_SEED = 100_000_000


class ReportParams(ConfigModel):
    """The `report` section.

    Attributes:
        baseline: The activation that the others are compared with.
        metric: The score column that is tested, plotted and tabulated. See `Params.metric_name`.
    """

    baseline: ActivationName = "gelu"
    metric: Literal["auto", "accuracy", "loss", "ece"] = "auto"

    @property
    def needs_ece(self) -> bool:
        """Whether score files need the column `ece`."""
        return self.metric == "ece"


class Params(ConfigModel):
    """A validated params file, with one attribute per section."""

    # Not canonicalized: DVC names stages and directories after the original spelling.
    activations: UniqueTuple[str] = ("relu", "tanh", "gelu")
    data: DataParams = DataParams()
    model: ModelParams = ModelParams()
    train: TrainParams = TrainParams()
    evaluate: EvaluateParams = EvaluateParams()
    distortions: Distortions = Field(default_factory=get_article_distortions)
    report: ReportParams = ReportParams()

    @property
    def activation_names(self) -> list[str]:
        """The canonical activation names, as results spell them."""
        return list(map(canonicalize_activation, self.activations))

    @property
    def baseline(self) -> str:
        """`report.baseline` if it is among the activations, else the first activation."""
        return (
            self.report.baseline
            if self.report.baseline in self.activation_names
            else self.activation_names[0]
        )

    @property
    def metric_name(self) -> str:
        """`report.metric`, where `auto` is the loss of a language model, and otherwise accuracy."""
        if self.report.metric != "auto":
            return self.report.metric
        return "loss" if self.model.text_context else "accuracy"

    @field_validator("activations")
    @classmethod
    def _check_activations(cls, activations: tuple[str, ...]) -> tuple[str, ...]:
        check_unique(map(canonicalize_activation, activations))
        return activations

    @model_validator(mode="after")
    def _check_model_compatibility(self) -> Self:
        """Check the hybrids, `evaluate.layer` and the site names against the model."""
        layer_count = len(self.model.widths)
        for name in self.activation_names:
            if "-" in name and layer_count == 1 and not self.model.timm_name:
                raise UserError(f"the hybrid {name!r} needs a model.depth of 2 or more, got 1")
        model_sites = self.model.sites
        if model_sites is None:  # an external network's sites are checked after it is built
            return self
        if not self.evaluate.is_layer_in_range(layer_count):
            raise UserError(
                f"evaluate.layer must be from {-layer_count} to {layer_count - 1} at "
                f"model.depth={self.model.depth}, got {self.evaluate.layer}"
            )
        valid_sites = [*model_sites, WEIGHTS_SITE]
        for site in self.evaluate.sites:
            if site not in valid_sites:
                error = make_unknown_name_error("site", site, valid_sites)
                raise UserError(f"evaluate.sites: {error}")
        if self.train.mask.site not in model_sites:
            error = make_unknown_name_error("site", self.train.mask.site, model_sites)
            raise UserError(f"train.mask.site: {error}")
        return self

    @model_validator(mode="after")
    def _check_built_in_distortions(self) -> Self:
        """Check that each suits the model's inputs and the sites."""
        value_sites = [site for site in self.evaluate.sites if site != WEIGHTS_SITE]
        for name, entry in self.distortions.items():
            if is_dotted_path(entry.function or name):
                continue
            distortion = entry.create_distortion(name)
            if distortion.acts_on_input and self.model.text_context:
                raise UserError(
                    f"distortions.{name} changes numeric inputs, but those of a language model are "
                    "tokens; use a distortion of values or weights"
                )
            if value_sites:
                distortion.check_value_site(value_sites[0])
        return self

    @model_validator(mode="after")
    def _check_size_limits(self) -> Self:
        level_count = sum(len(distortion.levels) for distortion in self.distortions.values())
        draw_count = self.evaluate.masks * level_count
        score_count = (
            draw_count * len(self.evaluate.sites) * self.train.seeds * len(self.activation_names)
        )
        mask_element_count = draw_count * max(self.model.widths)
        if score_count > MAX_SCORE_COUNT or mask_element_count > MAX_MASK_ELEMENTS_PER_SEED:
            raise UserError(
                f"these params need {score_count:,} scores (limit {MAX_SCORE_COUNT:,}) and "
                f"{mask_element_count:,} mask elements per seed "
                f"(limit {MAX_MASK_ELEMENTS_PER_SEED:,}); "
                "lower train.seeds, evaluate.masks or the number of levels"
            )
        return self


def print_baseline_note(params: Params) -> None:
    """Tell the user if the first activation replaces `report.baseline` as the baseline."""
    if params.baseline != params.report.baseline:
        print(
            f"note: the baseline {params.report.baseline} is not among the activations, "
            f"so the first one, {params.baseline}, is the baseline"
        )
