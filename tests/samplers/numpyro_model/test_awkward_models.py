"""Models with vague priors, gaps, switches and unusual responses."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers, plate, sample
from scipy import stats

import numpyro_bnp as bnp
from numpyro_bnp.families.numpyro_components import NumPyroComponents
from numpyro_bnp.samplers.numpyro_model.analyzer import ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.blocks import find_term_assignments
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import Unconstrained
from numpyro_bnp.samplers.numpyro_model.draws import find_roles
from numpyro_bnp.samplers.numpyro_model.plan import make_plan
from numpyro_bnp.samplers.numpyro_model.program import Program
from tests.monte_carlo import assert_mean
from tests.samplers.numpyro_model import models
from tests.samplers.numpyro_model.running import compute_coclustering, run

KIND = np.arange(90) % 3
Y = 5.0 * (KIND - 1) + 0.5 * np.random.default_rng(0).normal(size=90)


@pytest.mark.slow
def test_vague_priors_far_from_the_data():
    def model(y):
        alpha = sample("alpha", dist.Gamma(0.001, 0.001))
        log_w = sample("log_w", bnp.StickBreakingLogWeights(alpha, 12))
        level = sample("level", dist.Normal(0.0, 1e4).expand([12]))
        variance = sample("variance", dist.InverseGamma(0.001, 0.001))
        with plate("row", len(y)):
            z = sample("z", dist.Categorical(logits=log_w))
            sample("y", dist.Normal(level[z], jnp.sqrt(variance)), obs=y)

    mcmc = run(model, Y + 1e4, warmup=300, draws=300, num_chains=2, chain_method="parallel")
    assert (
        compute_coclustering(mcmc.get_samples()["z"]) == compute_coclustering(KIND)
    ).mean() > 0.99
    assert mcmc.get_extra_fields()["diverging"].mean() < 0.02


@pytest.mark.slow
def test_missing_counts_are_imputed_from_every_cluster_and_a_switch_is_no_cluster():
    def model(y, seen):
        doubled = sample("doubled", dist.Bernoulli(0.5))
        weights = sample("weights", dist.Dirichlet(jnp.ones(3)))
        rate = sample("rate", dist.LogNormal(3.0, 2.0).expand([3]))
        with plate("row", len(y)):
            z = sample("z", dist.Categorical(weights))
            sample("y", dist.Poisson(rate[z] * (1 + doubled)), obs=y, obs_mask=seen)

    counts = np.random.default_rng(0).poisson(np.array([3, 40, 200])[KIND])
    mcmc = run(model, counts, np.arange(90) > 2, draws=2000)
    clusters = np.digitize(mcmc.get_samples()["y"][:, 0], [15, 100])
    assert_mean(np.eye(3)[clusters], 1 / 3, resolution=0.02)
    assert (mcmc.get_extra_fields()["num_clusters"] == 3).all()
    assert (bnp.from_mcmc(mcmc).num_clusters() == 3).all()
    data = bnp.to_arviz(mcmc)
    assert "doubled" in data["posterior"]
    assert data["log_likelihood"]["y_observed"].shape == (1, 2000, 90)


def test_a_scaled_prior_is_not_taken_for_conjugate():
    def model(x, y):
        with handlers.scale(scale=20.0):
            alpha = sample("alpha", dist.Gamma(2.0, 2.0))
        log_w = sample("log_w", bnp.StickBreakingLogWeights(alpha, 4))
        sample("y", dist.Normal(sample("z", dist.Categorical(logits=log_w).expand([90]))), obs=y)

    assert make_plan(ModelStructureAnalyzer(Program(model, (Y, Y), {}))).conjugates.names == {
        "log_w"
    }


def test_large_prior_draws_are_kept_where_they_cannot_overflow():
    distribution = dist.MatrixNormal(jnp.full((2, 2), 500.0), jnp.eye(2), jnp.eye(2))
    draw = Unconstrained({"fn": distribution, "kwargs": {}}, (2, 2)).sample(jax.random.key(0))
    np.testing.assert_allclose(draw, 500, atol=6)


def test_a_latent_number_for_each_row_stops_prediction():
    def model(x, y):
        log_w = models.dp_weights(4)
        with plate("row", len(x)):
            z = sample("z", dist.Categorical(logits=log_w))
            sample("x", dist.Normal(sample("true_x", dist.Normal(z)), 0.2), obs=x)
            sample("y", dist.Normal(z), obs=y)

    analyzer = ModelStructureAnalyzer(Program(model, (Y, Y), {}))
    with pytest.raises(ValueError, match=r"'true_x'.*cannot be summed out"):
        find_roles(analyzer, {"z": find_term_assignments(analyzer, "z")}, "y")


SCORES = np.array([0.2, 0.5, 0.7])


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (lambda: dist.Binomial(6, SCORES), stats.binom.cdf(1, 6, SCORES)),
        (lambda: dist.Geometric(SCORES), stats.geom.cdf(2, SCORES)),
        (lambda: dist.Bernoulli(SCORES), np.ones(3)),
        (
            lambda: dist.OrderedLogistic(SCORES, jnp.array([-1.0, 1.0, 2.0])),
            stats.logistic.cdf(1 - SCORES),
        ),
        (
            lambda: dist.TransformedDistribution(
                dist.Normal().expand([3]), dist.transforms.AffineTransform(SCORES, 2.0)
            ),
            stats.norm.cdf(1.5, SCORES, 2.0),
        ),
    ],
)
def test_responses_of_many_kinds_have_a_cdf_and_draws(distribution, expected):
    distributions = NumPyroComponents.at_rows(distribution(), 3, np.array([2, 0]))
    np.testing.assert_allclose(distributions.cdf(jnp.array(1.5)), expected[[2, 0]], rtol=1e-5)
    np.testing.assert_allclose(
        distributions.cdf(jnp.array([[-np.inf], [np.inf]])), [[0, 0], [1, 1]]
    )
    assert distributions.sample(np.random.default_rng(0)).shape == (2,)
