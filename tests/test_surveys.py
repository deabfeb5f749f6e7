"""Counts, tracked videos and pre-labels, through the commands."""

import json
from collections import Counter
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational
from pycocotools.coco import COCO

from lightning_det import Predictor
from lightning_det.data.demo import CLASS_NAMES, draw_scene
from lightning_det.data.images import read_image, write_image
from lightning_det.errors import UserError
from lightning_det.inference.capture import Capture, read_capture
from lightning_det.inference.sources import named_sources
from lightning_det.inference.tables import CountsTable
from lightning_det.metrics.counting import score_counts
from lightning_det.metrics.scoring import evaluate
from lightning_det.reports.counts import counting_figures
from tests.flights import camera_path, filmed, idf1
from tests.support import TRAINED, found, load, read_json, rows_of, truth
from tests.test_video import write_clip

PREDICT = ("predict", f"checkpoint={TRAINED}", "output_dir=out")
SCENES = [draw_scene(np.random.default_rng(seed)) for seed in range(100, 104)]
SYDNEY = {1: "S", 2: (33.0, 51.0, 36.0), 3: "E", 4: (151.0, 12.0, 54.0), 5: b"\0", 6: 88.5}
NOON = {ExifTags.Base.DateTimeOriginal: "2024:05:01 12:00:02"}


def write_photo(path, gps=SYDNEY, tags=NOON, pixels=SCENES[0][0], orientation=1):
    exif = Image.Exif()
    exif.update({ExifTags.IFD.GPSInfo: gps, ExifTags.IFD.Exif: tags, ExifTags.Base.Orientation: orientation})
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif.tobytes(), **({"quality": 95} if path.endswith("jpg") else {}))
    return Path(path)


def counted(row):
    return {name: int(row[name]) for name in CLASS_NAMES if int(row[name])}


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    """A video of a scene that stays in view, with each frame's true boxes and ids."""
    scene, boxes, labels = SCENES[3]
    picture = np.pad(scene, ((96, 96), (96, 96), (0, 0)), constant_values=100)
    path = camera_path((320, 320), (256, 256), 24, speed=12, turn=4, zoom=0.03)
    shots = [filmed(picture, boxes + 96, labels, matrix, (256, 256)) for matrix in path]
    file = tmp_path_factory.mktemp("flight") / "flight.mp4"
    write_clip(file, (shot[0] for shot in shots))
    return file, [(shot[1].boxes, shot[2]) for shot in shots]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_photos_position_and_time(suffix):
    assert read_capture(write_photo(f"a.{suffix}")) == (-33.86, 151.215, 88.5, "2024-05-01T12:00:02")


@pytest.mark.parametrize(
    ("gps", "position"),
    [
        (SYDNEY | {1: "N", 3: "W", 5: b"\1"}, (33.86, -151.215, -88.5)),
        (SYDNEY | {2: (33.0, 51.6, 0.0), 6: IFDRational(0, 0)}, (-33.86, 151.215, None)),
        (SYDNEY | {2: (0.0, 0.0, 0.0), 4: (0.0, 0.0, 0.0)}, (None, None, None)),
        (SYDNEY | {2: (IFDRational(0, 0),) * 3}, (None, None, None)),
        (SYDNEY | {1: ""}, (None, None, None)),
        ({}, (None, None, None)),
    ],
)
def test_a_position_is_never_guessed(gps, position):
    assert read_capture(write_photo("a.jpg", gps)) == (*position, "2024-05-01T12:00:02")


def test_a_time_keeps_its_zone_and_an_unset_clock_gives_none():
    zoned = NOON | {ExifTags.Base.OffsetTimeOriginal: "+10:00"}
    assert read_capture(write_photo("a.jpg", tags=zoned)).time == "2024-05-01T12:00:02+10:00"
    assert read_capture(write_photo("a.jpg", tags=dict.fromkeys(NOON, "0000:00:00 00:00:00"))).time is None
    assert read_capture(Path("missing.jpg")) == Capture()


def test_predict_counts_each_photo_by_class(cli):
    write_photo("in/=a.jpg")
    write_image(Path("in/b.png"), SCENES[1][0])
    write_image(Path("in/empty.png"), np.full((128, 128, 3), 90, np.uint8))
    printed, rows = cli(*PREDICT, "source=in"), rows_of("out/counts.csv")
    names = [Counter(item["name"] for item in entry["detections"]) for entry in read_json("out/detections.json")]
    assert [row["image"] for row in rows] == ["'=a.jpg", "b.png", "empty.png"]
    assert [counted(row) for row in rows] == names
    assert [int(row["total"]) for row in rows] == [count.total() for count in names]
    assert [(row["latitude"], row["time"]) for row in rows[:2]] == [("-33.86", "2024-05-01T12:00:02"), ("", "")]
    for name, count in sum(names, Counter()).items():
        assert [str(count), name] in [line.split() for line in printed.splitlines()]
    cli(*PREDICT, "source=in", "classes=[truck]")
    assert list(rows_of("out/counts.csv")[0])[-2:] == ["total", "truck"]


