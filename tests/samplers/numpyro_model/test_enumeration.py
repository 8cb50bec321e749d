"""Users' models under `MCMC`, against every assignment of their labels."""

import itertools

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample
from numpyro.infer import NUTS, Gibbs
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, softmax

import numpyro_bnp as bnp
from tests.monte_carlo import assert_mean
from tests.samplers.numpyro_model import models
from tests.samplers.numpyro_model.running import compute_coclustering, run

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")

COUNTS, SIZE = np.array([1, 3, 9, 14, 30]), 5
X = np.zeros(len(COUNTS))
ALPHAS = stats.gamma.ppf((np.arange(200) + 0.5) / 200, 2.0, scale=0.5)


def enumerate_assignments(size, count):
    return np.array(list(itertools.product(range(size), repeat=count)))


def compute_poisson_posterior(counts):
    """Return the labels, and their log joint density with the counts at each concentration."""
    labels = enumerate_assignments(SIZE, len(counts))
    component_sites = labels[..., None] == np.arange(SIZE)
    sizes, totals = component_sites.sum(1), counts @ component_sites
    later = len(counts) - sizes.cumsum(1)
    sticks = sum(
        betaln(1 + sizes[:, k, None], ALPHAS + later[:, k, None]) + np.log(ALPHAS)
        for k in range(SIZE - 1)
    )
    rates = gammaln(2 + totals) - (2 + totals) * np.log(0.2 + sizes) + 2 * np.log(0.2)
    return labels, sticks + rates.sum(1, keepdims=True) - gammaln(counts + 1).sum()


def assert_poisson_posterior(draws):
    labels, log_joint = compute_poisson_posterior(COUNTS)
    probability = softmax(log_joint)
    # Some pairs meet less than once in a run, which leaves the batches no error to measure.
    pairs, one_draw = compute_coclustering(draws["z"]), 1 / len(draws["z"])
    assert_mean(
        pairs,
        probability.sum(1) @ compute_coclustering(labels),
        resolution=0.02,
        expected_error=one_draw,
    )
    assert_mean(draws["z"] == 0, probability.sum(1) @ (labels == 0), resolution=0.04)
    assert_mean(draws["log_w_alpha"], probability.sum(0) @ ALPHAS, resolution=0.04)


@pytest.fixture(scope="module")
def mcmc():
    return run(models.poisson, X, COUNTS, draws=12_000)


def test_a_poisson_mixture(mcmc):
    assert_poisson_posterior(mcmc.get_samples())
    assert mcmc.get_extra_fields()["checks_passed"].all()


@slow
def test_a_poisson_mixture_in_double_precision_with_the_data_as_arguments():
    with jax.enable_x64(True):
        # Copies, since JAX remembers the precision in which it first saw an array.
        draws = run(
            models.poisson, X.copy(), COUNTS.copy(), draws=12_000, jit_model_args=True
        ).get_samples()
        assert draws["rate"].dtype == np.float64
        assert_poisson_posterior(jax.device_get(draws))


@slow
def test_the_labels_as_a_block_of_numpyros_gibbs():
    kernel = Gibbs([(bnp.PartitionGibbs(models.poisson), ["z"]), (NUTS(models.poisson), None)])
    mcmc = run(None, X, COUNTS, draws=40_000, kernel=kernel)
    assert_poisson_posterior(mcmc.get_samples())
    assert bnp.from_mcmc(mcmc).predict(X[:2]).mean().shape == (2,)


def test_prediction_sums_the_labels_out(mcmc):
    values, evidence = [0, 4, 12, 25], logsumexp(compute_poisson_posterior(COUNTS)[1])
    joint = [logsumexp(compute_poisson_posterior(np.append(COUNTS, value))[1]) for value in values]
    # As many new rows as old ones, so that reusing the labels would go unnoticed by the shapes.
    fit = bnp.from_mcmc(mcmc)
    ratios = fit.predict(X).pdf_draws(values)[0] / np.exp(joint - evidence)
    assert_mean(ratios, 1.0, resolution=0.02)
    prediction = fit.predict(X[:1])
    cdf = prediction.pdf(np.arange(64))[0].cumsum()
    np.testing.assert_allclose(prediction.cdf([-1, 3, 3.5])[0], [0, cdf[3], cdf[3]], atol=1e-4)
    levels = [0.01, 0.3, 0.5, 0.95]
    np.testing.assert_array_equal(prediction.quantile(levels)[0], np.searchsorted(cdf, levels))
    assert_mean(prediction.sample(2000) <= 9, cdf[9], resolution=0.02)
    assert prediction.pdf([2.5, -1]).max() == 0


