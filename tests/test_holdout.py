"""A validation split that is cut from train shares nothing with it, is near the asked size, and can be cut again."""

import shutil
import string
from datetime import datetime, timedelta

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from lightning_det.data.headers import capture_time
from lightning_det.data.loading import load_dataset, undecodable, version_1_held_out
from tests.datasets import YOLO_ROWS, coco_file, landscape, picture, write

START = datetime(2024, 5, 1, 10)


def add(root, name, pixels=None, rows=YOLO_ROWS, **options):
    picture(root / "images" / name, pixels, **options)
    write((root / "labels" / name).with_suffix(".txt"), rows)


def cut(root, **settings):
    dataset = load_dataset({"root": root, **settings}, ["train", "val"])
    return [[image.name for image in dataset.splits[name]] for name in ("train", "val")]


def assert_apart(root, origins, **settings):
    """`origins` says for each name what it came from."""
    train, val = cut(root, **settings)
    assert sorted(train + val) == sorted(origins)
    assert not {origins[name] for name in train} & {origins[name] for name in val}
    assert 0.15 <= len(val) / len(origins) <= 0.25


def random_id(random, length, signs=string.ascii_letters + string.digits):
    return "".join(random.choice(list(signs), length))


@pytest.mark.parametrize(
    "patterns",
    [
        ["x{n}_jpg.rf.{id}.jpg"] * 3,
        ["x{n}_jpg.rf.0a1b2c3d_jpg.rf.{id}.jpg"] * 3,
        ["{hex}-photo{n}.jpg"] * 2,
        ["photo{n}.jpg", "photo{n}_flip.jpg", "photo{n}_rot90.jpg", "aug_2_photo{n}.jpg", "photo{n}_anything_3.jpg"],
        ["p{n}.jpg", "p{n} copy.JPG", "p{n} - Copy (2).jpg", "p{n} (1).jpg", "Copy of p{n}.jpg"],
        ["photo{n}_0_0_640_640.jpg", "photo{n}_512_0_1152_640.jpg", "photo{n}_0_512_640_1152.jpg"],
        ["photo{n}_0_0.jpg", "photo{n}_512_0.jpg", "photo{n}_0_512.jpg"],
        ["P{n}__1__0___0.jpg", "P{n}__1__824___0.jpg", "P{n}_x0_y512.jpg", "P{n}_tile_3.jpg"],
        ["DJI_{n:04}_T.jpg", "DJI_{n:04}_W.jpg"],
        ["originals/{n}.jpg", "augmented/{n}_aug1.jpg"],
        ["flight{n}/1.jpg", "flight{n}/2.jpg"],
        ["{hex}-flight{n}_0001.jpg", "{hex}-flight{n}_0002.jpg"],
        ["{n:07}_00001_d_0000001.jpg", "{n:07}_00401_d_0000002.jpg"],
    ],
    ids=lambda patterns: patterns[-1],
)
def test_names_keep_copies_slices_and_frames_together(patterns, root):
    """Every picture differs from every other, so only the names can tell."""
    random, origins = np.random.default_rng(0), {}
    for number in range(15):
        for pattern in patterns:
            name = pattern.format(n=number, id=random_id(random, 20), hex=random_id(random, 8, "0123456789abcdef"))
            add(root, name)
            origins[name] = number
    for seed in range(3):
        assert_apart(root, origins, split_seed=seed)


