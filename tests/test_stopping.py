"""Signals, Slurm, and crashes."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from lightning_det.machine import AMPERE_GPU
from lightning_det.training import datamodule
from lightning_det.training.callbacks import stopping
from tests.probe import TRUST, Crash, Probe, at_step, crash
from tests.support import TINY, program, read_json, run_program, stored

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
WITHOUT_ACCUMULATION = "trainer.max_epochs=3", "schedule.nominal_batch=null"


@posix
@pytest.mark.parametrize(
    ("name", "step"), [("SIGTERM", 0), ("SIGINT", 4), ("SIGTERM", 5), ("SIGHUP", 1), ("SIGUSR1", 3), ("SIGUSR2", 7)]
)
def test_a_signal_leaves_a_checkpoint_and_the_command_that_resumes_it(name, step, train):
    number = getattr(signal, name)
    train(*WITHOUT_ACCUMULATION, "output_dir=straight")
    handler = signal.getsignal(number)
    at_step(step, lambda _: signal.raise_signal(number))
    assert len(train(*WITHOUT_ACCUMULATION, "output_dir=my run", fails=True)) == step + 1
    assert signal.getsignal(number) == handler
    Probe.act = None
    assert len(train(*shlex.split(train.printed.splitlines()[-1])[2:])) == 8 - step
    torch.testing.assert_close(stored("my run")["state_dict"], stored("straight")["state_dict"], rtol=0, atol=0)
    assert len(Path("my run/metrics.csv").read_text().splitlines()) == 4


def test_a_signal_before_a_monitored_validation_still_saves(train):
    at_step(2, lambda _: signal.raise_signal(signal.SIGINT))
    train("trainer.max_epochs=3", "callbacks=[early_stopping,checkpoint]", "output_dir=run", fails=True)
    assert "Resume with" in train.printed and "val/ap" in stored("run")["callbacks"]["History"]["rows"][0]


def test_a_second_ctrl_c_quits_at_once(train, monkeypatch):
    monkeypatch.setattr(stopping, "SECONDS_BETWEEN_REQUESTS", -1)
    handler = signal.getsignal(signal.SIGINT)
    at_step(1, lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    try:
        with pytest.raises(SystemExit):
            train("trainer.max_epochs=3", "output_dir=run")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(Probe.seen) == 1 and not Path("run/checkpoints").exists()


@posix
def test_under_nohup_a_closed_terminal_stops_nothing(train):
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    at_step(1, lambda _: signal.raise_signal(signal.SIGHUP))
    try:
        assert len(train("trainer.max_epochs=1")) == 3
    finally:
        signal.signal(signal.SIGHUP, earlier)


def test_a_kill_within_an_epoch_loses_only_what_came_after_the_last_save(train):
    options = "trainer.max_epochs=2", "data.batch_size=2", "save_minutes=0", "model.backbone._target_=tests.probe.noisy"
    options += ("schedule.nominal_batch=4", "schedule.warmup_steps=0", "schedule.warmup_epochs=0")
    train(*options, "output_dir=straight")
    at_step(9, crash)
    with pytest.raises(Crash):
        train(*options, "output_dir=killed")
    # The ninth batch's gradients were still waiting for the tenth's.
    assert stored("killed")["clock"]["steps"] == 8
    assert len(train("resume=killed/checkpoints/last.ckpt", TRUST)) == 4
    torch.testing.assert_close(stored("killed")["state_dict"], stored("straight")["state_dict"], rtol=0, atol=0)


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    """A job of one task, with an `scontrol` that notes its arguments in a file."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/scontrol").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/scontrol.txt\n')
    (tmp_path / "bin/scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    job = {
        "JOB_ID": 77,
        "JOB_NAME": "job",
        "NTASKS": 1,
        "PROCID": 0,
        "LOCALID": 0,
        "NODEID": 0,
        "NODELIST": "127.0.0.1",
    }
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    return tmp_path / "scontrol.txt"


