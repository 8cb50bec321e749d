"""ArviZ's Pareto-smoothed importance sampling."""

import numpy as np
from scipy.special import log_softmax

from numpyro_bnp.comparison.scores import ByDraw
from numpyro_bnp.posterior.export.arviz import build_posterior
from numpyro_bnp.posterior.samples import Samples

_MIN_DRAWS = 100
_MAX_DROPPED = 0.75  # so that the draws that remain outnumber the fitted tail
_MAX_UNSMOOTHED_RANGE = 1.0  # of log ratios that need no smoothing


def compute_max_reliable_k(num_draws: int) -> float:
    return min(0.7, 1 - 1 / np.log10(num_draws))


def compute_relative_efficiency(samples: Samples) -> float:
    """Return `az.loo`'s r_eff: the posterior variables' mean ESS over the number of draws."""
    from arviz_stats.base import array_stats  # slow to import

    if len(samples.truncation_full) == 1:
        return 1.0
    variables = build_posterior(samples).data_vars.values()
    sizes = [array_stats.ess(each.values, 0, 1, method="mean") for each in variables]
    return float(np.nanmean(np.hstack(sizes))) / samples.truncation_full.size


def _run_psis(log_likelihood: ByDraw, r_eff: float) -> tuple[ByDraw, np.ndarray]:
    from arviz_stats.base import array_stats

    return array_stats.psislw(log_likelihood, r_eff)


def smooth_inverse_weights(
    logs: ByDraw, r_eff: float, dropped: np.ndarray | None = None
) -> tuple[ByDraw, np.ndarray]:
    """Return normalized log-weights in inverse proportion to exp(logs), and each row's Pareto k."""
    if (count := logs.shape[1]) < _MIN_DRAWS:
        raise ValueError(f"leave-one-out scores need {_MIN_DRAWS} draws or more, not {count}")
    dropped = np.zeros(logs.shape, bool) if dropped is None else dropped
    is_scarce = dropped.mean(1) > _MAX_DROPPED
    dropped = dropped & ~is_scarce[:, None]
    # ArviZ cannot fit a tail of equal values, which a chain that does not move produces.
    logs = np.nan_to_num(logs, neginf=-1e4) + np.linspace(0, 1e-6, count)
    logs = np.where(dropped, logs.max(1, where=~dropped, initial=-np.inf, keepdims=True), logs)
    log_weights, pareto_k = -logs, np.zeros(len(logs))
    if (wide := np.ptp(logs, axis=1) > _MAX_UNSMOOTHED_RANGE).any():
        with np.errstate(all="ignore"):
            log_weights[wide], pareto_k[wide] = _run_psis(logs[wide], r_eff)
    pareto_k[is_scarce | np.isnan(pareto_k)] = np.inf
    return log_softmax(np.where(dropped, -np.inf, log_weights), axis=1), pareto_k
