"""The conjugate prior of a linear regression, as a NumPyro distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, InverseGamma, StudentT, constraints
from numpyro.distributions.transforms import ParameterFreeTransform, biject_to
from numpyro.distributions.util import validate_sample

from numpyro_bnp.utils.distribution_arguments import as_floats, as_matrix, as_row_mask, require
from numpyro_bnp.utils.log_space import draw_log_gamma
from numpyro_bnp.utils.supports import is_covariance


def _join(coef: Array, variance: Array) -> Array:
    return jnp.concatenate([coef, variance[..., None]], axis=-1)


def _dot(vectors: Array, matrices: Array) -> Array:
    """Multiply row vectors by matrices, without the reduced precision of a GPU's product."""
    return (vectors[..., None] * matrices).sum(-2)


class _PositiveLast(constraints.ParameterFreeConstraint):
    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return jnp.isfinite(value).all(-1) & (value[..., -1] > 0)

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.ones_like(prototype)


class _ExpLastTransform(ParameterFreeTransform):
    domain = constraints.real_vector
    codomain = _PositiveLast()

    def __call__(self, x: Any) -> Array:
        return _join(x[..., :-1], jnp.exp(x[..., -1]))

    def _inverse(self, y: Any) -> Array:
        return _join(y[..., :-1], jnp.log(y[..., -1]))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: object = None) -> Array:
        return x[..., -1]


biject_to.register(_PositiveLast, lambda _: _ExpLastTransform())


