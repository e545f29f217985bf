"""The schema of the studies' params.yaml, and the runs that its arms define."""

from itertools import product
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import yaml
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from actstress.activations import ActivationName
from actstress.config.params import Params
from actstress.config.run_config import RunConfig, get_group_name, group_runs
from actstress.data.params import NO_FILE
from actstress.experiments.tuning import SNAPSHOT_EPOCHS
from actstress.language.loops.params import LoopParams
from actstress.models.params import Init, ModelParams, Norm, Width
from actstress.support.errors import UserError
from actstress.support.files import write_text
from actstress.support.schema import ConfigModel, UniqueTuple
from actstress.training.params import TrainingMask
from studies.language.params import LanguageParams

# The files in a run's score directory.
SEEDS_FILE = "seeds.csv"
UNITS_FILE = "units.csv"
SHAPES_FILE = "shapes.csv"
ESTIMATES_FILE = "estimates.csv"
REWRITES_FILE = "rewrites.csv"

LAYERS_FILE = "layers.csv"  # in the score directory of a validated model
GRADIENT_NORMS_PATH = Path("gradients/norms.csv")  # relative to `scores/`
GROUPS_PATH = Path("groups.yaml")
GROUPS_HEADER = "# Written from the arms in params.yaml. DVC makes a stage for each group.\n"

# A key that becomes part of a DVC stage name and of a directory name.
JobName = Annotated[str, Field(pattern=r"^[a-z0-9_][a-z0-9_+-]*$")]


class StudyRunParams(Params):
    """The params of a run, with a flag for each additional measurement in `studies.measures`.

    Attributes:
        units: Ablate each unit of a layer separately, and compute statistics of the units.
        shapes: Predict robustness from each activation function alone, without training.
        estimates: Predict robustness with `actstress.sensitivity`. Needs one hidden layer.
        rewrites: Score that hidden layer with its outputs shifted by a constant.
        keep_test_set: Score on the test set even if `data.held_out` is true.
    """

    units: bool = False
    shapes: bool = False
    estimates: bool = False
    rewrites: bool = False
    keep_test_set: bool = False


class Arm(StudyRunParams):
    """A named set of overrides of the default params, which expands to one or more runs.

    Attributes:
        epochs: The epoch counts after which to score. Defaults to `train.epochs` alone.
        tune: Candidate learning rates. Each seed gets its best on held-out data.
        match: Whether to compare the activations at equal held-out accuracy.
    """

    epochs: UniqueTuple[Annotated[int, Field(ge=1, le=10_000)]] | None = None
    tune: UniqueTuple[PositiveFloat] | None = None
    match: bool = False

    @property
    def epoch_counts(self) -> list[int]:
        """The epoch counts at which the activations are compared, in ascending order."""
        return sorted(self.epochs or [self.train.epochs])

    def list_runs(self, arm_name: str) -> list[RunConfig]:
        """List one run per epoch count and learning rate, with names that start with `arm_name`.

        With `tune` or `match`, each run is followed by a trial on held-out data. With `match`,
        there is a run for each snapshot, which scores its trial's networks on the test set.
        """
        epoch_counts = self.epoch_counts
        if self.match:
            snapshot_epochs = [count for count in SNAPSHOT_EPOCHS if count < epoch_counts[-1]]
            epoch_counts = sorted({*snapshot_epochs, *epoch_counts})
        learning_rates = self.tune or [self.train.lr]
        held_out_options = (False, True) if self.tune or self.match else (False,)
        runs = []
        for epoch_count, lr, is_held_out in product(epoch_counts, learning_rates, held_out_options):
            run_name = f"{arm_name}+epochs-{epoch_count}+lr-{lr}"
            values = self.model_dump(include=set(StudyRunParams.model_fields))
            values["train"] |= {"epochs": epoch_count, "lr": lr}
            if is_held_out:  # a trial needs only its clean accuracy
                run_name += "+held-out"
                values["data"]["held_out"] = True
                values |= {"units": False, "distortions": {"spike": {"levels": 0}}}
            elif self.match:
                values["data"]["held_out"] = True
                values["keep_test_set"] = True
            settings = {"arm": arm_name, "epochs": epoch_count, "lr": lr, "held_out": is_held_out}
            runs.append(RunConfig(run_name, StudyRunParams.model_validate(values), settings))
        return runs

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.data.file != NO_FILE:
            raise UserError(
                f"data.file is {self.data.file!r}, expected {NO_FILE!r}: a study does not detect "
                "edits to a data file; use it in the root pipeline"
            )
        if self.match and self.train.schedule != "constant":
            raise UserError(
                f"train.schedule is {self.train.schedule!r}, expected 'constant': "
                "`match` interpolates between earlier checkpoints of the same training"
            )
        return self


class FactorialRecipe(ConfigModel):
    """How every cell of the factorial is trained. Both activations share a cell's learning rate."""

    rates: dict[Norm, PositiveFloat]  # its keys are the factorial's norms
    epochs: UniqueTuple[PositiveInt]
    seeds: PositiveInt


