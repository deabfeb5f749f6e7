"""Training images at the scale that the network sees, optionally held in memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lightning_det.data.images import read_image
from lightning_det.data.records import Split
from lightning_det.host import usable_cores
from lightning_det.ops.letterbox import resize


class Frames:
    def __init__(self, split: Split, scales: np.ndarray, deep_pixels: str = "stretch") -> None:
        self.split, self.deep_pixels = split, deep_pixels
        self.sizes = np.maximum(1, np.round(split.sizes * scales[:, None])).astype(np.int64)
        self.box_factors = np.tile(self.sizes / split.sizes, 2)
        self.starts = np.r_[0, np.cumsum(self.sizes.prod(1) * 3)]
        self.memory: np.ndarray | None = None
        # Without the cache, each process keeps this many of the frames that it decoded last.
        self.recent_limit = 0
        self.recent: dict[int, np.ndarray] = {}

    @property
    def bytes_needed(self) -> int:
        return int(self.starts[-1])

    def _decode(self, index: int) -> np.ndarray:
        width, height = self.sizes[index].tolist()
        return resize(read_image(self.split[index].path, (width, height), self.deep_pixels), width, height)

    def cache(self) -> None:
        """One flat array, filled before the workers fork, so that they all share it."""
        memory = np.empty(self.bytes_needed, np.uint8)

        def fill(index: int) -> None:
            memory[self.starts[index] : self.starts[index + 1]] = self._decode(index).reshape(-1)

        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(fill, range(len(self.split))))
        memory.flags.writeable = False
        self.memory = memory

    def pixels(self, index: int) -> np.ndarray:
        if self.memory is None:
            if index not in self.recent:
                self.recent[index] = self._decode(index)
            pixels = self.recent[index]
            if len(self.recent) > self.recent_limit:
                del self.recent[next(iter(self.recent))]
            return pixels
        return self.memory[self.starts[index] : self.starts[index + 1]].reshape(*self.sizes[index, ::-1], 3)

    def labels(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Boxes in the scaled frame's pixels, labels and ignore flags."""
        rows = slice(self.split.starts[index], self.split.starts[index + 1])
        factors = self.box_factors[index]
        return self.split.boxes[rows] * factors, self.split.labels[rows], self.split.ignored[rows]
