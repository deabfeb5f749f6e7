"""Writing that leaves either the old file or the whole new one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from lightning_det.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def removed_on_failure(path: Path) -> Iterator[Path]:
    """For the many small files of a new result, where `replacing` would wait for the disk each time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield path
    except BaseException:
        path.unlink(missing_ok=True)
        raise


@contextmanager
def locked(lock_file: Path, refusal: str) -> Iterator[None]:
    """Holds the lock within the block. If another process has it, `refusal` is the error."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock_file).acquire(blocking=False)
    except Timeout as error:
        raise UserError(refusal) from error
    with held:
        yield


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    with replacing(path) as partial:
        # The stray bytes of a file name that is not UTF-8 become JSON's own escapes, and so read back as they were.
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


class GrowingFile:
    """Text that is whole on the disk after every `append`, with its `closing` in place, even if the disk fills up."""

    def __init__(self, path: Path, opening: str, closing: str = "") -> None:
        self.file, self.closing, self.end = path.open("wb", buffering=0), closing.encode(), 0
        self.append(opening)

    def append(self, *texts: str) -> None:
        """All of them or none. Long text in several parts is never copied as a whole."""
        end = self.end
        try:
            for number, text in enumerate(texts, 1):
                addition = text.encode("utf-8", "backslashreplace")
                self._write_at(end, addition + self.closing if number == len(texts) else addition)
                end += len(addition)
        except OSError:
            # The closing stood here before, so putting it back needs no new space.
            self.file.truncate(self.end + len(self.closing))
            self._write_at(self.end, self.closing)
            raise
        self.end = end

    def _write_at(self, position: int, content: bytes) -> None:
        self.file.seek(position)
        while content:
            content = content[self.file.write(content) :]

    def close(self) -> None:
        self.file.close()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def cache_folder() -> Path:
    return Path(os.environ.get("LIGHTNING_DET_CACHE") or platformdirs.user_cache_dir("lightning-det"))


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text
