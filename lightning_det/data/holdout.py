"""A validation split cut from train, with each video's frames on one side."""

import logging
import re
from collections import defaultdict

import numpy as np

from lightning_det.data.records import Split
from lightning_det.errors import UserError

log = logging.getLogger(__name__)


def sequence_of(name: str) -> str:
    """The folder and the file's name without its frame number."""
    folder, _, file = name.rpartition("/")
    stem = re.sub(r"(_[A-Za-z]{3,4})?\.rf\.[0-9a-f]+$", "", file.rpartition(".")[0])
    if visdrone := re.fullmatch(r"(\d{7})_\d{5}_d_\d{7}", stem):
        return f"{folder}/{visdrone[1]}"
    return f"{folder}/{re.sub(r'[0-9]+(?=[^0-9]*$)', '', stem)}"


def hold_out(split: Split, fraction: float, seed: int) -> list[int]:
    if len(split) < 2:
        raise UserError("The dataset has no validation split, and one image is too few to make one.")
    sequences = defaultdict(list)
    for index, image in enumerate(split):
        sequences[sequence_of(image.name)].append(index)
    groups, wanted = list(sequences.values()), min(max(1, round(len(split) * fraction)), len(split) - 1)
    held: list[int] = []
    if len(groups) == 1:
        log.warning(
            "All images seem to be one sequence, so its last %d validate. Scores may flatter the model.", wanted
        )
        held = sorted(groups[0], key=lambda index: (len(split[index].name), split[index].name))[-wanted:]
    else:
        for group in (groups[index] for index in np.random.default_rng(seed).permutation(len(groups))):
            if abs(len(held) + len(group) - wanted) < abs(len(held) - wanted) and len(held) + len(group) < len(split):
                held += group
        held = held or min(groups, key=len)
    return sorted(held)
