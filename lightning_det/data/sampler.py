"""The order of an epoch. A SampleRequest holds all that a worker needs to make a sample."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Workers take batches in turn, so with 1, 2, 4 or 8 of them, batches this far apart go to the same one.
WORKER_PERIOD = 8
NEARBY_BATCHES = 4


class SampleRequest(NamedTuple):
    sample: int
    seed: int
    epoch: int
    mosaic: bool  # carried here so that live workers see it close
    partners: np.ndarray | None = None  # the frames that it may be mixed with; by default all


@dataclass
class EpochSampler:
    """One rank's share of an epoch. `position` gives the epoch, the samples already seen, and the mosaic switch."""

    samples: int
    seed: int
    position: Callable[[], tuple[int, int, bool]]
    rank: int = 0
    ranks: int = 1
    nearby_batch_size: int | None = None  # if set, partners are frames that the same worker has lately decoded

    def __len__(self) -> int:
        return -(-self.samples // self.ranks)

    def __iter__(self) -> Iterator[SampleRequest]:
        epoch, seen, mosaic = self.position()
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(self.samples)
        order = np.resize(shuffled, len(self) * self.ranks)[self.rank :: self.ranks]
        for place in range(seen, len(order)):
            partners = None
            if size := self.nearby_batch_size:
                starts = (place // size - WORKER_PERIOD * np.arange(NEARBY_BATCHES)) * size
                partners = order.take((starts[starts >= 0, None] + np.arange(size)).ravel(), mode="wrap")
            yield SampleRequest(int(order[place]), self.seed, epoch, mosaic, partners)


def recent_frames_needed(batch_size: int, workers: int) -> int:
    """How many decoded frames a worker must keep to have its nearby partners at hand."""
    return NEARBY_BATCHES * batch_size * max(1, WORKER_PERIOD // max(1, workers))
