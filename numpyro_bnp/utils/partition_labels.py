"""Partitions written as labels 0, 1, ... in order of first appearance: checks, sizes and draws."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.distributions import constraints


@partial(jnp.vectorize, signature="(n)->(n)")
def count_cluster_sizes(labels: Int[Array, " rows"]) -> Int[Array, " rows"]:
    """Count each label's rows, in an array with one entry per row."""
    return jnp.bincount(labels.astype(int), length=len(labels))


@partial(jnp.vectorize, signature="(n,2)->(n),(n)")
def pool_inner_labels(pairs: Int[Array, "rows 2"]) -> tuple[Array, Array]:
    """Number the inner clusters of all outer clusters in one sequence, and count each one's."""
    outer, inner = pairs.astype(int).T
    num_inner = jnp.zeros_like(outer).at[outer].max(inner + 1)
    return (jnp.cumsum(num_inner) - num_inner)[outer] + inner, num_inner


def _is_in_order_of_appearance(labels: Array) -> Array:
    highest = lax.cummax(labels, axis=labels.ndim - 1)
    whole = (labels >= 0) & (labels % 1 == 0)
    return (whole & (jnp.diff(highest, prepend=-1) <= 1)).all(-1)


class _Partition(constraints.ParameterFreeConstraint):
    is_discrete = True
    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return _is_in_order_of_appearance(jnp.asarray(value))

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.zeros_like(prototype)


class _OrderedPartition(_Partition):
    def __call__(self, value: Array) -> Array:
        return super().__call__(value) & (jnp.diff(value) >= 0).all(-1)


class _NestedPartition(_Partition):
    event_dim = 2

    def __call__(self, value: Array) -> Array:
        outer = jnp.asarray(value)[..., 0]
        pooled = jnp.take_along_axis(pool_inner_labels(value)[0], jnp.argsort(outer), -1)
        whole = ((value >= 0) & (value % 1 == 0)).all((-2, -1))
        return whole & _is_in_order_of_appearance(outer) & _is_in_order_of_appearance(pooled)


partition = _Partition()
ordered_partition = _OrderedPartition()
nested_partition = _NestedPartition()


def sample_crp_labels(
    key: PRNGKeyArray,
    concentration: Float[Array, "*batch rows"],
    discount: Float[Array, "*batch"] | float,
    first: Bool[Array, "... rows"],
) -> Int[Array, "*batch rows"]:
    """Sample Chinese restaurant labels, starting a new restaurant at each row marked `first`."""
    coarse, fine, choice = jax.random.uniform(key, (3, *concentration.shape))
    # One float32 uniform cannot resolve the probability of a new table among millions of rows.
    opening = coarse + fine * jnp.finfo(fine.dtype).eps
    return _assign_sequentially(concentration, discount, first, opening, choice)


@partial(jnp.vectorize, signature="(n),(),(n),(n),(n)->(n)")
def _assign_sequentially(
    concentration: Array, discount: Array, first: Array, opening: Array, choice: Array
) -> Array:
    # A table's weight, size - discount, is 1 for each row that joined it and 1 - discount for its
    # founder. So a row follows a random joiner or picks a random table, in constant time.
    def step(carry: tuple, row: tuple) -> tuple[tuple, Array]:
        joined, num_joiners, num_tables = carry
        concentration, first, opening, choice = row
        num_joiners, num_tables = num_joiners * ~first, num_tables * ~first
        total = concentration + num_joiners + num_tables
        opens = first | (opening * total < concentration + discount * num_tables)
        position = choice * (num_joiners + (1 - discount) * num_tables)
        table = jnp.minimum(((position - num_joiners) / (1 - discount)).astype(int), num_tables - 1)
        label = jnp.where(position < num_joiners, joined[position.astype(int)], table)
        label = jnp.where(opens, num_tables, label)
        joined = joined.at[num_joiners].set(label)
        # Reading the label back lets XLA update `joined` in place, not copy it for every row.
        return (joined, num_joiners + ~opens, num_tables + opens), joined[num_joiners]

    empty = (jnp.zeros(len(first), int), jnp.zeros((), int), jnp.zeros((), int))
    return lax.scan(step, empty, (concentration, first, opening, choice))[1]
