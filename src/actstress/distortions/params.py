"""The `distortions` section of the params."""

import re
import reprlib
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_serializer

from actstress.distortions import DISTORTIONS, MASKS, Distortion, find_distortion
from actstress.distortions.hardware import FORMAT_BITS, check_bit_indices
from actstress.distortions.schemes import SCHEMES
from actstress.support.errors import UserError
from actstress.support.schema import (
    ConfigModel,
    UniqueTuple,
    create_choice_validator,
    is_dotted_path,
    validate_value,
)

NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")  # valid as a DVC stage name and a file name
# Result tables use these names, or parse them as missing values.
RESERVED_NAMES = ("clean", "none", "nan", "na", "null")

Levels = Annotated[
    UniqueTuple[Annotated[float, Field(allow_inf_nan=False)]],
    Field(max_length=1000),
    AfterValidator(lambda levels: tuple(sorted(level + 0.0 for level in levels))),  # −0.0 to 0.0
]
SchemeName = Annotated[str, create_choice_validator("scheme", SCHEMES)]


class DistortionParams(ConfigModel):
    """One entry of the `distortions` section.

    Attributes:
        levels: The levels to score, in ascending order.
        function: A dotted path or a built-in name. Defaults to the entry's key.
        format: The number format in which `bitflip` and `single_bit` flip bits.
        bits: The bit indices that `single_bit` selects from.
        scheme: The number format and scales of `quantize`. Defaults to `static`.
    """

    levels: Levels
    function: str | None = None
    format: Annotated[str, create_choice_validator("format", FORMAT_BITS)] | None = None
    bits: tuple[NonNegativeInt, ...] | None = None
    scheme: SchemeName | None = None

    def create_distortion(self, name: str) -> Distortion:
        """Create the distortion for the key `name`, with its options. This imports a plug-in."""
        if self.scheme:
            return replace(SCHEMES[self.scheme].distortion, name=name)
        distortion = replace(find_distortion(self.function or name), name=name)
        options = self.model_dump(include={"format", "bits"})
        if not options:
            return distortion
        return replace(distortion, function=partial(distortion.function, **options))

    @model_serializer(mode="wrap")
    def _omit_unset_fields(self, serialize: Any) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value is not None}


def validate_distortion(name: str, entry: Any) -> DistortionParams:
    """Validate the `entry` under the key `name`. A built-in distortion has default levels."""
    if not NAME_PATTERN.fullmatch(name) or name.lower() in RESERVED_NAMES:
        raise UserError(
            f"{name!r} cannot be a key; expected a letter followed by letters, digits, _ or -, "
            f"other than {', '.join(RESERVED_NAMES)}, as in "
            "`drop: {function: plugins.distortions.drop, levels: [0, 0.1]}`"
        )
    if isinstance(entry, DistortionParams):
        entry = entry.model_dump()
    if not isinstance(entry, dict | None):
        raise UserError(
            f"{name}: expected a mapping with keys such as 'levels', got {reprlib.repr(entry)}"
        )
    entry = entry or {}
    function_name = str(entry.get("function") or name)
    if entry.get("function") and not is_dotted_path(function_name):
        function_name = function_name.lower()
        entry = entry | {"function": function_name}
    if entry.get("scheme") is not None and function_name != "quantize":
        raise UserError(
            f"{name}: `scheme` is {entry['scheme']}, but only quantize has a scheme; remove it, or "
            "use a key of your own with `function: quantize`"
        )
    if is_dotted_path(function_name):
        # A plug-in is not imported yet, so a placeholder accepts any non-negative level.
        distortion = Distortion(lambda value, level, draw: value, name)
    elif entry.get("scheme") is not None:
        scheme = validate_value(SchemeName, entry["scheme"], f"{name}.scheme")
        distortion = replace(SCHEMES[scheme].distortion, name=f"{name} (scheme {scheme})")
    else:
        distortion = find_distortion(function_name)
    defaults = {"levels": distortion.levels} if distortion.levels else {}
    params = validate_value(DistortionParams, defaults | entry, name)
    _check_options(name, function_name, params)
    for level in params.levels:
        distortion.check_level(level)
    return params


def is_corruption(distortion: Distortion) -> bool:
    """Return whether `distortion` changes the input in the same way for every network."""
    return distortion.acts_on_input and not distortion.needs_model


def get_article_distortions() -> dict[str, DistortionParams]:
    """Return the default section: the article's three masks at their default levels."""
    return _validate_section(dict.fromkeys(MASKS))


def _check_options(name: str, function_name: str, params: DistortionParams) -> None:
    """Raise if an entry redefines a built-in name, or has an option that its function lacks."""
    if name in DISTORTIONS and function_name != name:
        raise UserError(f"{name} is built in; use another key for the function {function_name}")
    if params.format and function_name not in ("bitflip", "single_bit"):
        raise UserError(
            f"{name}: `format` is {params.format}, but only bitflip and single_bit have a format"
        )
    if params.bits is not None and function_name != "single_bit":
        raise UserError(f"{name}: `bits` is {list(params.bits)}, but only single_bit has bits")
    check_bit_indices(name, params.bits, FORMAT_BITS[params.format or "float32"])


def _validate_section(section: Any) -> dict[str, DistortionParams]:
    if not isinstance(section, dict) or not section:
        raise UserError(
            f"expected a mapping with at least one of {', '.join(DISTORTIONS)}, "
            f"got {reprlib.repr(section)}"
        )
    return {str(name): validate_distortion(str(name), entry) for name, entry in section.items()}


Distortions = Annotated[dict[str, DistortionParams], BeforeValidator(_validate_section)]
