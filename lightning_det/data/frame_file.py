"""Scaled frames in one file of the cache folder. Ranks, workers and later runs map it, and so share one copy."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from lightning_det.data.records import Split
from lightning_det.files import cache_folder, replacing

log = logging.getLogger(__name__)
SHARE_OF_FREE_DISK = 0.5
_PACKAGE = Path(__file__).parents[1]
_DECODING_CODE = ("data/frames.py", "data/images.py", "data/depth.py", "data/orientation.py", "ops/letterbox.py")


def frame_file(split: Split, sizes: np.ndarray, deep_pixels: str) -> Path:
    """Its name changes with any image file, size or code that its pixels came from, so it is never stale."""
    digest = hashlib.sha256(f"{deep_pixels} {cv2.__version__}".encode() + sizes.tobytes())
    for name in _DECODING_CODE:
        digest.update((_PACKAGE / name).read_bytes())
    for image in split:
        status = image.path.stat()
        # A copy can keep the time of modification, but not the time of the last change.
        digest.update(os.fsencode(f"{image.path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"))
    return cache_folder() / "frames" / f"{digest.hexdigest()[:24]}.rgb"


def _make_room(folder: Path, needed: int, budget: float) -> bool:
    """Removes the files that were used longest ago, if that makes the new one fit. A run that maps one keeps it."""
    files = {file: file.stat() for file in folder.glob("*.rgb*")}
    held = sum(status.st_size for status in files.values())
    allowed = min(budget, SHARE_OF_FREE_DISK * (shutil.disk_usage(folder).free + held))
    if needed > allowed:
        return False
    for file in sorted(files, key=lambda file: (file.suffix != ".part", files[file].st_mtime)):
        # A partial file is a killed run's, as writers take turns.
        if file.suffix == ".part" or held + needed > allowed:
            # Windows refuses to remove a file that is mapped.
            with suppress(PermissionError):
                file.unlink()
                held -= files[file].st_size
    return held + needed <= allowed


def _write(path: Path, frames: Iterable[np.ndarray]) -> None:
    with replacing(path) as partial:
        # The pictures may be private, and the cache folder shared.
        partial.touch(0o600)
        with partial.open("wb") as file:
            for pixels in frames:
                file.write(np.ascontiguousarray(pixels).data)


def provide(path: Path, size: int, frames: Iterable[np.ndarray], budget: float) -> bool:
    """Whether the file is there now, written from `frames` if need be, with all such files within `budget` bytes."""
    try:
        if not (path.exists() and path.stat().st_size == size):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.parent / "writing.lock"):
                # Another rank may have written it meanwhile.
                if not (path.exists() and path.stat().st_size == size):
                    if not _make_room(path.parent, size, budget):
                        return False
                    log.info("Caching the scaled training images: %.2f GiB in %s", size / 2**30, path.parent)
                    _write(path, frames)
        path.touch()
    except OSError as error:
        log.warning("The scaled training images can't be kept in %s: %s", path.parent, error)
        return False
    return True
