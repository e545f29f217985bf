"""CIFAR-10 and CIFAR-100, on small archives whose checksums replace the real ones."""

import pickle
import tarfile
import threading
from functools import partial
from hashlib import md5
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from actstress import UserError
from actstress.data.cifar import CIFAR_CLASSES
from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams

IMAGES = np.random.default_rng(0).integers(256, size=(4, 3 * 32 * 32), dtype=np.uint8)
LABELS = [0, 1, 2, 1]
CLASS_NAMES = ("ant", "bee", "cat")


@pytest.fixture(params=CIFAR_CLASSES)
def name(request, tmp_path, monkeypatch):
    """A data set's name. Its archive is in `tmp_path`, and its files in `tmp_path/extracted`."""
    dataset_class = CIFAR_CLASSES[request.param]
    directory = tmp_path / "extracted" / dataset_class.base_folder
    directory.mkdir(parents=True)

    def write_pickle(file_name, value):
        (directory / file_name).write_bytes(pickle.dumps(value))
        return md5(pickle.dumps(value)).hexdigest()

    batch = {"data": IMAGES, "labels" if request.param == "cifar10" else "fine_labels": LABELS}
    for key in ("train_list", "test_list"):
        files = [[file, write_pickle(file, batch)] for file, _ in getattr(dataset_class, key)]
        monkeypatch.setattr(dataset_class, key, files)
    meta = dataset_class.meta
    monkeypatch.setitem(meta, "md5", write_pickle(meta["filename"], {meta["key"]: CLASS_NAMES}))
    archive_path = tmp_path / dataset_class.filename
    with tarfile.open(archive_path, "w:gz") as archive:
        archive.add(directory, directory.name)
    monkeypatch.setattr(dataset_class, "tgz_md5", md5(archive_path.read_bytes()).hexdigest())
    return request.param


def assert_loads_images(name, *sources):
    data = load_dataset(DataParams(name=name, sources=list(map(str, sources))))
    assert (data.info.image, data.info.labels) == ((3, 32, 32), CLASS_NAMES)
    assert data.info.train_examples == (20 if name == "cifar10" else 4)
    assert (data.x_test == IMAGES).all()
    assert data.y_test.tolist() == LABELS


def test_cifar_loads_from_archive_or_extracted_files_and_writes_nothing(name, tmp_path):
    paths = set(tmp_path.rglob("*"))
    assert_loads_images(name, "bundled", tmp_path)
    assert_loads_images(name, tmp_path / "extracted")
    assert set(tmp_path.rglob("*")) == paths


def test_cifar_downloads_from_mirror(name, tmp_path, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{CIFAR_CLASSES[name].filename}"
        monkeypatch.setattr(CIFAR_CLASSES[name], "url", url)
        assert_loads_images(name, "mirrors")


def test_cifar_error_lists_failure_of_each_source(name, tmp_path):
    for path in (*tmp_path.glob("*.gz"), *tmp_path.glob("extracted/*/test*")):
        path.write_bytes(path.read_bytes()[:-1])
    pattern = "No such file.*wrong checksum.*missing or corrupt.*Add a directory or URL"
    with pytest.raises(UserError, match=pattern):
        assert_loads_images(name, tmp_path / "absent", tmp_path, tmp_path / "extracted")
