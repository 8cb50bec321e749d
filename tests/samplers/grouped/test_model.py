"""`GroupedEDP` is an ordinary NumPyro model."""

import itertools

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import logsumexp

import numpyro_bnp as bnp
from tests.samplers.grouped import oracle

X, Y = np.array([0.3, 1.1, -0.4, 2.0]), np.array([0.2, 1.4, -0.7, 1.0])
GROUPS = np.array([70, 3, 70, 12])


@pytest.mark.parametrize("outer", ["noise", "line"])
def test_sites_have_the_stated_density_and_the_labels_sum_out(outer):
    model = oracle.Case(outer, (1.0, 1.0), (2, 2)).model().with_priors_from(X, Y, GROUPS)
    rng, noise_outside = np.random.default_rng(0), outer == "noise"
    coef = rng.normal(1.0, 0.3, (2, 2, 2) if noise_outside else (2, 1, 2))
    variance = rng.uniform(0.3, 1.0, (2, 1) if noise_outside else (2, 2))
    sites = {
        "log_weights": np.log([0.3, 0.7]),
        "inner_log_weights": np.log([[0.6, 0.4], [0.1, 0.9]]),
        "coef": coef.squeeze(),
        "noise_variance": variance.squeeze(),
    }
    labels = np.array(list(itertools.product(range(4), repeat=3)))

    @jax.jit
    def densities(x, y, groups):
        def given(label):
            selected = {"cluster": label // 2, "inner_cluster": label % 2}
            return log_density(model, (x, y, groups), {}, sites | selected)[0]

        marginal = log_density(model.marginalized(), (x, y, groups), {}, sites)[0]
        atoms = handlers.block(
            handlers.substitute(model.marginalized(), sites), expose=["coef", "noise_variance", "y"]
        )
        return jax.vmap(given)(labels), marginal, log_density(atoms, (x, y, groups), {}, sites)[0]

    joint, marginal, without_weights = densities(X, Y, GROUPS)
    assert logsumexp(joint) == pytest.approx(float(marginal), rel=1e-4)

    expected = stats.invgamma.logpdf(variance, oracle.SHAPE, scale=oracle.RATE).sum()
    for index in np.ndindex(coef.shape[:2]):
        factor = variance[index[0], 0] if noise_outside else oracle.RATE / oracle.SHAPE
        covariance = factor * np.linalg.inv(oracle.COEF_PRECISION)
        expected += stats.multivariate_normal.logpdf(coef[index], oracle.COEF_MEAN, covariance)
    means = coef[..., 0] + coef[..., 1] * X[:, None, None]
    by_row = stats.norm.logpdf(Y[:, None, None], means, np.sqrt(variance))
    log_weights = sites["log_weights"][:, None] + sites["inner_log_weights"]
    expected += sum(
        logsumexp(log_weights + by_row[group == GROUPS].sum(0)) for group in (3, 12, 70)
    )
    assert float(without_weights) == pytest.approx(expected, rel=1e-4)
    assert not np.isfinite(densities(X, Y, np.array([70, 3, 70, 13]))[1])


def test_labels_sit_in_a_plate_of_groups():
    def shapes(key):
        model = handlers.seed(bnp.GroupedEDP(truncation=(3, 4)), key)
        trace = handlers.trace(model).get_trace(X, Y, list("baba"))
        assert [frame.name for frame in trace["cluster"]["cond_indep_stack"]] == ["group"]
        return {name: trace[name]["value"] for name in ("inner_cluster", "coef", "noise_variance")}

    found = jax.eval_shape(shapes, jax.random.key(0))
    assert [found[name].shape for name in sorted(found)] == [(3, 4, 2), (2,), (3,)]


def test_what_the_model_cannot_know_is_rejected():
    with pytest.raises(ValueError, match=r"with_priors_from\(x, y, groups\)"):
        bnp.GroupedEDP()(X, None, GROUPS)
    with pytest.raises(ValueError, match="a label for each row"):
        bnp.GroupedEDP()(X, Y)
    with pytest.raises(ValueError, match="71 at row 0"):
        bnp.GroupedEDP().with_priors_from(X, Y, GROUPS)(X, Y, GROUPS + 1)
    with pytest.raises(ValueError, match="'noise' or 'line'"):
        bnp.GroupedEDP(outer="variance")
