"""Cross-validation over ranks and ridge penalties, on the compressed folds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracereg.core.options import Options
from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.factor import Factor
from tracereg.linalg.projection import Projection, project
from tracereg.solvers.projection.passes import Fold
from tracereg.solvers.projection.ridge import Ridge, penalty_grid
from tracereg.solvers.projection.scaling import scaling_for

# Tuned on the real data of benchmarks.regression_accuracy.
# When all is tuned, a component must lower the held-out error by this share to be worth having.
_WORTHWHILE = 0.002
# The standard errors by which adapted penalties must beat a common one.
_LEAD_TO_ADAPT = 1
# The standard errors by which a fit without residuals must beat rank 0.
_LEAD_OVER_NOTHING = 3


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


class _Candidate(NamedTuple):
    """A position in the table of errors, whose axes are these."""

    adapted: int = 0
    penalty: int = 0
    soft: int = 0
    rank: int = 0


def shrinkage(values: Array, rank: int, soft: bool) -> Array:
    """What each kept component is multiplied by: 1, or less the nearer it is to the cut."""
    cut = values[rank] if soft and rank < len(values) else 0.0
    return 1 - (cut / values[:rank]) ** 2


def tune(whole: Projection, folds: Iterable[Fold], options: Options) -> Tuning:
    tunes_all = options.ridge == "auto"
    penalties = penalty_grid(whole) if tunes_all else np.array([options.ridge or 0.0])
    kinds_of_cut = 2 if tunes_all else 1
    most = min(whole.projected.shape)
    tables = []
    cells = []
    for fold in folds:
        families = _rotated_folds(project(fold.train, whole.layout), fold.test, options)
        tables.append([each.errors(penalties, most)[:, :kinds_of_cut] for each in families])
        cells.append(fold.test.count * whole.response.shape[1])
    errors = np.array(tables)
    sizes = np.reshape(cells, (-1, 1, 1, 1, 1))
    mean = errors.sum(axis=0) / sizes.sum()
    variance = np.sum(sizes * (errors / sizes - mean) ** 2, axis=0) / sizes.sum()
    standard_error = np.sqrt(variance / max(len(cells) - 1, 1))

    # The simpler candidate stays unless it loses by more than the luck of the folds.
    winner = _winner(mean, standard_error, options)
    if winner.adapted:
        with_common_penalty = _winner(mean[:1], standard_error, options)
        if not _beats(errors, winner, with_common_penalty, _LEAD_TO_ADAPT):
            winner = with_common_penalty
    if options.needs_evidence and not _beats(errors, winner, _Candidate(), _LEAD_OVER_NOTHING):
        winner = winner._replace(rank=0)
    family = winner.adapted, winner.penalty, winner.soft
    return Tuning(
        rank=winner.rank,
        penalty=float(penalties[winner.penalty]),
        adapted=bool(winner.adapted),
        soft=bool(winner.soft),
        error=mean[family],
        standard_error=standard_error[family],
        folds=len(cells),
    )


def _winner(mean: Array, standard_error: Array, options: Options) -> _Candidate:
    """The best candidate of the lowest rank that is good enough, or of the rank that is fixed."""
    if options.fixed_rank is None:
        best = np.unravel_index(mean.argmin(), mean.shape)
        # Differences at the size of rounding error must not buy a component either.
        good_enough = mean[best] * (1 + (_WORTHWHILE if options.ridge == "auto" else 1e-10))
        good_enough += 1e-24 * mean.flat[0] + options.one_se * standard_error[best]
        rank = int((mean <= good_enough).any(axis=(0, 1, 2)).argmax())
    else:
        rank = min(options.fixed_rank, mean.shape[-1] - 1)
    adapted, penalty, soft = np.unravel_index(mean[..., rank].argmin(), mean.shape[:-1])
    return _Candidate(int(adapted), int(penalty), int(soft), rank)


def _beats(errors: Array, first: _Candidate, second: _Candidate, standard_errors: float) -> bool:
    """A paired comparison, relative within each fold so that one outlier cannot drown it."""
    ours = errors[:, *first]
    theirs = errors[:, *second]
    gains = (theirs - ours) / (theirs + ours + np.finfo(float).tiny)
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(max(len(gains) - 1, 1)))


def _rotated_folds(train: Projection, test: Factor, options: Options) -> Iterator[_RotatedFold]:
    """One for each family of penalties, with all that is learned taken from ``train``."""
    z = train.layout.covariates
    width = train.layout.width
    rows = test.about(train.mean)
    scaling = scaling_for(train, options.scaling)
    x = rows[:, z:width] - rows[:, :z] @ train.on_covariates(train.design[:, z:])
    y = scaling.apply(rows[:, width:] - rows[:, :z] @ train.on_covariates(train.response))
    projected = scaling.apply(train.projected)
    unreachable = 0.0
    if y.shape[1] > train.rank:
        # Every fit lies in the span of the projected responses, which is the smaller space.
        span, square = np.linalg.qr(projected.T)
        inside = y @ span
        unreachable = float(np.sum((y - inside @ span.T) ** 2))
        projected = square.T
        y = inside
    if not options.ridge:
        test_x = x @ train.solve(np.eye(train.rank))
        yield _RotatedFold(np.ones(train.rank), projected, test_x, y, unreachable)
        return
    for adapted in (False, True) if options.ridge == "auto" else (False,):
        basis = Ridge.of(train, scaling, 0.0, adapted).basis
        yield _RotatedFold(basis.values, basis.left.T @ projected, x @ basis.right, y, unreachable)


@dataclass(frozen=True)
class _RotatedFold:
    """One fold, in coordinates in which the training predictors are orthogonal.

    ``norms`` are their lengths, ``projected`` is the training response, and ``unreachable`` is the
    part of the held-out sum of squares that no fit can explain.
    """

    norms: Array
    projected: Array
    test_x: Array
    test_y: Array
    unreachable: float

    def errors(self, penalties: Array, most: int) -> Array:
        """Held-out sums of squares by penalty, hard or soft cut, and rank from 0 to ``most``."""
        size = max(self.projected.size, self.test_y.size)
        errors = np.concatenate([self._errors(penalties[x]) for x in chunks(len(penalties), size)])
        ranks = np.minimum(np.arange(most + 1), errors.shape[2] - 1)
        return self.unreachable + errors[:, :, ranks]

    def _errors(self, penalties: Array) -> Array:
        gain = self.norms / (self.norms**2 + penalties[:, None])
        coefficients = gain[:, :, None] * self.projected
        squares, right = np.linalg.eigh((self.projected.T * self.norms) @ coefficients)
        squares = np.maximum(squares[:, ::-1], 0)
        right = right[:, :, ::-1]
        fit = self.test_x @ coefficients @ right
        truth = self.test_y @ right
        miss = fit - truth
        # Sums of errors, never differences, so that a tiny noise is not lost.
        along_kept = _running_sums(_dots(miss, miss))
        along_dropped = _running_sums(_dots(truth, truth)[:, ::-1])[:, ::-1]
        hard = along_kept + along_dropped
        # A soft cut at d takes (d / d_j)² of each kept component's fit away.
        inverse = 1 / np.maximum(squares, 1e-30 * squares[:, :1] + 1e-150)
        cut = np.pad(squares, [(0, 0), (0, 1)])
        quadratic = cut**2 * _running_sums(inverse**2 * _dots(fit, fit))
        linear = 2 * cut * _running_sums(inverse * _dots(fit, miss))
        return np.stack([hard, hard + (quadratic - linear)], axis=1)


def _dots(first: Array, second: Array) -> Array:
    """The inner products of matching columns, for each penalty."""
    return np.einsum("lij,lij->lj", first, second)


def _running_sums(values: Array) -> Array:
    """Sums of the first 0, 1, 2, ... entries of each row."""
    return np.pad(np.cumsum(values, axis=1), [(0, 0), (1, 0)])
