import subprocess
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from lightning_det.data.frames import Frames
from lightning_det.data.images import as_rgb, read_header, read_image, write_image
from lightning_det.errors import UserError
from tests.support import add_visdrone_image, load

PICTURE = np.zeros((32, 48, 3), np.uint8)
PICTURE[:16, :16], PICTURE[16:, 32:] = (200, 40, 10), (10, 40, 200)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_size_and_pixels_are_upright(suffix, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PICTURE).save(path := tmp_path / f"é 图.{suffix}", exif=exif, quality=98)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    assert read_header(path)[:2] == expected.shape[1::-1] == ((32, 48) if orientation > 4 else (48, 32))
    for image in (read_image(path), as_rgb(Image.open(path))):
        assert np.abs(image.astype(int) - expected).mean() < 2
    if suffix == "jpg":
        assert np.abs(read_image(path, (16, 16)).astype(int) - expected[::2, ::2]).mean() < 6


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("RGBA", "png"), ("P", "png"), ("CMYK", "jpg"), ("CMYK", "tif"), ("I;16", "png"), ("I;16", "tif")],
)
def test_colours_are_right_in_every_mode(mode, suffix, tmp_path):
    grey = np.asarray(Image.fromarray(PICTURE).convert("L"))
    image = (
        Image.fromarray(grey.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(PICTURE).quantize().convert(mode)
    )
    image.save(path := tmp_path / f"a.{suffix}", **({"quality": 98} if suffix == "jpg" else {}))
    for pixels in (read_image(path), as_rgb(Image.open(path))):
        assert pixels.shape == PICTURE.shape and pixels.dtype == np.uint8
        assert np.abs(pixels.astype(int) - (grey[..., None] if mode in ("L", "I;16") else PICTURE)).mean() < 2


def test_upper_case_suffixes_count_and_apple_companions_do_not(tmp_path):
    file = add_visdrone_image(tmp_path, "val", "a.JPG", PICTURE, "1,1,5,5,1,1,0,0")
    for companion in (file.with_name("._a.txt"), file.parents[1] / "images/._a.JPG"):
        companion.write_bytes(b"\0\5\x16\7")
    split = load("visdrone", tmp_path, "val").splits["val"]
    assert [image.name for image in split] == ["a.JPG"] and not split.findings


@pytest.mark.parametrize("name", ["bad.jpg", "bad.png", "bad.tif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_a_broken_image_is_named_before_training(name, kept, tmp_path, cli):
    noise = np.random.default_rng(0).integers(0, 255, (128, 128, 3), np.uint8)
    for split, file in (("train", name), ("val", "good.jpg")):
        add_visdrone_image(tmp_path, split, file, noise, "1,1,5,5,1,1,0,0")
    path = next(tmp_path.rglob(name))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert name in cli.refused("train", f"data.root={tmp_path}", "output_dir=out")
    assert not (tmp_path / "out").exists()


def test_a_hundred_megapixels_pass_and_past_the_limit_is_refused(tmp_path):
    Image.new("1", (10_000, 10_000)).save(tmp_path / "large.png")
    Image.new("1", (16_000, 16_000)).save(tmp_path / "huge.png")
    assert read_header(tmp_path / "large.png")[:2] == (10_000, 10_000)
    with pytest.raises(UserError, match="limit of 250 megapixels"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize(
    "array", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), 3]
)
def test_arrays_that_are_not_images_are_refused(array):
    with pytest.raises(UserError, match="An image"):
        as_rgb(array)


def test_pillows_pixel_limit_is_the_host_programs(tmp_path, monkeypatch):
    limit = "from PIL import Image; print(Image.MAX_IMAGE_PIXELS)"
    code = f"{limit}; import lightning_det.data.loading; {limit}"
    before, after = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split()
    assert before == after
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for suffix in ("png", "jpg", "tif"):
        write_image(path := tmp_path / f"a.{suffix}", PICTURE)
        assert read_image(path).shape == PICTURE.shape and Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("suffix", ["jfif", "mpo", "jpe", "avif", "jp2"])
def test_rarer_suffixes_are_written_and_read(suffix, tmp_path):
    add_visdrone_image(tmp_path, "val", f"a.{suffix}", PICTURE, "1,1,5,5,1,1,0,0")
    image = load("visdrone", tmp_path, "val").splits["val"][0]
    assert np.abs(read_image(image.path).astype(int) - PICTURE).mean() < 4


def thermal_frame():
    """Ground from 7430 to 7500 counts, and one warm object."""
    counts = np.random.default_rng(0).integers(7430, 7501, (200, 300)).astype(np.uint16)
    counts[20:24, 30:34] = 7630
    return counts


def stretched(counts):
    return np.round((counts - 7430.0) * 255 / 200)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_the_used_range_of_16_bits_is_stretched(suffix, tmp_path):
    counts = thermal_frame()
    Image.fromarray(counts).save(path := tmp_path / f"a.{suffix}")
    for source in (path, Image.open(path), counts):
        np.testing.assert_allclose(as_rgb(source), np.dstack([stretched(counts)] * 3), atol=1)
        assert (as_rgb(source, "top_byte") == 29).all()


@pytest.mark.parametrize(
    ("dtype", "border"), [("uint16", 0), ("uint16", 65535), ("int16", -9999), ("float32", np.nan), ("float32", -3e38)]
)
def test_a_mosaics_border_does_not_flatten_the_picture(dtype, border, tmp_path):
    counts = thermal_frame().astype(dtype)
    counts[:, 200:] = border
    tifffile.imwrite(tmp_path / "a.tif", counts)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[:, :200, 0], stretched(counts[:, :200]), atol=1)


def test_tagged_no_data_is_black_and_a_fire_leaves_the_ground_visible(tmp_path):
    counts = thermal_frame()
    counts[:, 200:], counts[50:60, 50:60] = 7700, np.arange(100).reshape(10, 10) * 300 + 20_000
    tifffile.imwrite(tmp_path / "a.tif", counts, extratags=[(42113, "s", 0, "7700", True)])
    pixels = read_image(tmp_path / "a.tif")
    assert not pixels[:, 200:].any() and (pixels[50:60, 50:60] == 255).all() and np.ptp(pixels[100:, :200]) > 70


@pytest.mark.parametrize("value", [np.nan, 5.0])
def test_a_float_picture_of_one_value_is_black(value):
    assert not as_rgb(Image.fromarray(np.full((8, 8), value, np.float32))).any()


def test_twelve_bits_give_back_the_picture_and_a_full_range_is_left_alone():
    photo = np.random.default_rng(0).integers(0, 256, (64, 64, 3)).astype(np.uint16)
    assert (as_rgb(photo * 16) == photo).all()
    assert (as_rgb(photo // 2 * 256 + 77) == photo // 2).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_older_rule_gives_opencvs_pixels_also_in_training(suffix, channels, tmp_path):
    file = add_visdrone_image(tmp_path, "val", f"a.{suffix}", PICTURE, "1,1,5,5,1,1,0,0")
    path = str(file.parents[1] / f"images/a.{suffix}")
    cv2.imwrite(path, np.random.default_rng(0).integers(0, 4096, (32, 48, channels), np.uint16))
    frames = Frames(load("visdrone", tmp_path, "val").splits["val"], np.ones(1), "top_byte")
    assert (frames.pixels(0) == cv2.imread(path)[..., ::-1]).all()


FOUR_BANDS = np.dstack([PICTURE, np.full(PICTURE.shape[:2], 60, np.uint8)])


@pytest.mark.parametrize(
    ("bands", "options"),
    [
        (FOUR_BANDS, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (FOUR_BANDS, {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzw"}),
        (FOUR_BANDS.astype(np.uint16) * 257, {"photometric": "rgb", "byteorder": ">", "bigtiff": True}),
        (np.moveaxis(np.dstack([FOUR_BANDS] * 2), 2, 0), {"photometric": "minisblack", "planarconfig": "separate"}),
        (PICTURE, {"compression": "jpeg", "compressionargs": {"level": 98}, "tile": (16, 16)}),
        (PICTURE, {"compression": "zstd"}),
    ],
)
def test_a_geotiffs_first_three_bands_are_read_without_a_word(bands, options, tmp_path, capfd, caplog):
    geo_keys = (34735, "H", 8, (1, 1, 0, 1, 1024, 0, 1, 1), True)
    tifffile.imwrite(path := tmp_path / "a.tif", bands, extratags=[geo_keys], **options)
    assert read_header(path)[:2] == (48, 32)
    assert np.abs(read_image(path).astype(int) - PICTURE).max() <= (2 if "tile" in options else 0)
    assert not capfd.readouterr().err and not caplog.text


def test_a_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 255 - PICTURE[..., 0], photometric="miniswhite")
    assert (read_image(tmp_path / "a.tif") == PICTURE[..., :1]).all()


def test_a_jpegs_thumbnail_and_padding_do_not_give_its_size(tmp_path):
    whole, thumbnail = (cv2.imencode(".jpg", pixels)[1].tobytes() for pixels in (PICTURE, PICTURE[:8, :8]))
    segment = b"\xff\xff\xe1" + (len(thumbnail) + 8).to_bytes(2) + b"Exif\0\0" + thumbnail
    (path := tmp_path / "a.jpg").write_bytes(whole[:2] + segment + whole[2:])
    assert read_header(path)[:2] == read_image(path).shape[1::-1] == (48, 32)
    sides = bytes([8, 0, 32, 0, 48])
    for content in (whole[:20], whole.replace(sides, bytes([8, 0, 0, 0, 48])), b"<html>Not found</html>"):
        path.write_bytes(content)
        with pytest.raises(UserError, match="not a readable image"):
            read_header(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_exif_data_leaves_size_and_pixels_in_agreement(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "a camera's maker"
    Image.fromarray(PICTURE).save(path := tmp_path / "a.jpg", exif=exif)
    content = path.read_bytes()
    start = content.index(b"Exif") + 6
    for place, value in np.ndindex(40, 2):
        path.write_bytes(content[: start + place] + bytes([255 * value]) + content[start + place + 1 :])
        assert read_header(path)[:2] == read_image(path).shape[1::-1]
