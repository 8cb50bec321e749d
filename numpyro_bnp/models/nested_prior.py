"""The prior of a joint or a grouped model, in the sampler's form."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.base import ConjugateBase, Independent
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.utils.pytrees import Static


class Slots(NamedTuple):
    parents: int
    components: int


class Prior(NamedTuple):
    """The base measures and concentrations, each holding its current value."""

    components: Independent
    parents: Independent
    concentration: Hyperparameter  # of the parents; unused unless they have a kernel
    inner_concentration: Hyperparameter  # of the components, with a value for each parent
    discount: Any = None  # of the outermost weights, if they are Pitman-Yor
    reversal: Static = Static(False)

    @property
    def nested(self) -> bool:
        return bool(self.parents.bases)

    @property
    def is_reversed(self) -> bool:
        """Whether the parents have the covariate kernel, and the components the regressions."""
        return bool(self.reversal.value)

    @property
    def response_on_parents(self) -> bool:
        return self.nested and not self.is_reversed

    @property
    def bases(self) -> tuple[ConjugateBase, ...]:
        return self.components.bases + self.parents.bases

    @property
    def response(self) -> Any:
        return self.bases[0 if self.is_reversed else -1]

    @property
    def hyper_values(self) -> tuple[Array, ...]:
        """The hyperparameters of the covariates' base measure, if any, then of the response's."""
        return tuple(base.hyper.value for base in self.bases)[:: -1 if self.is_reversed else 1]

    @property
    def parent_discount(self) -> Any:
        return self.discount if self.nested and self.discount is not None else 0.0

    @property
    def inner_discount(self) -> Any:
        return 0.0 if self.nested or self.discount is None else self.discount

    def compute_new_parent_mass(self, counts: Array) -> Array:
        """Return the unnormalized urn probability of a new parent."""
        if self.discount is None:
            return self.concentration.value
        return self.concentration.value + self.parent_discount * jnp.sum(counts > 0)

    def compute_new_component_masses(self, component_counts: Array) -> Float[Array, " parents"]:
        if self.discount is None:
            return self.inner_concentration.value
        return self.inner_concentration.value + self.inner_discount * jnp.sum(component_counts > 0)

    def without_response(self) -> tuple[Independent, Independent]:
        """Return the components' and the parents' base measures, excluding the response's."""
        if self.response_on_parents:
            return self.components, Independent(())
        return Independent(self.components.bases[:-1]), self.parents
