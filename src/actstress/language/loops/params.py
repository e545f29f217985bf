"""The parameters of a pretrained model's loop analysis."""

from typing import Annotated

from pydantic import Field

from actstress.support.schema import ConfigModel, UniqueTuple

# Lengths in tokens. The first three follow Welleck et al. (2019).
PROMPT_LENGTH = 50
CONTINUATION_LENGTH = 100
NGRAM_SIZE = 4
PHRASE_LENGTH = 16

NUCLEUS_TOP_P = 0.9
MIN_PROMPT_COUNT = 8
MAX_PROMPT_COUNT = 1024
CALIBRATION_WINDOW_COUNT = 8


class LoopParams(ConfigModel):
    """The configurable settings of a loop analysis.

    Attributes:
        prompts: The maximum number of prompts. A short text gives fewer.
        spikes: The levels of the spike distortion.
        caps: The soft caps' limits, as percentiles of each layer's clean magnitudes.
        penalties: The repetition penalties.
    """

    prompts: int = Field(default=64, ge=MIN_PROMPT_COUNT, le=MAX_PROMPT_COUNT)
    spikes: UniqueTuple[Annotated[float, Field(gt=0, lt=1)]] = (0.3, 0.9)
    caps: UniqueTuple[Annotated[float, Field(gt=0, le=100)]] = (99.99, 99.9, 99)
    penalties: UniqueTuple[Annotated[float, Field(gt=1, le=100)]] = (1.01, 1.05, 1.2)
