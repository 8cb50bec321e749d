"""Each move alone, repeated, keeps exact posterior draws exact.

Starting from exact draws tests moves that cannot reach every partition by themselves.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from numpyro_bnp.mcmc.laplace import Approximation
from numpyro_bnp.samplers.joint import regroup, reparent, split_merge, sweep, urn
from numpyro_bnp.utils.variates import fold_in
from tests import oracle
from tests.monte_carlo import MAX_Z, assert_mean, compute_max_z
from tests.oracle import Case
from tests.samplers.joint.driver import run_from, sample_exact_posterior

NUM_DRAWS = 12_000
DP, EDP = Case(nested=False), Case(nested=True)
FULL_DP, FULL_EDP = Case(nested=False, full=True), Case(nested=True, full=True)
GENERIC_DP, GENERIC_EDP = (Case(nested, discount=0.25, generic=True) for nested in (False, True))
REVERSED = Case(nested=True, outer="covariate")


@dataclass(frozen=True)
class Repeated:
    move: object
    count: int

    def __call__(self, key, data, state):
        return self.move(key, data, state, jnp.array(self.count))[0]


def run_blocked_updates(key, data, state, count):
    def update(index, state):
        state, _ = sweep.update_regressions(fold_in(key, count + index), data, state)
        return sweep.run_blocked_update(fold_in(key, index), data, state)[0]

    return lax.fori_loop(0, count, update, state), None


URN = Repeated(urn.resample_assignments, 6)
BLOCKED = Repeated(run_blocked_updates, 4)
SPLIT_MERGE = Repeated(split_merge.split_and_merge, 5)
REPARENT = Repeated(reparent.reparent_components, 5)
REGROUP = Repeated(regroup.regroup_components, 5)


def build_case(name, *values, slow=False):
    return pytest.param(*values, id=name, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize(
    ("problem", "move"),
    [
        build_case("dp-urn", FULL_DP, URN),
        build_case("dp-blocked", FULL_DP, BLOCKED),
        build_case("dp-split-merge", FULL_DP, SPLIT_MERGE),
        build_case("edp-urn", EDP, URN),
        build_case("edp-blocked", EDP, BLOCKED),
        build_case("edp-split-merge", EDP, SPLIT_MERGE),
        build_case("edp-reparent", EDP, REPARENT),
        build_case("edp-regroup", EDP, REGROUP),
        build_case("diagonal-dp-urn", DP, URN, slow=True),
        build_case("diagonal-dp-blocked", DP, BLOCKED, slow=True),
        build_case("diagonal-dp-split-merge", DP, SPLIT_MERGE, slow=True),
        build_case("full-edp-urn", FULL_EDP, URN, slow=True),
        build_case("full-edp-blocked", FULL_EDP, BLOCKED, slow=True),
        build_case("full-edp-split-merge", FULL_EDP, SPLIT_MERGE, slow=True),
        build_case("generic-dp-urn", GENERIC_DP, URN, slow=True),
        build_case("generic-dp-blocked", GENERIC_DP, Repeated(run_blocked_updates, 2), slow=True),
        build_case("generic-dp-split-merge", GENERIC_DP, Repeated(SPLIT_MERGE.move, 2), slow=True),
        build_case("generic-edp-urn", GENERIC_EDP, URN, slow=True),
        build_case(
            "generic-edp-split-merge", GENERIC_EDP, Repeated(SPLIT_MERGE.move, 4), slow=True
        ),
        build_case("generic-edp-reparent", GENERIC_EDP, REPARENT, slow=True),
        build_case("generic-edp-regroup", GENERIC_EDP, REGROUP, slow=True),
        build_case("reversed-split-merge", REVERSED, SPLIT_MERGE, slow=True),
    ],
)
def test_move_preserves_the_posterior(problem, move):
    starts = sample_exact_posterior(problem, NUM_DRAWS)
    result = run_from(problem, move, *starts)
    features = oracle.compute_partition_features(result["outer"], result["inner"])
    assert (features != oracle.compute_partition_features(*starts)).any(1).mean() > 0.3
    assert not result["capacity_exceeded"].any()
    assert result["moment_error"].max() < 1e-10
    assert_mean(features, problem.expected_features(), resolution=0.015)
    ratio = result["density"] / problem.predictive_density().ravel()
    assert_mean(result["weight"] / result["weight"].mean(0) * (ratio - 1), 0.0, resolution=0.03)


def test_a_wrong_acceptance_ratio_is_detected(monkeypatch):
    right = split_merge.compute_log_cluster_prior
    monkeypatch.setattr(
        split_merge, "compute_log_cluster_prior", lambda *args: right(*args) + np.log(1.25)
    )
    result = run_from(
        DP, Repeated(split_merge.split_and_merge, 6), *sample_exact_posterior(DP, NUM_DRAWS)
    )
    features = oracle.compute_partition_features(result["outer"], result["inner"])
    assert compute_max_z(features, DP.expected_features()) > MAX_Z


@pytest.mark.slow
def test_a_wrong_importance_weight_is_detected(monkeypatch):
    right = Approximation.log_density
    monkeypatch.setattr(Approximation, "log_density", lambda *args: right(*args) + np.log(1.25))
    move = Repeated(regroup.regroup_components, 6)
    result = run_from(GENERIC_EDP, move, *sample_exact_posterior(GENERIC_EDP, NUM_DRAWS))
    features = oracle.compute_partition_features(result["outer"], result["inner"])
    assert compute_max_z(features, GENERIC_EDP.expected_features()) > MAX_Z
