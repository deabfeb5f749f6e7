"""A report as LaTeX that needs only the packages of a basic installation."""

from collections.abc import Sequence

from lightning_det.reports.comparison_plots import Plot
from lightning_det.reports.table import TICK, Cell, Column, Table

_SIGNS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\N{EN DASH}": "--",
    TICK: r"$\checkmark$",
    # At the start of a row, the line break before them would take these as its options.
    "[": "{[}",
    "*": "{*}",
} | {sign: f"\\{sign}" for sign in "&%$#_{}"}
_PREAMBLE = r"""\documentclass{article}
\usepackage{booktabs,graphicx}
\usepackage[margin=2cm]{geometry}
\usepackage{amssymb}
\setlength{\belowcaptionskip}{4pt}
\sloppy
\begin{document}"""


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_SIGNS))


def _cell(cell: Cell, column: Column) -> str:
    text = latex_text(cell.text)
    if column.align == "right":
        text = text.replace("-", "$-$").replace(r" $\pm$ ", r"\,$\pm$\,")
    if column.is_published:
        return rf"\textit{{{text}}}"
    return rf"\textbf{{{text}}}" if cell.is_best else text


def _line(texts: Sequence[str]) -> str:
    return " & ".join(texts) + r" \\"


def _group_headings(table: Table) -> list[str]:
    headings, rules, first = [], "", 1
    for name, span in table.groups:
        headings.append(rf"\multicolumn{{{span}}}{{c}}{{{latex_text(name)}}}")
        if name:
            rules += rf"\cmidrule(lr){{{first}-{first + span - 1}}}"
        first += span
    return [_line(headings), rules] if headings else []


def _table(table: Table) -> str:
    lines = [
        r"\begin{table*}[!htbp]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{latex_text(f'{table.title}. {table.caption}')}}}",
        rf"\label{{tab:{table.label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join(column.align[0] for column in table.columns)}}}",
        r"\toprule",
        *_group_headings(table),
        _line([latex_text(column.heading) for column in table.columns]),
        r"\midrule",
        *(_line(list(map(_cell, line, table.columns, strict=True))) for line in table.lines),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _figure(plot: Plot) -> str:
    """The document compiles without its figures too, when it is sent on alone."""
    lines = [
        rf"\IfFileExists{{{plot.file('pdf')}}}{{%",
        r"\begin{figure*}[!htbp]",
        r"\centering",
        rf"\includegraphics[width=\linewidth]{{{plot.file('pdf')}}}",
        rf"\caption{{{latex_text(plot.title)}.}}",
        rf"\label{{fig:{plot.name}}}",
        r"\end{figure*}}{}",
    ]
    return "\n".join(lines)


def latex_document(tables: Sequence[Table], notes: Sequence[str], plots: Sequence[Plot]) -> str:
    paragraphs = [rf"\noindent {latex_text(note)}" for note in notes]
    return "\n\n".join([_PREAMBLE, *paragraphs, *map(_table, tables), *map(_figure, plots), "\\end{document}\n"])
