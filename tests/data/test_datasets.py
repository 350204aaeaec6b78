import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from bayeszoo.data import DATA_SETS, DataSet, InputError, RemoteFile, fetch, locate

CONTENT = b"x,y\n1,2\n3,4\n"
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves /good.csv and /changed.csv on loopback, into an empty cache."""
    monkeypatch.delenv("BAYESZOO_DATA", raising=False)
    monkeypatch.setenv("BAYESZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            http.requests.append(self.path)
            body = {"/good.csv": CONTENT, "/changed.csv": b"other"}.get(self.path)
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *arguments):
            pass

    http = HTTPServer(("127.0.0.1", 0), Handler)
    http.requests = []
    http.file = lambda name: RemoteFile(
        name, CHECKSUM, f"http://127.0.0.1:{http.server_port}/{name}"
    )
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    yield http
    http.shutdown()
    http.server_close()


def test_a_named_set_is_downloaded_once(server, monkeypatch):
    monkeypatch.setitem(DATA_SETS, "sample", DataSet("any", "", "", (server.file("good.csv"),)))
    assert locate("sample").paths[0].read_bytes() == CONTENT
    assert locate("Sample").paths[0].read_bytes() == CONTENT
    assert server.requests == ["/good.csv"]


def test_a_damaged_cache_is_downloaded_again(server):
    fetch(server.file("good.csv")).write_bytes(b"cut sho")
    assert fetch(server.file("good.csv")).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("name", "message"), [("changed.csv", "checksum differs"), ("gone.csv", "Could not download")]
)
def test_a_bad_download_is_refused_and_not_kept(server, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        fetch(server.file(name))
    assert list((tmp_path / "cache").iterdir()) == []


def test_a_local_folder_is_checked_and_nothing_is_downloaded(server, tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESZOO_DATA", str(tmp_path))
    file = server.file("good.csv")
    with pytest.raises(InputError, match="is not in"):
        fetch(file)
    (tmp_path / "good.csv").write_bytes(b"other")
    with pytest.raises(InputError, match="checksum differs"):
        fetch(file)
    (tmp_path / "good.csv").write_bytes(CONTENT)
    assert fetch(file) == tmp_path / "good.csv"
    assert server.requests == []


@pytest.mark.parametrize("name", DATA_SETS)
def test_each_set_is_pinned_to_a_commit_and_matches_its_checksum(name, data_file):
    for file in DATA_SETS[name].files:
        assert re.match(r"https://raw\.githubusercontent\.com/[^/]+/[^/]+/[0-9a-f]{40}/", file.url)
    assert tuple(data_file(file.name) for file in DATA_SETS[name].files) == locate(name).paths
