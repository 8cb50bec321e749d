import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from numpyro_bnp.distributions.labels import (
    KernelStickLabels,
    NormalizedWeightsLabels,
    ProbitStickLabels,
)
from tests.distributions.compiling import compute

WEIGHTS, CENTERS = np.array([0.5, 0.2, 0.3]), np.array([0.0, 1.0, 2.0])


def test_box_kernels_give_exact_zeros_and_uncovered_rows_get_the_weights():
    boxes = dist.Uniform(CENTERS - 0.75, CENTERS + 0.75)
    x = np.array([0.5, 2.5, 9.0])
    found = compute(lambda: NormalizedWeightsLabels(np.log(WEIGHTS), boxes, x).probs)
    np.testing.assert_allclose(found, [[5 / 7, 2 / 7, 0], [0, 0, 1], WEIGHTS], rtol=1e-6)


def test_whole_numbers_outside_a_box_that_holds_none():
    boxes = dist.Uniform(np.array([0.2, 2.0]), np.array([0.8, 4.0]))
    assert NormalizedWeightsLabels(np.zeros(2), boxes, np.array(3)).logits[1] == 0


def test_kernel_sticks_skip_the_boxes_that_miss():
    log_kernel = np.array([[0, 0], [-np.inf, 0], [-np.inf, -np.inf]])
    found = compute(lambda: KernelStickLabels(np.log(WEIGHTS), log_kernel).probs)
    np.testing.assert_allclose(found, [WEIGHTS, [0, 0.4, 0.6], [0, 0, 1]], rtol=1e-6)


def test_weights_survive_far_from_equal_kernels():
    found = compute(
        lambda: NormalizedWeightsLabels(np.log(WEIGHTS), dist.Normal(np.zeros(3)), 1e6).probs
    )
    np.testing.assert_allclose(found, WEIGHTS, rtol=1e-6)


def test_probit_sticks_far_in_the_tail():
    scores = np.array([-30.0, -101.0, -1e5])
    first = jax.value_and_grad(lambda score: ProbitStickLabels(score[None]).log_prob(0))
    value, slope = compute(jax.vmap(first), scores)
    np.testing.assert_allclose(value, special.log_ndtr(scores), rtol=1e-6)
    hazard = np.sqrt(2 / np.pi) / special.erfcx(-scores / np.sqrt(2))
    np.testing.assert_allclose(slope, hazard, rtol=1e-4)


def test_a_mixture_with_a_weight_of_zero_and_a_discrete_kernel():
    x, y, weights = np.array([0, 3]), np.array([0.4, 1.7]), np.array([0.6, 0.0, 0.4])

    def density(log_weights, rates):
        mixing = NormalizedWeightsLabels(log_weights, dist.Poisson(rates), x)
        return dist.MixtureSameFamily(mixing, dist.Normal(CENTERS)).log_prob(y).sum()

    value, slopes = compute(
        lambda *args: jax.value_and_grad(density, (0, 1))(jnp.log(args[0]), args[1]),
        weights,
        CENTERS + 1,
    )
    local = weights * stats.poisson.pmf(x[:, None], CENTERS + 1)
    expected = (local * stats.norm.pdf(y[:, None], CENTERS)).sum(1) / local.sum(1)
    assert value == pytest.approx(np.log(expected).sum(), rel=1e-5)
    assert np.isfinite(slopes).all()
