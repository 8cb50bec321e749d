"""Held-out scores of a fit, by importance sampling and by refitting."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from numpyro_bnp.comparison import psis
from numpyro_bnp.comparison.importance import build_loo_weighting
from numpyro_bnp.comparison.scores import get_prediction_weights, score_rows
from numpyro_bnp.infer.run import Run, advance
from numpyro_bnp.models.restricted import RestrictedDPMixture
from numpyro_bnp.posterior.diagnostics import build_convergence_table
from numpyro_bnp.posterior.samples import Samples

_REFIT_DRAWS = 256  # for each chain
_MAX_WARMUP, _MAX_THINNING = 2000, 8
# The fraction of the rows that one refit may leave out, even if more refits are allowed.
_MAX_FRACTION_PER_REFIT = 0.01
_EXACT_ALLOWANCE = 5  # multiplies max_refits, since an exact refit takes under a second


class HeldOut(NamedTuple):
    scores: pd.DataFrame
    num_refits: int
    refit_r_hat: float  # the maximum over the refits
    num_unreliable: int = 0  # rows that needed a refit, and got none


def _refit(run: Run, retained: np.ndarray, seed: int) -> Samples:
    """Refit on the `retained` rows with the same resolved priors, reusing the compiled code.

    A score averages over many rows, so a quarter of the original run length is enough.
    """
    samples = run.samples
    assert samples is not None
    run.check_whole("a refit")
    length = samples.truncation_full.shape[1] * samples.thinning
    request = run.request._replace(
        seed=seed,
        num_warmup=min(samples.num_warmup, _MAX_WARMUP),
        num_samples=_REFIT_DRAWS,
        thinning=int(np.clip(length // (4 * _REFIT_DRAWS), 1, _MAX_THINNING)),
    )
    again = advance(Run(run.model, run.resolved, run.training.subset(retained), request), False)
    if again.is_interrupted or again.samples is None:
        raise KeyboardInterrupt
    return again.samples


def score_by_refits(
    run: Run, folds: np.ndarray, rng: np.random.Generator, report: Callable
) -> HeldOut:
    """Score each fold's rows by a fit to all the others. A fold of -1 is never left out."""
    parts, r_hats = [], []
    for fold in np.unique(folds[folds >= 0]):
        samples = _refit(run, folds != fold, int(rng.integers(2**31)))
        parts.append(
            score_rows(samples, run.training.subset(folds == fold), get_prediction_weights, rng)
        )
        r_hats.append(
            build_convergence_table(samples.summaries, samples.monitored_names)["r_hat"].max()
        )
        report()
    return HeldOut(pd.concat(parts).sort_index().assign(refitted=True), len(parts), max(r_hats))


def score_leave_one_out(
    run: Run, max_refits: int, rng: np.random.Generator, report: Callable
) -> HeldOut:
    samples, num_rows = run.samples, len(run.training.y)
    assert samples is not None
    if isinstance(run.model, RestrictedDPMixture):
        if max_refits < 2:
            raise ValueError(
                "a restricted model is scored by refits, so max_refits must be at least 2, "
                f"got {max_refits}"
            )
        allowed = max_refits * (_EXACT_ALLOWANCE if samples.exact else 1)
        return score_by_refits(run, np.arange(num_rows) % allowed, rng, report)
    samples, compute_weights = build_loo_weighting(samples)
    scores = score_rows(samples, run.training, compute_weights, rng).assign(refitted=False)
    is_unreliable = scores["pareto_k"].to_numpy() > psis.compute_max_reliable_k(
        samples.truncation_full.size
    )
    count = min(
        max_refits, -(-is_unreliable.sum() // max(1, int(_MAX_FRACTION_PER_REFIT * num_rows)))
    )
    # One refit must not leave out most of the data.
    if count == 0 or is_unreliable.sum() > count * num_rows / 2:
        return HeldOut(scores, 0, np.nan, int(is_unreliable.sum()))
    refits = score_by_refits(
        run, np.where(is_unreliable, is_unreliable.cumsum() % count, -1), rng, report
    )
    refitted = refits.scores.assign(pareto_k=scores["pareto_k"])
    return refits._replace(scores=pd.concat([scores[~is_unreliable], refitted]).sort_index())
