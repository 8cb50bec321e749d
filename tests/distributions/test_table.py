"""What every distribution must do. Each compiles one program to draw and one to score."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import biject_to
from scipy import stats

from tests.distributions.compiling import compute, jit_without_optimization
from tests.distributions.table import CONTINUOUS, DISCRETE
from tests.monte_carlo import assert_mean

NUM_DRAWS, NUM_SCORED = 8000, 20
MIN_P_VALUE = 1e-5


class Run:
    """A case's draws and densities in one precision, returned as NumPy doubles."""

    def __init__(self, case, double):
        self.case, self.double = case, double
        self.rounding = 1e-9 if double else 2e-5
        self._draw, self._score = (
            jit_without_optimization(self._draw),
            jit_without_optimization(self._score),
        )
        self.drawn = self.draw(case.arrays())
        self.draws = self.drawn["draws"]
        self.values = self.to_score(self.draws)
        self.scored = self.score(case.arrays(), self.values)

    def call(self, function, *args):
        with jax.enable_x64(self.double):
            results = function(*args)
        expected = np.float64 if self.double else np.float32
        assert all(leaf.dtype.kind != "f" or leaf.dtype == expected for leaf in results.values())
        return {
            k: np.asarray(v, float if v.dtype.kind == "f" else None) for k, v in results.items()
        }

    def rebuilt(self, parameters):
        components, structure = jax.tree.flatten(self.case.build(*parameters))
        return jax.tree.unflatten(structure, components)

    def _draw(self, parameters):
        distribution = self.rebuilt(parameters)
        draws = distribution.sample(jax.random.key(0), (NUM_DRAWS,))
        results = {"draws": draws, "inside": distribution.support(draws)}
        if not distribution.is_discrete:
            results |= {"mean": distribution.mean, "variance": distribution.variance}
        return results

    def _score(self, parameters, values):
        distribution = self.rebuilt(parameters)

        def density(parameters, values):
            return self.case.build(*parameters).log_prob(values)

        by_value = () if distribution.is_discrete else (1,)
        score = jax.value_and_grad(density, (0, *by_value))
        mapped, gradients = jax.vmap(score)(parameters, values[0])
        results = {
            "density": distribution.log_prob(values),
            "inside": distribution.support(values),
            "vmap": mapped,
        }
        return results | {f"gradient {i}": g for i, g in enumerate(jax.tree.leaves(gradients))}

    def draw(self, parameters):
        return self.call(self._draw, parameters)

    def score(self, parameters, values):
        return self.call(self._score, parameters, values)

    def to_score(self, draws):
        """Some draws, or one draw and then all candidates."""
        if self.case.candidates is None:
            return draws[:NUM_SCORED]
        return np.concatenate([draws[:1], np.stack([self.case.candidates] * 2, axis=1)])

    def reference_density(self, values, parameters):
        if self.case.candidates is None:
            return self.case.reference(values, *parameters)[0]
        with np.errstate(divide="ignore"):
            return np.log([self.case.reference(value, *parameters) for value in values])


_run = cache(Run)


def _fixture(cases):
    runs = [pytest.param((case, False), id=case.name) for case in cases]
    runs += [pytest.param((c, True), id=f"{c.name}-x64", marks=pytest.mark.slow) for c in cases]

    @pytest.fixture(params=runs)
    def run(request):
        return _run(*request.param)

    return run


run, continuous, discrete = map(_fixture, (CONTINUOUS + DISCRETE, CONTINUOUS, DISCRETE))


@pytest.mark.parametrize("case", CONTINUOUS + DISCRETE, ids=lambda case: case.name)
def test_shapes_of_an_expanded_distribution_and_its_support(case):
    def trace(parameters):
        distribution = case.build(*parameters)
        assert (distribution.batch_shape, distribution.event_shape) == ((), case.event_shape)
        assert distribution.is_discrete == (case.candidates is not None)
        distribution = jax.tree.map(jnp.asarray, distribution.expand((3, 1)))
        draws = distribution.sample(jax.random.key(0), (5,))
        return (
            draws,
            distribution.log_prob(draws),
            distribution.support(distribution.support.feasible_like(draws)),
        )

    shapes = [result.shape for result in jax.eval_shape(trace, case.member(0))]
    assert shapes == [(5, 3, 1, *case.event_shape), (5, 3, 1), (5, 3, 1)]


def test_draws_lie_in_the_support(run):
    assert run.draws.shape == (NUM_DRAWS, 2, *run.case.event_shape)
    assert run.drawn["inside"].shape == (NUM_DRAWS, 2)
    assert run.drawn["inside"].all()


def test_density_and_support_match_the_reference(run):
    for index in range(2):
        expected = run.reference_density(run.values[:, index], run.case.member(index))
        inside = run.scored["inside"][:, index]
        np.testing.assert_array_equal(inside, expected > -np.inf)
        found, expected = run.scored["density"][inside, index], expected[inside]
        np.testing.assert_allclose(found, expected, rtol=run.rounding, atol=run.rounding)


