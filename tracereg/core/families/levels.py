"""Responses that take one of K levels, which ``y`` numbers from 0."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from tracereg.core.families.family import (
    LARGEST_LINK,
    Derivatives,
    Steps,
    averaged,
    quantile_in,
    steps_in,
)
from tracereg.linalg.arrays import Array


def indicators(y: Array, size: int, smoothing: Array | float = 0.0) -> Array:
    """1 for each cell's level, along a new last axis, plus half the smoothing for every level."""
    return (y[..., None] == np.arange(size)) + np.asarray(smoothing)[..., None] / 2


def _at_level(values: Array, y: Array) -> Array:
    values = np.broadcast_to(values, (*y.shape, values.shape[-1]))
    return np.take_along_axis(values, y.astype(np.intp)[..., None], -1)[..., 0]


class CutDerivatives(NamedTuple):
    """For each cut: its ``score``, and its information ``through_eta``, which is also the negative
    of that between it and η. ``of_gaps`` is the further information about the gaps between cuts."""

    score: Array
    through_eta: Array
    of_gaps: Array


def cut_information(through_eta: Array, of_gaps: Array) -> Array:
    """The matrix of the information about the cuts, from sums of those fields."""
    identity = np.eye(through_eta.shape[-1])
    gaps = np.diff(identity, axis=0)
    return through_eta[..., None] * identity + (gaps.T * of_gaps[..., None, :]) @ gaps


@dataclass(frozen=True, eq=False)
class Ordinal:
    """Proportional odds: P(y ≤ k) = expit(cut_k − η). The mean is that of the levels' ``scores``.

    The chance of a level is a product, expit(cut_k − η) expit(η − cut_(k−1)) (1 − exp(−gap)), so
    the log-likelihood is a sum of binary ones and of a term for each gap.
    """

    weights: Array
    cuts: Array
    scores: Array

    def probabilities(self, eta: Array) -> Array:
        return np.exp(self._log_probabilities(eta))

    def mean(self, eta: Array) -> Array:
        return np.sum(self.probabilities(eta) * self.scores, axis=-1)

    def variance(self, eta: Array) -> Array:
        deviations = self.scores - self.mean(eta)[..., None]
        return np.sum(self.probabilities(eta) * deviations**2, axis=-1)

    def observed(self, y: Array) -> Array:
        return _at_level(self.scores, y)

    def derivatives(
        self, y: Array, eta: Array, smoothing: Array | float, expected: bool = False
    ) -> Derivatives:
        found = self.by_cuts(y, eta, smoothing, expected)
        # Raising η is lowering all cuts.
        return Derivatives(-found.score.sum(axis=-1), found.through_eta.sum(axis=-1))

    def by_cuts(
        self, y: Array, eta: Array, smoothing: Array | float, expected: bool = False
    ) -> CutDerivatives:
        counts = self.weights[..., None] * indicators(y, self.scores.shape[-1], smoothing)
        below = expit(np.clip(self.cuts - eta[..., None], -LARGEST_LINK, LARGEST_LINK))
        odds = 1 / np.expm1(np.minimum(np.diff(self.cuts), LARGEST_LINK))
        score = counts[..., :-1] - (counts[..., :-1] + counts[..., 1:]) * below
        widening = counts[..., 1:-1] * odds
        score[..., 1:] += widening
        score[..., :-1] -= widening
        if expected:
            counts = self.weights[..., None] * np.diff(below, prepend=0, append=1)
        return CutDerivatives(
            score=score,
            through_eta=(counts[..., :-1] + counts[..., 1:]) * below * (1 - below),
            of_gaps=counts[..., 1:-1] * odds * (1 + odds),
        )

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        return self.weights * _at_level(self._log_probabilities(eta), y)

    def deviance(self, y: Array, eta: Array) -> Array:
        return -2 * self.log_likelihood(y, eta)

    def steps(self, y: Array, eta: Array) -> Steps:
        return steps_in(self.probabilities(eta), y)

    def quantile(self, level: Array | float, eta: Array, variance: Array) -> Array:
        codes = quantile_in(averaged(self.probabilities, eta, variance), level)
        return np.where(np.isnan(codes), np.nan, self.observed(np.nan_to_num(codes)))

    def _log_probabilities(self, eta: Array) -> Array:
        distances = self.cuts - eta[..., None]
        logs = np.zeros((*eta.shape, self.scores.shape[-1]))
        logs[..., :-1] += log_expit(distances)
        logs[..., 1:] += log_expit(-distances)
        logs[..., 1:-1] += np.log(-np.expm1(-np.diff(self.cuts)))
        return logs


@dataclass(frozen=True, eq=False)
class Categorical:
    """The multinomial logit. η has a last axis, for the K − 1 log odds against the first level.

    A mean has the K probabilities along it, and the information is a matrix for each cell.
    """

    weights: Array

    def mean(self, eta: Array) -> Array:
        return softmax(_with_first(eta), axis=-1)

    probabilities = mean

    def derivatives(
        self, y: Array, eta: Array, smoothing: Array | float, expected: bool = False
    ) -> Derivatives:
        counts = self.weights[..., None] * indicators(y, eta.shape[-1] + 1, smoothing)
        chances = self.mean(eta)[..., 1:]
        fitted = counts.sum(axis=-1, keepdims=True) * chances
        information = fitted[..., None] * (np.eye(eta.shape[-1]) - chances[..., None, :])
        return Derivatives(counts[..., 1:] - fitted, information)

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        return self.weights * _at_level(log_softmax(_with_first(eta), axis=-1), y)

    def deviance(self, y: Array, eta: Array) -> Array:
        return -2 * self.log_likelihood(y, eta)

    def steps(self, y: Array, eta: Array) -> Steps:
        return steps_in(self.mean(eta), y)


def _with_first(eta: Array) -> Array:
    return np.concatenate([np.zeros_like(eta[..., :1]), eta], axis=-1)
