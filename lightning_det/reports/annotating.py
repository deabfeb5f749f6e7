"""Running a predictor over images and videos, into result files and annotated copies."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from lightning_det.data.images import IMAGE_SUFFIXES, read_image, write_image
from lightning_det.errors import UserError
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.sources import Source
from lightning_det.inference.writers import Result, ResultWriter
from lightning_det.reports.drawing import draw_detections
from lightning_det.structures import Detections

if TYPE_CHECKING:
    from lightning_det.inference.video import Frame

ANNOTATED = "annotated"


class _Job:
    def __init__(self, predictor: Predictor, writer: ResultWriter, annotate: bool, bar: tqdm) -> None:
        self.predictor, self.writer, self.annotate, self.bar = predictor, writer, annotate, bar
        self.problems: list[str] = []

    def report(self, error: UserError) -> None:
        self.problems.append(str(error))
        tqdm.write(f"Skipped {error}", file=sys.stderr)

    def _drawn(self, image: np.ndarray, found: Detections) -> np.ndarray:
        return draw_detections(image, found[found.scores > self.writer.confidence])

    def _target(self, source: Source, name: str) -> Path:
        target = self.writer.folder / ANNOTATED / name
        if target.exists() and target.samefile(source.path):
            raise UserError(f"The annotated copy would overwrite {source.path}. Choose another output_dir.")
        return target

    def images(self, sources: Sequence[Source]) -> Iterator[Result]:
        def finish(source: Source, image: np.ndarray, found: Detections) -> Result:
            if self.annotate:
                name = source.name if source.path.suffix.lower() in IMAGE_SUFFIXES else f"{source.name}.jpg"
                write_image(self._target(source, name), self._drawn(image, found))
            return Result(source, None, image.shape[1], image.shape[0], found)

        return self.predictor.stream(sources, lambda source: read_image(source.path), finish, self.report)

    def video(self, source: Source) -> Iterator[Result]:
        from lightning_det.inference.video import VideoWriter, count_frames, read_frames

        def frames() -> Iterator["Frame"]:
            try:
                yield from read_frames(source.path)
            except UserError as error:
                self.report(error)

        def finish(frame: "Frame", image: np.ndarray, found: Detections) -> tuple["Frame", Detections]:
            return frame._replace(pixels=self._drawn(image, found)) if self.annotate else frame, found

        name = source.name if source.name.endswith(".mp4") else f"{source.name}.mp4"
        self.bar.total += count_frames(source.path)
        with ExitStack() as stack:
            output = None
            for frame, found in self.predictor.stream(frames(), lambda frame: frame.pixels, finish):
                if self.annotate:
                    output = output or stack.enter_context(closing(VideoWriter(self._target(source, name), frame)))
                    output.write(frame)
                yield Result(source, frame.number, frame.pixels.shape[1], frame.pixels.shape[0], found)


def predict_sources(predictor: Predictor, sources: Sequence[Source], writer: ResultWriter, annotate: bool) -> str:
    """An unreadable file is reported, and the rest go on. Returns a summary."""
    images, videos = [x for x in sources if not x.is_video], [x for x in sources if x.is_video]
    frames = objects = 0
    with tqdm(total=len(images), unit="image", disable=None) as bar:
        job = _Job(predictor, writer, annotate, bar)
        for result in itertools.chain(job.images(images), *map(job.video, videos)):
            writer.write(result)
            frames, objects = frames + 1, objects + int((result.detections.scores > writer.confidence).sum())
            bar.update()
    skipped = writer.folder / "skipped.txt"
    skipped.unlink(missing_ok=True)
    if job.problems:
        skipped.write_text("".join(f"{problem}\n" for problem in job.problems), "utf-8", "backslashreplace")
    if not frames:
        raise UserError("None of the files could be read.")
    note = f" {len(job.problems)} unreadable files are listed in {skipped.name}." if job.problems else ""
    return f"{objects} objects in {frames} images or frames, written to {writer.folder}.{note}"
