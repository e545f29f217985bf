"""The `model` section of the params."""

import re
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from actstress.support.errors import UserError, make_unknown_name_error
from actstress.support.schema import ConfigModel, create_choice_validator, is_dotted_path

STUDY_GPT_KIND = "induction_gpt"  # the language study's network
TEXT_KINDS = ("gpt", STUDY_GPT_KIND)
TRANSFORMER_KINDS = ("vit", *TEXT_KINDS)
MODEL_KINDS = ("mlp", "cnn", "resnet", *TRANSFORMER_KINDS)
TIMM_PREFIX = "timm:"
TIMM_NAME_PATTERN = re.compile(r"\w[\w.]*")  # excludes `hf-hub:...`, which timm would download
BLOCK_SITES = ("pre_norm", "post_norm", "post_activation")
TRANSFORMER_SITES = ("pre_norm", "post_norm", "pre_activation", "post_activation", "residual")
PRE_ACTIVATION_SITE = "pre_activation"
POST_ACTIVATION_SITE = "post_activation"  # where dropout and clamps are applied
FEED_FORWARD_RATIO = 4  # a transformer's feed-forward unit count, divided by its width
RESNET_STAGE_FACTORS = (1, 2, 4)  # each stage's channel count, divided by the width
MAX_PARAMETER_COUNT = 50_000_000
MAX_TIMM_PARAMETER_COUNT = 500_000_000

SiteName = Annotated[str, BeforeValidator(lambda name: str(name).lower())]
Width = Annotated[int, Field(ge=2, le=8192)]
Norm = Annotated[str, create_choice_validator("norm", ("layer", "rms", "batch", "none"))]
Init = Annotated[
    str, create_choice_validator("init", ("pytorch", "xavier", "he", "orthogonal", "gpt2"))
]


def _parse_kind(value: Any) -> str:
    """Return a dotted path unchanged, or any other kind in lowercase."""
    if is_dotted_path(str(value)):
        return str(value)
    kind = str(value).lower()
    is_timm = kind.startswith(TIMM_PREFIX) and TIMM_NAME_PATTERN.fullmatch(kind, len(TIMM_PREFIX))
    if kind not in MODEL_KINDS and not is_timm:
        public_kinds = [name for name in MODEL_KINDS if name != STUDY_GPT_KIND]
        choices = [*public_kinds, f"{TIMM_PREFIX}NAME", "a builder's dotted path"]
        raise make_unknown_name_error("kind", kind, choices)
    return kind


class ModelParams(ConfigModel):
    """A network's architecture and initialization. docs/params.md describes each key."""

    kind: Annotated[str, BeforeValidator(_parse_kind)] = "mlp"
    width: Width = 10
    depth: int = Field(default=1, ge=1, le=200)
    norm: Norm = "layer"
    bottleneck: Width | None = None  # the last layer's width
    init: Init = "pytorch"
    residual: bool = False
    heads: int | None = Field(default=None, ge=1)  # the number of attention heads
    context: int = Field(default=64, ge=2, le=8192)  # a language model's window, in tokens

    @property
    def is_built_in(self) -> bool:
        """Whether actstress defines the network, rather than timm or a plug-in."""
        return self.kind in MODEL_KINDS

    @property
    def timm_name(self) -> str | None:
        """The NAME of the kind `timm:NAME`."""
        return self.kind.removeprefix(TIMM_PREFIX) if self.kind.startswith(TIMM_PREFIX) else None

    @property
    def text_context(self) -> int | None:
        """`context` if the network reads a text, else None."""
        return self.context if self.kind in TEXT_KINDS else None

    @property
    def widths(self) -> list[int]:
        """The width of each layer. A ResNet's layers are its stem, and two in each block."""
        if self.kind == "resnet":
            stage_widths = [factor * self.width for factor in RESNET_STAGE_FACTORS]
            return [self.width, *(width for width in stage_widths for _ in range(2 * self.depth))]
        return [self.width] * (self.depth - 1) + [self.bottleneck or self.width]

    @property
    def sites(self) -> dict[str, tuple[int, ...]] | None:
        """The unit count of each layer, by site name.

        A GPT has fewer units beside a gated activation. None for a network that is not built in,
        whose sites are known only after `inspect_network`.
        """
        if not self.is_built_in:
            return None
        if self.kind not in TRANSFORMER_KINDS:
            return dict.fromkeys(BLOCK_SITES, tuple(self.widths))
        residual_sizes = (self.width,) * self.depth
        feed_forward_sizes = tuple(FEED_FORWARD_RATIO * width for width in self.widths)
        return {
            site: feed_forward_sizes if "activation" in site else residual_sizes
            for site in TRANSFORMER_SITES
        }

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.heads and self.width % self.heads:
            raise UserError(
                f"heads={self.heads} does not divide width={self.width}; "
                "expected a width that is a multiple of heads"
            )
        if self.norm == "batch" and self.kind in TRANSFORMER_KINDS:
            raise UserError(f"norm=batch does not suit kind={self.kind}; use layer, rms or none")
        if self.bottleneck and self.kind == "resnet":
            raise UserError(
                f"bottleneck={self.bottleneck} does not apply to kind=resnet, whose stages have "
                "1, 2 and 4 times `width` channels; set it to null"
            )
        # Count only the weights that do not depend on the data. `inspect_network` counts them all.
        if self.kind in TRANSFORMER_KINDS:
            check_parameter_count(
                sum(self.width * (4 * self.width + 8 * layer_width) for layer_width in self.widths)
            )
        elif self.is_built_in:
            kernel_size = 1 if self.kind == "mlp" else 9
            connection_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(self.widths))
            check_parameter_count(kernel_size * connection_count)
        return self


def check_parameter_count(parameter_count: int, is_timm: bool = False) -> None:
    """Raise `UserError` if `parameter_count` exceeds the limit for the kind of network."""
    max_count = MAX_TIMM_PARAMETER_COUNT if is_timm else MAX_PARAMETER_COUNT
    if parameter_count > max_count:
        hint = "choose a smaller model.kind" if is_timm else "lower model.width or model.depth"
        raise UserError(
            f"the network would have at least {parameter_count:,} parameters, over the limit of "
            f"{max_count:,}; {hint}"
        )
