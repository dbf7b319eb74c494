"""Downloads, from a server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from gapbench.zoo.data import sources
from gapbench.zoo.data.data_spec import DataSpec
from gapbench.zoo.data.downloads import Download, MissingDataError, Source

CONTENT = b"a\tb\n" * 1000
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(CONTENT[:100] if "cut" in self.path else CONTENT)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.url = 0, f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_a_file_is_downloaded_once_and_again_if_it_is_damaged(server, tmp_path):
    download = Download(Source(f"{server.url}/rows.tsv", CHECKSUM))
    assert download.fetch(tmp_path).read_bytes() == download.fetch(tmp_path).read_bytes() == CONTENT
    assert server.requests == 1
    (tmp_path / "rows.tsv").write_bytes(b"half")
    with pytest.raises(MissingDataError, match="damaged"):
        download.fetch(tmp_path, allowed=False)
    assert download.fetch(tmp_path).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("name", "checksum", "message"), [("rows.tsv", "0" * 64, "wrong checksum"), ("cut.tsv", CHECKSUM, "could not be")]
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, tmp_path, name, checksum, message):
    with pytest.raises(MissingDataError, match=message) as refusal:
        Download(Source(f"{server.url}/{name}", checksum)).fetch(tmp_path)
    assert f"Save {server.url}/{name} as {tmp_path / name}" in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


def test_the_second_source_serves_if_the_first_fails(server, tmp_path):
    download = Download(Source(f"{server.url}/cut/rows.tsv", "0" * 64), Source(f"{server.url}/later.tsv", CHECKSUM))
    assert download.fetch(tmp_path) == download.fetch(tmp_path) == tmp_path / "rows.tsv"
    assert (tmp_path / "rows.tsv").read_bytes() == CONTENT and server.requests == 2


@pytest.mark.parametrize(("name", "encoding"), [("sst2", "utf-8"), ("trec", "latin-1")])
def test_each_text_is_read_in_its_own_encoding(name, encoding, tmp_path, monkeypatch):
    (tmp_path / "text").write_bytes("1 a café\n0 naïve\n".encode(encoding))
    seen = []
    monkeypatch.setattr(Download, "fetch", lambda *_, **__: tmp_path / "text")
    monkeypatch.setattr(sources, "tokenized", lambda sentences, *_: seen.extend(sentences) or np.zeros((2, 2)))
    sources.open_data(DataSpec(name=name, tokenizer="any"))
    assert seen == ["a café", "naïve"]
