"""Weight processes whose sticks v_j(x) depend on x, and are broken in order (thesis 2.3.4)."""

from abc import abstractmethod
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from numpyro_bnp.mcmc.metropolis import swap_neighbours
from numpyro_bnp.utils.log_space import LOG_ZERO
from numpyro_bnp.utils.variates import Key, split
from numpyro_bnp.weights.process import Parameters, Rows, WeightProcess, gather_by_label


@dataclass(frozen=True)
class Breaking(WeightProcess):
    """The last component has a stick like the others, which is a prior draw and goes unused."""

    @abstractmethod
    def log_sticks(self, parameters: Parameters, inputs: Array) -> tuple[Array, Array]:
        """Return log v_j(x) and log(1 - v_j(x)), which are finite."""

    @abstractmethod
    def update_sticks(
        self, key: Key, parameters: Parameters, rows: Rows, labels: Array
    ) -> Parameters: ...

    def log_weights(self, parameters: Parameters, inputs: Array) -> Array:
        log_taken, log_left = self.log_sticks(parameters, inputs)
        indices, last = parameters.indices[:, None], parameters.size - 1
        log_taken = jnp.where(indices < last, log_taken, jnp.where(indices == last, 0, LOG_ZERO))
        return log_taken + np.tri(len(indices), k=-1, dtype=log_left.dtype) @ log_left

    def log_likelihoods(
        self, parameters: Parameters, rows: Rows, labels: Array
    ) -> Float[Array, " components"]:
        """Return each stick's part in the probability of the labels."""
        log_taken, log_left = self.log_sticks(parameters, rows.inputs)
        indices = parameters.indices[:, None]
        terms = jnp.where(labels == indices, log_taken, jnp.where(labels > indices, log_left, 0))
        return rows.total(terms).at[-1].set(0)

    def update_given_labels(
        self, key: Key, parameters: Parameters, rows: Rows, labels: Array
    ) -> tuple[Parameters, Array]:
        swap_key, key = split(key)
        parameters = self.update_sticks(key, parameters, rows, labels)
        indices = parameters.indices

        def log_gains(partner: Array) -> Array:
            # A row that moves back must now pass its partner's stick; one that moves up need not.
            passing = gather_by_label(self.log_sticks(parameters, rows.inputs)[1], partner[labels])
            passing = jnp.zeros(len(indices)).at[labels].add(jnp.where(rows.valid_mask, passing, 0))
            swapped = self.log_prior_by_index(parameters.reorder(partner))
            prior = swapped - self.log_prior_by_index(parameters)
            return (partner - indices) * passing + prior

        order = swap_neighbours(swap_key, len(indices), log_gains)
        return parameters.reorder(order), order
