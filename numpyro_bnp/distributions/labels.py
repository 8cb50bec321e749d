"""Distributions of a row's component label whose weights depend on its covariates.

Each is a `CategoricalLogits` that holds nothing but its logits, so NumPyro's mixtures and
enumeration take it as they would any other. A weight of zero has the logit `LOG_ZERO`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jax.typing import ArrayLike
from jaxtyping import Array
from numpyro.distributions import CategoricalLogits, Distribution

from numpyro_bnp.distributions.sticks import log_weights_from_sticks, sticks_from_log_weights
from numpyro_bnp.utils.distribution_arguments import as_floats, broadcast_last_axis, require
from numpyro_bnp.utils.log_space import LOG_ZERO, clip_logs, log_density


class NormalizedWeightsLabels(CategoricalLogits):
    r"""Categorical distribution with normalized kernel weights (thesis equation 6.2).

    .. math::
        P(j \mid x) = \frac{w_j K_j(x)}{\sum_l w_l K_l(x)}

    Where every kernel is zero the ratio is undefined, and the probabilities are the weights w.

    Args:
        log_weights: log w, of shape (..., K).
        kernel: A NumPyro distribution whose last batch axis indexes the K components.
        x: Covariates, whose shape ends in the event shape of `kernel`.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        TypeError: If `kernel` is not a NumPyro distribution.
        ValueError: If the shapes of the arguments do not match.

    Example:
        >>> kernel = dist.Normal(jnp.array([-1.0, 1.0]), 1.0)
        >>> labels = bnp.NormalizedWeightsLabels(jnp.log(jnp.array([0.75, 0.25])), kernel, 0.0)
        >>> [round(probability, 3) for probability in labels.probs.tolist()]
        [0.75, 0.25]
    """

    def __init__(
        self,
        log_weights: ArrayLike,
        kernel: Distribution,
        x: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(kernel, Distribution):
            raise TypeError(f"kernel must be a NumPyro distribution, but is {kernel!r}")
        log_weights = as_floats("log_weights", log_weights, None)
        require(
            kernel.batch_shape[-1:] == log_weights.shape[-1:],
            f"the kernel's batch shape {kernel.batch_shape} must end in the number of components, "
            f"{log_weights.shape[-1]}; use .to_event(1) for a product over covariates",
        )
        x = jnp.asarray(x)
        require(
            x.shape[x.ndim - kernel.event_dim :] == kernel.event_shape,
            f"x has shape {x.shape}, which must end in the kernel's, {kernel.event_shape}",
        )
        log_kernels = log_density(kernel, jnp.expand_dims(x, -1 - kernel.event_dim))
        # Far from every kernel, the weights would otherwise be lost to rounding.
        log_kernels -= jax.lax.stop_gradient(log_kernels.max(-1, keepdims=True))
        logits = jax.nn.log_softmax(clip_logs(log_weights) + log_kernels)
        super().__init__(clip_logs(logits), validate_args=validate_args)


class StickLabels(CategoricalLogits):
    r"""Categorical distribution over K labels, defined by K - 1 sticks.

    .. math::
        P(j) = v_j \prod_{l<j} (1 - v_l), \qquad v_K = 1

    Args:
        log_taken: log v, of shape (..., K - 1).
        log_left: log(1 - v), of the same shape.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Example:
        >>> sticks = jnp.array([0.2, 0.5])
        >>> labels = bnp.StickLabels(jnp.log(sticks), jnp.log1p(-sticks))
        >>> [round(probability, 3) for probability in labels.probs.tolist()]
        [0.2, 0.4, 0.4]
    """

    def __init__(
        self, log_taken: Array, log_left: Array, *, validate_args: bool | None = None
    ) -> None:
        logits = log_weights_from_sticks(clip_logs(log_taken), clip_logs(log_left))
        super().__init__(clip_logs(logits), validate_args=validate_args)


class LogitStickLabels(StickLabels):
    r"""Categorical distribution over K labels, with logistic sticks.

    .. math::
        P(j) = v_j \prod_{l<j} (1 - v_l), \qquad v_j = \frac{1}{1 + e^{-s_j}}, \qquad v_K = 1

    Args:
        scores: The scores s, of shape (..., K - 1).
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        ValueError: If `scores` is a scalar.

    Example:
        >>> labels = bnp.LogitStickLabels(jnp.zeros(2))
        >>> [round(probability, 3) for probability in labels.probs.tolist()]
        [0.5, 0.25, 0.25]
    """

    def __init__(self, scores: ArrayLike, *, validate_args: bool | None = None) -> None:
        scores = jnp.clip(as_floats("scores", scores, None), LOG_ZERO, -LOG_ZERO)
        super().__init__(
            jax.nn.log_sigmoid(scores), jax.nn.log_sigmoid(-scores), validate_args=validate_args
        )


def _log_normal_cdf(scores: Array) -> Array:
    """Return log Phi, using Mills's ratio in the left tail, where `log_ndtr`'s gradient cancels."""
    limit = 100.0
    tail = jnp.clip(-scores, limit, np.sqrt(-2 * LOG_ZERO))
    mills = -(tail**2) / 2 - jnp.log(np.sqrt(2 * np.pi) * tail) - tail**-2
    return jnp.where(scores <= -limit, mills, log_ndtr(jnp.clip(scores, -limit, limit)))


class ProbitStickLabels(StickLabels):
    r"""Categorical distribution over K labels, with probit sticks.

    .. math::
        P(j) = v_j \prod_{l<j} (1 - v_l), \qquad v_j = \Phi(s_j), \qquad v_K = 1

    Args:
        scores: The scores s, of shape (..., K - 1).
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        ValueError: If `scores` is a scalar.

    Example:
        >>> labels = bnp.ProbitStickLabels(jnp.zeros(2))
        >>> [round(probability, 3) for probability in labels.probs.tolist()]
        [0.5, 0.25, 0.25]
    """

    def __init__(self, scores: ArrayLike, *, validate_args: bool | None = None) -> None:
        scores = as_floats("scores", scores, None)
        log_taken, log_left = _log_normal_cdf(jnp.stack([scores, -scores]))
        super().__init__(log_taken, log_left, validate_args=validate_args)


class KernelStickLabels(StickLabels):
    r"""Categorical distribution over K labels, with sticks scaled by kernels.

    .. math::
        P(j) = v_j \prod_{l<j} (1 - v_l), \qquad v_j = u_j \kappa_j(x), \qquad v_K = 1

    The u_j are the sticks of `log_weights`, and each kernel kappa is between 0 and 1.

    Args:
        log_weights: Log-weights of shape (..., K), as from `StickBreakingLogWeights`.
        log_kernel: The log of the kernels at x, of shape (..., K - 1). It is -inf outside a box
            or ball kernel.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        ValueError: If `log_kernel` has a positive value, or the shapes do not match.

    Example:
        >>> log_weights = jnp.log(jnp.array([0.5, 0.25, 0.25]))
        >>> labels = bnp.KernelStickLabels(log_weights, jnp.array([-jnp.inf, 0.0]))
        >>> [round(probability, 3) for probability in labels.probs.tolist()]
        [0.0, 0.5, 0.5]
    """

    def __init__(
        self, log_weights: ArrayLike, log_kernel: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        log_weights = clip_logs(as_floats("log_weights", log_weights, None))
        log_kernel = broadcast_last_axis("log_kernel", log_kernel, log_weights.shape[-1] - 1)
        require(log_kernel <= 0, "log_kernel must be at most 0, for a kernel between 0 and 1")
        log_stick, log_rest = sticks_from_log_weights(log_weights)
        log_taken = log_stick + clip_logs(log_kernel)
        # log_taken is this close to 0 only if the kernel is 1, and then log_rest is exact.
        whole = log_taken > -1e-20
        log_left = jnp.log(-jnp.expm1(jnp.where(whole, -1.0, log_taken)))
        super().__init__(
            log_taken, jnp.where(whole, log_rest, log_left), validate_args=validate_args
        )
