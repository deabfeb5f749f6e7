"""Help text. The options are the config files themselves, so the two can't drift apart."""

import re
import textwrap

from lightning_det.configuration.files import CONF, HOME, options_of

# For each command: what it does, an example, and the files that hold its options.
COMMANDS = {
    "train": (
        "Train a model, or with -m a sweep of them.",
        "+experiment=smt_yolov5 data.root=DIR",
        ["train", "data/base", "recipe/paper", "model/base"],
    ),
    "eval": (
        "Score a checkpoint, an export or result files.",
        "checkpoint=FILE data.root=DIR",
        ["eval", "inference", "tiling/auto"],
    ),
    "predict": (
        "Detect objects in images, folders or videos.",
        "checkpoint=FILE source=PATH tiling=on",
        ["predict", "inference", "tiling/auto"],
    ),
    "export": (
        "Write ONNX, OpenVINO or torch.export files, or a small checkpoint.",
        "checkpoint=FILE format=onnx",
        ["export"],
    ),
    "explain": ("Draw Grad-CAM heat maps.", "checkpoint=FILE source=IMAGE", ["explain"]),
    "inspect": ("Check a dataset, and judge any settings of `train` on it.", "data.root=DIR", ["data/base"]),
    "info": ("Count a model's parameters and GFLOPs.", "+experiment=smt_yolov5", ["model/base"]),
    "report": ("Compare runs in tables and plots.", "runs=DIR", ["report"]),
    "dashboard": ("Create a Weights & Biases workspace for the runs.", "entity=TEAM", ["dashboard"]),
}


def overview() -> str:
    lines = [f"  {name:<10} {summary}" for name, (summary, _, _) in COMMANDS.items()]
    usage = ["Usage: lightning-det COMMAND [key=value ...]", "", *lines]
    return "\n".join([*usage, "", "Example: lightning-det train +experiment=demo", "Each command answers --help."])


def _settings_in(name: str) -> str:
    text = re.sub(
        r"^(# @package.*|defaults:\n(  .*\n)+)", "", (CONF / f"{name}.yaml").read_text("utf-8"), flags=re.M
    ).strip()
    group = name.partition("/")[0]
    return f"{group}:\n{textwrap.indent(text, '  ')}" if group in ("data", "model", "tiling") else text


def command_help(command: str) -> str:
    summary, example, files = COMMANDS[command]
    groups = {
        "train": ["data", "recipe", "logger", "callbacks"],
        "eval": ["data", "tiling"],
        "predict": ["tiling"],
        "inspect": ["data"],
    }
    folders = {group: CONF / group for group in groups.get(command, [])}
    if command in ("train", "info"):
        folders |= {group: CONF / group for group in ("model/backbone", "model/neck", "model/head", "loss", "anchors")}
        folders |= {
            "block@model.{context,after_context,after_neck}": CONF / "block",
            "+experiment": CONF / "experiment",
        }
    if command == "train":
        folders["-m +sweep"] = HOME / "sweeps"
    choices = [
        textwrap.fill(f"{key}= {', '.join(options_of(folder))}", 110, subsequent_indent="    ")
        for key, folder in folders.items()
    ]
    return "\n\n".join(filter(None, [
        f"Usage: lightning-det {command} [key=value ...] [--config-dir DIR] [--cfg]\n{summary}",
        f"Example: lightning-det {command} {example}",
        "Settings and their defaults. Nested keys are joined by dots; --cfg prints the result and stops.",
        *map(_settings_in, files),
        "\n".join(choices),
    ]))  # fmt: skip
