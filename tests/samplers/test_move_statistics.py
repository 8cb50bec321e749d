"""The moves' keys, and their counts from the sweep to ArviZ's `sample_stats`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import MCMC
from scipy import stats

import numpyro_bnp as bnp
from numpyro_bnp.mcmc.categorical import invert_cumulative_weights
from numpyro_bnp.mcmc.hamiltonian import decide_trajectory, integrate_trajectory
from numpyro_bnp.mcmc.metropolis import run_random_walk
from numpyro_bnp.mcmc.moves import count_move, run_moves
from numpyro_bnp.posterior.export import datatree
from numpyro_bnp.utils.variates import uniform
from tests.samplers.numpyro_model import models
from tests.samplers.numpyro_model.test_joint_distribution import simulate


@pytest.fixture
def key():
    with jax.enable_x64(True):
        yield jnp.uint64(0)


def list_move_names(statistics):
    return {name.removesuffix("_attempts") for name in statistics if name.endswith("_attempts")}


def test_each_of_many_moves_has_its_own_key(key):
    def draw(key, drawn):
        return [*drawn, float(uniform(key))], count_move(2, 1)

    moves = {f"move_{index}": draw for index in range(20)} | {"absent": None}
    drawn, infos = run_moves(key, moves, [])
    assert len(set(drawn)) == 20
    assert list(infos) == list(moves)[:-1]


def test_the_random_walk_counts_match_the_exact_acceptance_rate(key):
    start = np.random.default_rng(0).normal(size=20_000)
    _, acceptances = run_random_walk(key, lambda x: -(x**2) / 2, jnp.asarray(start), 3, 10.0)
    scales = 10 * 0.02 ** np.linspace(0, 1, 10_001)
    expected = np.mean(2 / np.pi * np.arctan(2 / scales))
    assert abs(acceptances.mean() / 3 - expected) < 5 * stats.sem(acceptances / 3)


@pytest.mark.parametrize(("step_size", "is_stable"), [(0.01, True), (2.5, False)])
def test_a_trajectory_diverges_only_past_the_stability_limit(key, step_size, is_stable):
    start, end = integrate_trajectory(
        lambda x: (-x @ x / 2, -x), jnp.ones(1), jnp.zeros(1), step_size, 100
    )
    before, after = (at.potential_energy + at.r @ at.r / 2 for at in (start, end))
    assert before == 0.5
    assert decide_trajectory(key, before - after) == (1, is_stable, not is_stable)
    assert np.allclose(end.z, np.cos(1), atol=1e-4) == is_stable


@pytest.mark.parametrize("size", [1, 7, 128, 129, 5000])
def test_inversion_matches_a_search_of_the_cumulative_weights(key, size):
    rng = np.random.default_rng(0)
    weights, fractions = rng.exponential(size=size), np.append(rng.random(200), [0, 1 - 2**-52])
    weights[rng.permutation(size)[: size // 2]] = 0
    expected = np.searchsorted(weights.cumsum(), fractions * weights.cumsum()[-1], side="right")
    invert = jax.jit(jax.vmap(invert_cumulative_weights, (None, 0)))
    np.testing.assert_array_equal(invert(weights, fractions), expected)


def test_the_default_model_exports_rates_and_divergences(crash_fit):
    statistics = crash_fit.to_arviz().sample_stats
    assert list_move_names(statistics) == {"split_merge", "birth_death", "weight_hmc"}
    assert statistics.diverging.dtype == bool
    assert 0.4 < statistics.weight_hmc_acceptance_rate.mean() < 0.95  # tuned towards 0.7
    assert 0 < statistics.birth_death_acceptance_rate.mean() < 1
    assert abs(statistics.split_merge_attempts.mean() - 0.25) < 0.05
    is_missing = statistics.split_merge_acceptance_rate.isnull()
    assert is_missing.equals(statistics.split_merge_attempts == 0)


def test_counts_survive_saving_and_thinning(crash_edp, tmp_path, monkeypatch):
    statistics = crash_edp.to_arviz().sample_stats
    assert list_move_names(statistics) == {"urn", "split_merge", "reparent", "regroup"}
    assert (statistics.reparent_attempts == 8).all()
    for name in list_move_names(statistics):
        assert 0 < statistics[f"{name}_acceptance_rate"].mean() < 1
    crash_edp.save(tmp_path / "fit.nc")
    monkeypatch.setattr(datatree, "MAX_POINTWISE_VALUES", 4 * 133 * 50)
    thinned = bnp.load(tmp_path / "fit.nc").to_arviz().sample_stats
    assert thinned.sizes["draw"] <= 50
    assert thinned.split_merge_attempts.sum() == statistics.split_merge_attempts.sum()


@pytest.mark.slow
@pytest.mark.compiles
@pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")
def test_a_user_model_exports_the_requested_counts():
    data, _ = simulate(models.poisson, jax.random.key(0))
    mcmc = MCMC(
        bnp.PartitionGibbs(models.poisson), num_warmup=50, num_samples=50, progress_bar=False
    )
    mcmc.run(jax.random.key(0), **data, extra_fields=("moves", "num_jumps"))
    statistics = bnp.to_arviz(mcmc).sample_stats
    assert list_move_names(statistics) == {"labels_z", "jump_z", "reorder_z"}
    assert (statistics.jump_z_attempts == 5).all()
    np.testing.assert_allclose(5 * statistics.jump_z_acceptance_rate, statistics.num_jumps)
