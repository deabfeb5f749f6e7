"""Running a predictor over images, rasters and videos: each one's results, and the pictures that go with them."""

import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from lightning_det.data.images import write_image
from lightning_det.errors import Interrupted, UserError
from lightning_det.files import GrowingFile, removed_on_failure
from lightning_det.inference.capture import Capture, read_capture
from lightning_det.inference.merging import select
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.prelabels import DATASET, save_chips, save_photo, save_picture
from lightning_det.inference.settings import SCORING_CANDIDATES, Settings
from lightning_det.inference.sources import Listing, Source
from lightning_det.inference.windows import plan_windows
from lightning_det.inference.writers import SCORED_FORMATS, Request, Result
from lightning_det.reports.drawing import draw_detections
from lightning_det.structures import Detections

if TYPE_CHECKING:
    from lightning_det.inference.rasters import Raster
    from lightning_det.inference.video import Frame

ANNOTATED, SKIPPED = "annotated", "skipped.txt"


class _Selection:
    """One run of the network, for both what people read and what is scored."""

    def __init__(self, predictor: Predictor, shown: Settings, scoring_confidence: float | None) -> None:
        self.predictor, self.shown, self.scored = predictor.with_settings(shown), shown, None
        if scoring_confidence is not None:
            self.scored = replace(shown, confidence=scoring_confidence, multi_label=True)
            lowest = min(scoring_confidence, shown.confidence)
            both = replace(self.scored, confidence=lowest, classes=None, max_detections=None)
            if not shown.max_candidates:
                both = replace(both, max_candidates=SCORING_CANDIDATES, complete_above=shown.confidence)
            self.predictor = predictor.with_settings(both)

    def result(self, source: Source, frame: int | None, size: tuple[int, int], found: Detections) -> Result:
        if self.scored is None:
            return Result(source, frame, *size, found, found)
        return Result(source, frame, *size, select(found, self.shown), select(found, self.scored))


