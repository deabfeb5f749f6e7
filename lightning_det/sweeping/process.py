"""A job's own process. Its memory is freed with it, and its crash ends only this job."""

import codecs
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from lightning_det.errors import UserError
from lightning_det.files import write_json
from lightning_det.machine import machine_of
from lightning_det.settings.training import TrainSettings
from lightning_det.signals import handling_stop_signals, name_of

TAIL_CHARACTERS = 2000


class Stopped(BaseException):
    """Holds the signal that reached the job. Not an Exception, which Hydra would take for one failed job and go on."""


def _relay_output(process: subprocess.Popen[bytes], log: Path) -> str:
    """Shows and logs what the job prints, and gives the end of it."""
    assert process.stdout is not None
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    tail = ""
    with log.open("ab", buffering=0) as log_file:
        while chunk := process.stdout.read(4096):
            log_file.write(chunk)
            text = decoder.decode(chunk)
            print(text, end="", flush=True)
            tail = (tail + text)[-TAIL_CHARACTERS:]
    return tail


def run_in_process(action: str, settings: TrainSettings, log: Path) -> None:
    """`action` is train or score. A stop signal is passed on, so that the job saves, and then raised as Stopped."""
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    environment = os.environ | {"PYTHONPATH": search_path, "PYTHONIOENCODING": "utf-8"}
    received: list[int] = []
    with tempfile.TemporaryDirectory() as folder:
        write_json(file := Path(folder, "job.json"), settings.as_config())
        command = [sys.executable, "-u", "-m", "lightning_det.cli.job", action, str(file)]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0, env=environment
        )

        def pass_on(number: int) -> None:
            received.append(number)
            # Windows can only kill a process, and its console has sent Ctrl-C to the job already.
            if not machine_of("cpu").windows:
                process.send_signal(number)

        with handling_stop_signals(pass_on), process:
            tail = _relay_output(process, log)
    if "SUBMITIT_EXECUTOR" in os.environ and "SIGUSR2" in map(name_of, received):
        # The job has saved. submitit's own handler now requeues it, and exits.
        signal.raise_signal(signal.SIGUSR2)
    if received:
        raise Stopped(received[0])
    if process.returncode < 0:
        raise UserError(f"Killed by signal {-process.returncode}, often for lack of memory.")
    if process.returncode:
        last_lines = re.split(r"[\r\n]+(?=\w*Error:)", "\n" + tail)[-1]
        raise UserError(last_lines.strip().removeprefix("Error: "))
