import numpy as np
import pytest
from scipy import stats

import numpyro_bnp as bnp

NAMES = ["ex1", "ex1a", "ex1b", "ex1c", "ex2", "ex3", "circle", "parabolas", "growing_variance"]
NAMES += ["quadratic", "x_sin_x"]


@pytest.mark.parametrize("name", NAMES)
def test_samples_follow_the_true_density_and_mean(name):
    truth = bnp.datasets.problem(name)
    frame = truth.sample(600)
    grid, step = np.linspace(frame["y"].min() - 4, frame["y"].max() + 4, 4000, retstep=True)
    masses = step * truth.pdf(frame, grid)
    np.testing.assert_allclose(masses.sum(1), 1, atol=0.01)
    np.testing.assert_allclose(masses @ grid, truth.mean(frame), atol=0.02)
    quantiles = (masses * (grid < frame[["y"]].to_numpy())).sum(1)
    assert stats.kstest(quantiles, "uniform").pvalue > 1e-5
    assert truth.sample(seed=3).equals(truth.sample(truth.num_rows, seed=3))


def test_an_unknown_problem_is_rejected():
    with pytest.raises(ValueError, match="'circle'"):
        bnp.datasets.problem("Circle")