@pytest.mark.parametrize("name", ["{id}.jpg", "img_{number}.jpg"])
def test_likeness_keeps_renamed_copies_together(name, root):
    random, origins = np.random.default_rng(0), {}
    numbers = iter(random.permutation(100))
    for seed in range(20):
        original = landscape(seed)
        copies = [original[:, ::-1], np.rot90(original), cv2.resize(original, (320, 200)) // 2, original[1:, 2:]]
        for pixels in (original, *copies):
            add(root, file := name.format(id=random_id(random, 12), number=next(numbers)), pixels)
            origins[file] = seed
    assert_apart(root, origins)


@pytest.mark.parametrize("flights", [1, 5])
def test_overlapping_views_with_random_names_stay_together(flights, root):
    random, places, frames = np.random.default_rng(0), {}, 40 // flights
    for flight, frame in np.ndindex(flights, frames):
        ground = landscape(flight, 160 + 24 * frames)
        add(root, name := f"{random_id(random, 12)}.png", ground[:, 24 * frame : 24 * frame + 160])
        places[name] = flight * 100 + frame
    held = sorted(places[name] for name in cut(root)[1])
    assert held == list(range(held[0], held[0] + 8)) and held[0] % 100 in (0, frames - 8)


@pytest.mark.parametrize("in_exif", [False, True])
def test_capture_times_keep_flights_together(in_exif, root, caplog):
    origins = {}
    for number, flight in enumerate(np.repeat(np.arange(5), [9, 12, 10, 8, 11]).tolist()):
        time, exif = START + timedelta(hours=flight, seconds=2 * number), Image.Exif()
        name = f"DJI_{time:%Y%m%d%H%M%S}_{number:04}_D.JPG"
        if in_exif:
            name = f"IMG_{number * 7 % 50:04}.JPG"
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
        add(root, name, exif=exif)
        origins[name] = flight
    for seed in range(3):
        assert_apart(root, origins, split_seed=seed)
    assert "flatter" not in caplog.text


def test_the_capture_time_of_a_tiff(tmp_path):
    picture(tmp_path / "a.tif", tiffinfo={ExifTags.IFD.Exif: {ExifTags.Base.DateTimeOriginal: "2024:05:01 10:00:02"}})
    tifffile.imwrite(tmp_path / "b.tif", landscape(0), datetime=True)
    assert (capture_time(tmp_path / "a.tif"), capture_time(tmp_path / "b.tif")) == ("2024:05:01 10:00:02", "")


@pytest.mark.parametrize("stray", ["DJI_0007 copy.JPG", "cover.jpg", "DJI_20241399000000.jpg"])
def test_one_flight_gives_its_end_whatever_lies_beside_it(stray, root, caplog):
    for name in [*(f"DJI_{number:04}.JPG" for number in range(49)), stray]:
        add(root, name)
    val = cut(root)[1]
    numbered = sorted(set(val) - {stray})
    assert len(val) == 10 and numbered == [f"DJI_{number:04}.JPG" for number in range(49 - len(numbered), 49)]
    assert "flatter" in caplog.text and cut(root, split_seed=1)[1] != val


def test_a_fixed_camera_is_split_by_its_videos(root):
    origins, random = {}, np.random.default_rng(0)
    for video, frame in np.ndindex(5, 4):
        noisy = (landscape(0) + random.normal(0, 15, (120, 160, 1))).clip(0, 255).astype(np.uint8)
        add(root, name := f"video{video}_{frame}.png", noisy)
        origins[name] = video
    assert_apart(root, origins)


@pytest.mark.parametrize("mosaics", [1, 2])
def test_the_slices_of_few_mosaics_are_cut_near_the_fraction(mosaics, root):
    for mosaic, column in np.ndindex(mosaics, 25):
        add(root, f"field{mosaic}_{column * 512}_0_{column * 512 + 640}_640.jpg")
    assert len(cut(root)[1]) == 5 * mosaics


def test_val_has_objects_and_train_has_every_class(root):
    rows = {"empty": "", "rare": "2 0.5 0.5 0.1 0.1", "north": YOLO_ROWS, "south": YOLO_ROWS, "west": YOLO_ROWS}
    for place, frame in [(place, frame) for place in rows for frame in range(2)]:
        add(root, f"{place}_{frame}.jpg", rows=rows[place])
    assert {cut(root, split_seed=seed)[1][0] for seed in range(12)} == {"north_0.jpg", "south_0.jpg", "west_0.jpg"}


def test_a_damaged_image_is_still_named(root):
    for name in "abcde":
        add(root, f"{name}.jpg")
    file = root / "images/c.jpg"
    file.write_bytes(file.read_bytes()[:1500])
    splits = load_dataset({"root": root}, ["train", "val"]).splits.values()
    assert ["c.jpg" in problem for split in splits for problem in undecodable(split)] == [True]


def test_the_stored_split_is_cut_again_whatever_has_changed(root, tmp_path, caplog):
    for video, frame in np.ndindex(10, 2):
        add(root, f"clip{video}_{frame}.jpg")
    stored = load_dataset({"root": root, "split_seed": 1}, ["train", "val"]).held_out
    assert len(stored) == 4 and stored != load_dataset({"root": root}, ["val"]).held_out

    def again(place):
        return [image.name for image in load_dataset({"root": place}, ["val"], held_out=stored).splits["val"]]

    names = [name.removeprefix("images/") for name in stored]
    add(root, "added.jpg")
    converted = shutil.copytree(root / "images", tmp_path / "converted")
    coco_file(converted / "all.json", sorted(file.name for file in converted.iterdir()))
    assert again(root) == again(converted) == names
    (root / stored[0]).unlink()
    assert again(root) == names[1:] and "1 more were held out" in caplog.text
    for name in "abcde":
        add(tmp_path / "other", f"{name}.jpg")
    assert len(again(tmp_path / "other")) == 1 and "not in this dataset" in caplog.text


def test_the_stored_split_is_found_from_the_folder_above(root):
    for flight, frame in np.ndindex(5, 2):
        add(root, f"flight{flight}/{frame}.jpg")
    first = load_dataset({"root": root, "split_seed": 1}, ["val"])
    again = load_dataset({"root": root.parent}, ["val"], held_out=first.held_out)
    assert again.held_out == [f"cars/{name}" for name in first.held_out]


@pytest.mark.parametrize(
    ("pattern", "seed", "expected"),
    [
        ("clip{0}_{1}.jpg", 0, ["clip4_0.jpg", "clip4_1.jpg", "clip6_0.jpg", "clip6_1.jpg"]),
        ("clip{0}_{1}.jpg", 1, ["clip4_0.jpg", "clip4_1.jpg", "clip8_0.jpg", "clip8_1.jpg"]),
        ("{0}{1}.jpg", 0, ["80.jpg", "81.jpg", "90.jpg", "91.jpg"]),
    ],
)
def test_the_split_of_runs_that_stored_only_a_seed(pattern, seed, expected, root):
    """The expected names are those that version 0.1.0 held out."""
    for video, frame in np.ndindex(10, 2):
        add(root, pattern.format(video, frame))
    add(root, "then_unread.jfif", format="JPEG")
    write(root / "data.yaml", "train: images\nnames: [car, van]\n")
    assert version_1_held_out({"format": "yolo", "root": root, "split_seed": seed}) == [f"images/{x}" for x in expected]
    write(root / "data.yaml", f"train: images\nval: images/{expected[0]}\nnames: [car, van]\n")
    assert version_1_held_out({"format": "yolo", "root": root}) == []
