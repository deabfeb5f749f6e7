"""What `source=` names (a file, a folder tree or a glob), and the names that each file's results get."""

import glob
import mimetypes
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from lightning_det.data.images import IMAGE_SUFFIXES, files_below
from lightning_det.errors import UserError
from lightning_det.inference.geotags import is_raster
from lightning_det.outputs import results_in

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".mxf"}
)
# Cameras' formats that Python's own table of media types lacks.
CAMERA_SUFFIXES = frozenset(
    {".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".heic", ".heif", ".jxl", ".j2k", ".exr"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".3gp", ".ogv", ".vob", ".insv", ".seq"}
)


class Source(NamedTuple):
    """One input file. No two of a list share a `stem`, a `copy` or an `identifier`, even in another letter case."""

    path: Path
    name: str  # relative to what was asked for
    stem: str  # for its result files: the name without its suffix, unless another file would then share it
    copy: str  # the name of its annotated copy
    identifier: int | str  # for COCO results
    is_raster: bool  # read in windows, with its georeferencing

    @property
    def is_video(self) -> bool:
        return _is_video(self.path)


class Listing(NamedTuple):
    sources: list[Source]
    unsupported: list[Path]  # pictures and videos in formats that are not read


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _below(name: str) -> PurePosixPath:
    """A dataset may name an image `../a.jpg` or `/mnt/a.jpg`, and its results must still lie in the output folder."""
    parts = PurePath(name).parts[1:] if PurePath(name).anchor else PurePath(name).parts
    return PurePosixPath(*(part for part in parts if part != ".."))


def _made_distinct(stems: Sequence[str], suffixes: Sequence[str]) -> list[str]:
    """Each stem with its suffix, and with a number between them where an earlier one has the name."""
    wanted = [stem + suffix for stem, suffix in zip(stems, suffixes, strict=True)]
    reserved, given, names = {name.lower() for name in wanted}, set(), []
    for name, stem, suffix in zip(wanted, stems, suffixes, strict=True):
        number = 1
        while name.lower() in given or (number > 1 and name.lower() in reserved):
            number += 1
            name = f"{stem}-{number}{suffix}"
        given.add(name.lower())
        names.append(name)
    return names


def _stems(paths: Sequence[Path], names: Sequence[PurePosixPath]) -> list[str]:
    claims = Counter(key for name in names for key in {str(name).lower(), str(name.with_suffix("")).lower()})
    claims["classes"] += 1  # among result files, classes.txt names the classes
    folders = {str(folder).lower() for name in names for folder in name.parents}
    stems = []
    for path, name in zip(paths, names, strict=True):
        stem = str(name.with_suffix(""))
        # A video's stem is the folder of its frames' results, which `clip/000001.jpg` beside `clip.mp4` would share.
        is_shared = claims[stem.lower()] > 1 or (_is_video(path) and stem.lower() in folders)
        stems.append(str(name) if is_shared else stem)
    return _made_distinct(stems, [""] * len(stems))


def _copy_suffix(path: Path, is_raster: bool) -> str:
    if is_raster and path.suffix.lower() == ".jp2":
        return ".tif"
    if _is_video(path):
        return ".mp4"
    return path.suffix if path.suffix.lower() in IMAGE_SUFFIXES else ".jpg"


def _identifiers(texts: Sequence[str]) -> list[int | str]:
    """Numbers as numbers, which COCO's tools expect, unless two would be the same, as 1 and 001 are."""
    numbers = Counter(int(text) for text in texts if text.isdecimal())
    return [int(text) if text.isdecimal() and numbers[int(text)] == 1 else text for text in texts]


def named_sources(files: Iterable[tuple[Path, str, str | None]]) -> list[Source]:
    """From each file's path, its name, and the id that its dataset gives it, if any."""
    paths, names, own_ids = zip(*files, strict=True)
    inside = [_below(name) for name in names]
    stems = _stems(paths, inside)
    rasters = [is_raster(path) for path in paths]
    suffixes = list(map(_copy_suffix, paths, rasters, strict=True))
    copies = _made_distinct([str(name).removesuffix(end) for name, end in zip(inside, suffixes, strict=True)], suffixes)
    identifiers = _identifiers([own or stem for own, stem in zip(own_ids, stems, strict=True)])
    return [Source(*row) for row in zip(paths, names, stems, copies, identifiers, rasters, strict=True)]


def _media_suffixes() -> set[str]:
    known = {suffix for suffix, kind in mimetypes.types_map.items() if kind.startswith(("image/", "video/"))}
    return known | IMAGE_SUFFIXES | VIDEO_SUFFIXES | CAMERA_SUFFIXES


def _matches(pattern: Path) -> tuple[Path, list[Path]]:
    """The folder where the pattern starts, and its files. A folder that exists is meant as it is written."""
    start = next(folder for folder in pattern.parents if folder.is_dir())
    names = glob.glob(str(pattern.relative_to(start)), root_dir=start, recursive=True)
    if not names:
        # Past a wildcard too, brackets may be part of a name.
        names = glob.glob(str(pattern.relative_to(start)).replace("[", "[[]"), root_dir=start, recursive=True)
    return start, sorted({Path(os.path.abspath(start / name)) for name in names if (start / name).is_file()}, key=str)


def _without_results(files: Iterable[Path], start: Path) -> list[Path]:
    """Less what commands wrote into `start` or a folder below it. A folder of results that is named itself is read."""
    results = cache(results_in)

    def is_result(file: Path) -> bool:
        return any(file in results(folder) for folder in file.parents if folder.is_relative_to(start))

    return [file for file in files if not is_result(file)]


def find_sources(text: str) -> Listing:
    path, media = Path(text).expanduser(), _media_suffixes()
    if path.is_file():
        return Listing(named_sources([(path, path.name, None)]), [])
    if path.is_dir():
        start, files = path, list(files_below(path, media))
    else:
        start, files = _matches(Path(os.path.abspath(path)))
    files = _without_results([file for file in files if file.suffix.lower() in media], start)
    readable = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    unsupported = sorted(set(files) - set(readable))
    if not readable:
        if unsupported:
            raise UserError(f"source: {text} holds only formats that are not read, such as {unsupported[0].name}.")
        raise UserError(f"source: {text} {'holds no images or videos' if path.exists() else 'matches no file'}.")
    root = path if path.is_dir() else Path(os.path.commonpath([file.parent for file in readable]))
    return Listing(named_sources((file, file.relative_to(root).as_posix(), None) for file in readable), unsupported)
