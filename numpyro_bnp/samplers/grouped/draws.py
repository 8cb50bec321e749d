"""Stored draws of the grouped model, and the mixture that each gives in a known or a new group."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate.coef_and_noise import build_whitener, get_coef, get_precision
from numpyro_bnp.conjugate.nesting import NoiseWithinCoefficients
from numpyro_bnp.families.gaussian_response import GaussianResponse
from numpyro_bnp.families.protocols import ComponentDistributions
from numpyro_bnp.posterior.draws import order_occupied_first, round_up_slot_count
from numpyro_bnp.posterior.prediction.mixture import Mixture
from numpyro_bnp.samplers.grouped.state import get_nesting
from numpyro_bnp.samplers.joint.sweep import Snapshot
from numpyro_bnp.utils.pytrees import take


class GroupedDraw(NamedTuple):
    """One draw; stored draws add leading axes to every array.

    The components are the occupied inner clusters and then, for each occupied parent, one atom from
    the prior that represents its unoccupied inner clusters.
    """

    log_weights: Float[Array, " components"]
    coef: Float[Array, "components inputs"]  # bitwise equal where clusters share them
    precision: Float[Array, " components"]
    labels: Int[Array, " padded"]  # each group's component
    parent_indices: Int[Array, " components"]
    new_log_weight: Float[Array, ""]
    new_atom: Float[Array, "1 1 width"]
    hyper: tuple[Array]
    concentration: Float[Array, ""]
    inner_concentration: Float[Array, ""]  # averaged over the groups' outer clusters
    num_inner: Int[Array, ""]
    num_outer: Int[Array, ""]

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        state, weights = snapshot.state, snapshot.weights
        (components,), (parents,) = snapshot.atoms
        prior, nesting, parent_counts = state.prior, get_nesting(state.prior), state.parent_counts
        order, index, num_components = order_occupied_first(
            jnp.append(state.component_counts, parent_counts)
        )
        parent_order, parent_index, num_outer = order_occupied_first(parent_counts)
        atoms = jnp.concatenate([components, parents])
        coef = get_coef(atoms)
        if isinstance(nesting, NoiseWithinCoefficients):
            coef = coef[state.capacity + jnp.append(state.parent, jnp.arange(state.num_parents))]
        return cls(
            jnp.append(weights.components, weights.new_components)[order],
            coef[order],
            get_precision(atoms)[order],
            index[state.labels].astype(jnp.int16 if len(order) < 2**15 else jnp.int32),
            parent_index[state.parent[order[: state.capacity]]],
            weights.new_parents,
            parents[parent_order[-1:]],  # free, unless there is no new weight
            (jnp.append(nesting.coefficients.hyper.value, nesting.noise.hyper.value),),
            prior.concentration.value,
            jnp.average(prior.inner_concentration.value, weights=parent_counts),
            num_components - num_outer,
            num_outer,
        )

    @property
    def atoms(self) -> Float[Array, "components 1 width"]:
        return build_whitener(self.coef, self.precision)

    @property
    def num_components(self) -> Int[Array, ""]:
        return self.num_inner + self.num_outer

    @property
    def used_log_weights(self) -> Float[Array, " components"]:
        used = jnp.arange(len(self.log_weights)) < self.num_components
        return jnp.where(used, self.log_weights, -jnp.inf)

    def trim_padding(self) -> Self:
        used = slice(round_up_slot_count(self.num_components))
        return self._replace(
            log_weights=self.log_weights[:, used],
            coef=self.coef[:, used],
            precision=self.precision[:, used],
            parent_indices=self.parent_indices[:, : round_up_slot_count(self.num_inner)],
        )


class KnownGroups(NamedTuple):
    """Predicts at rows that start with the code of their group."""

    response: GaussianResponse

    def count_max_components(self, draws: GroupedDraw) -> int:
        return 1

    def compute_mixture(
        self, draw: GroupedDraw, rows: Float[Array, "rows group_and_width"]
    ) -> Mixture:
        def distribution(atom: Array, row: Array) -> ComponentDistributions:
            return jax.tree.map(
                jnp.squeeze, self.response.predict_given_atoms(atom[None], row[None])
            )

        distributions = jax.vmap(distribution)(
            draw.atoms[draw.labels[rows[:, 0].astype(jnp.int32)]], rows[:, 1:]
        )
        zeros, components = (
            jnp.zeros(len(rows)),
            jax.tree.map(lambda array: array[None], distributions),
        )
        return Mixture(
            zeros,
            jnp.int32(1),
            zeros[None],
            components,
            zeros - jnp.inf,
            distributions,
            distributions,
        )


class NewGroup(NamedTuple):
    """Predicts for a group that has no rows in the data."""

    response: GaussianResponse
    noise_is_outer: Bool[np.ndarray | np.bool_, ""]

    def count_max_components(self, draws: GroupedDraw) -> int:
        return round_up_slot_count(draws.num_components)

    def compute_mixture(self, draw: GroupedDraw, rows: Float[Array, "rows width"]) -> Mixture:
        zeros, (hyper,) = jnp.zeros(len(rows)), draw.hyper
        drawn = take(self.response.predict_given_atoms(draw.new_atom, rows), jnp.array(0))
        # With outer="line", only the noise of a new cluster integrates out.
        whole = self.response.predict_given_prior(hyper, rows)
        noise_only = self.response.predict_given_prior(hyper, 0 * rows)._replace(loc=drawn.loc)
        return Mixture(
            zeros,
            draw.num_components,
            draw.used_log_weights[:, None] + zeros,
            self.response.predict_given_atoms(draw.atoms, rows),
            draw.new_log_weight + zeros,
            jax.tree.map(lambda *both: jnp.where(self.noise_is_outer, *both), whole, noise_only),
            drawn,
        )
