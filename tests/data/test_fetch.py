import gzip
import hashlib
import http.server
import io
import random
import tarfile
import threading

import pytest

from hvbench.data.catalog import CATALOG, Download
from hvbench.data.fetch import fetch
from hvbench.errors import UserError

CONTENT = random.Random(0).randbytes(400_000)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers.get("Range")
        server.requests.append(wanted)
        body = server.files.get(self.path.lstrip("/"))
        start = int(wanted[6:-1]) if wanted and server.honours_ranges else 0
        if body is None or start >= len(body):
            self.send_error(404 if body is None else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start : server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.files, own.requests, own.cut_at, own.honours_ranges = {}, [], None, True
        own.url = f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.shutdown()


@pytest.fixture
def download(server):
    server.files["data.gz"] = gzip.compress(CONTENT)
    return Download(f"{server.url}/data.gz", f"sha256:{hashlib.sha256(CONTENT).hexdigest()}")


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cut_download_continues_and_a_whole_one_is_not_repeated(server, download, tmp_path, honours_ranges):
    server.cut_at, server.honours_ranges = 300_000, honours_ranges
    with pytest.raises(UserError, match="again to continue"):
        fetch([download], tmp_path)
    assert not (tmp_path / "data.gz").exists()
    server.cut_at = None
    for _ in range(2):
        assert gzip.decompress(fetch([download], tmp_path)[0].read_bytes()) == CONTENT
    assert len(server.requests) == 2
    assert int(server.requests[1][6:-1]) > 200_000


def test_wrong_content_is_discarded_but_a_users_file_is_kept(server, download, tmp_path):
    server.files["data.gz"] = gzip.compress(b"something else")
    with pytest.raises(UserError, match="wrong checksum"):
        fetch([download], tmp_path)
    assert not list(tmp_path.rglob("*.gz"))
    (tmp_path / "data.gz").write_text("mine")
    with pytest.raises(UserError, match="Move it away"):
        fetch([download], tmp_path)
    assert (tmp_path / "data.gz").read_text() == "mine"


def test_a_mirrors_password_is_not_printed(server, cli, tmp_path):
    message = cli.error(
        "data", "fetch", "mnist", "--to", tmp_path, "--mirror", server.url.replace("//", "//me:secret@")
    )
    assert "HTTP 404" in message
    assert "secret" not in message


def test_a_users_unpacked_file_does_not_pass_for_the_download(download, tmp_path):
    (tmp_path / "data").write_text("mine")
    with pytest.raises(UserError, match="Move it away"):
        fetch([download], tmp_path)


def test_a_link_to_nothing_is_not_replaced(download, tmp_path):
    (tmp_path / "data.gz").symlink_to("unmounted/data.gz")
    with pytest.raises(UserError, match="Move it away"):
        fetch([download], tmp_path)


@pytest.fixture
def archives(server):
    downloads = []
    for real in CATALOG["wmt16"]:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            for name in [*real.members, "../escape"]:
                text = b'<doc>\n<seg id="1">one</seg>\n</doc>\n' if name.endswith(".sgm") else b"one\rline\ntwo"
                member = tarfile.TarInfo(name)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text))
        server.files[real.name] = packed.getvalue()
        checksum = f"md5:{hashlib.md5(packed.getvalue()).hexdigest()}"
        downloads.append(Download(f"{server.url}/{real.name}", checksum, real.members))
    return downloads


def test_a_users_side_is_neither_replaced_nor_paired_with_the_archives(archives, tmp_path):
    (tmp_path / "train.en").write_text("mine")
    with pytest.raises(UserError, match=r"train\.en is there"):
        fetch(archives, tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.glob("[!.]*")} == {"train.en": "mine"}


def test_an_unpacked_file_that_was_edited_does_not_pass_for_the_published(archives, tmp_path):
    fetch(archives, tmp_path)
    (tmp_path / "train.de").write_text("edited")
    with pytest.raises(UserError, match=r"train\.de is there"):
        fetch(archives, tmp_path)


def test_archives_laid_out_like_wmt_become_one_corpus(archives, cli, tmp_path):
    fetch(archives, tmp_path / "wmt")
    assert [split["examples"] for split in cli.json("data", "stats", tmp_path / "wmt")["splits"].values()] == [6, 1, 1]
    assert not list(tmp_path.rglob("escape"))


@pytest.mark.parametrize(("name", "examples"), [("mnist", 55_000), ("multi30k", 29_000)])
def test_the_real_files_pass_their_checksums(shared, server, cli, tmp_path, name, examples):
    for file in (shared / "data" / name).iterdir():
        packed = file.read_bytes() if file.suffix == ".gz" else gzip.compress(file.read_bytes(), 1)
        server.files[file.name.removesuffix(".gz") + ".gz"] = packed
    folder = cli.json("data", "fetch", name, "--to", tmp_path, "--mirror", server.url)["path"]
    assert cli.json("data", "stats", folder)["splits"]["train"]["examples"] == examples
