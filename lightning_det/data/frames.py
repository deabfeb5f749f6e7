"""Training images at the scale that the network sees: decoded on demand, held in memory, or mapped from a file."""

import mmap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from lightning_det.data.frame_file import frame_file, provide
from lightning_det.data.images import read_image
from lightning_det.data.records import Split
from lightning_det.host import usable_cores
from lightning_det.ops.letterbox import resize

FRAMES_A_THREAD = 8


class Frames:
    """Takes a split and a scale for each image, and gives each one's pixels and labels at that scale."""

    def __init__(self, split: Split, scales: np.ndarray, deep_pixels: str = "stretch") -> None:
        self.split = split
        self.deep_pixels = deep_pixels
        self.sizes = np.maximum(1, np.round(split.sizes * scales[:, None])).astype(np.int64)
        self.box_factors = np.tile(self.sizes / split.sizes, 2)
        self.starts = np.r_[0, np.cumsum(self.sizes.prod(1) * 3)]
        self.memory: np.ndarray | None = None  # all frames, one after the other
        self.file: Path | None = None  # if `memory` maps one
        self.mapping: mmap.mmap | None = None
        # Without those, each process keeps this many of the frames that it decoded last.
        self.recent_limit = 0
        self.recent: dict[int, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process maps the file itself."""
        return self.__dict__ | {"memory": None, "mapping": None} if self.file else self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._map_file()

    def _map_file(self) -> None:
        # Another run may have made room for its own frames. Decoding gives the same pixels.
        if self.file:
            with suppress(FileNotFoundError), self.file.open("rb") as file:
                self.mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self.memory = np.frombuffer(self.mapping, np.uint8)

    @property
    def bytes_needed(self) -> int:
        return int(self.starts[-1])

    def _decode(self, index: int) -> np.ndarray:
        width, height = self.sizes[index].tolist()
        return resize(read_image(self.split[index].path, (width, height), self.deep_pixels), width, height)

    def _decode_all(self) -> Iterator[np.ndarray]:
        """In order, and never far ahead of a slow disk."""
        indices, step = range(len(self.split)), FRAMES_A_THREAD * usable_cores()
        with ThreadPoolExecutor(usable_cores()) as pool:
            for start in indices[::step]:
                yield from pool.map(self._decode, indices[start : start + step])

    def cache(self) -> None:
        """Holds them in memory, which workers share if they are forked afterwards."""
        memory = np.empty(self.bytes_needed, np.uint8)
        for index, pixels in enumerate(self._decode_all()):
            memory[self.starts[index] : self.starts[index + 1]] = pixels.reshape(-1)
        memory.flags.writeable = False
        self.memory = memory

    def cache_on_disk(self, budget: float) -> None:
        """Maps them from the cache folder, if they are there or fit into `budget` bytes."""
        file = frame_file(self.split, self.sizes, self.deep_pixels)
        if provide(file, self.bytes_needed, self._decode_all(), budget):
            self.file = file
            self._map_file()

    def read_ahead(self, index: int, top: int, bottom: int) -> None:
        """Has the disk start on these rows of a frame, and doesn't wait for it. Windows takes no such advice."""
        if self.mapping and top < bottom and hasattr(mmap, "MADV_WILLNEED"):
            start, end = (int(self.starts[index] + row * self.sizes[index, 0] * 3) for row in (top, bottom))
            start -= start % mmap.PAGESIZE
            self.mapping.madvise(mmap.MADV_WILLNEED, start, end - start)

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
