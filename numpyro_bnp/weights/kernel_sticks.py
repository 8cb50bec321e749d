"""Kernel sticks, v_j(x) = v_j K(x; psi_j) with K between 0 and 1."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from numpyro_bnp.mcmc.metropolis import run_random_walk
from numpyro_bnp.utils.log_space import LOG_ZERO
from numpyro_bnp.utils.pytrees import static, tree_where
from numpyro_bnp.utils.variates import Key, split, standard_normal
from numpyro_bnp.weights.beta_sticks import BetaSticks
from numpyro_bnp.weights.breaking import Breaking
from numpyro_bnp.weights.process import Constant, Named, Parameters, Rows, find_empty_tail

KERNELS = "gaussian", "box", "ball"
CENTER_SCALE = 1.5
LOG_WIDTH_SCALE = 0.8
_STEPS = 3


def log_kernels(
    kernel: str, center: Array, width: Array, inputs: Float[Array, "covariates rows"]
) -> Float[Array, "components rows"]:
    if kernel == "box":
        size = (jnp.abs(inputs - center[..., None]) / width[..., None]).max(1, initial=0)
    else:
        precision = jnp.broadcast_to(width**-2, center.shape)
        size = jnp.hstack([precision, -2 * precision * center]) @ jnp.vstack([inputs**2, inputs])
        size = jnp.maximum(size + (precision * center**2).sum(1, keepdims=True), 0)
    return -size / 2 if kernel == "gaussian" else jnp.where(size < 1, 0.0, LOG_ZERO)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelSticks(Breaking):
    sticks: BetaSticks
    mean: Float[Constant, " covariates"]  # of the centers
    log_width: Float[
        Constant, " widths"
    ]  # the prior mean: one for each covariate, or a ball's radius
    kernel: str = static()

    def log_sticks(self, parameters: Parameters, inputs: Array) -> tuple[Array, Array]:
        params = parameters.component_params
        log_kernel = log_kernels(
            self.kernel, params["center"], jnp.exp(params["log_width"]), inputs
        )
        logit = params["logit"][:, None]
        # As 1 - v + v (1 - K), which stays exact when both are near one.
        left = jax.nn.sigmoid(-logit) + jax.nn.sigmoid(logit) * (1 - jnp.exp(log_kernel))
        return jax.nn.log_sigmoid(logit) + log_kernel, jnp.log(left + jnp.finfo(left.dtype).tiny)

    def draw_shared(self, key: Key) -> Named:
        return {"concentration": self.sticks.draw_concentration(key)}

    def draw_component_params(self, key: Key, shared: Named, size: int) -> Named:
        keys = split(key, 3)
        center = standard_normal(keys[0], (size, len(self.mean)))
        width = standard_normal(keys[1], (size, len(self.log_width)))
        return {
            "logit": self.sticks.draw(keys[2], shared["concentration"], size),
            "center": self.mean + CENTER_SCALE * center,
            "log_width": self.log_width + LOG_WIDTH_SCALE * width,
        }

    def log_prior_by_index(self, parameters: Parameters) -> Array:
        return self.sticks.log_density(
            parameters.shared["concentration"], parameters.component_params["logit"]
        )

    def _log_priors(self, parameters: Parameters) -> Float[Array, " components"]:
        params = parameters.component_params
        center = ((params["center"] - self.mean) / CENTER_SCALE) ** 2
        width = ((params["log_width"] - self.log_width) / LOG_WIDTH_SCALE) ** 2
        stick = self.sticks.log_kernel(parameters.shared["concentration"], params["logit"])
        return stick - (center.sum(1) + width.sum(1)) / 2

    def log_prior(self, parameters: Parameters) -> Array:
        return self._log_priors(parameters).sum()

    def get_gradient_masks(self, parameters: Parameters) -> tuple[Named, Named]:
        smooth = parameters.component_params if self.kernel == "gaussian" else ()
        return dict.fromkeys(smooth, jnp.array(True)), {}

    def start(self, parameters: Parameters, centers: Array, counts: Array) -> Parameters:
        params = parameters.component_params
        return parameters.with_shared(
            concentration=self.sticks.concentration.value
        ).with_component_params(
            center=tree_where(counts > 0, centers, params["center"]),
            logit=jnp.ones_like(params["logit"]),
        )

    def update_sticks(
        self, key: Key, parameters: Parameters, rows: Rows, labels: Array
    ) -> Parameters:
        keys, size = split(key, 4), len(parameters.indices)
        concentration = parameters.shared["concentration"]

        def log_density(params: Named) -> Array:
            moved = parameters._replace(component_params=params)
            return self._log_priors(moved) + self.log_likelihoods(moved, rows, labels)

        params = parameters.component_params
        if not any(self.get_gradient_masks(parameters)):
            params, _ = run_random_walk(keys[0], log_density, params, _STEPS, 0.7)
        unreached = find_empty_tail(rows.counts(labels, size)).at[-1].set(True)
        shared = {
            "concentration": self.sticks.learn(keys[2], concentration, params["logit"], ~unreached)
        }
        params = tree_where(unreached, self.draw_component_params(keys[3], shared, size), params)
        return Parameters(params, shared, parameters.size)
