"""Predictive distributions of `Gaussian`: normal in an existing cluster, Student-t in a new one."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from jaxtyping import Array
from scipy import special

from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.utils.normal_tails import OPEN, log_between

_CDF_NODES = 2**14


def _log_interval_prob(df: float | None, loc: Array, scale: Array, *ends: Array) -> Array:
    return log_between(df, *(jnp.clip((end - loc) / scale, -OPEN, OPEN) for end in ends))


class NormalComponents(NamedTuple):
    loc: Array
    inverse_scale: Array
    log_peak: Array

    def log_prob(self, value: Array) -> Array:
        return self.log_peak - 0.5 * ((value - self.loc) * self.inverse_scale) ** 2

    def cdf(self, value: Array) -> Array:
        return 0.5 * erfc((self.loc - value) * self.inverse_scale * np.sqrt(0.5))

    def log_interval_prob(self, low: Array, high: Array) -> Array:
        return _log_interval_prob(None, *self.get_loc_and_scale(), low, high)

    def mean(self) -> Array:
        return self.loc

    def variance(self) -> Array:
        return self.inverse_scale**-2

    def get_loc_and_scale(self) -> tuple[Array, Array]:
        return self.loc, 1 / self.inverse_scale

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.loc, 1 / self.inverse_scale)


@jax.tree_util.register_static
@dataclass(frozen=True)
class DegreesOfFreedom:
    """Degrees of freedom as a constant, so that SciPy can tabulate the CDF while JAX traces."""

    df: float

    def log_peak(self) -> float:
        return -special.betaln(0.5, self.df / 2) - np.log(self.df) / 2

    def cdf(self, value: Array) -> Array:
        """Interpolate on a grid in t / (1 + |t|); JAX's incomplete beta is a hundredfold slower."""
        nodes = np.linspace(-1, 1, _CDF_NODES + 1)[1:-1]
        table = jnp.asarray(np.r_[0, special.stdtr(self.df, nodes / (1 - np.abs(nodes))), 1, 1])
        position = (1 + jnp.sign(value) * (1 - 1 / (1 + jnp.abs(value)))) * (_CDF_NODES / 2)
        left = position.astype(jnp.int32)
        return table[left] + (position - left) * (table[left + 1] - table[left])


class StudentTComponents(NamedTuple):
    loc: Array
    scale: Array
    degrees_of_freedom: DegreesOfFreedom

    def log_prob(self, value: Array) -> Array:
        df = self.degrees_of_freedom.df
        log_tail = (df + 1) / 2 * jnp.log(1 + ((value - self.loc) / self.scale) ** 2 / df)
        return self.degrees_of_freedom.log_peak() - jnp.log(self.scale) - log_tail

    def cdf(self, value: Array) -> Array:
        return self.degrees_of_freedom.cdf((value - self.loc) / self.scale)

    def log_interval_prob(self, low: Array, high: Array) -> Array:
        return _log_interval_prob(self.degrees_of_freedom.df, self.loc, self.scale, low, high)

    def mean(self) -> Array:
        return self.loc + (0.0 if self.degrees_of_freedom.df > 1 else np.nan)

    def variance(self) -> Array:
        df = self.degrees_of_freedom.df
        return self.scale**2 * (df / (df - 2) if df > 2 else np.inf)

    def get_loc_and_scale(self) -> tuple[Array, Array]:
        return self.loc, self.scale

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(
            self.loc + self.scale * rng.standard_t(self.degrees_of_freedom.df, self.loc.shape)
        )


class GaussianResponse(NamedTuple):
    base: LinearGaussianBase
    degrees_of_freedom: DegreesOfFreedom

    @classmethod
    def from_base(cls, base: LinearGaussianBase) -> Self:
        return cls(base, DegreesOfFreedom(float(base.df)))

    def predict_given_atoms(self, atoms: Array, rows: Array) -> NormalComponents:
        inverse_scale = atoms[:, 0, -1:]
        loc = (-atoms[:, 0, :-1] / inverse_scale) @ rows[:, :-1].T
        log_peak = jnp.log(inverse_scale / np.sqrt(2 * np.pi))
        return NormalComponents(*jnp.broadcast_arrays(loc, inverse_scale, log_peak))

    def predict_given_prior(self, hyper: Array, rows: Array) -> StudentTComponents:
        # The prior's matrix is a fixed one, scaled on both sides by sqrt(hyper).
        inputs = rows[:, :-1] / jnp.sqrt(hyper[:-1])
        leverage = ((inputs @ jnp.linalg.inv(self.base.precision)) * inputs).sum(-1)
        variance = (
            2 * self.base.rate[0, 0] * hyper[-1] / self.degrees_of_freedom.df * (1 + leverage)
        )
        return StudentTComponents(
            rows[:, :-1] @ self.base.mean[:, 0], jnp.sqrt(variance), self.degrees_of_freedom
        )
