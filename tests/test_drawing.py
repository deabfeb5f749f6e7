import io
from pathlib import Path

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image

from lightning_det.reports import drawing, fonts
from lightning_det.reports.charts import chart, short
from tests.support import found

NAMES = ["汽车", "行人"]


def write_font(path, characters):
    """Each character is a filled block."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 700), (900, 700), (900, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "block"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "block"))
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "block": (1000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Blocks", "styleName": "Regular", "psName": "Blocks"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


@pytest.fixture
def install(monkeypatch, tmp_path):
    def forget():
        fonts._font_with.cache_clear()
        drawing._text_tile.cache_clear()

    def only(characters):
        write_font(tmp_path / "blocks.ttf", "Aa0123456789. " + characters)
        Path("broken.ttf").write_text("junk")
        monkeypatch.setattr(fonts, "_installed_files", lambda: [tmp_path / "broken.ttf", tmp_path / "blocks.ttf"])
        forget()

    yield only
    forget()


def annotated(names):
    detections = found([100, 100, 200, 200, 0.9, 1])
    detections.class_names = names
    return drawing.draw_detections(np.zeros((300, 300, 3), np.uint8), detections)


def dark_pixels_in_a_chart(name):
    with chart(picture := io.BytesIO(), (2, 1)) as axes:
        axes.set_yticks([0.5], [short(name)])
    return (np.asarray(Image.open(picture).convert("L"))[:, :35] < 50).sum()


def test_without_a_font_a_class_is_drawn_as_its_number(install):
    install("")
    assert np.array_equal(annotated(NAMES), annotated(["class 0", "class 1"]))
    assert short("行人 ä") == "\\u884c\\u4eba ä" and fonts.class_caption(["Lastkraftwägen"], 0) == "Lastkraftwägen"


def test_an_installed_font_is_used_for_the_names_that_need_it(install):
    install("".join(NAMES))
    legend = annotated(NAMES)[4:9, 24:31]
    assert (legend == drawing.class_colour(1)).all()
    # Two filled blocks of 13 x 10 px, where empty squares would be outlines.
    assert dark_pixels_in_a_chart("行人") > 220
