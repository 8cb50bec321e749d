"""The generalized Dirichlet distribution of Connor and Mosimann (thesis 3.2)."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from numpyro_bnp.distributions.sticks import (
    BetaStickLogWeights,
    log_weights_from_sticks,
    sum_after,
)
from numpyro_bnp.utils.distribution_arguments import as_counts
from numpyro_bnp.utils.log_space import compute_safe_log, to_weights


class GeneralizedDirichlet(Distribution):
    r"""Generalized Dirichlet distribution: K weights from K - 1 independent Beta sticks.

    .. math::
        w_k = v_k \prod_{l<k} (1 - v_l), \qquad v_k \sim \text{Beta}(a_k, b_k), \qquad v_K = 1

    If weights may underflow, use `StickBreakingLogWeights.from_betas`, which is the same
    distribution in log space.

    Args:
        concentration1: The positive shapes a, which broadcast to (..., K - 1).
        concentration0: The positive shapes b, which broadcast to (..., K - 1).
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        ValueError: If both shapes are scalars.

    Example:
        >>> prior = bnp.GeneralizedDirichlet(jnp.ones(2), jnp.ones(2))
        >>> [round(weight, 3) for weight in prior.mean.tolist()]
        [0.5, 0.25, 0.25]
    """

    arg_constraints = BetaStickLogWeights.arg_constraints
    support = constraints.simplex
    reparametrized_params = BetaStickLogWeights.reparametrized_params

    def __init__(
        self,
        concentration1: ArrayLike,
        concentration0: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        sticks = BetaStickLogWeights(concentration1, concentration0, validate_args=False)
        self.concentration1, self.concentration0 = sticks.stick_shapes
        super().__init__(sticks.batch_shape, sticks.event_shape, validate_args=validate_args)

    @property
    def stick_shapes(self) -> tuple[Array, Array]:
        """The two shapes of each stick's Beta distribution."""
        return self.concentration1, self.concentration0

    @property
    def _in_logs(self) -> BetaStickLogWeights:
        return BetaStickLogWeights(*self.stick_shapes, validate_args=False)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        return to_weights(self._in_logs.sample(key, sample_shape))

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        log_weights = compute_safe_log(value)
        return self._in_logs.log_prob(log_weights) - log_weights.sum(-1)

    def posterior(self, counts: ArrayLike) -> "GeneralizedDirichlet":
        """Return the conjugate posterior given the count of each category.

        Args:
            counts: Non-negative counts of shape (..., K).

        Returns:
            The updated `GeneralizedDirichlet`.

        Example:
            >>> posterior = prior.posterior(jnp.array([3, 1, 0]))
            >>> posterior.concentration1.tolist(), posterior.concentration0.tolist()
            ([4.0, 2.0], [2.0, 1.0])
        """
        counts = as_counts(counts, self.event_shape)
        return GeneralizedDirichlet(
            self.concentration1 + counts[..., :-1], self.concentration0 + sum_after(counts)
        )

    @property
    def mean(self) -> Array:
        first_shape, second_shape = self.stick_shapes
        return jnp.exp(
            log_weights_from_sticks(
                -jnp.log1p(second_shape / first_shape), -jnp.log1p(first_shape / second_shape)
            )
        )

    @property
    def variance(self) -> Array:
        # E[w²] / E[w]² is a product over sticks, and subtracting 1 from it does not cancel.
        first_shape, second_shape = self.stick_shapes
        denominator = first_shape + second_shape + 1
        log_ratio = log_weights_from_sticks(
            jnp.log1p(second_shape / (first_shape * denominator)),
            jnp.log1p(first_shape / (second_shape * denominator)),
        )
        return jnp.exp(2 * jnp.log(self.mean) + log_ratio) * -jnp.expm1(-log_ratio)
