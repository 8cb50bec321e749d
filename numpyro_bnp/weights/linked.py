"""Logit and probit sticks: each is a binary regression on the rows that reach it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import erfc
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from numpyro_bnp.families.bases import Basis
from numpyro_bnp.mcmc.metropolis import run_random_walk
from numpyro_bnp.utils.latent_scores import sample_polya_gamma, sample_truncated_normal
from numpyro_bnp.utils.pytrees import static
from numpyro_bnp.utils.variates import Key, fold_in, split, standard_normal
from numpyro_bnp.weights.breaking import Breaking
from numpyro_bnp.weights.process import Constant, Named, Parameters, Rows

INTERCEPT_SCALE = 1.5
LOG_SLOPE_SCALE = 0.7  # the deviation of the log of the slopes' common scale
_TILE = 128
_FAR_SCORES = {8: 30.0, 4: 8.0}  # by bytes in a number: beyond them the normal tail underflows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Linked(Breaking):
    """Stick j is the link of `coef`[j] @ (1, x, features), with independent normal priors.

    `hyper` holds the log of the slopes' scale, and then the basis's hyperparameters.
    """

    basis: Basis
    intercept: Float[Constant, ""]
    log_slope_scale: Float[Constant, ""]
    link: str = static()

    def inputs(self, x: Array) -> Array:
        return jnp.column_stack([jnp.ones(len(x)), x, self.basis.features(x)]).T

    def prior(self, hyper: Array) -> tuple[Array, Array]:
        """Return the mean and the scale of a stick's coefficients."""
        slopes = jnp.full(len(self.basis.columns.low), jnp.exp(hyper[0]))
        curve = jnp.sqrt(self.basis.variances(hyper[1:]))
        # With steep slopes, a narrower intercept would put every edge at the center of the data.
        intercept = jnp.sqrt(INTERCEPT_SCALE**2 + slopes @ slopes)
        scale = jnp.concatenate([intercept[None], slopes, curve])
        return jnp.zeros_like(scale).at[0].set(self.intercept), scale

    def _get_hyper_prior(self) -> tuple[Array, Array]:
        loc, scale = self.basis.get_hyper_prior()
        return jnp.append(self.log_slope_scale, loc), jnp.append(LOG_SLOPE_SCALE, scale)

    def log_sticks(self, parameters: Parameters, inputs: Array) -> tuple[Array, Array]:
        scores = parameters.component_params["coef"] @ inputs
        size = jnp.abs(scores)
        if self.link == "logit":
            log_larger = -jnp.log(1 + jnp.exp(-size))
            log_smaller = log_larger - size
        else:
            far = _FAR_SCORES[size.dtype.itemsize]
            near = jnp.minimum(size, far)
            smaller = erfc(near * 0.5**0.5) / 2
            # Further out, the tail falls as its density over the score does.
            fall = (size**2 - near**2) / 2
            log_larger = jnp.log(1 - smaller)
            log_smaller = jnp.log(smaller * far / jnp.maximum(size, far)) - fall
        positive = scores > 0
        return (
            jnp.where(positive, log_larger, log_smaller),
            jnp.where(positive, log_smaller, log_larger),
        )

    def draw_shared(self, key: Key) -> Named:
        loc, scale = self._get_hyper_prior()
        return {"hyper": loc + scale * standard_normal(key, loc.shape)}

    def draw_component_params(self, key: Key, shared: Named, size: int) -> Named:
        mean, scale = self.prior(shared["hyper"])
        return {"coef": mean + scale * standard_normal(key, (size, len(mean)))}

    def log_prior_by_index(self, parameters: Parameters) -> Array:
        return jnp.zeros(len(parameters.indices))

    def log_prior(self, parameters: Parameters) -> Array:
        return norm.logpdf(
            parameters.component_params["coef"], *self.prior(parameters.shared["hyper"])
        ).sum()

    def get_gradient_masks(self, parameters: Parameters) -> tuple[Named, Named]:
        return {"coef": jnp.array(True)}, {}

    def start(self, parameters: Parameters, centers: Array, counts: Array) -> Parameters:
        flat = jnp.zeros_like(parameters.component_params["coef"])
        return Parameters({"coef": flat}, {"hyper": self._get_hyper_prior()[0]}, parameters.size)

    def _augment(self, key: Key, scores: Array, is_stopped: Array) -> tuple[Array, Array]:
        """Return each row's precision as a normal measurement of its score, and that times it."""
        sign = jnp.where(is_stopped, 1.0, -1.0)
        if self.link == "logit":
            return sample_polya_gamma(key, scores), sign / 2
        return jnp.ones_like(scores), scores + sign * sample_truncated_normal(key, -sign * scores)

    def _measure(self, key: Key, coef: Array, rows: Rows, labels: Array) -> tuple[Array, Array]:
        """Return each stick's Gaussian likelihood, as a precision matrix and a linear term.

        In order of falling labels, the rows that reach a stick come first, so the work follows the
        number of pairs of a row and a stick that it reaches.
        """
        (size, width), padded = coef.shape, len(labels)
        tile, labels = min(_TILE, padded), jnp.where(rows.valid_mask, labels, -1)
        order = jnp.sort((size - labels).astype(int) * padded + jnp.arange(padded)) % padded
        extra = -padded % tile
        inputs = jnp.pad(rows.inputs.T[order], ((0, extra), (0, 0))).reshape(-1, tile, width)
        labels = jnp.pad(labels[order], (0, extra), constant_values=-1).reshape(-1, tile)
        reached = jnp.minimum(labels[:, 0] + 1, size - 1)

        def add_tile(index: Array, totals: tuple) -> tuple:
            def add_stick(stick: Array, totals: tuple) -> tuple:
                key_here, here = fold_in(fold_in(key, index), stick), inputs[index]
                terms = self._augment(key_here, here @ coef[stick], labels[index] == stick)
                precision, linear = (jnp.where(labels[index] >= stick, term, 0) for term in terms)
                added = (here.T * precision) @ here, linear @ here
                return jax.tree.map(lambda total, new: total.at[stick].add(new), totals, added)

            return lax.fori_loop(0, reached[index], add_stick, totals)

        blank = jnp.zeros((size, width, width)), jnp.zeros((size, width))
        return lax.fori_loop(0, len(labels), add_tile, blank)

    def update_sticks(
        self, key: Key, parameters: Parameters, rows: Rows, labels: Array
    ) -> Parameters:
        keys, coef = split(key, 3), parameters.component_params["coef"]
        precisions, linears = self._measure(keys[0], coef, rows, labels)
        num_reached = jnp.minimum(jnp.where(rows.valid_mask, labels, 0).max() + 1, len(coef) - 1)

        def whitened(stick: Array, mean: Array, scale: Array) -> tuple[Array, Array]:
            """Factorize the posterior of a stick's coefficients in units of their prior."""
            matrix = jnp.eye(len(mean)) + precisions[stick] * jnp.outer(scale, scale)
            factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
            linear = scale * (linears[stick] - precisions[stick] @ mean)
            return factor, solve_triangular(factor, linear, lower=True)

        def log_evidence(hyper: Array) -> Array:
            prior = self.prior(hyper)

            def add(stick: Array, total: Array) -> Array:
                factor, linear = whitened(stick, *prior)
                return total + linear @ linear / 2 - jnp.log(jnp.diag(factor)).sum()

            return lax.fori_loop(
                0, num_reached, add, norm.logpdf(hyper, *self._get_hyper_prior()).sum()
            )

        hyper, _ = run_random_walk(keys[1], log_evidence, parameters.shared["hyper"], 1, 1.0)
        mean, scale = self.prior(hyper)

        def inform(stick: Array, noise: Array) -> Array:
            factor, linear = whitened(stick, mean, scale)
            drawn = solve_triangular(factor, linear + noise[stick], lower=True, trans=1)
            return noise.at[stick].set(drawn)

        noise = lax.fori_loop(0, num_reached, inform, standard_normal(keys[2], coef.shape))
        return Parameters({"coef": mean + scale * noise}, {"hyper": hyper}, parameters.size)
