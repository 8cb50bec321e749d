"""Likelihoods that depend on x through one or more linear predictors.

An atom lists the coefficients, with shape (inputs, outputs), and then the *shapes*: the logs of
positive parameters. Each output's coefficients have the surrogate's prior at a noise variance of
one, and each shape has a normal prior.
"""

from abc import abstractmethod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.generic import Likelihood
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase, LinearPosterior
from numpyro_bnp.families.numpyro_components import NumPyroComponents
from numpyro_bnp.utils.pytrees import pytree, static
from numpyro_bnp.utils.variates import Key, standard_normal


@pytree
class LinearLikelihood(Likelihood):
    center: Float[Array, ""]  # of the working response; added to the linear predictors
    # The Cholesky factor of the surrogate's precision, and its inverse.
    roots: Float[Array, "2 fixed fixed"]
    shape_mean: Float[Array, " shapes"]
    shape_scale: Float[Array, " shapes"]
    num_outputs: int = static()

    @staticmethod
    @abstractmethod
    def log_prob(
        scores: Float[Array, "rows outputs"], shapes: Array, extra: Array, y: Array
    ) -> Array:
        """Return the `log_prob` of `build_distribution`, in a form with cheaper derivatives."""

    @staticmethod
    @abstractmethod
    def build_distribution(
        scores: Float[Array, "*batch outputs"], shapes: Array, extra: Any
    ) -> Any: ...

    def size(self, surrogate: LinearGaussianBase) -> int:
        return surrogate.num_inputs * self.num_outputs + len(self.shape_mean)

    def parts(self, atom: Array) -> tuple[Float[Array, "inputs outputs"], Float[Array, " shapes"]]:
        coef, shapes = jnp.split(atom, [len(atom) - len(self.shape_mean)])
        return coef.reshape(-1, self.num_outputs), shapes

    def _get_fixed_part(self, matrix: Array, values: Array) -> Array:
        """Multiply the leading rows of `values` by `matrix`, leaving the basis features."""
        head, features = jnp.split(values, [len(matrix)], axis=-2)
        return jnp.concatenate([matrix @ head, features], axis=-2)

    def log_coef_prior(self, surrogate: LinearGaussianBase, deviation: Array) -> Array:
        scales = jnp.sqrt(surrogate.hyper.value[:-1])
        whitened = self._get_fixed_part(self.roots[0].T, scales[:, None] * deviation)
        log_det = jnp.log(scales).sum() + jnp.log(jnp.diagonal(self.roots[0])).sum()
        return norm.logpdf(whitened).sum() + self.num_outputs * log_det

    def compute_coef_deviations(self, surrogate: LinearGaussianBase, noise: Array) -> Array:
        """Turn standard normals (count, coefficients) into prior deviations from the mean."""
        noise = noise.reshape(len(noise), -1, self.num_outputs)
        return self._get_fixed_part(self.roots[1].T, noise) / jnp.sqrt(
            surrogate.hyper.value[:-1, None]
        )

    def log_prior(self, surrogate: LinearGaussianBase, atom: Array) -> Array:
        coef, shapes = self.parts(atom)
        of_shapes = norm.logpdf(shapes, self.shape_mean, self.shape_scale).sum()
        return self.log_coef_prior(surrogate, coef - surrogate.mean) + of_shapes

    def draw_prior(self, key: Key, surrogate: LinearGaussianBase, count: int) -> Array:
        noise = standard_normal(key, (count, self.size(surrogate)))
        coef_noise, shapes = jnp.split(noise, [surrogate.num_inputs * self.num_outputs], axis=1)
        coef = (surrogate.mean + self.compute_coef_deviations(surrogate, coef_noise)).reshape(
            count, -1
        )
        return jnp.column_stack([coef, self.shape_mean + self.shape_scale * shapes])

    def start(self, surrogate: LinearGaussianBase, posterior: LinearPosterior) -> Array:
        regression = posterior.inverse_factor[-1]
        return jnp.append(
            jnp.repeat(-regression[:-1] / regression[-1], self.num_outputs), self.shape_mean
        )

    def log_density(self, atom: Array, inputs: Array, extra: Array, y: Array) -> Array:
        coef, shapes = self.parts(atom)
        return self.log_prob(self.center + inputs @ coef, shapes, extra, y)

    def build_components(self, atom: Array, inputs: Array, extra: Array) -> Any:
        coef, shapes = self.parts(atom)
        distribution = self.build_distribution(self.center + inputs @ coef, shapes, extra)
        return NumPyroComponents.at_rows(distribution, len(inputs), jnp.arange(len(inputs)))

    def compute_hyper_statistics(
        self, surrogate: LinearGaussianBase, atoms: Array
    ) -> tuple[Array, Array]:
        coef = atoms[:, : surrogate.num_inputs * self.num_outputs].reshape(
            len(atoms), -1, self.num_outputs
        )
        rate = jnp.pad(((coef - surrogate.mean) ** 2).sum(-1) / 2, ((0, 0), (0, 1)))
        return jnp.full_like(rate, self.num_outputs / 2), rate


def compute_precision_factors(surrogate: LinearGaussianBase) -> np.ndarray:
    factor = np.linalg.cholesky(surrogate.precision)
    return np.stack([factor, np.linalg.inv(factor)])
