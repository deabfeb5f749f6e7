"""`lightning-det report`."""

from collections.abc import Sequence
from pathlib import Path

from lightning_det.cli.options import read_settings, required
from lightning_det.settings.commands import ReportSettings


def run(words: Sequence[str]) -> None:
    settings = read_settings(ReportSettings, "report", words)
    from lightning_det.reports.comparison import find_runs
    from lightning_det.reports.documents import write_report

    places = [Path(place).expanduser() for place in required("runs", settings.runs)]
    folder = Path(settings.output_dir).expanduser() if settings.output_dir else places[0]
    write_report(find_runs(places), folder, settings.baseline, settings.latency, settings.trust)
