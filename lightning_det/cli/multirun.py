"""`train -m`: Hydra's sweepers and launchers choose and place the jobs; each row's overrides are composed here."""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from lightning_det import runs
from lightning_det.building import modules_in
from lightning_det.cli.train import training_config
from lightning_det.configuration.arguments import Arguments, key_of, normalised, quoted
from lightning_det.configuration.composing import check_choices, compose, search_path
from lightning_det.configuration.files import CONF, HOME
from lightning_det.errors import Interrupted, UserError, import_extra
from lightning_det.files import read_json, write_json
from lightning_det.training.jobs import Job, Stopped

ROW = "sweep_row"
OUTER_CONFIG = "multirun"


def _latest(overrides: Sequence[str]) -> list[str]:
    return list({key_of(override): override for override in overrides}.values())


def _differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in ours.items():
        if isinstance(value, dict) and isinstance(theirs.get(key), dict):
            found |= _differences(value, theirs[key], f"{prefix}{key}.")
        elif value != theirs.get(key):
            found[f"{prefix}{key}"] = {"ours": value, "row": theirs.get(key)}
    return found


def _job_config(
    sweep: Mapping[str, Any], index: int, typed: list[str], swept: list[str], folders: list[str]
) -> dict[str, Any]:
    row = sweep["rows"][index]
    own = [normalised(override) for override in [*sweep.get("overrides", []), *row.get("overrides", [])]]
    config = training_config(Arguments(_latest([*own, *typed]), folders))
    as_written = runs.essential(training_config(Arguments(_latest(own), folders)), "seed")
    varied = [override.lstrip("+") for override in typed if key_of(override) in swept and key_of(override) != "seed"]
    config["sweep"] = {
        "name": sweep["name"],
        "row": ", ".join(filter(None, [str(row.get("name", "")), *varied])) or config["name"],
        "position": index,
        "baseline": row.get("baseline"),
        "published": row.get("published"),
        "paper": sweep.get("paper"),
        "differences": _differences(runs.essential(config, "seed"), as_written),
    }
    return config


def _run_job(
    sweep: Mapping[str, Any], aliases: Mapping[str, str], swept: list[str], folders: list[str], home: Path, outer: Any
) -> float:
    """Returns what a search maximises. The outcome goes into a file, as the job may run on another machine."""
    hydra_config = HydraConfig.get()
    given = [item.partition("=") for item in hydra_config.overrides.task if key_of(item) not in (ROW, "sweeps")]
    typed = [f"{aliases.get(key, key)}={value}".removesuffix("=REMOVED") for key, _, value in given]
    outcome: dict[str, Any] = {"row": " ".join(typed), "error": None, "folder": None}
    try:
        outcome["row"] = sweep["rows"][outer[ROW]].get("name", outcome["row"])
        config = _job_config(sweep, outer[ROW], typed, swept, folders)
        outcome |= {"row": f"{config['sweep']['row']}, seed {config['seed']}", "trust": modules_in(config["model"])}
        if config["dry_run"]:
            own = [*sweep.get("overrides", []), *sweep["rows"][outer[ROW]].get("overrides", [])]
            shown = [item.replace("++", "") for item in _latest([*own, *typed]) if key_of(item) != "dry_run"]
            print(f"{hydra_config.job.num}. {outcome['row']}: {' '.join(shown)}")
            return 0.0
        job = Job(config, home)
        outcome["folder"] = str(job.folder)
        job.run()
        metrics = job.folder / "metrics.json"
        return read_json(metrics)["coco"]["ap"] if metrics.exists() else 0.0
    except Exception as error:  # Whatever it was, the other jobs go on, and a search sees the worst score.
        outcome["error"] = str(error) if isinstance(error, UserError | OSError) else repr(error)
        print(f"Job failed: {outcome['row']}: {outcome['error']}", file=sys.stderr)
        return 0.0
    finally:
        if os.environ.get("SLURM_PROCID", "0") == "0":
            write_json(Path(hydra_config.sweep.dir, f"{int(hydra_config.job.num):05}.json"), outcome)


