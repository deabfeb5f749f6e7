import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv

from lightning_det.building import build
from lightning_det.data.anchors import best_possible_recall, choose_anchors, fit_anchors
from lightning_det.data.colour import HsvGain
from lightning_det.data.frames import Frames
from lightning_det.data.sampler import EpochSampler, SampleRequest, recent_frames_needed
from lightning_det.data.samples import CropSamples, FrameSamples
from lightning_det.inference.settings import Settings
from lightning_det.inference.views import prepare
from lightning_det.ops.letterbox import padded_batch
from lightning_det.settings.data import AnchorSettings
from lightning_det.settings.training import AugmentSettings
from tests.support import add_visdrone_image, config_of, load, visdrone_text

seeds = st.integers(0, 2**31)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Four frames on the padding's grey, each with one box in a colour of its own, and one ignored region."""
    root = tmp_path_factory.mktemp("frames")
    for label, (width, height) in enumerate([(256, 192), (200, 256), (256, 256), (512, 300)]):
        pixels, box = (
            np.full((height, width, 3), 114, np.uint8),
            (width // 3, height // 3, width // 2 + 9, height // 2 + 5),
        )
        pixels[box[1] : box[3], box[0] : box[2], label % 3] = 255 if label < 3 else 0
        add_visdrone_image(root, "val", f"{label}.png", pixels, visdrone_text([box], [label]) + "0,0,32,32,0,0,0,0")
    split = load("visdrone", root, "val").splits["val"]
    return Frames(split, split.scales(128))


def coverage(image, label):
    """How much of each pixel has that label's colour."""
    return ((image[..., label % 3] - 114.0) / (141 if label < 3 else -114)).clip(0, 1)


def assert_boxes_hold_their_pixels(sample, tolerance):
    for label in range(4):
        painted, boxed = coverage(sample.image, label) > 0.5, np.zeros(sample.image.shape[:2], bool)
        for box in sample.boxes[(sample.labels == label) & ~sample.ignored]:
            x1, y1, x2, y2 = (box + np.array([-1, -1, 1, 1]) * tolerance).round().clip(min=0).astype(int)
            boxed[y1:y2, x1:x2] = True
            x1, y1, x2, y2 = (box + np.array([1, 1, -1, -1]) * tolerance).round().clip(min=0).astype(int)
            assert painted[y1:y2, x1:x2].all()
        assert not (painted & ~boxed).any()


@given(seeds, st.booleans())
def test_boxes_follow_their_pixels_through_mosaic_scale_and_flips(frames, seed, mosaic):
    augment = AugmentSettings(
        mosaic=1, scale=0.5, translate=0.1, flip_horizontal=0.5, flip_vertical=0.5, min_side=0, min_visible=0
    )
    assert_boxes_hold_their_pixels(FrameSamples(frames, 128, augment)[SampleRequest(seed % 4, seed, 0, mosaic)], 1)


@given(seeds)
def test_boxes_follow_their_pixels_into_crops(frames, seed):
    sample = CropSamples(
        frames, 64, AugmentSettings(scale=0.3, flip_horizontal=0.5, min_side=0, min_visible=0), False, 2
    )[SampleRequest(0, seed, 0, True)]
    assert (~sample.ignored).sum() == 1
    assert_boxes_hold_their_pixels(sample, 1)


@given(seeds)
def test_rotation_and_shear_keep_the_centre_to_a_fraction_of_a_pixel(frames, seed):
    sample = FrameSamples(frames, 128, AugmentSettings(degrees=180, shear=10, scale=0.3, flip_horizontal=0.5))[
        SampleRequest(0, seed, 0, False)
    ]
    box, weights = sample.boxes[~sample.ignored][0], coverage(sample.image, 0)
    centre = [np.average(axis + 0.5, weights=weights) for axis in np.indices(weights.shape)[::-1]]
    np.testing.assert_allclose(centre, (box[:2] + box[2:]) / 2, atol=0.15)
    ys, xs = np.nonzero(weights > 0.5)
    np.testing.assert_allclose([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], box, atol=2)


@given(st.integers(60, 700), st.integers(60, 700), st.booleans())
def test_boxes_come_back_from_the_letterbox(width, height, flip):
    image, box = (
        np.full((height, width, 3), 114, np.uint8),
        np.array([width // 5, height // 4, width // 2, height // 2]),
    )
    image[box[1] : box[3], box[0] : box[2], 0] = 255
    frame = prepare(image, Settings(256, 32, flip=flip))
    view = frame.views[-1]
    ys, xs = np.nonzero(coverage(padded_batch([frame.pixels(view)], 32)[0], 0) > 0.5)
    seen = np.float32([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]])
    np.testing.assert_allclose(
        view.to_scaled_image(seen, 32)[0], box * np.tile(np.divide(view.size, (width, height)), 2), atol=1.01
    )


def test_mixup_blends_two_samples_and_keeps_both_labels(frames):
    sample = FrameSamples(frames, 128, AugmentSettings(mixup=1))[SampleRequest(0, 1, 0, True)]
    assert (~sample.ignored).sum() == 2 and sample.labels[-2] != 0
    assert 0.3 < coverage(sample.image, 0).max() < 0.7


def test_colour_gains_multiply_and_hue_wraps():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    hsv = rgb_to_hsv(pixels / 255) * (1.3, 0.6, 1.2)
    expected = hsv_to_rgb(np.dstack([hsv[..., 0] % 1, hsv[..., 1:].clip(0, 1)])) * 255
    np.testing.assert_allclose(HsvGain([0, 0, 0]).apply(pixels, np.array([1.3, 0.6, 1.2])), expected, atol=7)


def test_a_users_transform_moves_the_boxes_too(frames):
    transforms = build(
        [
            {"_target_": "albumentations.Transpose", "p": 1},
            {"_target_": "albumentations.CenterCrop", "height": 96, "width": 80},
        ]
    )
    sample = FrameSamples(frames, 128, AugmentSettings(), transforms=transforms)[SampleRequest(0, 0, 0, False)]
    assert sample.image.shape == (128, 128, 3) and (~sample.ignored).sum() == 1
    assert_boxes_hold_their_pixels(sample, 1.5)


def test_ignored_regions_are_background_or_a_mask(frames):
    for masked in (False, True):
        samples = FrameSamples(frames, 128, AugmentSettings(), masked)
        _, targets = samples.collate([samples[SampleRequest(2, 0, 0, False)]])
        assert targets.labels.tolist() == [2]
        assert (
            targets.ignored[0].nonzero().tolist() == [list(cell) for cell in np.ndindex(4, 4)]
            if masked
            else targets.ignored is None
        )


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_nearby_partners_are_frames_that_the_same_worker_has_lately_had(workers):
    requests = list(EpochSampler(1001, 0, lambda: (0, 0, True), nearby_batch_size=4))
    assert sorted(request.sample for request in requests) == list(range(1001))
    for batch in range(250):
        own = [
            request.sample
            for start in range(batch % workers, batch + 1, workers)
            for request in requests[4 * start : 4 * start + 4]
        ]
        assert set(requests[4 * batch].partners) <= set(own[-recent_frames_needed(4, workers) :])
    assert len(set(requests[500].partners)) == 16


def test_the_cache_changes_nothing(frames):
    cached = Frames(frames.split, frames.split.scales(128))
    cached.cache()
    assert all(np.array_equal(cached.pixels(index), frames.pixels(index)) for index in range(4))


def test_crops_favour_rare_classes_by_the_root_of_their_count(tmp_path):
    for label, count in enumerate((16, 1)):
        add_visdrone_image(
            tmp_path,
            "val",
            f"{label}.png",
            np.zeros((32, 32, 3), np.uint8),
            visdrone_text([(n, 1, n + 5, 9) for n in range(count)], [label] * count),
        )
    split = load("visdrone", tmp_path, "val").splits["val"]
    samples = CropSamples(Frames(split, split.scales(32)), 32, AugmentSettings(), False, 1)
    assert np.mean([samples[SampleRequest(0, seed, 0, False)].labels[0] for seed in range(600)]) == pytest.approx(
        1 / 5, abs=0.05
    )


@pytest.mark.parametrize("method", ["kmeans", "kmeans++"])
def test_fitted_anchors_find_planted_sizes(method):
    planted = np.array([[4, 6], [30, 12], [90, 120]])
    sizes = np.repeat(planted, 300, 0) * np.random.default_rng(0).uniform(0.9, 1.1, (900, 2))
    np.testing.assert_allclose(fit_anchors(sizes, 3, method), planted, rtol=0.1)
    assert best_possible_recall(sizes, planted[:1]) == pytest.approx(1 / 3)


def test_anchors_scale_with_the_input_and_are_refitted_only_for_other_data():
    settings, large = AnchorSettings(**config_of()["anchors"]), np.random.default_rng(0).uniform(500, 600, (50, 2))
    assert choose_anchors(settings, [3, 4, 5], 1280, large, True)[0] == [[6, 10], [10, 18], [16, 14]]
    assert choose_anchors(settings, [3, 4, 5], 640, large / 30, False)[0] == [[3, 5], [5, 9], [8, 7]]
    assert best_possible_recall(large, choose_anchors(settings, [3, 4, 5], 640, large, False)) == 1
