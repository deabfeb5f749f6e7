from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lightning_det.data.demo import draw_scene
from lightning_det.data.images import write_image
from lightning_det.inference.sources import find_sources, named_sources
from tests.support import TRAINED, read_json

SCENE = draw_scene(np.random.default_rng(100))[0]


def sources_of(*names):
    return named_sources((Path(name), name, None) for name in names)


@given(
    st.sets(
        st.tuples(
            st.sampled_from(["", "a/", "A/", "1/", "../", "/"]),
            st.sampled_from(["1", "001", "١", "a", "A", "a-2", "a.png", "a.mov", "000001"]),  # noqa: RUF001
            st.sampled_from([".png", ".PNG", ".jpg", ".mp4", ".mov"]),
        ).map("".join),
        min_size=12,
    )
)
def test_different_inputs_never_share_a_file_or_an_id(names):
    sources = sources_of(*sorted(names))
    texts = [f"{source.stem}/000001" if source.is_video else source.stem for source in sources]
    for values in (texts, [source.copy for source in sources], [str(source.identifier) for source in sources]):
        assert len({value.lower() for value in values}) == len(names)
        assert all(Path("out", value).resolve().is_relative_to(Path("out").resolve()) for value in values)


def test_plain_names_stay_plain():
    sources = sources_of("000139.jpg", "1.png", "001.png", "a/x.png", "b/x.png", "clip.mp4", "clip/000001.jpg", "f.MOV")
    assert [source.identifier for source in sources] == [139, "1", "001", "a/x", "b/x", "clip.mp4", "clip/000001", "f"]
    assert [source.copy for source in sources[-3:]] == ["clip.mp4", "clip/000001.jpg", "f.MOV.mp4"]
    assert sources_of("classes.jpg")[0].stem == "classes.jpg"


@pytest.mark.parametrize("pattern", ["survey [north]/*.jpg", "*/day [1]*.jpg", "survey [north]/*[ab].jpg"])
def test_brackets_in_a_glob_may_be_part_of_a_name(pattern):
    names = ["day [1] a.jpg", "day [1] b.jpg"]
    for name in names:
        write_image(Path("survey [north]", name), SCENE)
    assert [source.name for source in find_sources(pattern).sources] == names


def test_jpegs_by_other_names_are_read_and_other_media_are_listed(cli):
    Path("in").mkdir()
    for name in ("a.jpg", "b.jfif", "c.mpo"):
        Image.fromarray(SCENE).save(f"in/{name}", "JPEG")
    for name in ("d.HEIC", "e.dng", "f.h264", "g.gif", "notes.txt"):
        Path("in", name).write_text("unread")
    assert "4 unreadable" in cli("predict", f"checkpoint={TRAINED}", "source=in", "output_dir=out")
    assert [item["image"] for item in read_json("out/detections.json")] == ["a.jpg", "b.jfif", "c.mpo"]
    listed = [Path(line.partition(": ")[0]).name for line in Path("out/skipped.txt").read_text().splitlines()]
    assert listed == ["d.HEIC", "e.dng", "f.h264", "g.gif"]
    assert "d.HEIC" in cli.refused("predict", f"checkpoint={TRAINED}", "source=in/*.HEIC")
