from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lightning_det import Predictor
from lightning_det.checkpoint import load_checkpoint
from lightning_det.inference.merging import merge_views
from lightning_det.inference.settings import Settings, Tiling
from lightning_det.inference.views import plan_views, prepare, tile_spans
from lightning_det.machine import CPU
from lightning_det.ops.boxes import array_iou
from tests.support import TRAINED, found, read_json


class WhiteBlobs:
    """Stands in for a network: each white region is one box."""

    machine = CPU

    def __call__(self, batch, rows_needed, above=1):
        boxes, scores = np.zeros((len(batch), 20, 4), np.float32), np.zeros((len(batch), 20, 1), np.float32)
        for index, image in enumerate(batch):
            for row, (x, y, width, height, _) in enumerate(
                cv2.connectedComponentsWithStats((image[..., 0] > 200).astype(np.uint8))[2][1:]
            ):
                boxes[index, row], scores[index, row] = (x, y, x + width, y + height), 0.9
        return boxes, scores


@pytest.mark.parametrize("overlap", [0, 3, 16, 64])
@given(st.integers(0, 690), st.integers(0, 490), st.integers(4, 400), st.integers(4, 300))
@example(250, 250, 12, 12)  # on the corner of four tiles that only touch
@example(10, 10, 246, 20)  # ends at a seam
@example(256, 10, 20, 20)  # starts at one
def test_an_object_anywhere_even_across_seams_is_one_whole_box(overlap, x, y, width, height):
    image, box = np.zeros((512, 768, 3), np.uint8), [x, y, min(768, x + width), min(512, y + height)]
    image[box[1] : box[3], box[0] : box[2]] = 255
    result = Predictor(WhiteBlobs(), ["blob"], Settings(256, 32, tiling=Tiling(256, overlap, (1.0,), False)))(image)
    np.testing.assert_allclose(result.boxes, [box], atol=0.01)
    assert result.scores == pytest.approx([0.9])


def test_neighbours_on_a_seam_stay_apart():
    image, boxes = np.zeros((256, 512, 3), np.uint8), [[240, y, 270, y + 10] for y in (10, 22, 34)]
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 255
    result = Predictor(WhiteBlobs(), ["blob"], Settings(256, 32, tiling=Tiling(256, 0, (1.0,), False)))(image)
    assert sorted(result.boxes.tolist()) == boxes


class KnowsSomeSizes(WhiteBlobs):
    """Like a real network, it finds objects only at about the sizes that it was trained on."""

    def __call__(self, batch, rows_needed, above=1):
        boxes, scores = super().__call__(batch, rows_needed)
        sides = (boxes[..., 2:] - boxes[..., :2]).max(2, keepdims=True)
        return boxes, scores * ((sides >= 8) & (sides <= 150))


