import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from lightning_det.machine import CPU
from lightning_det.sweeping import process
from lightning_det.sweeping.launching import _outer_overrides
from tests.support import TINY, program, read_json, run_program, settings_of, stored
from tests.test_models import SWEEPS
from tests.test_wandb import offline_records

slow = pytest.mark.slow
pytestmark = pytest.mark.usefixtures("own_cache")


def states(printed):
    return re.findall(r"^== .*: (\w+) \(", printed, re.M)


def report_rows(folder):
    return list(csv.DictReader(Path(folder, "report.csv").read_text().splitlines()))


def own_sweep(*rows):
    Path("mine/sweeps").mkdir(parents=True)
    Path("mine/sweeps/own.yaml").write_text(
        "# @package _global_\nsweep:\n  rows:\n" + "".join(f"    - {row}\n" for row in rows)
    )
    return "-m", "+sweep=own", "--config-dir", "mine"


def test_a_dry_run_lists_each_row_and_seed_and_writes_nothing(cli):
    lines = cli("train", "-m", "+sweep=dyhead_count", "seed=0,1", "model.scale=n", "dry_run=true").splitlines()
    assert [re.search(r"blocks=(\d) seed=(\d) model.scale=n", line).groups() for line in lines] == [
        (b, s) for b in "01246" for s in "01"
    ]
    assert not list(Path().iterdir())


def test_rows_are_skipped_reused_or_only_scored_unless_they_changed(cli, short):
    sweep = *own_sweep("{name: plain}", "{name: diou, overrides: [postprocess.nms=diou]}"), *TINY, *short
    assert states(cli("train", *sweep, "output_dir=first")) == ["train", "reuse"]
    plain, diou = (next(Path("first").glob(f"{name}-*")) for name in ("plain", "diou"))
    assert "leaked" not in (plain / "job.log").read_text("utf-8")
    assert stored(diou, "best")["description"]["nms"] == "diou" != stored(plain, "best")["description"]["nms"]
    assert states(cli("train", *sweep, "output_dir=first")) == ["finished", "finished"]
    assert [row["name"] for row in report_rows("first")] == ["plain", "diou"]
    assert states(cli("train", "-m", *TINY, *short, "optimizer.lr=0.01,0.02", "output_dir=second")) == [
        "reuse",
        "train",
    ]
    assert [row["name"] for row in report_rows("second")] == ["optimizer.lr=0.01", "optimizer.lr=0.02"]


@slow
def test_two_failing_jobs_spare_the_third_and_each_has_its_wandb_run(short):
    sweep = own_sweep(
        "{name: hot, overrides: [optimizer.lr=1e30, trainer.gradient_clip_val=0]}",
        "{name: typo, overrides: [data.rot=1]}",
        "{name: fine}",
    )
    result = run_program("train", *sweep, *TINY, *short, "logger=wandb", "output_dir=out", code=1)
    for text in (result.stderr, Path("out/failures.log").read_text()):
        assert "NaN" in text and "data.root" in text and "Traceback" not in text
    assert [row["name"] for row in report_rows("out")] == ["fine"]
    runs = [offline_records(next(Path("out").glob(f"{name}-*"))) for name in ("hot", "fine")]
    assert [(records("run")[0].run_group, records("exit")[0].exit_code) for records in runs] == [("own", 1), ("own", 0)]
    assert runs[0]("run")[0].run_id != runs[1]("run")[0].run_id


@slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_sweep_skips_what_finished_and_resumes_the_rest(number, scenes):
    words = (
        "train",
        "-m",
        *TINY,
        f"data.root={scenes}",
        "trainer.max_epochs=12",
        "seed=0,1",
        "data.workers=1",
        "output_dir=out",
    )
    with subprocess.Popen(program(*words), start_new_session=True, stdout=subprocess.DEVNULL) as sweep:
        while sweep.poll() is None and not list(Path().glob("out/*seed1*/checkpoints/last.ckpt")):
            time.sleep(0.02)
        os.killpg(sweep.pid, number)
    assert sweep.returncode == (-9 if number == signal.SIGKILL else 143)
    assert states(run_program(*words).stdout) == ["finished", "resume"] and report_rows("out")[0]["seeds"] == "2"


