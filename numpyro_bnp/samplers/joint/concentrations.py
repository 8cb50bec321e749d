"""The update of the concentrations given the labels."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from numpyro_bnp.conjugate.hyperprior import is_any_learned, resample_hyperparameters
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.variates import Key, fold_in, log_gammas, split, uniform

# For the parents and for each parent's components: the number of pieces broken off the stick, and
# minus the log of the weight that they leave.
Statistics = list[tuple[Array, Array]]


def redraw_concentrations(
    key: Key, state: State, draw_statistics: Callable[[Key, State], Statistics]
) -> State:
    """Redraw every concentration that is not fixed; those of free parents come from their prior."""
    statistics_key, key = split(key)
    hypers = [state.prior.concentration, state.prior.inner_concentration]
    outer, inner = lax.cond(
        is_any_learned(hypers),
        lambda: resample_hyperparameters(key, hypers, draw_statistics(statistics_key, state)),
        lambda: hypers,
    )
    return state.with_concentrations(outer.value, inner.value)


def sample_partition_statistics(key: Key, state: State) -> Statistics:
    """Escobar and West's auxiliary variables, for the untruncated process."""
    prior, counts = state.prior, state.parent_counts
    outer, total, inner, totals = log_gammas(
        key, prior.concentration.value, counts.sum(), prior.inner_concentration.value, counts
    )
    components_by_parent = state.sum_by_parent((state.component_counts > 0).astype(float))
    num_parents = jnp.sum(counts > 0)
    if prior.discount is not None:
        # Teh's indicators mark the clusters that the concentration, not the discount, opened.
        value = prior.concentration.value if prior.nested else prior.inner_concentration.value[0]
        earlier = jnp.arange(state.capacity)
        owed = uniform(fold_in(key, 2), earlier.shape) * (value + earlier * prior.discount) < value
        num_parents = jnp.sum(
            owed & (earlier < (num_parents if prior.nested else components_by_parent))
        )
        components_by_parent = components_by_parent if prior.nested else 1.0 * num_parents[None]
    return [
        (num_parents, jax.nn.softplus(total - outer)),
        (components_by_parent, jax.nn.softplus(totals - inner)),
    ]