class Job:
    """Gives each Result, and writes the annotated copies, the dataset's images and the list of what was skipped.

    `check_stop` is called between the steps of a raster, and raises Interrupted to stop.
    """

    def __init__(self, predictor: Predictor, request: Request, folder: Path, check_stop: Callable[[], None]) -> None:
        self.predictor, self.request, self.folder, self.check_stop = predictor, request, folder, check_stop
        is_scored = any(format in SCORED_FORMATS for format in request.formats)
        self.scoring_confidence = request.scoring_confidence if is_scored else None
        self.selection = _Selection(predictor, predictor.settings, self.scoring_confidence)
        self.skipped: GrowingFile | None = None
        self.problems = 0

    def report(self, problem: UserError | str) -> None:
        tqdm.write(f"Skipped {problem}", file=sys.stderr)
        self.skipped = self.skipped or GrowingFile(self.folder / SKIPPED, "")
        self.skipped.append(f"{problem}\n")
        self.problems += 1

    def close(self) -> None:
        if self.skipped:
            self.skipped.close()

    def _images(self, sources: Iterable[Source]) -> Iterator[Result]:
        def finish(source: Source, image: np.ndarray, found: Detections) -> Result:
            result = self.selection.result(source, None, (image.shape[1], image.shape[0]), found)
            if self.request.annotate:
                with removed_on_failure(self.folder / ANNOTATED / source.copy) as path:
                    write_image(path, draw_detections(image, result.detections))
            if DATASET in self.request.formats:
                result = result._replace(pictures=[save_photo(self.folder, source, image, result.detections)])
            return result

        predictor = self.selection.predictor
        with closing(
            predictor.stream(sources, lambda source: predictor.read(source.path), finish, self.report)
        ) as results:
            for result in results:
                yield result._replace(capture=read_capture(result.source.path))

    def _progress(self, title: str, steps: Sequence[Any]) -> Iterator[Any]:
        for step in tqdm(steps, title, unit="window", leave=False, disable=None):
            self.check_stop()
            yield step

    def _raster_result(self, source: Source, raster: Raster) -> Result:
        selection = self.selection
        if len(plan_windows(raster, selection.shown)) > 1:
            # Weak guesses for scoring would run into millions.
            selection = _Selection(self.predictor, selection.shown, None)
        found = selection.predictor.detect_raster(raster, partial(self._progress, f"Searching {source.name}"))
        result = selection.result(source, None, (raster.width, raster.height), found)
        if raster.georeference:
            longitude, latitude = raster.middle_pixel().centres[0].round(8).tolist()
            result = result._replace(georeference=raster.georeference, capture=Capture(latitude, longitude))
        if DATASET in self.request.formats:
            progress = partial(self._progress, f"Cutting {source.name}")
            result = result._replace(pictures=save_chips(self.folder, source, raster, result.detections, progress))
        return result

    def _rasters(self, sources: Iterable[Source]) -> Iterator[Result]:
        from lightning_det.inference.rasters import opened_raster
        from lightning_det.reports.raster_copy import write_raster_copy

        for source in sources:
            try:
                with opened_raster(source.path, self.predictor.settings.deep_pixels) as raster:
                    # The result comes first, so that it is safe if the long copy is stopped.
                    yield (result := self._raster_result(source, raster))
                    if self.request.annotate:
                        with removed_on_failure(self.folder / ANNOTATED / source.copy) as path:
                            write_raster_copy(
                                path, raster, result.detections, partial(self._progress, f"Drawing {source.name}")
                            )
            except Interrupted:
                raise
            except UserError as error:
                self.report(error)

    def _finish_frame(self, frame: Frame, result: Result, draw: Callable[..., np.ndarray]) -> tuple[Frame, Result]:
        if DATASET in self.request.formats:
            picture = save_picture(self.folder, f"{result.stem}.jpg", frame.pixels, result.detections)
            result = result._replace(pictures=[picture])
        if self.request.annotate:
            frame = frame._replace(pixels=draw(frame.pixels, result.detections))
        return frame, result

    def _untracked(self, source: Source, frames: Iterable[Frame]) -> Generator[tuple[Frame, Result]]:
        def finish(frame: Frame, image: np.ndarray, found: Detections) -> tuple[Frame, Result]:
            return self._finish_frame(
                frame, self.selection.result(source, frame.number, frame.size, found), draw_detections
            )

        return self.selection.predictor.stream(frames, lambda frame: frame.pixels, finish)

    def _tracked(self, source: Source, frames: Iterable[Frame]) -> Generator[tuple[Frame, Result]]:
        from lightning_det.inference.tracking import track, with_faint_boxes
        from lightning_det.reports.trails import Trails

        settings, trails = self.predictor.settings, Trails()
        selection = _Selection(self.predictor, with_faint_boxes(settings), self.scoring_confidence)

        def finish(frame: Frame, image: np.ndarray, found: Detections) -> tuple[Any, np.ndarray, Detections]:
            result = selection.result(source, frame.number, frame.size, found)
            return (frame, result), image, result.detections

        with closing(selection.predictor.stream(frames, lambda frame: frame.pixels, finish)) as seen:
            for (frame, result), found, motion in track(seen, settings.confidence, self.request.frame_stride):
                yield self._finish_frame(frame, result._replace(detections=found), partial(trails.draw, motion=motion))

    def _video(self, source: Source, bar: tqdm) -> Iterator[Result]:
        from lightning_det.inference.video import count_frames, read_frames
        from lightning_det.inference.video_writer import VideoWriter

        step = self.request.frame_stride
        bar.total += -(-count_frames(source.path) // step)
        frames = read_frames(source.path, self.report, self.predictor.settings.deep_pixels, step)
        with ExitStack() as stack:
            finished = (self._tracked if self.request.track else self._untracked)(source, frames)
            copy = None
            for frame, result in stack.enter_context(closing(finished)):
                if self.request.annotate:
                    target = self.folder / ANNOTATED / source.copy
                    copy = copy or stack.enter_context(closing(VideoWriter(target, source.path, frame)))
                    copy.write(frame)
                yield result

    def results(self, listing: Listing) -> Generator[Result]:
        for path in listing.unsupported:
            self.report(f"{path}: {path.suffix} files are not read. Convert it to JPEG, PNG, TIFF or MP4.")
        stills = [source for source in listing.sources if not source.is_video]
        with tqdm(total=len(stills), unit="image", disable=None) as bar:
            runs = itertools.groupby(stills, lambda source: source.is_raster)
            parts = [(self._rasters if is_raster else self._images)(list(run)) for is_raster, run in runs]
            for part in parts + [self._video(source, bar) for source in listing.sources if source.is_video]:
                with closing(part):  # type: ignore[type-var]
                    for result in part:
                        yield result
                        bar.update()
