"""Truncated stick-breaking weights, kept in log space so that tiny weights stay exact."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import digamma, logsumexp, polygamma
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import ParameterFreeTransform, biject_to
from numpyro.distributions.util import validate_sample

from numpyro_bnp.utils.distribution_arguments import as_floats, as_size, require, require_discount
from numpyro_bnp.utils.log_space import draw_log_gamma, log_beta

# A draw's gradient divides by the square of a shape, which must not overflow in float32.
_MIN_SHAPE = 1e-16


def log_weights_from_sticks(
    log_taken: Float[Array, "*batch sticks"], log_left: Float[Array, "*batch sticks"]
) -> Float[Array, "*batch sticks+1"]:
    """Convert each stick's log v and log(1 - v) to log-weights; the last is the remainder."""
    zero = jnp.zeros((*log_taken.shape[:-1], 1))
    remaining = jnp.concatenate([zero, jnp.cumsum(log_left, axis=-1)], axis=-1)
    return remaining + jnp.concatenate([log_taken, zero], axis=-1)


def _log_remaining(log_weights: Array) -> Array:
    return lax.cumlogsumexp(log_weights, axis=log_weights.ndim - 1, reverse=True)


def sticks_from_log_weights(log_weights: Float[Array, "*batch components"]) -> tuple[Array, Array]:
    """Return each stick's log v and log(1 - v)."""
    logits = LogStickBreakingTransform().inv(log_weights)
    return jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)


def sum_after(terms: Float[Array, "*batch size"]) -> Float[Array, "*batch size-1"]:
    """Sum, for each stick, the terms of the components that follow it."""
    return lax.cumsum(terms[..., 1:], axis=terms.ndim - 1, reverse=True)


class _LogSimplex(constraints.ParameterFreeConstraint):
    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return jnp.abs(logsumexp(value, axis=-1)) < 1e-4

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.full_like(prototype, -jnp.log(prototype.shape[-1]))


log_simplex = _LogSimplex()


class LogStickBreakingTransform(ParameterFreeTransform):
    """Map the sticks' logits to log-weights. It preserves volume in log-ratio coordinates."""

    domain = constraints.real_vector
    codomain = log_simplex

    def __call__(self, x: Array) -> Array:
        return log_weights_from_sticks(jax.nn.log_sigmoid(x), jax.nn.log_sigmoid(-x))

    def _inverse(self, y: Array) -> Array:
        return y[..., :-1] - _log_remaining(jnp.asarray(y))[..., 1:]

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: object = None) -> Array:
        return jnp.zeros(x.shape[:-1])

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] - 1)


biject_to.register(_LogSimplex, lambda _: LogStickBreakingTransform())


