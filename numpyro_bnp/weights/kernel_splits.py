"""The split of one normalized kernel into two, and the reverse merge.

The halves lie on either side of the parent, which is their weighted mean. Their weights divide the
parent's mean score over its rows, so that the other components' weights change little.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from numpyro_bnp.utils.variates import Key, split, standard_normal, uniform
from numpyro_bnp.weights.normalized import Normalized
from numpyro_bnp.weights.process import Named, Parameters

_LEVEL_SMOOTHING = 0.1


class SplitProposal(NamedTuple):
    """A guess at the halves' rows, which the split and the merge make alike."""

    counts: Float[Array, "2"]
    means: Float[Array, "2 inputs"]
    separation: Float[Array, ""]  # from 0 to 1: how far the kernels are asked to part

    @classmethod
    def from_sides(cls, key: Key, sides: Float[Array, "2 padded"], inputs: Array) -> Self:
        counts = sides.sum(1)
        return cls(counts, sides @ inputs.T / counts[:, None], uniform(key))

    @property
    def mean(self) -> Float[Array, "inputs 1"]:
        return (self.counts @ self.means / self.counts.sum())[:, None]


def _compute_difference_proposal(
    process: Normalized, parent: Parameters, split_proposal: SplitProposal
) -> tuple[Named, Named]:
    """Return the mean and scale of the second half less the first; the weight's is a logit."""
    x, width = process.continuous(split_proposal.means.T).T, len(process.mean)
    within = (
        split_proposal.mean[1 + width : 1 + 2 * width, 0]
        - split_proposal.counts @ x**2 / split_proposal.counts.sum()
    )
    slope = split_proposal.separation * (x[1] - x[0]) / (within + 1 / split_proposal.counts.sum())
    variance = jnp.exp(-process.log_precision(parent)[0])
    levels = jnp.log(process.levels(split_proposal.means.T).T + _LEVEL_SMOOTHING)
    proposal_scale = 0.3 + split_proposal.separation
    proposals = {
        "log_weight": (
            logit(split_proposal.counts[1] / split_proposal.counts.sum()),
            jnp.sqrt(3 / split_proposal.counts.min()),
        ),
        "center": (slope * variance, 0.3 * 30**split_proposal.separation * jnp.sqrt(variance)),
        "sharpness": (jnp.zeros(width), proposal_scale),
        "levels": (split_proposal.separation * (levels[1] - levels[0]), 2 * proposal_scale),
    }
    return tuple(
        {name: proposals[name][part] for name in parent.component_params} for part in (0, 1)
    )  # type: ignore[return-value]


def _match_scores(
    process: Normalized, parameters: Parameters, split_proposal: SplitProposal, scores: Array
) -> Parameters:
    """Set the weights so that the kernels have these mean scores."""
    lacking = scores - process.scores(parameters, split_proposal.mean)[:, 0]
    return parameters.with_component_params(
        log_weight=parameters.component_params["log_weight"] + lacking
    )


def _compute_fractions(difference: Named) -> Float[Array, "2"]:
    return jax.nn.sigmoid(jnp.array([-1, 1]) * difference["log_weight"])


def split_kernel(
    key: Key, process: Normalized, parent: Parameters, split_proposal: SplitProposal
) -> Parameters:
    mean, scale = _compute_difference_proposal(process, parent, split_proposal)
    keys = dict(zip(sorted(mean), split(key, len(mean)), strict=True))
    difference = jax.tree.map(
        lambda k, m, s: m + s * standard_normal(k, m.shape), keys, mean, scale
    )
    fractions = _compute_fractions(difference)
    params = jax.tree.map(
        lambda value, difference: jnp.concatenate(
            [value - fractions[1] * difference, value + fractions[0] * difference]
        ),
        parent.component_params,
        difference,
    )
    scores = process.scores(parent, split_proposal.mean)[0, 0] + jnp.log(fractions)
    return _match_scores(process, parent._replace(component_params=params), split_proposal, scores)


def _compute_difference(
    process: Normalized, halves: Parameters, split_proposal: SplitProposal
) -> Named:
    params = halves.component_params | {
        "log_weight": process.scores(halves, split_proposal.mean)[:, 0]
    }
    return jax.tree.map(lambda pair: pair[1] - pair[0], params)


def merge_kernels(
    process: Normalized, halves: Parameters, split_proposal: SplitProposal
) -> Parameters:
    fractions = _compute_fractions(_compute_difference(process, halves, split_proposal))
    params = jax.tree.map(lambda pair: (fractions @ pair)[None], halves.component_params)
    score = jnp.logaddexp(*process.scores(halves, split_proposal.mean)[:, 0])
    return _match_scores(process, halves._replace(component_params=params), split_proposal, score)


def log_split_ratio(
    process: Normalized, parent: Parameters, halves: Parameters, split_proposal: SplitProposal
) -> Array:
    """Return the kernels' prior ratio over the proposal's density. The Jacobian is one."""
    terms = jax.tree.map(
        norm.logpdf,
        _compute_difference(process, halves, split_proposal),
        *_compute_difference_proposal(process, parent, split_proposal),
    )
    priors = process.log_kernel_prior(halves).sum() - process.log_kernel_prior(parent)[0]
    return priors - sum(term.sum() for term in terms.values())
