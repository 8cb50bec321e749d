"""Log score, CRPS and PIT of rows of data under weighted posterior draws."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logsumexp

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.samplers.grouped import by_group

MAX_DRAWS = 4096
_MAX_VALUES = 2**22  # draws times rows in one batch

ByDraw = Float[np.ndarray, "rows draws"]
# Maps (prediction, log-likelihoods, row indices) to (log weights, Pareto k).
WeightFunction = Callable[[Any, ByDraw, np.ndarray], tuple[ByDraw, np.ndarray]]


def _reshape_by_row(values: np.ndarray) -> ByDraw:
    return values.reshape(-1, values.shape[2]).T


def compute_log_likelihoods(prediction: Any, rows: TrainingSet) -> ByDraw:
    censoring = () if rows.bounds is None else (rows.bounds,)
    return _reshape_by_row(prediction.log_prob_draws(rows.observed, *censoring))


def get_prediction_weights(
    prediction: Any, logs: ByDraw, indices: np.ndarray
) -> tuple[ByDraw, np.ndarray]:
    """Return the draws' log weights at held-out rows, and NaN for Pareto k."""
    with np.errstate(divide="ignore"):
        return np.log(_reshape_by_row(prediction.draw_weights())), np.full(len(prediction), np.nan)


def compute_crps(samples: ByDraw, weights: ByDraw, y: np.ndarray) -> np.ndarray:
    """Return each row's CRPS from weighted predictive samples.

    A pair of samples contributes the distance from y of the nearer one if both are on the same side
    of y, and otherwise 0. The mean equals E|X - y| - E|X - X'| / 2, but this form is robust to one
    extreme sample.
    """
    order = np.argsort(samples, axis=1)
    differences = np.take_along_axis(samples, order, 1) - y[:, None]
    weights = np.take_along_axis(weights, order, 1)
    below = np.cumsum(weights, 1) - weights
    above = np.cumsum(weights[:, ::-1], 1)[:, ::-1] - weights
    beyond = np.where(differences < 0, below, above)
    terms = weights * beyond * np.where(weights * beyond > 0, np.abs(differences), 0)
    return terms.sum(1) / np.maximum((weights * below).sum(1), np.finfo(float).tiny)


def _iterate_predictions(samples: Samples, rows: TrainingSet) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield the indices of each batch of rows, and the prediction at those rows."""
    size, indices = _MAX_VALUES // samples.truncation_full.size, np.arange(len(rows.y))
    if rows.groups is not None:
        codes = by_group.get_groups(samples).labels.get_indexer(rows.groups.labels)
        codes = codes[rows.groups.codes]
        known, indices = indices[codes >= 0], indices[codes < 0]
        for start in range(0, len(known), size):
            batch = known[start : start + size]
            yield batch, by_group.predict_known(samples, rows.x[batch], codes[batch])
    for start in range(0, len(indices), size):
        batch = indices[start : start + size]
        yield (
            batch,
            samples.predict(rows.x[batch], None if rows.exposure is None else rows.exposure[batch]),
        )


def _score_prediction(
    prediction: Any,
    rows: TrainingSet,
    indices: np.ndarray,
    is_discrete: bool,
    compute_weights: WeightFunction,
    rng: np.random.Generator,
) -> pd.DataFrame:
    rows = rows.subset(indices)
    log_likelihood = compute_log_likelihoods(prediction, rows)
    log_weights, pareto_k = compute_weights(prediction, log_likelihood, indices)
    log_score = logsumexp(log_weights + log_likelihood, axis=1)
    scores = pd.DataFrame({"log_score": log_score, "pareto_k": pareto_k}, rows.rows)
    scores[["crps", "pit"]] = np.nan
    classes = rows.classes
    if rows.response_columns or not (classes is None or classes.has_order):
        return scores
    weights, is_range = np.exp(log_weights), rows.bounds is not None and np.ptp(rows.bounds, 1) > 0
    top = rows.observed if rows.bounds is None else rows.bounds[:, 1]
    below = (weights * _reshape_by_row(prediction._evaluate_cdf(top[:, None], by_draw=True))).sum(1)
    # Randomized PIT: an outcome with positive mass gets a uniform value within its CDF step.
    mass = np.where(is_discrete | is_range, np.exp(log_score), 0)
    scores["pit"] = np.clip(below - rng.random(len(mass)) * mass, 0, 1)
    replicates = _reshape_by_row(prediction._sample_numeric_draws(int(rng.integers(2**31))))
    scores["crps"] = np.where(is_range, np.nan, compute_crps(replicates, weights, rows.y))
    return scores


def score_rows(
    samples: Samples, rows: TrainingSet, compute_weights: WeightFunction, rng: np.random.Generator
) -> pd.DataFrame:
    """Return a table of scores, indexed by each row's index in the user's data."""
    samples, is_discrete = samples.thin_to(MAX_DRAWS), samples.model.family.is_discrete
    parts = [
        _score_prediction(prediction, rows, indices, is_discrete, compute_weights, rng)
        for indices, prediction in _iterate_predictions(samples, rows)
    ]
    return pd.concat(parts).sort_index()
