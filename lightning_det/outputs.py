"""The one rule for what commands write: replace only what the same command wrote, and only with a complete result.

Each output folder keeps a record of the files that each command wrote there. A file that is not in the record, or
has changed since, is the user's. New results are made in a folder of their own and moved into place when complete.
"""

import itertools
import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_det import runs
from lightning_det.errors import UserError
from lightning_det.files import locked, read_json, write_json
from lightning_det.unrecorded import SIGNATURES, unrecorded_files

RECORDS = ".lightning-det"
# By the name of a file, or of a folder with a closing slash: the fingerprint, or None while it is being written.
Record = dict[str, dict[str, Any] | None]


def _fingerprint(file: Path) -> dict[str, Any]:
    checksum = 0
    with file.open("rb") as content:
        while block := content.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return {"stamp": _stamp(file), "crc32": checksum}


def _stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def _is_unchanged(file: Path, fingerprint: dict[str, Any]) -> bool:
    # A copy of the folder has other times, so only the content can settle it.
    return _stamp(file) == fingerprint["stamp"] or _fingerprint(file)["crc32"] == fingerprint.get("crc32")


def _present(folder: Path, names: Iterable[str]) -> set[str]:
    """The files that exist under these names of files and folders."""
    found = set()
    for name in names:
        if name.endswith("/"):
            below = (path for path in (folder / name).rglob("*") if not path.is_dir())
            found |= {path.relative_to(folder).as_posix() for path in below}
        elif os.path.lexists(folder / name):
            found.add(name)
    return {name for name in found if not name.startswith(RECORDS)}


def _record_file(folder: Path, command: str) -> Path:
    return folder / RECORDS / f"{command}.json"


def _own_files(folder: Path, command: str) -> set[str]:
    """The files in the folder that are as the command left them."""
    if not _record_file(folder, command).is_file():
        return unrecorded_files(folder, command)
    try:
        record: Record = dict(read_json(_record_file(folder, command)))
    except ValueError, TypeError:
        return set()
    # A record speaks only for its own folder, wherever it came from.
    record = {name: item for name, item in record.items() if not Path(name).anchor and ".." not in Path(name).parts}
    own = set()
    for name, fingerprint in record.items():
        for file in _present(folder, [name]):
            if (folder / file).is_file() and (fingerprint is None or _is_unchanged(folder / file, fingerprint)):
                own.add(file)
    return own


def results_in(folder: Path) -> set[Path]:
    """The files that any command wrote with this folder as its output, which are no input for another."""
    commands = {*SIGNATURES, *(file.stem for file in (folder / RECORDS).glob("*.json"))}
    return {folder / name for command in commands for name in _own_files(folder, command)}


def _seal(folder: Path, command: str, names: Iterable[str]) -> None:
    write_json(_record_file(folder, command), {name: _fingerprint(folder / name) for name in sorted(names)})


def _claim(folder: Path, command: str, names: Iterable[str]) -> None:
    """Recorded before they are written, so that they are still known after a kill."""
    write_json(_record_file(folder, command), dict.fromkeys(names))


def _refuse_users_files(folder: Path, command: str, names: Collection[str], own: set[str]) -> None:
    parents = {parent for name in names for parent in Path(f"{name}x").parents}
    blocking = {parent.as_posix() for parent in parents if (folder / parent).is_file()}
    if foreign := sorted((_present(folder, names) - own) | blocking):
        more = f" and {len(foreign) - 1} more" if len(foreign) > 1 else ""
        raise UserError(
            f"This would overwrite {folder / foreign[0]}{more}, which `{command.partition('-')[0]}` did not write or "
            "which changed since. Choose another output_dir, or move the file."
        )


def _refuse_inputs(folder: Path, own: set[str], inputs: Iterable[Path]) -> None:
    replaced = {os.path.realpath(folder / name) for name in own}
    for path in inputs if replaced else ():
        if os.path.realpath(path) in replaced:
            raise UserError(f"This would overwrite or remove its own input, {path}. Choose another output_dir.")


