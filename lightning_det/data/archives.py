"""Zips: downloaded and unpacked into the cache, each step whole or not at all."""

import hashlib
import http.client
import shutil
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from filelock import FileLock
from tqdm import tqdm

from lightning_det.errors import UserError
from lightning_det.files import cache_folder, replacing

MAX_ENTRIES = 2_000_000
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 64 * 2**20
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError)


def cached_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder`, made by `fill` once, however many processes ask."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                partial = folder.with_name(f"{folder.name}.part")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return folder


def _unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if len(members) > MAX_ENTRIES or size > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
                raise UserError(
                    f"{path}: past the limit of {MAX_ENTRIES:,} files or {MAX_EXPANSION} times its own size."
                )
            if size > shutil.disk_usage(folder).free:
                raise UserError(
                    f"{path}: needs {size / 2**30:.1f} GiB in {folder.parent}. "
                    "Set LIGHTNING_DET_CACHE to a larger disk."
                )
            for member in members:
                name = PureWindowsPath(member.filename)
                if name.anchor or ".." in name.parts:
                    raise UserError(f"{path}: the entry '{member.filename}' points outside the archive's folder.")
            for member in tqdm(members, desc=f"Unpacking {path.name}", unit="file", disable=None):
                member.filename = member.filename.replace("\\", "/")
                archive.extract(member, folder)
    except ZIP_ERRORS as error:
        raise UserError(f"{path}: not a sound zip file ({error}).") from error


def extracted(path: Path) -> Path:
    """The zip's content. CRCs are checked on the way, and nothing is written beside the zip."""
    status = path.stat()
    key = hashlib.sha256(repr((path.resolve(), status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:16]
    return cached_folder(cache_folder() / "unpacked" / key, lambda folder: _unpack(path, folder))


def download_zip(url: str, path: Path, check: Callable[[list[str]], None]) -> None:
    """The file appears only when its CRCs are right and `check` has accepted its list of names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists():
            return
        try:
            with replacing(path) as partial:
                with urllib.request.urlopen(url, timeout=30) as response, partial.open("wb") as file:
                    total = int(response.headers.get("Content-Length") or 0) or None
                    with tqdm.wrapattr(response, "read", total=total, desc=path.name) as source:
                        shutil.copyfileobj(source, file)
                with zipfile.ZipFile(partial) as archive:
                    check(archive.namelist())
                    if damaged := archive.testzip():
                        raise UserError(f"{damaged} is damaged")
        except (OSError, ValueError, http.client.HTTPException, *ZIP_ERRORS) as error:
            raise UserError(str(error)) from error
