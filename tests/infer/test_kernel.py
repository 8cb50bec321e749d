"""`MCMC(PartitionGibbs(model))` targets the truncated model as written."""

import pickle

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC
from numpyro.infer.util import log_density

import numpyro_bnp as bnp
from tests import oracle
from tests.monte_carlo import assert_mean
from tests.oracle import Case

TIGHT_DP = Case(False, True, concentration=(2.0, 1.5), truncation=(3, None))
TIGHT_EDP = Case(True, False, (2.0, 1.5), (1.5, 0.8), truncation=(3, 2))
ROOMY_EDP = Case(True, False, (2.0, 1.5), (1.5, 0.8), truncation=(7, 6))
slow = pytest.mark.slow

pytestmark = pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")


def run(model, x, y, num_samples, **options):
    kernel = bnp.PartitionGibbs(model)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=num_samples, progress_bar=False, **options)
    mcmc.run(jax.random.key(0), x, y)
    return mcmc


@pytest.mark.parametrize(
    ("case", "x64"),
    [
        (TIGHT_EDP, False),
        (TIGHT_DP, True),
        pytest.param(TIGHT_EDP, True, marks=slow),
        pytest.param(TIGHT_DP, False, marks=slow),
        pytest.param(ROOMY_EDP, False, marks=slow),
    ],
)
def test_kernel_matches_enumeration_of_the_truncated_model(case, x64):
    model = case.model()
    with jax.enable_x64(x64):
        draws = run(model, oracle.X, oracle.Y, 30_000).get_samples()
        assert draws["coef"].dtype == (np.float64 if x64 else np.float32)

        def log_densities(sites):
            x, y = np.repeat(oracle.NEW_X, 3, axis=0), np.tile(oracle.NEW_Y, 3)
            trace = handlers.trace(handlers.substitute(model.marginalized(), sites)).get_trace(x, y)
            return [trace[name]["fn"].log_prob(trace[name]["value"]) for name in "xy"]

        weight, density = np.exp(jax.jit(jax.vmap(log_densities))(draws))
        draws = jax.device_get(draws)
    components = draws["cluster"] * 100 + draws.get("inner_cluster", 0)
    features = oracle.compute_partition_features(draws["cluster"], components)
    assert_mean(features, case.expected_features(), resolution=0.025)
    ratio = density / case.predictive_density().ravel()
    assert_mean(weight / weight.mean(0) * (ratio - 1), 0.0, resolution=0.04)


@slow
@pytest.mark.compiles
@pytest.mark.parametrize("chain_method", ["vectorized", "sequential", "parallel"])
def test_chains_run_twice_and_give_the_models_sites(chain_method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    y = np.abs(x) + 0.1 * rng.normal(size=40)
    model = bnp.EDPMixture(truncation=(6, 5))
    mcmc = run(model, x, y, 20, num_chains=2, chain_method=chain_method, thinning=2)
    mcmc = pickle.loads(pickle.dumps(mcmc))
    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(mcmc.last_state.rng_key, x, y, extra_fields=("i",))
    draws, extra = mcmc.get_samples(group_by_chain=True), mcmc.get_extra_fields(group_by_chain=True)
    assert extra["i"][0, -1] == 140
    assert not np.allclose(draws["coef"][0], draws["coef"][1])
    assert extra["num_clusters"][1, -1] == len(np.unique(draws["cluster"][1, -1]))
    last = {name: value[0, -1] for name, value in draws.items()}
    density, trace = log_density(model, (x, y), {}, last)
    assert np.isfinite(density)
    assert set(last) == {
        n for n, s in trace.items() if s["type"] == "sample" and not s["is_observed"]
    }


@slow
def test_a_run_of_a_built_in_model_predicts_from_x():
    x = np.linspace(-2, 2, 80)
    y = 2 * np.abs(x) + 0.2 * np.random.default_rng(0).normal(size=80)
    fit = bnp.from_mcmc(run(bnp.JointDPMixture(), x, y, 200))
    np.testing.assert_allclose(fit.predict(np.array([-1.5, 1.0])).mean(), [3, 2], atol=0.2)
    expected = fit.predict(x).log_prob_draws(y)
    np.testing.assert_allclose(fit.to_arviz()["log_likelihood"]["y"], expected, atol=1e-3)


def test_a_full_truncation_is_reported():
    y = np.repeat([0.0, 10.0, 20.0], 10) + np.random.default_rng(0).normal(size=30)
    with pytest.warns(bnp.TruncationWarning):
        full = run(bnp.EDPMixture(truncation=2), None, y, 50).get_extra_fields()["truncation_full"]
        jax.effects_barrier()
    assert full.mean() > 0.5


def test_bad_arguments_are_rejected():
    with pytest.raises(TypeError, match="must be a NumPyro model"):
        bnp.PartitionGibbs(bnp.EDPMixture)
    with pytest.raises(ValueError, match=r"'y' is inf at row 1"):
        run(bnp.EDPMixture(), np.arange(3.0), np.array([0, np.inf, 1]), 5)
