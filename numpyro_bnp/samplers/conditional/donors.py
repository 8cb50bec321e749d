"""A conditional model's mixture at rows with missing covariates.

The model has no distribution for x, so missing values are copied from the fitted rows (the donors)
that are nearest in the observed covariates.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.posterior.prediction.mixture import Mixture, predict_new_cluster
from numpyro_bnp.samplers.joint.incomplete import NUM_COMPLETIONS, derive_key
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import split

_MIN_NEIGHBOURS = 8


class DonorPredictor(NamedTuple):
    """Each completion of a row gets one regression, drawn by its weights there."""

    complete_predictor: Any  # the `ConditionalPredictor`
    donors: Float[Array, "donors width"]

    def count_max_components(self, draws: Any) -> int:
        return NUM_COMPLETIONS

    def _build_completions(self, row: Array) -> Float[Array, "completions width"]:
        """The fewer covariates are known, the less there is to lose by taking more neighbours."""
        covariates = slice(1, 1 + self.complete_predictor.target.layout.num_covariates)
        distances = jnp.nansum((self.donors - row)[:, covariates] ** 2, axis=1)
        size = len(self.donors)
        count = min(size, max(_MIN_NEIGHBOURS, round(size**0.5)))
        # All the donors that tie with the last neighbour, as those of one category do, are near.
        near = distances <= -lax.top_k(-distances, count)[0][-1]
        indices = jnp.nonzero(near, size=NUM_COMPLETIONS)[0]
        indices = indices[jnp.arange(NUM_COMPLETIONS) % near.sum()]
        return jnp.where(jnp.isnan(row), self.donors[indices], row)

    def compute_mixture(self, draw: Any, rows: Float[Array, "rows width"]) -> Mixture:
        (target, response), keys = self.complete_predictor, split(derive_key(draw.atoms))

        def at_row(row: Array) -> Mixture:
            imputed = self._build_completions(row)
            old, new = self.complete_predictor.log_weights(draw, target.weight_covariates(imputed))
            selected = sample_categorical(keys[0], old)
            inputs = target.expand_rows(imputed)

            def predict_component(atom: Array, row: Array) -> Any:
                return take(response.predict_given_atoms(atom[None], row[None]), (0, 0))

            as_new = inputs[sample_categorical(keys[-1], new)][None]
            return Mixture(
                jnp.zeros(()),
                jnp.int32(NUM_COMPLETIONS),
                logsumexp(old, axis=0) - np.log(NUM_COMPLETIONS),
                jax.vmap(predict_component)(draw.atoms[selected], inputs),
                logsumexp(new) - np.log(NUM_COMPLETIONS),
                *take(predict_new_cluster(response, draw.base_hyper, draw.new_atom, as_new), 0),
            )._replace(regressions=selected)

        mixture = jax.vmap(at_row, out_axes=-1)(rows)
        return mixture._replace(num_components=jnp.int32(NUM_COMPLETIONS))
