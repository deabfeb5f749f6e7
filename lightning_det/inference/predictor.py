"""The one path from images to detections, for validation, eval, predict and Python."""

import itertools
import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_det.building import check_arguments
from lightning_det.data import records
from lightning_det.data.images import as_rgb
from lightning_det.data.records import Dataset
from lightning_det.description import Description, check_size
from lightning_det.errors import UserError, require_range, suggestion
from lightning_det.host import usable_cores
from lightning_det.inference.geotags import is_raster
from lightning_det.inference.labels import riders_and_mounts
from lightning_det.inference.merging import VOTING_CONFIDENCE, decode_view, merge_views
from lightning_det.inference.runtimes import Runtime, open_runtime
from lightning_det.inference.settings import SCORING_CANDIDATES, SCORING_CONFIDENCE, Settings, Tiling
from lightning_det.inference.views import Prepared, prepare
from lightning_det.inference.windows import Progress, detect_in_raster
from lightning_det.metrics.caps import detection_cap
from lightning_det.ops.letterbox import padded_batch
from lightning_det.structures import Detections

if TYPE_CHECKING:
    from lightning_det.inference.rasters import Raster
    from lightning_det.inference.video import Frame

Finish = Callable[[Any, np.ndarray, Detections], Any]
BYTES_IN_FLIGHT = 2**29
MOST_WORKERS = 8
CANDIDATES_A_DETECTION = 5


def _tiling_for(description: Description, wanted: bool | Mapping[str, Any] | None) -> Tiling | None:
    """A model that was trained on crops is tiled at their scale, unless it is told otherwise."""
    trained: dict[str, Any] = {"scales": (description.frame_scale,)} if description.frame_scale else {}
    if isinstance(wanted, Mapping):
        chosen = {name: value for name, value in wanted.items() if value is not None}
        check_arguments("tiling", Tiling, chosen)
        return Tiling(**trained | chosen)
    is_on = bool(trained) if wanted is None else wanted
    return Tiling(**trained) if is_on else None


def settings_for(
    description: Description,
    tiling: bool | Mapping[str, Any] | None = None,
    classes: Sequence[int | str] | None = None,
    **options: Any,
) -> Settings:
    """The checkpoint's own settings, changed by those options that are not None."""
    check_arguments("Predictor", Settings, options)
    given = {name: value for name, value in options.items() if value is not None}
    stored = {name: getattr(description, name) for name in ("image_size", "stride", "iou", "nms", "deep_pixels")}
    settings = Settings(**stored | given)
    check_size("data.image_size", settings.image_size, settings.stride)
    labels = None
    if classes is not None:
        wanted = np.ravel(np.array(classes, object))  # one class may be given bare
        labels = [label_of(item, description.class_names) for item in wanted]
    riders, mounts = riders_and_mounts(description.class_names)
    raster_tiling = _tiling_for(description, True if tiling is None else tiling)
    if settings.ground_resolution is not None and raster_tiling is None:
        raise UserError("ground_resolution needs tiles: with tiling=off, a raster is shrunk to the model's input size.")
    settings = replace(settings, tiling=_tiling_for(description, tiling), raster_tiling=raster_tiling)
    return replace(settings, classes=labels, riders=riders, mounts=mounts)


def for_scoring(settings: Settings, dataset: Dataset, split_name: str) -> Settings:
    """The same way of running, under the scoring protocol. The limits that are not set follow the data."""
    cap = settings.max_detections or detection_cap(dataset, dataset.splits[split_name])
    candidates = settings.max_candidates or max(SCORING_CANDIDATES, CANDIDATES_A_DETECTION * cap)
    return replace(settings, multi_label=True, max_detections=cap, max_candidates=candidates)


def scoring_settings(
    description: Description, dataset: Dataset, split_name: str, max_detections: int | None = None
) -> Settings:
    """How a checkpoint is run to be scored on a split."""
    settings = settings_for(description, confidence=SCORING_CONFIDENCE, max_detections=max_detections)
    return for_scoring(settings, dataset, split_name)


def label_of(name_or_label: int | str, class_names: Sequence[str]) -> int:
    """A name comes before a number: with classes named 1 and 2, the number 1 means the first."""
    label = records.label_of(str(name_or_label), class_names)
    if label is not None:
        return label
    if isinstance(name_or_label, int) and 0 <= name_or_label < len(class_names):
        return name_or_label
    hint = suggestion(str(name_or_label), class_names)
    raise UserError(f"A class must be one of {', '.join(class_names)}, not '{name_or_label}'.{hint}")


