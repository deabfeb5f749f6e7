"""The trained detector in weights/, as the README and its card describe it."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert, box_iou

from lightning_det.checkpoint import load_checkpoint
from lightning_det.data.images import read_image
from lightning_det.models.cost import measure_cost
from tests.support import REPOSITORY, read_json

SHIPPED = REPOSITORY / "weights/aerial-visdrone.ckpt"


def readme_command(command):
    """The words of the README's line that runs this command with the shipped weights."""
    line = re.search(rf"^lightning-det ({command} .*=weights/.*)", (REPOSITORY / "README.md").read_text(), re.M)[1]
    return [word.replace("=weights/", f"={SHIPPED.parent}/") for word in shlex.split(line, comments=True)]


def test_they_keep_their_budgets():
    checkpoint = load_checkpoint(SHIPPED)
    assert SHIPPED.stat().st_size < 10**7
    assert measure_cost(checkpoint.detector(), checkpoint.description.image_size)["gflops"] <= 33


def test_the_readmes_command_annotates_a_photo(cli, shared):
    photo = sorted((shared / "visdrone/VisDrone2019-DET-val/images").iterdir())[0]
    shutil.copyfile(photo, "photo.jpg")
    cli(*readme_command("predict"), "output_dir=out")
    rows = np.loadtxt(photo.parents[1] / f"annotations/{photo.stem}.txt", delimiter=",")
    cars = box_convert(torch.tensor(rows[rows[:, 5] == 4, :4]), "xywh", "xyxy")
    found = [one["box"] for one in read_json("out/detections.json")[0]["detections"] if one["name"] == "car"]
    assert (box_iou(cars, torch.tensor(found)).amax(1) > 0.5).float().mean() > 0.7 and len(found) < 2 * len(cars)
    assert read_image(Path("out/annotated/photo.jpg")).shape[1] == read_image(photo).shape[1]


def test_the_readmes_command_fine_tunes_them_with_no_download(cli, scenes, monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    words = [word.replace("=DIR", f"={scenes}") for word in readme_command("train")]
    printed = cli(*words, "trainer.max_steps=1", "data.batch_size=2", "plots=false")
    assert "Left as initialised" not in printed


@pytest.mark.slow
def test_they_score_on_val_as_their_card_says(cli, shared):
    words = f"checkpoint={SHIPPED}", f"data.root={shared / 'visdrone'}", "data.val_images=55", "plots=false"
    cli("eval", *words, "output_dir=out")
    stated = re.search(r"\| `yolov5` \| ([\d.]+)", (SHIPPED.parent / "README.md").read_text())[1]
    # A tenth of val is within a few points of the whole.
    assert 100 * read_json("out/metrics.json")["yolov5"]["ap50"] == pytest.approx(float(stated), abs=4)
