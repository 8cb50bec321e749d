"""The mixture distribution of y at given rows under one posterior draw."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from numpyro_bnp.families.protocols import ComponentDistributions, ResponseModel
from numpyro_bnp.utils.pytrees import take


class Mixture(NamedTuple):
    """The occupied components, and one more that represents all the others.

    The shapes are those of one draw; a batch of draws adds a last axis to every array.
    """

    log_total: Float[Array, " rows"]  # the draw's weight at each row: its density of x
    num_components: Int[Array, ""]  # components from this index on have zero weight
    log_weights: Float[Array, "components rows"]  # normalized, together with `new_log_weight`
    components: ComponentDistributions
    new_log_weight: Float[Array, " rows"]
    new_integrated: ComponentDistributions  # exact, for estimates
    # One atom from the prior, so that bands include its uncertainty.
    new_drawn: ComponentDistributions
    # Which of the draw's regressions each component is, if they are not simply in order.
    regressions: Int[Array, "components rows"] | None = None

    def _fold(self, term: Callable, combine: Callable, drawn: bool) -> Array:
        """Loop over the components, which avoids arrays with a component axis."""
        return lax.fori_loop(
            0,
            self.num_components.max(),
            lambda index, total: jax.tree.map(
                combine, total, term(self.log_weights[index], take(self.components, index))
            ),
            term(self.new_log_weight, self.new_drawn if drawn else self.new_integrated),
        )

    def average(self, function: Callable[[ComponentDistributions], Array], *, drawn: bool) -> Array:
        """Return the weighted mean over components of a function of their distributions."""

        def term(log_weight: Array, distributions: ComponentDistributions) -> Array:
            value = jnp.exp(log_weight) * function(distributions)
            return jnp.where(log_weight > -jnp.inf, value, 0.0)

        return self._fold(term, jnp.add, drawn)

    def log_average(
        self, function: Callable[[ComponentDistributions], Array], *, drawn: bool
    ) -> Array:
        """Do as `average` does, in log space, for a function that returns logs."""

        def term(log_weight: Array, distributions: ComponentDistributions) -> Array:
            return jnp.where(log_weight > -jnp.inf, log_weight + function(distributions), -jnp.inf)

        return self._fold(term, jnp.logaddexp, drawn)

    def log_prob(self, value: Array) -> Array:
        terms = self.log_weights + self.components.log_prob(value)
        new_term = self.new_log_weight + self.new_integrated.log_prob(value)
        return log_sum(terms, new_term)


class Predictor(Protocol):
    """The parts of a model that turn a draw into a mixture, as a pytree."""

    def compute_mixture(self, draw: Any, rows: Array) -> Mixture: ...

    def count_max_components(self, draws: Any) -> int:
        """Return the component capacity of a mixture of these draws."""


def predict_new_cluster(
    response: ResponseModel, hyper: Array, atom: Array, rows: Array
) -> tuple[ComponentDistributions, ComponentDistributions]:
    """Return `new_integrated` and `new_drawn`; the second is the fallback for the first."""
    drawn, integrated = (
        take(response.predict_given_atoms(atom, rows), jnp.array(0)),
        response.predict_given_prior(hyper, rows),
    )
    return drawn if integrated is None else integrated, drawn


def log_sum(terms: Float[Array, "terms *rest"], last: Float[Array, "*rest"]) -> Array:
    """Return the logsumexp of the terms and one more."""
    max_log_weight = jnp.maximum(jnp.maximum(terms.max(0), last), jnp.finfo(last.dtype).min)
    return max_log_weight + jnp.log(
        jnp.exp(terms - max_log_weight).sum(0) + jnp.exp(last - max_log_weight)
    )
