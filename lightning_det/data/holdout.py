"""Choosing validation images from train, so that nothing on one side has a copy or a near neighbour on the other.

Images are tied together by their names, their capture times and their likeness. Whole groups are held out. If the
groups are too large to come near the wanted number, the weakest kind of tie is given up, and so on.
"""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from lightning_det.data.headers import capture_time
from lightning_det.data.likeness import NEAR_COPY, NO_PAIRS, SIDE, SIMILAR, alike_pairs, overlapping_pairs, thumbnail
from lightning_det.data.naming import family_of, natural_order, originals_of, sequence_of, time_in
from lightning_det.data.records import Split
from lightning_det.errors import UserError
from lightning_det.host import usable_cores

log = logging.getLogger(__name__)
# Correlations from "the same view" to "the same file". Within a step, the lowest is tried first.
LIKENESS_STEPS = ((SIMILAR, 0.9, NEAR_COPY), (0.9995,), (np.inf,))
MOST_COPIES = 20
LONGEST_PAUSE_SECONDS = 60
# As multiples of the wanted number: what is looked for, and what is accepted rather than cut a group.
CLOSE, FEWEST, MOST = 0.1, 0.6, 1.7
ATTEMPTS = 24


class Grouping(NamedTuple):
    """`groups` numbers each image's group. Whole videos may be drawn at random; parts of one must be adjacent."""

    groups: np.ndarray
    keeps_sequences: bool


def _sharing(keys: Sequence[str]) -> np.ndarray:
    """Pairs that tie each image to the first with its key."""
    first: dict[str, int] = {}
    return np.array([(index, first.setdefault(key, index)) for index, key in enumerate(keys)])


def _in_one_burst(times: np.ndarray) -> np.ndarray:
    order = np.argsort(times, kind="stable")
    return np.c_[order[:-1], order[1:]][np.diff(times[order]) <= LONGEST_PAUSE_SECONDS]


def _look_at(path: Path) -> tuple[np.ndarray | None, float | None]:
    try:
        return thumbnail(path), time_in(capture_time(path)) or time_in(path.name)
    except UserError:  # Training names all such images at once.
        return None, None


def _graph(pairs: np.ndarray, count: int) -> csr_array:
    return coo_array((np.ones(len(pairs)), pairs.T), (count, count)).tocsr()


class Evidence:
    """What ties a split's images together, each kind as pairs of indices."""

    def __init__(self, split: Split) -> None:
        self.names = [image.name for image in split]
        self.originals = originals_of(self.names)
        with ThreadPoolExecutor(usable_cores()) as pool:
            pictures, times = zip(*pool.map(_look_at, (image.path for image in split)), strict=True)
        self.all_decode = all(picture is not None for picture in pictures)
        thumbnails = np.stack([np.zeros((SIDE, SIDE), np.uint8) if each is None else each for each in pictures])
        (alike, likeness), overlapping = alike_pairs(thumbnails), overlapping_pairs(thumbnails)
        self.alike = np.concatenate([alike, overlapping])
        self.likeness = np.r_[likeness, np.full(len(overlapping), SIMILAR)]
        self.times = np.array([np.nan if time is None else time for time in times])
        self.bursts = _in_one_burst(self.times)
        self.has_times = len(self.bursts) > len(split) / 2
        sequences = [sequence_of(original) for original in self.originals]
        # Where names are random ids, only the pictures tell which are one video's.
        self.has_telling_names = len(set(sequences)) <= len(set(self.originals)) / 2
        self.sequences = _sharing(sequences)
        if not self.has_telling_names:
            self.sequences = np.concatenate([self.sequences, self.alike])

    def order(self) -> np.ndarray:
        """The images as they were taken: by time if all have one, else by name, or else by their views."""
        keys = [tuple(map(natural_order, names)) for names in zip(self.originals, self.names, strict=True)]
        by_name = np.array(sorted(range(len(keys)), key=keys.__getitem__))
        if not np.isnan(self.times).any():
            return by_name[np.argsort(self.times[by_name], kind="stable")]
        return by_name if self.has_telling_names else reverse_cuthill_mckee(_graph(self.sequences, len(keys)))

    def _groups(self, *ties: np.ndarray) -> np.ndarray:
        return connected_components(_graph(np.concatenate(ties), len(self.names)), directed=False)[1]

    def groupings(self) -> Iterator[Grouping]:
        """From the safest to the finest."""
        copies, bursts = _sharing(self.originals), self.bursts
        sequences, families = self.sequences, _sharing([family_of(original) for original in self.originals])
        whole = [([families, sequences, bursts], True), ([sequences, bursts], True)]
        whole += [([bursts], False), ([sequences], True)] if self.has_times else []
        in_parts = [([NO_PAIRS], False)]
        # Cutting a sequence is worse than parting two similar views, and better than parting two copies.
        for steps in LIKENESS_STEPS:
            for choices in (whole, in_parts):
                for lowest, (ties, keeps_sequences) in product(steps, choices):
                    yield Grouping(self._groups(copies, self.alike[self.likeness >= lowest], *ties), keeps_sequences)
        # What is left to cut is a whole mosaic's slices, or all the uploads that were called `image`.
        groups = self._groups(copies)
        few_copies = copies[np.bincount(groups)[groups] <= min(MOST_COPIES, len(groups) / 2)]
        yield Grouping(self._groups(few_copies, self.alike[self.likeness >= NEAR_COPY]), False)
        yield Grouping(self._groups(few_copies), False)


