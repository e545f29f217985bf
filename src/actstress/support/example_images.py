"""The corrupted images that a report shows, and their file format."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

# By distortion name and level, pixels from 0 to 255 of [examples, channels, height, width].
ExampleImages = dict[tuple[str, float], NDArray[np.uint8]]

EXAMPLE_IMAGES_FILE = "examples.safetensors"


def save_example_images(directory: Path, examples: ExampleImages) -> None:
    """Write `EXAMPLE_IMAGES_FILE` to `directory`."""
    arrays = {f"{name} {level!r}": images for (name, level), images in examples.items()}
    (directory / EXAMPLE_IMAGES_FILE).write_bytes(save(arrays))


def load_example_images(directory: Path) -> ExampleImages:
    """Read what `save_example_images` wrote to `directory`, if anything."""
    path = directory / EXAMPLE_IMAGES_FILE
    arrays = load_file(path) if path.exists() else {}
    return {(key.split()[0], float(key.split()[1])): images for key, images in arrays.items()}
