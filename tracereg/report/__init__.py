"""Summaries and plots. This layer formats what the results give it, and computes nothing."""

from tracereg.report.content import (
    Line,
    Report,
    Section,
    coefficient_section,
    number,
    spectrum_section,
)

__all__ = ["Line", "Report", "Section", "coefficient_section", "number", "spectrum_section"]
