"""Stored draws of the joint models, and the mixture that each gives at new rows (thesis 4.18)."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from numpyro_bnp.conjugate.base import Atoms, ConjugateBase, compute_row_moments
from numpyro_bnp.data.layout import Layout
from numpyro_bnp.families.protocols import ResponseModel
from numpyro_bnp.posterior.draws import order_occupied_first, round_up_slot_count
from numpyro_bnp.posterior.prediction.mixture import Mixture, log_sum, predict_new_cluster
from numpyro_bnp.samplers.joint.incomplete import IncompletePredictor
from numpyro_bnp.samplers.joint.sweep import Snapshot
from numpyro_bnp.utils.pytrees import take


class CovariateComponents(NamedTuple):
    """The clusters that have a covariate kernel, with the occupied ones first."""

    log_weight: Float[Array, " components"]
    atoms: Atoms  # None if there are no covariates
    regression: Int[Array, " components"] | None  # None if each has its own
    # If regressions nest in covariate clusters: that cluster, and an equal part of its unused
    # weight.
    parent_index: Int[Array, " components"] | None = None
    spare_log_weight: Float[Array, " components"] | None = None


class Regressions(NamedTuple):
    """The response clusters, with the occupied ones first."""

    atoms: Atoms
    new_component_log_weight: Float[Array, " regressions"] | None


class JointDraw(NamedTuple):
    """One draw; stored draws add leading axes to every array."""

    components: CovariateComponents
    regressions: Regressions
    new_log_weight: Float[Array, ""]
    new_atom: Atoms
    hyper: tuple[Array, ...]
    concentration: Float[Array, ""]
    inner_concentration: Float[Array, ""]  # averaged over the rows' outer clusters
    num_inner: Int[Array, ""]
    num_regressions: Int[Array, ""]
    num_outer: Int[Array, ""]

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> tuple[Self, Int[Array, " padded"]]:
        """Return the draw, and each row's index among its components."""
        state, weights, atoms = snapshot.state, snapshot.weights, snapshot.atoms
        prior, inner = state.prior, state.prior.inner_concentration.value
        component_order, component_index, num_inner = order_occupied_first(state.component_counts)
        if prior.nested:
            # A fixed grid can have far more components than the data have rows.
            component_order = component_order[: len(state.labels)]
        *kernels, lines = take(atoms.by_component(state), component_order)
        components = CovariateComponents(
            weights.components[component_order], kernels[0] if kernels else None, None
        )
        regressions, num_regressions, num_outer = Regressions(lines, None), num_inner, num_inner
        new_log_weight, concentration = weights.new_components[0], inner[0]
        if prior.nested:
            order, index, num_outer = order_occupied_first(state.parent_counts)
            parent = state.parent[component_order]
            new_log_weight, concentration = weights.new_parents, prior.concentration.value
        if prior.response_on_parents:
            components, num_regressions = components._replace(regression=index[parent]), num_outer
            regressions = Regressions(take(atoms.parents[0], order), weights.new_components[order])
            lines = regressions.atoms
        elif prior.nested:
            siblings = state.sum_by_parent(1.0 * (state.component_counts > 0))
            spare = (weights.new_components - jnp.log(jnp.maximum(siblings, 1)))[parent]
            components = components._replace(parent_index=index[parent], spare_log_weight=spare)
            lines = atoms.components[0][order_occupied_first(state.component_counts)[0][-1:]]
        draw = cls(
            components,
            regressions,
            new_log_weight,
            lines[-1:],  # free, unless there is no new weight
            prior.hyper_values,
            concentration,
            jnp.average(inner, weights=state.parent_counts),
            num_inner,
            num_regressions,
            num_outer,
        )
        return draw, component_index[state.labels]

    @property
    def parent_indices(self) -> Int[Array, " components"] | None:
        return (
            self.components.parent_index
            if self.components.regression is None
            else self.components.regression
        )

    def log_weights(self) -> tuple[Array, Array, Array]:
        """Return the log-weights of the components, of new components, and the spare ones."""

        def first(count: Array, values: Array | None, size: int) -> Array:
            return jnp.where(
                jnp.arange(size) < count, -jnp.inf if values is None else values, -jnp.inf
            )

        components, size = self.components, len(self.components.log_weight)
        return (
            first(self.num_inner, components.log_weight, size),
            first(
                self.num_regressions,
                self.regressions.new_component_log_weight,
                len(self.regressions.atoms),
            ),
            first(self.num_inner, components.spare_log_weight, size),
        )

    def within(self, size: int) -> Self:
        """Keep the first slots of a draw that has no more components than that."""
        components, regressions = take((self.components, self.regressions), slice(size))
        return self._replace(components=components, regressions=regressions)

    def trim_padding(self) -> Self:
        components, regressions = (
            round_up_slot_count(self.num_inner),
            round_up_slot_count(self.num_regressions),
        )
        return self._replace(
            components=jax.tree.map(lambda array: array[:, :components], self.components),
            regressions=jax.tree.map(lambda array: array[:, :regressions], self.regressions),
        )


class JointPredictor(NamedTuple):
    """The parts of a joint model that turn a draw into a mixture."""

    covariates: ConjugateBase | None
    response: ResponseModel
    layout: Layout

    def count_max_components(self, draws: JointDraw) -> int:
        return round_up_slot_count(draws.num_regressions)

    def for_incomplete_rows(self) -> IncompletePredictor:
        return IncompletePredictor(self)

    def build_kernel(self, draw: JointDraw) -> Any:
        assert self.covariates is not None
        return self.covariates.with_hyper(self.covariates.hyper._replace(value=draw.hyper[0]))

    def compute_mixture(self, draw: JointDraw, rows: Float[Array, "rows width"]) -> Mixture:
        components, regressions = draw.components, draw.regressions
        of_components, new_components, spare = (values[:, None] for values in draw.log_weights())
        log_likelihoods, log_new_x = (
            jnp.zeros((len(of_components), len(rows))),
            jnp.zeros(len(rows)),
        )
        if self.covariates is not None:
            base, no_rows = self.build_kernel(draw), compute_row_moments(jnp.zeros_like(rows[:1]))
            log_new_x = base.log_predictive(base.condition(no_rows), rows, 1)
            log_likelihoods = base.log_likelihood(components.atoms, rows.T)
        log_weights, new_log_weight = (
            of_components + log_likelihoods,
            draw.new_log_weight + log_new_x,
        )
        if components.regression is not None:
            slots = jnp.arange(len(new_components))
            max_log_weight = jnp.maximum(log_weights.max(0), new_components.max() + log_new_x)
            owned = (slots[:, None] == components.regression) @ jnp.exp(
                log_weights - max_log_weight
            )
            log_weights = max_log_weight + jnp.log(
                owned + jnp.exp(new_components + log_new_x - max_log_weight)
            )
        if components.spare_log_weight is not None:
            new_log_weight = log_sum(spare + log_likelihoods, new_log_weight)
        log_total, rows = log_sum(log_weights, new_log_weight), self.layout.for_regression(rows)
        return Mixture(
            log_total,
            draw.num_regressions,
            log_weights - log_total,
            self.response.predict_given_atoms(regressions.atoms, rows),
            new_log_weight - log_total,
            *predict_new_cluster(self.response, draw.hyper[-1], draw.new_atom, rows),
        )