class NormalInverseGamma(Distribution):
    """Conjugate prior of the p coefficients and the noise variance of a linear regression.

    The distribution is::

        variance ~ InverseGamma(concentration, rate)
        coef | variance ~ N(loc, variance * inv(precision))

    A value has shape (p + 1,): the coefficients and then the variance. `split` separates them.

    Args:
        loc: The mean of the coefficients, of shape (..., p).
        precision: A matrix of shape (..., p, p), or a number for that multiple of the identity.
        concentration: The shape of the inverse gamma distribution; 1 by default.
        rate: Its rate; 1 by default.
        precision_tril: The lower Cholesky factor of `precision`, as an alternative to it.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        ValueError: Unless exactly one of `precision` and `precision_tril` is given, or if the
            shapes do not match.

    Example:
        >>> prior = bnp.NormalInverseGamma(jnp.zeros(2), 1.0, concentration=2.0, rate=0.5)
        >>> prior.mean.tolist()
        [0.0, 0.0, 0.5]
    """

    arg_constraints = {  # noqa: RUF012
        "loc": constraints.real_vector,
        "precision_tril": constraints.lower_cholesky,
        "concentration": constraints.positive,
        "rate": constraints.positive,
    }
    support = _PositiveLast()
    reparametrized_params = list(arg_constraints)  # noqa: RUF012

    def __init__(
        self,
        loc: ArrayLike,
        precision: ArrayLike | None = None,
        concentration: ArrayLike = 1.0,
        rate: ArrayLike = 1.0,
        *,
        precision_tril: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        require((precision is None) != (precision_tril is None), "give precision or precision_tril")
        loc = as_floats("loc", loc, None)
        size = loc.shape[-1]
        if precision_tril is None:
            matrix = as_matrix("precision", precision, size)
            precision_tril = jnp.linalg.cholesky(matrix)
            if self._validate_args if validate_args is None else validate_args:
                require(is_covariance(matrix), "precision must be symmetric and positive definite")
        factor = as_matrix("precision_tril", precision_tril, size)
        batch = jnp.broadcast_shapes(
            loc.shape[:-1], factor.shape[:-2], jnp.shape(concentration), jnp.shape(rate)
        )
        self.loc = jnp.broadcast_to(loc, (*batch, size))
        self.precision_tril = jnp.broadcast_to(factor, (*batch, size, size))
        self.concentration = jnp.broadcast_to(jnp.asarray(concentration, float), batch)
        self.rate = jnp.broadcast_to(jnp.asarray(rate, float), batch)
        super().__init__(batch, (size + 1,), validate_args=validate_args)

    @staticmethod
    def split(value: ArrayLike) -> tuple[Float[Array, "*batch p"], Float[Array, "*batch"]]:
        """Split a value into the coefficients and the variance.

        Args:
            value: Array of shape (..., p + 1).

        Returns:
            Arrays of shapes (..., p) and (...).
        """
        value = jnp.asarray(value)
        return value[..., :-1], value[..., -1]

    @property
    def precision(self) -> Array:
        return jnp.matmul(self.precision_tril, self.precision_tril.mT, precision="highest")

    @property
    def _inverse_factor(self) -> Array:
        identity = jnp.broadcast_to(jnp.eye(self.loc.shape[-1]), self.precision_tril.shape)
        return solve_triangular(self.precision_tril, identity, lower=True)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        gamma_key, normal_key = jax.random.split(key)
        shape = jnp.broadcast_to(self.concentration, (*sample_shape, *self.batch_shape))
        # Draws from a vague prior can overflow, so they are clipped to a finite value.
        log_variance = jnp.log(self.rate) - draw_log_gamma(gamma_key, shape)
        log_variance = jnp.minimum(log_variance, np.log(jnp.finfo(shape.dtype).max).item() - 1)
        noise = jax.random.normal(normal_key, (*sample_shape, *self.loc.shape))
        coef = self.loc + jnp.exp(log_variance / 2)[..., None] * _dot(noise, self._inverse_factor)
        return _join(coef, jnp.exp(log_variance))

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        # In logs throughout: NumPyro's InverseGamma squares the variance, which overflows float32.
        coef, variance = self.split(value)
        log_variance = jnp.log(variance)
        log_gamma = jnp.log(self.rate) - log_variance
        whitened = _dot(coef - self.loc, self.precision_tril)
        whitened *= jnp.exp(-log_variance / 2)[..., None]
        log_pivots = jnp.log(jnp.diagonal(self.precision_tril, axis1=-2, axis2=-1))
        normal = log_pivots - (whitened**2 + log_variance[..., None] + jnp.log(2 * np.pi)) / 2
        gamma = self.concentration * log_gamma - jnp.exp(log_gamma) - gammaln(self.concentration)
        return normal.sum(-1) + gamma - log_variance

    def posterior(
        self, x: ArrayLike, y: ArrayLike, mask: ArrayLike | None = None
    ) -> "NormalInverseGamma":
        """Return the conjugate posterior given y ~ N(x @ coef, variance).

        Args:
            x: Array of shape (..., num_rows, p). No intercept is added.
            y: Array of shape (..., num_rows).
            mask: Which rows to include, of shape (..., num_rows); all by default. A mask of shape
                (K, num_rows) gives a batch of K posteriors.

        Returns:
            The updated `NormalInverseGamma`.

        Example:
            >>> float(prior.posterior(jnp.eye(2), jnp.ones(2)).concentration)
            3.0
        """
        size = self.loc.shape[-1]
        x = as_floats("x", x, None, size)
        y, mask = as_floats("y", y, x.shape[-2]), as_row_mask(mask, x.shape[-2])
        batch = jnp.broadcast_shapes(self.batch_shape, x.shape[:-2], y.shape[:-1], mask.shape[:-1])
        residual = y - (x * self.loc[..., None, :]).sum(-1)
        residual = jnp.broadcast_to(residual, (*batch, y.shape[-1]))
        rows = _join(jnp.broadcast_to(x, (*residual.shape, size)), residual)
        prior = jnp.zeros((*batch, size + 1, size + 1)).at[..., -1, -1].set(jnp.sqrt(2 * self.rate))
        prior = prior.at[..., :-1, :-1].set(self.precision_tril.mT)
        # QR never forms the sums of squares, which cancel in float32.
        stacked = jnp.concatenate([prior, jnp.where(mask[..., None], rows, 0.0)], axis=-2)
        upper = jnp.linalg.qr(stacked, mode="r")
        upper *= jnp.sign(jnp.diagonal(upper, axis1=-2, axis2=-1))[..., None]
        shift = solve_triangular(upper[..., :-1, :-1], upper[..., :-1, -1:])[..., 0]
        return NormalInverseGamma(
            self.loc + shift,
            precision_tril=upper[..., :-1, :-1].mT,
            concentration=self.concentration + mask.sum(-1) / 2,
            rate=upper[..., -1, -1] ** 2 / 2,
        )

    def predictive(self, x: ArrayLike) -> StudentT:
        """Return the distribution of y at each x, with the parameters integrated out.

        Args:
            x: Array of shape (..., p), whose leading axes broadcast with the batch shape.

        Returns:
            A `dist.StudentT` with `2 * concentration` degrees of freedom.

        Example:
            >>> prior.predictive(jnp.eye(2)).batch_shape
            (2,)
        """
        x = as_floats("x", x, self.loc.shape[-1])
        leverage = (_dot(x, self._inverse_factor.mT) ** 2).sum(-1)
        scale = jnp.sqrt(self.rate / self.concentration * (1 + leverage))
        return StudentT(2 * self.concentration, (x * self.loc).sum(-1), scale)

    @property
    def mean(self) -> Array:
        coef = jnp.where(self.concentration[..., None] > 0.5, self.loc, jnp.nan)
        return _join(coef, InverseGamma(self.concentration, self.rate).mean)

    @property
    def variance(self) -> Array:
        noise = InverseGamma(self.concentration, self.rate)
        return _join(noise.mean[..., None] * (self._inverse_factor**2).sum(-2), noise.variance)
