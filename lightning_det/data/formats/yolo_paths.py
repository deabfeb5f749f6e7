"""The files that describe a YOLO dataset, and the paths in them, which are often another machine's."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lightning_det.data.formats.layout import descend, endings, folded, split_named_in, split_of_word
from lightning_det.data.formats.listing import UNASSIGNED
from lightning_det.data.formats.reading import first_bytes, read_lines, read_text
from lightning_det.data.images import IMAGE_SUFFIXES
from lightning_det.errors import UserError

NOT_GIVEN = ("", "null", "~", "None")
YAML_SUFFIXES = (".yaml", ".yml")


def _near_top(root: Path, *suffixes: str) -> list[list[Path]]:
    """The files in the root, and those one folder down."""
    return [
        sorted(
            path for suffix in suffixes for path in root.glob(f"{folders}[!.]*{_any_case(suffix)}") if path.is_file()
        )
        for folders in ("", "[!._]*/")
    ]


def _any_case(suffix: str) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", suffix)


def _describes_data(path: Path) -> bool:
    """Other programs' settings lie in the same folders."""
    keys = rb"(?m)^\W*(names|nc|classes)\W?\s*[:=]"
    if path.suffix.lower() not in YAML_SUFFIXES:
        return bool(re.search(keys, first_bytes(path)))
    return folded(path.stem) in ("data", "dataset") or bool(
        re.search(keys.replace(b"|classes", b""), first_bytes(path))
    )


def description_files(root: Path) -> list[Path]:
    """YAML files, or else Darknet's `obj.data`."""
    if root.is_file():
        return [root] if root.suffix.lower() in (*YAML_SUFFIXES, ".data") else []
    for files in (*_near_top(root, *YAML_SUFFIXES), *_near_top(root, ".data")):
        if found := list(filter(_describes_data, files)):
            return [path for path in found if folded(path.stem) == "data"] or found
    return []


def read_description(path: Path) -> dict[str, Any]:
    """With its keys in lower case."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        pairs = (line.partition("#")[0].partition("=") for line in read_lines(path))
        return {folded(key.strip()): value.strip() for key, _, value in pairs if key.strip() != "eval"}
    try:
        # Every scalar stays text, so that classes named `no` or `010` keep their names.
        description = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from error
    if not isinstance(description, dict):
        raise UserError(f"{path}: expected keys such as `train`, `val` and `names`.")
    return {folded(key): value for key, value in description.items()}


def stated_sources(path: Path, description: dict[str, Any]) -> dict[str, list[str]]:
    """For each split, its folders, list files and images as written."""
    sources: dict[str, list[str]] = defaultdict(list)
    for key, value in description.items():
        # CVAT writes `default: default.txt` for the images that were given no subset.
        is_subset = key != "names" and isinstance(value, str) and folded(value) == f"{key}.txt"
        if split := split_of_word(key) or (UNASSIGNED if is_subset else None):
            texts = value if isinstance(value, list) else [value]
            if not all(isinstance(text, str) for text in texts):
                raise UserError(f"{path}: `{key}` must be a folder, a list file, or a list of them.")
            sources[split] += [text for text in texts if text not in NOT_GIVEN]
    return {split: texts for split, texts in sources.items() if texts}


def list_files(root: Path) -> dict[str, list[str]]:
    """Lists of images that are named for their split, such as `train.txt`."""
    suffixes = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES).encode()
    sources = defaultdict(list)
    for path in (path for files in _near_top(root, ".txt") for path in files):
        split = split_named_in(Path(path.name))
        if split and re.search(rb"(?im)\.(%b)\s*$" % suffixes, first_bytes(path)):
            sources[split].append(str(path))
    return dict(sources)


@dataclass
class Locator:
    """Finds a written path from the first of `bases` that has it, or else by its longest end that one has."""

    bases: list[Path]
    # Roboflow writes `../train/images` for a folder that lies beside the file.
    inside_first: bool = False

    @classmethod
    def of(cls, folder: Path, description: dict[str, Any]) -> Locator:
        """`path` may start at the file, at the repository above it, or at a `datasets` folder beside either."""
        starts = [folder, folder / "datasets", folder.parent, *(above / "datasets" for above in folder.parents[:2])]
        stated, bases = description.get("path"), [folder, folder / "datasets"]
        if isinstance(stated, str) and stated not in NOT_GIVEN and (home := cls(starts).find(stated)):
            # Only an exact `path` outranks the folders beside the file.
            bases.insert(0 if home == cls([folder]).as_written(stated) else 1, home)
        return cls(bases, "roboflow" in description)

    def as_written(self, text: str) -> Path | None:
        text = os.path.expanduser(text.replace("\\", "/"))
        if self.inside_first:
            text = text.removeprefix("../")
        candidates = (os.path.abspath(os.path.join(base, text)) for base in self.bases)
        return next((Path(path) for path in candidates if os.path.exists(path)), None)

    def find(self, text: str) -> Path | None:
        if found := self.as_written(text):
            return found
        ends = (descend(base, ending) for ending in endings(text) for base in self.bases)
        # YOLOv5 starts paths at its repository, one folder above the file.
        return next(filter(None, ends), None) or Locator([self.bases[0], self.bases[0].parent]).as_written(text)
