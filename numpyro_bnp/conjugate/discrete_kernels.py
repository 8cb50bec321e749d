"""Conjugate base measures for categories and for counts. Their rows are (1, their own columns)."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.base import build_packed_index
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.utils.pytrees import pytree
from numpyro_bnp.utils.variates import Key, log_gammas


class CountStatistics(NamedTuple):
    size: Float[Array, "*slots"]
    totals: Float[Array, "*slots tallies"]


@pytree
class _DiscreteBase:
    reading: Float[Array, "width tallies"]  # turns a standardized row into what it adds to totals

    @property
    def hyper(self) -> Hyperparameter:
        return Hyperparameter(*np.zeros((4, 0)), np.zeros(0, bool))  # type: ignore[call-arg]

    def with_hyper(self, hyper: Hyperparameter) -> Self:
        return self

    def compute_hyper_statistics(self, atoms: Array) -> tuple[Array, Array]:
        return atoms[:, :0], atoms[:, :0]

    def read(self, rows: Array) -> Float[Array, "*rows tallies"]:
        return jnp.maximum(rows[..., : len(self.reading)] @ self.reading, 0)

    def condition(self, moments: Array) -> CountStatistics:
        sums = moments[..., build_packed_index(len(self.reading))[0]]
        return CountStatistics(sums[..., 0], jnp.rint(self.read(sums)))

    def absorb(self, posterior: CountStatistics, row: Array, sign: Array) -> CountStatistics:
        change = sign[:, None] * jnp.rint(self.read(row))
        return CountStatistics(posterior.size + sign, posterior.totals + change)

    def _others(
        self, posterior: CountStatistics, values: Array, sign: Array | int
    ) -> tuple[Array, Array]:
        is_member = jnp.expand_dims(sign < 0, -1)
        return posterior.size[..., None] - is_member, jnp.maximum(
            posterior.totals - is_member * values, 0
        )


@pytree
class LevelsBase(_DiscreteBase):
    """Each category's probabilities are symmetric Dirichlet. An atom lists all their logs."""

    membership: Float[Array, "levels categories"]
    concentration: Float[Array, ""]

    @property
    def _prior_totals(self) -> Float[Array, " categories"]:
        return self.concentration * self.membership.sum(0)

    def read(self, rows: Array) -> Array:
        """Keep a value beyond a two-valued column's range at its nearer end."""
        return jnp.minimum(super().read(rows), rows[..., :1])

    def log_evidence(self, posterior: CountStatistics) -> Array:
        def log_rising(start: Array, count: Array) -> Array:
            return (gammaln(start + count) - gammaln(start)).sum(-1)

        of_levels = log_rising(self.concentration, posterior.totals)
        return of_levels - log_rising(self._prior_totals, posterior.size[..., None])

    def log_predictive(self, posterior: CountStatistics, row: Array, sign: Array | int) -> Array:
        levels = self.read(row)
        size, totals = self._others(posterior, levels, sign)
        fractions = (levels * (self.concentration + totals)) @ self.membership
        return jnp.log(fractions / (self._prior_totals + size)).sum(-1)

    def draw(self, key: Key, posterior: CountStatistics) -> Array:
        (logs,) = log_gammas(key, self.concentration + posterior.totals)
        by_category = jnp.where(self.membership > 0, logs[..., None], -jnp.inf)
        return logs - jnp.logaddexp.reduce(by_category, axis=-2) @ self.membership.T

    def log_likelihood(self, atoms: Array, columns: Array) -> Array:
        return atoms @ self.read(columns.T).T


@pytree
class CountsBase(_DiscreteBase):
    """Each column is Poisson with a Gamma(shape, rate) mean. An atom lists the means' logs.

    Densities leave out the counts' factorials, which no cluster or draw changes.
    """

    shape: Float[Array, " columns"]
    rate: Float[Array, " columns"]

    def log_normalizers(self, size: Array | float, totals: Array | float) -> Array:
        return gammaln(self.shape + totals) - (self.shape + totals) * jnp.log(self.rate + size)

    def log_evidence(self, posterior: CountStatistics) -> Array:
        after = self.log_normalizers(posterior.size[..., None], posterior.totals)
        return (after - self.log_normalizers(0.0, 0.0)).sum(-1)

    def log_predictive(self, posterior: CountStatistics, row: Array, sign: Array | int) -> Array:
        counts = self.read(row)
        size, totals = self._others(posterior, counts, sign)
        after = self.log_normalizers(size + 1, totals + counts)
        return (after - self.log_normalizers(size, totals)).sum(-1)

    def draw(self, key: Key, posterior: CountStatistics) -> Array:
        (logs,) = log_gammas(key, self.shape + posterior.totals)
        return logs - jnp.log(self.rate + posterior.size[:, None])

    def log_likelihood(self, atoms: Array, columns: Array) -> Array:
        return atoms @ self.read(columns.T).T - jnp.exp(atoms).sum(-1, keepdims=True)
