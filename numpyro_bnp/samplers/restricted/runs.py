"""Runs of sorted rows: their moments, their scores, and the prior of their number.

A *unit* is what no cut may divide: a row, or all the rows with one value. A partition is a vector
of *cuts*, which rises from 0 to the number of units and then stays there.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float, Int
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp

from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.utils.variates import Key, split, uniform

MAX_SLOTS = 2048
_NUM_NODES = 2048
_TAIL = 1e-12

Score = Callable[[Array, Array], Array]


def double_capacity(size: int) -> int:
    if size >= MAX_SLOTS:
        raise RuntimeError(f"the fit needs more than the limit of {MAX_SLOTS:,} clusters")
    return 2 * size


class Totals(NamedTuple):
    """The moments of the rows before each unit. `low` holds what rounding took from `high`."""

    high: Float[Array, "packed units"]
    low: Float[Array, "packed units"]

    @classmethod
    def from_rows(cls, rows: Float[Array, "rows width"], bounds: Int[Array, " units"]) -> Self:
        terms = jnp.pad(compute_row_moments(rows.T, axis=0), ((0, 0), (1, 0)))
        high = jnp.cumsum(terms, axis=1)
        low = jnp.cumsum(terms - jnp.diff(high, prepend=0.0), axis=1)
        return cls(high[:, bounds], low[:, bounds])

    def between(self, starts: Array, stops: Array) -> Float[Array, "packed runs"]:
        high, low = (part[:, stops] - part[:, starts] for part in self)
        return high + low


def build_scorer(base: LinearGaussianBase, totals: Totals) -> Score:
    """Return the function that gives runs their log evidence, less the log of their length."""
    log_evidence = base.build_batched_evidence()

    def score(starts: Array, stops: Array) -> Array:
        lengths = jnp.maximum(stops - starts, 1).astype(float)
        return log_evidence(totals.between(starts, stops)) - jnp.log(lengths)

    return score


def draw_atoms(key: Key, base: LinearGaussianBase, totals: Totals, cuts: Array) -> Array:
    """Draw a regression for the run that starts at each cut; the last run is always empty."""
    moments = totals.between(cuts, jnp.append(cuts[1:], cuts[-1]))
    return base.draw(key, base.condition(moments.T))


class CountPrior(NamedTuple):
    """The part of (5.16) that depends on the number of runs, on a grid of concentrations."""

    log_nodes: Float[np.ndarray, " nodes"]
    log_masses: Float[np.ndarray, " nodes"]  # the prior's, times m! Gamma(alpha) / Gamma(alpha + m)

    @classmethod
    def from_concentration(cls, concentration: float | dist.Gamma, num_units: int) -> Self:
        if isinstance(concentration, dist.Gamma):
            shape, scale = float(concentration.concentration), 1 / float(concentration.rate)
            prior = stats.gamma(shape, scale=scale)
            ends = max(prior.ppf(_TAIL), _TAIL), stats.gamma.isf(_TAIL, shape + num_units, 0, scale)
            log_nodes, step = np.linspace(
                np.log(ends[0]), np.log(ends[1]), _NUM_NODES, retstep=True
            )
            log_masses = prior.logpdf(np.exp(log_nodes)) + log_nodes + np.log(step)
            log_masses[0] = np.logaddexp(log_masses[0], prior.logcdf(ends[0] * np.exp(-step / 2)))
        else:
            log_nodes, log_masses = np.log([concentration]), np.zeros(1)
        return cls(log_nodes, log_masses + np.log(num_units) + betaln(np.exp(log_nodes), num_units))

    def log_weights(self, size: int) -> Float[np.ndarray, " size"]:
        """Return the log prior of 0, 1, ... runs, given that each run also has 1 / length."""
        counts = np.arange(size)
        terms = self.log_masses + counts[:, None] * self.log_nodes
        return logsumexp(terms, axis=1) - gammaln(counts + 1)

    def draw_concentration(self, key: Key, num_runs: Array) -> Array:
        log_nodes, keys = jnp.asarray(self.log_nodes), split(key)
        if len(log_nodes) == 1:
            return jnp.exp(log_nodes[0])
        node = sample_categorical(keys[0], self.log_masses + num_runs * log_nodes)
        return jnp.exp(log_nodes[node] + (uniform(keys[1]) - 0.5) * (log_nodes[1] - log_nodes[0]))
