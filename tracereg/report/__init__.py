"""Summaries and plots. This layer formats what the results give it, and computes nothing."""

from tracereg.report.content import (
    Report,
    Section,
    coefficient_section,
    number,
    spectrum_section,
)

__all__ = ["Report", "Section", "coefficient_section", "number", "spectrum_section"]
