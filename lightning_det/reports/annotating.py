"""`predict` from start to end: its output folder, stopping on request, and what it prints."""

import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from lightning_det.errors import Interrupted, UserError
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.preflight import check_sources
from lightning_det.inference.sources import Listing
from lightning_det.inference.tables import CountsTable
from lightning_det.inference.writers import Request, ResultWriter, check_formats, result_names
from lightning_det.outputs import Output, writing
from lightning_det.reports.predict_job import ANNOTATED, SKIPPED, Job
from lightning_det.signals import STOP_SIGNALS, handling_stop_signals, name_of

UNFINISHED = "unfinished.txt"
UNTRACKED_NOTE = "A video counts as its fullest frame. Add track=true to count each of its objects once."
UNFINISHED_NOTE = "`predict` is still running, or was stopped. The results here are those of the frames it finished.\n"


@contextmanager
def _deferred_signals() -> Iterator[Callable[[], None]]:
    """Yields a check for between frames, which raises if a signal to stop has come. A second one acts at once."""
    received: list[int] = []
    # What is ignored, as in a shell's background job, stays so.
    earlier = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    heeded = [number for number, handler in earlier.items() if handler not in (signal.SIG_IGN, None)]

    def note(number: int) -> None:
        received.append(number)
        # A terminal that closes hangs up twice.
        if name_of(number) != "SIGHUP":
            signal.signal(number, earlier[number])

    def check_stop() -> None:
        if received:
            raise Interrupted("Stopped on request.", received[0])

    with handling_stop_signals(note, heeded):
        yield check_stop


def _run(job: Job, listing: Listing, writer: ResultWriter, output: Output) -> int:
    """Returns the number of images and frames."""
    frames = 0

    def kept() -> str:
        earlier = "" if output.work == output.folder else f" The earlier results in {output.folder} are as they were."
        return f" The results of the first {frames} images or frames are in {output.work}.{earlier}" if frames else ""

    try:
        with closing(job.results(listing)) as results:
            for result in results:
                writer.write(result)
                output.worth_keeping, frames = True, frames + 1
                writer.write_pictures(result)
                job.check_stop()
    except Interrupted as stop:
        stop.args = (f"{stop}{kept()}",)
        raise
    except OSError as error:
        raise UserError(f"Writing failed ({error}).{kept()}") from error
    if not frames:
        raise UserError("None of the files could be read.")
    return frames


def _by_class(counts: CountsTable) -> list[str]:
    rows = sorted(zip(counts.totals.tolist(), counts.names, strict=True), key=lambda row: -row[0])
    return [f"{count:>8}  {name}" for count, name in rows if count]


def predict_sources(predictor: Predictor, listing: Listing, output_dir: str | None, request: Request) -> str:
    """An unreadable file is reported, and the rest go on. Returns a summary."""
    sources = listing.sources
    check_formats(request.formats, predictor.class_names)
    notes = check_sources(sources, request, predictor.settings)
    if not request.track and any(source.is_video for source in sources):
        notes.append(UNTRACKED_NOTE)
    names = [*result_names(request, sources), SKIPPED, UNFINISHED]
    if request.annotate:
        names += [f"{ANNOTATED}/{source.copy}" for source in sources]
    inputs = [source.path for source in sources]
    with _deferred_signals() as check_stop, writing(output_dir, "predict", names, inputs, gradual=True) as output:
        (output.work / UNFINISHED).write_text(UNFINISHED_NOTE)
        job = Job(predictor, request, output.work, check_stop)
        with (
            closing(job),
            ResultWriter(output.work, request, sources, predictor.class_names, predictor.settings.classes) as writer,
        ):
            frames = _run(job, listing, writer, output)
        (output.work / UNFINISHED).unlink()
    total = f"{writer.counts.totals.sum()} objects in {frames} images or frames, written to {output.folder}."
    skipped = f" {job.problems} unreadable files or frames are listed in {SKIPPED}." if job.problems else ""
    return "\n".join([*_by_class(writer.counts), *notes, total + skipped])
