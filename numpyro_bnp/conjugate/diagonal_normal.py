"""The normal-inverse-gamma base measure for independent columns."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from numpyro_bnp.conjugate.base import RIDGE, build_packed_index, get_counts
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.utils.variates import Key, log_gammas, split, standard_normal

# So many factors can be multiplied without overflow.
_FACTORS = 8


class DiagonalPosterior(NamedTuple):
    size: Int[Array, "*slots"]
    mean: Float[Array, "*slots columns"]
    scatter: Float[Array, "*slots columns"]  # twice the inverse gamma's rate
    constant_joining: Float[Array, "*slots"]  # the part of `log_predictive` that ignores the row
    constant_leaving: Float[Array, "*slots"]


class DiagonalAtoms(NamedTuple):
    mean: Float[Array, "*slots columns"]
    precision: Float[Array, "*slots columns"]


class DiagonalNormalBase(NamedTuple):
    """For each covariate, mu | s2 ~ N(mean, s2 / precision) and s2 ~ InverseGamma(shape, rate).

    `hyper` lists the precisions and then the rates. A value counts as spread out with variance
    `rounding`, which multiplies the kernel by exp(-rounding / (2 s2)).
    """

    mean: Float[Array, " columns"]
    shape: Float[Array, " #columns"]  # one value is faster
    rounding: Float[Array, " columns"]
    hyper: Hyperparameter
    log_constants: Float[Array, " counts"]  # the evidence's gamma functions, for each count

    @property
    def precision(self) -> Array:
        return self.hyper.value[: self.mean.size]

    @property
    def rate(self) -> Array:
        return self.hyper.value[self.mean.size :]

    def with_hyper(self, hyper: Hyperparameter) -> Self:
        return self._replace(hyper=hyper)

    def _columns(self, rows: Array) -> Array:
        return rows[..., 1 : 1 + self.mean.size]

    def _posterior(self, count: Array, mean: Array, scatter: Array) -> DiagonalPosterior:
        def constant(sign: int) -> Array:
            after = jnp.maximum(count + sign, 0)
            before, weight = self.precision + count[..., None], self.precision + after[..., None]
            gammas = self.log_constants[after] - self.log_constants[count]
            terms = (self.shape + after[..., None] / 2) * jnp.log(weight)
            terms += (self.shape + count[..., None] / 2) * log_scatter
            return sign * (gammas + (terms + jnp.log(before / weight) / 2).sum(-1))

        log_scatter = jnp.log(scatter)
        return DiagonalPosterior(count, mean, scatter, constant(1), constant(-1))

    def condition(self, moments: Array) -> DiagonalPosterior:
        index = build_packed_index(1 + self.mean.size)
        total = self.precision * self.mean + moments[..., index[0, 1:]]
        squares = self.precision * self.mean**2 + moments[..., index.diagonal()[1:]]
        squares += self.rounding * moments[..., :1]
        mean = total / (self.precision + moments[..., :1])
        scatter = 2 * self.rate + jnp.maximum(squares - total * mean, RIDGE * squares)
        return self._posterior(get_counts(moments), mean, scatter)

    def log_evidence(self, posterior: DiagonalPosterior) -> Array:
        count = posterior.size[..., None]
        return self.log_constants[posterior.size] - (
            0.5 * jnp.log(1 + count / self.precision)
            + (self.shape + count / 2) * jnp.log(posterior.scatter)
            - self.shape * jnp.log(2 * self.rate)
        ).sum(-1)

    def log_predictive(self, posterior: DiagonalPosterior, row: Array, sign: Array | int) -> Array:
        # The urn's inner loop: arranged to need no division, and few logarithms.
        constant = jnp.where(sign > 0, posterior.constant_joining, posterior.constant_leaving)
        sign, count = jnp.expand_dims(sign, -1), posterior.size[..., None]
        weight, power = self.precision + (count + sign), sign * (self.shape + (count + sign) / 2)
        square = sign * (self.precision + count) * (self._columns(row) - posterior.mean) ** 2
        scaled = weight * (posterior.scatter + sign * self.rounding) + square
        scaled = jnp.maximum(scaled, weight * 2 * self.rate)
        if self.shape.size > 1:
            return constant - (power * jnp.log(scaled)).sum(-1)
        groups = jnp.split(scaled, list(range(_FACTORS, self.mean.size, _FACTORS)), axis=-1)
        return constant - power[..., 0] * sum(jnp.log(group.prod(-1)) for group in groups)

    def absorb(self, posterior: DiagonalPosterior, row: Array, sign: Array) -> DiagonalPosterior:
        before = self.precision + posterior.size[:, None]
        after = self.precision + (posterior.size + sign)[:, None]
        deviation = self._columns(row) - posterior.mean
        step = sign[:, None] * deviation / after
        change = before * step * deviation + sign[:, None] * self.rounding
        scatter = jnp.maximum(posterior.scatter + change, 2 * self.rate)
        return self._posterior(posterior.size + sign, posterior.mean + step, scatter)

    def draw(self, key: Key, posterior: DiagonalPosterior) -> DiagonalAtoms:
        gamma_key, normal_key = split(key)
        count = posterior.size[:, None]
        shape = jnp.broadcast_to(self.shape + count / 2, posterior.mean.shape)
        gamma = jnp.exp(log_gammas(gamma_key, shape)[0])
        precision = 2 * gamma / posterior.scatter
        error = standard_normal(normal_key, precision.shape)
        mean = posterior.mean + error / jnp.sqrt(precision * (self.precision + count))
        return DiagonalAtoms(mean, precision)

    def log_likelihood(self, atoms: DiagonalAtoms, columns: Array) -> Array:
        columns = columns[1 : 1 + self.mean.size]
        linear = atoms.precision * atoms.mean
        constant = jnp.log(atoms.precision / (2 * np.pi)) - linear * atoms.mean
        constant -= atoms.precision * self.rounding
        weights = jnp.concatenate([linear, -atoms.precision / 2], axis=-1)
        features = jnp.concatenate([columns, columns**2])
        return constant.sum(-1, keepdims=True) / 2 + weights @ features

    def compute_hyper_statistics(self, atoms: DiagonalAtoms) -> tuple[Array, Array]:
        deviation = atoms.precision * (atoms.mean - self.mean) ** 2 / 2
        rate = jnp.concatenate([deviation, atoms.precision], axis=-1)
        shape = jnp.append(jnp.full_like(self.mean, 0.5), self.shape * jnp.ones_like(self.mean))
        return jnp.broadcast_to(shape, rate.shape), rate
