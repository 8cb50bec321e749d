"""What a concentration implies for the number of clusters, and for the truncation.

These run on the host in double precision. A concentration is a number or a NumPyro Gamma prior.
"""

import bisect
from typing import overload

import numpy as np
from jaxtyping import Float
from numpyro.distributions import Gamma
from scipy import optimize, special

from numpyro_bnp.utils.distribution_arguments import as_size, require

type Concentration = float | Gamma

_MINIMUM = 1e-13  # a smaller concentration behaves as zero does
_TAIL = 1e-30
_STEP = 0.25


def _build_gamma_nodes(
    shape: float, rate: float, sharpness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return trapezoid nodes and weights in t, for concentration softplus(t)² / (rate + sharpness).

    The prior times exp(-sharpness * concentration) has about the same width in t at any shape.
    """
    ends = np.array([special.gammaincinv(shape, _TAIL), special.gammainccinv(shape, _TAIL)]) / rate
    roots = np.sqrt(np.maximum(ends, _MINIMUM) * (rate + sharpness))
    low, high = roots + np.log(-np.expm1(-roots))
    t = np.arange(low, high, _STEP)
    root = np.logaddexp(0, t)
    nodes = root**2 / (rate + sharpness)
    density = np.exp(shape * np.log(rate * nodes) - rate * nodes - special.gammaln(shape))
    weights = density * 2 * special.expit(t) / root * _STEP
    return np.append(_MINIMUM, nodes), np.append(max(1 - weights.sum(), 0), weights)


def _build_nodes(
    name: str, prior: Concentration, sharpness: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return values of a concentration, and weights that average over its prior."""
    if isinstance(prior, Gamma) and prior.batch_shape == ():
        shape, rate = (np.asarray(part, float).item() for part in (prior.concentration, prior.rate))
        return _build_gamma_nodes(shape, rate, sharpness)
    value: np.ndarray = np.asarray(prior)
    if value.ndim > 0 or value.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be one number or one Gamma distribution, but is {prior!r}")
    require(0 < value <= 1e9, f"{name} must be positive and at most 1e9, but is {value}")
    return np.array([value], float), np.ones(1)


def _compute_mean_count(num_rows: int, concentration: np.ndarray) -> np.ndarray:
    harmonic = special.digamma(concentration + num_rows) - special.digamma(concentration + 1)
    return 1 + concentration * harmonic


def _log_rising(base: np.ndarray, count: int) -> np.ndarray:
    return special.loggamma(base + count) - special.loggamma(base)


def num_clusters_pmf(num_rows: int, concentration: Concentration) -> Float[np.ndarray, " counts"]:
    r"""Return the prior distribution of the number of clusters of a Dirichlet process.

    It also applies to an EDP's outer clusters. For n rows and a concentration alpha, the
    generating function of the number of clusters k is

    .. math::
        E[z^k] = \prod_{i=0}^{n-1} \frac{\alpha z + i}{\alpha + i}

    A Fourier transform inverts it, so errors are absolute: about
    `1e-15 * (num_rows + concentration)`.

    Args:
        num_rows: The number of rows, as a positive Python integer.
        concentration: A positive number up to 1e9, or a `dist.Gamma` prior to average over.

    Returns:
        Array of shape (num_rows + 1,), with P(k clusters) for k = 0, ..., num_rows.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> bnp.num_clusters_pmf(3, 1.0).round(3).tolist()
        [0.0, 0.333, 0.5, 0.167]
    """
    num_rows = as_size("num_rows", num_rows)
    nodes, weights = _build_nodes("concentration", concentration, sharpness=1 + np.log(num_rows))
    pmf = np.zeros(num_rows + 1)
    for node, weight in zip(nodes[weights > 1e-17], weights[weights > 1e-17], strict=True):
        # The count is a sum of Bernoulli draws, so Bernstein's inequality bounds its tails.
        mean = _compute_mean_count(num_rows, node)
        reach = 25 + 9 * np.sqrt(mean)
        counts = np.arange(max(1, int(mean - reach)), min(num_rows, int(mean + reach)) + 1)
        size = len(counts) | 1  # odd, to avoid the poles of the gamma function
        circle = np.exp(-2j * np.pi * np.arange(size // 2 + 1) / size)
        logs = _log_rising(node * circle, num_rows)
        pmf[counts] += weight * np.fft.irfft(np.exp(logs - logs[0]), size)[counts % size]
    return np.maximum(pmf, 0)


def expected_num_clusters(
    num_rows: int, concentration: Concentration, inner_concentration: Concentration | None = None
) -> float:
    r"""Return the prior mean number of a DP's clusters, or of an EDP's inner clusters.

    For a DP with n rows and a concentration alpha, it is

    .. math::
        \sum_{i=0}^{n-1} \frac{\alpha}{\alpha + i}

    Args:
        num_rows: The number of rows, as a positive Python integer.
        concentration: A positive number up to 1e9, or a `dist.Gamma` prior to average over.
        inner_concentration: For an EDP, the inner concentration, in the same form. Each outer
            cluster draws its own value from a Gamma prior. None (the default) means a DP.

    Returns:
        The expected number of clusters; for an EDP, the total over all outer clusters.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> round(bnp.expected_num_clusters(100, 1.0), 3)
        5.187
    """
    num_rows = as_size("num_rows", num_rows)
    nodes, weights = _build_nodes("concentration", concentration)
    if inner_concentration is None:
        return float(weights @ _compute_mean_count(num_rows, nodes))
    sizes = np.arange(1, num_rows + 1)
    inner_given_size, size_of_own_cluster = np.zeros((2, num_rows))
    for node, weight in zip(*_build_nodes("inner_concentration", inner_concentration), strict=True):
        inner_given_size += weight * np.cumsum(node / (node + (sizes - 1)))
    for node, weight in zip(nodes, weights, strict=True):
        ratios = np.append(node, num_rows - sizes[:-1]) / (node + (num_rows - sizes))
        size_of_own_cluster += weight * np.cumprod(ratios)
    return float(num_rows * size_of_own_cluster @ (inner_given_size / sizes))


def concentration_prior(num_rows: int, expected_clusters: float, shape: float = 2.0) -> Gamma:
    """Return the Gamma prior under which a DP has a given expected number of clusters.

    Args:
        num_rows: The number of rows, as a positive Python integer.
        expected_clusters: The prior mean number of clusters, strictly between 1 and `num_rows`.
        shape: The positive shape of the Gamma prior; 2 by default.

    Returns:
        A `dist.Gamma` with this shape, whose rate solves
        `expected_num_clusters(num_rows, prior) == expected_clusters`.

    Raises:
        ValueError: If an argument is out of range, or no rate gives `expected_clusters`.

    Example:
        >>> prior = bnp.concentration_prior(1000, expected_clusters=5)
        >>> round(bnp.expected_num_clusters(1000, prior), 3)
        5.0
    """
    num_rows = as_size("num_rows", num_rows)
    require(0 < shape < np.inf, f"shape must be positive and finite, but is {shape}")
    require(
        1 < expected_clusters < num_rows,
        f"expected_clusters must be above 1 and below {num_rows}, but is {expected_clusters}",
    )

    def excess(log_mean: float) -> float:
        nodes, weights = _build_gamma_nodes(shape, shape / np.exp(log_mean), 0)
        return weights @ _compute_mean_count(num_rows, nodes) - expected_clusters

    # Above this bracket, the difference of digammas in the mean count is lost to rounding.
    bracket = np.log([1e-9, 1e8 * num_rows])
    require(
        excess(bracket[0]) < 0 < excess(bracket[1]),
        f"no Gamma prior of shape {shape} expects {expected_clusters} clusters; raise the shape",
    )
    return Gamma(shape, float(shape / np.exp(optimize.brentq(excess, *bracket))))


def _find_min_truncation(name: str, prior: Concentration, probability: float) -> int:
    """Return the smallest K such that P(a row's component index exceeds K) <= `probability`."""
    nodes, weights = _build_nodes(name, prior)

    def suffices(size: int) -> bool:
        return weights @ np.exp(-size * np.log1p(1 / nodes)) <= probability

    return bisect.bisect_left(range(2**62), True, lo=1, key=suffices)


@overload
def required_truncation(
    num_rows: int, concentration: Concentration, *, error: float = ...
) -> int: ...
@overload
def required_truncation(
    num_rows: int,
    concentration: Concentration,
    inner_concentration: Concentration,
    *,
    error: float = ...,
) -> tuple[int, int]: ...
def required_truncation(
    num_rows: int,
    concentration: Concentration,
    inner_concentration: Concentration | None = None,
    *,
    error: float = 0.01,
) -> int | tuple[int, int]:
    r"""Return the truncation beyond which at most `error` rows are expected.

    For a DP with n rows and a concentration alpha, it is the smallest K with

    .. math::
        n \, E\left[\left(\frac{\alpha}{1 + \alpha}\right)^K\right] \le \text{error}

    This bounds the total variation distance between the prior distributions of the data with and
    without the truncation. Each of an EDP's two levels is allowed half of the error.

    Args:
        num_rows: The number of rows, as a positive Python integer.
        concentration: A positive number up to 1e9, or a `dist.Gamma` prior to average over.
        inner_concentration: For an EDP, the inner concentration, in the same form. None (the
            default) means a DP.
        error: The bound, strictly between 0 and 1; 0.01 by default.

    Returns:
        K for a DP, or the pair (K, L) of outer and inner truncations for an EDP.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> bnp.required_truncation(1000, 1.0)
        17
        >>> bnp.required_truncation(1000, 1.0, inner_concentration=1.0)
        (18, 18)
    """
    require(0 < error < 1, f"error must be between 0 and 1, but is {error}")
    probability = error / as_size("num_rows", num_rows)
    if inner_concentration is None:
        return _find_min_truncation("concentration", concentration, probability)
    return (
        _find_min_truncation("concentration", concentration, probability / 2),
        _find_min_truncation("inner_concentration", inner_concentration, probability / 2),
    )
