"""Each group's parameters, predictions and log-likelihood under the stored draws."""

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from numpyro_bnp.conjugate.coef_and_noise import compute_natural_parameters
from numpyro_bnp.data.groups import Groups
from numpyro_bnp.families.gaussian import to_data_units
from numpyro_bnp.posterior.prediction.mixture import log_sum
from numpyro_bnp.posterior.prediction.univariate import Prediction
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.samplers.grouped.draws import GroupedDraw, KnownGroups, NewGroup
from numpyro_bnp.samplers.grouped.state import compute_group_moments


def get_groups(samples: Samples) -> Groups:
    assert samples.training.groups is not None
    return samples.training.groups


def predict_known(samples: Samples, x: np.ndarray, codes: Int[np.ndarray, " rows"]) -> Prediction:
    assert isinstance(samples.predictor, NewGroup)
    rows = np.column_stack([codes, samples.encode_rows(x)])
    return samples.predict_with(KnownGroups(samples.predictor.response), rows)


def _index_by_group(samples: Samples, by_component: np.ndarray) -> np.ndarray:
    """Turn values with axes (chain, draw, component, ...) into (chain, draw, group, ...)."""
    labels = samples.draws.labels[..., : len(get_groups(samples).labels)]
    chain, draw, _ = np.indices(labels.shape, sparse=True)
    return by_component[chain, draw, labels]


def get_coef_and_noise(
    samples: Samples,
) -> tuple[Float[np.ndarray, "chain draw groups coefs"], Float[np.ndarray, "chain draw groups"]]:
    """Return each group's coefficients and noise deviation, in the data's units."""
    draws, scaling = samples.draws, samples.scaling
    noise = scaling.scale[-1] / np.sqrt(draws.precision)
    return _index_by_group(samples, to_data_units(scaling, draws.coef)), _index_by_group(
        samples, noise
    )


def compute_group_means(
    samples: Samples, x: Float[np.ndarray, "1 covariates"]
) -> Float[np.ndarray, "chain draw groups"]:
    """Return each group's mean of y at one row."""
    standardized = (samples.draws.coef * samples.encode_rows(x)[0, :-1]).sum(-1)
    means = samples.scaling.center[-1] + samples.scaling.scale[-1] * standardized
    return _index_by_group(samples, means)


@jax.jit
def _log_likelihood(draws: GroupedDraw, moments: Float[Array, "groups packed"]) -> Array:
    def evaluate_draw(draw: GroupedDraw) -> Array:
        terms = draw.used_log_weights[:, None] + compute_natural_parameters(draw.atoms) @ moments.T
        return log_sum(
            terms, draw.new_log_weight + moments @ compute_natural_parameters(draw.new_atom[0])
        )

    return lax.map(lambda chain: lax.map(evaluate_draw, chain), draws)


def log_likelihood(samples: Samples) -> Float[np.ndarray, "chain draw groups"]:
    """Return the log density of each group's y under each drawn measure."""
    training, scaling = samples.training, samples.scaling
    codes, link = get_groups(samples).codes, samples.model.family.link
    moments = compute_group_moments(samples.model.rows(training), codes)
    log_slopes = 0 if link is None else np.bincount(codes, link.log_slope(training.y))
    with jax.enable_x64(True):
        standardized = np.asarray(_log_likelihood(samples.draws, moments))
    return standardized - moments[:, 0] * np.log(scaling.scale[-1]) + log_slopes
