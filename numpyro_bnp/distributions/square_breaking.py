"""The nested stick-breaking weights of a truncated enriched Dirichlet process."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import Transform, biject_to
from numpyro.distributions.util import validate_sample

from numpyro_bnp.distributions.sticks import (
    LogStickBreakingTransform,
    StickBreakingLogWeights,
    log_simplex,
)
from numpyro_bnp.utils.distribution_arguments import as_size_pair, broadcast_last_axis
from numpyro_bnp.utils.supports import FixedShape


def split_log_weights(
    joint: Float[Array, "*batch outer inner"],
) -> tuple[Float[Array, "*batch outer"], Float[Array, "*batch outer inner"]]:
    """Split joint log-weights into their outer and inner factors.

    Args:
        joint: Log-weights of shape (..., K, L).

    Returns:
        The outer log-weights, of shape (..., K), and the inner log-weights given each outer
        component, of shape (..., K, L).
    """
    return logsumexp(joint, axis=-1), jax.nn.log_softmax(joint)


class LogSimplexTable(FixedShape, constraints.Constraint):
    """Matrices whose exponentials sum to one."""

    event_dim = 2

    def __call__(self, value: Array) -> Array:
        return log_simplex(logsumexp(value, axis=-1))

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.full_like(prototype, -jnp.log(self.size))


class LogSquareBreakingTransform(FixedShape, Transform):
    """Map the logits of the outer sticks, then of each row's, to joint log-weights.

    It preserves volume in log-ratio coordinates.
    """

    domain = constraints.real_vector

    @property
    def codomain(self) -> Any:  # type: ignore[override]
        return LogSimplexTable(self.shape)

    def __call__(self, x: Any) -> Array:
        rows, columns = self.shape
        inner = x[..., rows - 1 :].reshape(*x.shape[:-1], rows, columns - 1)
        sticks = LogStickBreakingTransform()
        return sticks(x[..., : rows - 1])[..., None] + sticks(inner)

    def _inverse(self, y: Any) -> Array:
        outer, inner = map(LogStickBreakingTransform().inv, split_log_weights(y))
        inner = inner.reshape(*y.shape[:-2], self.size - self.shape[0])
        return jnp.concatenate([outer, inner], axis=-1)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: object = None) -> Array:
        return jnp.zeros(x.shape[:-1])

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], *self.shape)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-2], self.size - 1)


biject_to.register(LogSimplexTable, lambda table: LogSquareBreakingTransform(table.shape))


class SquareBreakingLogWeights(Distribution):
    """Joint log-weights of an enriched Dirichlet process truncated at K x L components.

    Values have shape (K, L), and are the sum of independent factors::

        value[k, l] = outer[k] + inner[k, l]
        outer ~ StickBreakingLogWeights(concentration, K)
        inner[k] ~ StickBreakingLogWeights(inner_concentration[k], L)

    `split` recovers the factors. `log_prob` is a density with respect to the log-ratios, as for
    `StickBreakingLogWeights`.

    Args:
        concentration: The positive concentration of the outer weights.
        inner_concentration: A positive number, or an array of shape (..., K) with one for each
            outer component.
        truncation: The pair (K, L) of positive Python integers.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> prior = bnp.SquareBreakingLogWeights(1.0, 0.5, truncation=(5, 3))
        >>> outer, inner = prior.split(prior.sample(jax.random.key(0)))
        >>> outer.shape, inner.shape
        ((5,), (5, 3))
    """

    arg_constraints = {  # noqa: RUF012
        "concentration": constraints.positive,
        "inner_concentration": constraints.independent(constraints.positive, 1),
    }
    reparametrized_params = ["concentration", "inner_concentration"]  # noqa: RUF012
    split = staticmethod(split_log_weights)

    def __init__(
        self,
        concentration: ArrayLike,
        inner_concentration: ArrayLike,
        truncation: tuple[int, int],
        *,
        validate_args: bool | None = None,
    ) -> None:
        truncation = as_size_pair("truncation", truncation)
        inner = broadcast_last_axis("inner_concentration", inner_concentration, truncation[0])
        batch_shape = jnp.broadcast_shapes(jnp.shape(concentration), inner.shape[:-1])
        self.concentration = jnp.broadcast_to(concentration, batch_shape)
        self.inner_concentration = jnp.broadcast_to(inner, (*batch_shape, truncation[0]))
        super().__init__(batch_shape, truncation, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=2)
    def support(self) -> constraints.Constraint:
        return LogSimplexTable(self.event_shape)

    @property
    def outer(self) -> StickBreakingLogWeights:
        """The distribution of log w_k."""
        return StickBreakingLogWeights(self.concentration, self.event_shape[0], validate_args=False)

    @property
    def inner(self) -> StickBreakingLogWeights:
        """The distributions of log w_l|k, with k as the last batch axis."""
        return StickBreakingLogWeights(
            self.inner_concentration, self.event_shape[1], validate_args=False
        )

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        outer_key, inner_key = jax.random.split(key)
        outer = self.outer.sample(outer_key, sample_shape)
        return outer[..., None] + self.inner.sample(inner_key, sample_shape)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        outer, inner = split_log_weights(jnp.asarray(value))
        return self.outer.log_prob(outer) + self.inner.log_prob(inner).sum(-1)

    @property
    def mean(self) -> Array:
        return self.outer.mean[..., None] + self.inner.mean

    @property
    def variance(self) -> Array:
        return self.outer.variance[..., None] + self.inner.variance