def _launch(overrides: list[str], task: Any) -> None:
    def job(outer: Any) -> float:
        return task(outer)

    command, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = [command[0], "--multirun", *overrides], "1"
    try:
        hydra.main(str(CONF), OUTER_CONFIG, "1.3")(job)()
    except HydraException as error:
        raise UserError(str(error).split("\n\n")[0]) from error
    except Stopped as stop:
        again = shlex.join([Path(command[0]).name, *command[1:]]).replace("train.py", "python train.py", 1)
        raise Interrupted(
            f"Stopped on request. To go on with the sweep, run it again:\n  {again}", stop.args[0]
        ) from None
    finally:
        sys.argv, os.environ["HYDRA_FULL_ERROR"] = command, full_error or "0"


def _finish(launch: Path, home: Path, reports: bool) -> None:
    outcomes = [read_json(file) for file in sorted(launch.glob("[0-9]*.json"))]
    failures = [f"{outcome['row']}: {outcome['error']}" for outcome in outcomes if outcome["error"]]
    folders = [Path(outcome["folder"]) for outcome in outcomes if outcome["folder"] and not outcome["error"]]
    if reports:
        (home / "failures.log").unlink(missing_ok=True)
        if failures:
            (home / "failures.log").write_text("\n\n".join(failures) + "\n", "utf-8")
        if scored := [folder for folder in folders if (folder / "metrics.json").exists()]:
            from lightning_det.reports.documents import write_report

            write_report(scored, home, trust=[module for outcome in outcomes for module in outcome.get("trust", [])])
    if failures:
        raise UserError("\n".join([f"{len(failures)} of {len(outcomes)} jobs failed.", *failures]))


def run_many(arguments: Arguments) -> None:
    # Only Hydra's outer config looks in HOME, for sweeps/: a checkout's other folders, such as runs/, are no groups.
    outer = Arguments(arguments.overrides, [*arguments.folders, str(HOME)], multirun=True)
    check_choices(outer)
    arguments.overrides += ["dry_run=true"] * arguments.show
    try:
        parsed = OverridesParser.create().parse_overrides(arguments.overrides)
    except HydraException as error:
        raise UserError(str(error).partition("\n")[0]) from error
    plain = {item.key_or_group: item.value() for item in parsed if not item.is_sweep_override()}
    chosen = [override for override in arguments.overrides if key_of(override) == "sweeps"]
    if "," in "".join(chosen) or len(chosen) > 1 or plain.get("resume"):
        raise UserError("A multirun takes one +sweep and no resume=. To resume it, run the same command again.")
    if "submitit" in str(plain.get("hydra/launcher")):
        import_extra("submitit", "slurm")
    if plain.get("sweeps") == "optuna":
        import_extra("optuna", "optuna")
    sweep = {"name": plain.get("sweeps", "multirun"), "rows": [{}]} | compose(
        OUTER_CONFIG, Arguments(chosen, outer.folders)
    )["sweep"]
    dry_run = bool(plain.get("dry_run"))
    home = Path(os.path.abspath(Path(str(plain.get("output_dir") or f"runs/{sweep['name']}")).expanduser()))

    # A setting may exist in one row and not in another, so Hydra sweeps its values under an alias.
    passed, aliases = [], {}
    for override in _latest(arguments.overrides):
        key, _, value = override.partition("=")
        if not key_of(override).startswith(("hydra", "sweeps")):
            aliases[alias := "+set_" + re.sub(r"\W", "_", key_of(override))] = key
            override = f"{alias}={'REMOVED' if key[0] == '~' else value}"
        passed.append(override)
    swept = [item.get_key_element().lstrip("+") for item in parsed if item.is_sweep_override()] + list(
        sweep.get("searched", [])
    )
    with tempfile.TemporaryDirectory() as scratch:
        if not dry_run:
            (home / "launches").mkdir(parents=True, exist_ok=True)
        launch = Path(scratch if dry_run else tempfile.mkdtemp(dir=home / "launches"))
        own = [
            f"{ROW}={','.join(map(str, range(len(sweep['rows']))))}",
            f"hydra.sweep.dir={quoted(str(launch))}",
            search_path(outer.folders),
        ]
        if dry_run:
            passed = [
                item
                for item in passed
                if not key_of(item).startswith("hydra/launcher") and "hydra.launcher" not in item
            ]
        _launch([*own, *passed], partial(_run_job, sweep, aliases, swept, arguments.folders, home))
        _finish(launch, home, not dry_run)
