"""Mistakes that each have a message of their own."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

from lightning_det.data.formats import reading
from lightning_det.data.images import write_image
from tests.probe import TRUST
from tests.support import STORED_RUN, TINY, TRAINED, read_json
from tests.test_checkpoints import altered

TRAIN = f"train data=demo data.train_images=8 data.val_images=2 trainer.max_steps=1 {' '.join(TINY)}"
LOSSES = "lightning_det.losses"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train demo", "not of the form key=value"),
        ("train optimizer.lr=(", "can't be read"),
        ("train --config-dir", "needs a value"),
        ("train --config-dir nowhere", "is not a folder"),
        ("train callbacks=[absent]", "absent"),
        ("train ~seed", "'seed' is missing"),
        ("train data.batch_size=2.5", "whole number"),
        ("train augment.hsv=[0.1]", "three gains"),
        ("train model.levels=[4,3]", "must rise"),
        ("train trainer.max_epochs=null", "needs an end"),
        ("train trainer.precision=16-true", "boxes need fp32"),
        ("train optimizer.name=absent.Thing", "Can't import"),
        ("train optimizer.name=torch.optim.Adamm", "Did you mean 'Adam'"),
        ("train optimizer.name=math.pi", "neither a class nor a function"),
        ("train data.format=os.getcwd", "needs data.root"),
        ("train data.format=operator.is_ data.root=.", "must return a Dataset"),
        ("train -m resume=last.ckpt", "no resume="),
        ("train -m data=demo weights=absent.ckpt", "not a file"),
        (f"{TRAIN} trainer.strategy=absent", "trainer:"),
        (f"{TRAIN} trainer.limit_train_batches=0", "Nothing was trained"),
        (f"{TRAIN} ~loss._target_", "loss needs a _target_"),
        (f"{TRAIN} ~model.neck._partial_ ~model.neck._target_", "model.neck needs a _target_"),
        (f"{TRAIN} loss.iou={{a:1}}", "a section with a _target_"),
        (f"{TRAIN} loss.balance={{8:1.0}}", "a weight for each of the strides"),
        (f"{TRAIN} ~loss.assigner.max_ratio loss.assigner._target_={LOSSES}.TaskAlignedAssigner", "anchor-free head"),
        (f"{TRAIN} anchors.fit=never model.levels=[2,3]", "no anchors for some"),
        (f"{TRAIN} anchors.sizes.p3=[[1,2]]", "same number of positive"),
        (f"{TRAIN} +model.head.anchors=[[[1,2]]]", "same number of anchors"),
        (f"{TRAIN} +experiment=aerial_pretrained model.backbone.pretrained=false weights=CKPT", "No convolution"),
        ("inspect -m seed=0,1", "Only `train` takes -m"),
        ("eval -m split=val,test", "Only `train` takes -m"),
        ("eval data=demo results=absent", "does not exist"),
        ("predict checkpoint=CKPT", "Give source=PATH"),
        ("export checkpoint=CKPT int8=true", "needs format=openvino"),
        ("export checkpoint=CKPT int8=true format=openvino", "give data.root"),
        ("report runs=absent", "is not a folder"),
        ("report runs=RUN baseline=absent latency=false", "baseline must be one of"),
    ],
)
def test_a_wrong_command(words, message, cli):
    words = [word.replace("CKPT", str(TRAINED)).replace("RUN", str(STORED_RUN)) for word in words.split()]
    assert message in cli.refused(*words)


def test_the_overview_the_version_and_cfg(cli):
    assert "predict" in cli() and cli("--version").count(".") == 2
    for command in ("eval", "predict", "inspect"):
        with pytest.raises(SystemExit):
            cli(command, "data.image_size=96", "--cfg")
        assert "image_size: 96" in cli.capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.pop("description"), "incomplete checkpoint"),
        (lambda content: content["state_dict"].popitem(), "don't fit the model"),
    ],
)
def test_a_damaged_checkpoint(change, message, cli):
    assert message in cli.refused("eval", f"checkpoint={altered(change)}", "data=demo")


def test_a_checkpoint_that_asks_for_a_folder_a_setting_or_an_upload_that_it_cannot_have(train):
    train("trainer.max_epochs=1", "recipe=paper", "output_dir=run")
    last = "resume=run/checkpoints/last.ckpt"
    for words, message in {
        ("resume=run/checkpoints/best.ckpt",): "no optimiser state",
        (last, TRUST, "data.rot=x"): "Did you mean 'data.root'",
    }.items():
        train(*words, fails=True)
        assert message in train.printed
    with FileLock("run/.lock"):
        train(last, TRUST, fails=True)
    assert "Another run is writing" in train.printed
    content = torch.load("run/checkpoints/last.ckpt")
    content["config"]["logger"]["name"] = "wandb"
    torch.save(content, "run/checkpoints/last.ckpt")
    assert len(train(last, TRUST, "recipe=paper", "trainer.max_epochs=2")) == 3
    assert read_json("run/run.json")["config"]["logger"]["name"] == "csv" and not Path("run/wandb").exists()


def test_a_run_folder_of_a_later_release(cli):
    shutil.copytree(STORED_RUN, "run")
    Path("run/run.json").write_text(json.dumps(read_json("run/run.json") | {"format_version": 99}))
    assert "format version 99" in cli.refused("report", "runs=run")


COCO = {
    "images": [{"id": 1, "file_name": "a.png"}],
    "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5]}],
    "categories": [{"id": 1, "name": "car"}],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda coco: coco["annotations"][0].pop("category_id"), "`category_id` is missing"),
        (lambda coco: coco["annotations"][0].update(bbox=[1, 2]), "must be [x, y, width, height]"),
        (lambda coco: coco["annotations"][0].update(category_id=7), "not among `categories`"),
        (lambda coco: coco["annotations"][0].update(image_id=7), "not among `images`"),
        (lambda coco: coco["images"].append(coco["images"][0]), "two images have this id"),
        (lambda coco: coco["categories"].append({"id": 1, "name": "van"}), "two categories have the same id"),
    ],
)
def test_a_wrong_coco_file(change, message, cli):
    write_image(Path("set/train/a.png"), np.zeros((16, 16, 3), np.uint8))
    change(content := copy.deepcopy(COCO))
    Path("set/train/instances.json").write_text(json.dumps(content))
    assert message in cli.refused("inspect", "data.root=set")


def test_a_voc_object_without_a_corner(cli):
    write_image(Path("set/a.png"), np.zeros((16, 16, 3), np.uint8))
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax></bndbox>"
    Path("set/a.xml").write_text(f"<annotation><object><name>car</name>{box}</object></annotation>")
    assert "<ymax> is missing" in cli.refused("inspect", "data.root=set")


def test_too_many_boxes_a_missing_split_and_a_single_image(cli, scenes, monkeypatch):
    assert "one image is too few" in cli.refused("train", f"data.root={one_image(scenes)}")
    assert "no images for the test split" in cli.refused("eval", f"checkpoint={TRAINED}", "data.root=one", "split=test")
    monkeypatch.setattr(reading, "MAX_BOXES", 2)
    assert "limit of 2 boxes" in cli.refused("inspect", f"data.root={scenes}")


def one_image(scenes):
    for kind in ("images", "annotations"):
        (folder := Path("one/VisDrone2019-DET-train", kind)).mkdir(parents=True)
        shutil.copy(min((scenes / "VisDrone2019-DET-train" / kind).iterdir()), folder)
    return "one"


def test_explain_passes_over_a_damaged_image_and_fails_if_all_are(cli, scenes):
    source = shutil.copytree(scenes / "VisDrone2019-DET-test-dev/images", "images")
    files = sorted(Path(source).iterdir())
    words = "explain", f"checkpoint={TRAINED}", f"source={source}", "output_dir=out"
    assert "they count from 0" in cli.refused(*words[:2], f"source={files[0]}", "detection=999")
    files[0].write_bytes(files[0].read_bytes()[:200])
    assert f"Skipped {files[0].name}" in cli(*words) and len(list(Path("out/gradcam").iterdir())) == 2
    for file in files:
        file.write_bytes(file.read_bytes()[:200])
    assert "No image could be explained" in cli.refused(*words)
