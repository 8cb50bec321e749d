"""Validation of user-specified priors, and the hyperpriors that replace omitted ones."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike
from scipy.special import gammaln

from numpyro_bnp.conjugate.hyperprior import FlooredGamma, Hyperparameter
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.utils.pytrees import build_on_host

# Gamma(shape, rate) in standardized units. Its mass near zero lets the data pull a rate down by
# many orders of magnitude.
_RATE_HYPERPRIOR = 0.5, 1.0

# Per row; a few hundred times the rounding error of a double-precision sum of squares.
_RESOLUTION = 5e-14


def check_numbers(name: str, value: ArrayLike | None, max_ndim: int, positive: bool = True) -> None:
    """Validate that `value` is finite and, if `positive`, positive (definite, for a matrix)."""
    if value is None:
        return
    kinds = ["a number", "a number or a vector", "a number, a vector or a matrix"][max_ndim]
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be {kinds}, not {value!r}") from None
    if array.ndim > max_ndim:
        raise ValueError(f"{name} must be {kinds}, but has shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but is {value}")
    if array.ndim == 2:
        symmetric = array.shape == array.T.shape and np.allclose(array, array.T, atol=0, rtol=1e-6)
        diagonal = np.sqrt(np.abs(np.diag(array)))
        if not (symmetric and (np.diag(array) > 0).all()) or (
            np.linalg.eigvalsh(array / np.outer(diagonal, diagonal)).min() <= 0
        ):
            raise ValueError(f"{name} must be a symmetric positive definite matrix, but is {value}")
    elif positive and (array <= 0).any():
        raise ValueError(f"{name} must be positive, but is {value}")


def as_vector(name: str, value: ArrayLike, size: int) -> np.ndarray:
    array = np.asarray(value, dtype=float)
    if array.shape not in ((), (size,)):
        raise ValueError(f"{name} has shape {array.shape}, but these data need {size} values")
    return np.broadcast_to(array, size)


def as_matrix(name: str, value: ArrayLike, size: int) -> np.ndarray:
    """Return a (size, size) matrix. A number or a vector is its diagonal."""
    array = np.asarray(value, dtype=float)
    if array.ndim < 2:
        return np.diag(as_vector(name, array, size))
    if array.shape != (size, size):
        raise ValueError(f"{name} has shape {array.shape}, but these data need {(size, size)}")
    return array


def compute_rate_floor(scaling: Scaling) -> np.ndarray:
    """Return each rate's lower bound: half the sum of squared rounding errors of tied values."""
    return scaling.tied_scatter / 2


def build_hyperparameters(
    scaling: Scaling,
    precision: np.ndarray | None,
    default_precision: np.ndarray,
    rate: np.ndarray | None,
    floor: np.ndarray,
) -> Hyperparameter:
    """List the precisions and then the rates: fixed where they are given, and otherwise learned.

    A learned precision is exponential with mean `default_precision`; a learned rate stays above
    `floor`.
    """
    sizes = len(default_precision), len(floor)
    values = np.append(
        default_precision if precision is None else precision, 0.2 + floor if rate is None else rate
    )
    shapes = np.repeat([1.0, _RATE_HYPERPRIOR[0]], sizes)
    # Scaling the prior by 1 + floor keeps its mass above a high floor from underflowing.
    rates = np.append(1 / default_precision, _RATE_HYPERPRIOR[1] / (1 + floor))
    floors = np.append(np.zeros(sizes[0]), floor) + _RESOLUTION * scaling.num_rows
    learned = np.repeat([precision is None, rate is None], sizes)
    return build_on_host(Hyperparameter, values, shapes, rates, floors, learned)


def tabulate_log_constants(shapes: np.ndarray, max_count: int) -> np.ndarray:
    """Tabulate the evidence's gamma functions, for outputs with these inverse gamma shapes."""
    half_counts = np.arange(max_count + 2) / 2
    table = -len(shapes) * np.log(np.pi) * half_counts
    for shape, repeats in zip(*np.unique(shapes, return_counts=True), strict=True):
        table += repeats * (gammaln(shape + half_counts) - gammaln(shape))
    return table


class HyperSite(NamedTuple):
    """A NumPyro site for a part of a base measure's `hyper`."""

    name: str
    part: slice
    unit: Any  # converts standardized values to the data's units
    learned: bool


def sample_hyper(hyper: Hyperparameter, sites: list[HyperSite]) -> Hyperparameter:
    """Sample the learned sites, and return the hyperparameters in standardized units."""
    values = []
    for name, part, unit, learned in sites:
        value, shape, rate, floor, _ = (field[part] for field in hyper)
        if learned:
            prior = FlooredGamma(dist.Gamma(shape, rate / unit), low=floor * unit)
            value = numpyro.sample(name, prior.to_event(1)) / unit
        values.append(value)
    return hyper._replace(value=jnp.concatenate(values))


def get_hyper_values(values: Array, sites: list[HyperSite]) -> dict[str, Array]:
    """Return the learned sites' values, in the data's units."""
    return {name: values[..., part] * unit for name, part, unit, learned in sites if learned}
