"""The file of scaled frames: shared, never stale, and within its budget."""

import itertools
import mmap
import os
import pickle
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from lightning_det.cli.main import main
from lightning_det.data import frames
from lightning_det.data.frames import Frames
from lightning_det.data.images import write_image
from lightning_det.data.sampler import EpochSampler
from lightning_det.data.samples import CropSamples, FrameSamples
from lightning_det.training.callbacks import waiting
from tests.support import TINY, load, settings_of

pytestmark = pytest.mark.usefixtures("own_cache")


def frames_of(root, size=64, budget=1e9):
    split = load("visdrone", root, "train").splits["train"]
    made = Frames(split, split.scales(size))
    made.cache_on_disk(budget)
    return made


def files():
    return set(Path("cache/frames").absolute().glob("*.rgb*"))


def test_a_later_run_and_a_spawned_worker_map_the_same_pixels_and_decode_nothing(scenes, monkeypatch):
    first = frames_of(scenes)
    expected = [first._decode(index) for index in range(12)]
    with monkeypatch.context() as patch:
        patch.setattr(frames, "read_image", None)
        sent = pickle.dumps(frames_of(scenes))
        assert len(sent) < first.bytes_needed / 4 and files() == {first.file}
        np.testing.assert_array_equal([pickle.loads(sent).pixels(index) for index in range(12)], expected)
    if sys.platform != "win32":
        assert first.file.stat().st_mode & 0o077 == 0
        first.file.unlink()
        np.testing.assert_array_equal(pickle.loads(sent).pixels(3), expected[3])


def test_an_image_that_changes_is_read_again_even_if_its_time_is_kept(scenes):
    root = shutil.copytree(scenes, "own")
    image = frames_of(root).split[0].path
    before = image.stat()
    write_image(image, np.full((128, 128, 3), 7, np.uint8))
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (frames_of(root).pixels(0) == 7).all()


def test_a_file_that_was_cut_short_is_written_again(scenes):
    file = frames_of(scenes).file
    file.write_bytes(b"short")
    again = frames_of(scenes)
    np.testing.assert_array_equal(again.pixels(11), again._decode(11))


def test_the_files_used_longest_ago_make_room(scenes):
    old, newer = (frames_of(scenes, size).file for size in (64, 65))
    os.utime(old, (1, 1))
    os.utime(newer, (2, 2))
    old.with_name("killed.rgb.part").write_bytes(b"x")
    frames_of(scenes, 64)
    budget = 2.5 * old.stat().st_size
    newest = frames_of(scenes, 66, budget).file
    assert files() == {old, newest}
    assert frames_of(scenes, 128, budget).file is None and files() == {old, newest}


def test_a_file_that_windows_has_mapped_stays(scenes, monkeypatch):
    old = frames_of(scenes).file

    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(Path, "unlink", refuse)
    assert frames_of(scenes, 65, 1.5 * old.stat().st_size).file is None


def test_half_of_the_disk_stays_free(scenes, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1.9 * 12 * 64 * 64 * 3))
    assert frames_of(scenes).file is None


def test_the_samples_are_the_same_however_they_are_cached(train, scenes, monkeypatch):
    def batches(*words):
        return torch.cat([step["batch"][0] for step in train("trainer.max_epochs=1", *words)])

    expected = batches("data.cache=false")
    assert torch.equal(batches("data.cache_gb=0"), expected) and "of memory" in train.printed and not files()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", Mock(side_effect=OSError(122, "Disk quota exceeded")))
        assert frames_of(scenes).file is None and not files()
    assert torch.equal(batches("data.workers=1"), expected) and len(files()) == 1


def test_every_image_that_does_not_decode_is_named(cli, scenes):
    root = shutil.copytree(scenes, "own")
    broken = [*sorted(Path("own").glob("*train/images/*"))[3:5], next(Path("own").glob("*val/images/*"))]
    for file in broken:
        file.write_bytes(file.read_bytes()[:900])
    message = cli.refused("train", *TINY, f"data.root={root}")
    assert "these images (3)" in message and all(file.name in message for file in broken) and not files()


@pytest.mark.parametrize(
    ("cache", "remedy"), [("false", "data.cache=auto data.cache_gb=1"), ("auto", "local SSD"), ("true", "data.workers")]
)
def test_a_run_that_waits_for_data_says_so_once(cache, remedy, cli, scenes, monkeypatch):
    """On a clock that moves only while frames are fetched."""
    clock, fetch = SimpleNamespace(now=0), Frames.pixels

    def slow(self, index):
        clock.now += 1
        return fetch(self, index)

    monkeypatch.setattr(Frames, "pixels", slow)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: clock.now))
    words = "train", *TINY, f"data.root={scenes}", f"data.cache={cache}", "trainer.max_epochs=9"
    assert main([*words, "trainer.limit_val_batches=0"]) == 0
    printed = cli.capsys.readouterr().err
    assert printed.count("waits for data 100%") == 1 and remedy in printed


@pytest.mark.skipif(not hasattr(mmap, "MADV_WILLNEED"), reason="needs madvise")
@pytest.mark.parametrize("crops", [False, True])
def test_a_batch_asks_ahead_for_each_byte_that_it_reads_and_not_for_whole_frames(crops, scenes, monkeypatch):
    on_disk, augment = frames_of(scenes, 256), settings_of("augment.mixup=0.5", "augment.degrees=20").augment
    samples = CropSamples(on_disk, 32, augment, False, 1) if crops else FrameSamples(on_disk, 128, augment)
    stored = on_disk.memory
    for seed in range(20):
        requests = list(itertools.islice(EpochSampler(12, seed, lambda: (0, 0, True)), 2))
        on_disk.memory = stored
        expected = [samples[request].image for request in requests]
        # A disk that delivers only what it is asked for.
        on_disk.memory, asked = np.zeros_like(stored), []

        def deliver(_, start, length, asked=asked):
            on_disk.memory[start : start + length] = stored[start : start + length]
            asked.append(length)

        monkeypatch.setattr(on_disk, "mapping", SimpleNamespace(madvise=deliver))
        np.testing.assert_array_equal([sample.image for sample in samples.__getitems__(requests)], expected)
        assert not crops or max(asked) < on_disk.bytes_needed / 12 / 2


def test_a_system_without_madvise_gives_the_same_batch(scenes, monkeypatch):
    samples = FrameSamples(frames_of(scenes), 64, settings_of().augment)
    requests = list(EpochSampler(12, 0, lambda: (0, 0, True)))
    expected = [sample.image for sample in samples.__getitems__(requests)]
    monkeypatch.delattr(mmap, "MADV_WILLNEED", raising=False)
    np.testing.assert_array_equal([sample.image for sample in samples.__getitems__(requests)], expected)
