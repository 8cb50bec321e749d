"""The two ways to nest coefficients and noise variances, behind one interface for the moves.

A *block* is the number of some groups followed by the moments of their rows. Given its parent's
atom, a component is conjugate in both orders. A parent is conjugate in *statistics* that add up
over its components: with coefficients on the parents, these depend on the components' noise
precisions, which the chain keeps.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.coef_and_noise import (
    CoefficientBase,
    CoefficientPosterior,
    NoiseBase,
    Residuals,
    build_whitener,
    compute_residual_scatter,
    get_coef,
    get_precision,
)
from numpyro_bnp.utils.variates import Key

Blocks = Float[Array, "blocks count_and_packed"]


class Proposal(Protocol):
    """Blocks as components of parents not yet chosen, with the random numbers for their atoms."""

    def log_evidence(self, noise: NoiseBase, parents: Array) -> Array:
        """Return the density of the rows given the parents' atoms, which broadcast."""

    def atoms(self, noise: NoiseBase, parents: Array) -> Array:
        """Return a draw of the components' atoms given the parents'."""


class Nesting(Protocol):
    @property
    def coefficients(self) -> CoefficientBase: ...

    @property
    def noise(self) -> NoiseBase: ...

    def fit_approximately(self, blocks: Blocks) -> CoefficientPosterior:
        """Fit each block separately, as a basis for proposals."""

    def propose_precision(self, key: Key, blocks: Blocks) -> Float[Array, " blocks"]: ...

    def compute_component_statistics(self, blocks: Blocks, precision: Array) -> tuple[Array, Array]:
        """Return each block's statistics, and the log of its factor outside the parent's evidence.

        If the precision counts, the factor is divided by its density under `propose_precision`.
        """

    def draw_parents(self, key: Key, statistics: Array) -> Array:
        """Return atoms in which only the parents' half means anything."""

    def propose(self, key: Key, blocks: Blocks) -> Proposal: ...


def _log_normal_constant(size: Array, precision: Array) -> Array:
    return size / 2 * jnp.log(precision / (2 * np.pi))


class _CoefficientProposal(NamedTuple):
    size: Array
    fit: CoefficientPosterior
    error: Array

    def log_evidence(self, noise: NoiseBase, parents: Array) -> Array:
        precision = get_precision(parents)
        constant = _log_normal_constant(self.size, precision)
        return constant + self.fit.log_shrinkage - precision * self.fit.scatter / 2

    def atoms(self, noise: NoiseBase, parents: Array) -> Array:
        precision = get_precision(parents)
        return build_whitener(
            self.fit.mean + self.error / jnp.sqrt(precision)[..., None], precision
        )


class CoefficientsWithinNoise(NamedTuple):
    """Everything integrates out, so the components' precisions go unused."""

    coefficients: CoefficientBase
    noise: NoiseBase

    def fit_approximately(self, blocks: Blocks) -> CoefficientPosterior:
        return self.coefficients.fit(blocks[:, 1:])

    def propose_precision(self, key: Key, blocks: Blocks) -> Array:
        return jnp.ones(len(blocks))

    def compute_component_statistics(self, blocks: Blocks, precision: Array) -> tuple[Array, Array]:
        fit = self.coefficients.fit(blocks[:, 1:])
        scatter = jnp.where(blocks[:, 0] > 0, fit.scatter, 0.0)
        return jnp.column_stack([blocks[:, :2], scatter]), fit.log_shrinkage

    def draw_parents(self, key: Key, statistics: Array) -> Array:
        precision = self.noise.draw_precision(key, self.noise.condition(statistics))
        return build_whitener(
            jnp.zeros((len(precision), self.coefficients.joint.num_inputs)), precision
        )

    def propose(self, key: Key, blocks: Blocks) -> _CoefficientProposal:
        fit = self.coefficients.fit(blocks[:, 1:])
        return _CoefficientProposal(blocks[:, 1], fit, fit.draw_error(key))


class _NoiseProposal(NamedTuple):
    moments: Array
    gamma: Array

    def log_evidence(self, noise: NoiseBase, parents: Array) -> Array:
        scatter = compute_residual_scatter(parents, self.moments)
        return noise.log_evidence(Residuals(self.moments[..., 0], scatter))

    def atoms(self, noise: NoiseBase, parents: Array) -> Array:
        precision = noise.precision(self.gamma, compute_residual_scatter(parents, self.moments))
        return build_whitener(get_coef(parents), precision)


class NoiseWithinCoefficients(NamedTuple):
    coefficients: CoefficientBase
    noise: NoiseBase

    def fit_approximately(self, blocks: Blocks) -> CoefficientPosterior:
        weight = self.noise.shape / self.noise.rate * self.coefficients.variance
        fit = self.coefficients.fit(weight * blocks[:, 1:])
        return fit._replace(scatter=fit.scatter / weight)

    def _proposal(self, blocks: Blocks) -> Residuals:
        freedom = jnp.maximum(blocks[:, 1] - self.coefficients.joint.num_inputs, 0)
        return Residuals(freedom, self.fit_approximately(blocks).scatter)

    def propose_precision(self, key: Key, blocks: Blocks) -> Array:
        return self.noise.draw_precision(key, self._proposal(blocks))

    def compute_component_statistics(self, blocks: Blocks, precision: Array) -> tuple[Array, Array]:
        weighted = (precision * self.coefficients.variance)[:, None] * blocks[:, 1:]
        # The proposal is a posterior, so Bayes' rule gives the ratio of the prior to it.
        proposal = self._proposal(blocks)
        log_factor = self.noise.log_evidence(proposal) + precision * proposal.scatter / 2
        log_factor += _log_normal_constant(blocks[:, 1] - proposal.size, precision)
        return jnp.column_stack([blocks[:, 0], weighted]), log_factor

    def draw_parents(self, key: Key, statistics: Array) -> Array:
        return self.coefficients.draw(key, self.coefficients.condition(statistics))

    def propose(self, key: Key, blocks: Blocks) -> _NoiseProposal:
        return _NoiseProposal(blocks[:, 1:], self.noise.draw_gamma(key, blocks[:, 1]))
