"""`lightning-det inspect`."""

from collections.abc import Sequence

from lightning_det.cli.config import output_folder, settings
from lightning_det.errors import UserError, require_range
from lightning_det.files import write_json


def run(words: Sequence[str]) -> None:
    config = settings("inspect", words)
    from lightning_det.data.loading import SPLITS, load_dataset
    from lightning_det.data.statistics import describe_dataset
    from lightning_det.reports.dataset import plot_dataset, print_dataset

    require_range("data.image_size", config["data"]["image_size"], 32, whole=True)
    dataset = load_dataset(config["data"], [], SPLITS)
    if not dataset.splits:
        raise UserError(f"{config['data']['root']} has no images in a train, val or test split.")
    summary = describe_dataset(dataset, config["data"], config["anchors"])
    folder = output_folder(config, "inspect")
    write_json(folder / "dataset.json", summary)
    plot_dataset(dataset, summary, config["data"], folder / "plots")
    print_dataset(summary)
    print(f"Written to {folder}")
