"""The outputs of one step of `PartitionGibbs`, for any sampler."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array

from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.samplers.numpyro_model.nuts import Trajectory


class Report(NamedTuple):
    z: dict[str, Array]
    num_clusters: Array
    num_covariate_clusters: Array
    truncation_full: Array
    diverging: Array
    num_steps: Array
    accept_prob: Array
    checks_passed: Array
    num_jumps: Array
    moves: MoveInfos

    @classmethod
    def without_nuts(
        cls, z: dict[str, Array], clusters: Array, inner: Array, full: Array, moves: MoveInfos
    ) -> Self:
        divergences = sum(
            info.divergences for info in moves.values() if info.divergences is not None
        )
        trajectory = Trajectory.none()._replace(diverging=jnp.asarray(divergences > 0))
        return cls(
            z, clusters, inner, full, *trajectory, jnp.array(True), jnp.zeros((), int), moves
        )
