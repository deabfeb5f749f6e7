"""`lightning-det inspect`."""

from collections.abc import Sequence

from lightning_det.cli.options import read_settings
from lightning_det.errors import UserError, require_range
from lightning_det.files import write_json
from lightning_det.outputs import writing
from lightning_det.settings.commands import InspectSettings

FILES = ("dataset.json", "plots/statistics.png", "plots/samples.jpg")


def run(words: Sequence[str]) -> None:
    settings = read_settings(InspectSettings, "inspect", words)
    from lightning_det.data.loading import SPLITS, load_dataset
    from lightning_det.data.statistics import describe_dataset
    from lightning_det.reports.dataset import plot_dataset, print_dataset

    require_range("data.image_size", settings.data.image_size, 32, whole=True)
    dataset = load_dataset(settings.data, [], SPLITS)
    if not dataset.splits:
        raise UserError(f"{settings.data.root} has no images in a train, val or test split.")
    with writing(settings.output_dir, "inspect", FILES) as output:
        summary = describe_dataset(dataset, settings.data, settings.anchors)
        write_json(output.work / "dataset.json", summary)
        plot_dataset(dataset, summary, settings.data, output.work / "plots")
    print_dataset(summary)
    print(f"Written to {output.folder}")
