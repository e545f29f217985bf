"""Inference with a checkpoint: loading its network, and preparing new inputs for it."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from actstress.data.prepare import prepare_examples
from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network
from actstress.models.checkpoints import CheckpointMetadata, make_checkpoint_error, read_checkpoint
from actstress.support.errors import UserError


def create_blueprint(metadata: CheckpointMetadata) -> Blueprint:
    """Create the blueprint of the network that a checkpoint stores."""
    data_info = metadata.data
    return Blueprint(metadata.activation, metadata.model, data_info.shape, data_info.classes)


def load_checkpoint(path: str | os.PathLike[str], *, allow_imports: bool = False) -> nn.Module:
    """Load a trained network. Nothing is unpickled.

    Args:
        path: A checkpoint file, such as `data/checkpoints/tanh/seed-0.safetensors`.
        allow_imports: Whether to import, and so run, an activation or a builder that the
            checkpoint names by dotted path. Pass True only for a file that you trust.

    Returns:
        An `nn.Module` on the CPU and in eval mode, which maps a batch of scaled inputs to logits.

    Raises:
        UserError: The file is missing or invalid, or it needs `allow_imports`.
    """
    metadata, weights = read_checkpoint(Path(path))
    blueprint = create_blueprint(metadata)
    if blueprint.plugins and not allow_imports:
        raise UserError(
            f"checkpoint {path} needs {' and '.join(blueprint.plugins)}, which loading would "
            "import and run; if you trust the file, pass allow_imports=True"
        )
    try:
        return build_network(blueprint, weights).eval()
    except RuntimeError:
        raise make_checkpoint_error(path, "its tensors do not match its metadata") from None


def prepare(
    checkpoint: str | os.PathLike[str], examples: Any, *, check_range: bool = True
) -> torch.Tensor:
    """Encode and scale new examples exactly as a checkpoint's training data was.

    Args:
        checkpoint: A checkpoint file, as for `load_checkpoint`.
        examples: A DataFrame if the network was trained on a CSV; extra columns are ignored.
            For a language model, a string or a list of equally long strings.
            Otherwise an array with the examples on its first axis, or a list of image files.
        check_range: Whether to reject examples whose scale differs from the training data's.

    Returns:
        The network's inputs: [examples, columns], [examples, channels, height, width] or
        [examples, tokens].

    Raises:
        UserError: The checkpoint is invalid, or `examples` does not match its training data.
    """
    metadata, _ = read_checkpoint(Path(checkpoint))
    return prepare_examples(examples, metadata.data, check_range)
