"""The `evaluate` section of the params."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError, field_validator

from actstress.models.params import SiteName
from actstress.support.errors import UserError
from actstress.support.schema import ConfigModel, UniqueTuple, create_choice_validator

WEIGHTS_SITE = "weights"  # the site name that selects all of a network's weight matrices
FILL_MODES = ("zero", "mean", "centred")
CLAMP_MODES = ("none", "layer", "unit")

MaskCount = Annotated[int, Field(ge=1, le=10_000)]


class EvaluateParams(ConfigModel):
    """Where networks are distorted, and how they are defended.

    Attributes:
        masks: The maximum number of draws per seed and level.
        sites: The sites to distort, one at a time.
        layer: The index of the layer that holds the sites. Negative values count from the last.
            With `"all"`, a site is distorted in every layer at once.
        fill: What a mask leaves of a unit's clean mean; see `fill_masked_units`.
        clamp: Whether post-activation values are clamped to the layer's or the unit's clean range.
        examples: The maximum number of test examples to score, or None for all.
    """

    masks: MaskCount = 16
    sites: UniqueTuple[SiteName] = ("pre_norm",)
    layer: int | Literal["all"] = -1
    fill: Annotated[str, create_choice_validator("fill", FILL_MODES)] = "zero"
    clamp: Annotated[str, create_choice_validator("clamp", CLAMP_MODES)] = "none"
    examples: int | None = Field(default=None, ge=2)

    def select_layers[T](self, values_by_layer: Sequence[T]) -> list[T]:
        """Return the elements of `values_by_layer` that belong to the distorted layers."""
        return list(values_by_layer) if self.layer == "all" else [values_by_layer[self.layer]]

    def get_layer_index(self, layer_count: int) -> int:
        """Return the non-negative index of the only distorted layer among `layer_count`."""
        (layer_index,) = self.select_layers(range(layer_count))
        return layer_index

    def is_layer_in_range(self, layer_count: int) -> bool:
        return self.layer == "all" or -layer_count <= self.layer < layer_count

    @field_validator("layer", mode="before")
    @classmethod
    def _parse_layer(cls, value: Any) -> int | str:
        if str(value).lower() == "all":
            return "all"
        try:
            return TypeAdapter(int).validate_python(value)
        except ValidationError:
            raise UserError(f"expected an integer or `all`, got {value!r}") from None
