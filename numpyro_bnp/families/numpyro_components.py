"""An adapter from any scalar NumPyro distribution to `ComponentDistributions`."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jaxtyping import Array

from numpyro_bnp.utils.pytrees import STATIC

_LOG_STEP, _NUM_TAIL_NODES = 0.4, 128


def unwrap_distribution(distribution: Any, *wrappers: type[dist.Distribution]) -> Any:
    """Strip the wrappers that only change shapes, and any others that are given."""
    kinds: Any = dist.Independent, dist.ExpandedDistribution, *wrappers
    while isinstance(distribution, kinds):
        distribution = distribution.base_dist
    return distribution


def _get_event_dims(distribution: dist.Distribution) -> list[int]:
    """Return the number of event axes of each pytree leaf."""
    dims = []
    for name, child in zip(
        distribution.gather_pytree_data_fields(), distribution.tree_flatten()[0], strict=True
    ):
        if isinstance(child, dist.Distribution):
            dims += _get_event_dims(child)
        else:
            constraint = distribution.arg_constraints.get(name)
            known = not (constraint is None or dist.constraints.is_dependent(constraint))
            dims += [constraint.event_dim if known else 0] * len(jax.tree.leaves(child))
    return dims


def with_batch_shape(distribution: dist.Distribution, shape: tuple[int, ...]) -> dist.Distribution:
    """Set the batch shape of `distribution`, in place, to match its reshaped parameters."""
    distribution._batch_shape, distribution._validate_args = shape, False
    for child in vars(distribution).values():
        if isinstance(child, dist.Distribution):
            with_batch_shape(child, shape)
    return distribution


def count_classes(distribution: dist.Distribution) -> int | None:
    if isinstance(distribution, dist.BernoulliLogits | dist.BernoulliProbs):
        return 2
    if isinstance(distribution, dist.CategoricalLogits | dist.CategoricalProbs):
        return len(distribution.enumerate_support(expand=False))
    return None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NumPyroComponents:
    """A distribution's parameters as arrays of one shape, which can be indexed and stacked."""

    parameters: list[Any]  # each an array, or a tuple of them for a vector
    structure: Any = field(metadata=STATIC)

    @classmethod
    def at_rows(cls, distribution: dist.Distribution, num_rows: int, rows: Array) -> Self:
        if isinstance(distribution, dist.OrderedLogistic):
            distribution = dist.CategoricalProbs(distribution.probs)
        distribution = jax.tree.map(
            unwrap_distribution,
            distribution,
            is_leaf=lambda part: isinstance(part, dist.ExpandedDistribution),
        )
        leaves, structure = jax.tree.flatten(distribution)

        def at_rows(leaf: Array) -> Array:
            return jnp.broadcast_to(leaf, num_rows)[rows]

        parameters = [
            tuple(map(at_rows, jnp.unstack(leaf, axis=-1))) if is_vector else at_rows(leaf)
            for leaf, is_vector in zip(leaves, _get_event_dims(distribution), strict=True)
        ]
        return cls(parameters, structure)

    @property
    def distribution(self) -> Any:
        leaves = [jnp.stack(p, -1) if isinstance(p, tuple) else p for p in self.parameters]
        distribution = jax.tree.unflatten(self.structure, leaves)
        return with_batch_shape(distribution, jax.tree.leaves(self.parameters)[0].shape)

    def _inside(self, value: Array) -> tuple[Array, Array]:
        """Return a mask of the values in the support, and `value` with the others made feasible."""
        support = self.distribution.support
        value = jnp.broadcast_to(
            value, jnp.broadcast_shapes(value.shape, self.distribution.batch_shape)
        )
        inside = support(value) & jnp.isfinite(value)
        feasible = jnp.where(inside, value, support.feasible_like(value))
        return inside, feasible.astype(int) if support.is_discrete else feasible

    def log_prob(self, value: Array) -> Array:
        inside, feasible = self._inside(value)
        return jnp.where(inside, self.distribution.log_prob(feasible), -jnp.inf)

    def cdf(self, value: Array) -> Array:
        distribution = self.distribution
        inside, feasible = self._inside(
            jnp.floor(value) if distribution.support.is_discrete else value
        )
        try:
            below = distribution.cdf(feasible)
        except NotImplementedError:
            if not distribution.support.is_discrete:
                raise TypeError(
                    f"NumPyro's {type(distribution).__name__} has no cdf; use sample"
                ) from None

            def add(count: Array, total: Array) -> Array:
                return total + jnp.exp(self.log_prob(count)) * (count <= feasible)

            below = lax.fori_loop(0, feasible.max() + 1, add, jnp.zeros(feasible.shape))
        return jnp.where(inside, below, value > feasible)

    def log_interval_prob(self, low: Array, high: Array) -> Array:
        """Return log P(low < y <= high).

        NumPyro has no survival function, so the density is integrated in the far upper tail.
        """
        below = self.cdf(low)
        is_far = below > 1 - jnp.finfo(below.dtype).eps ** (1 / 3)
        difference = jnp.log(jnp.maximum(self.cdf(high) - below, 0))
        integral = lax.cond(is_far.any(), self._integrate_density, lambda *_: difference, low, high)
        return jnp.where(is_far, integral, difference)

    def _integrate_density(self, low: Array, high: Array) -> Array:
        """Use the trapezoid rule in log(u), where y = low + u / (1 + u / (high - low))."""
        scale = self.get_loc_and_scale()[1]

        def add_node(index: Array, log_total: Array) -> Array:
            u = scale * jnp.exp(_LOG_STEP * index)
            shrinkage = 1 + u / (high - low)
            log_weight = jnp.log(_LOG_STEP * u) - 2 * jnp.log(shrinkage)
            return jnp.logaddexp(log_total, self.log_prob(low + u / shrinkage) + log_weight)

        zero = jnp.full_like(low + scale, -jnp.inf)
        return lax.fori_loop(-_NUM_TAIL_NODES // 2, _NUM_TAIL_NODES // 2, add_node, zero)

    def mean(self) -> Array:
        return (
            self.distribution.mean if self._codes is None else self.distribution.probs @ self._codes
        )

    def variance(self) -> Array:
        if self._codes is None:
            return self.distribution.variance
        return self.distribution.probs @ self._codes**2 - self.mean() ** 2

    @property
    def _codes(self) -> np.ndarray | None:
        """A categorical's class indices, from which its moments are computed; otherwise None."""
        distribution = self.distribution
        is_categorical = isinstance(distribution, dist.CategoricalLogits | dist.CategoricalProbs)
        return np.arange(distribution.probs.shape[-1], dtype=float) if is_categorical else None

    def get_loc_and_scale(self) -> tuple[Array, Array]:
        try:
            center, scale = self.mean(), jnp.sqrt(self.variance())
        except NotImplementedError:
            center = scale = jnp.full(self.distribution.batch_shape, jnp.nan)
        usable = jnp.isfinite(scale) & (scale > 0)
        return jnp.where(jnp.isfinite(center), center, 0.0), jnp.where(usable, scale, 1.0)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(self.distribution.sample(jax.random.key(rng.integers(2**31))))
