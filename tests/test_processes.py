"""What only whole processes show: several ranks, kills, memory, installs and notebooks."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

from lightning_det.data.demo import demo_root, draw_scene
from lightning_det.data.images import read_image, write_image
from tests.support import (
    FROM_TRAINED,
    REPOSITORY,
    TINY,
    TRAINED,
    assert_same_run,
    load,
    program,
    read_json,
    run_program,
    stored,
    write_as,
)
from tests.test_predict import write_video

pytestmark = pytest.mark.slow
ON_CPU = ["trainer.accelerator=cpu", "precision=fp32"]


def assert_scored_as_on_one_rank(cli, images, *data):
    cli("eval", "checkpoint=run/checkpoints/best.ckpt", *data, "precision=fp32", "plots=false", "output_dir=one")
    ours, expected = read_json("run/metrics.json"), read_json("one/metrics.json")
    assert read_json("run/run.json")["ranks"] == 2 and ours["images"] == expected["images"] == images
    assert ours["coco"]["ap"] == pytest.approx(expected["coco"]["ap"], abs=1e-5) and ours["coco"]["ap50"] > 0.2


@pytest.mark.parametrize("images", [3, 1])
def test_two_ranks_give_the_one_rank_figure(images, cli):
    data = "data=demo", f"data.val_images={images}"
    run_program(
        "train",
        *FROM_TRAINED,
        *ON_CPU,
        *data,
        "data.train_images=256",
        "trainer.limit_train_batches=2",
        "trainer.devices=2",
        "output_dir=run",
    )
    assert_scored_as_on_one_rank(cli, images, *data)


def test_two_torchrun_nodes_one_of_which_detects_nothing(cli, tmp_path):
    root = write_as(
        "yolo", load("yolo", demo_root(), "train", "val", train_images=256, val_images=3), tmp_path / "data"
    )
    second = sorted((root / "val/images").iterdir())[1]
    second.unlink()
    write_image(second, np.full((128, 128, 3), 114, np.uint8))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    words = [
        REPOSITORY / "train.py",
        *FROM_TRAINED,
        *ON_CPU,
        "data=yolo",
        f"data.root={root}",
        "data.image_size=128",
        "trainer.limit_train_batches=2",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    nodes = [
        subprocess.Popen(
            [*launcher, f"--node-rank={node}", *words, "trainer.num_nodes=2", "output_dir=run"], env=environment
        )
        for node in range(2)
    ]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert_scored_as_on_one_rank(cli, 3, "data=yolo", f"data.root={root}")


def test_twenty_kills_lose_no_finished_epoch_and_change_nothing(scenes):
    words = (
        "train",
        *TINY,
        f"data.root={scenes}",
        "trainer.max_epochs=70",
        "schedule.nominal_batch=8",
        "data.val_images=1",
    )
    run_program(*words, "output_dir=straight")
    epoch_seconds = stored("straight")["clock"]["seconds"] / 70
    moments, epochs = random.Random(0), 0
    for _ in range(20):
        command = ("train", "resume=killed/checkpoints/last.ckpt") if epochs else (*words, "output_dir=killed")
        with subprocess.Popen(
            program(*command),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
        ) as process:
            next(line for line in process.stdout if "Writing to" in line)
            time.sleep(moments.uniform(0, 3 * epoch_seconds))
            process.kill()
            announced = [int(line.split()[1][:-1]) for line in process.stdout if line.startswith("Epoch")]
        assert process.returncode == -signal.SIGKILL
        kept = stored("killed")["clock"]["epochs"] if Path("killed/checkpoints/last.ckpt").exists() else 0
        assert kept >= max([epochs, *announced])
        epochs = kept
    assert epochs > 3
    run_program("train", "resume=killed/checkpoints/last.ckpt")
    assert_same_run("straight", "killed")


def peak_gigabytes(*words):
    """Through a small process in between, since a child's peak starts from its parent's size."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    result = subprocess.run(
        [sys.executable, "-c", measure, *program(*words)], stdout=subprocess.PIPE, text=True, check=True
    )
    print(peak := int(result.stdout.split()[-1]) * 1024 / 1e9, "GB")
    return peak


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
class TestMemory:
    def test_a_hundred_megapixel_image(self, shared):
        frame = read_image(shared / "visdrone/VisDrone2019-DET-val/images/0000001_02999_d_0000005.jpg")
        write_image(Path("huge.jpg"), np.tile(frame, (10, 6, 1))[:10_000, :10_000])
        assert (
            peak_gigabytes(
                "predict",
                f"checkpoint={shared}/reference/yolov5n-visdrone.pt",
                "source=huge.jpg",
                "tiling=on",
                "output_dir=out",
            )
            < 3
        )
        assert len(read_json("out/detections.json")[0]["detections"]) > 1500

    def test_three_thousand_frames(self):
        """Held at once, these frames would take 4.7 GB."""
        pixels = draw_scene(np.random.default_rng(0))[0][:90].repeat(6, 0).repeat(6, 1)
        write_video("long.mp4", (np.pad(pixels, ((0, 0), (0, 192), (0, 0))) for _ in range(3000)))
        assert peak_gigabytes("predict", f"checkpoint={TRAINED}", "source=long.mp4", "output_dir=out") < 3
        assert len(read_json("out/detections.json")) == 3000


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_from_another_folder(source, tmp_path):
    shutil.copytree(
        REPOSITORY, "checkout", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    )
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", "dist", "checkout"], check=True, capture_output=True)
        requirement = str(next(Path("dist").glob("*.whl")))
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
            subprocess.run(["git", "-C", "checkout", *command], check=True, capture_output=True)
        requirement = f"git+{(tmp_path / 'checkout').as_uri()}"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", requirement],
        check=True,
        capture_output=True,
    )
    shutil.rmtree("checkout")
    Path("elsewhere").mkdir()

    def run(*words):
        options = {
            "cwd": "elsewhere",
            "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")},
            "capture_output": True,
            "text": True,
        }
        return subprocess.run([sys.executable, *words], check=True, **options).stdout

    command = tmp_path / "site/bin/lightning-det"
    assert run("-c", "from lightning_det.configuration.files import CONF; print(CONF)").startswith(
        str(tmp_path / "site")
    )
    run(command, "train", "+experiment=demo", "trainer.max_steps=3", "data.val_images=4", "output_dir=run")
    assert (read_json("elsewhere/run/run.json")["commit"] is not None) == (source == "git")
    assert "+DyHead" in run(command, "train", "-m", "+sweep=smt_ablation", "dry_run=true")
    assert "report.html" in run(command, "report", "runs=run", "latency=false")


@pytest.mark.parametrize("path", sorted((REPOSITORY / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_a_picture(path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=".", timeout=600)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(kind.startswith("image/") or "image/png;base64" in str(data[kind]) for data in shown for kind in data)
