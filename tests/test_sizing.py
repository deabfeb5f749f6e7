"""The aerial experiments' sizes follow the data."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from lightning_det import Predictor
from lightning_det.data.records import LabelledImage, Split
from lightning_det.sizing import choose_sizes
from tests.support import config_of, load, read_json, settings_of

QUICK = "+experiment=aerial_pretrained", "recipe=quick"


def frames(*kinds):
    """For each kind, frames of a long side with square objects of about a size."""
    rng, images = np.random.default_rng(0), []
    for long_side, size, count in kinds:
        for _ in range(count):
            sides = size * np.exp(rng.normal(0, 0.25, 40))
            boxes = np.c_[np.zeros((40, 2)), sides, sides].astype(np.float32)
            columns = boxes, np.zeros(40, np.int64), np.zeros(40, bool)
            images.append(LabelledImage(Path("a.jpg"), "a.jpg", "a", long_side, long_side * 2 // 3, *columns))
    return Split(images)


def chosen(split, *overrides):
    settings = choose_sizes(settings_of(*QUICK, *overrides), split).settings
    assert settings.model.backbone["pooling_window"] == settings.data.crop_size and "auto" not in str(settings.model)
    return settings.data.image_size, settings.data.frame_scale, settings.data.crop_size, settings.model.levels


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        # Objects of the preferred size: the frames stay as they are.
        ([(640, 24, 9)], (640, None, 192, [3, 4])),
        # Eight times as large: shrunk by 8 ** (2 / 3).
        ([(1280, 192, 9)], (320, None, 192, [3, 4])),
        # Specks are enlarged no more than twice.
        ([(320, 3, 9)], (640, None, 192, [3, 4])),
        # A little over the largest image: shrunk to it. Far over: tiles.
        ([(1920, 24, 9)], (1344, None, 192, [3, 4])),
        ([(5472, 24, 9)], (1344, 1.0, 192, [3, 4])),
        # One scene from two cameras, and cut-outs of two sizes from one survey.
        ([(640, 24, 5), (2560, 96, 4)], (640, None, 192, [3, 4])),
        ([(640, 24, 5), (2560, 24, 4)], (640, 1.0, 192, [3, 4])),
        # A few close-ups among wide views need a larger crop and a coarser level.
        ([(1280, 23, 9), (1280, 500, 1)], (1312, None, 384, [3, 4, 5])),
    ],
)
def test_the_rules(kinds, expected):
    image_size, frame_scale, *rest = chosen(frames(*kinds))
    assert (image_size, rest) == (expected[0], list(expected[2:]))
    assert frame_scale == (expected[1] and pytest.approx(expected[1], abs=0.02))


def test_a_value_that_the_user_gives_wins_and_the_others_follow():
    close_ups, photos = frames((1280, 192, 9)), frames((5472, 24, 9))
    assert chosen(close_ups, "data.image_size=1280") == (1280, None, 384, [3, 4, 5])
    assert chosen(close_ups, "data.image_size=1280", "data.crop_size=96", "model.levels=[3]") == (1280, None, 96, [3])
    assert chosen(close_ups, "data.frame_scale=0.5")[:2] == (640, 0.5)
    assert chosen(photos, "data.image_size=640")[:2] == (640, None)
    assert chosen(photos, "data.frame_scale=null")[:2] == (1344, None)
    assert chosen(photos, "data.image_size=640", "data.crop_size=null")[2] is None


def test_the_papers_experiments_keep_their_sizes():
    for recipe, crop in {"paper": None, "quick": 192}.items():
        settings = settings_of("+experiment=smt_yolov5", f"recipe={recipe}")
        assert choose_sizes(settings, frames((1280, 192, 3))) == (settings, [])
        assert (settings.data.image_size, settings.data.crop_size) == (640, crop)


@pytest.mark.parametrize(("name", "size"), [("aerial_n", 1024), ("aerial_s", 1440), ("aerial_pretrained", 1344)])
def test_visdrones_sizes_are_the_largest_that_each_model_takes(name, size, shared):
    split = load("visdrone", shared / "visdrone", "val").splits["val"]
    settings = choose_sizes(settings_of(f"+experiment={name}", "recipe=quick"), split).settings
    assert abs(settings.data.image_size - size) <= 0.05 * size
    assert (settings.data.frame_scale, settings.data.crop_size, settings.model.levels) == (None, 192, [3, 4])


def test_a_run_prints_and_stores_its_sizes_and_resumes_with_them(cli, scenes):
    words = "+experiment=aerial_n", "recipe=quick", f"data.root={scenes}", "data.batch_size=2", "plots=false"
    assert config_of(*words)["data"]["image_size"] == "auto"
    printed = cli("train", *words, "trainer.max_steps=1", "output_dir=run")
    config = read_json("run/run.json")["config"]
    size = config["data"]["image_size"]
    assert f"Chose data.image_size={size}: the median object" in printed and size == 256
    assert all(reason in printed for reason in config["sizing"]["reasons"]) and len(config["sizing"]["reasons"]) == 3
    assert Predictor.load("run/checkpoints/best.ckpt").settings.image_size == size
    assert "Chose" not in cli("train", "resume=run/checkpoints/last.ckpt", "trainer.max_steps=2")
    cli("info", *words, "output_dir=info")
    assert read_json("info/model.json") == read_json("run/model.json")


def test_inspect_judges_the_settings_of_train_and_ends_with_the_command(cli, scenes):
    printed = cli("inspect", f"data.root={scenes}", "output_dir=out")
    assert shlex.split(printed.splitlines()[-1]) == ["lightning-det", "train", *QUICK, f"data.root={scenes}"]
    assert "data.image_size=256" in printed and read_json("out/dataset.json")["image_size"] == 640
    printed = cli(
        "inspect", *QUICK, f"data.root={scenes}", "data.image_size=1344", "data.crop_size=128", "output_dir=out"
    )
    assert "hardly fit a crop of 128 px" in printed and "enlarged 10.5 times" in printed
    printed = cli("inspect", "+experiment=yolov5s", f"data.root={scenes}", "data.image_size=32", "output_dir=out")
    assert "under 8 px" in printed and "Frames shrink 4.0 times" in printed and "aerial" not in printed.splitlines()[-1]
    assert "suits these sizes" in cli("inspect", *QUICK, f"data.root={scenes}", "output_dir=out")
