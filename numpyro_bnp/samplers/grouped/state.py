"""The grouped model's use of `Data` and `State`.

A row of `Data` is a whole group: a one, and then the moments of the group's rows. A component's
`moments` are the sum of those, so its count is of groups. `latent` is each component's noise
precision.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from numpyro_bnp.conjugate.coef_and_noise import NoiseBase
from numpyro_bnp.conjugate.nesting import CoefficientsWithinNoise, Nesting, NoiseWithinCoefficients
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.mcmc.start import sample_initial_partition
from numpyro_bnp.models.nested_prior import Prior
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.variates import Key


def compute_group_moments(
    rows: Float[np.ndarray, "rows width"], codes: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "groups packed"]:
    pairs = zip(*np.tril_indices(rows.shape[1]), strict=True)
    return np.column_stack([np.bincount(codes, rows[:, i] * rows[:, j]) for i, j in pairs])


def build_group_data(moments: Float[np.ndarray, "groups packed"]) -> Data:
    return Data.from_rows(np.column_stack([np.ones(len(moments)), moments]))


def get_nesting(prior: Prior) -> Nesting:
    bases: Any = prior.bases
    inner, outer = bases
    if isinstance(outer, NoiseBase):
        return CoefficientsWithinNoise(inner, outer)
    return NoiseWithinCoefficients(outer, inner)


def with_labels(state: State, data: Data, labels: Array) -> State:
    moments = jax.ops.segment_sum(data.rows, labels, state.capacity)
    return state._replace(labels=labels, moments=moments)


def compute_component_statistics(state: State) -> Array:
    """Return each component's contribution to its parent's sufficient statistics."""
    return get_nesting(state.prior).compute_component_statistics(state.moments, state.latent)[0]


def initialize_state(
    key: Key, data: Data, prior: Prior, init_dispersion: Array, capacity: int, on_grid: bool
) -> State:
    """Cluster the groups by their mean moments, with the variance of y as the noise."""
    averages = data._replace(
        rows=data.rows[:, 1:] / jnp.maximum(data.rows[:, 1:2], 1),
        tiles=data.tiles[:, 1:] / jnp.maximum(data.tiles[:, 1:2], 1),
    )
    num_parents = len(prior.inner_concentration.value)
    labels, parent = sample_initial_partition(
        key, averages, init_dispersion, num_parents, capacity, on_grid
    )
    moments = jnp.zeros((capacity, data.rows.shape[1]))
    state = State(labels, parent, moments, prior, jnp.zeros(2, bool), jnp.ones(capacity))
    return with_labels(state, data, labels)
