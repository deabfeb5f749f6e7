"""Which label file belongs to which image. No file serves two."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from lightning_det.data.formats.layout import folded, is_role, split_named_in, split_of_word, words_of
from lightning_det.data.images import IMAGE_SUFFIXES
from lightning_det.data.likeness import same_picture
from lightning_det.data.records import Finding


@lru_cache(maxsize=4096)
def _without_roles(folder: str) -> tuple[str, ...]:
    """What `images/train` and `labels/train` have in common."""
    return tuple(part for part in Path(folder).parts if not is_role(folded(part)))


@lru_cache(maxsize=4096)
def _subject(folder: str) -> tuple[str, ...]:
    """What `Valid_images` and `labels/val` have in common."""
    return tuple(split_of_word(word) or word for word in words_of(folder) if not is_role(word))


def _folder(path: Path) -> str:
    return os.path.dirname(path)


def _stem(path: Path) -> str:
    """Some tools name the labels of `a.jpg` `a.jpg.txt`."""
    stem, suffix = os.path.splitext(path.stem)
    return stem if suffix.lower() in IMAGE_SUFFIXES else path.stem


class Pairing:
    """`labels` maps images to their files. `passed_over` has the images that can't be told to be a file's own."""

    def __init__(self, images: Sequence[Path], label_files: Iterable[Path], usual_folder: str) -> None:
        self.labels: dict[Path, Path] = {}
        self.passed_over: set[Path] = set()
        self.findings: list[Finding] = []
        self.unused = dict.fromkeys(label_files)
        self._waiting, self._usual_folder = dict.fromkeys(images), usual_folder
        self._match(lambda image: (_without_roles(_folder(image)), image.name), self._exact_key)
        self._match(self._exact_key, self._exact_key)
        self._match(self._loose_key, self._loose_key)
        if self._waiting and self.unused:
            self._match_across_folders()

    @staticmethod
    def _exact_key(path: Path) -> Hashable:
        return _without_roles(_folder(path)), path.stem

    @staticmethod
    def _loose_key(path: Path) -> Hashable:
        return _subject(_folder(path)), folded(_stem(path))

    def _match(self, image_key: Callable[[Path], Hashable], label_key: Callable[[Path], Hashable]) -> None:
        files, images = defaultdict(list), defaultdict(list)
        for file in self.unused:
            files[label_key(file)].append(file)
        for image in self._waiting if files else ():
            if (key := image_key(image)) in files:
                images[key].append(image)
        for key, claimants in images.items():
            self._give(self._likeliest(files[key], claimants[0]), claimants)

    def _likeliest(self, files: list[Path], image: Path) -> Path:
        if len(files) == 1:
            return files[0]

        def preference(file: Path) -> tuple[int, bool]:
            return [folded(part) for part in file.parts].count(self._usual_folder), file.parent == image.parent

        return max(files, key=preference)

    def _give(self, file: Path, claimants: list[Path]) -> None:
        first, *others = claimants
        if all(same_picture(first, other) for other in others):
            self.labels[first] = file
            self._pass_over(others, "image_repeated", f"the same picture as {first.name}")
            del self._waiting[first]
        else:
            self._pass_over(claimants, "labels_ambiguous", f"{file.name} fits {len(claimants)} different images")
        del self.unused[file]

    def _pass_over(self, images: list[Path], kind: str, reason: str) -> None:
        for image in images:
            self.passed_over.add(image)
            self.findings.append(Finding(kind, str(image), reason))
            del self._waiting[image]

    def _match_across_folders(self) -> None:
        """By name alone, between folders that have no partner of their own, such as flat labels for nested images."""
        partnered = {_folder(path) for pair in self.labels.items() for path in pair}
        top = os.path.commonpath({_folder(path) for path in (*self._waiting, *self.unused)})

        def may_be_partners(image: Path, file: Path) -> bool:
            splits = {split_named_in(path.parent.relative_to(top)) for path in (image, file)} - {None}
            first, second = set(_subject(_folder(image))), set(_subject(_folder(file)))
            return len(splits) < 2 and (not partnered or first <= second or second <= first)

        files, claims = defaultdict(list), defaultdict(list)
        for file in self.unused:
            if _folder(file) not in partnered:
                files[folded(_stem(file))].append(file)
        for image in [image for image in self._waiting if _folder(image) not in partnered]:
            fitting = [file for file in files[folded(_stem(image))] if may_be_partners(image, file)]
            if len(fitting) > 1:
                self._pass_over([image], "labels_ambiguous", f"both {fitting[0]} and {fitting[1]} fit it")
            elif fitting:
                claims[fitting[0]].append(image)
        for file, claimants in claims.items():
            self._give(file, claimants)
        for images, labels in sorted({(_folder(claimants[0]), _folder(file)) for file, claimants in claims.items()}):
            self.findings.append(Finding("labels_from_other_folder", images, labels))
