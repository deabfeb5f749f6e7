"""Knowing a command's files by their content, in the folders of version 0.1.0, which hold no record of them."""

import json
import re
from pathlib import Path

# For each command: globs of its files, with how each starts if it is text. The first file vouches for the others.
SIGNATURES = {
    "report": {
        "report.html": r"<!doctype html>.*<style>\s+body \{ font: 15px/1\.5 system-ui, sans-serif; color: #1c2128",
        "report.csv": r"name,seeds,parameters,",
        "report.md": r"# [^\n]*\n\s+- .*\n## ",
        "report.tex": r"\\documentclass\{article\}\s+\\usepackage\{booktabs,graphicx\}\s+\\usepackage\[.*margin",
        "report_figures/*.pdf": r"%PDF-1\.4\n%\xac\xdc \xab\xba",
        "report_figures/*.svg": r"<\?xml .*<dc:title>Matplotlib",
    },
    "predict": {
        "detections.json": r'\[\r?\n\{"image": "',
        "detections.csv": r"image,frame,x1,y1,x2,y2,score,label,name",
        "coco_results.json": r'\[\r?\n\{"image_id": [^\n]*"category_name"',
        "visdrone/**/*.txt": r"[^\n]*,-1,-1\s|\Z",
        "skipped.txt": "",
    },
    "eval": {
        "metrics.json": r'\{\s+"split": "\w+",\s+"images": \d+,\s+"coco": \{',
        **{f"plots/{name}.png": "" for name in ("precision_recall", "confusion_matrix", "errors")},
        **{f"plots/{name}.jpg": "" for name in ("predictions", "worst_images")},
    },
    "inspect": {
        "dataset.json": r'\{\s+"format": "[^"]+",\s+"class_names": \[',
        "plots/statistics.png": "",
        "plots/samples.jpg": "",
    },
    "info": {"model.json": r'\{\s+"parameters": \d+,\s+"gflops": [^,]+,\s+"gflops_without_deformable"'},
    # Training has its own guard. Its pictures are listed so that they are never taken for input.
    "train": {"run.json": r'\{\s+"format_version": \d+,', "plots/*": "", "test/plots/*": ""},
}


def _starts_as(file: Path, pattern: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return bool(re.match(pattern, content.read(2**16).decode("latin-1"), re.DOTALL))


def _annotated_copies(folder: Path) -> list[Path]:
    with (folder / "detections.json").open(encoding="latin-1") as lines:
        quoted = {match[1] for line in lines if (match := re.match(r'\{"image": (".*?"), "(frame|width)"', line))}
    names = [json.loads(name) + suffix for name in quoted for suffix in ("", ".jpg", ".mp4")]
    return [file for name in names if ".." not in Path(name).parts and (file := folder / f"annotated/{name}").is_file()]


def unrecorded_files(folder: Path, command: str) -> set[str]:
    kinds = list(SIGNATURES.get(command, {}).items())
    if not kinds or not _starts_as(folder / kinds[0][0], kinds[0][1]):
        return set()
    files = [file for pattern, start in kinds for file in folder.glob(pattern) if _starts_as(file, start)]
    if command == "predict":
        files += _annotated_copies(folder)
    return {file.relative_to(folder).as_posix() for file in files}
