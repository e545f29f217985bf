"""The `language` section of the studies' params, and the study's fixed constants."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from actstress.activations import ActivationName
from actstress.models.params import STUDY_GPT_KIND, ModelParams
from actstress.support.errors import UserError
from actstress.support.schema import ConfigModel, UniqueTuple
from actstress.training.params import TrainParams

# The files in the study's score directory.
RATES_FILE = "rates.csv"
PILOT_FILE = "pilot.csv"
CHOICES_FILE = "choices.json"
MODELS_FILE = "models.csv"
SCORES_FILE = "scores.csv"
SAMPLES_FILE = "samples.csv"

REQUIRED_ACTIVATIONS = ("gelu", "tanh")  # the pair that the article's claim 10 compares
CHECKPOINT_NAMES = ("best", "matched")
# The reported results use seeds from 0.
FIRST_TUNING_SEED = 1000
FIRST_PILOT_SEED = 2000
SNAPSHOT_COUNT = 25  # per trained model; its checkpoints are selected from these
NGRAM_SIZE = 8  # characters, about two words
LOW_TEMPERATURE = 0.5

# Values of the `measure` column.
REAL_TEXT_REPETITION = "repetition, real text"
GREEDY_REPETITION = "repetition, greedy"
SAMPLED_REPETITION = "repetition, low temperature"
COPY_PROBABILITY = "chance"
SELF_REINFORCEMENT = "self-reinforcement"

# Prefixes of the measures under stress, as in "loss rise after repeats".
REPETITION_PREFIX = "repetition"
LOSS_INCREASE_PREFIX = "loss rise"

SeedCount = Annotated[int, Field(ge=2, le=1000)]


class LanguageTrainerParams(TrainParams):
    """Training params with the usual Adam settings for language models."""

    betas = (0.9, 0.99)
    max_grad_norm: float | None = 1.0


class LanguageTrainParams(ConfigModel):
    """The `language.train` section: the architecture and its training."""

    activations: UniqueTuple[ActivationName] = (*REQUIRED_ACTIVATIONS, "gelu_capped")
    layers: int = Field(default=2, ge=1, le=48)
    width: int = Field(default=64, ge=2, le=2048)
    heads: int = Field(default=4, ge=1)
    context: int = Field(default=128, ge=32, le=2048, multiple_of=16)
    periodic: float = Field(default=0.25, ge=0, le=1)
    batch_size: int = Field(default=16, ge=1, le=4096)
    steps: int = Field(default=2000, ge=1, le=1_000_000, multiple_of=SNAPSHOT_COUNT)
    rates: UniqueTuple[Annotated[float, Field(gt=0, le=1e30)]] = (0.005, 0.01, 0.02, 0.04)
    dropout: float = Field(default=0, ge=0, lt=1)
    weight_decay: float = Field(default=0, ge=0, le=1e30)

    @property
    def model(self) -> ModelParams:
        sizes = {"width": self.width, "depth": self.layers, "heads": self.heads}
        fields = {"kind": STUDY_GPT_KIND, "init": "gpt2", "context": self.context}
        return ModelParams.model_validate(fields | sizes)

    def create_trainer_params(self, learning_rate: float) -> LanguageTrainerParams:
        """Create the `Trainer`'s params, in which an epoch is the interval between snapshots."""
        shared_fields = self.model_dump(include={"batch_size", "dropout", "weight_decay"})
        return LanguageTrainerParams(
            epochs=SNAPSHOT_COUNT, lr=learning_rate, schedule="cosine", **shared_fields
        )

    @field_validator("activations")
    @classmethod
    def _check_required_activations(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(REQUIRED_ACTIVATIONS) <= set(names):
            raise UserError(
                f"got {list(names)}, expected a list with gelu and tanh, "
                "which the claim compares; keep both"
            )
        return names

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % (2 * self.heads):  # rotary embeddings rotate pairs of coordinates
            raise UserError(
                f"width is {self.width}, expected a multiple of 2 × heads = {2 * self.heads}, "
                "so that the head size is even"
            )
        _ = self.model  # `ModelParams` validates the parameter count
        return self


class LanguageSeedParams(ConfigModel):
    """The `language.seeds` section.

    Attributes:
        tuning: The number of seeds that select the learning rates.
        pilot: The number of seeds that determine the study's seed count.
        fewest: The minimum of that seed count.
        most: The maximum of that seed count.
    """

    tuning: int = Field(default=2, ge=1, le=1000)
    pilot: SeedCount = 6
    fewest: SeedCount = 8
    most: SeedCount = 32

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.fewest > self.most:
            raise UserError(f"`fewest` is {self.fewest}, expected no more than `most`, {self.most}")
        return self


class LanguageStressParams(ConfigModel):
    """The `language.stress` section: the number of test windows, and the spike levels."""

    windows: int = Field(default=128, ge=1, le=1024)
    spikes: UniqueTuple[Annotated[float, Field(gt=0, le=1)]] = (0.3, 0.7)


class LanguageParams(ConfigModel):
    """The `language` section, or one entry of `larger_language`."""

    train: LanguageTrainParams = LanguageTrainParams()
    seeds: LanguageSeedParams = LanguageSeedParams()
    stress: LanguageStressParams = LanguageStressParams()
    published_loss: float | None = None  # of a GELU model of this size, on the text's last 10%


class StudyChoices(ConfigModel):
    """What tuning and the pilot selected: a learning rate per activation, and the seed count."""

    rates: dict[str, float]
    seeds: int

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        return cls.model_validate_json((directory / CHOICES_FILE).read_bytes())
