"""`lightning-det train`."""

from collections.abc import Sequence

from lightning_det.cli.options import show_and_stop
from lightning_det.cli.startup import loading_libraries
from lightning_det.configuration.arguments import Arguments
from lightning_det.configuration.training import training_settings


def run(words: Sequence[str]) -> None:
    arguments = Arguments.parse(words)
    if arguments.asks_for_sweep:
        from lightning_det.sweeping.launching import run_sweep

        run_sweep(words)
        return
    with loading_libraries():
        settings = training_settings(arguments)
        if arguments.show or settings.dry_run:
            show_and_stop(settings.as_config())
        from lightning_det.training.run import run_training

    if finished := run_training(settings):
        print(f"The run is in {finished.folder}")