def test_vmap_is_batching(run):
    np.testing.assert_allclose(run.scored["vmap"], run.scored["density"][0], atol=run.rounding)


def test_gradient_matches_differences_of_the_reference(run):
    rng, step = np.random.default_rng(0), 1e-5
    for index in range(2):
        for position, parameter in enumerate(run.case.member(index)):
            direction, ends = rng.normal(size=parameter.shape), []
            for sign in (-1, 1):
                moved = run.case.member(index)
                moved[position] = parameter + sign * step * direction
                ends.append(run.reference_density(run.values[:1, index], moved).item())
            found = np.sum(run.scored[f"gradient {position}"][index] * direction)
            assert found == pytest.approx((ends[1] - ends[0]) / (2 * step), rel=1e-4, abs=2e-5)


def test_awkward_parameters_give_finite_draws_densities_and_gradients(run):
    parameters = run.case.arrays("awkward")
    drawn = run.draw(parameters)
    assert np.isfinite(drawn["draws"]).all()
    assert drawn["inside"].all()
    values = run.to_score(drawn["draws"])
    inside = run.score(parameters, values)["inside"].all(1)
    for value in values[inside][:NUM_SCORED]:
        scored = run.score(parameters, np.concatenate([value[None], values[1:]]))
        scored["density"] = scored["density"][inside]
        assert [name for name, result in scored.items() if not np.isfinite(result).all()] == []


def test_continuous_draws_fit_the_reference(continuous):
    for index in range(2):
        case = continuous.case
        _, uniforms = case.reference(continuous.draws[:, index], *case.member(index))
        assert stats.kstest(uniforms, "uniform").pvalue.min() > MIN_P_VALUE
        first, second = np.triu_indices(uniforms.shape[1], 1)
        assert_mean(uniforms[:, first] * uniforms[:, second], 1 / 4, resolution=0.004)


def test_moments(continuous):
    mean, variance = continuous.drawn["mean"], continuous.drawn["variance"]
    standardized = (continuous.draws - mean) / np.sqrt(variance)
    assert_mean(standardized, 0, resolution=0.018)
    assert_mean(standardized**2, 1, resolution=0.08)


def test_density_integrates_to_one_through_the_bijection(continuous):
    case, draws = continuous.case, continuous.draws

    @jit_without_optimization
    def integrand(parameters, draws, noise):
        distribution = case.build(*parameters)
        transform = biject_to(distribution.support)
        free = transform.inv(draws)
        assert transform.inverse_shape(draws.shape) == free.shape == noise.shape
        assert transform.forward_shape(free.shape) == draws.shape
        points = free.mean(0) + free.std(0) * noise
        values = transform(points)
        log_jacobian = transform.log_abs_det_jacobian(points, values) + jnp.log(free.std(0)).sum(-1)
        return {
            "density": distribution.log_prob(values) + log_jacobian,
            "round trip": transform(free),
        }

    size = case.reference(draws[:2, 0], *case.member(0))[1].shape[1]
    proposal = stats.multivariate_t(np.zeros(size), df=5, seed=0)
    noise = proposal.rvs((NUM_DRAWS, 2))
    results = continuous.call(integrand, case.arrays(), draws, noise)
    np.testing.assert_allclose(results["round trip"], draws, rtol=1e-4, atol=1e-5)
    assert_mean(np.exp(results["density"] - proposal.logpdf(noise)), 1, resolution=0.03)


def test_discrete_draws_fit_probabilities_that_sum_to_one(discrete):
    for index in range(2):
        inside = discrete.scored["inside"][1:, index]
        probabilities = np.exp(discrete.scored["density"][1:, index])[inside]
        assert probabilities.sum() == pytest.approx(1, abs=discrete.rounding)
        draws = discrete.draws[:, index].reshape(NUM_DRAWS, -1)
        counts = [(draws == v.ravel()).all(1).sum() for v in discrete.case.candidates[inside]]
        assert (
            stats.chisquare(counts, NUM_DRAWS * probabilities / probabilities.sum()).pvalue
            > MIN_P_VALUE
        )


@pytest.mark.slow
@pytest.mark.parametrize("case", CONTINUOUS, ids=lambda case: case.name)
def test_gradients_of_draws_average_to_that_of_the_mean(case):
    def slopes(parameters, direction):
        def draws_and_mean(*parameters):
            distribution = case.build(*parameters)
            return distribution.rsample(jax.random.key(1), (2000,)), distribution.mean

        return jax.jvp(draws_and_mean, parameters, direction)[1]

    # Scaling every parameter keeps matrices symmetric.
    direction = [0.1 * (1 + position) * value for position, value in enumerate(case.member(0))]
    of_draws, of_mean = compute(slopes, case.member(0), direction)
    assert_mean(of_draws, of_mean, resolution=0.03, expected_error=1e-6)
