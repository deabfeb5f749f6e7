"""The tracker alone, given known boxes. Videos through `predict` are in test_surveys.py."""

import cv2
import numpy as np
import pytest

from lightning_det.data.images import read_image
from lightning_det.inference.camera import Camera, moved_points
from lightning_det.inference.counts import Tally
from lightning_det.inference.tracking import track
from lightning_det.reports.trails import Trails
from tests.flights import camera_path, filmed, idf1, traffic
from tests.support import found, load

FRAME = (512, 384)
BLANK = np.full((200, 300, 3), 90, np.uint8)
CAR = (100, 100, 112, 108)


@pytest.fixture(scope="module")
def ground():
    return next(traffic(np.random.default_rng(0), 7, 150, 1))


def tracked_idf1(shots, step=1):
    frames = list(track(((rows, pixels, boxes) for pixels, boxes, rows in shots), 0.25, step))
    return idf1(
        [(one.found.boxes, one.item) for one in frames], [(one.found.boxes, one.found.tracks) for one in frames]
    )


def ids_over(*frames):
    """From each frame's rows of x1, y1, x2, y2, score, label, over featureless ground."""
    return [one.found.tracks.tolist() for one in track(((None, BLANK, found(*rows)) for rows in frames), 0.25)]


def test_idf1_of_a_track_that_changes_its_id_halfway():
    box = np.array([CAR], float)
    truths = [(box, np.array([0]))] * 10
    assert idf1(truths, [(box, np.array([1 + frame // 5])) for frame in range(10)]) == 0.5


@pytest.mark.parametrize(
    ("turn", "zoom", "shift"), [(0, 1, (15, 0)), (2, 1.03, (-9, 12)), (40, 1.1, (30, 0)), (0, 1, (170, -90))]
)
def test_the_camera_motion_is_recovered(ground, turn, zoom, shift):
    first = np.array([[1, 0, -200], [0, 1, -250], [0, 0, 1.0]])
    motion = np.vstack([cv2.getRotationMatrix2D((256, 192), turn, zoom), (0, 0, 1)])
    motion[:2, 2] += shift
    camera = Camera()
    for matrix in (first, motion @ first):
        estimate = camera.motion_to(filmed(*ground, matrix[:2], FRAME)[0])
    points = np.array([[100.0, 150], [300, 150], [250, 300]])
    np.testing.assert_allclose(moved_points(points, estimate), points @ motion[:2, :2].T + motion[:2, 2], atol=1)


def test_frames_with_nothing_in_common_give_no_motion(ground):
    camera, noise = Camera(), np.random.default_rng(0).integers(256, size=(384, 512, 3), dtype=np.uint8)
    for frame in (ground[0][:384, :512], noise, 0 * noise, BLANK):
        np.testing.assert_allclose(camera.motion_to(frame), np.eye(3), atol=1e-9)


@pytest.mark.parametrize("step", [1, 3])
def test_moving_objects_under_a_moving_camera(step):
    scenes, path = traffic(np.random.default_rng(1), 7, 150, 60), camera_path((896, 896), FRAME, 60)
    shots = [filmed(*scene, matrix, FRAME) for scene, matrix in zip(scenes, path, strict=True)]
    assert tracked_idf1(shots[::step], step) >= 0.95


def test_a_flight_over_a_real_frame(shared):
    image = load("visdrone", shared / "visdrone", "val").splits["val"][0]
    pixels, path = read_image(image.path), camera_path((image.width, image.height), (1280, 720), 40)
    assert tracked_idf1(filmed(pixels, *image.objects(), matrix, (1280, 720)) for matrix in path) >= 0.95


def test_parked_objects_that_leave_the_frame_keep_their_ids(ground):
    shifts = [*range(0, 380, 20), *range(380, -1, -20)]
    shots = [filmed(*ground, np.array([[1.0, 0, -shift], [0, 1, -100]]), FRAME) for shift in shifts]
    frames = list(track(((rows, pixels, boxes) for pixels, boxes, rows in shots), 0.25))
    gone = ~np.isin(frames[0].item, frames[19].item) & (frames[0].found.boxes[:, 0] > 60)
    assert gone.sum() > 10
    assert (frames[0].found.tracks[gone] > 0).all()
    assert (frames[0].found.tracks[gone] == frames[-1].found.tracks[gone]).all()


def test_an_object_has_its_id_from_its_first_frame_and_a_flicker_gets_none():
    car, flicker = (*CAR, 0.8, 0), (200, 50, 210, 60, 0.3, 0)
    frames = [[car, flicker] if frame % 4 == 0 else [car] for frame in range(40)]
    assert ids_over(*frames) == [[1, -1][: len(rows)] for rows in frames]


def test_faint_boxes_carry_a_track_round_a_corner_and_are_not_reported():
    def car(frame, score):
        angle = frame / 25
        x, y = 60 + 70 * np.sin(angle), 100 - 70 * np.cos(angle)
        return [(x, y, x + 12, y + 12, score, 0)]

    frames = [car(frame, 0.15 if 10 <= frame < 60 else 0.9) for frame in range(70)]
    assert ids_over(*frames) == [[1]] * 10 + [[]] * 50 + [[1]] * 10


def test_objects_that_cross_keep_their_ids():
    frames = [
        [(4 * step, 100, 4 * step + 8, 108, 0.9, 0), (200 - 4 * step, 101, 208 - 4 * step, 109, 0.8, 0)]
        for step in range(2, 48)
    ]
    assert ids_over(*frames) == [[1, 2]] * 46


def test_a_second_box_now_and_then_is_no_second_object():
    frames = [[(100 + frame % 3, 100, 112 + frame % 3, 108, 0.9, 0)] for frame in range(60)]
    for frame in range(6, 60, 6):
        frames[frame].append((102, 100, 114, 108, 0.5, 0))
    assert {track for tracks in ids_over(*frames) for track in tracks} == {1, -1}


def test_the_count_of_a_car_park_does_not_creep_up():
    rng, cars = np.random.default_rng(0), [(20 + 22 * place, 80, 40 + 22 * place, 110) for place in range(10)]

    def frame():
        rows = [(*(car + rng.normal(0, 1, 4)), rng.uniform(0.4, 0.9), 0) for car in cars if rng.random() < 0.85]
        # Weak boxes that lie half on one car and half on the next.
        return rows + [(*(car + rng.normal((9, 0, 9, 0), 3)), 0.35, 0) for car in cars if rng.random() < 0.1]

    assert len({track for tracks in ids_over(*(frame() for _ in range(400))) for track in tracks} - {-1}) in (10, 11)


def test_a_new_object_does_not_take_the_id_of_a_lost_one():
    other = (140, 100, 152, 108, 0.9, 0)
    assert ids_over(*[[(*CAR, 0.9, 0)]] * 10, *[[]] * 40, *[[other]] * 10)[-1] == [2]


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_very_short_video_is_counted(length):
    assert ids_over(*[[(*CAR, 0.6, 0)]] * length) == [[1]] * length


def test_an_object_whose_class_wavers_is_counted_once():
    frames = [found((*CAR, 0.9, 0)), found((*CAR, 0.4, 1)), found((*CAR, 0.4, 1))] * 6
    tally = Tally(2)
    for one in track(((None, BLANK, boxes) for boxes in frames), 0.25):
        tally.add(one.found)
    assert tally.counts().tolist() == [1, 0]


def test_a_trail_lies_on_the_ground_that_was_driven_over():
    trails, pan = Trails(), np.array([[1, 0, -5], [0, 1, 0], [0, 0, 1.0]])
    for frame in range(10):
        x, y = 200 - 5 * frame, 40 + 4 * frame
        boxes = found((x, y, x + 10, y + 10, 0.9, 0), (x + 50, 150, x + 60, 160, 0.9, 0))
        boxes.tracks, canvas = np.array([1, 2]), np.zeros_like(BLANK)
        trails.add_to(canvas, boxes, pan)
    rows, columns = np.nonzero(canvas[..., 0] > 128)
    assert (set(columns), rows.min(), rows.max()) == ({160}, 45, 81)
