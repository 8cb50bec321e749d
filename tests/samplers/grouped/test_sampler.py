"""The grouped sampler against enumeration, and from far-apart starts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import numpyro_bnp as bnp
from numpyro_bnp.data.training import read_training_set
from numpyro_bnp.samplers.grouped import blocked, split_merge, urn
from numpyro_bnp.samplers.grouped.state import with_labels
from numpyro_bnp.samplers.joint.measure import draw_weights
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.registry import set_up
from numpyro_bnp.utils.variates import fold_in, split
from tests.monte_carlo import assert_mean
from tests.oracle import compute_partition_features
from tests.samplers.grouped import oracle
from tests.samplers.grouped.oracle import GROUPS, NUM_GROUPS, Case, X, Y
from tests.samplers.numpyro_model.running import run

slow = pytest.mark.slow
TRAINING = read_training_set(X, Y, GROUPS)


@pytest.mark.parametrize(
    "case",
    [
        Case("noise"),
        pytest.param(Case("line"), marks=slow),
        pytest.param(Case("line", truncation=(2, 3)), marks=slow),
    ],
    ids=lambda case: case.outer + "-truncated" * bool(case.truncation[0]),
)
@pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")
def test_fit_matches_enumeration(case):
    model = case.model()
    fit = bnp.fit(X, Y, model, groups=GROUPS, num_chains=2, num_samples=4000, progress_bar=False)
    features = compute_partition_features(*(fit._labels(level) for level in model.levels))
    assert_mean(features, case.expected_features(), resolution=0.03)
    pairs = fit.similarity()[np.triu_indices(NUM_GROUPS, 1)]
    np.testing.assert_allclose(pairs, features.mean(0)[: len(pairs)], rtol=1e-6)
    known = fit.predict(oracle.NEW_X[:2], oracle.NEW_GROUPS[:2]).log_prob_draws(oracle.NEW_Y[:2])
    new = fit.predict(oracle.NEW_X[2:], new_group=True).log_prob_draws(oracle.NEW_Y[2:])
    ratios = np.exp(np.dstack([known, new])) / case.predictive_density()
    assert_mean(ratios.reshape(-1, 4), 1.0, resolution=0.025)


@slow
@pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")
def test_partition_gibbs_matches_enumeration():
    case = Case("line", truncation=(2, 3))
    mcmc = run(case.model(), X, Y, GROUPS, draws=10_000)
    draws = jax.device_get(mcmc.get_samples())
    features = compute_partition_features(
        draws["cluster"], 10 * draws["cluster"] + draws["inner_cluster"]
    )
    assert_mean(features, case.expected_features(), resolution=0.03)
    prediction = bnp.from_mcmc(mcmc).predict(oracle.NEW_X[:2], groups=oracle.NEW_GROUPS[:2])
    ratios = np.exp(prediction.log_prob_draws(oracle.NEW_Y[:2])[0]) / case.predictive_density()[:2]
    assert_mean(ratios, 1.0, resolution=0.025)


@slow
def test_each_move_keeps_the_enumerated_posterior():
    """The moves are the same in both orders, but only with lines outside do they carry a state."""
    case = Case("line", concentrations=(0.8, 1.3))
    setup = set_up(case.model(), TRAINING)
    *levels, probabilities = case.posterior()
    selected = np.random.default_rng(0).choice(len(probabilities), 4000, p=probabilities)
    before = [labels[selected] for labels in levels]
    parents = np.zeros((len(selected), setup.capacity), np.int32)
    np.put_along_axis(parents, before[1], before[0], axis=1)
    padding = len(setup.sampler.data.order) - NUM_GROUPS
    starts = np.pad(before[1], ((0, 0), (0, padding))).astype(np.int32), parents

    def each_move(data, prior, index, labels, parent):
        keys = split(fold_in(jnp.uint64(0), index), 5)
        state = State(labels, parent, None, prior, jnp.zeros(2, bool), jnp.ones(len(parent)))
        state = with_labels(state, data, labels)

        # Given the partition, a few rounds bring the leaves' precisions to their posterior.
        def redraw(count, carry):
            return blocked.draw_atoms(fold_in(keys[0], count), carry[0])

        blank = jax.tree.map(jnp.ones_like, jax.eval_shape(blocked.draw_atoms, keys[0], state)[1])
        state, atoms = lax.fori_loop(0, 10, redraw, (state, blank))
        weights = draw_weights(keys[1], state).components
        moved = [
            split_merge.split_and_merge(keys[2], data, state, 6)[0],
            urn.resample_group_assignments(keys[3], data, state, atoms, 8)[0],
            blocked.relabel_followers(keys[4], data, state, weights, atoms),
        ]
        return [(s.parent[s.labels[:NUM_GROUPS]], s.labels[:NUM_GROUPS]) for s in moved]

    with jax.enable_x64(True):
        run = jax.jit(lambda shared, starts: lax.map(lambda s: each_move(*shared, *s), starts))
        results = run((setup.sampler.data, setup.prior), (np.arange(len(selected)), *starts))
    for after in jax.device_get(results):
        changes = compute_partition_features(*after) - compute_partition_features(*before)
        assert changes.any(1).mean() > 0.1
        assert_mean(changes, 0.0, resolution=0.025)


@slow
def test_far_apart_starts_agree_on_a_thousand_groups():
    rng = np.random.default_rng(0)
    line, noisy = rng.integers(3, size=1000), rng.integers(2, size=1000)
    groups = np.repeat(np.arange(1000), 12)
    x = rng.normal(size=len(groups))
    y = (
        3 * line[groups]
        + (1 - line[groups]) * x
        + 0.2 * 5.0 ** noisy[groups] * rng.normal(size=len(x))
    )
    fit = bnp.fit(x, y, bnp.GroupedEDP(), groups=groups, progress_bar=False)
    assert fit.converged
    assert np.ptp(fit.num_clusters("line").mean(1)) < 1.5
    for level, truth in ("noise", noisy), ("line", 2 * line + noisy):
        assert np.abs(fit.similarity(level) - (truth[:, None] == truth)).mean() < 0.05
