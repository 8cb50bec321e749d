"""The data and the state that every move works on.

Rows belong to *components* and components to *parents*. In the EDP a component is a covariate
cluster and a parent a response cluster, or the reverse. In the joint DP a component carries both
kernels, and there is one parent. In the grouped model whole groups replace rows. Clusters live in a
fixed number of *slots*, in no particular order; a slot with no rows is free.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate.base import Independent, get_counts
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.mcmc.rows import Data, compute_slot_moments
from numpyro_bnp.models.nested_prior import Prior


class State(NamedTuple):
    labels: Int[Array, " padded"]  # each row's component
    parent: Int[Array, " components"]  # each component's parent; arbitrary for a free component
    moments: Float[Array, "components packed"]
    prior: Prior
    capacity_exceeded: Bool[
        Array, "2"
    ]  # whether a move has lacked a free parent, and a free component
    latent: Any = None  # arrays by component, of parameters that the moves cannot integrate out
    atoms: Any = None  # a generic family's, by response cluster
    imputed_values: Any = None  # the values of the missing covariates

    @property
    def capacity(self) -> int:
        return self.parent.shape[-1]

    @property
    def num_parents(self) -> int:
        return self.prior.inner_concentration.value.shape[-1]

    @property
    def component_counts(self) -> Int[Array, " components"]:
        return get_counts(self.moments)

    @property
    def parent_counts(self) -> Int[Array, " parents"]:
        return self.sum_by_parent(self.component_counts)

    def sum_by_parent(self, terms: Array) -> Array:
        return jax.ops.segment_sum(terms, self.parent, self.num_parents)

    def with_capacity_flags(self, parents: Array | bool, components: Array | bool) -> Self:
        capacity_exceeded = jnp.array([parents & self.prior.nested, components])
        return self._replace(capacity_exceeded=self.capacity_exceeded | capacity_exceeded)

    def with_concentrations(self, outer: Array, inner: Array) -> Self:
        prior = self.prior._replace(
            concentration=self.prior.concentration._replace(value=outer),
            inner_concentration=self.prior.inner_concentration._replace(value=inner),
        )
        return self._replace(prior=prior)

    def with_hypers(self, hypers: list[Hyperparameter]) -> Self:
        """Replace the hyperparameters of the prior's `bases`."""
        pairs = zip(self.prior.bases, hypers, strict=True)
        bases = tuple(base.with_hyper(hyper) for base, hyper in pairs)
        split = len(self.prior.components.bases)
        components, parents = Independent(bases[:split]), Independent(bases[split:])
        return self._replace(prior=self.prior._replace(components=components, parents=parents))

    def with_labels(self, data: Data, labels: Array) -> Self:
        """Set the labels and sum the moments afresh, so that rounding errors never build up."""
        return self._replace(
            labels=labels, moments=compute_slot_moments(data, labels, self.capacity)
        )


def compute_log_cluster_prior(counts: Array, discount: Any) -> Array:
    """Return a cluster's factor in the prior of the partition; zero if it is empty."""
    log_factor = gammaln(jnp.maximum(counts, 1) - discount)
    return (
        log_factor
        if isinstance(discount, float) and not discount
        else log_factor - gammaln(1 - discount)
    )
