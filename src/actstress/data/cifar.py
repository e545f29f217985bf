"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), through torchvision's readers and checksums."""

import tarfile
from collections.abc import Sequence
from functools import partial
from hashlib import md5
from http.client import HTTPException
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from torchvision import datasets

from actstress.data.dataset import Dataset
from actstress.data.download import download_file, read_first_source
from actstress.support.errors import UserError

CIFAR_CLASSES = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}
MAX_ARCHIVE_BYTES = 171_000_000  # just over the larger archive


def load_cifar(name: str, sources: Sequence[str]) -> Dataset:
    """Load a key of `CIFAR_CLASSES` from the first of `sources` whose checksums are valid."""
    dataset_class = CIFAR_CLASSES[name]
    mirror = dataset_class.url.removesuffix(dataset_class.filename)
    read_location = partial(_read_location, name)
    return read_first_source(name, sources, lambda: [mirror], read_location, dataset_class.filename)


def _read_location(name: str, location: str) -> Dataset:
    """Read the archive at a URL or in a directory, or the files that torchvision extracted."""
    dataset_class = CIFAR_CLASSES[name]
    if location == "bundled":
        raise UserError("only mnist is bundled")
    directory = Path(location).expanduser()
    if (directory / dataset_class.base_folder).is_dir():
        return _read_extracted_files(name, directory)
    content = _read_archive(dataset_class, location)
    with TemporaryDirectory() as temporary_directory, tarfile.open(fileobj=content) as archive:
        archive.extractall(temporary_directory, filter="data")
        return _read_extracted_files(name, Path(temporary_directory))


def _read_archive(dataset_class: Any, location: str) -> BytesIO:
    """Read the archive and verify it. Torchvision's own downloader has no timeout."""
    file_name = dataset_class.filename
    try:
        if "://" in location:
            content = download_file(f"{location.rstrip('/')}/{file_name}", MAX_ARCHIVE_BYTES)
        else:
            with (Path(location).expanduser() / file_name).open("rb") as file:
                content = BytesIO(file.read(MAX_ARCHIVE_BYTES))
    except (OSError, ValueError, HTTPException) as error:
        raise UserError(f"{file_name}: {getattr(error, 'strerror', None) or error}") from None
    checksum = md5(content.getbuffer()).hexdigest()
    if checksum != dataset_class.tgz_md5:
        raise UserError(
            f"{file_name}: wrong checksum {checksum[:12]}, expected {dataset_class.tgz_md5[:12]}"
        )
    return content


def _read_extracted_files(name: str, directory: Path) -> Dataset:
    dataset_class = CIFAR_CLASSES[name]
    arrays: dict[str, Any] = {}
    for split in ("train", "test"):
        try:  # torchvision unpickles a file only if its checksum is valid
            reader = dataset_class(directory, train=split == "train")
        except RuntimeError:
            raise UserError(f"{dataset_class.base_folder}: a file is missing or corrupt") from None
        arrays |= {f"x_{split}": reader.data, f"y_{split}": np.array(reader.targets)}
    return Dataset.from_arrays(name, arrays, labels=tuple(reader.classes))
