"""A report as HTML, LaTeX and CSV. Every cell is escaped, so that a name stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from html import escape
from itertools import groupby, zip_longest

from tracereg.report.content import Line, Report, Section
from tracereg.report.text import brief_formula, printable

_LATEX = str.maketrans(
    {
        **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
        **{symbol: "{" + symbol + "}" for symbol in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        "-": "-{}",
    }
)
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")


def sections(report: Report) -> list[Section]:
    """Everything between the formula and the notes, as tables. Lines have no header."""
    facts = [[*a, *b] for a, b in zip_longest(report.left, report.right, fillvalue=("", ""))]
    tables = [Section((), facts, labels=4)]
    for is_table, run in groupby(report.parts, lambda part: isinstance(part, Section)):
        parts = list(run)
        if is_table:
            tables += [part for part in parts if isinstance(part, Section)]
        else:
            tables.append(Section((), [x for x in parts if isinstance(x, Line)], labels=2))
    return tables


def _formula(report: Report) -> str:
    return brief_formula(report.formula or "", 400)


def as_html(report: Report) -> str:
    # Notebooks typeset text between dollar signs as mathematics, except inside these classes.
    blocks = ['<div class="tracereg-summary tex2jax_ignore mathjax_ignore" style="max-width:50em">']
    blocks.append(f"<p><strong>{escape(report.title)}</strong></p>")
    if report.formula is not None:
        blocks.append(f"<p><code>{escape(_formula(report))}</code></p>")
    blocks += map(html_table, sections(report))
    blocks += [f'<p style="font-size:90%">{escape(note)}</p>' for note in report.notes]
    return "\n".join([*blocks, "</div>"])


def html_table(section: Section) -> str:
    def cells(row: Sequence[str], is_header: bool = False) -> str:
        parts = []
        for column, text in enumerate(row):
            tag = "th" if is_header or not (section.header or column % 2) else "td"
            side = "left" if column < section.labels else "right"
            parts.append(
                f'<{tag} style="text-align:{side};padding:2px 10px">{escape(text)}</{tag}>'
            )
        return "".join(parts)

    rows = [cells(row) for row in section.rows]
    for row, length in enumerate(section.bars):
        bar = f"height:0.7em;width:{8 * length:.2f}em;background:#3b75af"
        rows[row] += f'<td style="width:8em"><div style="{bar}"></div></td>'
    if section.cut is not None:
        span = len(section.header) + bool(section.bars)
        style = "text-align:center;font-style:italic;padding:0;border-block:1px dashed gray"
        rows.insert(section.cut, f'<td colspan="{span}" style="{style}">{section.cut_label}</td>')
    head = f"<thead><tr>{cells(section.header, True)}</tr></thead>" if section.header else ""
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table style="margin:0 0 1em 0">{head}<tbody>\n{body}\n</tbody></table>'


def as_latex(report: Report) -> str:
    """Plain LaTeX, which needs no package."""
    blocks = [rf"\textbf{{{_latex(report.title)}}}"]
    if report.formula is not None:
        blocks.append(rf"\texttt{{{_latex(_formula(report))}}}")
    blocks += map(latex_table, sections(report))
    blocks += [rf"{{\footnotesize {_latex(note)}\par}}" for note in report.notes]
    return "\\begin{flushleft}\n" + "\n\n\\medskip\n".join(blocks) + "\n\\end{flushleft}"


def _latex(text: str) -> str:
    return printable(text).translate(_LATEX)


def latex_table(section: Section) -> str:
    width = len(section.header or section.rows[0])
    layout = "l" * section.labels + "r" * (width - section.labels)
    if not section.header and width == 2:
        layout = r"lp{0.7\linewidth}"
    rows = [" & ".join(map(_latex, row)) + r" \\" for row in section.rows]
    if section.cut is not None:
        rule = rf"\dotfill\ \emph{{{section.cut_label}}} \dotfill"
        rows.insert(section.cut, rf"\multicolumn{{{width}}}{{c}}{{{rule}}} \\")
    if section.header:
        rows[:0] = [" & ".join(map(_latex, section.header)) + r" \\", r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{layout}}}", r"\hline", *rows, r"\hline\end{tabular}"])


def as_csv(report: Report) -> str:
    rows: list[Sequence[str]] = [[report.title]]
    if report.formula is not None:
        rows.append(["Formula", report.formula])
    for section in sections(report):
        body = list(section.rows)
        if section.cut is not None:
            body.insert(section.cut, [section.cut_label])
        rows += [[], *([section.header] if section.header else []), *body]
    rows += [[]] * bool(report.notes) + [["Note", note] for note in report.notes]
    return csv_rows(rows)


def csv_rows(rows: Sequence[Sequence[str]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([map(_inert, row) for row in rows])
    return out.getvalue()


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = printable(cell)
    runs = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return "'" + cell if runs else cell
