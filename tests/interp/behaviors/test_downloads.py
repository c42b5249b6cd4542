import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from interp.behaviors.downloads import PublicFile, fetch
from interp.errors import ForelensError

CONTENT = b"hello\n"
SHA256 = "sha256:" + hashlib.sha256(CONTENT).hexdigest()
GIT_BLOB = "git:ce013625030ba8dba906f756967f9e9ca394464a"  # echo hello | git hash-object --stdin


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FORELENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FORELENS_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.content = 0, 200, CONTENT
        server.url = f"http://127.0.0.1:{server.server_port}/set.txt"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("checksum", [SHA256, GIT_BLOB])
def test_a_file_downloads_once_and_again_if_damaged(server, checksum):
    file = PublicFile(server.url, checksum)
    assert fetch(file).read_bytes() == fetch(file).read_bytes() == CONTENT
    assert server.requests == 1
    fetch(file).write_bytes(b"hel")
    assert fetch(file).read_bytes() == CONTENT


@pytest.mark.parametrize(("status", "content"), [(404, CONTENT), (200, b"another file")])
def test_a_failure_says_what_to_get_and_keeps_nothing(server, tmp_path, status, content):
    server.status, server.content = status, content
    with pytest.raises(ForelensError, match=rf"{server.url}.*FORELENS_DATA/prompts/set\.txt"):
        fetch(PublicFile(server.url, SHA256))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_local_copy_is_used_only_if_it_is_the_published_file(server, tmp_path):
    local = tmp_path / "prompts" / "set.txt"
    local.parent.mkdir()
    local.write_bytes(CONTENT)
    assert fetch(PublicFile(server.url, SHA256)) == local
    local.write_bytes(b"edited")
    with pytest.raises(ForelensError, match="differs from the published file"):
        fetch(PublicFile(server.url, SHA256))
    assert server.requests == 0
