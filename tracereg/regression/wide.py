"""Projecting very many responses a strip at a time, so that no copy of them is ever held."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracereg.arguments import check_size
from tracereg.linalg.aliasing import column_norms, negligible
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import Columns, chunks
from tracereg.linalg.factor import compress
from tracereg.linalg.threads import parallel_map, pieces
from tracereg.regression.projection import Layout, Projection, RowProducts, project


def project_strips(
    design: Columns, response: Columns, weights: Array | None, layout: Layout
) -> Projection:
    """The projection is linear in the responses, so that of the identity is its operator."""
    count, q = response.length, response.width
    probe = project(compress(design.beside(Columns.of(np.eye(count))), weights), layout)
    operator, fitted = np.vstack([probe.response, probe.residual]), len(probe.response)
    check_size(fitted, q, "The projected responses", "Use fewer predictors or responses.")
    shares, first = probe.mean[layout.width :], probe.condition_rank
    top, mean, norms, residual_norms = np.empty((fitted, q)), *np.empty((3, q))

    def project_some(part: slice) -> Array:
        products = np.zeros((2, len(operator) - first, len(operator) - first))
        for span in chunks(part.stop, 2 * count, least=count, start=part.start):
            strip = response.narrowed(span).read(slice(None))
            # Subtracting a row first makes a constant response exactly zero.
            start = strip[0] * layout.intercept
            strip -= start
            mean[span], strip = start + shares @ strip, operator @ strip
            top[:, span], residual_norms[span] = strip[:fitted], column_norms(strip[fitted:])
            sizes = column_norms(strip)
            varies = sizes > negligible(sizes, np.sqrt(probe.weight) * np.abs(mean[span]))
            norms[span], rest = sizes * varies, strip[first:]
            products[0] += rest @ rest.T
            rest *= np.sqrt(count - layout.intercept) / np.where(varies, sizes, np.inf)
            products[1] += rest @ rest.T
        return products

    products = np.sum(parallel_map(project_some, pieces(q, 4 * count**2 * q, most=4)), axis=0)
    return replace(
        probe,
        mean=np.r_[probe.mean[: layout.width], mean],
        norms=np.r_[probe.norms[: layout.width], norms],
        response=top,
        residual=RowProducts(*products),
        residual_norms=residual_norms,
    )
