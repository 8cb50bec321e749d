"""Importance ratios that remove one row's y from the posterior, and keep its x.

A draw has atoms only for occupied clusters, so a draw in which the row is a singleton has an atom
that depends on no other row. Such draws are dropped. The rest follow the posterior without the row,
times the row's density under the occupied clusters, so the inverse of that density is the exact
ratio. The usual ratio, over all draws and with the whole density, overestimates the score of a row
that is often a singleton.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from numpyro_bnp.comparison import psis
from numpyro_bnp.comparison.scores import MAX_DRAWS, ByDraw, WeightFunction, compute_log_likelihoods
from numpyro_bnp.posterior.prediction.mixture import Mixture
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.samplers.joint.draws import JointDraw

_MIN_LABELLED = 256


class _OccupiedPredictor(NamedTuple):
    """A predictor restricted to the occupied clusters, with weights that are not renormalized."""

    complete_predictor: Any
    response: Any

    def count_max_components(self, draws: Any) -> int:
        return self.complete_predictor.count_max_components(draws)

    def for_incomplete_rows(self) -> "_OccupiedPredictor":
        return self._replace(complete_predictor=self.complete_predictor.for_incomplete_rows())

    def compute_mixture(self, draw: Any, rows: Array) -> Mixture:
        part = whole = self.complete_predictor.compute_mixture(draw, rows)
        if isinstance(draw, JointDraw) and draw.components.regression is not None:
            closed = draw.regressions._replace(new_component_log_weight=None)
            part = self.complete_predictor.compute_mixture(draw._replace(regressions=closed), rows)
        return part._replace(
            log_weights=part.log_weights + part.log_total - whole.log_total,
            new_log_weight=jnp.full_like(part.new_log_weight, -jnp.inf),
        )


def build_loo_weighting(samples: Samples) -> tuple[Samples, WeightFunction]:
    """Return the draws to use, and a function for their leave-one-out weights at fitted rows."""
    few_labels = len(samples.partitions.inner_labels) < min(
        _MIN_LABELLED, samples.truncation_full.size
    )
    # Removing a row leaves its group's atom. Few labels are stored only for data so large that
    # singletons are negligible.
    if samples.training.groups is not None or few_labels:
        r_eff = psis.compute_relative_efficiency(samples := samples.thin_to(MAX_DRAWS))
        return samples, lambda _, logs, __: psis.smooth_inverse_weights(logs, r_eff)
    # `select_labelled` joins the chains, so r_eff is that of the chains thinned to as many draws.
    num_draws = min(MAX_DRAWS, len(samples.partitions.inner_labels))
    r_eff = psis.compute_relative_efficiency(samples.thin_to(num_draws))
    samples = samples.select_labelled(MAX_DRAWS)
    alone = np.array([np.bincount(draw)[draw] == 1 for draw in samples.partitions.inner_labels]).T
    occupied = _OccupiedPredictor(samples.predictor, samples.predictor.response)  # type: ignore[attr-defined]

    def compute_weights(
        prediction: Any, logs: ByDraw, indices: np.ndarray
    ) -> tuple[ByDraw, np.ndarray]:
        rows = samples.training.subset(indices)
        part = samples.predict_with(occupied, samples.encode_rows(rows.x, rows.exposure))
        return psis.smooth_inverse_weights(
            compute_log_likelihoods(part, rows), r_eff, alone[indices]
        )

    return samples, compute_weights
