import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

from numpyro_bnp.distributions.enriched_process import EnrichedDirichletProcess
from numpyro_bnp.utils import intervals
from tests.distributions.compiling import compute
from tests.distributions.references import enriched_urn
from tests.distributions.table import EXTREMES
from tests.monte_carlo import assert_mean

OUTER, INNER = np.array([1.2, 0.5, 0.8]), np.array([[0.6, 0.9], [2.0, 0.5], [0.3, 0.7]])
X, Y = np.array([1, 0, 1]), np.array([1, 1, 0])
RECTANGLE = (-1, 1), (0, 1)


def build_discrete_process():
    return EnrichedDirichletProcess(
        OUTER.sum(),
        dist.Categorical(OUTER / OUTER.sum()),
        lambda x: jnp.asarray(INNER.sum(1))[x],
        lambda x: dist.Categorical(jnp.asarray(INNER / INNER.sum(1, keepdims=True))[x]),
    )


def build_continuous_process():
    return EnrichedDirichletProcess(1.5, dist.Normal(), lambda x: 1 + jnp.tanh(x) ** 2, dist.Normal)


def compute_moments(process):
    return process.mean(*RECTANGLE), process.variance(*RECTANGLE)


@pytest.mark.parametrize("num_data", [0, 3])
def test_moments_with_atomic_bases_are_those_of_the_urn(num_data):
    def summarize():
        process = build_discrete_process().posterior(X[:num_data], Y[:num_data])
        return compute_moments(process), process.conditional_moments(np.arange(3), RECTANGLE[1])

    (mean, variance), conditional = compute(summarize)
    outer, inner = OUTER.copy(), INNER.copy()
    np.add.at(outer, X[:num_data], 1)
    np.add.at(inner, (X[:num_data], Y[:num_data]), 1)
    cells = [(0, 1), (1, 1)]
    once = sum(enriched_urn([cell], outer, inner) for cell in cells)
    twice = sum(enriched_urn([first, second], outer, inner) for first in cells for second in cells)
    np.testing.assert_allclose([mean, variance], [once, twice - once**2], rtol=1e-5)
    np.testing.assert_allclose(conditional, stats.beta.stats(*inner.T[::-1]), rtol=1e-5)


def test_moments_with_continuous_bases_are_those_of_the_thesis():
    def probability(x):
        return stats.norm.cdf(1 - x) - stats.norm.cdf(-x)

    def second_moment(x):
        concentration = 1 + np.tanh(x) ** 2
        return probability(x) * (1 + concentration * probability(x)) / (concentration + 1)

    mean, square = (
        integrate.quad(lambda x, f=f: f(x) * stats.norm.pdf(x), -1, 1)[0]
        for f in (probability, second_moment)
    )
    found = compute(lambda: compute_moments(build_continuous_process()))
    np.testing.assert_allclose(found, [mean, (square - mean**2) / 2.5], rtol=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: build_discrete_process().posterior(X[:1], Y[:1]).posterior(X[1:], Y[1:]),
        pytest.param(build_discrete_process, marks=pytest.mark.slow),
        pytest.param(
            lambda: build_continuous_process().posterior(X * 0.5, Y), marks=pytest.mark.slow
        ),
    ],
    ids=["atomic posterior", "atomic", "continuous posterior"],
)
def test_draws_have_the_stated_moments(build):
    def summarize():
        process = jax.tree.map(jnp.asarray, build())
        measures = process.sample(jax.random.key(0), (3000,), truncation=(20, 20))
        return measures.probability(), measures.probability(*RECTANGLE), compute_moments(process)

    totals, masses, (mean, variance) = compute(summarize)
    np.testing.assert_allclose(totals, 1, rtol=1e-5)
    assert_mean(masses, mean, resolution=0.007)
    assert_mean((masses - mean) ** 2 / variance, 1, resolution=0.07)


@pytest.mark.slow
def test_vector_draws_at_extreme_concentrations():
    x, y = np.array([[1.0, 2.0], [1.0, 2.0]]), np.array([[5.0, 5.0], [6.0, 6.0]])

    def draw(concentration):
        base = dist.Normal(np.zeros(2)).to_event(1)
        process = EnrichedDirichletProcess(
            concentration, base, concentration, lambda x: dist.Normal(x, 1e-3).to_event(1)
        )
        measure = process.posterior(x, y).sample(jax.random.key(0), truncation=(30, 30))
        return measure.weights, *measure.sample(jax.random.key(1), (500,))

    weights, new_x, new_y = compute(jax.vmap(draw), np.array(EXTREMES))
    np.testing.assert_allclose(weights.sum(-1), 1, rtol=1e-5)
    seen, fresh = np.isin(new_y, y).all(-1), (np.abs(new_y - new_x) < 0.01).all(-1)
    assert (seen != fresh).all()
    assert (new_x[seen] == x[0]).all()
    assert seen[0].mean() > 0.9 > 0.1 > seen[1].mean()


def test_integrals_over_intervals_that_leave_the_support():
    def integrals(rate):
        cases = (dist.Gamma(2.0, rate), (-3, np.inf)), (dist.Poisson(rate), (-2.5, 3))
        return jnp.array([jnp.vdot(*intervals.build_quadrature(*case)) for case in cases])

    values, slopes = compute(lambda rate: jax.jvp(integrals, [rate], [1.0]), 2.0)
    counts = np.arange(4)
    terms = counts * stats.poisson.pmf(counts, 2)
    np.testing.assert_allclose(values, [1, terms.sum()], rtol=1e-4)
    np.testing.assert_allclose(slopes, [-0.5, terms @ (counts / 2 - 1)], rtol=1e-3)
