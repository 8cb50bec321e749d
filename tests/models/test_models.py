"""The models are ordinary NumPyro models."""

import itertools

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from numpyro.optim import Adam
from scipy.special import logsumexp

import numpyro_bnp as bnp
from tests import oracle
from tests.monte_carlo import assert_mean

X, Y = np.array([[0.3, 1.0], [1.1, 1.0], [-0.4, 1.0]]), np.array([0.2, 1.4, -0.7])


@pytest.mark.parametrize(
    "model",
    [bnp.EDPMixture(truncation=2), bnp.JointDPMixture(truncation=3, covariates=bnp.FullGaussian())],
)
def test_marginalized_sums_the_labels_out(model):
    nested = isinstance(model, bnp.EDPMixture)
    labels = np.array(list(itertools.product(range(4 if nested else 3), repeat=3)))

    @jax.jit
    def densities(key):
        trace = handlers.trace(handlers.seed(model, key)).get_trace(X, Y)
        sites = {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}

        def given(label):
            selected = (
                {"cluster": label // 2, "inner_cluster": label % 2}
                if nested
                else {"cluster": label}
            )
            return log_density(model, (X, Y), {}, sites | selected)[0]

        return jax.vmap(given)(labels), log_density(model.marginalized(), (X, Y), {}, sites)[0]

    joint, marginal = densities(jax.random.key(0))
    assert logsumexp(joint) == pytest.approx(float(marginal), rel=1e-4)


def test_data_scaled_priors_must_be_resolved_to_draw_from():
    with pytest.raises(ValueError, match="with_priors_from"):
        handlers.seed(bnp.EDPMixture(), 0)(X)
    with pytest.raises(ValueError, match="resolved on 2"):
        handlers.seed(bnp.EDPMixture().with_priors_from(X, Y), 0)(X[:, 0], Y)


def test_prior_draws_follow_the_data_s_scale():
    model = bnp.EDPMixture(truncation=4).with_priors_from(None, 5000 + 100 * Y)
    draws = jax.jit(Predictive(model, num_samples=500))(jax.random.key(0))["y"]
    assert draws.shape == (500, 3)
    assert 30 < np.median(np.abs(draws - 5000)) < 500


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [oracle.Case(True, truncation=(2, 2)), oracle.Case(False, True, truncation=(3, None))]
)
def test_nuts_on_the_marginalized_model_matches_enumeration(case):
    model = case.model().marginalized()
    x, y = oracle.NEW_X, oracle.NEW_Y
    mcmc = MCMC(
        NUTS(model, target_accept_prob=0.9), num_warmup=500, num_samples=8000, progress_bar=False
    )
    mcmc.run(jax.random.key(0), oracle.X, oracle.Y)

    def log_densities(sites):
        trace = handlers.trace(handlers.substitute(model, sites)).get_trace(x, y)
        return [trace[name]["fn"].log_prob(trace[name]["value"]) for name in "xy"]

    weight, density = np.exp(jax.jit(jax.vmap(log_densities))(mcmc.get_samples()))
    errors = weight / weight.mean(0) * (density / np.diag(case.predictive_density()) - 1)
    assert_mean(errors, 0.0, resolution=0.06)


@pytest.mark.slow
def test_svi_improves_on_the_default_model():
    model = bnp.EDPMixture(truncation=3).marginalized()
    svi = SVI(model, AutoNormal(model), Adam(0.03), Trace_ELBO())
    losses = svi.run(jax.random.key(0), 500, oracle.X, oracle.Y, progress_bar=False).losses
    assert losses[-50:].mean() < losses[:10].mean() - 10


@pytest.mark.parametrize("kind", [bnp.JointDPMixture, bnp.NormalizedWeights])
@pytest.mark.parametrize("family", [bnp.Multinomial(), bnp.LogitNormal(low=-1, high=3)])
def test_labels_can_be_summed_out_for_a_bounded_response(kind, family):
    codes = np.arange(len(X)) % 3
    model = kind(family=family, truncation=2).with_priors_from(X, codes).marginalized()

    @jax.jit
    def total_probability(values):
        distribution = handlers.trace(handlers.seed(model, 0)).get_trace(X)["y"]["fn"]
        return jax.numpy.exp(distribution.log_prob(values[:, None])).sum(0), distribution.sample(
            jax.random.key(0)
        )

    step = 1 if family.is_discrete else 0.001
    total, drawn = total_probability(np.arange(3) if step == 1 else np.arange(-0.9995, 3, step))
    np.testing.assert_allclose(total * step, 1, atol=0.02)
    assert ((drawn >= -1) & (drawn <= 3)).all()
