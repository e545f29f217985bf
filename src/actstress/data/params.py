"""The schema of the `data` section of the params."""

from typing import Annotated

from pydantic import field_validator

from actstress.support.errors import UserError
from actstress.support.schema import ConfigModel, UniqueTuple, create_choice_validator

DATASET_NAMES = ("mnist", "fashion_mnist", "cifar10", "cifar100")
NO_FILE = "data/none"  # DVC depends on `data.file`, so even "no file" has to be a path
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".data")


class DataParams(ConfigModel):
    """Which data set to load.

    Attributes:
        name: A built-in data set.
        sources: Where to find it, in order: `bundled`, `mirrors`, a directory or a URL.
        file: A user's file or image directory, which overrides `name` and `sources`.
        label: A CSV's label column. By default it is the column named `label`, or else the last.
        held_out: Whether to hold out a sixth of the training set and score on it.
    """

    name: Annotated[str, create_choice_validator("data set", DATASET_NAMES)] = "mnist"
    sources: UniqueTuple[str] = ("bundled", "mirrors")
    file: str = NO_FILE
    label: str | None = None
    held_out: bool = False

    @property
    def unused_keys(self) -> set[str]:
        """The keys that `file` overrides."""
        return set() if self.file == NO_FILE else {"name", "sources"}

    @field_validator("name", mode="before")
    @classmethod
    def _reject_file_name(cls, name: object) -> object:
        if str(name).lower().endswith(("npz", *TABLE_SUFFIXES)):
            raise UserError(
                f"expected the name of a built-in data set, got {name!r}; pass a file as data.file"
            )
        return name
