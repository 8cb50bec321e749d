import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from numpyro_bnp.conjugate.hyperprior import Hyperparameter, resample_hyperparameters
from numpyro_bnp.utils import variates

SIZE, MIN_P = 50_000, 1e-4


@pytest.fixture
def key():
    with jax.enable_x64(True):
        yield jnp.uint64(0)


def test_the_generator_is_splitmix64(key):
    mask, state, expected = 2**64 - 1, 0, []
    for _ in range(3):
        state = mixed = (state + 0x9E3779B97F4A7C15) & mask
        for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            mixed = ((mixed ^ mixed >> shift) * multiplier) & mask
        expected.append((mixed ^ mixed >> 31) / 2**64)
    np.testing.assert_allclose(variates.uniform(key, (3,)), expected, atol=1e-15)


def test_related_keys_give_independent_streams(key):
    def streams(index):
        parent = variates.fold_in(key, index)
        keys = parent, variates.fold_in(key, index + SIZE), *variates.split(parent)
        return jnp.concatenate([variates.uniform(each, (2,)) for each in keys])

    draws = np.asarray(jax.vmap(streams)(jnp.arange(SIZE)))
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(16)
    assert np.abs(correlations).max() < 5 / np.sqrt(SIZE)
    assert stats.kstest(draws.ravel(), "uniform").pvalue > MIN_P


def test_normals(key):
    assert stats.kstest(variates.standard_normal(key, (SIZE,)), "norm").pvalue > MIN_P


def test_normals_reach_past_the_single_precision_limit(key, monkeypatch):
    monkeypatch.setattr(variates, "_draw_bits", lambda _, shape: jnp.zeros(shape, jnp.uint64))
    assert variates.standard_normal(key, ()) > 8


@pytest.mark.parametrize("is_x64", [False, True])
def test_jax_keys_use_the_same_generator_in_either_precision(is_x64):
    with jax.enable_x64(is_x64):
        jax_key = variates.to_splitmix_key(jax.random.key(0))
        bits = jax.jit(lambda key: jax.random.bits(jax.random.fold_in(key, 3), (9,), "uint32"))
        drawn = np.asarray(bits(jax_key))
    with jax.enable_x64(True):
        key = jnp.asarray(np.asarray(jax.random.key_data(jax_key)).view(np.uint64)[0])
        expected = variates._draw_bits(variates.fold_in(key, 3), (9,)).astype(jnp.uint32)
    np.testing.assert_array_equal(drawn, expected)


@pytest.mark.parametrize("shape", [0.02, 0.7, 1.0, 4.5, 1e6])
def test_gammas(key, shape):
    draws, empty = variates.log_gammas(key, jnp.full(SIZE, shape), jnp.zeros(2))
    assert stats.kstest(draws, stats.loggamma(shape).cdf).pvalue > MIN_P
    assert np.isneginf(empty).all()


@pytest.mark.parametrize("floor", [0.0, 1.5, 8.0])
def test_a_floor_truncates_the_gamma(key, floor):
    full = jnp.ones(SIZE)
    hyper = Hyperparameter((floor + 1) * full, full, 0.5 * full, floor * full, full > 0)
    for step in variates.split(key, 25):
        (hyper,) = jax.jit(resample_hyperparameters)(step, [hyper], [(2 * full, 1.5 * full)])
    distribution = stats.gamma(3, scale=0.5)
    assert (
        stats.kstest(distribution.sf(hyper.value) / distribution.sf(floor), "uniform").pvalue
        > MIN_P
    )
