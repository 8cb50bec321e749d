"""The initial state of a chain, and the growth of its capacity."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.conjugate.on_columns import unwrap_base
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.mcmc.start import CLAMPED_SWEEPS, clamp_hyperparameters, sample_initial_partition
from numpyro_bnp.models.nested_prior import Prior
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.variates import Key

MAX_SLOTS = 4096


def initialize_state(
    key: Key, data: Data, prior: Prior, init_dispersion: Array, capacity: int, on_grid: bool
) -> State:
    num_parents = len(prior.inner_concentration.value)
    labels, parent = sample_initial_partition(
        key, data, init_dispersion, num_parents, capacity, on_grid
    )
    moments = compute_row_moments(jnp.zeros((capacity, data.rows.shape[1])))
    state = State(labels, parent, moments, prior, jnp.zeros(2, bool))
    if isinstance(base := unwrap_base(prior.response), GenericBase):
        num_slots = num_parents if prior.response_on_parents else capacity
        state = state._replace(atoms=jnp.full((num_slots, base.size), jnp.nan))
    return state.with_labels(data, labels)


def clamp_warmup_hyperparameters(state: State, iteration: Array, num_warmup: Array | int) -> State:
    """Clamp the learned rates and precisions from above during the first warm-up sweeps.

    Wide initial clusters raise those hyperparameters, after which no narrow cluster can open, and
    many tight groups would stay merged into a few. Narrow clusters that the data support persist
    after the clamp ends. The limit rises with the number of columns, since each adds to a cluster's
    cost under it.
    """
    width = (math.isqrt(8 * state.moments.shape[-1] + 1) - 1) // 2
    is_clamped = iteration < jnp.minimum(CLAMPED_SWEEPS, num_warmup // 2)
    return state.with_hypers(
        [clamp_hyperparameters(base, width, is_clamped) for base in state.prior.bases]
    )


def grow_state(state: State, parents: bool, components: bool) -> State:
    """Double the slots of the levels that are full, for a batch of chains in NumPy arrays."""

    def doubled(array: Any) -> Any:
        return np.concatenate([array, np.zeros_like(array)], axis=1)

    if parents if state.prior.response_on_parents else components:
        state = state._replace(atoms=jax.tree.map(doubled, state.atoms))
    if components:
        by_component = {name: getattr(state, name) for name in ("parent", "moments", "latent")}
        state = state._replace(**jax.tree.map(doubled, by_component))
    if parents:
        # The new concentrations are arbitrary: the next sweep replaces them by prior draws.
        inner = jax.tree.map(lambda array: np.tile(array, 2), state.prior.inner_concentration)
        state = state._replace(prior=state.prior._replace(inner_concentration=inner))
    if max(state.capacity, state.num_parents) > MAX_SLOTS:
        raise RuntimeError(
            f"the posterior needs more than {MAX_SLOTS // 2} clusters; "
            "lower the concentration, or give the model a truncation"
        )
    return state
