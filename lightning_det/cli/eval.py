"""`lightning-det eval`."""

from collections.abc import Sequence

from lightning_det.cli.options import read_settings
from lightning_det.cli.startup import loading_libraries
from lightning_det.configuration.arguments import Arguments
from lightning_det.settings.commands import EvalSettings


def run(words: Sequence[str]) -> None:
    if Arguments.parse(words).show:
        read_settings(EvalSettings, "eval", words)
    with loading_libraries():
        from lightning_det.evaluating import evaluate

    evaluate(*words)
