"""Base measures with no conjugate algebra: a log density and a prior, on unconstrained atoms.

Their rows are (inputs, working response, extra, y). The *working response* is a number on which a
normal regression, the *surrogate*, roughly agrees with the family's. Moves propose by the
surrogate's algebra, and accept by the family's density. `extra` is a log exposure, or the signed
width of a censoring interval.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase, LinearPosterior
from numpyro_bnp.utils.variates import Key

NUM_OUTCOMES = 2
_LOG_ZERO = -1e30  # finite, so that a row that no atom explains still has a label


class Likelihood(ABC):
    """A family's likelihood and prior, as a pytree. The surrogate holds the hyperparameters."""

    # Whether second derivatives describe it. If not, its atoms move by NUTS.
    is_smooth: ClassVar[bool] = True
    # Whether clusters have a noise scale, whose hyperparameters the warm-up then clamps.
    has_noise: ClassVar[bool] = False

    @abstractmethod
    def size(self, surrogate: LinearGaussianBase) -> int:
        """Return the length of an atom."""

    @abstractmethod
    def log_prior(self, surrogate: LinearGaussianBase, atom: Array) -> Float[Array, ""]: ...

    @abstractmethod
    def draw_prior(self, key: Key, surrogate: LinearGaussianBase, count: int) -> Array: ...

    @abstractmethod
    def start(self, surrogate: LinearGaussianBase, posterior: LinearPosterior) -> Array:
        """Return a starting point for the search for one cluster's posterior mode."""

    @abstractmethod
    def log_density(self, atom: Array, inputs: Array, extra: Array, y: Array) -> Array:
        """Return one atom's log density of each row."""

    @abstractmethod
    def build_components(self, atom: Array, inputs: Array, extra: Array) -> Any:
        """Return one atom's `ComponentDistributions` of y at each row."""

    def compute_hyper_statistics(
        self, surrogate: LinearGaussianBase, atoms: Array
    ) -> tuple[Array, Array]:
        none = jnp.zeros((len(atoms), surrogate.width))
        return none, none


class GenericBase(NamedTuple):
    """The `ConjugateBase` interface, with the surrogate's algebra and the family's atoms."""

    surrogate: LinearGaussianBase
    likelihood: Likelihood

    @property
    def hyper(self) -> Hyperparameter:
        return self.surrogate.hyper

    @property
    def width(self) -> int:
        return self.surrogate.width

    @property
    def num_inputs(self) -> int:
        return self.surrogate.num_inputs

    @property
    def size(self) -> int:
        return self.likelihood.size(self.surrogate)

    def with_hyper(self, hyper: Hyperparameter) -> Self:
        return self._replace(surrogate=self.surrogate.with_hyper(hyper))

    def with_more_inputs(self, count: int) -> Self:
        return self._replace(surrogate=self.surrogate.with_more_inputs(count))

    def condition(self, moments: Array) -> LinearPosterior:
        return self.surrogate.condition(moments)

    def log_evidence(self, posterior: LinearPosterior) -> Array:
        return self.surrogate.log_evidence(posterior)

    def log_predictive(self, posterior: LinearPosterior, row: Array, sign: Array | int) -> Array:
        return self.surrogate.log_predictive(posterior, row, sign)

    def log_prior(self, atom: Array) -> Float[Array, ""]:
        return self.likelihood.log_prior(self.surrogate, atom)

    def draw_prior(self, key: Key, count: int) -> Float[Array, "count size"]:
        return self.likelihood.draw_prior(key, self.surrogate, count)

    def log_density(self, atom: Array, rows: Float[Array, "rows width"]) -> Float[Array, " rows"]:
        inputs = rows[:, : self.num_inputs]
        return self.likelihood.log_density(atom, inputs, rows[:, -2], rows[:, -1])

    def log_likelihood(self, atoms: Array, columns: Array) -> Float[Array, "slots rows"]:
        log_likelihoods = jax.vmap(self.log_density, (0, None))(atoms, columns.T)
        return jnp.where(log_likelihoods > _LOG_ZERO, log_likelihoods, _LOG_ZERO)

    def compute_hyper_statistics(self, atoms: Array) -> tuple[Array, Array]:
        return self.likelihood.compute_hyper_statistics(self.surrogate, atoms)


class GenericResponse(NamedTuple):
    base: GenericBase

    def predict_given_atoms(self, atoms: Array, rows: Array) -> Any:
        inputs, distributions = (
            rows[:, : self.base.num_inputs],
            self.base.likelihood.build_components,
        )
        return jax.vmap(lambda atom: distributions(atom, inputs, rows[:, -2]))(atoms)

    def predict_given_prior(self, hyper: Array, rows: Array) -> None:
        return None


def has_noise_scale(base: Any) -> bool:
    return not isinstance(base, GenericBase) or base.likelihood.has_noise
