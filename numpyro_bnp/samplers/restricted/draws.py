"""Stored draws of the restricted model, and the mixture that each gives at new rows."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from numpyro_bnp.families.protocols import ComponentDistributions, ResponseModel
from numpyro_bnp.posterior.draws import round_up_slot_count
from numpyro_bnp.posterior.prediction.mixture import Mixture, predict_new_cluster
from numpyro_bnp.samplers.restricted.sweep import RestrictedState
from numpyro_bnp.utils.pytrees import Static


class RestrictedDraw(NamedTuple):
    """One draw; stored draws add leading axes to every array."""

    cuts: Int[Array, " slots"]
    atoms: Float[Array, "slots *atom"]  # the last is a prior draw
    concentration: Float[Array, ""]
    num_inner: Int[Array, ""]

    @classmethod
    def from_state(cls, state: RestrictedState) -> Self:
        count = jnp.sum(state.cuts < state.cuts[-1], dtype=jnp.int32)
        return cls(state.cuts, state.atoms, state.concentration, count)

    @property
    def num_outer(self) -> Int[Array, ""]:
        return self.num_inner

    @property
    def parent_indices(self) -> None:
        return None

    @property
    def hyper(self) -> tuple:
        return ()

    @property
    def inner_concentration(self) -> Array:
        return self.concentration

    def trim_padding(self) -> Self:
        size = round_up_slot_count(self.num_inner + 1)
        return self._replace(cuts=self.cuts[:, :size], atoms=self.atoms[:, :size])


class RestrictedPredictor(NamedTuple):
    """Proposition 5.3.2: a new row may join a run that it touches, or start one at a cut."""

    values: Float[np.ndarray, " units"]  # of the ordering covariate, padded with infinity
    column: Int[np.ndarray, ""]
    hyper: Array
    response: ResponseModel
    ties: Static  # whether they may be divided

    @property
    def divides_ties(self) -> bool:
        return bool(self.ties.value)

    def count_max_components(self, draws: RestrictedDraw) -> int:
        return draws.cuts.shape[-1] - 1 if self.divides_ties else 2

    def compute_mixture(self, draw: RestrictedDraw, rows: Float[Array, "rows width"]) -> Mixture:
        cuts, alpha, count = draw.cuts, draw.concentration, draw.num_inner
        # The new row is equally likely to come after any number of units from `low` to `high`.
        low, high = (
            jnp.searchsorted(self.values, rows[:, self.column], s) for s in ("left", "right")
        )
        runs = jnp.arange(self.count_max_components(draw))[:, None]
        runs = runs + (0 * low if self.divides_ties else jnp.sum(cuts[1:, None] < low, axis=0))
        start, stop, is_occupied = cuts[runs], cuts[runs + 1], runs < count
        touches = jnp.maximum(jnp.minimum(stop, high) - jnp.maximum(start, low) + 1, 0)
        weights = is_occupied * touches * (stop - start) / (stop - start + 1.0)
        num_cuts = jnp.sum(is_occupied & (low <= stop) & (stop <= high), axis=0) + (low == 0)
        new_weight = num_cuts * alpha / (count + 1)
        factor = (cuts[-1] + 1) / (alpha + cuts[-1]) / (high - low + 1)
        if not self.divides_ties:
            # A value that is already a unit changes nothing in the partition's prior.
            weights = jnp.where(high > low, is_occupied & (start <= low) & (low < stop), weights)
            new_weight, factor = (
                jnp.where(high > low, 0, new_weight),
                jnp.where(high > low, 1, factor),
            )
        total = weights.sum(0) + new_weight

        def at_row(runs: Array, row: Array) -> ComponentDistributions:
            distributions = self.response.predict_given_atoms(draw.atoms[runs], row[None])
            return jax.tree.map(lambda array: array[:, 0], distributions)

        return Mixture(
            jnp.log(total * factor),
            count if self.divides_ties else jnp.int32(2),
            jnp.log(weights / total),
            jax.vmap(at_row, (1, 0), 1)(runs, rows),
            jnp.log(new_weight / total),
            *predict_new_cluster(self.response, self.hyper, draw.atoms[-1:], rows),
            regressions=runs,
        )
