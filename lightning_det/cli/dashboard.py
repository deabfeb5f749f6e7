"""`lightning-det dashboard`."""

from collections.abc import Sequence
from typing import Any

from lightning_det.cli.options import read_settings, required
from lightning_det.errors import UserError, import_extra
from lightning_det.settings.commands import DashboardSettings

SECTIONS = {
    "Accuracy (coco protocol)": ["val/ap50", "val/ap", "val/ap_small", "val/precision", "val/recall"],
    "Other protocols": ["val/yolov5_ap50", "val/visdrone_ap50"],
    "Training": ["train/loss", "train/box", "train/class", "lr", "images_per_second"],
}


def build_workspace(entity: str, project: str) -> Any:
    spaces = import_extra("wandb_workspaces.workspaces", "dashboard")
    panels = import_extra("wandb_workspaces.reports.v2", "dashboard")
    sections = {
        title: [panels.LinePlot(title=key, x="epoch", y=[key]) for key in keys] for title, keys in SECTIONS.items()
    }
    sections["Comparison"] = [
        panels.ScatterPlot(
            title="Accuracy against cost", x=panels.SummaryMetric("gflops"), y=panels.SummaryMetric("best/ap50")
        ),
        panels.BarPlot(title="Best checkpoint", metrics=["best/ap50", "best/ap"]),
        panels.MediaBrowser(media_keys=["predictions"]),
    ]
    parts = [spaces.Section(name=title, panels=items, is_open=True) for title, items in sections.items()]
    return spaces.Workspace(name="lightning-det", entity=entity, project=project, sections=parts)


def run(words: Sequence[str]) -> None:
    settings = read_settings(DashboardSettings, "dashboard", words)
    entity = required("entity", settings.entity)
    from lightning_det.training.wandb_login import can_upload

    if not can_upload():
        raise UserError("A dashboard lives on the W&B server. Run `wandb login` and `wandb online` first.")
    print(build_workspace(entity, settings.project).save().url)
