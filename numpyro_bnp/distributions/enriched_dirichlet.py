"""The enriched Dirichlet distribution on two-way tables, and its Pólya urn (thesis 3.3)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Dirichlet, Distribution, constraints, transforms
from numpyro.distributions.util import validate_sample

from numpyro_bnp.distributions.square_breaking import split_log_weights
from numpyro_bnp.utils.distribution_arguments import as_counts, as_floats, as_size
from numpyro_bnp.utils.log_space import (
    compute_safe_log,
    draw_log_gamma,
    log_rising,
    to_weights,
)
from numpyro_bnp.utils.supports import FixedShape


class SimplexTable(FixedShape, constraints.Constraint):
    """Non-negative matrices that sum to one."""

    event_dim = 2

    def __call__(self, value: Array) -> Array:
        return (value >= 0).all((-2, -1)) & (jnp.abs(value.sum((-2, -1)) - 1) < 1e-5)

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.full_like(prototype, 1 / self.size)


@transforms.biject_to.register(SimplexTable)
def _biject_to_table(table: SimplexTable) -> transforms.Transform:
    reshape = transforms.ReshapeTransform(table.shape, (table.size,))
    return transforms.ComposeTransform([transforms.StickBreakingTransform(), reshape])


class EnrichedDirichlet(Distribution):
    """Enriched Dirichlet distribution on K x L tables of probabilities (thesis 3.3).

    The row totals and the proportions within each row are independent::

        table[k, l] = p[k] * q[k, l]
        p ~ Dirichlet(concentration)
        q[k] ~ Dirichlet(inner_concentration[k])

    Args:
        concentration: The positive parameters of the row totals, of shape (..., K).
        inner_concentration: The positive parameters within each row, of shape (..., K, L).
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        ValueError: If the shapes of the arguments do not match.

    Example:
        >>> prior = bnp.EnrichedDirichlet(jnp.ones(2), jnp.ones((2, 4)))
        >>> prior.event_shape, round(float(prior.mean[0, 0]), 3)
        ((2, 4), 0.125)
    """

    arg_constraints = {  # noqa: RUF012
        "concentration": constraints.independent(constraints.positive, 1),
        "inner_concentration": constraints.independent(constraints.positive, 2),
    }
    reparametrized_params = ["concentration", "inner_concentration"]  # noqa: RUF012

    def __init__(
        self,
        concentration: ArrayLike,
        inner_concentration: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        outer = as_floats("concentration", concentration, None)
        inner = as_floats("inner_concentration", inner_concentration, outer.shape[-1], None)
        shape = jnp.broadcast_shapes((*outer.shape, 1), inner.shape)
        self.concentration = jnp.broadcast_to(outer, shape[:-1])
        self.inner_concentration = jnp.broadcast_to(inner, shape)
        super().__init__(shape[:-2], shape[-2:], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=2)
    def support(self) -> constraints.Constraint:
        return SimplexTable(self.event_shape)

    @property
    def outer(self) -> Dirichlet:
        """The distribution of the row totals."""
        return Dirichlet(self.concentration, validate_args=False)

    @property
    def inner(self) -> Dirichlet:
        """The distributions of the proportions within rows, with the row as the last batch axis."""
        return Dirichlet(self.inner_concentration, validate_args=False)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        shapes = jnp.concatenate([self.concentration[..., None], self.inner_concentration], -1)
        logs = draw_log_gamma(key, jnp.broadcast_to(shapes, (*sample_shape, *shapes.shape)))
        outer, inner = jax.nn.log_softmax(logs[..., :1], -2), jax.nn.log_softmax(logs[..., 1:])
        return to_weights(outer + inner, axis=(-2, -1))

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        outer, inner = split_log_weights(compute_safe_log(value))
        log_jacobian = (self.event_shape[1] - 1) * outer.sum(-1)
        rows = self.inner.log_prob(jnp.exp(inner)).sum(-1)
        return self.outer.log_prob(jnp.exp(outer)) + rows - log_jacobian

    def posterior(self, counts: ArrayLike) -> "EnrichedDirichlet":
        """Return the conjugate posterior given a table of counts.

        Args:
            counts: Non-negative counts of shape (..., K, L).

        Returns:
            An `EnrichedDirichlet` with the counts added to `inner_concentration`, and their row
            totals added to `concentration`.

        Example:
            >>> prior = bnp.EnrichedDirichlet(jnp.ones(2), jnp.ones((2, 4)))
            >>> prior.posterior(jnp.ones((2, 4))).concentration.tolist()
            [5.0, 5.0]
        """
        counts = as_counts(counts, self.event_shape)
        return EnrichedDirichlet(
            self.concentration + counts.sum(-1), self.inner_concentration + counts
        )

    @property
    def mean(self) -> Array:
        return self.outer.mean[..., None] * self.inner.mean

    @property
    def variance(self) -> Array:
        outer_mean, outer_variance = self.outer.mean[..., None], self.outer.variance[..., None]
        inner_square = self.inner.variance + self.inner.mean**2
        return outer_variance * inner_square + outer_mean**2 * self.inner.variance


def _log_urn_probability(balls: Array, counts: Array) -> Array:
    return log_rising(balls, counts).sum(-1) - log_rising(balls.sum(-1), counts.sum(-1))


class EnrichedPolyaUrn(Distribution):
    r"""Sequence of cells (k, l) of a table with an `EnrichedDirichlet` prior.

    The table is integrated out, as in equation (3.5) of the thesis. Given the counts n of the
    earlier draws, the next has the probability

    .. math::
        P(k, l) = \frac{\alpha_k + n_k}{\sum_j (\alpha_j + n_j)} \cdot
        \frac{\mu_{kl} + n_{kl}}{\sum_m (\mu_{km} + n_{km})}

    where alpha is `concentration` and mu is `inner_concentration`. Values have shape
    (num_draws, 2).

    Args:
        concentration: The positive parameters of the row totals, of shape (..., K).
        inner_concentration: The positive parameters within each row, of shape (..., K, L).
        num_draws: The length of the sequence, as a positive Python integer.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> urn = bnp.EnrichedPolyaUrn(jnp.ones(2), jnp.ones((2, 4)), num_draws=3)
        >>> urn.event_shape
        (3, 2)
    """

    arg_constraints = EnrichedDirichlet.arg_constraints

    def __init__(
        self,
        concentration: ArrayLike,
        inner_concentration: ArrayLike,
        num_draws: int,
        *,
        validate_args: bool | None = None,
    ) -> None:
        prior = EnrichedDirichlet(concentration, inner_concentration, validate_args=False)
        self.concentration = prior.concentration
        self.inner_concentration = prior.inner_concentration
        event_shape = (as_size("num_draws", num_draws), 2)
        super().__init__(prior.batch_shape, event_shape, validate_args=validate_args)

    @property
    def _table_shape(self) -> tuple[int, ...]:
        return self.inner_concentration.shape[-2:]

    @constraints.dependent_property(is_discrete=True, event_dim=2)
    def support(self) -> constraints.Constraint:
        cells = constraints.integer_interval(0, np.array(self._table_shape) - 1)
        return constraints.independent(cells, 2)

    def counts(self, value: ArrayLike) -> Float[Array, "*batch outer inner"]:
        """Count the draws in each cell, for `EnrichedDirichlet.posterior`.

        Args:
            value: Cells (k, l) of shape (..., num_draws, 2).

        Returns:
            Float array of shape (..., K, L).

        Example:
            >>> urn = bnp.EnrichedPolyaUrn(jnp.ones(2), jnp.ones((2, 4)), num_draws=3)
            >>> urn.counts(jnp.array([[0, 1], [0, 1], [1, 3]])).tolist()
            [[0.0, 2.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0]]
        """
        rows, columns = (
            jax.nn.one_hot(jnp.asarray(value)[..., level], size)
            for level, size in enumerate(self._table_shape)
        )
        return rows.mT @ columns

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        table_key, pair_key = jax.random.split(key)
        prior = EnrichedDirichlet(self.concentration, self.inner_concentration, validate_args=False)
        table = prior.sample(table_key, sample_shape)
        logits = jnp.log(table).reshape(*table.shape[:-2], 1, -1)
        cells = jax.random.categorical(pair_key, logits, shape=self.shape(sample_shape)[:-1])
        return jnp.stack(jnp.divmod(cells, self._table_shape[1]), axis=-1)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        counts = self.counts(value)
        rows = _log_urn_probability(self.inner_concentration, counts).sum(-1)
        return _log_urn_probability(self.concentration, counts.sum(-1)) + rows
