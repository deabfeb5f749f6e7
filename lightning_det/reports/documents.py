"""A comparison as HTML, CSV, Markdown and LaTeX."""

import base64
import csv
import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jinja2

from lightning_det.files import spreadsheet_text
from lightning_det.outputs import writing
from lightning_det.reports import comparison_plots
from lightning_det.reports.comparison import Row, group_rows
from lightning_det.reports.latency import measure_latency
from lightning_det.reports.tables import Table, flat_figures, notes_of, tables_of

FILES = ("report.html", "report.csv", "report.md", "report.tex")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "[": "{[}",
    "*": "{*}",
}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*|<>&$~]|\](?=[(\[])|\b_|_\b)", r"\\\1", " ".join(text.split()))


def _markdown_table(table: Table) -> str:
    lines = [[markdown_text(cell) for cell in line] for line in (table.headings, *table.cells)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, [":".ljust(widths[0], "-"), *(":".rjust(width, "-") for width in widths[1:])])
    body = (
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |" for line in lines
    )
    return "\n".join([f"## {markdown_text(table.title)}", "", *body])


def _latex_table(table: Table) -> str:
    heading, *lines = (" & ".join(map(latex_text, line)) + r" \\" for line in (table.headings, *table.cells))
    tabular = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.headings) - 1)}}}",
        r"\toprule",
        heading,
        r"\midrule",
        *lines,
        r"\bottomrule",
        r"\end{tabular}%",
    ]
    shrink = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return "\n".join(
        [
            r"\begin{table}[!ht]",
            r"\centering",
            rf"\caption{{{latex_text(table.title)}}}",
            shrink,
            *tabular,
            "}",
            r"\end{table}",
        ]
    )


def _latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    preamble = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\usepackage[landscape,margin=2cm]{geometry}",
        r"\begin{document}",
    ]
    return "\n\n".join(
        [
            "\n".join(preamble),
            *(rf"\noindent {latex_text(note)}" for note in notes),
            *map(_latex_table, tables),
            "\\end{document}\n",
        ]
    )


def _html(title: str, tables: Sequence[Table], notes: Sequence[str], rows: Sequence[Row]) -> str:
    plots = {
        "Accuracy against cost, on val": comparison_plots.accuracy_against_cost(rows),
        "Training curves: mean and range over seeds": comparison_plots.training_curves(rows),
        "AP50 by class, on val": comparison_plots.per_class_bars(rows),
    }
    template = jinja2.Template(Path(__file__).with_name("report.html.jinja").read_text("utf-8"), autoescape=True)
    return template.render(
        title=title,
        tables=tables,
        notes=notes,
        plots={name: base64.b64encode(png).decode() for name, png in plots.items()},
    )


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return round(value, 4) if isinstance(value, float) else value


def _csv(rows: Sequence[Row]) -> str:
    lines = [{spreadsheet_text(key): _csv_cell(value) for key, value in flat_figures(row).items()} for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for line in lines for key in line)))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def _markdown(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    bullets = "\n".join(f"- {markdown_text(note)}" for note in notes)
    return "\n\n".join([f"# {markdown_text(title)}", bullets, *map(_markdown_table, tables)]) + "\n"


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
        notes = notes_of(rows, measure_latency(rows, trust) if latency else None)
        tables = tables_of(rows)
        title = ", ".join(dict.fromkeys(row.first.sweep.get("name", "Runs") for row in rows))
        texts = _html(title, tables, notes, rows), _csv(rows), _markdown(title, tables, notes), _latex(tables, notes)
        for name, text in zip(FILES, texts, strict=True):
            (place.work / name).write_text(text, "utf-8", "backslashreplace", newline="")
    print(
        f"{_markdown_table(tables[0])}\n\nThe report is {output / 'report.html'}, with CSV, "
        "Markdown and LaTeX beside it."
    )
