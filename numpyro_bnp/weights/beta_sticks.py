"""Sticks with Beta priors, held as logits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float

from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.mcmc.metropolis import run_random_walk
from numpyro_bnp.utils.variates import Key, log_gammas
from numpyro_bnp.weights.process import Constant


class BetaSticks(NamedTuple):
    """Stick k = 1, 2, ... is Beta(first[k], second[k] + concentration + k discount).

    The last entries of `first` and `second` serve all later sticks.
    """

    first: Float[Constant, " given"]
    second: Float[Constant, " given"]
    discount: Float[Constant, ""]
    concentration: Hyperparameter

    def shapes(self, concentration: Array, size: int) -> tuple[Array, Array]:
        indices = jnp.arange(size)
        first, second = (jnp.take(shape, indices, mode="clip") for shape in self[:2])
        return first, second + concentration + (indices + 1) * self.discount

    def draw(
        self, key: Key, concentration: Array, size: int, num_stopped: Any = 0, passed: Any = 0
    ) -> Float[Array, " size"]:
        """Draw logits, given how many rows stopped at each stick and how many passed it."""
        first, second = self.shapes(concentration, size)
        return jnp.subtract(*log_gammas(key, first + num_stopped, second + passed))

    def log_kernel(self, concentration: Array, logits: Array) -> Array:
        """Return each logit's log density, without its normalizing constant."""
        first, second = self.shapes(concentration, logits.shape[-1])
        return first * logits - (first + second) * jax.nn.softplus(logits)

    def log_density(self, concentration: Array, logits: Array) -> Array:
        first, second = self.shapes(concentration, logits.shape[-1])
        gammas = gammaln(jnp.stack([first + second, first, second]))
        return self.log_kernel(concentration, logits) + gammas[0] - gammas[1] - gammas[2]

    def draw_concentration(self, key: Key) -> Array:
        prior = self.concentration
        drawn = jnp.exp(log_gammas(key, prior.shape)[0]) / prior.rate
        return jnp.where(prior.learned, drawn, prior.value)

    def learn(
        self, key: Key, concentration: Array, logits: Array, counted: Bool[Array, " size"]
    ) -> Array:
        """Update the concentration given the counted sticks, with the others integrated out."""
        prior = self.concentration

        def log_density(log_value: Array) -> Array:
            terms = jnp.where(counted, self.log_density(jnp.exp(log_value), logits), 0)
            return prior.shape * log_value - prior.rate * jnp.exp(log_value) + terms.sum()

        walked = jnp.exp(run_random_walk(key, log_density, jnp.log(concentration), 6, 3.0)[0])
        return jnp.where(prior.learned, walked, concentration)
