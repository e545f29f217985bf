"""MNIST and Fashion-MNIST, from their IDX files."""

__lazy_modules__ = ["torchvision"]

import gzip
import zlib
from collections.abc import Sequence
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from torchvision import datasets

from actstress.data.download import download_file, read_first_source
from actstress.support.errors import UserError

MAX_IDX_BYTES = 48_000_000  # just over the largest file, decompressed

# Array name → (file name, header size in bytes, array shape).
IDX_FILES = {
    "x_train": ("train-images-idx3-ubyte", 16, (-1, 28, 28)),
    "y_train": ("train-labels-idx1-ubyte", 8, (-1,)),
    "x_test": ("t10k-images-idx3-ubyte", 16, (-1, 28, 28)),
    "y_test": ("t10k-labels-idx1-ubyte", 8, (-1,)),
}
# SHA-256 digests of the decompressed files, because distributors recompress them.
IDX_CHECKSUMS = {
    "mnist": {
        "x_train": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "y_train": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "x_test": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "y_test": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    },
    "fashion_mnist": {
        "x_train": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "y_train": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "x_test": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "y_test": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    },
}


def read_idx_dataset(name: str, sources: Sequence[str]) -> dict[str, NDArray[np.uint8]]:
    """Read a built-in data set from the first source whose four IDX files have valid checksums.

    Args:
        name: A key of `IDX_CHECKSUMS`.
        sources: Each is "bundled", "mirrors" (torchvision's URLs), a directory or a URL.

    Returns:
        The images [examples, 28, 28] and the labels [examples], keyed as in `IDX_FILES`.
    """

    def list_mirrors() -> list[str]:
        return (datasets.MNIST if name == "mnist" else datasets.FashionMNIST).mirrors

    def read_location(location: str) -> dict[str, NDArray[np.uint8]]:
        return {key: _read_idx_array(name, key, location) for key in IDX_FILES}

    return read_first_source(name, sources, list_mirrors, read_location, "its four IDX archives")


def _read_idx_array(dataset_name: str, array_name: str, location: str) -> NDArray[np.uint8]:
    """Read one IDX file from `location`, and verify its checksum."""
    file_name, header_size, shape = IDX_FILES[array_name]
    try:
        with _open_idx_file(dataset_name, location, file_name) as stream:
            content = stream.read(MAX_IDX_BYTES)
    except (OSError, EOFError, ValueError, HTTPException, zlib.error) as error:
        raise UserError(f"{file_name}: {getattr(error, 'strerror', None) or error}") from None
    actual_checksum = sha256(content).hexdigest()
    expected_checksum = IDX_CHECKSUMS[dataset_name][array_name]
    if actual_checksum != expected_checksum:
        raise UserError(
            f"{file_name}: wrong checksum {actual_checksum[:12]}, expected {expected_checksum[:12]}"
        )
    return np.frombuffer(bytearray(content), np.uint8, offset=header_size).reshape(shape)


def _open_idx_file(dataset_name: str, location: str, file_name: str) -> IO[bytes] | gzip.GzipFile:
    """Open a stream of the decompressed file. A directory may store it with or without gzip."""
    if "://" in location:
        return gzip.open(download_file(f"{location.rstrip('/')}/{file_name}.gz", MAX_IDX_BYTES))
    if location == "bundled":
        directory = Path(__file__).parent / dataset_name
    else:
        directory = Path(location).expanduser()
    archive_path = directory / f"{file_name}.gz"
    if archive_path.exists():
        return gzip.open(archive_path)
    return (directory / file_name).open("rb")
