"""Cross-validation over ranks and ridge penalties, on the factors of the folds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.factor import Factor
from tracereg.regression.options import Options
from tracereg.regression.projection import Projection, project
from tracereg.regression.ridge import Ridge, penalty_grid
from tracereg.regression.scaling import scaling_for

# When all is tuned, a component must lower the held-out error by this share to be worth having.
_WORTHWHILE = 0.002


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


def shrinkage(values: Array, rank: int, soft: bool) -> Array:
    """What each kept component is multiplied by: 1, or less the nearer it is to the cut."""
    cut = values[rank] if soft and rank < len(values) else 0.0
    return 1 - (cut / values[:rank]) ** 2


def tune(whole: Projection, splits: Iterable[tuple[Factor, Factor]], options: Options) -> Tuning:
    """``splits`` are the factors of the training and of the held-out rows."""
    tunes_all, most = options.ridge == "auto", min(whole.projected.shape)
    penalties = penalty_grid(whole) if tunes_all else np.array([options.ridge or 0.0])
    tables, cells = [], []
    for train, test in splits:
        folds = _folds(project(train, whole.layout), test, options)
        tables.append([fold.errors(penalties, most)[:, : 1 + tunes_all] for fold in folds])
        cells.append(test.count * whole.response.shape[1])
    # Axes: fold, common or adapted penalties, penalty, hard or soft cut, rank.
    errors: Array = np.array(tables)
    sizes = np.reshape(cells, (-1, 1, 1, 1, 1))
    mean = errors.sum(axis=0) / sizes.sum()
    spread = np.sum(sizes * (errors / sizes - mean) ** 2, axis=0) / sizes.sum()
    standard_error = np.sqrt(spread / max(len(sizes) - 1, 1))
    winner = _winner(mean, standard_error, options)
    # The simpler candidate stays unless it loses by more than the luck of the folds.
    if winner[0] and not _beats(
        errors, winner, common := _winner(mean[:1], standard_error, options), 1
    ):
        winner = common
    if options.needs_evidence and not _beats(errors, winner, (0, 0, 0, 0), 3):
        winner = (*winner[:3], 0)
    adapted, penalty, soft, rank = winner
    curves = mean[adapted, penalty, soft], standard_error[adapted, penalty, soft]
    return Tuning(rank, float(penalties[penalty]), bool(adapted), bool(soft), *curves, len(sizes))


def _winner(mean: Array, standard_error: Array, options: Options) -> tuple[int, ...]:
    if isinstance(options.rank, str):
        best = np.unravel_index(mean.argmin(), mean.shape)
        # Differences at the size of rounding error must not buy a component either.
        bar = mean[best] * (1 + (_WORTHWHILE if options.ridge == "auto" else 1e-10))
        bar += 1e-24 * mean.flat[0] + options.one_se * standard_error[best]
        rank = int((mean <= bar).any(axis=(0, 1, 2)).argmax())
    else:
        rank = min(options.rank, mean.shape[-1] - 1)
    return *map(int, np.unravel_index(mean[..., rank].argmin(), mean.shape[:-1])), rank


def _beats(errors: Array, first: tuple, second: tuple, standard_errors: float) -> bool:
    """A paired comparison, relative within each fold so that one outlier cannot drown it."""
    ours, theirs = errors[:, *first], errors[:, *second]
    gains = (theirs - ours) / (theirs + ours + np.finfo(float).tiny)
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(max(len(gains) - 1, 1)))


def _folds(train: Projection, test: Factor, options: Options) -> Iterator[_Fold]:
    """One split for each family of penalties, with all that is learned taken from ``train``."""
    z, width = train.layout.conditions, train.layout.width
    rows, scaling = test.about(train.mean), scaling_for(train, options.scaling)
    x = rows[:, z:width] - rows[:, :z] @ train.on_conditions(train.design[:, z:])
    y = scaling.apply(rows[:, width:] - rows[:, :z] @ train.on_conditions(train.response))
    projected, outside = scaling.apply(train.projected), 0.0
    if y.shape[1] > train.rank:
        span, square = np.linalg.qr(projected.T)
        outside = float(np.sum((y - (inside := y @ span) @ span.T) ** 2))
        projected, y = square.T, inside
    if not options.ridge:
        yield _Fold(np.ones(train.rank), projected, x @ train.solve(np.eye(train.rank)), y, outside)
        return
    for adapted in (False, True)[: 1 + (options.ridge == "auto")]:
        basis = Ridge.of(train, scaling, 0.0, adapted).basis
        yield _Fold(basis.values, basis.left.T @ projected, x @ basis.right, y, outside)


@dataclass(frozen=True)
class _Fold:
    """One split, in coordinates in which the training predictors are orthogonal.

    ``sizes`` are their norms, ``projected`` is the training response, and ``outside`` is the part
    of the held-out sum of squares that no fit can reach.
    """

    sizes: Array
    projected: Array
    test_x: Array
    test_y: Array
    outside: float

    def errors(self, penalties: Array, most: int) -> Array:
        """Held-out sums of squares by penalty, hard or soft cut, and rank from 0 to ``most``."""
        size = max(self.projected.size, self.test_y.size)
        errors = np.concatenate([self._errors(penalties[x]) for x in chunks(len(penalties), size)])
        ranks = np.minimum(np.arange(most + 1), errors.shape[2] - 1)
        return self.outside + errors[:, :, ranks]

    def _errors(self, penalties: Array) -> Array:
        gain = (self.sizes / (self.sizes**2 + penalties[:, None]))[:, :, None]
        coefficients = gain * self.projected
        squares, right = np.linalg.eigh((self.projected.T * self.sizes) @ coefficients)
        squares, right = np.maximum(squares[:, ::-1], 0), right[:, :, ::-1]
        fit, truth = self.test_x @ coefficients @ right, self.test_y @ right
        miss = fit - truth
        # Sums of errors, never differences, so that a tiny noise is not lost.
        hard = _head(_dots(miss, miss)) + _head(_dots(truth, truth)[:, ::-1])[:, ::-1]
        # A soft cut at d takes (d / d_j)² of each kept component's fit away.
        inverse = 1 / np.maximum(squares, 1e-30 * squares[:, :1] + 1e-150)
        cut = np.pad(squares, [(0, 0), (0, 1)])
        gained = cut**2 * _head(inverse**2 * _dots(fit, fit)) - 2 * cut * _head(
            inverse * _dots(fit, miss)
        )
        return np.stack([hard, hard + gained], axis=1)


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("lij,lij->lj", first, second)


def _head(values: Array) -> Array:
    """Sums of the first 0, 1, 2, ... entries of each row."""
    return np.pad(np.cumsum(values, axis=1), [(0, 0), (1, 0)])
