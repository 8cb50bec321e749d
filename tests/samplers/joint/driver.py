"""Runs one move, or a few, for many steps on the oracle's six rows."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.conjugate.coef_and_noise import get_coef
from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.conjugate.on_columns import OnColumns
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.samplers.joint.draws import JointDraw
from numpyro_bnp.samplers.joint.measure import draw_atoms, draw_weights
from numpyro_bnp.samplers.joint.sampler import JointSampler
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.joint.sweep import Snapshot
from numpyro_bnp.utils.variates import fold_in, split
from tests import oracle

PARENTS, COMPONENTS = 24, 32
SCALING = Scaling.from_data(oracle.X, oracle.Y)


def sample_exact_posterior(case, count):
    """Draw (response labels, covariate labels) from the enumerated posterior."""
    outer, inner, probabilities = case.posterior()
    selected = np.random.default_rng(0).choice(len(outer), count, p=probabilities)
    return outer[selected], inner[selected]


def _with_exact_atoms(key, state):
    """Draw a generic family's atoms by conjugacy, from (1, x) and the last column."""
    if not isinstance(base := state.prior.response, GenericBase):
        return state
    exact = OnColumns(base.surrogate, (0, 1, 2, 5))
    nested = state.prior.response_on_parents
    lines = exact.draw(
        key, exact.condition(state.sum_by_parent(state.moments) if nested else state.moments)
    )
    return state._replace(atoms=jnp.column_stack([get_coef(lines), -jnp.log(lines[:, 0, -1])]))


@partial(jax.jit, static_argnums=0)
def _run(move, data, prior, predictor, rows, starts):
    def from_start(start):
        index, labels, parent = start
        move_key, weight_key, atom_key = split(fold_in(jnp.uint64(1), index), 3)
        moments = compute_row_moments(jnp.zeros((COMPONENTS, rows.shape[1])))
        state = State(labels, parent, moments, prior, jnp.zeros(2, bool)).with_labels(data, labels)
        state = _with_exact_atoms(fold_in(atom_key, 9), state)
        state = move(move_key, data, state)
        snapshot = Snapshot(state, draw_weights(weight_key, state), draw_atoms(atom_key, state))
        mixture = predictor.compute_mixture(JointDraw.from_snapshot(snapshot)[0], rows)
        components = state.labels[: len(oracle.Y)]
        return {
            "outer": state.parent[components] if prior.nested else components,
            "inner": components,
            "weight": jnp.exp(mixture.log_total),
            "density": jnp.exp(mixture.log_prob(rows[:, -1])) / SCALING.scale[-1],
            "capacity_exceeded": state.capacity_exceeded.any(),
            "moment_error": jnp.abs(
                state.moments - state.with_labels(data, state.labels).moments
            ).max(),
        }

    return lax.map(from_start, starts)


def run_from(case, move, outer, inner):
    """Apply the move once to each of these partitions, independently."""
    model = case.model()
    model.family = family = replace(model.family, _censoring="open" if case.generic else "none")
    rows = family.rows(SCALING, oracle.X, oracle.Y)
    if case.generic:
        rows[:, 3] = rows[::-1, 3] / 2  # a poor surrogate, so that the corrections matter
    data = Data.from_rows(rows, False, case.generic)
    prior = model.prior(SCALING, len(data.order), PARENTS if case.nested else 1)
    model.scaling = SCALING
    predictor = JointSampler.build_predictor(model, None)
    new_x, new_y = np.repeat(oracle.NEW_X, 3, axis=0), np.tile(oracle.NEW_Y, 3)
    labels = np.pad(inner, ((0, 0), (0, len(data.order) - inner.shape[1]))).astype(np.int32)
    parent = np.zeros((len(inner), COMPONENTS), np.int32)
    np.put_along_axis(parent, inner, outer * case.nested, axis=1)
    starts = np.arange(len(inner)), labels, parent
    with jax.enable_x64(True):
        return jax.device_get(
            _run(move, data, prior, predictor, family.rows(SCALING, new_x, new_y), starts)
        )