@pytest.mark.parametrize("width", [1280, 4000, 8000])
def test_tiling_finds_every_size_and_keeps_the_whole_frames_large_objects(width):
    image, left, boxes = np.zeros((width * 3 // 4, width, 3), np.uint8), 20, []
    for side in (16, 40, 100, width // 20, width // 8, width // 5):
        boxes.append([left, 300, left + side, 300 + side])
        image[300 : 300 + side, left : left + side] = 255
        left += side + width // 20
    whole, tiled = (
        Predictor(KnowsSomeSizes(), ["blob"], Settings(640, 32, tiling=tiling))(image) for tiling in (None, Tiling())
    )
    matches = array_iou(np.array(boxes)[:, None], tiled.boxes) > 0.75
    assert len(tiled) == len(boxes) and matches.any(1).all()
    assert tiled.scores[matches.argmax(1)][-2:] == pytest.approx(whole.scores[:2]) == [0.9, 0.9]


def test_two_small_boxes_inside_a_large_weak_one_are_both_kept():
    settings = Settings(256, 32, confidence=0.1, tiling=Tiling(256, 64, (1.0,)))
    views = plan_views(448, 256, settings)
    small = [[20, 20, 34, 34, 0.9, 0], [50, 50, 64, 64, 0.8, 0]]
    merged = merge_views(views, [found([5, 5, 60, 60, 0.3, 0]), found(*small), found()], 448, 256, settings)
    np.testing.assert_allclose(merged.boxes[:2], np.array(small)[:, :4], atol=1e-3)


@given(st.integers(1, 12_000), st.integers(4, 40), st.integers(0, 64))
def test_tiles_cover_everything_with_the_overlap_asked_for(length, strides, overlap):
    starts, ends = np.array(tile_spans(length, 32 * strides, overlap, 32)).T
    assert (
        starts[0] == 0
        and ends[-1] == length
        and (ends - starts <= 32 * strides).all()
        and (ends[:-1] - starts[1:] >= overlap).all()
    )


@pytest.mark.parametrize(
    ("width", "height", "plain_tiles"), [(960, 540, 2), (1360, 765, 6), (1920, 1080, 8), (2000, 1500, 12)]
)
def test_the_defaults_take_no_more_pixels_than_plain_tiles(width, height, plain_tiles):
    views = plan_views(width, height, Settings(640, 32, tiling=Tiling()))
    plain = plain_tiles * 640 * min(640, -(-height // 32) * 32) + np.prod(views[0].padded_extent(32))
    assert sum(np.prod(view.padded_extent(32)) for view in views) <= plain


def test_thirty_thousand_candidates_in_one_image_drop_nothing_from_the_others():
    class Crowded(WhiteBlobs):
        def __call__(self, batch, rows_needed, above=1):
            corners = np.indices((150, 200), np.float32).reshape(2, -1).T
            scores = np.zeros((len(batch), 30_000, 1), np.float32)
            scores[:, :7], scores[batch[:, 0, 0, 0] == 0] = 0.5, 0.5
            return np.tile(np.c_[corners, corners + 1], (len(batch), 1, 1)), scores

    settings = Settings(256, 32, batch_size=3)
    frames = [prepare(np.full((256, 256, 3), shade, np.uint8), settings) for shade in (0, 1, 1)]
    assert [len(item) for item in Predictor(Crowded(), ["a"], settings).detect(frames)] == [30_000, 7, 7]


def test_a_model_trained_on_native_crops_predicts_in_tiles(cli):
    """The stored model knows the demo's objects at their native size, and is told here that whole frames are tiny."""
    checkpoint = load_checkpoint(TRAINED)
    checkpoint.description = replace(checkpoint.description, image_size=32, frame_scale=1.0)
    checkpoint.save(Path("crops.ckpt"))
    assert Predictor.load("crops.ckpt").settings.tiling.scales == (1.0,)

    def ap50(*options):
        cli(
            "eval",
            "checkpoint=crops.ckpt",
            "data=demo",
            "data.val_images=16",
            "output_dir=out",
            "plots=false",
            *options,
        )
        return read_json("out/metrics.json")["coco"]["ap50"]

    assert ap50("tiling=off") < 0.2 and ap50() > 0.9 and ap50("tiling.size=64", "tiling.overlap=0") > 0.75


def test_training_on_crops_validates_in_tiles_as_eval_does(cli):
    still = "data=demo", "data.val_images=16", "precision=fp32", "plots=false"
    model = "+experiment=demo", "model.width=0.125", "model.levels=[2,3]", f"weights={TRAINED}"
    crops = "data.image_size=32", "data.crop_size=128", "data.frame_scale=1.0", "data.train_images=16"
    cli("train", *still, *model, *crops, "trainer.max_steps=1", "output_dir=run")
    cli("eval", *still, "checkpoint=run/checkpoints/best.ckpt", "output_dir=out")
    trained = read_json("run/metrics.json")["coco"]["ap50"]
    assert trained > 0.5 and read_json("out/metrics.json")["coco"]["ap50"] == pytest.approx(trained, abs=1e-4)
