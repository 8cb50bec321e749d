"""Responses drawn from a fit's prior, at a subset of its training rows."""

from typing import Any

import jax
import numpy as np
from numpyro.infer import Predictive

from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.models.joint import JointModel
from numpyro_bnp.posterior.samples import Samples

_MAX_ROWS = 400


def sample_prior_responses(
    samples: Samples, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of some complete rows, and `count` sets of responses at them."""
    training, count = samples.training, validate_count("count", count)
    complete = np.flatnonzero(~np.isnan(training.x).any(1))
    if len(complete) == 0:
        raise ValueError("draws from the prior need rows with no missing covariate")
    rows = np.sort(np.random.default_rng(seed).permutation(complete)[:_MAX_ROWS])
    model: Any = samples.model
    groups = {}
    if training.groups is not None:
        rows = complete  # a grouped model's priors are resolved on all of its groups
        groups = {"groups": training.groups.labels[training.groups.codes]}
    # A joint model's labels depend on x only once they are summed out.
    program = model.marginalized() if isinstance(model, JointModel) else model

    def draw(key: jax.Array) -> jax.Array:
        at_rows = Predictive(lambda: program(training.x[rows], **groups), num_samples=count)
        return at_rows(key)["y"]

    with jax.enable_x64(True):
        return rows, np.array(jax.jit(draw)(jax.random.key(seed)), float)
