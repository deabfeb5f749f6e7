"""The package inside someone else's program, and a predictor's threads."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_det import Predictor
from lightning_det.data.demo import draw_scene
from lightning_det.inference import predictor as predictor_module
from lightning_det.machine import CPU, TURING_GPU, choices_of
from tests.support import TRAINED

SCENE = draw_scene(np.random.default_rng(100))[0]
HOST = """
import gc, logging, signal, sys, threading, warnings
import cv2, numpy, PIL.Image, torch
import scipy.sparse  # which adds a warning filter when anyone imports it
import lightning_det, lightning_det.host

def state():
    loggers = [logging.getLogger(name) for name in (None, "lightning_det", "torch", "matplotlib", "PIL")]
    return {
        "logging": [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
        # A library that is imported may filter a class of warnings of its own.
        "warnings": ([item for item in warnings.filters if item[2].__module__ == "builtins"], warnings.showwarning),
        "threads": (torch.get_num_threads(), cv2.getNumThreads(), threading.active_count()),
        "allocator": lightning_det.host.keep_freed_memory.cache_info().currsize,
        "collector": (gc.isenabled(), gc.get_freeze_count()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "others": (PIL.Image.MAX_IMAGE_PIXELS, torch.get_rng_state().tolist(), list(sys.path)),
    }

torch.set_num_threads(3)
before = state()
lightning_det.Predictor.load(sys.argv[1])([numpy.zeros((64, 64, 3), numpy.uint8)] * 9)
lightning_det.evaluate(f"checkpoint={sys.argv[1]}", "data=demo", "data.val_images=4")
after = state()
print("changed:", {key: (before[key], after[key]) for key in before if before[key] != after[key]})
"""


def test_the_host_program_is_left_as_it_was():
    result = subprocess.run([sys.executable, "-c", HOST, TRAINED], capture_output=True, text=True)
    assert result.stdout.splitlines()[-1:] == ["changed: {}"], result.stdout + result.stderr


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(predictor_module, "usable_cores", lambda: 8)


def threads_of_a_new_thread():
    counts = []
    thread = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    return counts[0]


def test_workers_share_the_hosts_threads_without_changing_them(eight_cores):
    own, predictor, seen = torch.get_num_threads(), Predictor.load(TRAINED, "cpu"), []
    predictor.runtime.network.register_forward_pre_hook(lambda *_: seen.append(torch.get_num_threads()))
    torch.set_num_threads(2)
    try:
        during = {torch.get_num_threads() for _ in predictor.stream([SCENE] * 12, predictor.read)}
        assert (during, seen[0], set(seen[1:]), threads_of_a_new_thread()) == ({2}, 2, {1}, 2)
    finally:
        torch.set_num_threads(own)


@pytest.mark.parametrize(("machine", "is_one_at_a_time"), [(TURING_GPU, True), (CPU, False)], ids=["gpu", "cpu"])
def test_a_gpu_is_sent_one_batch_at_a_time(machine, is_one_at_a_time, eight_cores):
    inside, most = set(), []

    def enter(*_):
        inside.add(threading.get_ident())
        most.append(len(inside))
        time.sleep(0.02)  # lets the other threads arrive

    with choices_of(machine):
        predictor = Predictor.load(TRAINED, "cpu", "fp32")
        predictor.runtime.network.register_forward_pre_hook(enter)
        predictor.runtime.network.register_forward_hook(lambda *_: inside.remove(threading.get_ident()))
        assert len(predictor([SCENE] * 24)) == 24
    assert (max(most) == 1) == is_one_at_a_time


@pytest.mark.parametrize(
    "options", [{}, {"flip": True}, {"confidence": 1}, {"confidence": 0.001, "multi_label": True, "max_candidates": 50}]
)
def test_a_gpu_leaves_out_only_rows_that_do_not_matter(options):
    expected = Predictor.load(TRAINED, "cpu", "fp32", **options)(SCENE)
    with choices_of(TURING_GPU):
        predictor = Predictor.load(TRAINED, "cpu", "fp32", **options)
        found = predictor(SCENE)
        assert predictor.runtime(SCENE[None].copy(), 0, 0.25)[1].shape[1] < 300
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)


HEAP = """
import re, psutil
from lightning_det.host import keep_freed_memory

keep_freed_memory()
print(psutil.Process().memory_info().rss // 10**6)
import numpy

address = numpy.ones(10**6, numpy.uint8).ctypes.data
for start, end, flags in re.findall(r"^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", open("/proc/self/smaps").read(), re.M | re.S):
    if int(start, 16) <= address < int(end, 16):
        print(flags)
"""


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs Linux's huge pages")
def test_the_commands_allocator_asks_for_huge_pages_and_takes_no_memory_for_it():
    megabytes, *flags = subprocess.check_output([sys.executable, "-c", HEAP], text=True).split()
    assert int(megabytes) < 100 and "hg" in flags
