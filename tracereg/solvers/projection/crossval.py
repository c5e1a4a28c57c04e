"""Cross-validation over ranks and ridge penalties, on the compressed folds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tracereg.core.options import Options
from tracereg.core.rows import Rows
from tracereg.core.solver import as_observed
from tracereg.linalg.arrays import Array, Mask
from tracereg.linalg.columns import chunks
from tracereg.linalg.factor import Factor
from tracereg.linalg.projection import Projection, project
from tracereg.linalg.threads import parallel_map
from tracereg.solvers.projection import passes
from tracereg.solvers.projection.downdate import Candidates, Downdate, rows_by_fold
from tracereg.solvers.projection.passes import Fold
from tracereg.solvers.projection.ridge import FirstFit, Ridge, penalty_grid
from tracereg.solvers.projection.scaling import Scaling, scaling_for

# Tuned on the real data of benchmarks.regression_accuracy.
# With ridge="auto", a higher rank must lower the held-out error by this share.
_LEAST_GAIN = 0.002
# The standard errors by which adapted penalties must beat a common one.
_LEAD_TO_ADAPT = 1
# Where they cost far more than it, they are tried only if the relevances vary by this share more
# than chance would make them.
_LEAST_EXCESS = 0.05
# The standard errors by which a fit without residuals must beat rank 0, unless the global test
# rejects at this level.
_LEAD_OVER_RANK_ZERO = 3
_GLOBAL_LEVEL = 0.01

# Errors are tied if they differ by this share of themselves, or this share of that of rank 0.
_TIED = 1e-10
_TIED_NEAR_ZERO = 1e-24
# The relative and absolute floors that keep the reciprocals of squared singular values finite.
_RELATIVE_FLOOR = 1e-30
_ABSOLUTE_FLOOR = 1e-150


@dataclass(frozen=True)
class Tuning:
    """The winner, with the held-out error per cell of each rank in the winner's family."""

    rank: int
    penalty: float
    adapted: bool
    soft: bool
    error: Array
    standard_error: Array
    folds: int
    global_pvalue: float


class _Candidate(NamedTuple):
    """A position in the table of errors, whose axes are these."""

    adapted: int = 0
    penalty: int = 0
    soft: int = 0
    rank: int = 0


def shrinkage(values: Array, rank: int, soft: bool) -> Array:
    """The factor on each kept component: 1, or with a soft cut 1 − (d_{rank + 1} / d_j)²."""
    cut = values[rank] if soft and rank < len(values) else 0.0
    return 1 - (cut / values[:rank]) ** 2


class FoldErrors(NamedTuple):
    """A fold's held-out sums of squares, by the fields of `_Candidate`."""

    errors: Array
    rows: int


def penalties_for(whole: Projection, options: Options) -> Array:
    return penalty_grid(whole) if options.ridge == "auto" else np.array([options.ridge or 0.0])


def held_out_errors(rows: Rows, whole: Projection, options: Options) -> list[FoldErrors]:
    """Ridge fits that leave no residuals need no refit in each fold."""
    if options.ridge and whole.is_wide and whole.rank and not rows.splits:
        by_fold = rows_by_fold(rows, passes.assigned(rows, options, whole), whole)
        if by_fold is not None and len(by_fold) > 1:
            return _by_downdates(whole, by_fold, options)
    return _by_refits(whole, passes.folds(rows, as_observed, options, whole), options)


def _by_refits(whole: Projection, folds: Iterable[Fold], options: Options) -> list[FoldErrors]:
    penalties = penalties_for(whole, options)
    found = []
    for fold in folds:
        train = project(fold.train, whole.layout)
        # A rare response may hardly vary in a fold, which would make its held-out values decisive.
        scaling = scaling_for(whole if "scaling" in options.learned else train, options.scaling)
        tables = [
            each.outside_span + _by_rank(each.candidates, penalties, each.size, whole)
            for each in _rotated_folds(train, fold.test, scaling, options)
        ]
        found.append(FoldErrors(np.array(tables), fold.test.count))
    return found


