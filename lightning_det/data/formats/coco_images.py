"""Where the images of a COCO file lie, which the format leaves open."""

import os
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from lightning_det.data.formats.layout import descend, folded, split_named_in, written_parts
from lightning_det.data.formats.listing import PICTURE_SUFFIXES, UNASSIGNED
from lightning_det.data.images import files_below


def _usual_folders(path: Path) -> list[Path]:
    subset = path.stem.split("_", 1)[-1]
    homes = [path.parent, path.parent.parent] if folded(path.parent.name) == "annotations" else [path.parent]
    inner = (subset, f"images/{subset}", f"{subset}/images", path.stem, f"images/{path.stem}", "", "images", "data")
    folders = (descend(home, Path(name).parts) for home in homes for name in inner)
    return list(dict.fromkeys(folder for folder in folders if folder and folder.is_dir()))


def _shared_end(path: Path, written: tuple[str, ...]) -> int:
    from_the_end = zip(reversed(path.parts), reversed(written), strict=False)
    return len(list(takewhile(lambda pair: folded(pair[0]) == folded(pair[1]), from_the_end)))


class ImageFinder:
    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def pictures(self) -> list[Path]:
        return list(files_below(self.root, PICTURE_SUFFIXES))

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in self.pictures:
            by_name[folded(path.name)].append(path)
        return by_name

    def _by_its_end(self, text: str, split: str, folders: list[Path]) -> tuple[Path | None, int]:
        """The one file whose path ends most like `text`, and in how many parts. It is never another split's."""
        written = written_parts(text)
        if not written or folded(written[-1]) not in self._by_name:
            # Label Studio writes addresses such as `/data/local-files/?d=site%201/a.jpg`.
            written = written_parts(unquote(text).rpartition("?d=")[2]) or ("",)

        def fit(path: Path) -> tuple[int, bool, bool]:
            return _shared_end(path, written), path.parent in folders, self._split_of(path) == split

        named = self._by_name.get(folded(written[-1]), [])
        allowed = [path for path in named if split == UNASSIGNED or self._split_of(path) in (split, None)]
        ranked = sorted(allowed, key=fit, reverse=True)
        if not ranked or (len(ranked) > 1 and fit(ranked[0]) == fit(ranked[1])):
            return None, 0
        return ranked[0], fit(ranked[0])[0]

    def _split_of(self, path: Path) -> str | None:
        return split_named_in(path.parent.relative_to(self.root))

    def find_all(self, path: Path, split: str, texts: list[str]) -> list[Path | None]:
        """The file of each `file_name` in the JSON file `path`. Two different names never get the same."""
        folders = _usual_folders(path)
        found: dict[str, Path | None] = {}
        for text in texts:
            candidates = (os.path.join(folder, text.replace("\\", "/")) for folder in folders)
            found[text] = next((Path(os.path.abspath(file)) for file in candidates if os.path.isfile(file)), None)
        claims, taken = defaultdict(list), set(found.values())
        for text in [text for text, file in found.items() if file is None]:
            file, length = self._by_its_end(text, split, folders)
            if file not in taken:
                claims[file].append((length, text))
        for file, claimants in claims.items():
            (length, text), *others = sorted(claimants, reverse=True)
            if not others or others[0][0] < length:
                found[text] = file
        return [found[text] for text in texts]
