import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_det import Predictor
from lightning_det.inference.merging import merge_views
from lightning_det.inference.settings import Settings, Tiling
from lightning_det.inference.views import plan_views, prepare, tile_spans
from lightning_det.machine import CPU
from tests.support import TINY, found, read_json

TILES = Tiling(256, 64, (1.0,), whole_frame=False)


class WhiteBlobs:
    """Stands in for a network: each white region is one box."""

    machine = CPU

    def __call__(self, batch, rows_needed):
        boxes, scores = np.zeros((len(batch), 20, 4), np.float32), np.zeros((len(batch), 20, 1), np.float32)
        for index, image in enumerate(batch):
            for row, (x, y, width, height, _) in enumerate(
                cv2.connectedComponentsWithStats((image[..., 0] > 200).astype(np.uint8))[2][1:]
            ):
                boxes[index, row], scores[index, row] = (x, y, x + width, y + height), 0.9
        return boxes, scores


@given(st.integers(0, 690), st.integers(0, 490), st.integers(4, 400), st.integers(4, 300))
def test_an_object_anywhere_even_across_seams_is_one_whole_box(x, y, width, height):
    image, box = np.zeros((500, 700, 3), np.uint8), [x, y, min(700, x + width), min(500, y + height)]
    image[box[1] : box[3], box[0] : box[2]] = 255
    result = Predictor(WhiteBlobs(), ["blob"], Settings(256, 32, tiling=TILES))(image)
    np.testing.assert_allclose(result.boxes, [box], atol=0.01)
    assert result.scores == pytest.approx([0.9])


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
        def __call__(self, batch, rows_needed):
            corners = np.indices((150, 200), np.float32).reshape(2, -1).T
            scores = np.zeros((len(batch), 30_000, 1), np.float32)
            scores[:, :7], scores[batch[:, 0, 0, 0] == 0] = 0.5, 0.5
            return np.tile(np.c_[corners, corners + 1], (len(batch), 1, 1)), scores

    settings = Settings(256, 32, max_candidates=30_000, batch_size=3)
    frames = [prepare(np.full((256, 256, 3), shade, np.uint8), settings) for shade in (0, 1, 1)]
    assert [len(item) for item in Predictor(Crowded(), ["a"], settings).detect(frames)] == [30_000, 7, 7]


def test_a_model_trained_on_native_crops_predicts_in_tiles(cli, scenes):
    cli(
        "train",
        *TINY,
        f"data.root={scenes}",
        "data.frame_scale=1.5",
        "data.crops_per_image=1",
        "trainer.max_epochs=1",
        "output_dir=run",
    )
    assert Predictor.load("run/checkpoints/best.ckpt").settings.tiling.scales == (1.5,)
    assert Predictor.load("run/checkpoints/best.ckpt", tiling=False).settings.tiling is None
    cli(
        "eval",
        "checkpoint=run/checkpoints/best.ckpt",
        f"data.root={scenes}",
        "output_dir=out",
        "plots=false",
        "precision=fp32",
    )
    assert read_json("out/metrics.json")["coco"]["ap50"] == pytest.approx(
        read_json("run/metrics.json")["coco"]["ap50"], abs=1e-4
    )