def _remove(folder: Path, names: Collection[str]) -> None:
    """The files, and the folders that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    for parent in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()


def _remove_unfinished(work: Path, command: str) -> None:
    _remove(work, [*_own_files(work, command), f"{RECORDS}/{command}.json"])
    with suppress(OSError):
        work.rmdir()


def _new_work_folder(folder: Path, command: str) -> Path:
    candidates = (folder / f"{command}-unfinished-{number}" for number in itertools.count(1))
    work = next(path for path in candidates if not os.path.lexists(path))
    work.mkdir()
    return work


def _move_into_place(work: Path, folder: Path, command: str) -> None:
    new, old = _present(work, ["./"]), _own_files(folder, command)
    try:
        _refuse_users_files(folder, command, new, old)
    except UserError as error:
        raise UserError(f"{error} The new result is in {work}.") from error
    _claim(folder, command, old | new)
    _remove(folder, old - new)
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(work / name, folder / name)
    _seal(folder, command, new)
    shutil.rmtree(work)


@contextmanager
def _locked(folder: Path, command: str, is_new: bool) -> Iterator[None]:
    """The folder, made if need be. If it `is_new` and the command leaves nothing in it, it goes again."""
    lock_file = folder / RECORDS / f"{command}.lock"
    is_ours = False
    try:
        with locked(lock_file, f"Another `{command}` is writing to {folder}. Wait, or choose another output_dir."):
            is_ours = True
            yield
    finally:
        if is_ours and is_new and not _record_file(folder, command).exists():
            with suppress(OSError):
                _remove(folder, [f"{RECORDS}/{lock_file.name}"])
                folder.rmdir()


@dataclass
class Output:
    folder: Path  # where the complete result will lie
    work: Path  # where to write it
    worth_keeping: bool = False  # set once what is written would be of use even if the command stopped


@contextmanager
def writing(
    output_dir: str | Path | None,
    command: str,
    names: Collection[str],
    inputs: Iterable[Path] = (),
    gradual: bool = False,
) -> Iterator[Output]:
    """Write into `Output.work` within the block. If the block finishes, that replaces the command's earlier result.

    `names` are the files to come, or folders with a closing slash, so that a user's file in their way is refused before
    any work. `inputs` are files that must outlive the command. A `gradual` result grows in the output folder itself
    as long as there is no earlier one to protect.
    """
    folder = Path(output_dir).expanduser() if output_dir else runs.fresh_folder(command.partition("-")[0])
    if command in ("eval", "info") and (folder / runs.RECORD).exists():
        raise UserError(
            f"{folder} is a training run, whose files `{command}` would overwrite. Choose another output_dir."
        )
    if folder.is_file():
        raise UserError(f"output_dir: {folder} is a file, not a folder.")
    own = _own_files(folder, command)
    _refuse_users_files(folder, command, names, own)
    _refuse_inputs(folder, own, inputs)
    with _locked(folder, command, is_new=not output_dir or not folder.exists()):
        in_place = gradual and not own
        output = Output(folder, folder if in_place else _new_work_folder(folder, command))
        try:
            _claim(output.work, command, names)
            yield output
        except BaseException:
            # The disk may be full, and then the claim stands for the record.
            with suppress(OSError):
                if output.worth_keeping:
                    _seal(output.work, command, _present(output.work, names))
                elif in_place:
                    _remove(folder, [*_present(folder, names), f"{RECORDS}/{command}.json"])
                else:
                    shutil.rmtree(output.work)
            raise
        if in_place:
            _seal(folder, command, _present(folder, names))
        else:
            _move_into_place(output.work, folder, command)
        for earlier in folder.glob(f"{command}-unfinished-*"):
            if _record_file(earlier, command).is_file():
                _remove_unfinished(earlier, command)
