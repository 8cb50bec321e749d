"""The Gamma hyperprior behind every concentration and every learned scale of a base measure."""

import itertools
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array
from numpyro.distributions import LeftTruncatedGamma

from numpyro_bnp.utils.variates import Key, log_gammas, log_uniform, split


class Hyperparameter(NamedTuple):
    """Positive values and their prior: Gamma(shape, rate) above `floor`, or fixed if not `learned`.

    The fields share one shape. `learned` is an array so that both cases share compiled code.
    """

    value: Array
    shape: Array
    rate: Array
    floor: Array
    learned: Array


class FlooredGamma(LeftTruncatedGamma):
    """NumPyro's distribution, drawn by rejection.

    Its own sampler inverts the CDF, which in single precision can give values below a tiny floor.
    """

    reparametrized_params: ClassVar[list[str]] = []

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        def retry(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            key, subkey = jax.random.split(carry[0])
            fresh = self.base_dist.expand(self.batch_shape).sample(subkey, sample_shape)
            return key, jnp.where(carry[1] > self.low, carry[1], fresh)

        assert key is not None
        start = key, jnp.zeros(self.shape(sample_shape))
        return lax.while_loop(lambda carry: jnp.any(carry[1] <= self.low), retry, start)[1]


def is_any_learned(hypers: Sequence[Hyperparameter]) -> Array:
    return jnp.concatenate([jnp.ravel(hyper.learned) for hyper in hypers]).any()


def resample_hyperparameters(
    key: Key, hypers: Sequence[Hyperparameter], statistics: Sequence[tuple[Array, Array]]
) -> list[Hyperparameter]:
    """Update each value given a likelihood value**a * exp(-b * value), for statistics (a, b).

    An unrestricted draw that clears the floor is an exact one. Whether it does is independent of
    the current value, so the other case may fall back on any valid step: here a Metropolis one.
    """
    joined, (extra_shape, extra_rate) = jax.tree.map(
        lambda *parts: jnp.concatenate([jnp.ravel(part) for part in parts]),
        *zip(hypers, statistics, strict=True),
    )
    gamma_key, fallback_key = split(key)
    shape, rate = joined.shape + extra_shape, joined.rate + extra_rate
    unrestricted = jnp.exp(log_gammas(gamma_key, shape)[0]) / rate
    log_tail, log_test = log_uniform(fallback_key, (2, *shape.shape))
    proposal = joined.floor - log_tail / rate
    accept = log_test < (shape - 1) * jnp.log(proposal / joined.value)
    fallback = jnp.where(accept, proposal, joined.value)
    value = jnp.where(unrestricted >= joined.floor, unrestricted, fallback)
    ends = list(itertools.accumulate(hyper.value.size for hyper in hypers))
    values = jnp.split(jnp.where(joined.learned, value, joined.value), ends[:-1])
    return [
        hyper._replace(value=value.reshape(hyper.value.shape))
        for hyper, value in zip(hypers, values, strict=True)
    ]