def _by_downdates(whole: Projection, by_fold: list[Array], options: Options) -> list[FoldErrors]:
    penalties = penalties_for(whole, options)
    first_fit = FirstFit.of(whole, scaling_for(whole, options.scaling))
    downdate = Downdate(whole, first_fit)
    size = first_fit.responses.size
    families = [False]
    if options.ridge == "auto" and first_fit.excess_dispersion() > _LEAST_EXCESS:
        families.append(True)

    def of_fold(held_out: Array) -> FoldErrors:
        bases = (downdate.basis(held_out, adapted) for adapted in families)
        fits = (partial(downdate.candidates, held_out, basis) for basis in bases)
        tables = [_by_rank(candidates, penalties, size, whole) for candidates in fits]
        return FoldErrors(np.array(tables), len(held_out))

    return parallel_map(of_fold, by_fold)


def tune(
    whole: Projection, folds: list[FoldErrors], options: Options, global_pvalue: float = np.nan
) -> Tuning:
    """Where evidence is needed, it may come from the folds or from the `global_test`."""
    kinds_of_cut = 2 if options.ridge == "auto" else 1
    # By fold, and then by the fields of `_Candidate`.
    errors = np.array([fold.errors[:, :, :kinds_of_cut] for fold in folds])
    cells = [fold.rows * whole.response.shape[1] for fold in folds]
    sizes = np.reshape(cells, (-1, 1, 1, 1, 1))
    mean = errors.sum(axis=0) / sizes.sum()
    standard_error = _standard_error(errors, sizes)
    scores = mean
    if options.ridge == "auto" and options.fixed_rank is None and not options.one_se:
        scores = np.where(_are_safe_cuts(errors, sizes), mean, np.inf)

    # The simpler candidate stays unless the other is significantly better.
    winner = _best(scores, standard_error, options)
    if winner.adapted:
        with_common_penalty = _best(scores[:1], standard_error, options)
        if not _beats(errors, winner, with_common_penalty, _LEAD_TO_ADAPT):
            winner = with_common_penalty
    needs_lead = options.needs_evidence and not global_pvalue < _GLOBAL_LEVEL
    if needs_lead and not _beats(errors, winner, _Candidate(), _LEAD_OVER_RANK_ZERO):
        winner = winner._replace(rank=0)
    family = winner.adapted, winner.penalty, winner.soft
    return Tuning(
        rank=winner.rank,
        penalty=float(penalties_for(whole, options)[winner.penalty]),
        adapted=bool(winner.adapted),
        soft=bool(winner.soft),
        error=mean[family],
        standard_error=standard_error[family],
        folds=len(cells),
        global_pvalue=global_pvalue,
    )


def _standard_error(errors: Array, sizes: Array) -> Array:
    """Of the mean per cell, from the sums of folds of these sizes."""
    mean = errors.sum(axis=0) / sizes.sum()
    variance = np.sum(sizes * (errors / sizes - mean) ** 2, axis=0) / sizes.sum()
    return np.sqrt(variance / max(len(errors) - 1, 1))


def _are_safe_cuts(errors: Array, sizes: Array) -> Mask:
    """Which candidates do as well as the best ridge of full rank, with a standard error to spare.

    A component of noise costs little once ridge has shrunk it, and a real one much if it is cut.
    Among so many candidates, some would cut a real one and win by luck.
    """
    uncut = errors[:, :, :, :1, -1:]
    best = uncut.sum(axis=0, keepdims=True).argmin(axis=2, keepdims=True)
    reference = np.take_along_axis(uncut, best, axis=2)
    losses = errors - reference * (1 + _LEAST_GAIN) - _TIED_NEAR_ZERO * errors.max()
    return losses.sum(axis=0) / sizes.sum() + _standard_error(losses, sizes) <= 0


def _best(mean: Array, standard_error: Array, options: Options) -> _Candidate:
    """The best candidate of the lowest rank that is good enough, or of the rank that is fixed."""
    if options.fixed_rank is None:
        best = np.unravel_index(mean.argmin(), mean.shape)
        least_gain = _LEAST_GAIN if options.ridge == "auto" else _TIED
        rounding = _TIED_NEAR_ZERO * mean[np.isfinite(mean)].max()
        slack = rounding + options.one_se * standard_error[best]
        good_enough = mean[best] * (1 + least_gain) + slack
        rank = int((mean <= good_enough).any(axis=(0, 1, 2)).argmax())
    else:
        rank = min(options.fixed_rank, mean.shape[-1] - 1)
    adapted, penalty, soft = np.unravel_index(mean[..., rank].argmin(), mean.shape[:-1])
    return _Candidate(int(adapted), int(penalty), int(soft), rank)


