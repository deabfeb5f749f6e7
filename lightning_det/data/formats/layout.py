"""What the names of files and folders say, in any letter case and spelling."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

SPLITS = ("train", "val", "test")
_SPELLINGS = {
    "train": "train(ing)?|trainval",
    "val": "val|valid|validation|validate|validating|eval|evaluation",
    "test": "test(ing)?|testdev|holdout",
}
_IMAGE_WORDS = "(jpe?g|png)?(images?|imgs?)|jpe?g|png|frames|photos|pictures|pics"
_LABEL_WORDS = "labels?|annotations?|annots?|annos?|anns?|xmls?|txts?|b?boxes|gt|yolo|voc"
_ROLE_WORDS = f"{_IMAGE_WORDS}|{_LABEL_WORDS}|(data)?sets?|data|obj"


def folded(text: str) -> str:
    """The same for names that Windows or macOS takes for one."""
    return unicodedata.normalize("NFC", text).casefold()


def words_of(name: str) -> list[str]:
    """`valImages_2017` has the words val, images and 2017."""
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


@lru_cache(maxsize=4096)
def split_of_word(word: str) -> str | None:
    matches = (split for split, spelling in _SPELLINGS.items() if re.fullmatch(f"({spelling})({_ROLE_WORDS})?", word))
    return next(matches, None)


@lru_cache(maxsize=4096)
def split_named_in(relative: Path) -> str | None:
    """The split that a path's words name, the innermost first: `annotations/instances_val2017.json` is val."""
    for part in reversed(relative.parts):
        named = {split for word in words_of(part) if (split := split_of_word(word))}
        if named == {"train", "val"}:
            return "train"
        # `train_test_split` names no split.
        if len(named) == 1:
            return named.pop()
    return None


def is_role(word: str) -> bool:
    """Whether a word tells only what kind of file a folder holds."""
    return bool(re.fullmatch(_ROLE_WORDS, word))


def names_images(folder_name: str) -> bool:
    return any(re.fullmatch(_IMAGE_WORDS, word) for word in words_of(folder_name))


def child_named(folder: Path, name: str) -> Path | None:
    """By that name, or else the only one in another letter case or another spelling of the split."""
    if os.path.exists(folder / name):
        return folder / name
    if not os.path.isdir(folder):
        return None
    children = _children(folder, folder.stat().st_mtime_ns)
    alike = children.get(_loose(name), [])
    return folder / alike[0] if len(alike) == 1 else None


def _loose(name: str) -> str:
    return split_of_word(folded(name)) or folded(name)


@lru_cache(maxsize=64)
def _children(folder: Path, modified: int) -> dict[str, list[str]]:
    """`modified` is there to expire the cache."""
    children: dict[str, list[str]] = {}
    for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
        children.setdefault(_loose(name), []).append(name)
    return children


def descend(folder: Path, parts: Sequence[str]) -> Path | None:
    for part in parts:
        if (child := child_named(folder, part)) is None:
            return None
        folder = child
    return Path(os.path.abspath(folder))


def written_parts(text: str) -> tuple[str, ...]:
    """The parts of a path that any system wrote."""
    return PurePosixPath(text.replace("\\", "/")).parts


def endings(text: str) -> Iterator[tuple[str, ...]]:
    """A path's ever shorter ends, for when its start is another machine's. None loses the name of its split."""
    parts = [part for part in written_parts(text) if part not in ("/", "//", "..")]
    is_file = bool(parts and Path(parts[-1]).suffix)
    last_folders = parts[-3:-1] if is_file else parts[-2:]
    names_split = split_named_in(Path(*last_folders))
    for start in range(len(parts)):
        ending = tuple(parts[start:])
        if not names_split or split_named_in(Path(*(ending[:-1] if is_file else ending))):
            yield ending