@posix
@pytest.mark.parametrize("place", [["output_dir=runs/mine"], []])
def test_slurms_warning_saves_and_requeues_and_the_same_command_resumes(place, train, slurm, monkeypatch):
    train(*WITHOUT_ACCUMULATION, "output_dir=straight")
    if not place:
        train(*WITHOUT_ACCUMULATION, "seed=1")
    at_step(4, lambda _: signal.raise_signal(signal.SIGUSR1))
    train(*WITHOUT_ACCUMULATION, *place, fails=True)
    assert slurm.read_text() == "requeue 77\n" and "is requeued" in train.printed
    Probe.act = None
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert len(train(*WITHOUT_ACCUMULATION, *place)) == 4
    (folder,) = (file.parent for file in Path("runs").glob("*/run.json") if read_json(file)["seed"] == 0)
    torch.testing.assert_close(stored(folder)["state_dict"], stored("straight")["state_dict"], rtol=0, atol=0)
    # A command that the job had not reached starts anew.
    assert len(train(*WITHOUT_ACCUMULATION, "seed=2")) == 9


@posix
def test_an_array_requeues_only_its_own_task_and_a_refusal_is_told(train, slurm, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "77")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    with Path("bin/scontrol").open("a") as script:
        script.write("exit 1\n")
    at_step(0, lambda _: signal.raise_signal(signal.SIGUSR1))
    train("trainer.max_epochs=1", "output_dir=run", fails=True)
    assert slurm.read_text() == "requeue 77_3\n" and "could not be requeued" in train.printed
    assert stored("run")["clock"]["steps"] == 1


@posix
@pytest.mark.parametrize(("bound_cores", "workers"), [(8, 7), (32, 7)])
def test_a_slurm_task_divides_the_cores_once(bound_cores, workers, train, slurm, monkeypatch, pretend):
    """Four tasks on 32 cores, with each bound to its own eight or not."""
    pretend(AMPERE_GPU)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "32")
    counts = []

    def count(module):
        with monkeypatch.context() as patch:
            patch.setattr(datamodule, "usable_cores", lambda: bound_cores)
            patch.setattr(type(module.trainer), "num_devices", 4)
            counts.append(module.trainer.datamodule._workers())

    at_step(0, count)
    monkeypatch.setattr(datamodule, "usable_cores", lambda: 1)
    train("trainer.max_steps=1")
    assert counts == [workers]


FATAL = """
import sys
import lightning
from lightning_det.cli.main import main

class Fatal(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        def fail():
            raise RuntimeError("CUDA error: device-side assert triggered")
        trainer.strategy.teardown = fail
        fail()

sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
@posix
def test_a_fatal_error_that_breaks_teardown_ends_the_process_and_its_workers(scenes):
    words = "train", *TINY, f"data.root={scenes}", "data.workers=2", "trainer.callbacks=[{_target_:__main__.Fatal}]"
    # The pipes close only when the workers have ended too.
    result = subprocess.run([sys.executable, "-c", FATAL, *words], capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "device-side assert" in result.stderr


def wait_for(pattern, process):
    while process.poll() is None and not list(Path().glob(pattern)):
        time.sleep(0.02)


@pytest.mark.slow
@posix
@pytest.mark.parametrize("sweep", [[], ["-m"]])
def test_a_closed_terminal_saves(sweep, scenes):
    import pty

    window, terminal = pty.openpty()
    words = "train", *sweep, *TINY, f"data.root={scenes}", "trainer.max_epochs=999", "data.workers=1", "output_dir=run"
    command = program(*words, "data.crop_size=32", "data.crops_per_image=999")
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, start_new_session=True) as process:
        os.close(terminal)
        wait_for("run/**/logs/*/metrics.csv", process)
        os.close(window)
        os.killpg(process.pid, signal.SIGHUP)
    (file,) = Path("run").rglob("last.ckpt")
    assert process.returncode == 128 + signal.SIGHUP and stored(file.parents[1])["clock"]["batches"] >= 10


@pytest.mark.slow
@posix
def test_a_signal_to_one_rank_stops_both_with_a_checkpoint(scenes):
    words = "train", *TINY, f"data.root={scenes}", "trainer.max_epochs=999", "trainer.devices=2", "output_dir=run"
    with subprocess.Popen(program(*words, "trainer.accelerator=cpu"), stderr=subprocess.PIPE, text=True) as process:
        wait_for("run/checkpoints/last.ckpt", process)
        process.terminate()
        printed = process.communicate(timeout=120)[1]
    assert process.returncode == 143 and "resume=run/checkpoints/last.ckpt" in printed
    epochs = stored("run")["clock"]["epochs"] + 1
    run_program("train", "resume=run/checkpoints/last.ckpt", f"trainer.max_epochs={epochs}")
    assert read_json("run/run.json")["steps"] == 2 * epochs