def _only_detections(item: object, image: np.ndarray, found: Detections) -> Detections:
    return found


def _raise(error: UserError) -> None:
    raise error


def _read_or_error[Item](item: Item, read: Callable[[Item], np.ndarray]) -> np.ndarray | UserError:
    try:
        return read(item)
    except UserError as error:
        return error


class Predictor:
    """Finds objects in images. Make one with `Predictor.load`.

    Called with a path, a PIL image or an RGB array, it gives that image's `Detections`: `boxes` as x1, y1, x2, y2 in
    the pixels of the upright image, with `scores`, `labels` and `names`, best first. A list of images gives a list.
    The path of a georeferenced raster, of any size, is read in windows.
    """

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
        """From a checkpoint, an export or a YOLOv5 `.pt`. `trust` names your own modules that it may import.

        Options: confidence, iou, nms, classes, multi_label, image_size, batch_size, max_detections, max_candidates,
        flip, scales, tiling and ground_resolution. docs/inference.md has their defaults.
        """
        return cls.load_described(path, device, precision, trust, **options)[0]

    @classmethod
    def load_described(
        cls, path: str | os.PathLike[str], device: str, precision: str, trust: Collection[str], **options: Any
    ) -> tuple[Predictor, Description]:
        """As `load`, with what the file says of its network."""
        runtime, description = open_runtime(Path(path).expanduser(), device, precision, trust)
        return cls(runtime, description.class_names, settings_for(description, **options)), description

    def with_settings(self, settings: Settings) -> Predictor:
        return Predictor(self.runtime, self.class_names, settings)

    def read(self, image: Any) -> np.ndarray:
        """An image as 8-bit RGB, by the rule that the network was trained with."""
        if self.settings.ground_resolution is not None:
            raise UserError("ground_resolution needs the path of a georeferenced raster, and the `maps` extra.")
        return as_rgb(image, self.settings.deep_pixels)

    def __call__(self, images: Any) -> Any:
        if isinstance(images, list | tuple):
            found: list[Detections] = []
            for are_rasters, run in itertools.groupby(images, is_raster):
                detect_each = partial(map, self) if are_rasters else partial(self.stream, read=self.read)
                found += detect_each(run)
            return found
        if not is_raster(images):
            return self.detect([prepare(self.read(images), self.settings)])[0]
        from lightning_det.inference.rasters import opened_raster

        with opened_raster(Path(images), self.settings.deep_pixels) as raster:
            return self.detect_raster(raster)

    def detect_raster(self, raster: Raster, progress: Progress = iter) -> Detections:
        """One window at a time, however many cores there are, which bounds the memory."""
        in_window = replace(self.settings, tiling=self.settings.raster_tiling, ground_resolution=None)
        found = detect_in_raster(raster, self.with_settings(in_window), self.settings, progress)
        return replace(found, class_names=self.class_names)

    def video(
        self,
        path: str | os.PathLike[str],
        track: bool = False,
        frame_stride: int = 1,
        on_error: Callable[[UserError], None] = _raise,
    ) -> Generator[tuple[Frame, Detections]]:
        """Every `frame_stride`-th frame, with its `pixels`, `number` and `seconds`, and its detections.

        With `track`, their `tracks` hold each object's id, or -1. Give `on_error` to go on after a damaged frame.
        """
        from lightning_det.inference import tracking
        from lightning_det.inference.video import read_frames

        require_range("frame_stride", frame_stride, 1, whole=True)
        frames = read_frames(Path(path).expanduser(), on_error, self.settings.deep_pixels, frame_stride)
        predictor = self.with_settings(tracking.with_faint_boxes(self.settings)) if track else self
        with closing(predictor.stream(frames, lambda frame: self.read(frame.pixels), lambda *parts: parts)) as seen:
            if track:
                yield from (one[:2] for one in tracking.track(seen, self.settings.confidence, frame_stride))
            else:
                yield from ((frame, found) for frame, _, found in seen)

    def _batch_size(self, pixels: int) -> int:
        return self.settings.batch_size or min(64, max(1, self.runtime.machine.batch_pixels // pixels))

    def _run(self, batch: np.ndarray, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """Tells the runtime which rows of the output `decode_view` could use."""
        settings = self.settings
        if settings.max_candidates and settings.classes is None and settings.complete_above is None:
            return self.runtime(batch, settings.max_candidates)
        return self.runtime(batch, 0, confidence)

    def detect(self, frames: Sequence[Prepared]) -> list[Detections]:
        """Views of one padded size share batches, so an image's result never depends on its neighbours."""
        settings, by_extent = self.settings, defaultdict(list)
        for index, frame in enumerate(frames):
            for view in frame.views:
                by_extent[view.padded_extent(settings.stride)].append((index, view))
        voting = min(settings.confidence, VOTING_CONFIDENCE)
        confidences = [settings.confidence if len(frame.views) == 1 else voting for frame in frames]
        found = {}
        for (width, height), queue in by_extent.items():
            step = self._batch_size(width * height)
            for start in range(0, len(queue), step):
                members = queue[start : start + step]
                batch = padded_batch([frames[index].pixels(view) for index, view in members], settings.stride)
                for (index, view), boxes, scores in zip(members, *self._run(batch, min(confidences)), strict=True):
                    found[index, view] = decode_view(boxes, scores, view, settings, confidences[index])
        merged = [
            merge_views(frame.views, [found[index, view] for view in frame.views], frame.width, frame.height, settings)
            for index, frame in enumerate(frames)
        ]
        return [replace(detections, class_names=self.class_names) for detections in merged]

    def _finished[Item](
        self, items: Sequence[Item], images: Iterable[np.ndarray | UserError], finish: Finish
    ) -> list[Any]:
        """What `finish` makes of each item, or the error that stood in for its image."""
        loaded = list(images)
        found = iter(self.detect([prepare(image, self.settings) for image in loaded if isinstance(image, np.ndarray)]))
        return [
            finish(item, image, next(found)) if isinstance(image, np.ndarray) else image
            for item, image in zip(items, loaded, strict=True)
        ]

    def _in_threads[Item](
        self, items: Iterator[Item], read: Callable[[Item], np.ndarray], finish: Finish, image_bytes: int
    ) -> Iterator[Any]:
        """Several threads each take a batch from decoding to `finish`.

        On an accelerator that overlaps decoding with the network; on a CPU it also beats sharing every small
        convolution between the cores.
        """
        room = max(1, BYTES_IN_FLIGHT // image_bytes)
        workers = min(MOST_WORKERS, usable_cores(), room)
        # Enough 16:9 frames for a batch; `detect` splits a batch of squarer ones.
        size = min(self._batch_size(self.settings.image_size**2 * 9 // 16), max(1, room // workers))
        # The first images go one by one, so that a short list keeps every worker busy.
        first_sizes = [] if self.settings.batch_size else [1] * 4 * workers
        sizes = itertools.chain(first_sizes, itertools.repeat(size))
        queue: deque[Future[list[Any]]] = deque()
        with self.runtime.shared_by(workers) as runtime, ThreadPoolExecutor(workers) as pool:
            shared = Predictor(runtime, self.class_names, self.settings)
            try:
                while batch := list(itertools.islice(items, next(sizes))):
                    images = (_read_or_error(item, read) for item in batch)  # lazy, so that the worker decodes
                    queue.append(pool.submit(shared._finished, batch, images, finish))
                    while queue and (len(queue) > min(2 * workers, room // size) or queue[0].done()):
                        yield from queue.popleft().result()
                while queue:
                    yield from queue.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _outcomes[Item](
        self, items: Iterator[Item], read: Callable[[Item], np.ndarray], finish: Finish
    ) -> Iterator[Any]:
        # The first image shows how many of its size may be in memory at once.
        for item in items:
            image = _read_or_error(item, read)
            yield from self._finished([item], [image], finish)
            if isinstance(image, np.ndarray):
                image_bytes = image.nbytes
                del image
                yield from self._in_threads(items, read, finish, image_bytes)

    def stream[Item](
        self,
        items: Iterable[Item],
        read: Callable[[Item], np.ndarray],
        finish: Finish = _only_detections,
        on_error: Callable[[UserError], None] | None = None,
    ) -> Generator[Any]:
        """What `finish` makes of each item, its image and its detections, in order, with a bounded number in flight.

        `read` gives an item's RGB pixels. If it raises a UserError, `on_error` gets that and the rest go on.
        """
        for outcome in self._outcomes(iter(items), read, finish):
            if not isinstance(outcome, UserError):
                yield outcome
            elif on_error:
                on_error(outcome)
            else:
                raise outcome