class FactorialCell(NamedTuple):
    """One combination of the factorial's factors."""

    recipe: str
    width: int
    norm: Norm
    training: str  # "plain", or "noise" for training under `FactorialParams.mask`
    fill: str  # of `evaluate`

    @property
    def arm_name(self) -> str:
        return "_".join(map(str, ("factorial", *self)))


class FactorialParams(ConfigModel):
    """The `factorial` section, which expands to an arm for each cell."""

    shared: Params
    widths: UniqueTuple[Width]
    mask: TrainingMask
    recipes: dict[JobName, FactorialRecipe]

    def list_cells(self) -> list[FactorialCell]:
        """List every combination of recipe, norm, width, training and fill."""
        return [
            FactorialCell(name, width, norm, training, fill)
            for name, recipe in self.recipes.items()
            for norm, width in product(recipe.rates, self.widths)
            for training, fill in product(("plain", "noise"), ("zero", "centred"))
        ]

    def create_arm(self, cell: FactorialCell) -> Arm:
        """Return `shared` with the settings of `cell`."""
        recipe = self.recipes[cell.recipe]
        values = self.shared.model_dump()
        values["epochs"] = recipe.epochs
        values["model"] |= {"width": cell.width, "norm": cell.norm}
        values["train"] |= {"lr": recipe.rates[cell.norm], "seeds": recipe.seeds}
        if cell.training == "noise":
            values["train"]["mask"] = self.mask
        values["evaluate"]["fill"] = cell.fill
        return Arm.model_validate(values)


class GradientGridParams(ConfigModel):
    """The untrained networks whose gradients are measured: every combination of the lists."""

    activations: UniqueTuple[ActivationName] = ("tanh",)
    init: UniqueTuple[Init] = ("pytorch",)
    norm: UniqueTuple[Norm] = ("none",)
    residual: UniqueTuple[bool] = (False,)
    width: Width = 32
    depth: int = Field(default=40, ge=2, le=200)
    seeds: int = Field(default=20, ge=1, le=1000)

    @property
    def models(self) -> dict[str, ModelParams]:
        """The params of each network, keyed by a name such as `xavier+layer+residual`."""
        models = {}
        for residual, norm, init in product(self.residual, self.norm, self.init):
            name = f"{init}+{norm}+residual" if residual else f"{init}+{norm}"
            models[name] = ModelParams(
                width=self.width, depth=self.depth, init=init, norm=norm, residual=residual
            )
        return models


class PretrainedModelParams(ConfigModel):
    """The settings of the repetition study for one pretrained model."""

    name: str  # on the Hugging Face Hub
    loops: LoopParams


class PretrainedParams(ConfigModel):
    """The `pretrained` section."""

    models: dict[JobName, str] = Field(min_length=1)  # label to Hugging Face Hub name
    loops: LoopParams

    @property
    def settings_by_label(self) -> dict[str, PretrainedModelParams]:
        return {
            label: PretrainedModelParams(name=hub_name, loops=self.loops)
            for label, hub_name in self.models.items()
        }


class ValidationModelParams(ConfigModel):
    """The settings with which `actstress.sensitivity` is validated on one pretrained model.

    Attributes:
        name: The model's name on the Hugging Face Hub.
        task: Selects the model class and the inputs.
        examples: The number of inputs.
        values: Patterns for the activation sites, as `actstress.stress` takes them.
        weights: Patterns for the weight sites.
        draws: The number of draws of a mild fault on activations.
    """

    name: str
    task: Literal["images", "sentiment", "next token"]
    examples: PositiveInt
    values: tuple[str, ...]
    weights: tuple[str, ...]
    draws: int = Field(default=16, ge=4)


class StudiesParams(ConfigModel):
    """The top level of the studies' params.yaml."""

    arms: dict[JobName, Arm]
    factorial: FactorialParams
    gradients: GradientGridParams
    language: LanguageParams
    larger_language: dict[JobName, LanguageParams] = Field(default_factory=dict)
    pretrained: PretrainedParams
    validation: dict[JobName, ValidationModelParams]

    @property
    def arms_by_name(self) -> dict[str, Arm]:
        """`arms`, and the arm of each cell of `factorial`."""
        cells = self.factorial.list_cells()
        return self.arms | {cell.arm_name: self.factorial.create_arm(cell) for cell in cells}

    def list_runs(self) -> list[RunConfig]:
        """List the runs of every arm."""
        return [run for name, arm in self.arms_by_name.items() for run in arm.list_runs(name)]


def get_run_directory_name(run: RunConfig) -> str:
    """Return the score directory of `run`, relative to `scores/`."""
    return f"{get_group_name(run.params)}/{run.name}"


def update_groups_file(params: StudiesParams) -> bool:
    """Write the training groups' names to `GROUPS_PATH`, and return whether that changed it."""
    group_names = sorted(group_runs(params.list_runs()))
    text = GROUPS_HEADER + yaml.safe_dump({"groups": group_names})
    if GROUPS_PATH.exists() and GROUPS_PATH.read_text("utf-8") == text:
        return False
    write_text(GROUPS_PATH, text)
    return True
