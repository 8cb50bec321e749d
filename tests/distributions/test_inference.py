"""The table's distributions as sample sites of NumPyro's own inference."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from scipy import stats

from numpyro_bnp.distributions.partitions import ChineseRestaurantProcess
from tests.distributions.compiling import compute
from tests.distributions.references import restaurant
from tests.distributions.table import CONTINUOUS, DISCRETE
from tests.monte_carlo import assert_mean

pytestmark = pytest.mark.slow

PARTITION_MOVES = np.array([0, 1, 0, 2, 2, 3, 0, 4])


def model():
    for case in CONTINUOUS:
        numpyro.sample(case.name, case.build(*case.member(0)))
    concentration = numpyro.sample("concentration", dist.Gamma(2.0, 1.0))
    numpyro.sample(
        "seating",
        ChineseRestaurantProcess(concentration, len(PARTITION_MOVES)),
        obs=PARTITION_MOVES,
    )


def transform_to_uniforms(case, draws):
    return case.reference(np.asarray(draws[case.name], float), *case.member(0))[1]


def test_nuts_recovers_each_prior_and_learns_from_a_partition():
    def chain(key):
        kernel = NUTS(model)

        def step(state, _):
            return kernel.sample(state, (), {}), state.z

        free = jax.lax.scan(step, kernel.init(key, 400, None, (), {}), length=2400)[1]
        return jax.vmap(kernel.postprocess_fn((), {}))(jax.tree.map(lambda z: z[400:], free))

    draws = compute(chain, jax.random.key(0))
    for case in CONTINUOUS:
        uniforms = transform_to_uniforms(case, draws)
        assert_mean(uniforms, 1 / 2, resolution=0.015)
        assert_mean(uniforms**2, 1 / 3, resolution=0.015)
    grid = np.linspace(0.01, 30, 3000)
    posterior = stats.gamma.pdf(grid, 2) * restaurant(PARTITION_MOVES, grid)
    assert_mean(draws["concentration"], np.average(grid, weights=posterior), resolution=0.07)


def test_svi_finds_the_middle_of_each_prior():
    def medians(key):
        guide = AutoNormal(model)
        svi = SVI(model, guide, numpyro.optim.Adam(lambda step: 0.1 * 0.998**step), Trace_ELBO())
        state, _ = jax.lax.scan(lambda state, _: svi.update(state), svi.init(key), length=3000)
        return jax.tree.map(lambda value: value[None], guide.median(svi.get_params(state)))

    found = compute(medians, jax.random.key(0))
    for case in CONTINUOUS:
        np.testing.assert_array_less(np.abs(transform_to_uniforms(case, found) - 0.5), 0.25)


def test_predictive_draws_every_distribution_in_a_plate():
    def prior():
        with numpyro.plate("copies", 3):
            for case in CONTINUOUS + DISCRETE:
                numpyro.sample(case.name, case.build(*case.member(0)))

    draws = jax.eval_shape(Predictive(prior, num_samples=4), jax.random.key(0))
    for case in CONTINUOUS + DISCRETE:
        assert draws[case.name].shape == (4, 3, *case.event_shape)
