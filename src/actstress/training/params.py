"""The `train` section of the params, and the batch sizes and learning rates that it implies."""

from math import cos, pi
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from actstress.distortions import Distortion, find_distortion
from actstress.models.params import SiteName
from actstress.support.errors import UserError
from actstress.support.schema import (
    ConfigModel,
    UniqueTuple,
    create_choice_validator,
    is_dotted_path,
    validate_value,
)

AUTO_BATCH_SIZE: Final = "auto"
AUTO_STEPS_PER_EPOCH = 100  # the target of `batch_size: auto`, within the two limits below
MIN_AUTO_BATCH_SIZE = 4
MAX_AUTO_BATCH_SIZE = 512
WARMUP_FRACTION = 0.05  # of all steps, in the cosine schedule
FINAL_LR_FRACTION = 0.1  # of the peak learning rate, in the cosine schedule
STEP_MILESTONES = (0.5, 0.75)  # the fractions of all steps after which the step schedule decays
STEP_DECAY = 0.1
# A checkpoint records these keys only if they are not at their defaults.
RECIPE_KEYS = ("optimizer", "augment", "label_smoothing", "max_grad_norm")

Schedule = Annotated[str, create_choice_validator("schedule", ("constant", "cosine", "step"))]
OptimizerName = Annotated[str, create_choice_validator("optimizer", ("adamw", "sgd"))]
Augmentation = Annotated[str, create_choice_validator("augmentation", ("crop", "flip"))]


def _parse_batch_size(value: Any) -> int | str:
    if str(value).lower() == AUTO_BATCH_SIZE:
        return AUTO_BATCH_SIZE
    return validate_value(Annotated[int, Field(ge=1, le=1_000_000)], value)  # type: ignore[arg-type]


def _parse_augmentations(value: Any) -> tuple[str, ...]:
    """Return the names in a fixed order. A single name needs no list, and null is an empty one."""
    if not value:
        return ()
    return tuple(sorted(validate_value(UniqueTuple[Augmentation], value)))


def _parse_distortion_name(name: Any) -> Any:
    return name if is_dotted_path(str(name)) else str(name).lower()


def check_training_distortion(distortion: Distortion) -> None:
    """Raise `UserError` if `distortion` acts on the input, which `train.mask` cannot distort."""
    if distortion.acts_on_input:
        raise UserError(
            f"{distortion.name} is a distortion of the input, but train.mask distorts hidden "
            "values; use a mask or jitter, or set train.adversarial.epsilon to train under attack"
        )


class TrainingMask(ConfigModel):
    """`train.mask`: a distortion to apply during training. Level 0 disables it."""

    distortion: Annotated[str, BeforeValidator(_parse_distortion_name)] = "noise"
    level: float = 0
    site: SiteName = "pre_norm"

    @model_validator(mode="after")
    def _check_distortion(self) -> Self:
        if is_dotted_path(self.distortion):  # plug-ins are not imported during validation
            return self
        distortion = find_distortion(self.distortion)
        check_training_distortion(distortion)
        distortion.check_level(self.level)
        if self.level and not distortion.differentiable:
            raise UserError(
                f"distortion {self.distortion} passes no gradient; "
                "use a differentiable one, such as a mask or jitter"
            )
        return self


class AdversarialParams(ConfigModel):
    """`train.adversarial`: the L∞ attack that replaces each training batch.

    Attributes:
        epsilon: The attack's radius, as a fraction of the input's range. 0 disables it.
        steps: The number of gradient steps per batch.
    """

    epsilon: float = Field(default=0, ge=0, le=1)
    steps: int = Field(default=7, ge=1, le=1000)


class TrainParams(ConfigModel):
    """The training settings. docs/params.md describes each key."""

    seeds: int = Field(default=20, ge=1, le=10_000)
    epochs: int = Field(default=12, ge=1, le=10_000)
    batch_size: Annotated[int | Literal["auto"], BeforeValidator(_parse_batch_size)] = (
        AUTO_BATCH_SIZE
    )
    optimizer: OptimizerName = "adamw"
    lr: float = Field(default=0.003, gt=0, le=1e30)
    schedule: Schedule = "constant"
    weight_decay: float = Field(default=0, ge=0, le=1e30)
    max_grad_norm: float | None = Field(default=None, gt=0)
    augment: Annotated[tuple[str, ...], BeforeValidator(_parse_augmentations)] = ()
    label_smoothing: float = Field(default=0, ge=0, lt=1)
    dropout: float = Field(default=0, ge=0, lt=1)
    mask: TrainingMask = TrainingMask()
    adversarial: AdversarialParams = AdversarialParams()

    betas: ClassVar[tuple[float, float]] = (0.9, 0.999)  # Adam's; a subclass may override them

    @property
    def unused_keys(self) -> set[str]:
        """The keys that have no effect. Checkpoints and training groups omit them."""
        return set() if self.adversarial.epsilon else {"adversarial"}

    def get_batch_size(self, example_count: int) -> int:
        """Return `batch_size`, with `auto` resolved for `example_count` training examples."""
        if self.batch_size != AUTO_BATCH_SIZE:
            return self.batch_size
        target_size = example_count // AUTO_STEPS_PER_EPOCH
        return min(max(target_size, MIN_AUTO_BATCH_SIZE), MAX_AUTO_BATCH_SIZE)

    def get_seed_settings(self, example_count: int) -> dict[str, Any]:
        """Return the settings that one seed's weights depend on, with the batch size resolved."""
        settings = self.model_dump(mode="json", exclude={"seeds", *self.unused_keys})
        for key in RECIPE_KEYS:
            if getattr(self, key) == TrainParams.model_fields[key].default:
                del settings[key]
        return settings | {"batch_size": self.get_batch_size(example_count)}


def compute_batch_sizes(example_count: int, batch_size: int, should_merge_last: bool) -> list[int]:
    """List the size of each batch in an epoch.

    With `should_merge_last`, a final batch of one example is merged into the preceding batch.
    """
    full_batch_count, remainder = divmod(example_count, batch_size)
    batch_sizes = [batch_size] * full_batch_count
    if should_merge_last and remainder == 1 and batch_sizes:
        batch_sizes[-1] += 1
    elif remainder:
        batch_sizes.append(remainder)
    return batch_sizes


def compute_learning_rate(schedule: str, peak_lr: float, progress: float) -> float:
    """Return the learning rate of the step that completes the fraction `progress` of training."""
    if schedule == "step":
        return peak_lr * STEP_DECAY ** sum(progress > milestone for milestone in STEP_MILESTONES)
    if schedule == "cosine":
        warmup = min(progress / WARMUP_FRACTION, 1)
        decay = FINAL_LR_FRACTION + (1 - FINAL_LR_FRACTION) * (1 + cos(pi * progress)) / 2
        return peak_lr * warmup * decay
    return peak_lr
