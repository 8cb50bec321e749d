"""Convergence diagnostics, computed on label-invariant summaries."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Real
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

from numpyro_bnp.posterior.prediction.mixture import Mixture

MAX_R_HAT = 1.02
MIN_ESS = 400
NUM_MONITORED_ROWS = 10
MAX_LIKELIHOOD_ROWS = 512
_MIN_DRAWS = 8


class MonitoredRows(NamedTuple):
    """The training rows at which each draw is summarized."""

    rows: Float[np.ndarray, "padded width"]  # the monitored rows come first
    in_likelihood: Float[np.ndarray, " padded"]  # 1 or 0
    row_indices: np.ndarray  # of the monitored rows in the data

    @classmethod
    def from_rows(cls, rows: np.ndarray, padded: int) -> Self:
        """Select rows at evenly spaced ranks of y, independently of their order in the data."""
        ranked = np.lexsort(rows.T)

        def select_by_rank(count: int) -> np.ndarray:
            return ranked[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]

        monitored, likelihood_rows = (
            select_by_rank(NUM_MONITORED_ROWS),
            select_by_rank(min(len(rows), MAX_LIKELIHOOD_ROWS)),
        )
        index = np.concatenate(
            [monitored, np.resize(likelihood_rows, min(padded, MAX_LIKELIHOOD_ROWS) + 6)]
        )
        position = np.arange(len(index)) - NUM_MONITORED_ROWS
        return cls(
            rows[index], 1.0 * ((position >= 0) & (position < len(likelihood_rows))), monitored
        )

    def names(self, rows: np.ndarray) -> list[str]:
        return [str(index) for index in rows[np.asarray(self.row_indices)]]

    def summarize(self, mixture: Mixture) -> "Summaries":
        log_density = mixture.log_prob(jnp.asarray(self.rows)[:, -1])
        monitored = slice(NUM_MONITORED_ROWS)
        # Unlike the mean, the components' centers exist under every prior.
        centers = mixture.components.get_loc_and_scale()[0][:, monitored]
        new_center = mixture.new_integrated.get_loc_and_scale()[0][monitored]
        mean = (jnp.exp(mixture.log_weights[:, monitored]) * centers).sum(0)
        mean += jnp.exp(mixture.new_log_weight[monitored]) * new_center
        return Summaries(
            log_density @ self.in_likelihood,
            mean,
            log_density[monitored],
            mixture.log_total[monitored],
        )


class Summaries(NamedTuple):
    """One draw's summaries, in standardized units; stored ones add leading axes."""

    log_likelihood: Float[Array, ""]
    mean: Float[Array, " monitored"]
    log_density: Float[Array, " monitored"]
    log_draw_weight: Float[Array, " monitored"]


def _split_chains(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _compute_normal_scores(draws: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(draws.reshape(-1, draws.shape[-1])).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def compute_r_hat_and_ess(
    draws: Real[np.ndarray, "chain draw summaries"],
) -> tuple[np.ndarray, np.ndarray]:
    """Return rank-normalized split R-hat and bulk ESS (Vehtari et al. 2021); NaN if constant."""
    if draws.shape[1] < _MIN_DRAWS:
        return np.full(draws.shape[-1], np.nan), np.full(draws.shape[-1], np.nan)
    halves = _split_chains(draws)
    bulk = _compute_normal_scores(halves)
    tails = _compute_normal_scores(np.abs(halves - np.median(halves, axis=(0, 1))))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(gelman_rubin(bulk), gelman_rubin(tails)), _compute_ess(bulk)


def _compute_ess(halves: np.ndarray) -> np.ndarray:
    # Short chains can give a negative autocorrelation time.
    ess, max_count = (
        effective_sample_size(halves),
        halves[..., 0].size * np.log10(halves[..., 0].size),
    )
    return np.where(ess < 0, max_count, np.minimum(ess, max_count))


def compute_weighted_ess(summaries: Summaries) -> float:
    """Return the ESS of the weighted estimates of the means: a harmonic mean over the rows.

    It is their posterior variance over the squared Monte Carlo error of the ratio of averages.
    """
    if summaries.mean.shape[1] < _MIN_DRAWS:
        return np.nan
    weights = np.exp(summaries.log_draw_weight - summaries.log_draw_weight.max((0, 1)))
    weights /= weights.mean((0, 1))
    deviation = summaries.mean - (weights * summaries.mean).mean((0, 1))
    influence = weights * deviation
    with np.errstate(divide="ignore", invalid="ignore"):
        squared_error = influence.var((0, 1)) / _compute_ess(_split_chains(influence))
        return float(1 / np.mean(squared_error / (weights * deviation**2).mean((0, 1))))


def build_convergence_table(summaries: Summaries, row_names: Iterable) -> pd.DataFrame:
    """Return R-hat and ESS for every summary, and whether each meets `MAX_R_HAT` and `MIN_ESS`."""
    names = ["log-likelihood"]
    names += [f"{kind} at row {row}" for kind in ("mean", "log density") for row in row_names]
    draws = np.dstack([summaries.log_likelihood, summaries.mean, summaries.log_density])
    r_hat, ess = compute_r_hat_and_ess(draws)
    table = pd.DataFrame({"r_hat": r_hat, "ess": ess}, index=names)
    table = table[~table.index.duplicated()].copy()
    table.loc["weighted means"] = np.nan, compute_weighted_ess(summaries)
    table["converged"] = ~(table["r_hat"] > MAX_R_HAT) & (table["ess"] >= MIN_ESS)
    return table


def describe_failures(table: pd.DataFrame, max_count: int = 4) -> str:
    failed = table[~table["converged"]].sort_values("ess")
    if failed["ess"].isna().all():
        return "too few draws to judge"
    parts = [
        f"{name} (ESS {row.ess:.0f}" + (")" if np.isnan(row.r_hat) else f", R-hat {row.r_hat:.3f})")
        for name, row in failed.head(max_count).iterrows()
    ]
    return ", ".join(parts) + (
        f" and {len(failed) - max_count} more" if len(failed) > max_count else ""
    )
