"""Order-based weights: at each x, the sticks are broken from the nearest component outwards."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from numpyro_bnp.mcmc.metropolis import run_random_walk
from numpyro_bnp.utils.log_space import LOG_ZERO
from numpyro_bnp.utils.pytrees import tree_where
from numpyro_bnp.utils.variates import Key, fold_in, split, standard_normal
from numpyro_bnp.weights.beta_sticks import BetaSticks
from numpyro_bnp.weights.kernel_sticks import CENTER_SCALE
from numpyro_bnp.weights.process import (
    Constant,
    Named,
    Parameters,
    Rows,
    WeightProcess,
    gather_by_label,
)

_STEPS = 2


def compute_distances(
    center: Array, depth: Array, inputs: Float[Array, "covariates rows"]
) -> Float[Array, "components rows"]:
    """Return squared distances, up to a constant for each row."""
    return ((center**2).sum(1) + depth)[:, None] - 2 * center @ inputs


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ordered(WeightProcess):
    """Component j's squared distance from x is |x - center_j|^2 + j `spacing`.

    The last component comes last at every x.
    """

    sticks: BetaSticks
    mean: Float[Constant, " covariates"]
    spacing: Float[Constant, ""]

    def _distances(self, parameters: Parameters, inputs: Array) -> Array:
        indices = parameters.indices
        depth = jnp.where(indices < parameters.size - 1, indices * self.spacing, -LOG_ZERO)
        return compute_distances(parameters.component_params["center"], depth, inputs)

    def log_weights(self, parameters: Parameters, inputs: Array) -> Array:
        distance, logit = self._distances(parameters, inputs), parameters.component_params["logit"]
        indices, last, log_left = (
            parameters.indices,
            parameters.size - 1,
            jax.nn.log_sigmoid(-logit),
        )
        log_left = jnp.where(indices < last, log_left, 0)
        log_taken = jnp.where(indices == last, 0, LOG_ZERO)
        log_taken = jnp.where(indices < last, jax.nn.log_sigmoid(logit), log_taken)
        return lax.fori_loop(
            0,
            len(indices),
            lambda j, total: total + jnp.where(distance[j] < distance, log_left[j], 0),
            jnp.broadcast_to(log_taken[:, None], distance.shape),
        )

    def draw_shared(self, key: Key) -> Named:
        return {"concentration": self.sticks.draw_concentration(key)}

    def draw_component_params(self, key: Key, shared: Named, size: int) -> Named:
        stick_key, key = split(key)
        return {
            "logit": self.sticks.draw(stick_key, shared["concentration"], size),
            "center": self.mean + CENTER_SCALE * standard_normal(key, (size, len(self.mean))),
        }

    def log_prior_by_index(self, parameters: Parameters) -> Array:
        return self.sticks.log_density(
            parameters.shared["concentration"], parameters.component_params["logit"]
        )

    def log_prior(self, parameters: Parameters) -> Array:
        centers = ((parameters.component_params["center"] - self.mean) / CENTER_SCALE) ** 2
        return self.log_prior_by_index(parameters).sum() - centers.sum() / 2

    def start(self, parameters: Parameters, centers: Array, counts: Array) -> Parameters:
        center = tree_where(counts > 0, centers, parameters.component_params["center"])
        concentration = self.sticks.concentration.value
        return parameters.with_component_params(center=center).with_shared(
            concentration=concentration
        )

    def _passes(self, distance: Array, labels: Array) -> Bool[Array, "components rows"]:
        return distance < gather_by_label(distance, labels)

    def update_given_labels(
        self, key: Key, parameters: Parameters, rows: Rows, labels: Array
    ) -> tuple[Parameters, Array]:
        keys, indices = split(key, 4), parameters.indices
        size, concentration = len(indices), parameters.shared["concentration"]
        log_left = jax.nn.log_sigmoid(-parameters.component_params["logit"])

        def move(index: Array, parameters: Parameters) -> Parameters:
            centers, is_assigned = parameters.component_params["center"], labels == index
            others = self._distances(parameters, rows.inputs).at[index].set(jnp.inf)
            assigned_distance = gather_by_label(others, labels)

            def log_density(center: Array) -> Array:
                distance = compute_distances(center[None], index * self.spacing, rows.inputs)[0]
                ahead = lax.cond(
                    is_assigned.any(),
                    lambda: log_left @ (others < distance).astype(float),
                    lambda: jnp.zeros_like(distance),
                )
                terms = jnp.where(
                    is_assigned, ahead, log_left[index] * (distance < assigned_distance)
                )
                return rows.total(terms) - (((center - self.mean) / CENTER_SCALE) ** 2).sum() / 2

            center, _ = run_random_walk(
                fold_in(keys[0], index), log_density, centers[index], _STEPS, 2.0
            )
            return parameters.with_component_params(center=centers.at[index].set(center))

        parameters = lax.fori_loop(0, size - 1, move, parameters)
        num_stopped = rows.counts(labels, size).at[-1].set(0)
        passed = rows.total(self._passes(self._distances(parameters, rows.inputs), labels))
        reached = num_stopped + passed > 0
        concentration = self.sticks.learn(
            keys[1], concentration, parameters.component_params["logit"], reached
        )
        last = self.mean + CENTER_SCALE * standard_normal(keys[3], self.mean.shape)
        params = {
            "logit": self.sticks.draw(keys[2], concentration, size, num_stopped, passed),
            "center": parameters.component_params["center"].at[-1].set(last),
        }
        return Parameters(params, {"concentration": concentration}, parameters.size), indices
