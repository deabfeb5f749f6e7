"""Running a predictor over images and videos, into result files and annotated copies."""

import signal
import sys
import threading
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from lightning_det.data.images import write_image
from lightning_det.errors import Interrupted, UserError
from lightning_det.files import GrowingFile, removed_on_failure
from lightning_det.inference.merging import select
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.settings import SCORING_CANDIDATES, Settings
from lightning_det.inference.sources import Listing, Source
from lightning_det.inference.writers import SCORED_FORMATS, Result, ResultWriter, check_formats, result_names
from lightning_det.outputs import Output, writing
from lightning_det.reports.drawing import draw_detections
from lightning_det.structures import Detections

if TYPE_CHECKING:
    from lightning_det.inference.video import Frame

ANNOTATED, SKIPPED, UNFINISHED = "annotated", "skipped.txt", "unfinished.txt"
UNFINISHED_NOTE = "`predict` is still running, or was stopped. The results here are those of the frames it finished.\n"
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Yields the signals to stop that have come, for the caller to act on between frames. A second one acts at once."""
    received: list[int] = []
    numbers = [getattr(signal, name) for name in STOP_SIGNALS if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    # What is ignored, as under nohup, stays so.
    earlier = {number: own for number in numbers if (own := signal.getsignal(number)) not in (signal.SIG_IGN, None)}

    def note(number: int, _: object) -> None:
        received.append(number)
        # A terminal that closes hangs up twice.
        if signal.Signals(number).name != "SIGHUP":
            signal.signal(number, earlier[number])

    for number in earlier:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _serving_both(shown: Settings, scored: Settings) -> Settings:
    """Settings whose detections hold all that either would select."""
    limit = {} if shown.max_candidates else {"max_candidates": SCORING_CANDIDATES, "complete_above": shown.confidence}
    return replace(scored, classes=None, max_detections=None, **limit)  # type: ignore[arg-type]


class _Job:
    """Gives each image's or frame's Result, and writes the annotated copies and the list of what was skipped."""

    def __init__(self, predictor: Predictor, scoring_confidence: float | None, folder: Path, annotate: bool) -> None:
        self.predictor, self.folder, self.annotate = predictor, folder, annotate
        self.shown, self.scored = predictor.settings, None
        if scoring_confidence is not None:
            self.scored = replace(self.shown, confidence=scoring_confidence, multi_label=True)
            self.predictor = predictor.with_settings(_serving_both(self.shown, self.scored))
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

    def _result(self, source: Source, frame: int | None, image: np.ndarray, found: Detections) -> Result:
        height, width = image.shape[:2]
        if self.scored is None:
            return Result(source, frame, width, height, found, found)
        return Result(source, frame, width, height, select(found, self.shown), select(found, self.scored))

    def _images(self, sources: list[Source]) -> Iterator[Result]:
        def finish(source: Source, image: np.ndarray, found: Detections) -> Result:
            result = self._result(source, None, image, found)
            if self.annotate:
                with removed_on_failure(self.folder / ANNOTATED / source.copy) as path:
                    write_image(path, draw_detections(image, result.detections))
            return result

        return self.predictor.stream(sources, lambda source: self.predictor.read(source.path), finish, self.report)

    def _video(self, source: Source, bar: tqdm) -> Iterator[Result]:
        from lightning_det.inference.video import count_frames, read_frames
        from lightning_det.inference.video_writer import VideoWriter

        def finish(frame: "Frame", image: np.ndarray, found: Detections) -> tuple["Frame", Result]:
            result = self._result(source, frame.number, image, found)
            if self.annotate:
                frame = frame._replace(pixels=draw_detections(image, result.detections))
            return frame, result

        bar.total += count_frames(source.path)
        frames = read_frames(source.path, self.report, self.shown.deep_pixels)
        with ExitStack() as stack:
            finished = stack.enter_context(closing(self.predictor.stream(frames, lambda frame: frame.pixels, finish)))
            copy = None
            for frame, result in finished:
                if self.annotate:
                    target = self.folder / ANNOTATED / source.copy
                    copy = copy or stack.enter_context(closing(VideoWriter(target, source.path, frame)))
                    copy.write(frame)
                yield result

    def results(self, listing: Listing) -> Generator[Result, None, None]:
        for path in listing.unsupported:
            self.report(f"{path}: {path.suffix} files are not read. Convert it to JPEG, PNG, TIFF or MP4.")
        images = [source for source in listing.sources if not source.is_video]
        with tqdm(total=len(images), unit="image", disable=None) as bar:
            videos = [self._video(source, bar) for source in listing.sources if source.is_video]
            for part in (self._images(images), *videos):
                with closing(part):  # type: ignore[type-var]
                    for result in part:
                        yield result
                        bar.update()


def _run(job: _Job, listing: Listing, writer: ResultWriter, output: Output, signals: list[int]) -> str:
    frames = objects = 0

    def kept() -> str:
        earlier = "" if output.work == output.folder else f" The earlier results in {output.folder} are as they were."
        return f"The results of the first {frames} images or frames are in {output.work}.{earlier}"

    try:
        with closing(job.results(listing)) as results:
            for result in results:
                writer.write(result)
                output.worth_keeping = True
                frames, objects = frames + 1, objects + len(result.detections)
                if signals:
                    raise Interrupted(f"Stopped on request. {kept()}", signals[0])
    except OSError as error:
        raise UserError(f"Writing failed ({error}). {kept() if frames else ''}".strip()) from error
    if not frames:
        raise UserError("None of the files could be read.")
    note = f" {job.problems} unreadable files or frames are listed in {SKIPPED}." if job.problems else ""
    return f"{objects} objects in {frames} images or frames, written to {output.folder}.{note}"


def predict_sources(
    predictor: Predictor,
    listing: Listing,
    output_dir: str | None,
    formats: Collection[str],
    annotate: bool,
    scoring_confidence: float,
    category_ids: Mapping[int, int],
) -> str:
    """An unreadable file is reported, and the rest go on. Returns a summary."""
    check_formats(formats, predictor.class_names)
    names = [*result_names(formats, listing.sources), SKIPPED, UNFINISHED]
    if annotate:
        names += [f"{ANNOTATED}/{source.copy}" for source in listing.sources]
    inputs = [source.path for source in listing.sources]
    is_scored = any(format in SCORED_FORMATS for format in formats)
    with _deferred_signals() as signals, writing(output_dir, "predict", names, inputs, gradual=True) as output:
        (output.work / UNFINISHED).write_text(UNFINISHED_NOTE)
        job = _Job(predictor, scoring_confidence if is_scored else None, output.work, annotate)
        with closing(job), ResultWriter(output.work, formats, predictor.class_names, category_ids) as writer:
            summary = _run(job, listing, writer, output, signals)
        (output.work / UNFINISHED).unlink()
    return summary
