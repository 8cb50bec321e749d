"""Random-walk steps on one component at a time, with the labels summed out.

They update weights that are discontinuous in x. Given the labels, a discontinuity could rarely move
past a row.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.metropolis import run_random_walk
from numpyro_bnp.mcmc.moves import MoveInfo, repeat_proposal
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import Key, split
from numpyro_bnp.weights.process import Named, Parameters, Rows, WeightProcess, log_total

_STEPS = 4  # for each chosen component


def run_random_walk_metropolis(
    key: Key,
    process: WeightProcess,
    rows: Rows,
    log_likelihoods: Float[Array, "components padded"],
    parameters: Parameters,
    num_steps: Array,
) -> tuple[Parameters, MoveInfo]:
    # The selection may depend on the regressions, which stay fixed, but not on the weights.
    log_support = jnp.log(rows.total(jnp.exp(log_likelihoods - log_total(log_likelihoods))) + 0.1)

    def move(key: Key, parameters: Parameters) -> tuple[Parameters, Array]:
        keys = split(key)
        stick_index = sample_categorical(keys[0], log_support)

        def log_density(params: Named) -> Array:
            moved = parameters.with_component(stick_index, params)
            return process.log_prior(moved) + rows.total(
                log_total(process.log_weights(moved, rows.inputs) + log_likelihoods)
            )

        params, acceptances = run_random_walk(
            keys[1], log_density, take(parameters.component_params, stick_index), _STEPS, 1.0
        )
        return parameters.with_component(stick_index, params), acceptances

    parameters, info = repeat_proposal(key, move, parameters, num_steps // _STEPS)
    return parameters, info._replace(attempts=info.attempts * _STEPS)
