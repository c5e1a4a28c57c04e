"""The statsmodels ``Summary`` that every model returns."""

from __future__ import annotations

from dataclasses import replace

from statsmodels.iolib.summary import Summary as StatsmodelsSummary
from statsmodels.iolib.table import SimpleTable

from tracereg.report import markup, text
from tracereg.report.content import Report, Section


class _Table(SimpleTable):
    """One table of a summary, which escapes names as the whole does."""

    def __init__(self, section: Section) -> None:
        super().__init__([list(row) for row in section.rows], list(section.header) or None)
        self._section = section

    def as_html(self, **formats: object) -> str:
        return markup.html_table(self._section)

    def as_latex_tabular(self, center: bool = True, **formats: object) -> str:
        table = markup.latex_table(self._section)
        return f"\\begin{{center}}\n{table}\n\\end{{center}}" if center else table

    def as_csv(self, **formats: object) -> str:
        return markup.csv_rows(self.data)


class Summary(StatsmodelsSummary):
    """One screen about a fit, as text, HTML, LaTeX or CSV.

    The formats are written here because statsmodels' own tables do not escape users' names.
    """

    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report = report
        self.tables = [_Table(section) for section in markup.sections(report) if section.rows]

    def _with_extra_text(self) -> Report:
        extra = self.extra_txt.splitlines() if self.extra_txt else []
        return replace(self._report, notes=[*self._report.notes, *extra])

    def as_text(self) -> str:
        return text.as_text(self._with_extra_text())

    def as_html(self) -> str:
        return markup.as_html(self._with_extra_text())

    def as_latex(self) -> str:
        return markup.as_latex(self._with_extra_text())

    def as_csv(self) -> str:
        return markup.as_csv(self._with_extra_text())

    def __repr__(self) -> str:
        return self.as_text()
