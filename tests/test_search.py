"""The rank search and the evidence that steers it, against brute force."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import tracereg as tr
from tracereg.core.covariates import Covariates
from tracereg.core.options import Options
from tracereg.core.search import MARGIN, Search
from tracereg.core.solver import as_observed
from tracereg.linalg.packed import unpack
from tracereg.simulate import column_masks, complete_design
from tracereg.solvers.matrices.gauss_newton import GaussNewton, balanced_factors
from tracereg.solvers.matrices.stack import Sample, Stack
from tracereg.solvers.tasks import population
from tracereg.solvers.tasks.intercepts import Tasks
from tracereg.solvers.tasks.moments import WhitenedTasks
from tracereg.solvers.tasks.sweep import Sweeps

OPTIONS = Options(method="refined")


@dataclass(frozen=True)
class ToyFit:
    rank: int
    deviance: float
    rss: float = 0.0


@dataclass(frozen=True)
class Toy:
    """Each rank's deviance nears its known limit geometrically."""

    limits: list
    rate: float
    tolerance = 1e-4

    @property
    def max_rank(self):
        return len(self.limits) - 1

    def empty(self):
        return ToyFit(0, self.limits[0])

    def resume(self):
        return None

    def grow(self, fit):
        return ToyFit(fit.rank + 1, self.limits[fit.rank + 1] + 500)

    def drop(self, fit):
        return ToyFit(fit.rank - 1, self.limits[fit.rank - 1] + 500)

    def step(self, fit):
        limit = self.limits[fit.rank]
        return ToyFit(fit.rank, limit + self.rate * (fit.deviance - limit))


@given(st.lists(st.integers(-30, 400), min_size=1, max_size=8), st.floats(0.05, 0.9))
def test_stopping_early_never_changes_which_rank_wins(gains, rate):
    gains = np.sort(gains)[::-1] + 0.5
    limits = list(-np.cumsum([0, *gains]))
    outcome = Search(Toy(limits, rate), OPTIONS).run()
    assert outcome.best.rank == np.argmin(limits + MARGIN * np.arange(len(limits)))
    assert outcome.best.deviance == pytest.approx(limits[outcome.best.rank], abs=0.01)


def matrix_moves(seed, shape=(5, 6), strength=0.5, options=OPTIONS):
    rank = min(seed % 4, *shape)
    sample = complete_design(150, shape, rank, strength=strength, random_state=seed)
    block = tr.TraceRegression(sample.y, sample.X, intercept=False).fit(0).rows.block
    stack = Stack.of(sample.X, Covariates.of(block, None))
    return GaussNewton(Sample(stack, sample.y), 150, options)


def task_moves(seed, options=OPTIONS):
    sample = column_masks(400, (5, 20), seed % 4, strength=2.5, random_state=seed)
    block = (
        tr.MultiTaskRegression(sample.y, sample.X, sample.task, intercept=False).fit(0).rows.block
    )
    return Sweeps(WhitenedTasks.of(Tasks.of(block, as_observed(block)).moments), options)


def converged(moves, fit, steps=300):
    for _ in range(steps):
        fit = moves.step(fit)
    return fit


@pytest.mark.parametrize("make", [matrix_moves, task_moves])
def test_the_search_finds_the_rank_that_converging_every_rank_finds(make):
    found = []
    for seed in range(12):
        moves = make(seed)
        fit = moves.empty()
        scores = [fit.deviance]
        while fit.rank < moves.max_rank and (start := moves.grow(fit)):
            fit = converged(moves, start, 60)
            scores.append(fit.deviance + MARGIN * fit.rank)
        found.append(Search(moves, OPTIONS).run().best.rank)
        # The search stops at the first rank that does not pay, which can miss only a near tie.
        assert found[-1] == np.argmax(np.diff(scores, append=np.inf) > 0)
        assert scores[found[-1]] < min(scores) + 1
    assert len(set(found)) > 2


