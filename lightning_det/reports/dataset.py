"""A dataset's summary on the terminal, and its plots."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lightning_det.data.findings import where, wording
from lightning_det.data.images import printable, read_image, write_image
from lightning_det.data.records import Dataset
from lightning_det.errors import UserError
from lightning_det.reports.charts import chart, short
from lightning_det.reports.drawing import as_detections, panel, sheet
from lightning_det.reports.fonts import class_caption
from lightning_det.settings.data import DataSettings

FINDINGS_PRINTED, SAMPLES, MOST_CLASSES = 5, 9, 30


def print_dataset(summary: Mapping[str, Any]) -> None:
    splits = summary["splits"]
    seen_at = f"scale {summary['frame_scale']}" if summary["frame_scale"] else summary["image_size"]
    rows = {
        key.replace("_", " "): [split[key] for split in splits.values()]
        for key in ("images", "boxes", "background_images")
    }
    for title, key in (
        ("objects an image", "objects_per_image"),
        (f"object px at {seen_at}", "object_size"),
    ):
        rows[f"{title}: p10, median, p90"] = [
            split[key] and "{p10:.0f}, {median:.0f}, {p90:.0f}".format(**split[key]) for split in splits.values()
        ]
    rows |= {f"  {name}": [split["classes"][name] for split in splits.values()] for name in summary["class_names"]}
    table = Table(summary["format"], box=None)
    for name in splits:
        table.add_column(name, justify="right")
    for title, values in rows.items():
        table.add_row(Text(title), *("-" if value is None else str(value) for value in values))
    Console().print(table)
    for name, split in splits.items():
        for kind, count in split["finding_counts"].items():
            print(f"{name}: {wording(kind, count)}")
            examples = [item for item in split["findings"] if item["kind"] == kind != "unscored_category"]
            for item in examples[:FINDINGS_PRINTED]:
                print(f"  {where(item['file'], item['place'])}")
            if len(examples) > FINDINGS_PRINTED:
                print("  and more, all in dataset.json")
        for problem in split["undecodable"][:FINDINGS_PRINTED]:
            print(problem)
    for group in summary["identical_images"][:FINDINGS_PRINTED]:
        print("Identical: " + " = ".join(item["file"] for item in group))
    if recall := summary["anchor_recall"]:
        print(
            "Best possible recall: "
            + ", ".join(
                f"{recall[key]:.3f} with {key} anchors" for key in ("pinned", "fitted") if recall[key] is not None
            )
        )
    print("Advice:", *summary["advice"], sep="\n- ")


def plot_dataset(dataset: Dataset, summary: Mapping[str, Any], settings: DataSettings, folder: Path) -> None:
    totals = {name: sum(split["classes"][name] for split in summary["splits"].values()) for name in dataset.class_names}
    names = sorted(totals, key=totals.__getitem__, reverse=True)[:MOST_CLASSES]
    with chart(folder / "statistics.png", (13, 4.5), 1, 3) as (classes, sizes, crowding):
        thickness = 0.8 / len(dataset.splits)
        for index, (name, split) in enumerate(dataset.splits.items()):
            counts = [summary["splits"][name]["classes"][item] for item in names]
            classes.barh(np.arange(len(names)) + (index + 0.5) * thickness - 0.4, counts, thickness, label=name)
            sides = np.sqrt(split.object_sizes(settings.image_size, settings.frame_scale).prod(1))
            sizes.hist(sides.clip(1, 512), np.geomspace(1, 512, 37), histtype="step")
            crowding.hist(np.bincount(split.image_of_row[~split.ignored], minlength=len(split)), 30, histtype="step")
        captions = [class_caption(dataset.class_names, dataset.class_names.index(name)) for name in names]
        classes.set_yticks(range(len(names)), map(short, captions))
        classes.invert_yaxis()
        classes.set(title="Objects by class")
        classes.legend()
        sizes.set(xscale="log", title="Object size as the network sees it", xlabel="√area, pixels", ylabel="objects")
        sizes.set_xticks(2 ** np.arange(10), map(str, 2 ** np.arange(10)))
        sizes.minorticks_off()
        crowding.set(title="Objects an image", xlabel="objects", ylabel="images")

    split, panels = next(iter(dataset.splits.values())), []
    for index in np.unique(np.linspace(0, len(split) - 1, SAMPLES).astype(int)):
        record = split[index]
        with suppress(UserError):  # The summary names the images that don't decode.
            truth = as_detections(*record.objects(), dataset.class_names)
            title, width = printable(record.name), min(720, 3 * record.width)
            panels.append(panel(read_image(record.path), truth, title, width, scores=False))
    if panels:
        write_image(folder / "samples.jpg", sheet(panels, 3))
