"""The downloader, against a server of our own on loopback."""

import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from examples.benchmarks.data import sources

CONTENT = b"1,2,3\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The one file of the source `toy`, on the server."""
    file = tmp_path / "server/owner/name/c0ffee/data/runs/a.csv"
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT)
    (tmp_path / "toy.txt").write_text(f"runs/a.csv {hashlib.sha256(CONTENT).hexdigest()}\n")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "server")
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(sources, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(sources, "CHECKSUMS", tmp_path)
        monkeypatch.setattr(sources, "SOURCES", {"toy": sources.Source("owner/name", "c0ffee", "data/")})
        yield file
        server.shutdown()


def test_a_file_is_downloaded_once(served, tmp_path):
    sources.download("toy", tmp_path / "downloads")
    served.unlink()
    sources.download("toy", tmp_path / "downloads")
    assert (tmp_path / "downloads/toy/runs/a.csv").read_bytes() == CONTENT


def test_a_damaged_copy_is_replaced(served, tmp_path):
    sources.download("toy", tmp_path / "downloads")
    copy = tmp_path / "downloads/toy/runs/a.csv"
    copy.write_bytes(CONTENT[:3])
    sources.download("toy", tmp_path / "downloads")
    assert copy.read_bytes() == CONTENT


def test_other_content_is_refused_and_not_kept(served, tmp_path):
    served.write_bytes(b"4,5,6\n")
    with pytest.raises(SystemExit, match=r"a\.csv: SHA256 hash .* does not match"):
        sources.download("toy", tmp_path / "downloads")
    assert not list((tmp_path / "downloads/toy/runs").iterdir())


def test_a_file_that_is_gone_is_named_with_its_place(served, tmp_path):
    served.unlink()
    with pytest.raises(
        SystemExit, match=r"(?s)c0ffee/data/runs/a\.csv: 404.*put that file at .*toy/runs/a\.csv"
    ):
        sources.download("toy", tmp_path / "downloads")


@pytest.mark.parametrize("name", sources.SOURCES)
def test_every_source_is_pinned(name):
    assert re.fullmatch("[0-9a-f]{40}", sources.SOURCES[name].commit)
    assert re.fullmatch(r"(\S+ [0-9a-f]{64}\n)+", (sources.CHECKSUMS / f"{name}.txt").read_text())
