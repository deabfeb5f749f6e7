import shutil
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from lightning_det.data import download
from lightning_det.data.archives import extracted
from lightning_det.errors import UserError
from tests.support import load, write_as


@pytest.fixture
def zips(scenes, tmp_path):
    for split in ("train", "val"):
        shutil.make_archive(tmp_path / f"zips/VisDrone2019-DET-{split}", "zip", scenes, f"VisDrone2019-DET-{split}")
    return tmp_path / "zips"


@pytest.fixture
def server(zips, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_DET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(download.ARCHIVES, "val", ("VisDrone2019-DET-val.zip", 5))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=zips)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_zips_read_as_their_folders(zips, scenes, tmp_path):
    expected = load("visdrone", scenes, "train", "val")
    assert load("visdrone", zips, "train", "val").fingerprint() == expected.fingerprint()
    assert len(list(zips.iterdir())) == 2
    assert len(load("visdrone", zips / "VisDrone2019-DET-val.zip", "val").splits["val"]) == 5
    write_as("yolo", expected, tmp_path / "export/inner")
    assert len(load("yolo", shutil.make_archive("export", "zip", "export"), "val").splits["val"]) == 5


def test_only_the_needed_split_is_downloaded_and_only_once(server, zips, tmp_path):
    assert len(load("visdrone", None, "val", url=server).splits["val"]) == 5
    assert [path.name for path in (tmp_path / "cache/visdrone").glob("*.zip")] == ["VisDrone2019-DET-val.zip"]
    shutil.rmtree(zips)
    assert len(load("visdrone", None, "val", url=server).splits["val"]) == 5


@pytest.mark.parametrize("fault", ["absent", "cut short", "flipped bit", "too few images"])
def test_a_failed_download_leaves_nothing_and_names_the_ways_out(fault, server, zips, tmp_path, cli):
    path = zips / "VisDrone2019-DET-val.zip"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= fault == "flipped bit"
    path.write_bytes(content[:-500] if fault == "cut short" else content)
    if fault == "absent":
        path.unlink()
    if fault == "too few images":
        shutil.copyfile(zips / "VisDrone2019-DET-train.zip", path)
    message = cli.refused("eval", "results=.", f"data.url={server}")
    assert "data.root=" in message and "+experiment=demo" in message
    assert [file for file in (tmp_path / "cache/visdrone").iterdir() if file.suffix != ".lock"] == []


@pytest.mark.parametrize(
    ("name", "size", "reason"),
    [("../out.txt", 1, "outside"), ("..\\out.txt", 1, "outside"), ("zeros", 80 * 2**20, "limit")],
)
def test_zips_cannot_escape_or_explode(name, size, reason, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_DET_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, bytes(size))
    with pytest.raises(UserError, match=reason):
        extracted(tmp_path / "a.zip")
    assert [path for path in (tmp_path / "cache/unpacked").iterdir() if path.suffix != ".lock"] == []
