"""Parsing and validation of params: YAML, pydantic building blocks, and dotted import paths."""

import re
import reprlib
import sys
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from actstress.support.errors import UserError, format_error, make_unknown_name_error

T = TypeVar("T")

MAX_PARAMS_FILE_BYTES = 1_000_000
DOTTED_PATH_PATTERN = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")

_get_type_adapter: Any = lru_cache(TypeAdapter)  # building one is far slower than using it


class ConfigModel(BaseModel):
    """The base class of params sections: immutable, with no unknown keys, NaN or infinity."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise make_unknown_name_error("key", key, cls.model_fields)
        elif not isinstance(values, cls):
            example_key = next(iter(cls.model_fields))
            raise UserError(
                f"expected a mapping with keys such as {example_key!r}, got {reprlib.repr(values)}"
            )
        return values


def create_choice_validator(kind: str, choices: Collection[str]) -> BeforeValidator:
    """Create a validator that lowercases a value and requires it to be in `choices`.

    `kind` names the value in error messages.
    """

    def validate_choice(value: Any) -> str:
        if value is None:  # `str(None).lower()` would match the choice "none"
            raise UserError(f"the value is empty or null; choose from {', '.join(choices)}")
        name = str(value).lower()
        if name not in choices:
            raise make_unknown_name_error(kind, name, choices)
        return name

    return BeforeValidator(validate_choice)


def check_unique(values: Iterable[Hashable]) -> None:
    """Raise `UserError` if `values` contains a duplicate."""
    for value, count in Counter(values).items():
        if count > 1:
            raise UserError(f"{value!r} appears {count} times; remove the duplicates")


def validate_value[T](schema: type[T], value: object, key_prefix: str = "") -> T:
    """Convert `value` to the type `schema`.

    Raises:
        UserError: If `value` is invalid. The message starts with the dotted key of the first
            invalid field, under `key_prefix`.
    """
    try:
        return _get_type_adapter(schema).validate_python(value)
    except ValidationError as error:
        details = error.errors()[0]
        # Drop list indices, and pydantic's marker for an invalid dict key.
        names = [name for name in (key_prefix, *details["loc"]) if isinstance(name, str)]
        key = ".".join(name for name in names if name not in ("", "[key]"))
        cause = details.get("ctx", {}).get("error")
        if details["type"] == "missing":
            cause = "this key is required"
        cause = cause or f"{details['msg'].lower()}, not {reprlib.repr(details['input'])}"
        raise UserError(f"{key}: {cause}" if key else str(cause)) from None


def parse_yaml(text: str | IO[bytes], source_name: str) -> Any:
    """Parse YAML, leaving non-null scalars as strings. Errors name `source_name`."""
    try:
        return yaml.load(text, _StringScalarLoader)
    except (yaml.YAMLError, UserError, RecursionError) as error:
        raise UserError(f"{source_name} is not valid YAML: {error}") from None


def read_params_file(path: Path) -> dict[str, Any]:
    """Parse a params file into a mapping, without validating its keys or values."""
    byte_count = path.stat().st_size
    if byte_count > MAX_PARAMS_FILE_BYTES:
        raise UserError(
            f"{path} has {byte_count:,} bytes; expected a params file of at most "
            f"{MAX_PARAMS_FILE_BYTES:,} bytes"
        )
    with path.open("rb") as file:
        values = parse_yaml(file, str(path))
    if not isinstance(values, dict):
        raise UserError(
            f"{path} must hold `key: value` lines, as params.yaml does; got {reprlib.repr(values)}"
        )
    return values


def is_dotted_path(name: str) -> bool:
    """Return whether `name` is two or more Python identifiers joined by dots."""
    return bool(DOTTED_PATH_PATTERN.fullmatch(name))


def import_object(dotted_path: str) -> Any:
    """Import the class, function or object at a path such as `plugins.activations.Snake`."""
    module_name, _, attribute_name = dotted_path.rpartition(".")
    # `plugins/` is in the working directory, which a console script's `sys.path` lacks.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(import_module(module_name), attribute_name)
    except Exception as error:  # a user's module may raise anything
        raise UserError(f"cannot import {dotted_path} ({format_error(error)})") from None


class _StringScalarLoader(yaml.SafeLoader):
    """Rejects duplicate keys, and leaves scalars as strings for the schema to convert.

    YAML 1.1 would parse `1e-5` as a string, `020` as octal and `no` as a boolean.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first_character: [
            (tag, pattern) for tag, pattern in resolvers if tag.endswith(("null", "merge"))
        ]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        check_unique(str(key.value) for key, _ in node.value)
        return super().construct_mapping(node, deep)


def _to_nonempty_list(value: Any) -> Any:
    if value is None or (isinstance(value, list | tuple) and not value):
        raise UserError("the list is empty; expected at least one entry")
    return [value] if isinstance(value, str | int | float) else value


def _validate_unique(values: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    check_unique(values)
    return values


# One or more distinct values. A scalar is converted to a tuple of one.
UniqueTuple = Annotated[
    tuple[T, ...], BeforeValidator(_to_nonempty_list), AfterValidator(_validate_unique)
]
