"""Formulas: R's syntax in front of patsy.

`tokens` and `parser` read the text, and hand products to patsy in `crossing`. An `expression` is a
piece of Python, which may call R's `functions` and stateful `transforms`. `learning` finds their
states and each factor's levels, and `contrasts` has patsy lay out the columns. A `coding` stores
the outcome for one role, and a `design` applies them all to rows.
"""
