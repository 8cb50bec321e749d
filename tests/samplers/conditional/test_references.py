"""`fit` beside samplers that share none of its moves."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

import numpyro_bnp as bnp
from tests.monte_carlo import assert_same_mean
from tests.samplers.conditional import latent_sampler as small

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning"),
]

FAMILY = bnp.Gaussian(small.COEF_MEAN, small.COEF_PRECISION, small.SHAPE, small.RATE)
SHARED = {"family": FAMILY, "truncation": 3}
SMOOTH = {
    "normalized": bnp.NormalizedWeights(level_concentration=1.5, **SHARED),
    "single": bnp.SingleWeightsDDP(basis="spline", discount=0.2, **SHARED),
    "logit": bnp.LogitStickBreaking(**SHARED),
    "probit": bnp.ProbitStickBreaking(stick_basis="spline", **SHARED),
    "kernel": bnp.KernelStickBreaking(**SHARED),
}


def fit_model(model):
    options = {"num_chains": 1, "num_warmup": 600, "num_samples": 20_000, "progress_bar": False}
    thinning = 3 if isinstance(model, bnp.ProbitStickBreaking) else 1  # it mixes most slowly
    fit = bnp.fit(small.X, small.Y, model, thinning=thinning, **options)
    return fit, np.exp(fit.predict(small.NEW_X).log_prob_draws(small.NEW_Y))[0]


@pytest.mark.parametrize("name", SMOOTH)
def test_fit_agrees_with_nuts_on_the_marginalized_model(name):
    marginalized = SMOOTH[name].with_priors_from(small.X, small.Y).marginalized()
    kernel = NUTS(marginalized, target_accept_prob=0.9, max_tree_depth=7)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=10_000, progress_bar=False)
    mcmc.run(jax.random.key(0), small.X.copy(), small.Y.copy())

    def log_density(sites):
        trace = handlers.trace(handlers.substitute(marginalized, sites))
        site = trace.get_trace(small.NEW_X.copy(), small.NEW_Y.copy())["y"]
        return site["fn"].log_prob(site["value"])

    by_nuts = np.exp(jax.jit(jax.vmap(log_density))(mcmc.get_samples()))
    assert_same_mean(fit_model(SMOOTH[name])[1], by_nuts, resolution=0.01)


def test_a_growing_truncation_agrees_with_the_untruncated_latent_sampler(monkeypatch):
    monkeypatch.setattr(bnp.NormalizedWeights, "default_truncation", 5)
    kernels = small.CENTER, small.CENTER_PRECISION, small.KERNEL_SHAPE, small.KERNEL_RATE
    model = bnp.NormalizedWeights(
        family=FAMILY,
        covariates=bnp.DiagonalGaussian(*kernels),
        bandwidth="shared",
        level_concentration=small.LEVELS,
        sticks=dist.Beta(*small.STICKS),
    )
    fit, densities = fit_model(model)
    assert "automatic, at up to 13 components" in fit.summary()
    labels, expected = (array[1000:] for array in small.run(61_000))
    assert_same_mean(densities, expected, resolution=0.01)

    def together(labels):
        first, second = np.triu_indices(len(small.Y), 1)
        return labels[:, first] == labels[:, second]

    assert_same_mean(
        together(fit._samples.partitions.inner_labels), together(labels), resolution=0.02
    )
