"""Linear hypotheses about coefficients, and lists of a model's terms, read from text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import patsy

from tracereg.arguments import listing
from tracereg.data.table import Table, key_of
from tracereg.data.types import UserData
from tracereg.formula.design import Design
from tracereg.formula.namespace import Namespace
from tracereg.formula.parser import parse
from tracereg.linalg.arrays import Array


def linear_hypothesis(hypothesis: UserData, terms: pd.Index) -> tuple[Array, Array]:
    """L and the column c of L B = c, from anything that statsmodels' ``wald_test`` takes."""
    names = list(map(key_of, terms))
    if isinstance(hypothesis, str) and not any("`" in name for name in names):
        hypothesis = hypothesis.replace("`", "")
    try:
        constraint = patsy.DesignInfo(names).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(
            f"Cannot read the hypothesis: {error}\nWrite it as 'a = b, c = 0' in the coefficients, "
            f"which are {listing(map(repr, names), most=10)}."
        ) from None
    return np.asarray(constraint.coefs), np.asarray(constraint.constants)


def terms_named(group: str | Sequence[str], design: Design, namespace: Namespace) -> list[int]:
    """The positions of the terms in the right side of a formula, or in a list of names."""
    coding = design["predictors"]
    position = {frozenset(term): number for number, term in enumerate(coding.terms)}
    by_name = dict(zip(coding.term_names, position.values(), strict=True))
    found = []
    for text in map(key_of, [group] if isinstance(group, str) else group):
        if text in by_name:
            found.append(by_name[text])
            continue
        columns = [*coding.columns, *(lag.column for lag in design.lags.values()), "(response)"]
        table = Table(pd.DataFrame(columns=list(dict.fromkeys(columns))))
        try:
            terms = parse(f"`(response)` ~ {text.lstrip('~')}", table, namespace, (), {}).terms
            found += [position[frozenset(term)] for term in terms]
        except (KeyError, ValueError):
            raise ValueError(
                f"{text!r} is not made of the model's terms, which are "
                f"{listing(coding.term_names, most=10)}. Put it in the model's formula first."
            ) from None
    return list(dict.fromkeys(found))
