"""Tests of reading the built-in data sets' IDX files from directories and a local server."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from actstress.data import download, idx
from actstress.support.errors import UserError

BUNDLED_DIRECTORY = Path(idx.__file__).with_name("mnist")
MESSAGE_BY_FAILURE_MODE = {
    "403": "HTTP Error 403",
    "404": "HTTP Error 404",
    "stalled": "timed out",
    "truncated": "Compressed file ended",
    "html": "Not a gzipped file",
    "flipped": "CRC check failed",
    "altered": "wrong checksum",
    "endless": "wrong checksum",
}


class FailingMirrorHandler(BaseHTTPRequestHandler):
    """Serves `/<failure_mode>/<file_name>`. An unknown mode gets the intact bundled file."""

    def do_GET(self):
        _, failure_mode, file_name = self.path.split("/")
        body = (BUNDLED_DIRECTORY / file_name).read_bytes()
        if self.headers["User-Agent"].startswith("Python"):
            return self.send_error(418)
        if failure_mode.isdigit():
            return self.send_error(int(failure_mode))
        self.send_response(200)
        self.end_headers()
        if failure_mode == "stalled":
            return self.server.finished.wait(10)
        body_factories = {
            "truncated": lambda: body[:5000],
            "html": lambda: b"<html>Sign in</html>",
            "flipped": lambda: body[:-6] + bytes([body[-6] ^ 1]) + body[-5:],
            "altered": lambda: gzip.compress(b"other content"),
            "endless": lambda: gzip.compress(bytes(2**20)) * 1000,
        }
        create_body = body_factories.get(failure_mode, lambda: body)
        return self.wfile.write(create_body())

    def log_message(self, *args):
        pass


@pytest.fixture
def server_url(monkeypatch):
    monkeypatch.setattr(download, "SOCKET_TIMEOUT_SECONDS", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), FailingMirrorHandler) as server:
        server.finished = threading.Event()
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.finished.set()
        server.shutdown()


def test_read_idx_error_lists_failure_of_each_source(server_url, tmp_path):
    urls = [f"{server_url}/{failure_mode}" for failure_mode in MESSAGE_BY_FAILURE_MODE]
    with pytest.raises(UserError) as error:
        idx.read_idx_dataset("mnist", [*urls, str(tmp_path)])
    *url_failures, directory_failure = str(error.value).split("; ")
    for failure, (failure_mode, message) in zip(
        url_failures, MESSAGE_BY_FAILURE_MODE.items(), strict=True
    ):
        assert f"/{failure_mode}]" in failure
        assert message in failure
    assert "No such file" in directory_failure


def test_read_idx_tries_torchvision_mirrors_in_order(server_url, mnist_arrays, monkeypatch):
    monkeypatch.setattr(
        "torchvision.datasets.MNIST.mirrors", [f"{server_url}/html/", f"{server_url}/good/"]
    )
    actual = idx.read_idx_dataset("mnist", [f"{server_url}/404", "mirrors"])
    assert actual["x_train"].shape == (60_000, 28, 28)
    assert (actual["x_test"][:203] == mnist_arrays["x_test"]).all()


def test_read_idx_accepts_uncompressed_files(tmp_path):
    for archive in BUNDLED_DIRECTORY.glob("*.gz"):
        (tmp_path / archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))
    assert idx.read_idx_dataset("mnist", [str(tmp_path)])["y_test"][:5].tolist() == [
        7,
        2,
        1,
        0,
        4,
    ]


def test_read_idx_rejects_mnist_as_fashion_mnist():
    with pytest.raises(UserError, match="wrong checksum"):
        idx.read_idx_dataset("fashion_mnist", ["bundled", str(BUNDLED_DIRECTORY)])
