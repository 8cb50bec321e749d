"""What the table leaves out: the shapes that samplers read, and long or degenerate sticks."""

import jax
import numpy as np
import pytest

from numpyro_bnp.distributions.generalized_dirichlet import GeneralizedDirichlet
from numpyro_bnp.distributions.square_breaking import SquareBreakingLogWeights
from numpyro_bnp.distributions.sticks import StickBreakingLogWeights
from tests.distributions.compiling import compute, jit_without_optimization
from tests.distributions.table import EXTREMES


def test_stick_shapes_of_distributions_that_come_out_of_vmap():
    def distributions(concentration):
        square = SquareBreakingLogWeights(concentration, concentration * np.array([1, 2]), (2, 3))
        return [
            StickBreakingLogWeights(concentration, 3, discount=0.25),
            StickBreakingLogWeights.hierarchical(concentration, np.log([0.5, 0.3, 0.2])),
            GeneralizedDirichlet(np.array([1, 2]), concentration),
            square.outer,
            square.inner,
        ]

    found = compute(
        lambda c: [distribution.stick_shapes for distribution in jax.vmap(distributions)(c)],
        np.array([2.0]),
    )
    expected = [
        ([0.75, 0.75], [2.25, 2.5]),
        ([1.0, 0.6], [1.0, 0.4]),
        ([1, 2], [2, 2]),
        ([1], [2]),
        ([[1, 1], [1, 1]], [[2, 2], [4, 4]]),
    ]
    for shapes, expected_shapes in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            shapes, np.array(expected_shapes, "f4")[:, None], 1e-6, strict=True
        )


def test_a_dirichlet_process_passed_through_jit_needs_no_gamma_sampler():
    def program(discount):
        distribution = StickBreakingLogWeights(2.0, 5, discount)
        return str(
            jax.make_jaxpr(lambda distribution: distribution.sample(jax.random.key(0)))(
                distribution
            )
        )

    assert "gamma" in program(0.5)
    assert "gamma" not in program(0.0)


def test_one_component_has_all_the_weight():
    def draw_and_score():
        distributions = (
            StickBreakingLogWeights(2.0, 1, 0.5),
            SquareBreakingLogWeights(2.0, 1.0, (1, 1)),
        )
        return [
            (value := distribution.sample(jax.random.key(0)), distribution.log_prob(value))
            for distribution in distributions
        ]

    assert [part.item() for part in jax.tree.leaves(compute(draw_and_score))] == [0] * 4


def test_long_sticks_at_extreme_concentrations_in_single_precision():
    def density(concentration):
        top_key, group_key, square_key = jax.random.split(jax.random.key(1), 3)
        top = StickBreakingLogWeights(concentration, 20)
        base = top.sample(top_key, (200,))
        group = StickBreakingLogWeights.hierarchical(concentration, base)
        square = SquareBreakingLogWeights(concentration, 1e-4 * 50 / concentration, (20, 30))
        values = base, group.sample(group_key), square.sample(square_key, (200,))
        distributions = zip((top, group, square), values, strict=True)
        return sum(
            distribution.log_prob(value).mean() for distribution, value in distributions
        ), values

    differentiate = jit_without_optimization(jax.value_and_grad(density, has_aux=True))
    for concentration in EXTREMES:
        results = jax.device_get(differentiate(concentration))
        assert all(np.isfinite(part).all() for part in jax.tree.leaves(results))
        for value in results[0][1]:
            assert np.exp(value).reshape(200, -1).sum(-1) == pytest.approx(1, rel=1e-5)
