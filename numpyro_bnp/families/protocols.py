"""The interfaces that prediction requires of a family."""

from typing import Protocol

import numpy as np
from jaxtyping import Array

from numpyro_bnp.conjugate.base import Atoms

Sites = dict[str, Array]


class ComponentDistributions(Protocol):
    """A batch of distributions of the standardized response, as a pytree of same-shape arrays."""

    def log_prob(self, value: Array) -> Array: ...

    def cdf(self, value: Array) -> Array: ...

    def log_interval_prob(self, low: Array, high: Array) -> Array:
        """Return log P(low < y <= high), accurate in both tails. An end may be infinite."""

    def mean(self) -> Array: ...

    def variance(self) -> Array: ...

    def get_loc_and_scale(self) -> tuple[Array, Array]:
        """Return a finite location and scale, from which to search for quantiles."""

    def sample(self, rng: np.random.Generator) -> np.ndarray: ...


class ResponseModel(Protocol):
    """A pytree that builds a family's predictive distributions."""

    def predict_given_atoms(self, atoms: Atoms, rows: Array) -> ComponentDistributions:
        """Return the distribution of y under each atom (first axis) at each row."""

    def predict_given_prior(self, hyper: Array, rows: Array) -> ComponentDistributions | None:
        """Return the distribution of y at each row in a new cluster; None without a closed form."""
