"""A multirun's job: skipped if finished, resumed if broken, copied if trained elsewhere, and otherwise trained."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock

from lightning_det import runs
from lightning_det.building import modules_in
from lightning_det.data.loading import load_dataset
from lightning_det.errors import UserError
from lightning_det.files import cache_folder, read_json, write_json

SCORING_KEYS = ("postprocess", "score_test")


class Stopped(BaseException):
    """A signal reached the job. Not an Exception, which Hydra would take for one failed job and go on."""


@cache
def _data_fingerprint(settings: str) -> str:
    return load_dataset(json.loads(settings), ["train", "val"]).fingerprint()


def _code_and_weights(config: Mapping[str, Any]) -> str:
    """An edited block is another model, whatever its config says."""
    package = Path(__file__).parents[1]
    files = sorted([*package.glob("models/**/*.py"), *package.glob("losses/*.py")])
    files += [
        Path(spec.origin) for spec in map(find_spec, modules_in(config)) if spec and spec.origin and spec.has_location
    ]
    files += [Path(config["weights"]).expanduser()] if config["weights"] else []
    return runs.digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def _run_process(action: str, config: Mapping[str, Any], log: Path) -> None:
    """Memory is freed with the process, and a crash ends only this job. Signals are passed on, so that it saves."""
    with tempfile.TemporaryDirectory() as folder, log.open("ab", buffering=0) as log_file:
        write_json(settings := Path(folder, "job.json"), config)
        command = [sys.executable, "-u", "-m", "lightning_det.cli.job", action, str(settings)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}
        received, tail = [], b""
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0, env=environment
        ) as process:

            def pass_on(number: int, _: Any) -> None:
                received.append(number)
                process.send_signal(number)

            earlier = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
            try:
                while process.stdout and (chunk := process.stdout.read(4096)):
                    tail = (tail + chunk)[-2000:]
                    log_file.write(chunk)
                    print(chunk.decode(errors="replace"), end="", flush=True)
            finally:
                for number, handler in earlier.items():
                    signal.signal(number, handler)
    if received:
        raise Stopped(received[0])
    if process.returncode < 0:
        raise UserError(f"Killed by signal {-process.returncode}, often for lack of memory.")
    if process.returncode:
        last_lines = re.split(r"[\r\n]+(?=\w*Error:)", "\n" + tail.decode(errors="replace"))[-1]
        raise UserError(last_lines.strip().removeprefix("Error: "))


class Job:
    def __init__(self, config: Mapping[str, Any], home: Path) -> None:
        inputs = [_data_fingerprint(json.dumps(config["data"])), _code_and_weights(config)]
        self.training_key = runs.digest([runs.essential(config, *SCORING_KEYS), inputs])
        self.key = runs.digest([runs.essential(config), inputs])
        slug = re.sub(r"[^A-Za-z0-9]+", "_", config["sweep"]["row"]).strip("_").lower()[:60] or "row"
        self.folder = home / f"{slug}-seed{config['seed']}-{self.key[:8]}"
        self.config = {**config, "output_dir": str(self.folder), "sweep": {**config["sweep"], "code": inputs[1]}}
        self.pointer = cache_folder() / "trained" / f"{self.training_key}.json"

    def _trained_twin(self) -> Path | None:
        folders = map(Path, read_json(self.pointer)) if self.pointer.exists() else []
        finished = [folder for folder in folders if runs.is_finished(folder)]
        return next(
            (folder for folder in finished if runs.read_record(folder).get("training_key") == self.training_key), None
        )

    def state(self) -> str:
        if runs.is_finished(self.folder):
            return "finished"
        return "reuse" if self._trained_twin() else "resume" if (self.folder / runs.LAST).exists() else "train"

    def _copy_from(self, twin: Path) -> None:
        shutil.copytree(
            twin,
            self.folder,
            ignore=shutil.ignore_patterns(runs.RECORD, "wandb*", ".lock", "job.log"),
            dirs_exist_ok=True,
        )
        record = runs.read_record(twin)
        if any(record["config"][key] != self.config[key] for key in SCORING_KEYS):
            shutil.rmtree(self.folder / "test", ignore_errors=True)
            _run_process("score", self.config, self.folder / "job.log")
        config = self.config | {"model": record["config"]["model"]}
        runs.write_record(self.folder, record | {"config": config, "reused_from": str(twin)})

    def run(self) -> None:
        # Under Slurm every rank runs this, and must not wait for the others' lock or copy over them.
        ranks, leads = int(os.environ.get("SLURM_NTASKS", "1")), os.environ.get("SLURM_PROCID", "0") == "0"
        self.pointer.parent.mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.pointer.with_suffix(".lock")) if ranks == 1 else nullcontext():
            state, twin = self.state(), self._trained_twin()
            print(f"== {self.config['sweep']['row']}, seed {self.config['seed']}: {state} ({self.folder})", flush=True)
            if state in ("train", "resume"):
                config = self.config
                if state == "resume":
                    model = runs.read_record(self.folder)["config"]["model"]
                    config = config | {"model": model, "resume": str(self.folder / runs.LAST)}
                _run_process("train", config, self.folder / "job.log")
            elif state == "reuse" and twin and leads:
                self._copy_from(twin)
            if leads:
                # A row keeps its results when it is renamed or moved within its sweep.
                record = runs.read_record(self.folder)
                record["config"]["sweep"] = self.config["sweep"]
                runs.write_record(self.folder, record | {"training_key": self.training_key})
                known = read_json(self.pointer) if self.pointer.exists() else []
                write_json(self.pointer, list(dict.fromkeys([*known, str(self.folder)])))
