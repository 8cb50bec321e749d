"""The enriched Dirichlet process as a random probability measure on pairs (thesis 3.4)."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.ops import segment_sum
from jax.tree_util import Partial, register_pytree_node_class
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution

from numpyro_bnp.distributions.sticks import StickBreakingLogWeights
from numpyro_bnp.utils import intervals
from numpyro_bnp.utils.distribution_arguments import as_size_pair, require
from numpyro_bnp.utils.intervals import REAL_LINE, Interval, contains
from numpyro_bnp.utils.log_space import draw_log_gamma


class PairMeasure(NamedTuple):
    """A discrete measure on pairs. An atom may be listed twice, or with a weight of zero."""

    weights: Float[Array, "*draws atoms"]
    x: Array  # the axes of `weights`, then those of one x
    y: Array

    def probability(self, x: Interval = REAL_LINE, y: Interval = REAL_LINE) -> Array:
        """Return the mass of a rectangle.

        Args:
            x: A pair (low, high), for the side low < x <= high; the real line by default.
            y: The other side, in the same form.

        Returns:
            Array with the shape of `weights` without its last axis.
        """
        require(self.x.shape == self.y.shape == self.weights.shape, "x and y must be univariate")
        return (self.weights * contains(x, self.x) * contains(y, self.y)).sum(-1)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> tuple[Array, Array]:
        """Sample pairs from one measure.

        Args:
            key: A JAX random key.
            sample_shape: The shape of the sample; () by default.

        Returns:
            The arrays x and y, whose leading axes are `sample_shape`.

        Raises:
            ValueError: If this is a batch of measures.
        """
        require(self.weights.ndim == 1, "sample takes one measure; use jax.vmap for several")
        index = jax.random.choice(key, len(self.weights), sample_shape, p=self.weights)
        return self.x[index], self.y[index]


def _constant(value: Any, x: Array) -> Any:
    return value


def _as_function_of_x(value: Any) -> Partial:
    if callable(value) and not isinstance(value, Distribution):
        return Partial(value)
    return Partial(_constant, value)


@register_pytree_node_class
class EnrichedDirichletProcess:
    """Distribution of a random probability measure on pairs (x, y) (thesis 3.4).

    The marginal of x and the conditionals of y are independent Dirichlet processes::

        P_x ~ DP(concentration, base)
        P_y|x ~ DP(inner_concentration(x), inner_base(x))   for each x

    It has no density, so it cannot be a sample site. Bases may have atoms, and x and y may be
    vectors, but the moments need univariate bases. Use `jax.vmap` for a batch of processes.

    Args:
        concentration: A positive number.
        base: The base measure of x: a NumPyro distribution with an empty batch shape.
        inner_concentration: A positive number, or a function of one x that returns one.
        inner_base: The base measure of y, in the form of `base`, or a function of one x that
            returns one.

    Raises:
        TypeError: If a base is not a NumPyro distribution.
        ValueError: If a base has a batch shape, or a concentration is not one positive number.

    Example:
        >>> prior = bnp.EnrichedDirichletProcess(2.0, dist.Normal(), 0.5, dist.Normal())
        >>> round(float(prior.mean(x=(0, jnp.inf), y=(0, jnp.inf))), 3)
        0.25
    """

    def __init__(
        self,
        concentration: ArrayLike,
        base: Distribution,
        inner_concentration: ArrayLike | Callable[[Array], ArrayLike],
        inner_base: Distribution | Callable[[Array], Distribution],
    ) -> None:
        self.concentration, self.base = jnp.asarray(concentration, float), base
        self.inner_concentration = _as_function_of_x(inner_concentration)
        self.inner_base = _as_function_of_x(inner_base)
        _require_one_distribution("base", base)
        assert base.support is not None
        example = base.support.feasible_like(jnp.zeros(base.event_shape, int))
        example = jnp.asarray(example, int if base.is_discrete else float)
        inner = self.inner_base(example)
        _require_one_distribution("inner_base", inner)
        _require_one_positive("concentration", self.concentration)
        if not callable(inner_concentration):
            _require_one_positive("inner_concentration", jnp.asarray(inner_concentration))
        # Empty boolean arrays are promoted to the dtype of the data that are concatenated to them.
        self.x, self.y = (
            jnp.zeros((0, *distribution.event_shape), bool) for distribution in (base, inner)
        )

    def tree_flatten(self) -> tuple[tuple[dict[str, Any]], None]:
        return (vars(self),), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[dict[str, Any]]) -> Self:
        process = cls.__new__(cls)
        vars(process).update(*children)
        return process

    def posterior(self, x: ArrayLike, y: ArrayLike) -> Self:
        """Condition on pairs drawn from the measure (thesis Proposition 3.4.8).

        Args:
            x: Array of shape (num_rows,), followed by the event shape of `base`.
            y: Array of shape (num_rows,), followed by the event shape of `inner_base`.

        Returns:
            The posterior `EnrichedDirichletProcess`.

        Raises:
            ValueError: If `x` or `y` has another shape, or is not finite.

        Example:
            >>> prior.posterior(jnp.array([0.3, -1.0]), jnp.array([0.5, -0.7])).x.shape
            (2,)
        """
        x, y = jnp.asarray(x), jnp.asarray(y)
        expected = [(*x.shape[:1], *seen.shape[1:]) for seen in (self.x, self.y)]
        require(
            x.ndim > 0 and [x.shape, y.shape] == expected,
            f"x and y must list the same number of draws from the bases, of shapes "
            f"{self.x.shape[1:]} and {self.y.shape[1:]}, but have shapes {x.shape} and {y.shape}",
        )
        require(jnp.isfinite(x).all() & jnp.isfinite(y).all(), "x and y must be finite")
        updated = copy.copy(self)
        updated.x, updated.y = jnp.concatenate([self.x, x]), jnp.concatenate([self.y, y])
        return updated

    def sample(
        self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = (), *, truncation: tuple[int, int]
    ) -> PairMeasure:
        """Sample truncated random measures.

        Args:
            key: A JAX random key.
            sample_shape: The shape of the batch of measures; () by default.
            truncation: The pair (K, L): the number of atoms drawn from `base`, and from
                `inner_base` for each x. The observed pairs are additional atoms.

        Returns:
            A `PairMeasure`, whose `weights` have the shape `sample_shape + (num_atoms,)`.
        """
        sizes = as_size_pair("truncation", truncation)
        keys = jax.random.split(key, math.prod(sample_shape))
        draws = jax.vmap(lambda key: self._draw(key, *sizes))(keys)
        return jax.tree.map(
            lambda component: component.reshape(*sample_shape, *component.shape[1:]), draws
        )

    @partial(jax.jit, static_argnums=(2, 3))
    def _draw(self, key: PRNGKeyArray, num_outer: int, num_inner: int) -> PairMeasure:
        # At either level, a datum's mass is Gamma(1) and the base's is Gamma(concentration).
        keys, num_data = jax.random.split(key, 6), len(self.x)
        x = jnp.concatenate([self.x, self.base.sample(keys[0], (num_outer,))])
        # Equal values of x share one conditional measure, whether the data or the base gave them.
        distinct, group = jnp.unique(x, axis=0, size=len(x), return_inverse=True)
        group = group.ravel()
        inner = jnp.asarray(jax.vmap(self.inner_concentration)(distinct), float)
        log_base = draw_log_gamma(keys[1], jnp.append(inner, self.concentration))
        outer_data, inner_data = 1e-30 + jax.random.exponential(keys[2], (2, num_data))

        outer_sticks = StickBreakingLogWeights(self.concentration, num_outer).sample(keys[3])
        outer = jax.nn.softmax(jnp.append(jnp.log(outer_data), log_base[-1] + outer_sticks))
        outer = segment_sum(outer, group, len(x))

        parent_index = group[:num_data]
        data_mass = segment_sum(inner_data, parent_index, len(x))
        log_odds = log_base[:-1] - jnp.log(jnp.where(data_mass > 0, data_mass, 1.0))
        base_fraction = jnp.where(data_mass > 0, jax.nn.sigmoid(log_odds), 1.0)
        old = (
            (outer * jax.nn.sigmoid(-log_odds))[parent_index] * inner_data / data_mass[parent_index]
        )
        inner_sticks = StickBreakingLogWeights(inner, num_inner).sample(keys[4])
        new = (outer * base_fraction)[:, None] * jnp.exp(inner_sticks)
        y = jax.vmap(lambda key, x: self.inner_base(x).sample(key, (num_inner,)))(
            jax.random.split(keys[5], len(x)), distinct
        )
        return PairMeasure(
            jnp.append(old, new),
            jnp.concatenate([self.x, jnp.repeat(distinct, num_inner, axis=0)]),
            jnp.concatenate([self.y, y.reshape(-1, *y.shape[2:])]),
        )

    def mean(self, x: Interval = REAL_LINE, y: Interval = REAL_LINE) -> Array:
        """Return the expected mass of a rectangle.

        Args:
            x: A pair (low, high), for the side low < x <= high; the real line by default.
            y: The other side, in the same form.

        Returns:
            A scalar array.
        """
        return self._moments(x, y)[0]

    def variance(self, x: Interval = REAL_LINE, y: Interval = REAL_LINE) -> Array:
        """Return the variance of the mass of a rectangle (thesis Lemma 3.4.9).

        Args:
            x: A pair (low, high), for the side low < x <= high; the real line by default.
            y: The other side, in the same form.

        Returns:
            A scalar array.

        Example:
            >>> round(float(prior.variance(x=(0, jnp.inf))), 3)  # 0.5 * 0.5 / (2 + 1)
            0.083
        """
        return self._moments(x, y)[1]

    def conditional_moments(self, x: ArrayLike, y: Interval) -> tuple[Array, Array]:
        """Return the mean and variance of the conditional probability of an interval given x.

        Args:
            x: The values to condition on, of any shape.
            y: A pair (low, high), for the interval low < y <= high.

        Returns:
            The mean and the variance, each with the shape of `x`.

        Example:
            >>> [round(float(value), 3) for value in prior.conditional_moments(0.3, (0, jnp.inf))]
            [0.5, 0.167]
        """
        x = jnp.asarray(x)
        mean, variance = self._compute_conditional_moments(
            x.ravel(), y, *self._count_values(x.ravel(), y)
        )
        return mean.reshape(x.shape), variance.reshape(x.shape)

    def _count_values(self, points: Array, y: Interval) -> tuple[Array, Array]:
        """Count the observations at each point, and those among them in the interval `y`."""
        require(self.x.ndim == self.y.ndim == 1, "moments need univariate bases")
        order = jnp.argsort(self.x)
        start, end = (jnp.searchsorted(self.x[order], points, side) for side in ("left", "right"))
        hits = jnp.append(0, jnp.cumsum(contains(y, self.y[order])))
        return end - start, hits[end] - hits[start]

    def _compute_conditional_moments(
        self, points: Array, y: Interval, count: Array, hits: Array
    ) -> tuple[Array, Array]:
        prior = jax.vmap(lambda x: intervals.compute_probability(self.inner_base(x), y))(points)
        concentration = jax.vmap(self.inner_concentration)(points)
        mean = (concentration * prior + hits) / (concentration + count)
        return mean, mean * (1 - mean) / (concentration + count + 1)

    def _moments(self, x: Interval, y: Interval) -> tuple[Array, Array]:
        require(self.x.ndim == self.y.ndim == 1, "moments need univariate bases")
        nodes, node_weights = intervals.build_quadrature(self.base, x)
        points, total = jnp.append(nodes, self.x), self.concentration + len(self.x)
        weights = jnp.append(self.concentration * node_weights, contains(x, self.x)) / total
        is_atom = self.base.is_discrete | (jnp.arange(len(points)) >= len(nodes))
        count, hits = (is_atom * tally for tally in self._count_values(points, y))
        conditional, variance = self._compute_conditional_moments(points, y, count, hits)
        # Sticks with the same atom share its conditional, so its variance does not average out.
        atom_mass = count + self.concentration * intervals.compute_point_mass(self.base, points)
        mean = (weights * conditional).sum()
        inside = weights * ((conditional - mean) ** 2 + (1 + atom_mass) * variance)
        outside = jnp.maximum(1 - weights.sum(), 0) * mean**2
        return mean, (inside.sum() + outside) / (total + 1)


def _require_one_distribution(name: str, distribution: Any) -> None:
    if not isinstance(distribution, Distribution):
        raise TypeError(f"{name} must be a NumPyro distribution, but is {distribution!r}")
    require(
        distribution.batch_shape == (),
        f"{name} has batch shape {distribution.batch_shape}; use .to_event()",
    )


def _require_one_positive(name: str, value: Array) -> None:
    require(value.ndim == 0 and value > 0, f"{name} must be one positive number, but is {value!s}")
