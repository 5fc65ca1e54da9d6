import io
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pathkin import InputError, StoreError
from pathkin.datasets import movielens

RATINGS = "userId,movieId,rating,timestamp\n1,2,4.0,5\n"
MOVIES = "movieId,title,genres\n2,A Film (2000),Drama\n"


def build_archive(**files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        for name, text in files.items():
            zip_file.writestr(f"ml-latest-small/{name}.csv", text)
    return buffer.getvalue()


VALID_ARCHIVE = build_archive(ratings=RATINGS, movies=MOVIES)


class ArchiveHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body) + self.server.missing_bytes))
        self.end_headers()
        self.wfile.write(self.server.body)


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """A local mock of the GroupLens server, so that no test uses the network."""
    with HTTPServer(("127.0.0.1", 0), ArchiveHandler) as server:
        vars(server).update(body=VALID_ARCHIVE, status=200, missing_bytes=0, request_count=0)
        monkeypatch.setenv("PATHKIN_MOVIELENS_URL", f"http://127.0.0.1:{server.server_port}/a.zip")
        monkeypatch.setenv("PATHKIN_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_download_is_cached_and_logs_attribution(server, tmp_path, caplog):
    ratings, movies = movielens()
    assert (ratings.read_text(), movies.read_text()) == (RATINGS, MOVIES)
    assert movielens() == (ratings, movies)
    assert server.request_count == 1
    assert set(tmp_path.rglob("*")) == {ratings, movies, ratings.parent}
    assert "GroupLens" in caplog.text


def test_only_missing_files_are_replaced(tmp_path):
    cache_directory = tmp_path / "custom"
    ratings, movies = movielens(cache_directory)
    assert ratings.is_relative_to(cache_directory)
    ratings.write_text("edited")
    movies.unlink()
    assert [path.read_text() for path in movielens(cache_directory)] == ["edited", MOVIES]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ({"status": 404}, "HTTP 404"),
        ({"missing_bytes": 100}, "Cannot download"),
        ({"body": b"<html>Sign in</html>"}, "not the MovieLens archive"),
        ({"body": VALID_ARCHIVE.replace(b"A Film", b"B Film")}, "CRC"),
        ({"body": build_archive(ratings=RATINGS)}, "movies.csv"),
        ({"body": build_archive(ratings=RATINGS, movies="a,b\n")}, "unexpected header"),
    ],
)
def test_failed_download_leaves_no_files(server, tmp_path, response, message):
    vars(server).update(response)
    with pytest.raises(InputError, match=message):
        movielens()
    assert not list(tmp_path.iterdir())


def test_connection_failure_raises_input_error(monkeypatch, tmp_path):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        port = non_listening_socket.getsockname()[1]
        monkeypatch.setenv("PATHKIN_MOVIELENS_URL", f"http://127.0.0.1:{port}/")
        with pytest.raises(InputError, match="check the network"):
            movielens()
    assert not list(tmp_path.iterdir())


def test_unwritable_cache_directory_raises_store_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="PATHKIN_CACHE"):
        movielens(tmp_path / "file")
