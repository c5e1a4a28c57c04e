"""Cross-validation over ranks and ridge penalties, on the factors of the folds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tracereg.linalg.arrays import Array
from tracereg.linalg.columns import chunks
from tracereg.linalg.factor import Factor
from tracereg.regression.options import Options
from tracereg.regression.projection import Projection, project
from tracereg.regression.scaling import scaling_for

_PENALTIES_PER_DECADE = 3


@dataclass(frozen=True)
class Tuning:
    """The winner, with the held-out error per cell of each rank at the winning penalty."""

    rank: int
    ridge: float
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
    penalties = _grid(whole) if options.ridge == "auto" else np.array([options.ridge or 0.0])
    most = min(whole.projected.shape)
    errors, sizes = [], []
    for train, test in splits:
        fold = _Fold.of(project(train, whole.layout), test, options.scaling, penalties.any())
        errors.append(fold.errors(penalties, most))
        sizes.append(test.count * fold.responses)
    # Axes: fold, penalty, hard or soft cut, rank.
    errors, sizes = np.array(errors)[:, :, : 1 + (options.ridge == "auto")], np.array(sizes)
    mean = errors.sum(axis=0) / sizes.sum()
    shares = (sizes / sizes.sum())[:, None, None, None]
    spread = (shares * (errors / sizes[:, None, None, None] - mean) ** 2).sum(axis=0)
    standard_error = np.sqrt(spread / max(len(sizes) - 1, 1))
    penalty, soft, rank = _winner(mean, standard_error, options)
    ridge, curve = float(penalties[penalty]), (penalty, soft)
    return Tuning(rank, ridge, bool(soft), mean[curve], standard_error[curve], len(sizes))


def _winner(mean: Array, standard_error: Array, options: Options) -> tuple[int, int, int]:
    if not isinstance(options.rank, str):
        rank = min(options.rank, mean.shape[2] - 1)
        penalty, soft = np.unravel_index(mean[:, :, rank].argmin(), mean.shape[:2])
        return int(penalty), int(soft), rank
    penalty, soft, rank = best = np.unravel_index(mean.argmin(), mean.shape)
    slack = standard_error[best] if options.one_se else 0.0
    # Differences at the size of rounding error must not buy a component.
    good = mean[penalty, soft] <= mean[best] * (1 + 1e-10) + 1e-24 * mean[0, 0, 0] + slack
    return int(penalty), int(soft), int(good.argmax())


def _grid(whole: Projection) -> Array:
    """From a penalty that leaves almost nothing to one that changes almost nothing."""
    squares = whole.standardized.values**2 if whole.rank else np.ones(1)
    high, low = 30 * squares[0], max(squares[-1] / 100, squares[0] * 1e-14)
    return np.geomspace(high, low, round(_PENALTIES_PER_DECADE * np.log10(high / low)))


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
    responses: int

    @classmethod
    def of(cls, train: Projection, test: Factor, scaling_name: str | None, ridge: bool) -> _Fold:
        z, width = train.layout.conditions, train.layout.width
        rows, scaling = test.about(train.mean), scaling_for(train, scaling_name)
        x = rows[:, z:width] - rows[:, :z] @ train.on_conditions(train.design[:, z:])
        y = scaling.apply(rows[:, width:] - rows[:, :z] @ train.on_conditions(train.response))
        projected, outside, responses = scaling.apply(train.projected), 0.0, y.shape[1]
        if ridge:
            basis = train.standardized
            sizes, x, projected = basis.values, x @ basis.right, basis.left.T @ projected
        else:
            sizes, x = np.ones(train.rank), x @ train.solve(np.eye(train.rank))
        if responses > train.rank:
            span, square = np.linalg.qr(projected.T)
            outside = float(np.sum((y - (inside := y @ span) @ span.T) ** 2))
            projected, y = square.T, inside
        return cls(sizes, projected, x, y, outside, max(responses, 1))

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
