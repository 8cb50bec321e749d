"""Normalized weights, w_j(x) proportional to w_j K(x; psi_j) (thesis 6.2)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float

from numpyro_bnp.data.columns import Columns
from numpyro_bnp.distributions.sticks import LogStickBreakingTransform
from numpyro_bnp.utils.log_space import LOG_ZERO
from numpyro_bnp.utils.pytrees import static
from numpyro_bnp.utils.variates import Key, log_gammas, split, standard_normal
from numpyro_bnp.weights.beta_sticks import BetaSticks
from numpyro_bnp.weights.process import Constant, Named, Parameters, WeightProcess, log_total

LOG_RATE_SCALE = 1.0
BREAK = LogStickBreakingTransform()


@dataclass(frozen=True)
class NormalizedPrior(WeightProcess):
    """A kernel's precision is exp(sharpness - log_rate), and exp(sharpness) is Gamma(shape, 1).

    A category's probabilities are the softmax of its `levels`, which are logs of Gamma variates.
    With no columns the weights are constant.
    """

    sticks: BetaSticks
    columns: Columns
    mean: Float[Constant, " continuous"]
    shape: Float[Constant, " continuous"]
    log_rate: Float[Constant, " continuous"]  # its value, or its prior mean
    learns_rate: Bool[Constant, ""]
    # A center's variance is exp(log_variance_factor - sharpness), optionally times the rate.
    log_variance_factor: Float[Constant, " continuous"]
    variance_follows_rate: Bool[Constant, ""]
    level_shape: Float[Constant, ""]
    shares_bandwidths: bool = static()

    @property
    def level_ends(self) -> np.ndarray:
        return np.cumsum([0, *(len(category) + 1 for category in self.columns.categories)])

    def inputs(self, x: Array) -> Array:
        continuous = x[:, np.array(self.columns.continuous, int)]
        parts = jnp.ones(len(x)), continuous, continuous**2, *self.columns.levels(x)
        return jnp.column_stack(parts).T

    def continuous(self, inputs: Array) -> Array:
        return inputs[1 : 1 + len(self.mean)]

    def levels(self, inputs: Array) -> Array:
        return inputs[1 + 2 * len(self.mean) :]

    def sharpness(self, parameters: Parameters) -> Array:
        return (parameters.shared if self.shares_bandwidths else parameters.component_params)[
            "sharpness"
        ]

    def log_precision(self, parameters: Parameters) -> Float[Array, "components continuous"]:
        log_precision = self.sharpness(parameters) - parameters.shared["log_rate"]
        return jnp.broadcast_to(log_precision, parameters.component_params["center"].shape)

    def log_levels(self, parameters: Parameters) -> list[Array]:
        by_category = jnp.split(parameters.component_params["levels"], self.level_ends[1:], axis=1)[
            :-1
        ]
        return [jax.nn.log_softmax(levels) for levels in by_category]

    def scores(self, parameters: Parameters, inputs: Array) -> Array:
        center, log_precision = (
            parameters.component_params["center"],
            self.log_precision(parameters),
        )
        precision = jnp.exp(log_precision)
        intercept = (
            parameters.component_params["log_weight"]
            + (log_precision - precision * center**2).sum(1) / 2
        )
        intercept = jnp.where(parameters.indices < parameters.size, intercept, LOG_ZERO)
        parts = intercept, precision * center, -precision / 2, *self.log_levels(parameters)
        return jnp.column_stack(parts) @ inputs

    def log_weights(self, parameters: Parameters, inputs: Array) -> Array:
        scores = self.scores(parameters, inputs)
        return scores - log_total(scores)

    def _center_scale(self, shared: Named, sharpness: Array) -> Array:
        rate = jnp.where(self.variance_follows_rate, shared["log_rate"], 0)
        return jnp.exp((self.log_variance_factor + rate - sharpness) / 2)

    def draw_shared(self, key: Key) -> Named:
        keys = split(key, 3)
        noise = self.learns_rate * LOG_RATE_SCALE * standard_normal(keys[0], self.mean.shape)
        shared = {
            "concentration": self.sticks.draw_concentration(keys[1]),
            "log_rate": self.log_rate + noise,
        }
        if self.shares_bandwidths:
            shared["sharpness"] = log_gammas(keys[2], jnp.asarray(self.shape))[0]
        return shared

    def draw_component_params(self, key: Key, shared: Named, size: int) -> Named:
        gamma_key, normal_key = split(key)
        log_first, log_second, sharpness, levels = log_gammas(
            gamma_key,
            *self.sticks.shapes(shared["concentration"], size - 1),
            jnp.broadcast_to(self.shape, (size, len(self.mean))),
            jnp.full((size, self.level_ends[-1]), self.level_shape),
        )
        scale = self._center_scale(shared, shared.get("sharpness", sharpness))
        params = {
            "log_weight": BREAK(log_first - log_second),
            "center": self.mean + scale * standard_normal(normal_key, sharpness.shape),
            "levels": levels,
        }
        return params if self.shares_bandwidths else params | {"sharpness": sharpness}

    def log_prior_by_index(self, parameters: Parameters) -> Array:
        logits = to_stick_logits(parameters.component_params["log_weight"])
        return jnp.append(self.sticks.log_kernel(parameters.shared["concentration"], logits), 0)

    def log_center_prior(self, parameters: Parameters) -> Array:
        scale = self._center_scale(parameters.shared, self.sharpness(parameters))
        return norm.logpdf(parameters.component_params["center"], self.mean, scale).sum(1)

    def _log_sharpness_prior(self, sharpness: Array) -> Array:
        return (self.shape * sharpness - jnp.exp(sharpness) - gammaln(self.shape)).sum(-1)

    def log_kernel_prior(self, parameters: Parameters) -> Float[Array, " components"]:
        """Return the prior density of each component's parameters other than its weight."""
        levels, shape = parameters.component_params["levels"], self.level_shape
        of_levels = (shape * levels - jnp.exp(levels) - gammaln(shape)).sum(1)
        total = self.log_center_prior(parameters) + of_levels
        if self.shares_bandwidths:
            return total
        return total + self._log_sharpness_prior(parameters.component_params["sharpness"])

    def log_prior(self, parameters: Parameters) -> Array:
        total = (self.log_prior_by_index(parameters) + self.log_kernel_prior(parameters)).sum()
        if self.shares_bandwidths:
            total += self._log_sharpness_prior(parameters.shared["sharpness"])
        rate = parameters.shared["log_rate"]
        return total + norm.logpdf(rate, self.log_rate, LOG_RATE_SCALE).sum()

    def get_gradient_masks(self, parameters: Parameters) -> tuple[Named, Named]:
        shared = {"log_rate": self.learns_rate}
        if self.shares_bandwidths:
            shared["sharpness"] = jnp.array(True)
        return dict.fromkeys(parameters.component_params, jnp.array(True)), shared

    def recenter_parameters(self, parameters: Parameters) -> Parameters:
        return parameters.with_component_params(
            log_weight=jax.nn.log_softmax(parameters.component_params["log_weight"])
        )

    def start(self, parameters: Parameters, centers: Array, counts: Array) -> Parameters:
        log_weight = jnp.where(counts > 0, jnp.log(counts), -1.0 - parameters.indices / 2)
        center = jnp.where(counts[:, None] > 0, self.continuous(centers.T).T, self.mean)
        params = {
            "log_weight": jax.nn.log_softmax(log_weight),
            "center": center,
            "levels": jnp.log(self.levels(centers.T).T + 0.1),
        }
        shared = {
            "concentration": self.sticks.concentration.value,
            "log_rate": self.log_rate,
        }
        default = jnp.broadcast_to(jnp.log(self.shape), self.sharpness(parameters).shape)
        (shared if self.shares_bandwidths else params)["sharpness"] = default
        return Parameters(params, shared, parameters.size)

    def extend_components(self, key: Key, parameters: Parameters, size: int) -> Parameters:
        fresh = self.draw_component_params(key, parameters.shared, size)["log_weight"]
        retained = to_stick_logits(parameters.component_params["log_weight"])
        log_weight = BREAK(to_stick_logits(fresh).at[: len(retained)].set(retained))
        return WeightProcess.extend_components(self, key, parameters, size).with_component_params(
            log_weight=log_weight
        )


def log_later(log_weights: Array) -> Array:
    """Return the total weight after each component but the last."""
    indices = np.arange(len(log_weights))
    return logsumexp(jnp.where(indices[1:, None] <= indices, log_weights, LOG_ZERO), axis=1)


def to_stick_logits(log_weights: Array) -> Array:
    """Return the sticks' logits; the log-weights need not be normalized."""
    return log_weights[:-1] - log_later(log_weights)