def test_partitions(mcmc):
    fit, (labels, log_joint) = bnp.from_mcmc(mcmc), compute_poisson_posterior(COUNTS)
    expected = softmax(log_joint).sum(1) @ compute_coclustering(labels)
    np.testing.assert_allclose(fit.similarity()[np.triu_indices(5, 1)], expected, atol=0.04)
    np.testing.assert_array_equal(fit.num_clusters()[0], mcmc.get_extra_fields()["num_clusters"])
    assert fit.partition("z")[0] != fit.partition("z")[-1]
    with pytest.raises(ValueError, match="level must be one of"):
        fit.partition("cluster")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_arviz_has_divergences_and_a_log_likelihood_without_labels(mcmc):
    data, draws = bnp.to_arviz(mcmc), jax.device_get(mcmc.get_samples())
    by_component = stats.poisson.logpmf(COUNTS[:, None], draws["rate"][:, None])
    expected = logsumexp(draws["log_w"][:, None] + by_component, axis=-1)
    np.testing.assert_allclose(data["log_likelihood"]["y"][0], expected, atol=1e-3)
    assert "z" not in data["posterior"]
    assert data["sample_stats"]["diverging"].sum() == mcmc.get_extra_fields()["diverging"].sum()
    assert az.loo(data, pointwise=True).pareto_k.shape == (5,)


Y = np.array([-1.0, 0.4, 0.2, 1.5, -0.3])
LEVELS = np.array([-1.0, 0.0, 1.0])


def log_likelihoods(labels):
    return stats.norm.logpdf(Y, LEVELS[labels], 0.8).sum(1)


def three_levels(y, link):
    with plate("row", len(y)):
        z = sample("z", dist.Categorical(logits=jnp.zeros(3)))
        sample("y", dist.Normal(jnp.asarray(LEVELS)[z], 0.8), obs=y)
    numpyro.factor("link", link(z))


def test_a_markov_chain_of_labels_is_sampled_one_by_one():
    def link(z):
        return 1.5 * (z[..., 1:] == z[..., :-1])

    with pytest.warns(bnp.StructureWarning, match="'z'"):
        mcmc = run(three_levels, Y, link, draws=20_000)
    labels = enumerate_assignments(3, len(Y))
    probability = softmax(log_likelihoods(labels) + link(labels).sum(1))
    assert_mean(
        compute_coclustering(mcmc.get_samples()["z"]),
        probability @ compute_coclustering(labels),
        resolution=0.01,
    )
    with pytest.raises(ValueError, match=r"'z'.*cannot be summed out"):
        bnp.from_mcmc(mcmc).predict()
    with pytest.warns(UserWarning, match="no log_likelihood"):
        bnp.to_arviz(mcmc)


def test_the_check_keeps_the_chain_right_when_the_probes_miss_a_link():
    """The link acts only when twelve rows are in one given state, which no probe comes upon."""
    y = np.tile([-1.2, 1.2], 6)

    def model(y):
        z = sample("z", dist.Categorical(logits=jnp.zeros(3)).expand([12]))
        sample("y", dist.Normal(jnp.asarray(LEVELS)[z], 0.45), obs=y)
        numpyro.factor("link", -3.0 * jnp.all(z == np.tile([0, 2], 6)))

    with pytest.warns(bnp.StructureWarning, match="often rejected"):
        z = run(model, y, draws=20_000).get_samples()["z"]
    unlinked = softmax(stats.norm.logpdf(-1.2, LEVELS, 0.45))[0] ** 12
    expected = unlinked * np.exp(-3) / (1 - unlinked + unlinked * np.exp(-3))
    assert_mean((z == np.tile([0, 2], 6)).all(1), expected, resolution=0.005)