def _beats(errors: Array, first: _Candidate, second: _Candidate, standard_errors: float) -> bool:
    """A paired comparison, relative within each fold so that no outlier dominates it."""
    of_first = errors[:, *first]
    of_second = errors[:, *second]
    gains = (of_second - of_first) / (of_second + of_first + np.finfo(float).tiny)
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(max(len(gains) - 1, 1)))


def _rotated_folds(
    train: Projection, test: Factor, scaling: Scaling, options: Options
) -> Iterator[_RotatedFold]:
    """One for each family of penalties, with the centre and slopes taken from ``train``."""
    z = train.layout.covariates
    width = train.layout.width
    rows = test.about(train.mean)
    x = rows[:, z:width] - rows[:, :z] @ train.on_covariates(train.design[:, z:])
    y = scaling.apply(rows[:, width:] - rows[:, :z] @ train.on_covariates(train.response))
    projected = scaling.apply(train.projected)
    outside_span = 0.0
    if y.shape[1] > train.rank:
        # Every fit lies in the span of the projected responses, which is the smaller space.
        span, square = np.linalg.qr(projected.T)
        inside = y @ span
        outside_span = float(np.sum((y - inside @ span.T) ** 2))
        projected = square.T
        y = inside
    if not options.ridge:
        orthonormal_x = x @ train.solve(np.eye(train.rank))
        yield _RotatedFold(np.ones(train.rank), projected, orthonormal_x, y, outside_span)
        return
    for adapted in (False, True) if options.ridge == "auto" else (False,):
        basis = Ridge.of(train, scaling, 0.0, adapted).basis
        yield _RotatedFold(basis.values, basis.left.T @ projected, x @ basis.right, y, outside_span)


@dataclass(frozen=True)
class _RotatedFold:
    """One fold, in coordinates in which the training predictors are orthogonal.

    ``norms`` are their lengths, ``projected`` is the training response, and ``outside_span`` is the
    part of the held-out sum of squares that no fit can explain.
    """

    norms: Array
    projected: Array
    test_x: Array
    test_y: Array
    outside_span: float

    @property
    def size(self) -> int:
        return max(self.projected.size, self.test_y.size)

    def candidates(self, penalties: Array) -> Candidates:
        gain = self.norms / (self.norms**2 + penalties[:, None])
        coefficients = gain[:, :, None] * self.projected
        explained = (self.projected.T * self.norms) @ coefficients
        return Candidates(explained, self.test_x @ coefficients, self.test_y)


def _by_rank(
    candidates: Callable[[Array], Candidates], penalties: Array, size: int, whole: Projection
) -> Array:
    """Held-out sums of squares by penalty, hard or soft cut, and every rank that all rows allow.

    Each penalty takes about ``size`` numbers of memory.
    """
    parts = [_errors(candidates(penalties[x])) for x in chunks(len(penalties), size)]
    errors = np.concatenate(parts)
    ranks = np.arange(min(whole.projected.shape) + 1)
    return errors[:, :, np.minimum(ranks, errors.shape[2] - 1)]


def _errors(candidates: Candidates) -> Array:
    squares, right = np.linalg.eigh(candidates.explained)
    squares = np.maximum(squares[:, ::-1], 0)
    right = np.ascontiguousarray(right[:, :, ::-1])
    fit = candidates.predictions @ right
    observed = candidates.observed @ right
    error = fit - observed
    # Sums of errors, never differences, so that a tiny noise is not lost.
    along_kept = _running_sums(_dots(error, error))
    along_dropped = _running_sums(_dots(observed, observed)[:, ::-1])[:, ::-1]
    hard = along_kept + along_dropped
    # A soft cut at d takes (d / d_j)² of each kept component's fit away.
    inverse = 1 / np.maximum(squares, _RELATIVE_FLOOR * squares[:, :1] + _ABSOLUTE_FLOOR)
    cut = np.column_stack([squares, np.zeros(len(squares))])
    quadratic = cut**2 * _running_sums(inverse**2 * _dots(fit, fit))
    linear = 2 * cut * _running_sums(inverse * _dots(fit, error))
    return np.stack([hard, hard + (quadratic - linear)], axis=1)


def _dots(first: Array, second: Array) -> Array:
    """The inner products of matching columns, for each penalty."""
    return np.einsum("lij,lij->lj", first, second)


def _running_sums(values: Array) -> Array:
    """Sums of the first 0, 1, 2, ... entries of each row."""
    sums = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values, axis=1, out=sums[:, 1:])
    return sums
