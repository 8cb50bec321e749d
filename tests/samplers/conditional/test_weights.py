"""The samplers' own forms of the weights, beside the NumPyro models'."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers

from numpyro_bnp.utils.variates import split
from numpyro_bnp.weights.process import Parameters
from tests.samplers.conditional.test_joint_distribution import CASES, Y


@pytest.mark.parametrize("name", ["normalized", "probit", "ball", "ordered"])
def test_weights_match_the_model_and_survive_padding_and_growth(name):
    model, x = CASES[name]
    model, size = model.with_priors_from(x, Y), model.num_components

    @jax.jit
    def weights(key):
        keys, process = split(key, 3), jax.tree.map(jnp.asarray, model.build_weight_process())
        standardized = model.scaling.standardize(x, Y)[:, 1:-1]
        shared = process.draw_shared(keys[0])
        drawn = Parameters(
            process.draw_component_params(keys[1], shared, size), shared, jnp.int32(size)
        )
        sites = model.get_weight_values(drawn) | model.get_shared_values(shared)
        logits = handlers.substitute(model.sample_weights, sites)(standardized).logits
        forms = (
            drawn,
            drawn.reorder(np.minimum(np.arange(7), size - 1)),
            process.extend_components(keys[2], drawn, 2 * size),
        )
        inputs = process.inputs(jnp.asarray(standardized))
        return jax.nn.softmax(logits).T, *(
            jnp.exp(process.log_weights(each, inputs)) for each in forms
        )

    with jax.enable_x64(True):
        expected, plain, padded, grown = jax.device_get(weights(np.uint64(1)))
    np.testing.assert_allclose(plain, expected, atol=1e-6)
    np.testing.assert_allclose(padded, np.pad(expected, ((0, 3), (0, 0))), atol=1e-6)
    assert grown.shape == (2 * size, len(x))
    np.testing.assert_allclose(grown.sum(0), 1, atol=1e-6)
