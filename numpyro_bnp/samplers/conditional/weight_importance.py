"""How much each covariate matters to a conditional fit's weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Float

from numpyro_bnp.posterior.intervals import build_interval_table
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.samplers.conditional.draws import ConditionalDraw, ConditionalPredictor
from numpyro_bnp.utils.pytrees import take

_NUM_SHUFFLED_ROWS = 512


def _get_weight_covariates(samples: Samples, x: np.ndarray) -> np.ndarray:
    return samples.predictor.target.weight_covariates(samples.encode_rows(x))  # type: ignore[attr-defined]


@jax.jit
def _compute_distances(
    predictor: ConditionalPredictor, draws: ConditionalDraw, x: Array, shuffled: Array
) -> Float[Array, "draws variables"]:
    def evaluate_draw(draw: ConditionalDraw) -> Array:
        def weights(x: Array) -> Array:
            return jnp.exp(jnp.vstack(predictor.log_weights(draw, x)))

        before = weights(x)
        return lax.map(lambda x: jnp.abs(weights(x) - before).sum(0).mean() / 2, shuffled)

    return lax.map(evaluate_draw, draws)


def compute_weight_importance(samples: Samples, level: float) -> pd.DataFrame:
    predictor: Any = samples.predictor
    variables, names = predictor.target.columns.variables, samples.training.design.variables
    names = [names[column] for column in samples.scaling.layout.weight_covariates]
    if not variables:
        raise ValueError("the fit has no covariate that varies")
    rng, all_x = np.random.default_rng(0), samples.training.x
    original, other = (
        _get_weight_covariates(
            samples, all_x[np.resize(rng.permutation(len(all_x)), _NUM_SHUFFLED_ROWS)]
        )
        for _ in range(2)
    )
    other = rng.permutation(other)
    shuffled = [np.where(np.isin(range(len(names)), each), other, original) for each in variables]
    with jax.enable_x64(True):
        draws = take(samples.with_labels()[0].draws, 0)
        distances = _compute_distances(predictor, draws, original, np.array(shuffled))
    index = pd.Index(
        [" + ".join(dict.fromkeys(names[column] for column in each)) for each in variables]
    )
    return build_interval_table(np.asarray(distances)[None], index, level)
