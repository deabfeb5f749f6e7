"""Choosing a run's folder, and keeping other runs out of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_det import runs
from lightning_det.errors import UserError
from lightning_det.metrics.outcomes import OUTCOMES_FILE
from lightning_det.settings.training import TrainSettings

_PLOTS = ("curves.png", "train_batch.jpg", "precision_recall.png", "confusion_matrix.png", "errors.png")
_SCORES = (
    "metrics.json",
    OUTCOMES_FILE,
    *(f"plots/{name}" for name in (*_PLOTS, "predictions.jpg", "worst_images.jpg")),
)
_RESULTS = (runs.BEST, "metrics.csv", "config.yaml", "model.json", *_SCORES, *(f"test/{name}" for name in _SCORES))


def resumed_folder(settings: TrainSettings) -> Path | None:
    """The run folder whose last checkpoint is resumed."""
    if not settings.resume:
        return None
    file = Path(settings.resume).expanduser().resolve()
    folder = file.parent.parent
    return folder if file == folder / runs.LAST and (folder / runs.RECORD).exists() else None


def refuse_to_overwrite(settings: TrainSettings) -> None:
    if not settings.output_dir:
        return
    folder = Path(settings.output_dir).expanduser()
    if folder.resolve() == resumed_folder(settings):
        return
    if (folder / runs.LAST).exists():
        raise UserError(
            f"{folder} holds a run already. Choose another output_dir, or continue with resume={folder / runs.LAST}."
        )
    # A run that died before its first checkpoint has nothing to lose.
    is_unfinished = (folder / runs.RECORD).exists() and not runs.read_record(folder)["finished"]
    if not is_unfinished and any((folder / name).exists() for name in _RESULTS):
        raise UserError(f"{folder} holds files that this run would overwrite. Choose another output_dir.")


@contextmanager
def claimed_folder(settings: TrainSettings) -> Iterator[Path]:
    """The run's folder, locked. A run that is resumed into a new one brings its best checkpoint along."""
    earlier = resumed_folder(settings)
    if settings.output_dir:
        folder = Path(settings.output_dir).expanduser()
    else:
        folder = earlier or runs.fresh_folder(str(settings.name))
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another run is writing to {folder}.") from error
    try:
        if earlier and earlier != folder.resolve():
            (folder / runs.BEST).parent.mkdir(exist_ok=True)
            for name in (runs.BEST, runs.LAST):
                if (earlier / name).exists():
                    shutil.copyfile(earlier / name, folder / name)
        yield folder
    finally:
        lock.release()
