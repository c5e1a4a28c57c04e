"""From formulas and arrays to labelled columns of numbers, and the same again for new rows.

The stages, in order: `containers` wraps the data as a `table`; `tokens` and `parser` read the
formula; `survey` and `learning` find levels and transform states; `contrasts` lays out the columns;
`coding` and `design` store the outcome and apply it. `sample` runs them all for a model.
"""

from tracereg.formula.coding import Coding, Part
from tracereg.formula.containers import align, array_table, as_table
from tracereg.formula.design import Design, Encoded
from tracereg.formula.namespace import caller_namespace
from tracereg.formula.parser import Formula, Term, variables_of
from tracereg.formula.sample import Argument, Sample, read_arrays, read_formula
from tracereg.formula.table import Table

__all__ = [
    "Argument",
    "Coding",
    "Design",
    "Encoded",
    "Formula",
    "Part",
    "Sample",
    "Table",
    "Term",
    "align",
    "array_table",
    "as_table",
    "caller_namespace",
    "read_arrays",
    "read_formula",
    "variables_of",
]
