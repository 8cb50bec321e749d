"""The interface of a prior on the weights w_j(x), for the conditional sampler.

A `WeightProcess` is a pytree of its prior's constants, in standardized units. Matrices have a row
for each component and a column for each row of the data.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import Key, split, uniform

Named = dict[str, Any]  # arrays
type Constant = Array | np.ndarray  # NumPy's on the host, so as to stay in double precision


class Parameters(NamedTuple):
    """Unconstrained values. The last component takes the weight that the others leave."""

    component_params: Named  # with a first axis of components
    shared: Named
    size: Int[Array, ""]  # stored draws are padded past this many components

    @property
    def indices(self) -> Int[Array, " components"]:
        return jnp.arange(len(jax.tree.leaves(self.component_params)[0]), dtype=jnp.int32)

    def reorder(self, order: Array | slice) -> "Parameters":
        return self._replace(component_params=take(self.component_params, order))

    def with_component_params(self, **params: Array) -> "Parameters":
        return self._replace(component_params=self.component_params | params)

    def with_component(self, index: Array, params: Named) -> "Parameters":
        return self._replace(
            component_params=jax.tree.map(
                lambda a, b: a.at[index].set(b), self.component_params, params
            )
        )

    def with_shared(self, **shared: Array) -> "Parameters":
        return self._replace(shared=self.shared | shared)


class Rows(NamedTuple):
    inputs: Float[Array, "inputs padded"]  # the weight process's encoding of x
    valid_mask: Bool[Array, " padded"]

    def total(self, terms: Array) -> Array:
        """Sum over the last axis, leaving out the padding."""
        return jnp.where(self.valid_mask, terms, 0).sum(-1)

    def counts(self, labels: Array, size: int) -> Int[Array, " components"]:
        return jnp.zeros(size, jnp.int32).at[labels].add(self.valid_mask.astype(jnp.int32))


class BirthPair(NamedTuple):
    """The states before and after a birth, which shifts later components and drops the last."""

    small: Parameters
    big: Parameters
    stick_index: Int[Array, ""]  # of the new component


@dataclass(frozen=True)
class WeightProcess(ABC):
    def inputs(self, x: Float[Array, "rows covariates"]) -> Float[Array, "inputs rows"]:
        return x.T

    @abstractmethod
    def log_weights(self, parameters: Parameters, inputs: Array) -> Float[Array, "components rows"]:
        """Return normalized log-weights, which are finite."""

    def scores(self, parameters: Parameters, inputs: Array) -> Float[Array, "components rows"]:
        """Return the log-weights up to a constant for each row, in the arguments' precision."""
        return self.log_weights(parameters, inputs)

    @abstractmethod
    def draw_shared(self, key: Key) -> Named: ...

    @abstractmethod
    def draw_component_params(self, key: Key, shared: Named, size: int) -> Named: ...

    @abstractmethod
    def log_prior_by_index(self, parameters: Parameters) -> Float[Array, " components"]:
        """Return the prior density of the components, leaving out terms that ignore their order."""

    @abstractmethod
    def log_prior(self, parameters: Parameters) -> Array:
        """Return the log prior of the components, and of the shared values that HMC updates."""

    def get_gradient_masks(self, parameters: Parameters) -> tuple[Named, Named]:
        """Return, for the parameters that HMC updates, 1 where they are free and 0 if fixed."""
        return {}, {}

    def recenter_parameters(self, parameters: Parameters) -> Parameters:
        """Undo any drift in directions on which nothing depends."""
        return parameters

    @abstractmethod
    def start(self, parameters: Parameters, centers: Array, counts: Array) -> Parameters:
        """Adapt a prior draw to clusters with these mean inputs and sizes."""

    @abstractmethod
    def update_given_labels(
        self, key: Key, parameters: Parameters, rows: Rows, labels: Array
    ) -> tuple[Parameters, Int[Array, " components"]]:
        """Update the parameters, and return them with the former index of each component."""

    def extend_components(self, key: Key, parameters: Parameters, size: int) -> Parameters:
        """Add components from the prior, up to `size`."""
        fresh = self.draw_component_params(key, parameters.shared, size)
        params = jax.tree.map(
            lambda old, new: new.at[: len(old)].set(old), parameters.component_params, fresh
        )
        return Parameters(params, parameters.shared, jnp.int32(size))

    def choose_index(self, key: Key, size: int) -> Int[Array, ""]:
        """Sample the stick index of a birth or a death, favouring the early sticks."""
        return (uniform(key) ** 3 * (size - 1)).astype(jnp.int32)

    def propose_birth(self, key: Key, small: Parameters, at: Float[Array, "inputs 1"]) -> BirthPair:
        """Propose a new component that has weight at the inputs `at`."""
        index_key, key = split(key)
        index = self.choose_index(index_key, len(small.indices))
        fresh = take(self.draw_component_params(key, small.shared, len(small.indices)), index)
        return BirthPair(
            small,
            small._replace(component_params=tree_insert(small.component_params, index, fresh)),
            index,
        )

    def without(self, key: Key, big: Parameters, index: Array) -> BirthPair:
        """Propose the reverse of a birth."""
        last = take(self.draw_component_params(key, big.shared, len(big.indices)), -1)
        return BirthPair(
            big._replace(component_params=tree_remove(big.component_params, index, last)),
            big,
            index,
        )

    def log_birth_ratio(self, pair: BirthPair, at: Float[Array, "inputs 1"]) -> Array:
        """Return the ratio of priors times that of proposals."""
        small, big = self.log_prior_by_index(pair.small), self.log_prior_by_index(pair.big)
        return big.sum() - big[pair.stick_index] - small[:-1].sum()


def tree_insert(tree: Any, index: Array, new: Any) -> Any:
    def insert(array: Array, entry: Array) -> Array:
        indices = jnp.arange(len(array))
        return array[indices - (indices > index)].at[index].set(entry)

    return jax.tree.map(insert, tree, new)


def tree_remove(tree: Any, index: Array, last: Any) -> Any:
    def remove(array: Array, entry: Array) -> Array:
        indices = jnp.arange(len(array))
        return array[indices + (indices >= index)].at[-1].set(entry)

    return jax.tree.map(remove, tree, last)


def log_total(log_terms: Float[Array, "components rows"]) -> Float[Array, " rows"]:
    """Return the logsumexp over components; float32 suffices once the largest term is 1."""
    max_log_weight = log_terms.max(0)
    terms = jnp.exp((log_terms - max_log_weight).astype(jnp.float32))
    return max_log_weight + jnp.log(
        jnp.dot(jnp.ones(len(terms), jnp.float32), terms, precision="highest")
    )


def gather_by_label(
    matrix: Float[Array, "components rows"], labels: Array
) -> Float[Array, " rows"]:
    return jnp.take_along_axis(matrix, labels[None], axis=0, mode="clip")[0]


def find_empty_tail(counts: Array) -> Bool[Array, " components"]:
    indices = jnp.arange(len(counts))
    return indices > jnp.where(counts > 0, indices, -1).max()
