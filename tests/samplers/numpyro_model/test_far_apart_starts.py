"""Chains that start from 1 cluster and from 15 predict alike, and find the truth."""

from functools import partial

import numpy as np
import pytest

import numpyro_bnp as bnp
from tests.monte_carlo import assert_same_mean
from tests.samplers.numpyro_model import models
from tests.samplers.numpyro_model.running import run

NUM_ROWS, NUM_GROUPS = 300, 50
rng = np.random.default_rng(0)
X, KIND = rng.uniform(-2, 2, NUM_ROWS), rng.integers(3, size=NUM_ROWS)
NOISE, STEPS = (
    0.3 * rng.normal(size=NUM_ROWS),
    np.array([-2.0, 2.0, 0.0])[np.digitize(X, [-1, 0.5])],
)
EFFECTS = np.tile([-2.0, 2.0], NUM_GROUPS // 2)[models.groups_of(X, NUM_GROUPS)]
POSITION = rng.integers(4, size=NUM_ROWS)
CLUMPED_X, LEVELS = rng.normal(4 * POSITION - 6, 0.7), np.array([2.0, -2.0, 0.0, 2.0])[POSITION]

# The model, its data, and the response's true mean.
CASES = {
    "student_t": (models.student_t, X, 2.0 * KIND - 2 + (KIND - 1) * X + NOISE, 0 * X),
    "poisson": (models.poisson, X, rng.poisson(np.array([2, 10, 30])[KIND]), 0 * X + 14),
    "edp": (partial(models.edp, inner_size=8), CLUMPED_X, LEVELS + NOISE, LEVELS),
    "random_effects": (
        partial(models.random_effects, num_groups=NUM_GROUPS),
        X,
        (rng.logistic(size=NUM_ROWS) < EFFECTS + X).astype(int),
        1 / (1 + np.exp(-EFFECTS - X)),
    ),
    "normalized_weights": (models.normalized_weights, X, STEPS + NOISE, STEPS),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_starts_from_one_cluster_and_from_fifteen_agree(name):
    model, x, y, true_mean = CASES[name]
    count = NUM_GROUPS if name == "random_effects" else NUM_ROWS
    start = {"z": np.stack([np.zeros(count, int), np.arange(count) % 15])}
    options = {"num_chains": 2, "chain_method": "parallel", "start": start}
    size = 30 if name == "poisson" else 20
    draw_count = 16_000 if name == "edp" else 2000
    mcmc = run(partial(model, size=size), x, y, warmup=300, draws=draw_count, **options)
    fit = bnp.from_mcmc(mcmc)
    assert mcmc.get_extra_fields()["checks_passed"].mean() > 0.999
    assert mcmc.get_extra_fields()["diverging"].mean() < 0.02
    assert_same_mean(*fit.num_clusters(), resolution=0.6)
    rows = slice(NUM_GROUPS)
    prediction = fit.predict(x[rows])
    # On the log scale, since an outlier's density has too heavy a tail for a standard error.
    assert_same_mean(*prediction.log_prob_draws(y[rows]), resolution=0.05)
    assert np.abs(prediction.mean() - true_mean[rows]).mean() < 0.35 * y.std()
