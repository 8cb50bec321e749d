"""Metropolis tests that keep the chain exact even if the detected structure is wrong."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from numpyro_bnp.samplers.numpyro_model.program import Position, Terms, sum_terms
from numpyro_bnp.utils.log_space import LOG_ZERO

_ROUNDINGS = 32


class Point(NamedTuple):
    position: Position
    terms: Terms

    @property
    def is_possible(self) -> Array:
        """Only a start can be impossible."""
        return sum_terms(self.terms) > LOG_ZERO


def sample_acceptance(key: PRNGKeyArray, log_ratio: Array) -> Array:
    return -jax.random.exponential(key, log_ratio.shape) < log_ratio


def passes_check(key: PRNGKeyArray, log_ratio: Array, *parts: Any) -> Array:
    """Test a ratio that is one if the structure holds, forgiving the rounding of its `parts`."""
    size = jnp.sqrt(sum(jnp.square(part).sum() for part in jax.tree.leaves(parts)))
    rounding = _ROUNDINGS * jnp.finfo(log_ratio.dtype).eps * (1 + size)
    return sample_acceptance(key, log_ratio) | (jnp.abs(log_ratio) < rounding)
