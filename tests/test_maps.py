"""Georeferenced rasters: their pixels, their windows, and where their objects lie on the Earth."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp

from lightning_det import Predictor
from lightning_det.data.demo import draw_scene
from lightning_det.data.images import read_image, write_image
from lightning_det.errors import UserError
from lightning_det.inference import windows
from lightning_det.inference.georeference import Georeference
from lightning_det.inference.rasters import Raster, opened_raster
from lightning_det.inference.settings import Settings, Tiling
from lightning_det.ops.boxes import array_iou
from lightning_det.structures import Detections
from tests.support import TRAINED, load, program, read_json, rows_of

UTM = {"crs": "EPSG:32617", "transform": Affine(0.1, 0, 404211.9, 0, -0.1, 3285142.9)}
ROTATED = {"crs": "EPSG:32617", "transform": Affine(0.08, 0.06, 404211.9, 0.06, -0.08, 3285142.9)}
GEOGRAPHIC = {"crs": "EPSG:4326", "transform": Affine(2e-6, 0, 10, 0, -1e-6, 60)}
TREE = np.array([[203, 67, 227, 90]], np.float32)
TILED = Settings(128, 8, raster_tiling=Tiling(size=256))
PREDICT = ("predict", f"checkpoint={TRAINED}", "output_dir=out")


def write_raster(path, pixels, place=UTM, **options):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    count, height, width = bands.shape
    shape = {"width": width, "height": height, "count": count, "dtype": bands.dtype}
    with rasterio.open(path, "w", **shape, **place, **options) as raster:
        raster.write(bands)
    return Path(path)


def read_whole(path):
    with opened_raster(path) as raster:
        return raster.read((0, 0, raster.width, raster.height), (raster.width, raster.height))


@pytest.fixture(scope="module")
def mosaic():
    """Four by three demo scenes, and their boxes."""
    rng = np.random.default_rng(5)
    scenes = [[draw_scene(rng) for _ in range(4)] for _ in range(3)]
    boxes = [scenes[y][x][1] + 128 * np.array([x, y, x, y]) for y in range(3) for x in range(4)]
    return np.vstack([np.hstack([scene[0] for scene in row]) for row in scenes]), np.concatenate(boxes)


@pytest.fixture
def small_windows(monkeypatch):
    """A window is never smaller than a tile, so this needs a tiling.size of at most 256."""
    monkeypatch.setattr(windows, "WINDOW_SIZE", 256)
    monkeypatch.setattr(windows, "WINDOW_OVERLAP", 64)


def recall(truth, boxes):
    return (array_iou(truth[:, None], boxes).max(1) > 0.5).mean()


def white_patches(pixels):
    """A detector that makes no mistakes."""
    x, y, width, height, _ = cv2.connectedComponentsWithStats((pixels[..., 0] > 190).astype(np.uint8))[2][1:].T
    boxes = np.c_[x, y, x + width, y + height].astype(np.float32)
    return Detections(boxes, np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), np.int64))


def detected(path, settings=TILED, detect=white_patches):
    with opened_raster(path) as raster:
        return sorted(windows.detect_in_raster(raster, detect, settings).boxes.tolist())


@pytest.mark.parametrize(
    ("place", "top_left", "bottom_right", "metres"),
    [
        # The places are those of `gdaltransform -t_srs EPSG:4326`, and the last lengths those of PROJ's `geod`.
        (UTM, (-81.9898890546832, 29.6926238832068), (-81.9898640470927, 29.6926033141003), (2.4, 2.3)),
        (ROTATED, (-81.9898906640224, 29.6927458802597), (-81.9898565228993, 29.6927425256526), (2.4, 2.3)),
        (GEOGRAPHIC, (10.000406, 59.999933), (10.000454, 59.99991), (2.6784, 2.56248)),
    ],
)
def test_boxes_land_where_gdal_puts_them(place, top_left, bottom_right, metres):
    footprints = Georeference(**place).footprints(TREE)
    np.testing.assert_allclose(footprints.corners[0, [0, 2]], [top_left, bottom_right], rtol=0, atol=1e-9)
    np.testing.assert_allclose(footprints.sizes[0], metres, atol=1e-3)


def test_sizes_are_on_the_ground_and_not_in_the_maps_units():
    at_60_north = Georeference("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_738))
    np.testing.assert_allclose(at_60_north.footprints(TREE).sizes[0], (12, 11.5), rtol=0.004)
    in_feet = Georeference("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5))
    np.testing.assert_allclose(in_feet.footprints(TREE).sizes[0], (24 * 0.3048, 23 * 0.3048), rtol=1e-4)


@pytest.mark.parametrize("transform", [Affine(1e-6, 0, 179.99979, 0, -1e-6, 0), Affine(1e-6, 0, 200, 0, 1e-6, 0)])
def test_rings_are_small_and_anticlockwise_across_the_date_line_and_when_south_is_up(transform):
    footprints = Georeference("EPSG:4326", transform).footprints(TREE)
    x, y = (footprints.corners[0] - footprints.centres).T * 1e6
    assert (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2 == pytest.approx(24 * 23, rel=1e-4)
    assert abs(footprints.centres[0, 0]) <= 180


def test_each_object_is_found_once_wherever_the_seams_fall(small_windows):
    # Small boxes meet the seams in every way, and the last is several windows long.
    boxes = [[x, y, x + 9, y + 7] for x in range(0, 880, 13) for y in range(0, 600, 11)] + [[100, 620, 800, 690]]
    pixels = np.zeros((700, 900), np.uint8)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = 255
    with opened_raster(write_raster("a.tif", pixels)) as raster:
        assert len(windows.plan_windows(raster, TILED)) == 20
    assert detected(raster.path) == sorted(boxes)


def test_nodata_is_not_run_and_holds_no_objects(small_windows):
    pixels, shapes = np.full((700, 900), 255, np.uint8), []
    pixels[20:150, 30:160] = 100
    # A van whose roof is as white as nodata, and a hole.
    pixels[50:60, 50:60], pixels[52:58, 52:58], pixels[90:99, 90:99] = 200, 255, 255

    def detect(window):
        shapes.append(window.shape)
        return white_patches(window)

    settings = Settings(128, 8, raster_tiling=Tiling(size=128))
    assert detected(write_raster("a.tif", pixels, nodata=255), settings, detect) == [[50, 50, 60, 60]]
    assert shapes == [(130, 130, 3)]


@pytest.mark.parametrize("place", [UTM, GEOGRAPHIC | {"transform": Affine(0.2 / 55_800, 0, 10, 0, -0.1 / 111_412, 60)}])
def test_the_model_sees_the_ground_resolution_that_is_stated(place, small_windows):
    pixels, sides = np.zeros((300, 400), np.uint8), []
    pixels[100:120, 210:240] = 255

    def detect(window):
        found = white_patches(window)
        sides.extend((found.boxes[:, 2:] - found.boxes[:, :2]).tolist())
        return found

    settings = Settings(128, 8, raster_tiling=Tiling(size=256), ground_resolution=0.05)
    boxes = detected(write_raster("a.tif", pixels, place), settings, detect)
    np.testing.assert_allclose(boxes, [[210, 100, 240, 120]], atol=0.6)
    np.testing.assert_allclose(np.max(sides, 0), (60 if place is UTM else 120, 40), atol=2)


@pytest.mark.parametrize(("kind", "gain", "offset"), [("uint16", 16, 0), ("uint16", 257, 0), ("float32", 0.1, -5)])
def test_deep_pixels_are_read_as_any_image_is_with_one_stretch_for_all_windows(mosaic, kind, gain, offset):
    path = write_raster("a.tif", (mosaic[0].astype(float) * gain + offset).astype(kind), photometric="rgb")
    with opened_raster(path) as raster:
        corner = raster.read((10, 20, 40, 60), (30, 40)).pixels
    np.testing.assert_allclose(corner, read_image(path)[20:60, 10:40], atol=1)


def test_holes_in_a_float_raster_are_nodata():
    pixels = np.array([[np.nan, 20, 30, -9999]], np.float32)
    patch = read_whole(write_raster("a.tif", pixels, nodata=-9999))
    assert (patch.has_data.tolist(), patch.pixels[0, :, 0].tolist()) == ([[False, True, True, False]], [0, 0, 255, 0])
    assert not read_whole(write_raster("flat.tif", np.ones((4, 4), np.float32))).pixels.any()


def test_bands_are_taken_by_their_colour_and_a_palette_is_applied(mosaic):
    pixels = mosaic[0]
    with rasterio.open(write_raster("bgr.tif", pixels[..., [2, 1, 0, 0, 0]]), "r+") as raster:
        raster.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red, *[ColorInterp.undefined] * 2]
    assert (read_whole(Path("bgr.tif")).pixels == pixels).all()
    with rasterio.open(
        write_raster("palette.tif", np.array([[0, 1]], np.uint8), photometric="palette"), "r+"
    ) as raster:
        raster.write_colormap(1, {0: (9, 8, 7, 255), 1: (200, 0, 50, 255)})
    assert read_whole(Path("palette.tif")).pixels.tolist() == [[[9, 8, 7], [200, 0, 50]]]


def test_predict_makes_a_map_a_table_and_a_georeferenced_copy(cli, mosaic, small_windows, monkeypatch):
    monkeypatch.setattr("lightning_det.inference.writers.ROWS_AT_ONCE", 50)
    pixels, truth = mosaic
    alpha = np.pad(np.full((384, 500), 255, np.uint8), ((0, 0), (0, 12)))
    write_raster("ortho.tif", np.dstack([pixels, alpha]), GEOGRAPHIC, alpha="yes")
    cli(*PREDICT, "source=ortho.tif", "formats=[geojson,csv,coco]", "tiling.size=256")
    (entry,) = read_json("out/detections.json")
    boxes = np.array([item["box"] for item in entry["detections"]])
    assert (entry["width"], entry["height"]) == (512, 384)
    assert recall(truth, boxes) > 0.95
    assert len(read_json("out/coco_results.json")) == len(boxes)
    np.testing.assert_allclose(Predictor.load(TRAINED, tiling={"size": 256})("ortho.tif").boxes, boxes, atol=1e-3)

    features, rows = read_json("out/detections.geojson")["features"], rows_of("out/detections.csv")
    for item, feature, row in zip(entry["detections"], features, rows, strict=True):
        west, north, east, south = np.array(item["box"]) * (2e-6, -1e-6, 2e-6, -1e-6) + (10, 60, 10, 60)
        ring = [[west, north], [west, south], [east, south], [east, north], [west, north]]
        np.testing.assert_allclose(feature["geometry"]["coordinates"], [ring], rtol=0, atol=1e-8)
        assert (feature["properties"]["name"], feature["properties"]["score"]) == (item["name"], item["score"])
        centre = float(row["longitude"]), float(row["latitude"])
        assert centre == pytest.approx(((west + east) / 2, (north + south) / 2), abs=1e-8)
        size = float(row["width_m"]), float(row["height_m"])
        assert size == pytest.approx(((east - west) * 55_800, (north - south) * 111_412), abs=0.002)
    (count,) = rows_of("out/counts.csv")
    assert (int(count["total"]), float(count["longitude"]), float(count["latitude"])) == (
        len(boxes),
        10.000512,
        59.999808,
    )

    with rasterio.open("out/annotated/ortho.tif") as copy:
        assert (copy.crs, copy.transform) == (CRS.from_epsg(4326), GEOGRAPHIC["transform"])
        assert (copy.dataset_mask() > 0).sum() == 500 * 384
        changed = (np.moveaxis(copy.read([1, 2, 3]), 0, 2) != pixels).any(2)
    x1, y1, x2, y2 = boxes[(boxes > 5).all(1)][0].round().astype(int)
    assert changed[y1 - 1, x1:x2].all() and changed[y1:y2, x2].all() and changed.mean() < 0.05


def test_tiling_can_be_switched_off_and_a_resolution_restores_a_coarse_raster(mosaic):
    pixels, truth = mosaic
    write_raster("ortho.tif", pixels)
    whole = Predictor.load(TRAINED, tiling=False)
    np.testing.assert_array_equal(whole("ortho.tif").boxes, whole(pixels).boxes)
    write_raster("fine.tif", cv2.resize(pixels, None, fx=4, fy=4))
    as_it_is, stated = (Predictor.load(TRAINED, ground_resolution=metres)(["fine.tif"])[0] for metres in (None, 0.4))
    assert recall(4 * truth, stated.boxes) > max(0.7, recall(4 * truth, as_it_is.boxes))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ({}, "has no georeferencing"),
        ({"crs": "EPSG:32617"}, "has no georeferencing"),
        ({"transform": UTM["transform"]}, "where on the Earth"),
        (UTM | {"crs": 'LOCAL_CS["site",UNIT["metre",1]]'}, "where on the Earth"),
        (UTM | {"crs": "EPSG:4326"}, "can't hold"),
        (UTM | {"transform": Affine(1, 0, 1e12, 0, -1, 1e12)}, "can't hold"),
        ({"crs": "EPSG:4326", "gcps": [GroundControlPoint(row, 0, 10, 60) for row in range(3)]}, "control points"),
    ],
)
def test_a_raster_with_no_place_on_the_earth_is_counted_but_not_mapped(cli, mosaic, place, cause):
    write_raster("a.tif", mosaic[0][:128, :128], place)
    for wish in ("formats=[geojson]", "ground_resolution=0.1"):
        message = cli.refused(*PREDICT, "source=a.tif", wish)
        assert "a.tif" in message and cause in message
        assert not Path("out/detections.json").exists()
    cli(*PREDICT, "source=a.tif", "formats=[csv]")
    assert int(rows_of("out/counts.csv")[0]["total"]) == len(rows_of("out/detections.csv")) > 0


def test_a_folder_of_photos_rasters_and_damaged_files(cli, mosaic):
    scene = mosaic[0][:128, :128]
    write_image(Path("in/a.jpg"), scene)
    write_raster("in/b.jp2", scene, driver="JP2OpenJPEG", quality=100, reversible=True)
    Image.fromarray(scene).save("in/c.jp2")
    whole = write_raster("in/d.tif", mosaic[0], compress="deflate").read_bytes()
    Path("in/d.tif").write_bytes(whole[: len(whole) // 2])
    Path("in/e.tif").write_bytes(whole[:6])
    Image.fromarray(scene).save("in/f.tif")
    Path("in/f.tfw").write_text("0.1\n0\n0\n-0.1\n404211.95\n3285142.85\n")
    Path("in/f.tif.aux.xml").write_text("<PAMDataset><SRS>EPSG:32617</SRS></PAMDataset>")
    printed = cli(*PREDICT, "source=in", "formats=[geojson,csv]")
    assert "Files that are not on the map: 3" in printed
    assert [row["image"] for row in rows_of("out/counts.csv")] == ["a.jpg", "b.jp2", "c.jp2", "f.tif"]
    assert {item["properties"]["image"] for item in read_json("out/detections.geojson")["features"]} == {
        "b.jp2",
        "f.tif",
    }
    assert {row["image"] for row in rows_of("out/detections.csv") if not row["latitude"]} == {"a.jpg", "c.jp2"}
    assert all(name in Path("out/skipped.txt").read_text() for name in ("d.tif", "e.tif"))
    for copy in ("b.jp2.tif", "f.tif"):
        with rasterio.open(f"out/annotated/{copy}") as raster:
            assert raster.transform.almost_equals(UTM["transform"])


def test_a_ground_resolution_that_can_not_be_meant_is_refused(cli, mosaic):
    write_raster("a.tif", mosaic[0])
    assert "metres" in cli.refused(*PREDICT, "source=a.tif", "ground_resolution=50")
    assert "tiling=off" in cli.refused(*PREDICT, "source=a.tif", "ground_resolution=0.1", "tiling=off")
    assert "ground_resolution" in cli.refused(*PREDICT, "source=a.tif", "ground_resolution=0")
    with pytest.raises(UserError, match="georeferenced"):
        Predictor.load(TRAINED, ground_resolution=0.1)(mosaic[0])


def test_without_the_extra_a_geotiff_is_an_image(cli, mosaic, monkeypatch):
    write_raster("a.tif", mosaic[0][:128, :128])
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert ".[maps]" in cli.refused(*PREDICT, "source=a.tif", "formats=[geojson]")
    assert ".[maps]" in cli(*PREDICT, "source=a.tif")
    assert read_json("out/detections.json")[0]["detections"]


def test_a_large_raster_is_pre_labelled_in_chips(cli, mosaic, monkeypatch):
    monkeypatch.setattr("lightning_det.inference.prelabels.CHIP_SIZE", 200)
    pixels = mosaic[0].copy()
    pixels[200:, 400:] = 0
    write_raster("ortho.tif", pixels, nodata=0)
    cli(*PREDICT, "source=ortho.tif", "formats=[dataset]", "annotate=false")
    dataset = load("auto", "out/dataset", "train", "val")
    chips, parts = [*dataset.splits["train"], *dataset.splits["val"]], []
    assert len(chips) == 5
    for chip in chips:
        x, y = map(int, chip.path.stem.split("_"))
        assert (read_image(chip.path) == pixels[y : y + 200, x : x + 200]).all()
        parts.append(chip.boxes + np.array([x, y, x, y]))
    boxes = np.array([item["box"] for item in read_json("out/detections.json")[0]["detections"]])
    overlaps = array_iou(boxes[:, None], np.concatenate(parts))
    assert overlaps.max(0).min() > 0.24 and np.median(overlaps.max(1)) > 0.99 and overlaps.max(1).min() > 0.24


def test_a_signal_stops_a_raster_between_windows(cli, mosaic, small_windows, monkeypatch):
    write_image(Path("in/a.png"), mosaic[0])
    write_raster("in/b.tif", mosaic[0])
    read, calls = Raster.read, []

    def read_and_signal(*arguments):
        calls.append(signal.raise_signal(signal.SIGINT))
        return read(*arguments)

    monkeypatch.setattr(Raster, "read", read_and_signal)
    assert "first 1 images" in cli.refused(*PREDICT, "source=in", "tiling.size=256")
    assert (len(calls), [row["image"] for row in rows_of("out/counts.csv")]) == (1, ["a.png"])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs a limit on the size of files")
@pytest.mark.parametrize("room", [40_000, 300_000])
def test_a_full_disk_keeps_the_count_and_leaves_no_broken_copy(mosaic, room):
    write_raster("ortho.tif", mosaic[0])
    words = ["prlimit", f"--fsize={room}", *program(*PREDICT, "source=ortho.tif")]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 1 and "Writing failed" in result.stderr
    assert len(read_json("out/detections.json")[0]["detections"]) == int(rows_of("out/counts.csv")[0]["total"]) > 0
    assert not Path("out/annotated/ortho.tif").exists()
