"""The initial partition and hyperparameters, which several samplers share."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from numpyro_bnp.conjugate.generic import has_noise_scale
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.conjugate.on_columns import unwrap_base
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.utils.variates import Key, fold_in, uniform

CLAMPED_SWEEPS = 100
_CLAMP_LIMIT = 1e-4


def sample_initial_partition(
    key: Key, data: Data, init_dispersion: Array, num_parents: int, capacity: int, on_grid: bool
) -> tuple[Array, Array]:
    """Assign each row to the nearest of some random rows. Return the labels and the parents.

    As `init_dispersion` goes from 0 to 1, the number of clusters grows from one to a third of the
    slots.
    """
    num_sticks = capacity // num_parents if on_grid else capacity
    max_count = max(1, min(capacity, max(num_sticks, num_parents)) // 3)
    centers = data.rows[(uniform(key, (max_count,)) * data.num_rows).astype(jnp.int32)]
    drawn = data.is_drawn(uniform(fold_in(key, 0), (max_count, 1)))
    centers = data.all_reduce_sum(centers * drawn) * data.comparable
    in_use = jnp.arange(max_count) < jnp.round(max_count**init_dispersion)

    def nearest(columns: Array) -> Array:
        distance = (centers**2).sum(1) - 2 * columns.T @ centers.T
        return jnp.argmin(jnp.where(in_use, distance, jnp.inf), axis=1).astype(jnp.int32)

    labels = lax.map(nearest, data.tiles).ravel()
    parents_in_use = max(1, num_parents // 3)
    parent = jnp.arange(capacity, dtype=jnp.int32) % parents_in_use
    if on_grid:
        parent = jnp.arange(capacity, dtype=jnp.int32) // num_sticks
        labels = labels % parents_in_use * num_sticks + labels // parents_in_use % num_sticks
    return labels, parent


def clamp_hyperparameters(base: Any, width: int, is_clamped: Array) -> Hyperparameter:
    hyper = base.hyper
    if not has_noise_scale(unwrap_base(base)):
        return hyper
    low = jnp.minimum(hyper.value, _CLAMP_LIMIT ** min(1, 2 / (width - 1)) + hyper.floor)
    return hyper._replace(value=jnp.where(is_clamped & hyper.learned, low, hyper.value))
