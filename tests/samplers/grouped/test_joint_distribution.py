"""Geweke's test of the grouped sampler, with the default hyperpriors on.

Parameters and data are drawn in plain NumPy, in standardized units. Sweeps that leave each
posterior unchanged leave their joint distribution unchanged too.
"""

from typing import NamedTuple

import jax
import numpy as np
import pytest

import numpyro_bnp as bnp
from numpyro_bnp.data.training import read_training_set
from numpyro_bnp.infer.chunk import SweepRange
from numpyro_bnp.infer.placement import compiled_chunk
from numpyro_bnp.samplers.grouped.state import build_group_data, compute_group_moments
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.registry import set_up
from tests.monte_carlo import assert_mean
from tests.samplers.grouped.oracle import GROUPS, NUM_GROUPS, X, Y

DESIGN = np.column_stack([np.ones(len(X)), (X - X.mean()) / X.std()])
NUM_REPLICATES, NUM_SLOTS = 1500, 16


class Parameters(NamedTuple):
    hyper: np.ndarray  # the precisions of the intercept and the slope, and the noise's rate
    concentration: float
    inner_concentration: float  # averaged over the groups
    outer: np.ndarray  # this and the rest are by group
    components: np.ndarray
    coef: np.ndarray
    variance: np.ndarray

    def statistics(self, y):
        """Bounded functions of the parameters, and of parameters and data together."""
        positive = np.r_[self.hyper, self.concentration, self.inner_concentration, self.variance[0]]
        logs, line = np.tanh(np.log(positive) / 3), np.tanh(self.coef[0] / 3)
        residual = np.tanh((y[0] - self.coef[0] @ DESIGN[0]) / np.sqrt(self.variance[0]))
        shared = [(labels[:, None] == labels).mean() for labels in (self.outer, self.components)]
        products = logs[3:] * [*shared, logs[2]]
        return np.r_[logs, logs**2, line, line**2, residual**2, shared, products]


def sample_assignments(rng, count, concentration):
    labels = []
    for _ in range(count):
        weights = np.append(np.bincount(labels), concentration) if labels else np.ones(1)
        labels.append(rng.choice(len(weights), p=weights / weights.sum()))
    return np.array(labels)


def draw_from_prior(rng, noise_outside):
    hyper = np.append(rng.exponential([0.1, 0.05]), rng.gamma(0.5))
    concentration, inner = rng.exponential(), rng.exponential(size=NUM_SLOTS)
    outer, components = (
        sample_assignments(rng, NUM_GROUPS, concentration),
        np.zeros(NUM_GROUPS, int),
    )
    for parent in range(outer.max() + 1):
        membership_mask = outer == parent
        components[membership_mask] = NUM_GROUPS * parent + sample_assignments(
            rng, membership_mask.sum(), inner[parent]
        )
    components = np.unique(components, return_inverse=True)[1]
    variance = hyper[2] / rng.gamma(1.5, size=NUM_GROUPS)[outer if noise_outside else components]
    coef = rng.normal(size=(NUM_GROUPS, 2))[components if noise_outside else outer] / np.sqrt(
        hyper[:2]
    )
    coef *= np.sqrt(variance)[:, None] if noise_outside else 1.0
    return Parameters(
        hyper, concentration, inner[outer].mean(), outer, components, coef, variance
    ), inner


def run_sweeps(setup, seed, before, inner, y):
    """Use the code that `fit` compiles, and so share its compilation."""
    data = build_group_data(compute_group_moments(np.column_stack([DESIGN, y]), GROUPS))
    labels = np.pad(before.components, (0, len(data.order) - NUM_GROUPS)).astype(np.int32)
    parent, latent = np.zeros(NUM_SLOTS, np.int32), np.ones(NUM_SLOTS)
    parent[before.components], latent[before.components] = before.outer, 1 / before.variance
    moments = np.eye(NUM_SLOTS)[labels].T @ data.rows
    state = State(labels, parent, moments, setup.prior, np.zeros(2, bool), latent)
    by_size = {2: before.hyper[:2], 1: before.hyper[2:]}
    hypers = [
        base.hyper._replace(value=by_size[base.hyper.value.size]) for base in setup.prior.bases
    ]
    state = state.with_hypers(hypers).with_concentrations(np.array(before.concentration), inner)
    states, sampler = jax.tree.map(lambda a: a[None], state), setup.sampler._replace(data=data)
    with jax.enable_x64(True):
        *_, (records, _) = compiled_chunk(
            np.uint64([seed]), states, sampler, SweepRange(0, 4, 3, 1), False
        )
    draw = jax.tree.map(lambda array: np.asarray(array)[0, 0], records.draw)
    components = draw.labels[:NUM_GROUPS]
    by_group = (
        draw.parent_indices[components],
        components,
        draw.coef[components],
        1 / draw.precision[components],
    )
    return Parameters(*draw.hyper, draw.concentration, draw.inner_concentration, *by_group)


@pytest.mark.slow
@pytest.mark.parametrize("outer", ["noise", "line"])
def test_sweeps_preserve_the_joint_distribution(outer):
    rng, changes = np.random.default_rng(0), []
    setup = set_up(bnp.GroupedEDP(outer=outer), read_training_set(X, Y, GROUPS))
    for seed in range(NUM_REPLICATES):
        before, inner = draw_from_prior(rng, outer == "noise")
        y = rng.normal((before.coef[GROUPS] * DESIGN).sum(1), np.sqrt(before.variance[GROUPS]))
        changes.append(
            run_sweeps(setup, seed, before, inner, y).statistics(y) - before.statistics(y)
        )
    np.testing.assert_array_less(0.01, np.std(changes, axis=0))
    assert_mean(changes, 0.0, resolution=0.02)
