"""Hydra's sweepers and launchers choose and place the jobs. They see an outer config that only numbers the rows."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import setup_globals
from omegaconf import OmegaConf

from lightning_det.configuration.arguments import Arguments, key_of, parsed, quoted, value_of
from lightning_det.configuration.composing import check_choices, compose, hydra_reading, search_path
from lightning_det.configuration.files import CONF, HOME
from lightning_det.configuration.training import command_line
from lightning_det.errors import Interrupted, UserError, import_extra
from lightning_det.files import read_json
from lightning_det.machine import machine_of
from lightning_det.settings.parsing import parse
from lightning_det.sweeping.process import Stopped
from lightning_det.sweeping.rows import ROW_KEY, Outcome, RowTask, SweepSettings, latest

OUTER_CONFIG = "multirun"
# submitit's default is none, which makes a time limit a failure.
SLURM_REQUEUES = 100


def _sweep_settings(outer: Arguments, plain: dict[str, Any]) -> SweepSettings:
    chosen = [override for override in outer.overrides if key_of(override) == "sweeps"]
    if "," in "".join(chosen) or len(chosen) > 1 or plain.get("resume"):
        raise UserError("A multirun takes one +sweep and no resume=. To resume it, run the same command again.")
    if "submitit" in str(plain.get("hydra/launcher")):
        import_extra("submitit", "slurm")
    if plain.get("sweeps") == "optuna":
        import_extra("optuna", "optuna")
    written = compose(OUTER_CONFIG, Arguments(chosen, outer.folders))["sweep"]
    return parse(SweepSettings, {"name": plain.get("sweeps", "multirun")} | written, "sweep")


def _home(plain: dict[str, Any], sweep: SweepSettings) -> Path:
    folder = plain.get("output_dir") or f"runs/{sweep.name}"
    if "hydra.sweep.dir" in plain and not plain.get("output_dir"):
        setup_globals()
        folder = OmegaConf.create({"folder": plain["hydra.sweep.dir"]}).folder
    return Path(os.path.abspath(Path(str(folder)).expanduser()))


def _outer_overrides(overrides: Sequence[str], dry_run: bool) -> tuple[list[str], dict[str, str]]:
    """A setting may exist in one row and not in another, so Hydra sweeps it under an alias. Gives the aliases too."""
    passed, aliases = [], {}
    for override in latest(overrides):
        key, written = key_of(override), override.partition("=")[0]
        if key == "hydra.sweep.dir" or (dry_run and key.startswith(("hydra/launcher", "hydra.launcher"))):
            continue
        if key.startswith(("hydra/", "hydra.")) or key == "sweeps":
            passed.append(override)
        else:
            alias = "+set_" + re.sub(r"\W", "_", key)
            aliases[alias] = written
            passed.append(f"{alias}={'REMOVED' if written.startswith('~') else value_of(override)}")
    if "hydra/launcher=submitit_slurm" in passed:
        passed = latest([f"hydra.launcher.max_num_timeout={SLURM_REQUEUES}", *passed])
    return passed, aliases


def _finish(launch: Path, home: Path, reports: bool) -> None:
    outcomes = [Outcome(**read_json(file)) for file in sorted(launch.glob("[0-9]*.json"))]
    failures = [f"{outcome.row}: {outcome.error}" for outcome in outcomes if outcome.error]
    if reports:
        (home / "failures.log").unlink(missing_ok=True)
        if failures:
            (home / "failures.log").write_text("\n\n".join(failures) + "\n", "utf-8")
        folders = [Path(outcome.folder) for outcome in outcomes if outcome.folder]
        if scored := [folder for folder in folders if (folder / "metrics.json").exists()]:
            from lightning_det.reports.comparison import with_other_seeds
            from lightning_det.reports.documents import write_report

            trust = [module for outcome in outcomes for module in outcome.trust]
            write_report(with_other_seeds(scored, home), home, trust=trust)
    if failures:
        raise UserError("\n".join([f"{len(failures)} of {len(outcomes)} jobs failed.", *failures]))


def run_sweep(words: Sequence[str]) -> None:
    """Runs the jobs that the words of `train -m` describe, and writes their report."""
    arguments = Arguments.parse([*words, "-m"])
    if arguments.show:
        arguments.overrides.append("dry_run=true")
    # Only the outer config looks in HOME, for sweeps/: a checkout's other folders, such as runs/, are no groups.
    outer = replace(arguments, folders=[*arguments.folders, str(HOME)])
    check_choices(outer)
    overrides = {key_of(override): parsed(override) for override in arguments.overrides}
    plain = {key: override.value() for key, override in overrides.items() if not override.is_sweep_override()}
    sweep = _sweep_settings(outer, plain)
    dry_run: bool = parse(bool, plain.get("dry_run", False), "dry_run")
    home = _home(plain, sweep)
    passed, aliases = _outer_overrides(arguments.overrides, dry_run)
    task = RowTask(sweep, arguments, aliases, [*(overrides.keys() - plain.keys()), *sweep.searched], home)

    with tempfile.TemporaryDirectory() as scratch:
        launch = Path(scratch)
        if not dry_run:
            (home / "launches").mkdir(parents=True, exist_ok=True)
            launch = Path(tempfile.mkdtemp(dir=home / "launches"))
        rows = ",".join(str(index) for index in range(len(sweep.rows)))
        own = [f"{ROW_KEY}={rows}", f"hydra.sweep.dir={quoted(str(launch))}", search_path(outer.folders)]
        try:
            with hydra_reading(str(CONF)):
                GlobalHydra.instance().hydra.multirun(OUTER_CONFIG, task, [*own, *passed])  # type: ignore[union-attr]
        except Stopped as stop:
            # Run again, it would start every job anew.
            again = command_line([word for word in words if key_of(word) != "retrain"], machine_of("cpu").windows)
            message = f"Stopped on request. To go on with the sweep, run it again:\n  {again}"
            raise Interrupted(message, stop.args[0]) from None
        _finish(launch, home, not dry_run)
