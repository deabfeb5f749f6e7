"""One job of a multirun, in a process of its own. DDP's ranks start this again, and not the sweep."""

import sys
from pathlib import Path

from lightning_det.cli.main import guarded
from lightning_det.cli.startup import loading_libraries
from lightning_det.files import read_json
from lightning_det.settings.training import TrainSettings


def run(action: str, settings_file: str) -> None:
    settings = TrainSettings.from_config(read_json(Path(settings_file)))
    if action == "train":
        with loading_libraries():
            from lightning_det.training.run import run_training

        run_training(settings)
    else:
        from lightning_det.reports.scoring import rescore_run

        rescore_run(settings, Path(str(settings.output_dir)))


if __name__ == "__main__":
    sys.exit(guarded(lambda: run(*sys.argv[1:3])))
