"""Stored draws of the conditional models, and the mixture that each gives at new rows."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int

from numpyro_bnp.families.protocols import ResponseModel
from numpyro_bnp.models.conditional_prior import ConditionalPrior
from numpyro_bnp.posterior.draws import order_occupied_first, round_up_slot_count
from numpyro_bnp.posterior.prediction.mixture import Mixture, predict_new_cluster
from numpyro_bnp.samplers.conditional.donors import DonorPredictor
from numpyro_bnp.samplers.conditional.state import ConditionalState
from numpyro_bnp.weights.process import Parameters, Rows


class ConditionalDraw(NamedTuple):
    """One draw; stored draws add leading axes to every array."""

    parameters: Parameters
    stick_indices: Int[
        Array, " components"
    ]  # of the occupied components, which come first, among all
    atoms: Float[Array, "components *atom"]
    new_atom: Float[Array, "1 *atom"]
    base_hyper: Array
    basis_hyper: Array
    num_inner: Int[Array, ""]

    @classmethod
    def from_state(cls, state: ConditionalState, rows: Rows) -> tuple[Self, Int[Array, " padded"]]:
        """Return the draw, and each row's index among the occupied components."""
        order, index, count = order_occupied_first(rows.counts(state.labels, state.capacity))
        atoms = state.atoms[order]
        draw = cls(
            state.parameters, order, atoms, atoms[-1:], state.hyper, state.basis_hyper, count
        )
        return draw, index[state.labels]

    @property
    def num_outer(self) -> Int[Array, ""]:
        return self.num_inner

    @property
    def parent_indices(self) -> None:
        return None

    @property
    def hyper(self) -> tuple:
        return self.base_hyper, self.basis_hyper, self.parameters.shared

    @property
    def concentration(self) -> Array:
        return self.parameters.shared["concentration"]

    @property
    def inner_concentration(self) -> Array:
        return self.concentration

    def trim_padding(self) -> Self:
        max_count = round_up_slot_count(self.num_inner)
        return self._replace(
            stick_indices=self.stick_indices[:, :max_count], atoms=self.atoms[:, :max_count]
        )


class ConditionalPredictor(NamedTuple):
    """The empty components' atoms are prior draws, so together they count as a new cluster."""

    target: ConditionalPrior
    response: ResponseModel

    def count_max_components(self, draws: ConditionalDraw) -> int:
        return round_up_slot_count(draws.num_inner)

    def with_fitted_rows(self, rows: np.ndarray) -> "WithDonors":
        """Return a predictor that takes the missing values of new rows from `rows`."""
        shuffled: Any = np.random.default_rng(0).permutation(rows[np.lexsort(rows.T)])
        return WithDonors(*self, shuffled[:_MAX_DONORS])

    def log_weights(self, draw: ConditionalDraw, x: Array) -> tuple[Array, Array]:
        """Return the occupied components' log-weights, and that of all the others."""
        log_weights = self.target.weight_process.log_weights(
            draw.parameters, self.target.build_weight_inputs(x)
        )
        occupied = jnp.arange(len(draw.stick_indices)) < draw.num_inner
        empty = ~jnp.any(
            occupied & (draw.stick_indices == draw.parameters.indices[:, None]), axis=1
        )
        return (
            jnp.where(occupied[:, None], log_weights[draw.stick_indices], -jnp.inf),
            logsumexp(log_weights, axis=0, where=empty[:, None]),
        )

    def compute_mixture(self, draw: ConditionalDraw, rows: Float[Array, "rows width"]) -> Mixture:
        log_weights, new_log_weight = self.log_weights(draw, self.target.weight_covariates(rows))
        rows = self.target.expand_rows(rows)
        return Mixture(
            jnp.zeros(len(rows)),
            draw.num_inner,
            log_weights,
            self.response.predict_given_atoms(draw.atoms, rows),
            new_log_weight,
            *predict_new_cluster(self.response, draw.base_hyper, draw.new_atom, rows),
        )


_MAX_DONORS = 4096


class WithDonors(NamedTuple):
    """The predictor for complete rows, with the donors that incomplete rows need."""

    target: ConditionalPrior
    response: ResponseModel
    donors: Float[Array, "donors width"]

    def count_max_components(self, draws: ConditionalDraw) -> int:
        return ConditionalPredictor(*self[:2]).count_max_components(draws)

    def compute_mixture(self, draw: ConditionalDraw, rows: Array) -> Mixture:
        return ConditionalPredictor(*self[:2]).compute_mixture(draw, rows)

    def for_incomplete_rows(self) -> "DonorPredictor":
        return DonorPredictor(ConditionalPredictor(*self[:2]), self.donors)
