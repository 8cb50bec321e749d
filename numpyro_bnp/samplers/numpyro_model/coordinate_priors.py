"""The priors of the coordinates in which a user's model is sampled.

Log densities keep every axis along which they factor, so that structure shows in them.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to

from numpyro_bnp.families.numpyro_components import unwrap_distribution
from numpyro_bnp.utils.log_space import log_beta, log_rising
from numpyro_bnp.utils.variates import log_gammas_in_any_precision

# Draws from vague priors overflow; beyond this, no row could tell them apart.
_LOG_LIMIT = 0.45
_ON_LOG_SCALE: Any = (
    constraints.greater_than,
    constraints.less_than,
    constraints.interval,
    *map(type, (constraints.simplex, constraints.corr_cholesky, constraints.corr_matrix)),
)


def compute_elementwise_log_prob(site: dict[str, Any], value: Array) -> Array:
    distribution = site["fn"]
    while isinstance(distribution, dist.Independent):
        distribution = distribution.base_dist
    log_prob = distribution.log_prob(jnp.asarray(value))  # constraints use NumPy on NumPy values
    if site["scale"] is None:
        return log_prob
    num_events = site["fn"].event_dim - distribution.event_dim
    return jnp.reshape(site["scale"], jnp.shape(site["scale"]) + (1,) * num_events) * log_prob


def can_sample(distribution: dist.Distribution) -> bool:
    return type(distribution).sample is not dist.Distribution.sample


def build_placeholder(site: dict[str, Any]) -> Array:
    """Return some value that a sample site can take."""
    distribution = site["fn"]
    shape = distribution.shape(site["kwargs"].get("sample_shape", ()))
    return distribution.support.feasible_like(
        jnp.zeros(shape, int if distribution.is_discrete else float)
    )


def is_plain(site: dict[str, Any]) -> bool:
    """Whether the site's term is the density of its own draws."""
    base = unwrap_distribution(site["fn"])
    masked = isinstance(base, dist.MaskedDistribution)
    return can_sample(base) and site["scale"] is None and not masked


class Unconstrained(NamedTuple):
    """A continuous site, transformed to the real line as for NUTS."""

    site: dict[str, Any]
    site_shape: tuple[int, ...]

    @property
    def transform(self) -> Transform:
        return biject_to(self.site["fn"].support)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.transform.inverse_shape(self.site_shape))

    @property
    def _elementwise_transform(self) -> Transform:
        return biject_to(unwrap_distribution(self.site["fn"]).support)

    def log_prob(self, coordinate: Array) -> Array:
        transform = self._elementwise_transform
        value = transform(coordinate)
        log_prob = compute_elementwise_log_prob(self.site, value)
        log_jacobian = transform.log_abs_det_jacobian(coordinate, value)
        log_jacobian = log_jacobian.sum(range(log_prob.ndim, log_jacobian.ndim))
        distribution = unwrap_distribution(self.site["fn"])
        if isinstance(distribution, dist.MaskedDistribution) and self.site["name"].endswith(
            "_unobserved"
        ):
            # `obs_mask` never uses these elements, and a Jacobian alone would drive them off.
            log_jacobian = jnp.where(distribution._mask, log_jacobian, 0.0)
        return log_prob + log_jacobian

    def sample(self, key: PRNGKeyArray) -> Array:
        distribution = self.site["fn"]
        value = distribution.sample(key, self.site["kwargs"].get("sample_shape", ()))
        coordinate = jnp.nan_to_num(self.transform.inv(value))
        support = unwrap_distribution(distribution).support
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        if not isinstance(support, _ON_LOG_SCALE):
            return coordinate
        limit = _LOG_LIMIT * math.log(jnp.finfo(coordinate.dtype).max)
        return coordinate.clip(-limit, limit)

    def center(self) -> Array:
        """Return the prior mean where there is one, and zero elsewhere."""
        try:
            mean = self.transform.inv(jnp.broadcast_to(self.site["fn"].mean, self.site_shape))
        except NotImplementedError:
            return jnp.zeros(self.shape)
        return jnp.where(jnp.isfinite(mean), mean, 0.0)


class LogitBeta(NamedTuple):
    """The logits of Beta sticks, which run along the last axis."""

    concentration1: Float[Array, "*batch sticks"]
    concentration0: Float[Array, "*batch sticks"]
    truncates: bool  # whether the weights truncate an infinite sequence

    @property
    def shape(self) -> tuple[int, ...]:
        return self.concentration1.shape

    def log_prob(self, coordinate: Array) -> Array:
        return log_kernel(coordinate, self.concentration1, self.concentration0) - log_beta(
            self.concentration1, self.concentration0
        )

    def sample(self, key: PRNGKeyArray) -> Array:
        first_shape, second_shape = log_gammas_in_any_precision(
            key, self.concentration1, self.concentration0
        )
        return first_shape - second_shape

    def center(self) -> Array:
        return build_uniform_logits(self.shape)

    def given(self, first_shape: Array, second_shape: Array) -> "LogitBeta":
        """Return the posterior, given how many rows stop at each stick and how many pass it."""
        return self._replace(
            concentration1=self.concentration1 + first_shape,
            concentration0=self.concentration0 + second_shape,
        )

    def log_evidence(self, first_shape: Array, second_shape: Array) -> Array:
        """Return the probability of such rows, with the sticks integrated out."""
        bases = jnp.stack(
            [self.concentration1, self.concentration0, self.concentration1 + self.concentration0]
        )
        first, second, both = log_rising(
            bases, jnp.stack([first_shape, second_shape, first_shape + second_shape])
        )
        return first + second - both


def log_kernel(logits: Array, first_shape: Array, second_shape: Array) -> Array:
    return first_shape * jax.nn.log_sigmoid(logits) + second_shape * jax.nn.log_sigmoid(-logits)


def build_uniform_logits(shape: tuple[int, ...]) -> Array:
    """Return the logits that give equal weights."""
    return jnp.broadcast_to(-jnp.log(jnp.arange(shape[-1], 0, -1.0)), shape)


class Label(NamedTuple):
    """Integers from 0 to `size` - 1."""

    shape: tuple[int, ...]
    size: int


type CoordinatePrior = Unconstrained | LogitBeta | Label
