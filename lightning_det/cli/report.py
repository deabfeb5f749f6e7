"""`lightning-det report`."""

from collections.abc import Sequence
from pathlib import Path

from lightning_det.cli.config import as_list, settings


def run(words: Sequence[str]) -> None:
    config = settings("report", words, "runs")
    from lightning_det.reports.comparison import find_runs
    from lightning_det.reports.documents import write_report

    places = [Path(str(place)).expanduser() for place in as_list(config["runs"])]
    folder = Path(config["output_dir"]).expanduser() if config["output_dir"] else places[0]
    write_report(find_runs(places), folder, config["baseline"], config["latency"], as_list(config["trust"]))
