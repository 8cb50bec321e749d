"""Predictive distributions of `MultivariateGaussian`, for one response at a time."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.families.gaussian_response import (
    DegreesOfFreedom,
    GaussianResponse,
    NormalComponents,
    StudentTComponents,
)
from numpyro_bnp.utils.pytrees import static


class Coordinate(NamedTuple):
    """One response's marginal distribution. Sampling all with one seed gives a joint sample."""

    distribution: NormalComponents | StudentTComponents
    loadings: tuple[Array, ...]  # of its standardized noise on independent normals
    log_joint: Array | None  # if given, the joint log density, which log_prob returns

    def log_prob(self, value: Array) -> Array:
        return self.distribution.log_prob(value) if self.log_joint is None else self.log_joint

    def cdf(self, value: Array) -> Array:
        return self.distribution.cdf(value)

    def log_interval_prob(self, low: Array, high: Array) -> Array:
        return self.distribution.log_interval_prob(low, high)

    def mean(self) -> Array:
        return self.distribution.mean()

    def variance(self) -> Array:
        return self.distribution.variance()

    def get_loc_and_scale(self) -> tuple[Array, Array]:
        return self.distribution.get_loc_and_scale()

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        center, scale = self.get_loc_and_scale()
        noise = (np.array(self.loadings) * rng.normal(size=np.shape(self.loadings))).sum(0)
        if isinstance(self.distribution, StudentTComponents):
            df = self.distribution.degrees_of_freedom.df
            noise /= np.sqrt(rng.chisquare(df, center.shape) / df)
        return np.asarray(center + scale * noise)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MultivariateResponse:
    base: LinearGaussianBase
    degrees_of_freedom: DegreesOfFreedom
    response_index: Int[np.ndarray, ""]  # selects the response whose marginal is returned
    joint: bool = static()

    @classmethod
    def from_base(cls, base: LinearGaussianBase) -> Self:
        last = base.num_outputs - 1
        return cls(base, DegreesOfFreedom(float(base.df) - last), np.array(last, np.int32), True)

    def predict_given_atoms(self, atoms: Array, rows: Array) -> Coordinate:
        size, count = self.base.num_inputs, self.base.num_outputs
        # Forward substitution writes each response in terms of the inputs and of the noise.
        noise = jnp.broadcast_to(jnp.eye(count), (len(atoms), count, count))
        solved = jnp.concatenate([-atoms[..., :size], noise], axis=-1)
        for response_index in range(count):
            earlier = (
                atoms[:, response_index, size : size + response_index, None]
                * solved[:, :response_index]
            ).sum(1)
            pivot = atoms[:, response_index, size + response_index, None]
            solved = solved.at[:, response_index].set((solved[:, response_index] - earlier) / pivot)
        coef, loadings = jnp.split(solved[:, self.response_index], [size], axis=1)
        scale = jnp.linalg.norm(loadings, axis=1, keepdims=True)
        atom = (jnp.column_stack([-coef, jnp.ones(len(coef))]) / scale)[:, None]
        distribution = GaussianResponse(self.base, self.degrees_of_freedom).predict_given_atoms(
            atom, rows[:, : size + 1]
        )
        log_joint = self.base.log_likelihood(atoms, rows.T) if self.joint else None
        return _build_coordinate(distribution, (loadings / scale).T[..., None], log_joint)

    def predict_given_prior(self, hyper: Array, rows: Array) -> Coordinate:
        base = self.base.with_hyper(self.base.hyper._replace(value=hyper))
        response_index, size = self.response_index, base.num_inputs
        alone = base._replace(
            mean=base.mean[:, response_index, None],
            rate=base.rate[response_index, response_index, None, None],
        )
        distribution = GaussianResponse(alone, self.degrees_of_freedom).predict_given_prior(
            jnp.append(hyper[:size], hyper[size + response_index]), rows[:, : size + 1]
        )
        loadings = jnp.linalg.cholesky(base.rate)[response_index] / jnp.sqrt(
            base.rate[response_index, response_index]
        )
        prior = base.condition(compute_row_moments(jnp.zeros((1, base.width))))
        return _build_coordinate(
            distribution, loadings, base.log_predictive(prior, rows, 1) if self.joint else None
        )


def _build_coordinate(
    distribution: NormalComponents | StudentTComponents, loadings: Array, log_joint: Array | None
) -> Coordinate:
    return Coordinate(
        distribution,
        tuple(jnp.broadcast_to(each, distribution.loc.shape) for each in loadings),
        log_joint,
    )
