"""What the kernel finds in a model, what it refuses, and how it fits into `MCMC`."""

import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample
from numpyro.contrib.control_flow import scan
from scipy import stats

import numpyro_bnp as bnp
from numpyro_bnp.samplers.numpyro_model.analyzer import ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.plan import make_plan
from numpyro_bnp.samplers.numpyro_model.program import Program
from numpyro_bnp.utils.variates import to_splitmix_key
from tests.monte_carlo import assert_mean
from tests.samplers.numpyro_model import models
from tests.samplers.numpyro_model.running import run

slow = pytest.mark.slow
X = np.linspace(-1.5, 1.5, 12)
Y = np.tile([-4.0, 0.0, 4.0], 4) + 0.1 * X


@pytest.mark.parametrize(
    ("model", "blocks", "conjugate"),
    [
        (models.sticks_by_hand, [["z"]], {"v", "alpha"}),
        (models.finite, [["z"]], {"w"}),
        (models.masked, [["z"]], {"log_w", "log_w_alpha"}),
        (models.weights_elsewhere, [["z"]], set()),
        (models.square_edp, [["z", "s"]], {"log_w", "log_w/inner", "inner"}),
        (
            partial(models.square_edp, flat=True),
            [["z", "z/inner"]],
            {"log_w", "log_w/inner", "inner"},
        ),
    ],
)
def test_labels_and_conjugate_sites_are_found(model, blocks, conjugate):
    plan = make_plan(ModelStructureAnalyzer(Program(model, (X, Y), {})))
    assert [[level.name for level in block] for block in plan.blocks] == blocks
    assert plan.conjugates.names == conjugate
    assert not plan.linked


def unbounded():
    sample("y", dist.Normal(sample("count", dist.Poisson(2.0))), obs=1.0)


def subsampled():
    with plate("row", 10, subsample_size=3):
        sample("z", dist.Bernoulli(0.5))


def scanned():
    scan(lambda z, _: (sample("z", dist.Bernoulli(0.2 + 0.6 * z)), None), 0, None, length=3)


def numpy_indexed():
    sample("y", dist.Normal(np.arange(2.0)[sample("z", dist.Bernoulli(0.5))]), obs=0.0)


@pytest.mark.parametrize(
    ("model", "start", "message"),
    [
        (unbounded, None, "'count'.*finitely many"),
        (subsampled, None, "subsampled plate 'row'"),
        (scanned, None, "control_flow"),
        (numpy_indexed, None, "index jnp arrays"),
        (partial(models.finite, X, np.where(X > 1, np.nan, Y)), None, "'y'.*element 10"),
        (partial(models.poisson, X[:3], np.array([1, -2, 3])), None, "'y'.*element 1"),
        (partial(models.finite, X, Y), {"labels": 0}, r"\['labels'\]"),
    ],
)
@pytest.mark.filterwarnings("ignore:Out-of-support values")
def test_what_cannot_be_sampled_is_rejected(model, start, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(model, draws=1, start=start)


@slow
@pytest.mark.compiles
@pytest.mark.parametrize("chain_method", ["vectorized", "parallel"])
def test_a_pickled_run_goes_on_and_reports_a_full_truncation(chain_method):
    model = partial(models.student_t, size=2)
    with pytest.warns(bnp.TruncationWarning):
        mcmc = run(model, X, Y, draws=40, num_chains=2, chain_method=chain_method, thinning=2)
    mcmc = pickle.loads(pickle.dumps(mcmc))
    mcmc.post_warmup_state, step_size = mcmc.last_state, mcmc.last_state.chain.tuning.step_size
    mcmc.run(mcmc.last_state.rng_key, X, Y, extra_fields=("i", "num_steps"))
    draws, extra = mcmc.get_samples(group_by_chain=True), mcmc.get_extra_fields(group_by_chain=True)
    assert extra["i"][0, -1] == 280
    assert draws["z"].shape == (2, 20, 12)
    assert not np.allclose(*draws["slope"])
    np.testing.assert_array_equal(mcmc.last_state.chain.tuning.step_size, step_size)


@slow
def test_a_model_without_labels_gets_nuts_and_predicts():
    def line(x, y=None):
        slope = sample("slope", dist.Normal(0.0, 1.0))
        sample("y", dist.StudentT(3.0, slope * x, 2.0), obs=y)

    mcmc, slopes = run(line, X, Y, draws=4000), np.linspace(-5, 5, 1001)
    weights = stats.norm.pdf(slopes) * stats.t.pdf(Y, 3, slopes[:, None] * X, 2).prod(1)
    draws = np.asarray(mcmc.get_samples()["slope"])
    assert_mean(draws**2, np.average(slopes**2, weights=weights), resolution=0.04)
    ends = bnp.from_mcmc(mcmc).predict(np.array([2.0])).quantile([0.05, 0.9])[0]
    reached = stats.t.cdf(ends, 3, 2 * draws[:, None], 2).mean(0)
    np.testing.assert_allclose(reached, [0.05, 0.9], atol=1e-4)


def test_light_keys_give_uniform_and_unrelated_streams():
    @jax.jit
    def streams(key):
        keys = [key, *jax.random.split(key), jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)]
        return jnp.stack([jax.random.uniform(each, (2,)) for each in keys]).ravel()

    keys = jax.random.split(to_splitmix_key(jax.random.key(0)), 40_000)
    draws = np.asarray(jax.vmap(streams)(keys), float)
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-5
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(20)
    assert np.abs(correlations).max() < 5 / np.sqrt(len(draws))
