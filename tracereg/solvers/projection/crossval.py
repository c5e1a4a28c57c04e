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
from tracereg.solvers.projection.scaling import Scaling, scaling_for

# Tuned on the real data of benchmarks.regression_accuracy.
# With ridge="auto", a higher rank must lower the held-out error by this share.
_LEAST_GAIN = 0.002
# The standard errors by which adapted penalties must beat a common one.
_LEAD_TO_ADAPT = 1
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


def tune(
    whole: Projection, folds: Iterable[Fold], options: Options, global_pvalue: float = np.nan
) -> Tuning:
    """Where evidence is needed, it may come from the folds or from the `global_test`."""
    tunes_all = options.ridge == "auto"
    penalties = penalty_grid(whole) if tunes_all else np.array([options.ridge or 0.0])
    kinds_of_cut = 2 if tunes_all else 1
    max_rank = min(whole.projected.shape)
    tables = []
    cells = []
    for fold in folds:
        train = project(fold.train, whole.layout)
        # A rare response may hardly vary in a fold, which would make its held-out values decisive.
        scaling = scaling_for(whole if "scaling" in options.learned else train, options.scaling)
        families = _rotated_folds(train, fold.test, scaling, options)
        tables.append([each.errors(penalties, max_rank)[:, :kinds_of_cut] for each in families])
        cells.append(fold.test.count * whole.response.shape[1])
    errors = np.array(tables)  # By fold, and then by the fields of `_Candidate`.
    sizes = np.reshape(cells, (-1, 1, 1, 1, 1))
    mean = errors.sum(axis=0) / sizes.sum()
    variance = np.sum(sizes * (errors / sizes - mean) ** 2, axis=0) / sizes.sum()
    standard_error = np.sqrt(variance / max(len(cells) - 1, 1))

    # The simpler candidate stays unless the other is significantly better.
    winner = _best(mean, standard_error, options)
    if winner.adapted:
        with_common_penalty = _best(mean[:1], standard_error, options)
        if not _beats(errors, winner, with_common_penalty, _LEAD_TO_ADAPT):
            winner = with_common_penalty
    needs_lead = options.needs_evidence and not global_pvalue < _GLOBAL_LEVEL
    if needs_lead and not _beats(errors, winner, _Candidate(), _LEAD_OVER_RANK_ZERO):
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
        global_pvalue=global_pvalue,
    )


def _best(mean: Array, standard_error: Array, options: Options) -> _Candidate:
    """The best candidate of the lowest rank that is good enough, or of the rank that is fixed."""
    if options.fixed_rank is None:
        best = np.unravel_index(mean.argmin(), mean.shape)
        least_gain = _LEAST_GAIN if options.ridge == "auto" else _TIED
        slack = _TIED_NEAR_ZERO * mean.flat[0] + options.one_se * standard_error[best]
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

    def errors(self, penalties: Array, max_rank: int) -> Array:
        """Held-out sums of squares by penalty, hard or soft cut, and rank up to ``max_rank``."""
        size = max(self.projected.size, self.test_y.size)
        errors = np.concatenate([self._errors(penalties[x]) for x in chunks(len(penalties), size)])
        ranks = np.minimum(np.arange(max_rank + 1), errors.shape[2] - 1)
        return self.outside_span + errors[:, :, ranks]

    def _errors(self, penalties: Array) -> Array:
        gain = self.norms / (self.norms**2 + penalties[:, None])
        coefficients = gain[:, :, None] * self.projected
        squares, right = np.linalg.eigh((self.projected.T * self.norms) @ coefficients)
        squares = np.maximum(squares[:, ::-1], 0)
        right = right[:, :, ::-1]
        fit = self.test_x @ coefficients @ right
        observed = self.test_y @ right
        error = fit - observed
        # Sums of errors, never differences, so that a tiny noise is not lost.
        along_kept = _running_sums(_dots(error, error))
        along_dropped = _running_sums(_dots(observed, observed)[:, ::-1])[:, ::-1]
        hard = along_kept + along_dropped
        # A soft cut at d takes (d / d_j)² of each kept component's fit away.
        inverse = 1 / np.maximum(squares, _RELATIVE_FLOOR * squares[:, :1] + _ABSOLUTE_FLOOR)
        cut = np.pad(squares, [(0, 0), (0, 1)])
        quadratic = cut**2 * _running_sums(inverse**2 * _dots(fit, fit))
        linear = 2 * cut * _running_sums(inverse * _dots(fit, error))
        return np.stack([hard, hard + (quadratic - linear)], axis=1)


def _dots(first: Array, second: Array) -> Array:
    """The inner products of matching columns, for each penalty."""
    return np.einsum("lij,lij->lj", first, second)


def _running_sums(values: Array) -> Array:
    """Sums of the first 0, 1, 2, ... entries of each row."""
    return np.pad(np.cumsum(values, axis=1), [(0, 0), (1, 0)])
