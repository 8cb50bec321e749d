"""Distributions of partitions of rows, as labels 0, 1, ... in order of first appearance."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from numpyro_bnp.utils import partition_labels
from numpyro_bnp.utils.distribution_arguments import as_size, broadcast_last_axis, require_discount
from numpyro_bnp.utils.log_space import log_beta, log_rising


class ChineseRestaurantProcess(Distribution):
    r"""Partition of `num_rows` draws from a Dirichlet or Pitman-Yor process.

    Given i rows in k clusters of sizes n_j, the next row is assigned by

    .. math::
        P(\text{cluster } j) = \frac{n_j - d}{\alpha + i}, \qquad
        P(\text{new cluster}) = \frac{\alpha + k d}{\alpha + i}

    Values have shape (num_rows,), with labels 0, 1, ... in order of first appearance.

    Args:
        concentration: The positive concentration alpha.
        num_rows: The number of rows, as a positive Python integer.
        discount: The Pitman-Yor discount d, in [0, 1); 0 by default.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> partition = bnp.ChineseRestaurantProcess(1.0, num_rows=3)
        >>> round(float(jnp.exp(partition.log_prob(jnp.array([0, 0, 1])))), 3)
        0.167
    """

    arg_constraints = {  # noqa: RUF012
        "concentration": constraints.positive,
        "discount": constraints.unit_interval,
    }
    support = partition_labels.partition

    def __init__(
        self,
        concentration: ArrayLike,
        num_rows: int,
        discount: ArrayLike = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        require_discount(discount)
        self.concentration, self.discount = jnp.broadcast_arrays(
            jnp.asarray(concentration, float), jnp.asarray(discount, float)
        )
        event_shape = (as_size("num_rows", num_rows),)
        super().__init__(self.discount.shape, event_shape, validate_args=validate_args)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        concentration = jnp.broadcast_to(self.concentration[..., None], self.shape(sample_shape))
        return partition_labels.sample_crp_labels(
            key, concentration, self.discount, jnp.arange(*self.event_shape) == 0
        )

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        sizes, discount = partition_labels.count_cluster_sizes(value), self.discount[..., None]
        opened = jnp.log(self.concentration[..., None] + discount * jnp.arange(*self.event_shape))
        joined = gammaln(jnp.maximum(sizes, 1) - discount) - gammaln(1 - discount)
        clusters = jnp.where(sizes > 0, opened + joined, 0.0).sum(-1)
        return clusters - log_rising(self.concentration, *self.event_shape)


class NestedChineseRestaurantProcess(Distribution):
    """Nested partition of `num_rows` draws from an EDP (thesis Proposition 4.3.1).

    Each level is a `ChineseRestaurantProcess` (CRP)::

        outer labels ~ CRP(concentration)
        inner labels within outer cluster k ~ CRP(inner_concentration[k])

    Values have shape (num_rows, 2): the outer label, and the inner label, which starts from 0 in
    each outer cluster.

    Args:
        concentration: The positive concentration of the outer clusters.
        inner_concentration: A positive number, or an array of shape (..., num_rows) whose entry k
            applies to outer cluster k.
        num_rows: The number of rows, as a positive Python integer.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> partition = bnp.NestedChineseRestaurantProcess(1.0, 1.0, num_rows=3)
        >>> labels = jnp.array([[0, 0], [0, 1], [1, 0]])
        >>> round(float(jnp.exp(partition.log_prob(labels))), 3)
        0.083
    """

    arg_constraints = {  # noqa: RUF012
        "concentration": constraints.positive,
        "inner_concentration": constraints.independent(constraints.positive, 1),
    }
    support = partition_labels.nested_partition

    def __init__(
        self,
        concentration: ArrayLike,
        inner_concentration: ArrayLike,
        num_rows: int,
        *,
        validate_args: bool | None = None,
    ) -> None:
        num_rows = as_size("num_rows", num_rows)
        inner = broadcast_last_axis("inner_concentration", inner_concentration, num_rows)
        batch_shape = jnp.broadcast_shapes(jnp.shape(concentration), inner.shape[:-1])
        self.concentration = jnp.broadcast_to(concentration, batch_shape)
        self.inner_concentration = jnp.broadcast_to(inner, (*batch_shape, num_rows))
        super().__init__(batch_shape, (num_rows, 2), validate_args=validate_args)

    @property
    def outer(self) -> ChineseRestaurantProcess:
        """The distribution of the outer labels."""
        num_rows = self.event_shape[0]
        return ChineseRestaurantProcess(self.concentration, num_rows, validate_args=False)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        outer_key, inner_key = jax.random.split(key)
        outer = self.outer.sample(outer_key, sample_shape)
        grouped, order = lax.sort_key_val(outer, jnp.indices(outer.shape)[-1], is_stable=True)
        concentration = jnp.broadcast_to(self.inner_concentration, outer.shape)
        concentration = jnp.take_along_axis(concentration, grouped, -1)
        inner = partition_labels.sample_crp_labels(
            inner_key, concentration, 0.0, jnp.diff(grouped, prepend=-1) > 0
        )
        inner = jnp.put_along_axis(inner, order, inner, -1, inplace=False)
        return jnp.stack([outer, inner], axis=-1)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        outer = jnp.asarray(value)[..., 0]
        pooled, num_inner = partition_labels.pool_inner_labels(value)
        opened = num_inner * jnp.log(self.inner_concentration)
        joined = gammaln(jnp.maximum(partition_labels.count_cluster_sizes(pooled), 1))
        normalizers = log_rising(
            self.inner_concentration, partition_labels.count_cluster_sizes(outer)
        )
        return self.outer.log_prob(outer) + (opened + joined - normalizers).sum(-1)


class OrderedPartition(Distribution):
    r"""Partition of n sorted rows into k consecutive segments (thesis equation 5.16).

    The segments have the cluster sizes of a `ChineseRestaurantProcess`, in a uniformly random
    order:

    .. math::
        P(n_1, \dots, n_k) = \frac{\Gamma(\alpha) \, n!}{\Gamma(\alpha + n)} \,
        \frac{\alpha^k}{k!} \prod_{j=1}^k \frac{1}{n_j}

    Values are nondecreasing labels from 0, of shape (num_rows,).

    Args:
        concentration: The positive concentration alpha.
        num_rows: The number of rows, as a positive Python integer.
        validate_args: Whether to validate parameters and values; NumPyro's setting by default.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> partition = bnp.OrderedPartition(1.0, num_rows=3)
        >>> round(float(jnp.exp(partition.log_prob(jnp.array([0, 0, 1])))), 3)
        0.25
    """

    arg_constraints = {"concentration": constraints.positive}  # noqa: RUF012
    support = partition_labels.ordered_partition

    def __init__(
        self, concentration: ArrayLike, num_rows: int, *, validate_args: bool | None = None
    ) -> None:
        self.concentration = jnp.asarray(concentration, float)
        event_shape = (as_size("num_rows", num_rows),)
        super().__init__(self.concentration.shape, event_shape, validate_args=validate_args)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        assignment_key, order_key = jax.random.split(key)
        (num_rows,) = self.event_shape
        restaurant = ChineseRestaurantProcess(self.concentration, num_rows, validate_args=False)
        labels = restaurant.sample(assignment_key, sample_shape)
        ranks = jnp.indices(labels.shape)[-1]
        ranks = jax.random.permutation(order_key, ranks, axis=-1, independent=True)
        runs = jnp.sort(jnp.take_along_axis(ranks, labels, -1))
        return jnp.cumsum(jnp.diff(runs, prepend=-1) > 0, axis=-1) - 1

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        sizes, (num_rows,) = partition_labels.count_cluster_sizes(value), self.event_shape
        num_runs = (sizes > 0).sum(-1)
        return (
            jnp.log(num_rows)
            + log_beta(self.concentration, float(num_rows))
            + num_runs * jnp.log(self.concentration)
            - gammaln(num_runs + 1)
            - jnp.log(jnp.maximum(sizes, 1)).sum(-1)
        )
