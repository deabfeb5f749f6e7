import numpy as np
import pytest
from PIL import Image, ImageOps

from lightning_det.data.images import as_rgb, read_header, read_image
from lightning_det.errors import UserError
from tests.support import add_visdrone_image, load

PICTURE = np.zeros((32, 48, 3), np.uint8)
PICTURE[:16, :16], PICTURE[16:, 32:] = (200, 40, 10), (10, 40, 200)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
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


@pytest.mark.parametrize("name", ["bad.jpg", "bad.png"])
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