def test_class_names_stay_text_and_never_take_another_columns_name():
    table = CountsTable(Path("counts.csv"), ["=1+1", "total", "Lastkraftwägen"], None)
    table.add(
        named_sources([(Path("a.jpg"), "a.jpg", None)])[0], found((0, 0, 1, 1, 1, 1), (0, 0, 1, 1, 1, 2)), Capture()
    )
    table.close()
    assert list(rows_of("counts.csv")[0].items())[-4:] == [
        ("total", "2"),
        ("'=1+1", "0"),
        ("total (class)", "1"),
        ("Lastkraftwägen", "1"),
    ]


def test_a_video_without_tracks_counts_as_its_fullest_frame(cli):
    write_clip("clip.mp4", [SCENES[0][0]] * 3 + [SCENES[1][0]] * 3)
    assert "track=true" in cli(*PREDICT, "source=clip.mp4")
    (row,), frames = rows_of("out/counts.csv"), read_json("out/detections.json")
    assert (row["frames"], row["method"]) == ("6", "fullest frame")
    assert int(row["total"]) == max(len(frame["detections"]) for frame in frames)
    assert "track" not in frames[0]["detections"][0]


@pytest.mark.parametrize("way", ["data.image_size=256", "tiling.size=160"])
def test_tracking_counts_each_object_once(cli, flight, way):
    file, truths = flight
    cli(*PREDICT, f"source={file}", way, "annotate=false")
    untracked = read_json("out/detections.json")
    cli(*PREDICT, f"source={file}", way, "track=true", "formats=[csv]")
    frames = read_json("out/detections.json")
    rows = [(frame["frame"], item.pop("track"), item["box"]) for frame in frames for item in frame["detections"]]
    assert frames == untracked

    (count,) = rows_of("out/counts.csv")
    assert (count["method"], int(count["total"])) == ("tracks", len({track for _, track, _ in rows} - {None}))
    # This small model draws two boxes on some objects in every frame.
    assert len(SCENES[3][1]) <= int(count["total"]) <= max(len(frame["detections"]) for frame in frames)
    assert [row["track"] for row in rows_of("out/detections.csv")] == [str(track or "") for _, track, _ in rows]

    mot = np.loadtxt("out/mot/flight.txt", delimiter=",")
    mot[:, 4:6] += mot[:, 2:4]
    np.testing.assert_allclose(mot[:, :6], [(frame + 1, track, *box) for frame, track, box in rows if track], atol=0.01)
    results = [mot[mot[:, 0] == frame + 1] for frame in range(len(truths))]
    assert idf1(truths, [(part[:, 2:6], part[:, 1].astype(int)) for part in results]) > 0.8


def test_a_stride_skips_frames_and_keeps_their_numbers_and_times(cli, flight):
    cli(*PREDICT, f"source={flight[0]}", "data.image_size=256", "track=true", "frame_stride=2", "formats=[coco]")
    assert min(item["score"] for item in read_json("out/coco_results.json")) < 0.05
    frames = read_json("out/detections.json")
    assert [frame["frame"] for frame in frames] == list(range(0, 24, 2))
    assert int(rows_of("out/counts.csv")[0]["total"]) == pytest.approx(len(SCENES[3][1]), abs=1)
    with av.open("out/annotated/flight.mp4") as copy:
        assert [frame.time for frame in copy.decode(video=0)] == pytest.approx(np.arange(0, 24, 2) / 10)

    streamed = list(Predictor.load(TRAINED, image_size=256).video(flight[0], track=True, frame_stride=2))
    for (frame, boxes), entry in zip(streamed, frames, strict=True):
        assert (frame.number, frame.pixels.shape) == (entry["frame"], (256, 256, 3))
        assert boxes.tracks.tolist() == [item["track"] or -1 for item in entry["detections"]]
    assert boxes.to_supervision().tracker_id.tolist() == boxes.tracks.tolist()


def test_python_streams_a_video_without_tracks_and_names_a_bad_one(flight):
    predictor = Predictor.load(TRAINED, image_size=256)
    frame, boxes = next(predictor.video(flight[0]))
    assert boxes.tracks is None
    np.testing.assert_array_equal(boxes.boxes, predictor(frame.pixels).boxes)
    with pytest.raises(UserError, match=r"missing\.mp4"):
        next(predictor.video("missing.mp4"))
    with pytest.raises(UserError, match="frame_stride"):
        next(predictor.video(flight[0], frame_stride=0))


