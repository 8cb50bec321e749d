"""The conjugate prior of a multivariate normal, as a NumPyro distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to
from numpyro.distributions.util import validate_sample

from numpyro_bnp.utils.distribution_arguments import as_floats, as_matrix, as_row_mask, require
from numpyro_bnp.utils.supports import FixedShape, is_covariance


def _join(mean: Array, covariance: Array) -> Array:
    return jnp.concatenate([mean[..., None, :], covariance], axis=-2)


def _compute_gram_matrix(rows: Array) -> Array:
    product = jnp.matmul(rows.mT, rows, precision="highest")
    return (product + product.mT) / 2


class MeanAndCovariance(FixedShape, constraints.Constraint):
    """Matrices whose rows after the first are a covariance matrix."""

    event_dim = 2

    def __call__(self, value: Array) -> Array:
        return jnp.isfinite(value[..., 0, :]).all(-1) & is_covariance(value[..., 1:, :])

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.broadcast_to(jnp.eye(self.shape[0], self.shape[1], -1), prototype.shape)


class MeanAndCovarianceTransform(FixedShape, Transform):
    """Map a vector's first d entries to the mean, and the rest to a covariance matrix."""

    domain = constraints.real_vector
    _covariance = biject_to(constraints.positive_definite)

    @property
    def codomain(self) -> Any:  # type: ignore[override]
        return MeanAndCovariance(self.shape)

    def __call__(self, x: Any) -> Array:
        return _join(x[..., : self.shape[1]], self._covariance(x[..., self.shape[1] :]))

    def _inverse(self, y: Any) -> Array:
        return jnp.concatenate([y[..., 0, :], self._covariance.inv(y[..., 1:, :])], axis=-1)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: object = None) -> Array:
        return self._covariance.log_abs_det_jacobian(x[..., self.shape[1] :], y[..., 1:, :])

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], *self.shape)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-2], self.shape[1] + self.size // 2)


biject_to.register(MeanAndCovariance, lambda support: MeanAndCovarianceTransform(support.shape))