class StickBreakingLogWeights(Distribution):
    r"""Log-weights of a Dirichlet or Pitman-Yor process truncated at K components.

    .. math::
        w_k = v_k \prod_{l<k} (1 - v_l), \qquad
        v_k \sim \text{Beta}(1 - d, \alpha + k d), \quad k = 1, \dots, K - 1, \qquad v_K = 1

    Values are log w, of shape (K,). `log_prob` is a density with respect to the log-ratios
    log(w_k / w_K), and is also the density of the sticks' logits.

    Args:
        concentration: The positive concentration alpha.
        truncation: K, as a positive Python integer.
        discount: The Pitman-Yor discount d, in [0, 1); 0 by default.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> log_weights = bnp.StickBreakingLogWeights(1.0, truncation=5).sample(jax.random.key(0))
        >>> log_weights.shape, round(float(jnp.exp(log_weights).sum()), 3)
        ((5,), 1.0)
    """

    arg_constraints = {  # noqa: RUF012
        "concentration": constraints.positive,
        "discount": constraints.unit_interval,
    }
    support = log_simplex
    reparametrized_params = ["concentration", "discount"]  # noqa: RUF012
    pytree_aux_fields = ("is_dirichlet_process",)

    def __init__(
        self,
        concentration: ArrayLike,
        truncation: int,
        discount: ArrayLike = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        require_discount(discount)
        self.concentration, self.discount = concentration, discount
        # Known while tracing, so that a Dirichlet process compiles no gamma sampler.
        self.is_dirichlet_process = isinstance(discount, int | float) and discount == 0
        super().__init__(
            jnp.broadcast_shapes(jnp.shape(concentration), jnp.shape(discount)),
            (as_size("truncation", truncation),),
            validate_args=validate_args,
        )

    @classmethod
    def from_betas(
        cls,
        concentration1: ArrayLike,
        concentration0: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> "StickBreakingLogWeights":
        """Return the distribution of K log-weights from K - 1 independent Beta(a, b) sticks.

        Args:
            concentration1: The positive shapes a, which broadcast to (..., K - 1).
            concentration0: The positive shapes b, which broadcast to (..., K - 1).
            validate_args: Whether to validate parameters and values; NumPyro's setting by default.

        Returns:
            A `StickBreakingLogWeights` with event shape (K,).

        Raises:
            ValueError: If both shapes are scalars.

        Example:
            >>> bnp.StickBreakingLogWeights.from_betas(1.0, jnp.ones(2)).event_shape
            (3,)
        """
        return BetaStickLogWeights(concentration1, concentration0, validate_args=validate_args)

    @classmethod
    def hierarchical(
        cls, concentration: ArrayLike, log_weights: ArrayLike, *, validate_args: bool | None = None
    ) -> "StickBreakingLogWeights":
        """Return the distribution of a DP's log-weights on the K atoms of a discrete base.

        The weights are Dirichlet with the parameters `concentration * softmax(log_weights)`.
        Stick shapes below 1e-16 are raised to that value.

        Args:
            concentration: The positive concentration of the DP.
            log_weights: The log-weights of the base, of shape (..., K).
            validate_args: Whether to validate parameters and values; NumPyro's setting by default.

        Returns:
            A `StickBreakingLogWeights` with event shape (K,).

        Raises:
            ValueError: If `concentration` is not positive.

        Example:
            >>> base = jnp.log(jnp.array([0.5, 0.25, 0.25]))
            >>> bnp.StickBreakingLogWeights.hierarchical(3.0, base).event_shape
            (3,)
        """
        concentration = as_floats("concentration", concentration)
        require(concentration > 0, "concentration must be positive")
        base = jax.nn.softmax(as_floats("log_weights", log_weights, None))
        mass = concentration[..., None] * base
        return cls.from_betas(
            jnp.maximum(mass[..., :-1], _MIN_SHAPE),
            jnp.maximum(sum_after(mass), _MIN_SHAPE),
            validate_args=validate_args,
        )

    @property
    def stick_shapes(self) -> tuple[Float[Array, "*batch sticks"], Float[Array, "*batch sticks"]]:
        """The two shapes of each stick's Beta distribution."""
        discount = jnp.asarray(self.discount, float)[..., None]
        position = jnp.arange(1.0, self.event_shape[0])
        second_shape = jnp.expand_dims(self.concentration, -1) + position * discount
        return jnp.broadcast_to(1 - discount, second_shape.shape), second_shape

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        shape = (*sample_shape, *self.batch_shape, self.event_shape[0] - 1)
        if self.is_dirichlet_process:
            log_left = -jax.random.exponential(key, shape) / jnp.expand_dims(self.concentration, -1)
            log_left = jnp.minimum(log_left, -jnp.finfo(log_left.dtype).tiny)
            return log_weights_from_sticks(jnp.log(-jnp.expm1(log_left)), log_left)
        shapes = jnp.stack([jnp.broadcast_to(part, shape) for part in self.stick_shapes])
        log_first, log_second = draw_log_gamma(key, shapes)
        return LogStickBreakingTransform()(log_first - log_second)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        value = jnp.asarray(value)
        if self.is_dirichlet_process:
            return (
                (self.event_shape[0] - 1) * jnp.log(self.concentration)
                + self.concentration * value[..., -1]
                + (value - _log_remaining(value))[..., :-1].sum(-1)
            )
        log_taken, log_left = sticks_from_log_weights(value)
        first_shape, second_shape = self.stick_shapes
        return (
            first_shape * log_taken + second_shape * log_left - log_beta(first_shape, second_shape)
        ).sum(-1)

    @property
    def mean(self) -> Array:
        first_shape, second_shape = self.stick_shapes
        total = digamma(first_shape + second_shape)
        return log_weights_from_sticks(digamma(first_shape) - total, digamma(second_shape) - total)

    @property
    def variance(self) -> Array:
        # A log-weight is a sum of independent terms, so variances add up as the logs do.
        first_shape, second_shape = self.stick_shapes
        total = polygamma(1, first_shape + second_shape)
        return log_weights_from_sticks(
            polygamma(1, first_shape) - total, polygamma(1, second_shape) - total
        )


class BetaStickLogWeights(StickBreakingLogWeights):
    """The result of `StickBreakingLogWeights.from_betas`. It has no concentration or discount."""

    arg_constraints = {  # noqa: RUF012
        "concentration1": constraints.independent(constraints.positive, 1),
        "concentration0": constraints.independent(constraints.positive, 1),
    }
    reparametrized_params = ["concentration1", "concentration0"]  # noqa: RUF012

    def __init__(
        self,
        concentration1: ArrayLike,
        concentration0: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        first_shape, second_shape = jnp.broadcast_arrays(
            as_floats("concentration1", concentration1), as_floats("concentration0", concentration0)
        )
        require(
            first_shape.ndim > 0, "concentration1 or concentration0 needs a last axis of sticks"
        )
        self.concentration1, self.concentration0 = first_shape, second_shape
        self.concentration = self.discount = None  # type: ignore[assignment]
        self.is_dirichlet_process = False
        Distribution.__init__(
            self, first_shape.shape[:-1], (first_shape.shape[-1] + 1,), validate_args=validate_args
        )

    @property
    def stick_shapes(self) -> tuple[Array, Array]:
        return self.concentration1, self.concentration0
