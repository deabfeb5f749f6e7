"""The folder that a command writes to."""

from pathlib import Path

from lightning_det import runs
from lightning_det.errors import UserError


def output_folder(output_dir: str | None, command: str) -> Path:
    if not output_dir:
        return runs.fresh_folder(command)
    folder = Path(output_dir).expanduser()
    if command in ("eval", "info") and (folder / runs.RECORD).exists():
        raise UserError(
            f"{folder} is a training run, whose files `{command}` would overwrite. Choose another output_dir."
        )
    folder.mkdir(parents=True, exist_ok=True)
    return folder