class NormalInverseWishart(dist.Distribution):
    """Conjugate prior of the mean and covariance of a d-dimensional normal distribution.

    The distribution is::

        cov ~ InverseWishart(concentration, scale_matrix)
        mean | cov ~ N(loc, cov / precision)

    A value has shape (d + 1, d): the mean in the first row, and then the covariance matrix.
    `split` separates them.

    Args:
        loc: The prior mean, of shape (..., d).
        precision: The positive number of pseudo-observations of the mean.
        concentration: The degrees of freedom, above d - 1.
        scale_matrix: A matrix of shape (..., d, d), or a number for that multiple of the identity.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        ValueError: If `concentration` is at most d - 1, or the shapes do not match.

    Example:
        >>> prior = bnp.NormalInverseWishart(jnp.zeros(2), 1.0, 5.0, scale_matrix=2.0)
        >>> mean, covariance = prior.split(prior.mean)
        >>> covariance.tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """

    arg_constraints = {  # noqa: RUF012
        "loc": constraints.real_vector,
        "precision": constraints.positive,
        "concentration": constraints.positive,
        "scale_matrix": constraints.positive_definite,
    }
    reparametrized_params = list(arg_constraints)  # noqa: RUF012

    def __init__(
        self,
        loc: ArrayLike,
        precision: ArrayLike,
        concentration: ArrayLike,
        scale_matrix: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        loc = as_floats("loc", loc, None)
        size = loc.shape[-1]
        scale = as_matrix("scale_matrix", scale_matrix, size)
        concentration = jnp.asarray(concentration, float)
        require(concentration > size - 1, f"concentration must exceed d - 1 = {size - 1}")
        batch = jnp.broadcast_shapes(
            loc.shape[:-1], jnp.shape(precision), concentration.shape, scale.shape[:-2]
        )
        self.loc = jnp.broadcast_to(loc, (*batch, size))
        self.precision = jnp.broadcast_to(jnp.asarray(precision, float), batch)
        self.concentration = jnp.broadcast_to(concentration, batch)
        self.scale_matrix = jnp.broadcast_to(scale, (*batch, size, size))
        super().__init__(batch, (size + 1, size), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=2)
    def support(self) -> constraints.Constraint:
        return MeanAndCovariance(self.event_shape)

    @staticmethod
    def split(value: ArrayLike) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch d d"]]:
        """Split a value into the mean and the covariance matrix.

        Args:
            value: Array of shape (..., d + 1, d).

        Returns:
            Arrays of shapes (..., d) and (..., d, d).
        """
        value = jnp.asarray(value)
        return value[..., 0, :], value[..., 1:, :]

    @property
    def _covariance_distribution(self) -> dist.InverseWishart:
        return dist.InverseWishart(self.concentration, self.scale_matrix, validate_args=False)

    def _build_mean_distribution(self, factor: Array) -> dist.MultivariateNormal:
        scale_tril = factor / jnp.sqrt(self.precision)[..., None, None]
        return dist.MultivariateNormal(self.loc, scale_tril=scale_tril, validate_args=False)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        factor_key, mean_key = jax.random.split(key)
        factor = self._covariance_distribution.base_dist.sample(factor_key, sample_shape)
        return _join(
            self._build_mean_distribution(factor).sample(mean_key), _compute_gram_matrix(factor.mT)
        )

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        mean, covariance = self.split(value)
        mean_distribution = self._build_mean_distribution(jnp.linalg.cholesky(covariance))
        return self._covariance_distribution.log_prob(covariance) + mean_distribution.log_prob(mean)

    def posterior(self, x: ArrayLike, mask: ArrayLike | None = None) -> "NormalInverseWishart":
        """Return the conjugate posterior given rows x ~ N(mean, cov).

        Args:
            x: Array of shape (..., num_rows, d).
            mask: Which rows to include, of shape (..., num_rows); all by default. A mask of shape
                (K, num_rows) gives a batch of K posteriors.

        Returns:
            The updated `NormalInverseWishart`.

        Example:
            >>> prior.posterior(jnp.array([[2.0, 4.0]])).loc.tolist()
            [1.0, 2.0]
        """
        x = as_floats("x", x, None, self.event_shape[1])
        mask = as_row_mask(mask, x.shape[-2])[..., None]
        count = mask.sum((-2, -1))
        precision = self.precision + count
        total = jnp.where(mask, x - self.loc[..., None, :], 0.0).sum(-2)
        shift = total / precision[..., None]
        loc = self.loc + shift
        # Deviations from the new mean, since raw sums of squares cancel in float32.
        scatter = _compute_gram_matrix(jnp.where(mask, x - loc[..., None, :], 0.0))
        scatter += self.precision[..., None, None] * _compute_gram_matrix(shift[..., None, :])
        scale = self.scale_matrix + scatter
        return NormalInverseWishart(loc, precision, self.concentration + count, scale)

    def predictive(self) -> dist.MultivariateStudentT:
        """Return the distribution of a new row, with the parameters integrated out.

        Returns:
            A `dist.MultivariateStudentT` with `concentration - d + 1` degrees of freedom.

        Example:
            >>> float(prior.predictive().df)
            4.0
        """
        df = self.concentration - self.event_shape[1] + 1
        scale = ((1 + 1 / self.precision) / df)[..., None, None] * self.scale_matrix
        return dist.MultivariateStudentT(df, self.loc, jnp.linalg.cholesky(scale))

    @property
    def _excess(self) -> Array:
        return (self.concentration - self.event_shape[1])[..., None, None]

    @property
    def mean(self) -> Array:
        excess = self._excess
        covariance = jnp.where(excess > 1, self.scale_matrix / (excess - 1), jnp.nan)
        return _join(jnp.where(excess[..., 0] > 0, self.loc, jnp.nan), covariance)

    @property
    def variance(self) -> Array:
        # NumPyro's InverseWishart.variance holds only on the diagonal.
        excess, expected = self._excess, self.split(self.mean)[1]
        diagonal = jnp.diagonal(expected, axis1=-2, axis2=-1)
        terms = (excess + 1) * expected**2 + (excess - 1) * _compute_gram_matrix(
            diagonal[..., None, :]
        )
        return _join(
            jnp.where(excess[..., 0] > 1, diagonal / self.precision[..., None], jnp.inf),
            jnp.where(excess > 3, terms / (excess * (excess - 3)), jnp.inf),
        )
