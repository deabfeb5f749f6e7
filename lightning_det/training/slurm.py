"""Going on after Slurm's time limit."""

import glob
import os
import subprocess
from pathlib import Path

from lightning_det import runs
from lightning_det.settings.training import TrainSettings
from lightning_det.signals import name_of


def job_mark(settings: TrainSettings) -> str | None:
    """Names this command within its Slurm job. A requeued job keeps its id, and runs its commands again."""
    job = os.environ.get("SLURM_JOB_ID")
    return job and f"{job}-{runs.digest(settings.as_config())}"


def folder_before_requeue(settings: TrainSettings) -> Path | None:
    """Where this very command has saved a checkpoint, if its job was requeued."""
    if os.environ.get("SLURM_RESTART_COUNT", "0") == "0":
        return None
    folders = Path("runs").glob(f"{glob.escape(str(settings.name))}-*")
    for folder in [Path(settings.output_dir).expanduser()] if settings.output_dir else folders:
        if (folder / runs.LAST).exists() and runs.read_record(folder).get("slurm_job") == job_mark(settings):
            return folder
    return None


def asks_to_requeue(signal_number: int) -> bool:
    """SIGUSR1 is the warning of `sbatch --signal=USR1@90`. submitit requeues its jobs itself."""
    is_own_job = "SLURM_JOB_ID" in os.environ and "SUBMITIT_EXECUTOR" not in os.environ
    return is_own_job and name_of(signal_number) == "SIGUSR1"


def requeue() -> str:
    """Gives a sentence that says how it went."""
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        # The id of an array's last task is that of the whole array.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        subprocess.run(["scontrol", "requeue", job], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        return f"Slurm job {job} could not be requeued ({error})."
    return f"Slurm job {job} is requeued, and will go on by itself."