def test_each_video_has_its_own_tracks_and_photos_have_none(cli):
    write_photo("in/a.jpg")
    assert "no video" in cli.refused(*PREDICT, "source=in", "track=true")
    for name in ("b", "c"):
        write_clip(f"in/{name}.mp4", [SCENES[0][0]] * 4)
    cli(*PREDICT, "source=in", "track=true", "annotate=false")
    assert [row["method"] for row in rows_of("out/counts.csv")] == ["image", "tracks", "tracks"]
    assert {item["track"] for item in read_json("out/detections.json")[0]["detections"]} == {None}
    assert Path("out/mot/b.txt").read_text() == Path("out/mot/c.txt").read_text() != ""


def test_pre_labels_are_a_dataset_of_what_predict_shows(cli):
    write_photo("in/a.jpg")
    write_photo("in/turned.jpg", pixels=np.rot90(SCENES[1][0][:100]), orientation=6)
    write_image(Path("in/deep/a.png"), SCENES[2][0].astype(np.uint16) * 257)
    write_clip("in/clip.mp4", [SCENES[3][0]] * 4)
    cli(*PREDICT, "source=in", "formats=[dataset,coco]", "frame_stride=3")
    entries, coco = read_json("out/detections.json"), COCO("out/dataset/annotations/instances_train.json")
    names = ["a.jpg", "turned.jpg", "deep/a.png", "clip/000000.jpg", "clip/000003.jpg"]
    assert [image["file_name"] for image in coco.imgs.values()] == names
    for entry, (key, image) in zip(entries, coco.imgs.items(), strict=True):
        # As a tool that knows no EXIF sees it.
        with Image.open(Path("out/dataset/images/train", image["file_name"])) as stored:
            assert stored.size == (entry["width"], entry["height"]) == (image["width"], image["height"])
        for item, label in zip(entry["detections"], coco.imgToAnns[key], strict=True):
            x, y, width, height = label["bbox"]
            assert [x, y, x + width, y + height] == pytest.approx(item["box"], abs=0.011)
            assert coco.cats[label["category_id"]]["name"] == item["name"]
    assert Path("out/dataset/images/train/a.jpg").read_bytes() == Path("in/a.jpg").read_bytes()
    assert (read_image(Path("out/dataset/images/train/deep/a.png")) == SCENES[2][0]).all()

    dataset = load("auto", "out/dataset", "train", "val")
    assert dataset.class_names == CLASS_NAMES
    assert sum(len(split.boxes) for split in dataset.splits.values()) == len(coco.anns) > 20


def test_the_counting_error_of_a_case_worked_by_hand():
    box = (0, 0, 10, 10)
    dataset = truth([(*box, 0, 0), (*box, 0, 0), (*box, 1, 0), (500, 500, 600, 600, -1, 1)], [(*box, 0, 0)], classes=3)
    in_ignored_region = (510, 510, 520, 520, 0.99, 0)
    first = found(in_ignored_region, (*box, 0.9, 0), (*box, 0.2, 0))
    second = found((*box, 0.8, 0), (*box, 0.6, 0), (*box, 0.4, 0), (*box, 0.3, 2))
    figures = score_counts(dataset.splits["val"], [first, second], ["car", "van", "bus"], 0.25)
    car, van, bus = (list(row.values()) for row in figures["per_class"].values())
    assert car == pytest.approx([3, 4, 1 / 3, 1.5, 0.5, 1.0])
    assert van == [1, 0, -1, 0.5, None, None]
    assert bus == [0, 1, None, 0.5, None, None]
    assert (figures["objects"], figures["counted"], figures["unbiased_confidence"]) == (4, 5, pytest.approx(0.35))


def test_a_second_label_on_one_object_is_no_counting_error():
    dataset, box = truth([(0, 0, 10, 10, 0, 0)]), (0, 0, 10, 10)
    figures = counting_figures(evaluate(dataset, dataset.splits["val"], [found((*box, 0.5, 1), (*box, 0.9, 0))]))
    assert [row["counted"] for row in figures["per_class"].values()] == [1, 0]


def test_predict_counts_what_eval_says_it_will(cli):
    data = ("data=demo", "data.val_images=16", "split=val")
    assert "unbiased" in cli("eval", f"checkpoint={TRAINED}", *data, "plots=false", "output_dir=scores")
    counts = json.loads(Path("scores/metrics.json").read_text())["counts"]
    for confidence, total in ((0.25, counts["counted"]), (counts["unbiased_confidence"], counts["objects"])):
        cli(*PREDICT, *data, "annotate=false", f"confidence={confidence}")
        assert sum(int(row["total"]) for row in rows_of("out/counts.csv")) == total
