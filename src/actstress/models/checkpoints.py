"""The checkpoint file: one seed's weights, and the metadata needed to rebuild its network.

This module does not import torch, so that reports can read checkpoints without it.
"""

import json
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from actstress.activations import ActivationName
from actstress.data.info import AnyInfo
from actstress.models.params import STUDY_GPT_KIND, ModelParams
from actstress.support.errors import UserError
from actstress.support.schema import ConfigModel, validate_value

CHECKPOINT_FORMAT = 3
# The only metadata key: safetensors writes multiple keys in random order, which changes the hash.
METADATA_KEY = "actstress"

Weights = dict[str, NDArray[Any]]  # a module's state_dict


class CheckpointMetadata(ConfigModel):
    """The settings and data that produced a checkpoint. The field names are its JSON keys.

    Attributes:
        train: The result of `TrainParams.get_seed_settings`.
        sites: The unit count of each layer, by site name.
        diverged: Whether training ended with non-finite weights or an excessive loss.
    """

    format: int = CHECKPOINT_FORMAT
    activation: ActivationName
    seed: int
    model: ModelParams
    train: dict[str, Any]
    data: AnyInfo
    sites: dict[str, tuple[int, ...]]
    diverged: bool = False


def get_checkpoint_path(directory: Path, seed: int) -> Path:
    return directory / f"seed-{seed}.safetensors"


def write_checkpoint(directory: Path, metadata: CheckpointMetadata, weights: Weights) -> None:
    """Write the checkpoint of `metadata.seed` into `directory`, which must exist."""
    content = save(weights, metadata={METADATA_KEY: metadata.model_dump_json()})
    get_checkpoint_path(directory, metadata.seed).write_bytes(content)


def read_checkpoint(path: Path) -> tuple[CheckpointMetadata, Weights]:
    """Read a checkpoint in any released format. Raise `UserError` if it is missing or invalid."""
    try:
        with safe_open(path.expanduser(), framework="numpy") as file:
            fields = json.loads((file.metadata() or {}).get(METADATA_KEY, "null"))
            metadata = validate_value(CheckpointMetadata, _migrate_metadata(fields))
            return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, ValueError, TypeError, KeyError, OSError) as error:
        raise make_checkpoint_error(path, error) from None


def make_checkpoint_error(path: object, cause: object) -> UserError:
    """Create the error for a checkpoint that is missing, corrupt or inconsistent."""
    return UserError(
        f"{path} is not a valid actstress checkpoint ({cause}); "
        "restore it with `dvc checkout` or `dvc pull`, or train again"
    )


def _migrate_metadata(fields: Any) -> dict[str, Any]:
    """Convert the parsed JSON metadata of any released version to the current format."""
    if not isinstance(fields, dict):
        raise UserError("it has no actstress metadata")
    if fields.get("format") == 1:  # always an MLP, trained without weight decay
        sites = validate_value(ModelParams, fields["model"]).sites
        train_settings = {"weight_decay": 0.0} | fields["train"]
        fields = fields | {"format": 2, "sites": sites, "train": train_settings}
    if fields.get("format") == 2:  # only the language study trained a `gpt`
        model = fields["model"]
        if model.get("kind") == "gpt":
            model = model | {"kind": STUDY_GPT_KIND, "context": fields["data"]["context"]}
        default_schedule = "cosine" if "warm_up" in fields["train"] else "constant"
        train_settings = {"schedule": default_schedule} | fields["train"]
        fields = fields | {"format": 3, "model": model, "train": train_settings}
    if fields.get("format") != CHECKPOINT_FORMAT:
        raise UserError(f"its format is {fields.get('format')}; expected 1 to {CHECKPOINT_FORMAT}")
    return fields
