import numpy as np
import pytest

from numpyro_bnp.posterior.diagnostics import (
    Summaries,
    build_convergence_table,
    compute_weighted_ess,
)


def sample_independent_summaries(log_weight_sd=0.0):
    mean, density, weight = np.random.default_rng(0).normal(size=(3, 4, 2000, 10))
    return Summaries(density.sum(-1), mean, density, log_weight_sd * weight)


def test_a_stuck_chain_fails_the_rule():
    summaries = sample_independent_summaries()
    assert build_convergence_table(summaries, np.arange(10))["converged"].all()
    summaries.mean[0, :, 3] += 1
    table = build_convergence_table(summaries, np.arange(10))
    assert list(table.index[~table["converged"]])[:1] == ["mean at row 3"]


@pytest.mark.parametrize("log_weight_sd", [0.0, 1.0])
def test_uneven_weights_cost_effective_draws(log_weight_sd):
    expected = 8000 * np.exp(-(log_weight_sd**2))
    assert compute_weighted_ess(sample_independent_summaries(log_weight_sd)) == pytest.approx(
        expected, rel=0.1
    )
