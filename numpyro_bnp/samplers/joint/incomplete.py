"""A joint model's mixture at rows with missing covariates.

A draw's weight at a row, its density of the observed values, is exact. The distribution of y is
averaged over completions of the row, which are stratified by component and come in mirrored pairs.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from numpyro_bnp.conjugate import missing_values
from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.posterior.prediction.mixture import Mixture, predict_new_cluster
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import fold_in, split, standard_normal, uniform

NUM_COMPLETIONS = 48


def derive_key(atoms: Array) -> Array:
    """Derive a key from the draw, so that a row's prediction is the same in any call."""
    return lax.bitcast_convert_type(atoms.ravel()[0], jnp.uint64)


class IncompletePredictor(NamedTuple):
    complete_predictor: Any  # the `JointPredictor`

    def count_max_components(self, draws: Any) -> int:
        return NUM_COMPLETIONS

    def compute_mixture(self, draw: Any, rows: Float[Array, "rows width"]) -> Mixture:
        keys = split(derive_key(draw.regressions.atoms), 4)
        response, layout, components = (
            self.complete_predictor.response,
            self.complete_predictor.layout,
            draw.components,
        )
        kernel, num_inner = self.complete_predictor.build_kernel(draw), len(components.log_weight)
        fresh = kernel.draw(
            keys[0], kernel.condition(compute_row_moments(jnp.zeros_like(rows[:1])))
        )
        atoms = jax.tree.map(lambda *parts: jnp.concatenate(parts), components.atoms, fresh)
        noise = standard_normal(keys[1], (NUM_COMPLETIONS // 2, rows.shape[1]))
        noise = jnp.stack([noise, -noise], axis=1).reshape(NUM_COMPLETIONS, -1)
        strata = (jnp.arange(NUM_COMPLETIONS) // 2 + uniform(keys[2])) / (NUM_COMPLETIONS // 2)

        # The options are the components, and then a new component for each regression.
        indices = jnp.arange(num_inner)
        of_components, of_new_components, spare = draw.log_weights()
        assignments = indices if components.regression is None else components.regression
        regressions = jnp.append(assignments, jnp.arange(len(of_new_components)))

        def at_row(row: Array) -> Mixture:
            missing, row = jnp.isnan(row), jnp.nan_to_num(row)
            log_likelihoods = jax.vmap(
                lambda atom: missing_values.log_observed(kernel, atom, row, missing)
            )(components.atoms)
            new_fit = missing_values.log_observed(kernel, take(fresh, 0), row, missing, True)
            old = jnp.append(of_components + log_likelihoods, of_new_components + new_fit)
            new = jnp.append(spare + log_likelihoods, draw.new_log_weight + new_fit)
            log_total = jnp.logaddexp(logsumexp(old), logsumexp(new))

            def impute(option: Array, noise: Array) -> Array:
                atom = take(atoms, jnp.minimum(option, num_inner))
                return layout.for_regression(
                    missing_values.impute_row(kernel, atom, row, missing, noise)
                )[None]

            def predict_component(option: Array, noise: Array) -> Any:
                atom = draw.regressions.atoms[regressions[option]]
                return take(response.predict_given_atoms(atom[None], impute(option, noise)), (0, 0))

            options = jnp.sum(jnp.cumsum(jax.nn.softmax(old)) < strata[:, None], axis=1)
            as_new = impute(sample_categorical(fold_in(keys[3], 0), new), noise[0])
            return Mixture(
                log_total,
                jnp.int32(NUM_COMPLETIONS),
                jnp.full(NUM_COMPLETIONS, logsumexp(old) - log_total - jnp.log(NUM_COMPLETIONS)),
                jax.vmap(predict_component)(options, noise),
                logsumexp(new) - log_total,
                *take(predict_new_cluster(response, draw.hyper[-1], draw.new_atom, as_new), 0),
            )._replace(regressions=regressions[options])

        return jax.vmap(at_row, out_axes=-1)(rows)._replace(
            num_components=jnp.int32(NUM_COMPLETIONS)
        )
