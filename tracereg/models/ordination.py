"""Correspondence and distance-based analyses: the regression, of transformed responses."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import replace

import numpy as np
import pandas as pd

from tracereg.arguments import check_choice, listing
from tracereg.core.geometry import Transformed, chi_square, principal_coordinates
from tracereg.data.containers import as_table, numeric_array, order_of
from tracereg.data.families import GAUSSIAN
from tracereg.data.rows import MemoryRows
from tracereg.data.types import UserData
from tracereg.formula.coding import Coding
from tracereg.formula.design import Design
from tracereg.formula.namespace import Namespace, caller_namespace
from tracereg.formula.reading import Sample, read_formula
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns
from tracereg.models.regression import ReducedRankRegression, roles
from tracereg.results.ordination import numbered

MOST_DISTANT_ROWS = 10_000
_R_NAMES = {"bray": "braycurtis", "manhattan": "cityblock"}
# These are meant for amounts, and give nonsense for values of both signs.
_OF_ABUNDANCES = ("braycurtis", "jaccard", "dice", "jensenshannon")


def cca(formula: str, data: UserData, missing: str = "drop") -> ReducedRankRegression:
    """Canonical correspondence analysis, for species that rise and fall along long gradients.

    The responses become chi-square standardized profiles, and each row is weighted by its total.

    Parameters
    ----------
    formula : str
        As for `rsc`, with abundances on the left. A species that never occurs is left out.
    data : DataFrame or mapping
    missing : {"drop", "raise"}

    Returns
    -------
    ReducedRankRegression
        ``fit("full")`` is vegan's ``cca``, and ``fit()`` keeps the axes that stand above the noise.
    """
    design, rows = _read(formula, data, caller_namespace(), missing)
    counts = _abundances(design, rows)
    if not counts.any(axis=1).all():
        empty = listing(map(repr, rows.index[counts.sum(axis=1) == 0].tolist()))
        raise ValueError(f"These rows hold no species, and so have no profile: {empty}. Drop them.")
    occurs = np.flatnonzero(counts.any(axis=0))
    return _model(design, rows, chi_square(counts[:, occurs]), design.names("response")[occurs])


def dbrda(
    formula: str, data: UserData, distance: UserData = "braycurtis", missing: str = "drop"
) -> ReducedRankRegression:
    """Distance-based redundancy analysis. Its ``anova()`` is PERMANOVA.

    Parameters
    ----------
    formula : str
        As for `rsc`. The left side may also name a square matrix of distances, or be empty if
        ``distance`` is one.
    data : DataFrame or mapping
    distance : str, callable, or square or condensed matrix
        A metric of `scipy.spatial.distance.pdist`, or the distances between the rows of ``data``.
        Those in a DataFrame are matched by label.
    missing : {"drop", "raise"}

    Returns
    -------
    ReducedRankRegression
        Of the principal coordinates. ``fit("full")`` is vegan's ``dbrda``.
    """
    from scipy.spatial.distance import pdist, squareform

    namespace = caller_namespace()
    count = len(as_table(data))
    if not 2 <= count <= MOST_DISTANT_ROWS:
        raise ValueError(f"dbrda takes 2 to {MOST_DISTANT_ROWS:,} rows, not {count:,}.")
    is_metric = isinstance(distance, str) or callable(distance)
    written = formula
    left = formula.partition("~")[0].strip()
    if is_metric and _are_distances(named := namespace.get(left), count):
        distance = named
        is_metric = False
        formula = formula[formula.find("~") :]
        left = ""
    if not (left or is_metric):  # The reader needs some response to count the rows by.
        namespace = ChainMap({"_no_response": np.zeros((count, 1))}, namespace)  # type: ignore[arg-type]
        formula = "_no_response " + formula
    design, rows = _read(formula, data, namespace, missing)

    values = rows.block.response.dense()
    if is_metric:
        distance = _R_NAMES.get(distance, distance)
        values = _abundances(design, rows) if distance in _OF_ABUNDANCES else values
        metric = distance if isinstance(distance, str) else getattr(distance, "__name__", "given")
        distances = squareform(pdist(values, distance))
    else:
        metric = "given"
        distances = _given(distance, rows)
    _check_distances(distances, rows.index)
    if left:
        centred = values - values.mean(axis=0)
        rows = replace(rows, values=centred, column_labels=design.names("response"))
    found = principal_coordinates(distances, metric)
    labels = pd.Index(numbered("PCo", found.response.shape[1]))
    return _model(replace(design, formula=written), rows, found, labels)


def _read(
    formula: str, data: UserData, namespace: Namespace, missing: str
) -> tuple[Design, MemoryRows]:
    check_choice("missing", missing, ("drop", "raise"))
    design, rows = read_formula(formula, data, roles, namespace, missing=missing)
    if not design.intercept or "offset" in design:
        raise ValueError("An ordination has an intercept, and no offset.")
    return design, rows.in_memory("This ordination")


def _abundances(design: Design, rows: MemoryRows) -> Array:
    values = rows.block.response.dense()
    if (values < 0).any():
        names = listing(map(repr, design.names("response")[values.min(axis=0) < 0]))
        raise ValueError(
            f"Abundances cannot be negative, as they are in {names}. For measurements, use rsc, or "
            "dbrda with distance='euclidean'."
        )
    return values


def _are_distances(value: UserData, count: int) -> bool:
    """Whether the caller's variable is a square or a condensed matrix of them."""
    if not isinstance(value, pd.DataFrame | np.ndarray):
        return False
    if value.shape != (count, count):
        return value.shape == (count * (count - 1) // 2,) and value.shape != (count,)
    square = np.asarray(value)
    return (
        square.dtype.kind in "fiu" and not square.diagonal().any() and np.allclose(square, square.T)
    )


def _given(distance: UserData, rows: MemoryRows) -> Array:
    from scipy.spatial.distance import squareform

    distances = np.asarray(numeric_array(distance, "distance"), float)
    count = rows.given
    if distances.shape == (count * (count - 1) // 2,):
        distances = squareform(distances)
    if distances.shape != (count, count):
        raise ValueError(f"distance must have the shape {count, count}, not {distances.shape}.")
    order = np.arange(count)
    if isinstance(distance, pd.DataFrame) and rows.tables[0].labelled:
        order = order_of(distance.index, rows.given_index, "distance")
    order = order if rows.kept is None else order[rows.kept]
    return distances[np.ix_(order, order)]


def _check_distances(distances: Array, index: pd.Index) -> None:
    if not np.isfinite(distances).all():
        first, second = index[np.argwhere(~np.isfinite(distances))[0]].tolist()
        raise ValueError(
            f"The distance between the rows {first!r} and {second!r} is undefined. If they hold no "
            "species, drop them."
        )
    slack = 1e-8 * distances.max()
    is_symmetric = np.abs(distances - distances.T).max() <= slack
    if not is_symmetric or distances.min() < -slack or distances.diagonal().max() > slack:
        raise ValueError(
            "Distances must be symmetric and not negative, with a diagonal of 0. Turn "
            "similarities s into 1 - s."
        )
    if not distances.any():
        raise ValueError("All distances are 0, so there is nothing to explain.")


def _model(
    design: Design, rows: MemoryRows, found: Transformed, labels: pd.Index
) -> ReducedRankRegression:
    codings = dict(design.codings)
    codings["response"] = Coding.of_columns("numbers", labels.tolist())
    block = replace(
        rows.block,
        response=Columns.of(found.response),
        weights=found.weights,
        shape=(rows.block.shape[0], len(labels)),
    )
    design = replace(design, codings=codings, geometry=found.geometry)
    return ReducedRankRegression._of(Sample(design, replace(rows, block=block)), GAUSSIAN)
