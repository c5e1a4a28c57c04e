"""The check that responses hold only what their families can have."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from tracereg.arguments import listing
from tracereg.core.families.distribution import COUNTS, Distribution
from tracereg.core.rows import Block, Rows
from tracereg.formula.design import Design
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks

# A count that was computed, or read from a file of floats, may be off by this share.
_ROUNDING = 1e-9


def check_outcomes(
    distribution: Distribution, rows: Rows, labels: pd.Index, design: Design
) -> bool:
    """Also says whether a binomial variable holds shares, and not just 0 and 1."""
    extremes: Array = rows.reduce(partial(_extremes, len(distribution.names)), np.fmax)
    _check_values(distribution, extremes, labels, design)
    return bool(np.any(~np.isnan(extremes[2]) & distribution.are("binomial")))


def _extremes(count: int, block: Block) -> Array:
    """For each variable: minus its least value, its greatest, and any that is not whole."""
    extremes = np.full((3, count), np.nan)
    for rows in chunks(len(block), block.response.width):
        values = block.response.read(rows)
        is_broken = np.abs(values - np.rint(values)) > _ROUNDING * np.maximum(np.abs(values), 1)
        broken = np.where(is_broken, values, np.nan)
        for found, own in zip(extremes, [-values, values, broken], strict=True):
            if block.row is None:
                np.fmax(found, np.fmax.reduce(own, axis=0), out=found)
            else:
                np.fmax.at(found, block.column_codes[rows], own[:, 0])
    return extremes


def _check_values(
    distribution: Distribution, extremes: Array, labels: pd.Index, design: Design
) -> None:
    least, greatest, broken = extremes * [[-1], [1], [1]]
    are_counts = distribution.are(*COUNTS)
    are_shares = distribution.are("binomial")
    counts = "counts: whole numbers from 0. For a rate, give the count and offset(log(exposure))"
    shares = "0 and 1. For successes among several trials, pass trials="
    levels = "only the levels that it was fitted to"
    if design.per_trial:
        shares = "from no successes to as many as there are trials"
    faults = [
        (are_counts & (least < 0), least, counts),
        (are_counts & ~np.isnan(broken), broken, counts),
        (are_shares & (least < 0), least, shares),
        (are_shares & (greatest > 1), greatest, shares),
        (least < distribution.scores[:, 0], least, levels),
        (greatest > np.fmax.reduce(distribution.scores, axis=1), greatest, levels),
    ]
    if "weights" not in design:
        faults.append((are_shares & ~np.isnan(broken), broken, f"{shares}, or weights= for shares"))
    for is_faulty, values, takes in faults:
        if is_faulty.any():
            first, *others = np.flatnonzero(is_faulty)
            names = labels.tolist()
            unit = " times its trials" * design.per_trial
            also = f" The same holds for {listing(repr(names[x]) for x in others)}." * bool(others)
            raise ValueError(
                f"Column {names[first]!r} has {values[first]:g}{unit}, but "
                f"family={distribution.names[first]!r} takes {takes}.{also}"
            )
