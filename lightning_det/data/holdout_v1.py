"""The validation split of runs that stored only a fraction and a seed. They resume on it, so it must not change."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def _sequence_of(name: str) -> str:
    """The folder and the file's name without its frame number."""
    folder, _, file = name.rpartition("/")
    stem = re.sub(r"(_[A-Za-z]{3,4})?\.rf\.[0-9a-f]+$", "", file.rpartition(".")[0])
    if visdrone := re.fullmatch(r"(\d{7})_\d{5}_d_\d{7}", stem):
        return f"{folder}/{visdrone[1]}"
    return f"{folder}/{re.sub(r'[0-9]+(?=[^0-9]*$)', '', stem)}"


def hold_out(names: Sequence[str], fraction: float, seed: int) -> list[int]:
    sequences = defaultdict(list)
    for index, name in enumerate(names):
        sequences[_sequence_of(name)].append(index)
    groups, wanted = list(sequences.values()), min(max(1, round(len(names) * fraction)), len(names) - 1)
    if len(groups) == 1:
        return sorted(sorted(groups[0], key=lambda index: (len(names[index]), names[index]))[-wanted:])
    held: list[int] = []
    for group in (groups[index] for index in np.random.default_rng(seed).permutation(len(groups))):
        if abs(len(held) + len(group) - wanted) < abs(len(held) - wanted) and len(held) + len(group) < len(names):
            held += group
    smallest = min(groups, key=len)
    return sorted(held or smallest)