def _fill(sizes: np.ndarray, order: np.ndarray, wanted: int) -> list[int]:
    """The groups, in this order, that each bring the count closer, and leave something to train on."""
    chosen, count, total = [], 0, sizes.sum()
    for group in order.tolist():
        if count >= wanted:
            break
        if sizes[group] < 2 * (wanted - count) and count + sizes[group] < total:
            chosen.append(group)
            count += sizes[group]
    return chosen or [int(sizes.argmin())]


def _draws(grouping: Grouping, order: np.ndarray, wanted: int, seed: int) -> Iterator[np.ndarray]:
    """Masks of the images to hold out."""
    sizes, random = np.bincount(grouping.groups), np.random.default_rng(seed)
    latest_first = np.array(list(dict.fromkeys(grouping.groups[order[::-1]].tolist())))
    for attempt in range(ATTEMPTS if len(sizes) > 1 else 0):
        if grouping.keeps_sequences:
            groups = random.permutation(latest_first)
        else:
            # The end of a sequence borders on the rest only once, so it is the first choice.
            groups = np.roll(latest_first, random.integers(len(sizes)) if seed or attempt else 0)
        yield np.isin(grouping.groups, _fill(sizes, groups, wanted))


def _shortcoming(held: np.ndarray, wanted: int, split: Split) -> tuple[bool, bool, bool, float]:
    """Worst first: a side without objects, a number far from the wanted one, a class that train lacks."""
    labels, in_val = split.labels[~split.ignored], held[split.image_of_row[~split.ignored]]
    ratio = held.sum() / wanted
    return (
        bool(len(labels)) and (in_val.all() or not in_val.any()),
        not FEWEST <= ratio <= MOST,
        not np.isin(labels[in_val], np.unique(labels[~in_val])).all(),
        max(abs(ratio - 1), CLOSE),
    )


def hold_out(split: Split, fraction: float, seed: int) -> list[int]:
    """The indices of the images to validate on."""
    if len(split) < 2:
        raise UserError("The dataset has no validation split, and one image is too few to make one.")
    wanted = min(max(1, round(len(split) * fraction)), len(split) - 1)
    evidence = Evidence(split)
    split.known_to_decode, order = evidence.all_decode, evidence.order()
    best = None
    for grouping in evidence.groupings():
        for held in _draws(grouping, order, wanted, seed):
            shortcoming = _shortcoming(held, wanted, split)
            if best is None or shortcoming < best[0]:
                best = shortcoming, held
            if shortcoming == (False, False, False, CLOSE):
                break
        if best and not any(best[0][:2]):
            break
    assert best is not None
    _warn_of_cuts(best[1], evidence)
    return np.flatnonzero(best[1]).tolist()


def _warn_of_cuts(held: np.ndarray, evidence: Evidence) -> None:
    # Where the times tell flights apart, it is no matter that a camera numbers them all alike.
    neighbours = evidence.bursts if evidence.has_times else evidence.sequences
    if any((held[pairs[:, 0]] != held[pairs[:, 1]]).any() for pairs in (evidence.alike, neighbours)):
        log.warning(
            "The images are too few sequences, or too alike, to hold out only unrelated ones, so scores may flatter "
            "the model. Images of another flight make a better validation split."
        )
