"""What `source=` names: a file, a folder tree or a glob."""

import glob
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lightning_det.data.images import IMAGE_SUFFIXES, files_below
from lightning_det.errors import UserError

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv"})


class Source(NamedTuple):
    path: Path
    name: str  # relative to what was asked for, and so unique
    stem: str  # the name without its suffix, unless another file would then share it
    identifier: str  # for COCO results

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def named_sources(files: Iterable[tuple[Path, str, str | None]]) -> list[Source]:
    rows = [(path, name, Path(name).with_suffix("").as_posix(), identifier) for path, name, identifier in files]
    claims = Counter(key.lower() for _, name, stem, _ in rows for key in {name, stem})
    stems = [stem if claims[stem.lower()] == 1 else name for _, name, stem, _ in rows]
    return [
        Source(path, name, stem, identifier or stem)
        for (path, name, _, identifier), stem in zip(rows, stems, strict=True)
    ]


def find_sources(text: str, output: Path | None = None) -> list[Source]:
    """Earlier results in `output` are left out, should it lie inside the source."""
    path, suffixes = Path(text).expanduser(), IMAGE_SUFFIXES | VIDEO_SUFFIXES
    if path.is_file():
        return named_sources([(path, path.name, None)])
    if path.is_dir():
        files, root = list(files_below(path, suffixes)), path
    else:
        matches = [Path(os.path.abspath(match)) for match in sorted(glob.glob(str(path), recursive=True))]
        files = [match for match in matches if match.suffix.lower() in suffixes and match.is_file()]
        root = Path(os.path.commonpath([file.parent for file in files])) if files else path
    if output is not None:
        own = Path(os.path.abspath(output))
        files = [file for file in files if not Path(os.path.abspath(file)).is_relative_to(own)]
    if not files:
        raise UserError(f"source: {text} {'holds no images or videos' if path.exists() else 'matches no file'}.")
    return named_sources((file, file.relative_to(root).as_posix(), None) for file in files)
