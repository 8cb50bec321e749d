"""The data and the state of the conditional models, whose components keep an order."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.data.columns import INLIER_LIMIT
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.conditional_prior import ConditionalPrior
from numpyro_bnp.weights.process import Named, Parameters, Rows, WeightProcess


class Observed(NamedTuple):
    data: Data  # for the regressions
    rows: Rows  # for the weights
    inlier_mask: Bool[Array, " padded"]  # valid rows with no outlying covariate

    @classmethod
    def from_data(cls, target: ConditionalPrior, data: Data) -> Self:
        """Add the features to rows (1, x, y)."""
        valid_mask, x = (
            jnp.arange(len(data.rows)) < data.num_rows,
            target.weight_covariates(data.rows),
        )
        rows = jnp.where(valid_mask[:, None], target.expand_rows(data.rows), 0)
        inlier_mask = valid_mask & jnp.all(jnp.abs(x) <= INLIER_LIMIT, axis=1)
        return cls(
            data.with_rows(rows), Rows(target.build_weight_inputs(x), valid_mask), inlier_mask
        )

    def moments(self, membership_mask: Bool[Array, " padded"]) -> Float[Array, "1 packed"]:
        rows = self.data.rows
        return ((rows.T * membership_mask) @ rows)[np.tril_indices(rows.shape[1])][None]

    def compute_log_likelihoods(
        self, target: ConditionalPrior, atoms: Array
    ) -> Float[Array, "components padded"]:
        """Return each regression's log density of each row."""
        return target.base.log_likelihood(atoms, self.data.rows.T)


class HMCTuning(NamedTuple):
    """The HMC step size and scales, adapted during the warm-up."""

    log_step: Float[Array, ""]
    log_scales: tuple[Named, Named]  # for the per-component and the shared parameters

    @classmethod
    def initial(cls, process: WeightProcess, parameters: Parameters) -> Self:
        params, shared = process.get_gradient_masks(parameters)
        scales = (
            {name: jnp.zeros(parameters.component_params[name].shape[1:]) for name in params},
            {name: jnp.zeros(parameters.shared[name].shape) for name in shared},
        )
        return cls(jnp.array(-3.0, float), jax.tree.map(lambda a: a.astype(float), scales))


class ConditionalState(NamedTuple):
    labels: Int[Array, " padded"]
    parameters: Parameters
    atoms: Float[Array, "components *atom"]
    hyper: Float[Array, " width"]  # of the base measure
    basis_hyper: Array
    tuning: HMCTuning
    tail_weight_sum: Float[
        Array, ""
    ]  # the late components' weight at the worst row, summed over sweeps
    tail_sweep_count: Float[Array, ""]  # the number of those sweeps
    capacity_exceeded: Bool[Array, "2"]  # entry 1: the truncation must grow

    @property
    def capacity(self) -> int:
        return self.atoms.shape[self.capacity_exceeded.ndim - 1]  # after any axis of chains
