"""The samplers' random number generator, and variates for loops that run in 64-bit mode.

XLA copies a generator's rounds into every kernel that uses its output, and a sweep has dozens of
them: with `jax.random`, that is most of the compile time. The counter-based SplitMix64 generator
(Steele, Lea and Flood, 2014) takes eight operations, and has the same functional interface.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, PRNGKeyArray, UInt64

Key = UInt64[Array, ""]
Keys = UInt64[Array, " keys"]

_BITS_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_KEY_STRIDE = np.uint64(0xD1B54A32D192ED03)


def _mix(state: Array) -> Array:
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def fold_in(key: Key, index: Array | int) -> UInt64[Array, "..."]:
    return _mix(key + (jnp.asarray(index).astype(jnp.uint64) + 1) * _KEY_STRIDE)


def split(key: Key, count: int = 2) -> list[Key]:
    return [fold_in(key, index) for index in range(count)]


def as_jax_key(bits: Array) -> PRNGKeyArray:
    """Turn any 64 bits into a key for `jax.random` and NumPyro."""
    return jax.random.wrap_key_data(lax.bitcast_convert_type(bits, jnp.uint32), impl="threefry2x32")


def _build_counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(jnp.uint64, math.prod(shape)).reshape(shape)


def _draw_bits(key: Key, shape: tuple[int, ...]) -> Array:
    return _mix(key + (_build_counters(shape) + 1) * _BITS_STRIDE)


def _wrap_for_key_data(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let a function of a `Key` take its two 32-bit words, whether or not 64-bit mode is on."""

    def wrapped(key_data: Array, *arguments: Any) -> Array:
        with jax.enable_x64(True):
            return function(lax.bitcast_convert_type(key_data, jnp.uint64), *arguments)

    return wrapped


def _fold_in_to_key_data(key: Key, index: Array) -> Array:
    return lax.bitcast_convert_type(fold_in(key, index), jnp.uint32)


_SPLITMIX = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.full(2, seed.astype(jnp.uint32)),
    # The complemented key keeps the results of `split` distinct from those of `fold_in`.
    split=_wrap_for_key_data(lambda key, shape: _fold_in_to_key_data(~key, _build_counters(shape))),
    fold_in=_wrap_for_key_data(_fold_in_to_key_data),
    random_bits=_wrap_for_key_data(
        lambda key, bit_width, shape: _draw_bits(key, shape).astype(f"uint{bit_width}")
    ),
    name="numpyro_bnp_splitmix64",
    tag="splitmix64",
)


def to_splitmix_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Derive a key with which `jax.random` and NumPyro use this generator, in any precision."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_SPLITMIX)


def uniform(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """Draw uniforms on the open interval (0, 1)."""
    between_one_and_two = (_draw_bits(key, shape) >> 12) | np.uint64(0x3FF0000000000001)
    return lax.bitcast_convert_type(between_one_and_two, jnp.float64) - 1


def log_uniform(key: Key, shape: tuple[int, ...] = ()) -> Array:
    return jnp.log(uniform(key, shape))


def standard_normal(key: Key, shape: tuple[int, ...]) -> Array:
    """Draw by the Box-Muller transform, which compiles faster than the inverse CDF."""
    # The offset continues the stream. Slicing one array of twice the size gives the same values,
    # but XLA then never finishes compiling a model with a truncation of 1.
    offset = np.uint64(math.prod(shape) * int(_BITS_STRIDE) % 2**64)
    radial, angular = uniform(key, shape), uniform(key + offset, shape)
    return jnp.sqrt(-2 * jnp.log(radial)) * jnp.cos(2 * np.pi * angular)


def log_gammas(key: Key, *shapes: Array) -> list[Array]:
    """Draw log Gamma(shape, 1) for every element of every argument; shape 0 gives -inf."""
    boost_key, key = split(key)

    def noise(attempt: Array, size: tuple[int, ...]) -> tuple[Array, Array]:
        normal_key, test_key = split(fold_in(key, attempt))
        return standard_normal(normal_key, size), uniform(test_key, size)

    return _log_gammas(noise, functools.partial(log_uniform, boost_key), shapes)


def log_gammas_in_any_precision(key: PRNGKeyArray, *shapes: Array) -> list[Array]:
    """Like `log_gammas`, but with a JAX key, which needs no 64-bit mode."""

    def noise(attempt: Array, size: tuple[int, ...]) -> tuple[Array, Array]:
        pair = jax.random.uniform(jax.random.fold_in(key, attempt + 1), (2, *size))
        return ndtri(pair[0]), pair[1]

    return _log_gammas(
        noise, lambda size: -jax.random.exponential(jax.random.fold_in(key, 0), size), shapes
    )


def _log_gammas(noise: Callable, log_uniforms: Callable, shapes: tuple[Array, ...]) -> list[Array]:
    """Marsaglia and Tsang's method on all elements at once; `jax.random.loggamma` loops."""
    shape = jnp.concatenate([jnp.ravel(part).astype(float) for part in shapes])
    offset = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        count, draw = carry
        normal, test = noise(count, shape.shape)
        root = 1 + normal * lax.rsqrt(9 * offset)
        log_cube = 3 * jnp.log(root)
        # A negative root gives NaN, which fails the comparison as it should.
        probability = jnp.exp(normal**2 / 2 + offset * (1 - root**3 + log_cube))
        return count + 1, jnp.where(jnp.isnan(draw) & (test < probability), log_cube, draw)

    def pending(carry: tuple[Array, Array]) -> Array:
        return jnp.any(jnp.isnan(carry[1]) & jnp.isfinite(shape) & (shape > 0))

    _, draw = lax.while_loop(pending, attempt, (jnp.array(0), jnp.full_like(shape, jnp.nan)))
    boost = jnp.where(shape < 1, log_uniforms(shape.shape) / shape, 0.0)
    draw = jnp.where(shape > 0, draw + jnp.log(offset) + boost, -jnp.inf)
    ends = list(itertools.accumulate(jnp.size(part) for part in shapes))
    return [
        piece.reshape(jnp.shape(part))
        for piece, part in zip(jnp.split(draw, ends[:-1]), shapes, strict=True)
    ]
