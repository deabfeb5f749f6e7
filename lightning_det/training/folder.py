"""Choosing a run's folder, and keeping other runs out of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_det import runs
from lightning_det.errors import UserError
from lightning_det.files import locked
from lightning_det.reports.evaluation import evaluation_files
from lightning_det.settings.training import TrainSettings

_SCORES = evaluation_files(plots=True)
_OWN_FILES = (runs.BEST, "metrics.csv", "config.yaml", "model.json", "plots/curves.png", "plots/train_batch.jpg")
_RESULTS = (*_OWN_FILES, *_SCORES, *(f"test/{name}" for name in _SCORES))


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
    with locked(folder / ".lock", f"Another run is writing to {folder}."):
        if earlier and earlier != folder.resolve():
            (folder / runs.BEST).parent.mkdir(exist_ok=True)
            for name in (runs.BEST, runs.LAST):
                if (earlier / name).exists():
                    shutil.copyfile(earlier / name, folder / name)
        yield folder
