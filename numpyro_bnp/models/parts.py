"""Argument validation and sample sites that the models share."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.distributions.sticks import StickBreakingLogWeights
from numpyro_bnp.families.priors import check_numbers, sample_hyper
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.utils.pytrees import build_on_host

type Concentration = float | dist.Gamma

DEFAULT_NESTED_TRUNCATION = 20, 30

# Keeps a concentration's reciprocal finite in single precision.
_MIN_CONCENTRATION = 1e-30


def validate_discount(discount: float) -> float:
    if not isinstance(discount, numbers.Real) or not 0 <= float(discount) < 1:
        raise ValueError(f"discount must be a number from 0 to below 1, not {discount!r}")
    return float(discount)


def validate_nested_truncation(truncation: int | tuple[int, int] | None) -> tuple[int, ...] | None:
    if truncation is None:
        return None
    pair = truncation if isinstance(truncation, tuple | list) else (truncation, truncation)
    if len(pair) != 2:
        raise ValueError(f"truncation must be a number or a pair, not {truncation!r}")
    return tuple(validate_count("truncation", size) for size in pair)


def validate_concentration(name: str, value: Concentration | None) -> Concentration:
    if value is None:
        return dist.Gamma(1.0, 1.0)
    if isinstance(value, dist.Gamma):
        check_numbers(f"the shape of {name}", value.concentration, 0)
        check_numbers(f"the rate of {name}", value.rate, 0)
        return value
    if isinstance(value, dist.Distribution):
        raise TypeError(f"{name} must be a number or a Gamma, not a {type(value).__name__}")
    check_numbers(name, value, 0)
    return float(value)


def build_concentration_hyper(prior: Concentration, shape: tuple[int, ...]) -> Hyperparameter:
    if isinstance(prior, dist.Gamma):
        gamma = float(prior.concentration), float(prior.rate)
        fields = gamma[0] / gamma[1], *gamma, _MIN_CONCENTRATION, True
    else:
        fields = prior, 1.0, 1.0, _MIN_CONCENTRATION, False
    return build_on_host(Hyperparameter, *(np.full(shape, field) for field in fields))


def sample_sticks(
    prefix: str, prior: Concentration, truncation: int, discount: float = 0.0
) -> Array:
    """Sample the concentration site, if it is learned, and the stick-breaking log-weights."""
    if isinstance(prior, dist.Gamma):
        prior = numpyro.sample(f"{prefix}concentration", prior)
    return numpyro.sample(
        f"{prefix}log_weights", StickBreakingLogWeights(prior, truncation, discount)
    )


def sample_atoms(kernel: Any, scaling: Scaling, plates: str, shape: tuple[int, ...]) -> Sites:
    """Sample the sites of a family or covariate kernel; return the atoms flattened to one axis."""
    base = kernel.base(scaling, 0)
    base = base.with_hyper(sample_hyper(base.hyper, kernel.list_hyper_sites(scaling)))
    with numpyro.plate_stack(plates, shape):
        sites = kernel.sample_atoms(scaling, base)
    return {name: value.reshape(-1, *value.shape[len(shape) :]) for name, value in sites.items()}


def as_columns(x: Any, num_rows: int) -> Array:
    """Return x, which may be traced, as a matrix."""
    columns = jnp.zeros((num_rows, 0)) if x is None else jnp.asarray(x, float)
    return columns[:, None] if columns.ndim == 1 else columns


def check_width(scaling: Scaling, width: int) -> None:
    if width != scaling.num_covariates:
        raise ValueError(
            f"x has {width} columns, but the priors were resolved on {scaling.num_covariates}"
        )


def check_concrete(signature: str, y: Any, *others: Any) -> None:
    """Raise ValueError if `y` is None or an array is traced: default priors need concrete data."""
    if y is None or any(isinstance(array, jax.core.Tracer) for array in (y, *others)):
        raise ValueError(
            "the default priors depend on the data, so without concrete x and y they "
            f"must be resolved first: use model.with_priors_from({signature})"
        )


def build_mixture(labels: Any, components: dist.Distribution) -> dist.MixtureSameFamily:
    """Build a `MixtureSameFamily` whose components may have a parameterized support.

    NumPyro rejects such supports, as of a categorical, even if all the components share one.
    """
    stand_in = dist.Normal().expand(components.shape()).to_event(components.event_dim)
    mixture = dist.MixtureSameFamily(labels, stand_in)
    mixture._component_distribution = components
    return mixture