@slow
def test_a_multirun_on_two_devices_runs_each_job_once(short):
    printed = run_program(
        "train", "-m", *TINY, *short, "seed=0,1", "trainer.devices=2", "trainer.accelerator=cpu", "output_dir=out"
    ).stdout
    assert states(printed) == ["train", "train"] and printed.count("Epoch 1: ") == 2
    assert [read_json(file)["ranks"] for file in Path("out").glob("*/run.json")] == [2, 2]


@slow
def test_submitit_local(short):
    run_program("train", "-m", *TINY, *short, "seed=0,1", "hydra/launcher=submitit_local", "output_dir=out")
    assert report_rows("out")[0]["seeds"] == "2" and list(Path("out").rglob(".submitit"))


@slow
def test_optuna_search(short):
    search = "+sweep=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.storage=sqlite:///study.db"
    run_program("train", "-m", *search, *TINY, *short, "output_dir=out")
    assert Path("study.db").stat().st_size
    assert (
        len({read_json(file)["config"]["optimizer"]["lr"] for file in Path("out").glob("*/run.json")})
        == len(report_rows("out"))
        == 2
    )


@slow
@pytest.mark.timeout(1800)
def test_all_seven_sweeps_run_end_to_end(cli, short):
    tiny = "model.width=0.125", "data.image_size=64", "data.train_images=8", "plots=false", "anchors.generations=10"
    papers = {name: sweep for name, sweep in SWEEPS.items() if "paper" in sweep}
    seen = []
    for name, sweep in papers.items():
        seen += states(cli("train", "-m", f"+sweep={name}", *tiny, *short))
        rows = report_rows(f"runs/{name}")
        assert [row["name"].lstrip("'") for row in rows] == [row["name"] for row in sweep["rows"]]
        assert ("test_yolov5_ap50" in rows[0]) == name.startswith("dms")
    assert len(papers) == 7 and seen.count("reuse") >= 14


@slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_submitits_warning_saves_the_job_and_reaches_its_own_handler(cli, scenes, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    saved_before_requeue = []

    def warn():
        while not list(Path().glob("out/*/logs/*/metrics.csv")):
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGUSR2)

    earlier = signal.signal(signal.SIGUSR2, lambda *_: saved_before_requeue.extend(Path("out").rglob("last.ckpt")))
    threading.Thread(target=warn, daemon=True).start()
    try:
        words = *TINY, f"data.root={scenes}", "data.crop_size=32", "data.crops_per_image=9999", "output_dir=out"
        assert "run it again" in cli.refused("train", "-m", *words)
    finally:
        signal.signal(signal.SIGUSR2, earlier)
    assert len(saved_before_requeue) == 1


def test_slurm_jobs_may_be_requeued_unless_the_user_says_how_often():
    launcher, own = "hydra/launcher=submitit_slurm", "hydra.launcher.max_num_timeout=2"
    assert "hydra.launcher.max_num_timeout=100" in _outer_overrides([launcher], dry_run=False)[0]
    assert sorted(_outer_overrides([launcher, own], dry_run=False)[0]) == [own, launcher]
    assert _outer_overrides([launcher, own], dry_run=True)[0] == []


def test_on_windows_a_job_gets_its_ctrl_c_from_the_console_alone(pretend, monkeypatch, tmp_path):
    pretend(CPU.on("win32"))
    sent = []
    monkeypatch.setattr(subprocess.Popen, "send_signal", lambda _, number: sent.append(number))
    monkeypatch.setattr(process, "_relay_output", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(process.Stopped):
        process.run_in_process("score", settings_of("output_dir=absent"), tmp_path / "job.log")
    assert not sent


def test_a_path_with_a_comma_is_one_value_and_two_paths_are_two(cli, scenes):
    root = shutil.copytree(scenes, "Site 3 (south), 50 m")
    cli("train", "-m", *TINY, "trainer.max_epochs=1", f"data.root={root}", "output_dir=out")
    assert read_json(next(Path("out").glob("*/run.json")))["config"]["data"]["root"] == str(Path(root).absolute())
    assert len(cli("train", "-m", "seed=0,1", f"data.root={root}", "dry_run=true").splitlines()) == 2
    assert len(cli("train", "-m", "data.root=north field,south field", "dry_run=true").splitlines()) == 2
