"""Projecting very many responses a strip at a time, so that no copy of them is ever held."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from operator import iadd

import numpy as np

from tracereg.arguments import check_size
from tracereg.linalg.aliasing import column_norms, negligible
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.factor import compress
from tracereg.linalg.projection import Layout, Projection, RowProducts, project
from tracereg.linalg.threads import parallel_map, pieces


def project_strips(
    design: Columns, response: Columns, weights: Array | None, layout: Layout
) -> Projection:
    count = response.length
    q = response.width
    constant = int(layout.intercept)
    # One response is enough to learn which columns of the design are kept.
    design_only = project(compress(design.beside(response.narrowed(slice(0, 1))), weights), layout)
    k = design_only.rank
    check_size(count + k, count + k, "The rows' products", "Use fewer rows.")
    remedy = "Use fewer predictors or responses."
    check_size(len(design_only.kept), q, "The projected responses", remedy)
    roots = np.ones((count, 1)) if weights is None else np.sqrt(weights)[:, None]
    columns = design.read(slice(None), design_only.mean[: layout.width]) * roots
    basis = np.linalg.qr(np.hstack([roots[:, :constant], columns[:, design_only.kept]]))[0]
    to_mean = basis[:, :constant].T @ roots[:, 0] / design_only.weight
    projected = np.empty((len(design_only.kept), q))
    mean = np.empty(q)
    norms = np.empty(q)
    residual_norms = np.empty(q)

    def project_strip(span: slice) -> Array:
        """Fill in these responses, and give the products of their rows, plain and standardized."""
        strip = response.narrowed(span)
        # Subtracting a row first makes a constant response exactly zero.
        first_row = strip.read(slice(0, 1))[0] * constant
        rows = np.empty((k + count, strip.width), order=strip.order)
        residual = strip.read(slice(None), first_row, out=rows[k:])
        if weights is not None:
            residual *= roots
        coordinates = basis.T @ residual
        residual -= np.matmul(basis, coordinates, out=np.empty_like(residual))
        mean[span] = first_row + to_mean @ coordinates[:constant]
        projected[:, span] = coordinates[constant:]
        rows[:k] = projected[design_only.covariate_rank :, span]
        residual_norms[span] = column_norms(residual)
        sizes = np.hypot(column_norms(projected[:, span]), residual_norms[span])
        varies = sizes > negligible(sizes, np.sqrt(design_only.weight) * np.abs(mean[span]))
        norms[span] = sizes * varies
        products = np.empty((2, k + count, k + count))
        np.matmul(rows, rows.T, out=products[0])
        rows *= np.sqrt(count - constant) / np.where(varies, sizes, np.inf)
        np.matmul(rows, rows.T, out=products[1])
        return products

    def project_some(part: slice) -> Array:
        spans = chunks(part.stop, 2 * count, least=count, start=part.start)
        return reduce(iadd, map(project_strip, spans))

    parts = pieces(q, 2 * count**2 * q, most=4 if q > 8 * count else 2)
    products = reduce(iadd, parallel_map(project_some, parts))
    return replace(
        design_only,
        mean=np.r_[design_only.mean[: layout.width], mean],
        norms=np.r_[design_only.norms[: layout.width], norms],
        design=basis[:, constant:].T @ columns,
        response=projected,
        residual=RowProducts(plain=products[0], standardized=products[1]),
        residual_norms=residual_norms,
        constant=None if design_only.constant is None else basis.T @ roots[:, 0],
    )
