import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch
from hypothesis import settings

from lightning_det.cli.main import main
from lightning_det.machine import choices_of
from tests.probe import PROBE, Probe
from tests.support import SHARED, TINY, write_scenes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # A shell's background job ignores SIGINT, and nohup SIGHUP, here and in every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.environ["LIGHTNING_DET_CACHE"] = str(home / "cache")
    os.environ["NETRC"] = str(home / "no-credentials")
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    for name in ("DATA", "CACHE", "CONFIG"):
        os.environ[f"WANDB_{name}_DIR"] = str(home / "wandb")


@pytest.fixture(autouse=True)
def own_folder_and_seed(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pretend():
    """A function that gives the CPU another machine's choices until the test ends."""
    with ExitStack() as stack:
        yield lambda machine: stack.enter_context(choices_of(machine))


class Commands:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *words):
        """What a command prints when it succeeds."""
        code = main([str(word) for word in words])
        printed = self.capsys.readouterr()
        assert code == 0, printed.err
        return printed.out

    def refused(self, *words):
        assert main([str(word) for word in words]) != 0
        message = self.capsys.readouterr().err
        assert "Traceback" not in message
        return message


@pytest.fixture
def cli(capsys):
    return Commands(capsys)


@pytest.fixture
def train(cli, scenes):
    """Trains a tiny model on the scenes, or resumes, and gives what the Probe saw."""
    Probe.act = None

    def run(*overrides, fails=False):
        Probe.seen = []
        words = overrides if overrides[0].startswith("resume") else (*TINY, f"data.root={scenes}", PROBE, *overrides)
        run.printed = (cli.refused if fails else cli)("train", *words)
        return Probe.seen

    return run


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_DET_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cars"


@pytest.fixture
def short(scenes):
    return [f"data.root={scenes}", "trainer.max_epochs=1"]


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A VisDrone-layout dataset of generated scenes: 12 train, 5 val and 3 test images."""
    return write_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "visdrone").is_dir():
        pytest.skip("the real data is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def real_train(shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("visdrone")
    subprocess.run([sys.executable, shared / "visdrone/unpack.py", root, "--images", "24"], check=True)
    return root
