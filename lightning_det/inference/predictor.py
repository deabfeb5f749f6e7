"""The one path from images to detections, for validation, eval, predict and Python."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lightning_det.building import check_arguments
from lightning_det.data.images import as_rgb
from lightning_det.data.records import Dataset
from lightning_det.description import Description, check_size
from lightning_det.errors import UserError, require_choice
from lightning_det.host import usable_cores
from lightning_det.inference.merging import VOTING_CONFIDENCE, decode_view, merge_views
from lightning_det.inference.runtimes import Runtime, open_runtime
from lightning_det.inference.settings import SCORING_CANDIDATES, SCORING_CONFIDENCE, Settings, Tiling
from lightning_det.inference.views import Prepared, prepare
from lightning_det.metrics.caps import detection_cap
from lightning_det.ops.letterbox import padded_batch
from lightning_det.structures import Detections

Item = TypeVar("Item")
BYTES_IN_FLIGHT = 2**29
MOST_WORKERS = 8
CANDIDATES_A_DETECTION = 5


def settings_for(
    description: Description,
    tiling: bool | Mapping[str, Any] | None = None,
    classes: Sequence[int | str] | None = None,
    **options: Any,
) -> Settings:
    """The checkpoint's own settings, changed by those options that are not None."""
    check_arguments("Predictor", Settings, options)
    given = {name: value for name, value in options.items() if value is not None}
    stored = {name: value for name, value in asdict(description).items() if name in ("iou", "nms", "deep_pixels")}
    settings = replace(Settings(description.image_size, description.stride, **stored), **given)
    check_size("data.image_size", settings.image_size, settings.stride)
    if isinstance(tiling, Mapping) or tiling or (tiling is None and description.frame_scale):
        trained: dict[str, Any] = {"scales": (description.frame_scale,)} if description.frame_scale else {}
        chosen = (
            {name: value for name, value in tiling.items() if value is not None} if isinstance(tiling, Mapping) else {}
        )
        check_arguments("tiling", Tiling, chosen)
        settings = replace(settings, tiling=Tiling(**trained | chosen))
    if classes is not None:
        settings = replace(
            settings, classes=[label_of(item, description.class_names) for item in np.ravel(np.array(classes, object))]
        )
    return settings


def for_scoring(settings: Settings, dataset: Dataset, split_name: str) -> Settings:
    """The same way of running, under the scoring protocol. The limits that are not set follow the data."""
    cap = settings.max_detections or detection_cap(dataset, dataset.splits[split_name])
    candidates = settings.max_candidates or max(SCORING_CANDIDATES, CANDIDATES_A_DETECTION * cap)
    return replace(settings, max_detections=cap, max_candidates=candidates)


def scoring_settings(
    description: Description, dataset: Dataset, split_name: str, max_detections: int | None = None
) -> Settings:
    """How a checkpoint is run to be scored on a split."""
    settings = settings_for(description, confidence=SCORING_CONFIDENCE, max_detections=max_detections)
    return for_scoring(settings, dataset, split_name)


def label_of(name_or_label: int | str, class_names: Sequence[str]) -> int:
    if (
        isinstance(name_or_label, int)
        and str(name_or_label) not in class_names
        and 0 <= name_or_label < len(class_names)
    ):
        return name_or_label
    require_choice("A class", name_or_label, class_names)
    return list(class_names).index(str(name_or_label))