def test_the_deviance_of_matrices_is_the_evidence_that_integration_gives(rng):
    """Given a, the model is linear in b, which integrates exactly. A grid takes care of a."""
    options = replace(OPTIONS, sigma=1.0)
    moves = matrix_moves(1, (2, 8), 1.5, options)
    X, y = moves.sample.stack.X, moves.sample.y
    fit = converged(moves, moves.grow(moves.empty()))
    ridge = fit.ridges[0]
    axis = np.linspace(-5, 5, 200) / np.sqrt(ridge)
    a = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    precision = np.einsum("gi,gk,ijkl->gjl", a, a, np.einsum("nij,nkl->ijkl", X, X))
    precision += ridge * np.eye(8)
    shift = a @ np.tensordot(y, X, 1)
    explained = np.einsum("gj,gj->g", shift, np.linalg.solve(precision, shift[..., None])[..., 0])
    given_a = (explained - np.linalg.slogdet(precision / ridge)[1]) / 2
    prior = stats.norm.logpdf(a, scale=ridge**-0.5).sum(axis=1) + 2 * np.log(axis[1] - axis[0])
    log_factor = logsumexp(given_a + prior)
    # Laplace's approximation sees one of the two modes, (a, b) and (-a, -b).
    ours = (moves.empty().deviance - fit.deviance) / 2 + np.log(2)
    assert ours == pytest.approx(log_factor, abs=0.5)


def test_the_degrees_of_freedom_of_matrices_are_the_trace_of_the_hat_matrix():
    moves = matrix_moves(2, strength=1)
    fit = Search(moves, OPTIONS).run().best
    jacobian = moves.sample.stack.jacobian(*balanced_factors(fit.matrix))
    assert_allclose(fit.used_dof, np.sum((jacobian @ fit.root) ** 2), rtol=1e-6)


def test_the_scores_of_tasks_are_integrated_out_exactly(rng):
    designs = rng.standard_normal((6, 4, 2))
    y = rng.standard_normal((6, 4))
    prior = population.population_with(np.array([0.5, -1]), np.array([[2, 0.6], [0.6, 1]]))
    equations = population.Equations(
        designs.transpose(0, 2, 1) @ designs, np.einsum("tnk,tn->tk", designs, y)
    )
    scores = population.scores_given(prior, equations)
    ours = np.sum(y**2) + equations.misfit(scores.posteriors).sum() + scores.divergence
    exact = sum(
        stats.multivariate_normal.logpdf(
            v, X @ prior.mean, np.eye(4) + X @ prior.root @ prior.root.T @ X.T
        )
        for X, v in zip(designs, y, strict=True)
    )
    assert_allclose(ours + y.size * np.log(2 * np.pi), -2 * exact)


def test_the_deviance_of_tasks_bounds_the_evidence_closely(rng):
    """Given the loadings, the scores integrate exactly. Importance sampling does the rest."""
    moves = task_moves(1, replace(OPTIONS, sigma=1.0))
    fit = converged(moves, moves.grow(moves.empty()))
    mean = fit.loadings.mean[:, 0]
    proposal = stats.multivariate_t(mean, 3 * fit.loadings.cov[:, 0, :, 0], df=5, seed=rng)
    u = proposal.rvs(20_000)
    gram = np.einsum("di,tij,dj->dt", u, unpack(moves.tasks.packed), u)
    shift = u @ moves.tasks.cross.T
    centre = fit.population.mean[0]
    variance = np.sum(fit.population.root**2)
    given_u = 2 * shift * centre - gram * centre**2 - np.log1p(variance * gram)
    given_u += variance * (shift - gram * centre) ** 2 / (1 + variance * gram)
    prior = stats.norm.logpdf(u, scale=np.sqrt(fit.loadings.scatter(5)[0, 0])).sum(axis=1)
    exact = logsumexp(given_u.sum(axis=1) / 2 + prior - proposal.logpdf(u)) - np.log(len(u))
    bound = (moves.empty().deviance - fit.deviance) / 2
    assert 0 < exact - bound < 1


@pytest.mark.parametrize("seed", range(1, 4))
def test_each_sweep_over_tasks_lowers_the_deviance(seed):
    moves = task_moves(seed)
    fit = moves.step(moves.grow(moves.empty()))
    for _ in range(30):
        before = fit.deviance
        fit = moves.step(fit)
        assert fit.deviance <= before + 1e-8


@pytest.mark.parametrize("seed", range(4))
def test_completion_keeps_the_components_that_the_exact_solution_of_a_full_table_keeps(seed):
    """Nakajima, Sugiyama, Babacan and Tomioka (2013): with the noise known, variational Bayes keeps
    the values above about 1.06 (√m1 + √m2) σ. None here lies near that."""
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.standard_normal((size, 3)))[0] for size in (80, 60))
    edge = np.sqrt(80) + np.sqrt(60)
    table = left * (edge * np.array([4, 2, 0.2])) @ right.T + rng.standard_normal((80, 60))
    results = tr.MatrixCompletion(table, effects="none").fit(sigma=1)
    assert results.rank == np.sum(np.linalg.svd(table)[1] > 1.06 * edge) == 2
    assert (results.selection.log_evidence[1:3] > 0).all()
