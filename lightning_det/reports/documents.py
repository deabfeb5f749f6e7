"""A comparison as HTML, CSV, Markdown and LaTeX, with its figures."""

import base64
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import jinja2

from lightning_det.outputs import writing
from lightning_det.reports.comparison import group_rows
from lightning_det.reports.comparison_plots import PLOTS, PRINT_FORMATS
from lightning_det.reports.latency import measure_latency
from lightning_det.reports.latex import latex_document
from lightning_det.reports.notes import notes_of
from lightning_det.reports.spreadsheet import csv_text
from lightning_det.reports.table import Cell, Table
from lightning_det.reports.tables import tables_of

DOCUMENTS = ("report.html", "report.csv", "report.md", "report.tex")
FILES = (*DOCUMENTS, *(plot.file(suffix) for plot in PLOTS for suffix in PRINT_FORMATS))
_RULE_ENDS = {"left": ":-", "center": "::", "right": "-:"}


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*|<>&$~]|\](?=[(\[])|\b_|_\b)", r"\\\1", " ".join(text.split()))


def _markdown_cell(cell: Cell) -> str:
    return f"**{markdown_text(cell.text)}**" if cell.is_best else markdown_text(cell.text)


def _markdown_table(table: Table) -> str:
    columns = []
    for column in table.columns:
        # Markdown has one row of headings.
        heading = f"{column.group}: {column.heading}" if column.group else column.heading
        texts = [markdown_text(heading), *map(_markdown_cell, column.cells)]
        width, (left, right) = max(3, *map(len, texts)), tuple(_RULE_ENDS[column.align])
        texts = [text.rjust(width) if column.align == "right" else text.ljust(width) for text in texts]
        columns.append([texts[0], left + "-" * (width - 2) + right, *texts[1:]])
    lines = (f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
    return "\n".join([f"## {markdown_text(table.title)}", "", *lines, "", markdown_text(table.caption)])


def _markdown(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    bullets = "\n".join(f"- {markdown_text(note)}" for note in notes)
    return "\n\n".join([f"# {markdown_text(title)}", bullets, *map(_markdown_table, tables)]) + "\n"


def _html(title: str, tables: Sequence[Table], notes: Sequence[str], pictures: dict[str, bytes]) -> str:
    template = jinja2.Template(Path(__file__).with_name("report.html.jinja").read_text("utf-8"), autoescape=True)
    plots = {name: base64.b64encode(png).decode() for name, png in pictures.items()}
    return template.render(title=title, tables=tables, notes=notes, plots=plots)


def write_report(
    folders: Sequence[Path],
    output: Path,
    baseline: str | None = None,
    latency: bool = True,
    trust: Collection[str] = (),
) -> None:
    """Compare the runs in `folders`, in place of an earlier report in `output`."""
    rows = group_rows(folders, baseline)
    with writing(output, "report", FILES) as place:
        tables, notes = tables_of(rows, measure_latency(rows, trust) if latency else None), notes_of(rows)
        title = ", ".join(dict.fromkeys(row.first.sweep.get("name", "Runs") for row in rows))
        pictures = {plot.title: plot.save(rows, place.work) for plot in PLOTS}
        texts = (
            _html(title, tables, notes, pictures),
            csv_text(rows),
            _markdown(title, tables, notes),
            latex_document(tables, notes, PLOTS),
        )
        for name, text in zip(DOCUMENTS, texts, strict=True):
            (place.work / name).write_text(text, "utf-8", "backslashreplace", newline="")
    for table in tables:
        if table.label in ("main-val", "changes-val"):
            print(_markdown_table(table), end="\n\n")
    print(f"The report is {output / 'report.html'}, with CSV, Markdown, LaTeX and figures beside it.")