class Predictor:
    """`Predictor.load(path)(image)` gives Detections for a path, a PIL image or an RGB array, and a list for a list."""

    def __init__(self, runtime: Runtime, class_names: Sequence[str], settings: Settings) -> None:
        self.runtime, self.class_names, self.settings = runtime, list(class_names), settings

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str = "auto",
        precision: str = "auto",
        trust: Collection[str] = (),
        **options: Any,
    ) -> Predictor:
        """Options: confidence, iou, nms, classes, image_size, batch_size, max_detections, flip, scales and tiling."""
        runtime, description = open_runtime(Path(path).expanduser(), device, precision, trust)
        return cls(runtime, description.class_names, settings_for(description, **options))

    def __call__(self, images: Any) -> Any:
        if not isinstance(images, list | tuple):
            return self.detect([prepare(as_rgb(images), self.settings)])[0]
        return list(self.stream(images, as_rgb))

    def _batch_size(self, pixels: int) -> int:
        return self.settings.batch_size or min(64, max(1, self.runtime.machine.batch_pixels // pixels))

    def detect(self, frames: Sequence[Prepared]) -> list[Detections]:
        """Views of one padded size share batches, so an image's result never depends on its neighbours."""
        settings, by_extent = self.settings, defaultdict(list)
        for index, frame in enumerate(frames):
            for view in frame.views:
                by_extent[view.padded_extent(settings.stride)].append((index, view))
        found = {}
        rows_needed = settings.max_candidates if settings.max_candidates and settings.classes is None else 2**31
        for (width, height), queue in by_extent.items():
            step = self._batch_size(width * height)
            for members in (queue[start : start + step] for start in range(0, len(queue), step)):
                batch = padded_batch([frames[index].pixels(view) for index, view in members], settings.stride)
                for (index, view), boxes, scores in zip(members, *self.runtime(batch, rows_needed), strict=True):
                    alone = len(frames[index].views) == 1
                    confidence = settings.confidence if alone else min(settings.confidence, VOTING_CONFIDENCE)
                    found[index, view] = decode_view(boxes, scores, view, settings, confidence)
        merged = [
            merge_views(frame.views, [found[index, view] for view in frame.views], frame.width, frame.height, settings)
            for index, frame in enumerate(frames)
        ]
        return [replace(detections, class_names=self.class_names) for detections in merged]

    def stream(
        self,
        items: Iterable[Item],
        read: Callable[[Item], np.ndarray],
        finish: Callable[[Item, np.ndarray, Detections], Any] = lambda item, image, found: found,
        on_error: Callable[[UserError], None] | None = None,
    ) -> Iterator[Any]:
        """What `finish` makes of each item, in order, with a bounded number in flight.

        Several threads each take a batch from decoding to `finish`. On an accelerator that overlaps decoding with
        the network; on a CPU it also beats sharing every small convolution between the cores.
        """

        def attempt(item: Item) -> np.ndarray | UserError:
            try:
                return read(item)
            except UserError as error:
                return error

        def work(predictor: Predictor, loaded: Iterable[tuple[Item, np.ndarray | UserError]]) -> list[Any]:
            pairs = list(loaded)
            found = iter(predictor.detect([prepare(x, self.settings) for _, x in pairs if isinstance(x, np.ndarray)]))
            return [finish(item, x, next(found)) if isinstance(x, np.ndarray) else x for item, x in pairs]

        def outcomes() -> Iterator[Any]:
            remaining = iter(items)
            # The first image shows how many of its size may be in memory at once.
            for item in remaining:
                image = attempt(item)
                yield from work(self, [(item, image)])
                if isinstance(image, np.ndarray):
                    break
            else:
                return
            room = max(1, BYTES_IN_FLIGHT // image.nbytes)
            del image
            workers = min(MOST_WORKERS, usable_cores(), room)
            # Enough 16:9 frames for a batch; `detect` splits a batch of squarer ones.
            size = min(self._batch_size(self.settings.image_size**2 * 9 // 16), max(1, room // workers))
            # The first images go one by one, so that a short list keeps every worker busy.
            sizes = itertools.chain([size if self.settings.batch_size else 1] * 4 * workers, itertools.repeat(size))
            with self.runtime.shared_by(workers) as runtime, ThreadPoolExecutor(workers) as pool:
                predictor, queue = Predictor(runtime, self.class_names, self.settings), deque[Future[list[Any]]]()
                while batch := list(itertools.islice(remaining, next(sizes))):
                    queue.append(pool.submit(work, predictor, zip(batch, map(attempt, batch), strict=True)))
                    if len(queue) > min(2 * workers, room // size):
                        yield from queue.popleft().result()
                while queue:
                    yield from queue.popleft().result()

        for outcome in outcomes():
            if not isinstance(outcome, UserError):
                yield outcome
            elif on_error:
                on_error(outcome)
            else:
                raise outcome
