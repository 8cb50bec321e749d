"""A family made of any NumPyro prior and likelihood."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.generic import GenericBase, Likelihood
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase, LinearPosterior
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families import numpyro_components
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.gaussian import Gaussian
from numpyro_bnp.families.numpyro_components import NumPyroComponents
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.utils.pytrees import pytree, static
from numpyro_bnp.utils.variates import Key, as_jax_key

_NUM_PRIOR_DRAWS = 101
_MODEL_SITES = "x", "y", "cluster", "concentration", "log_weights", "row", "component"


def _build_batched_distribution(function: Callable, sites: Sites, x: Array) -> dist.Distribution:
    """Map `function` over the first axis of `sites` and `x`, into one batched distribution."""
    return numpyro_components.with_batch_shape(jax.vmap(function)(sites, x), (len(x),))


def _log_prob(distribution: dist.Distribution, y: Array) -> Array:
    value = y.astype(int) if distribution.support.is_discrete else y
    return jnp.where(distribution.support(value), distribution.log_prob(value), -jnp.inf)


@pytree
class CustomLikelihood(Likelihood):
    center: Float[Array, " covariates"]
    scale: Float[Array, " covariates"]
    prior_median: Float[Array, " size"]  # in unconstrained coordinates
    family: "CustomFamily" = static()

    is_smooth: ClassVar[bool] = False

    def size(self, surrogate: LinearGaussianBase) -> int:
        return len(self.prior_median)

    def log_prior(self, surrogate: LinearGaussianBase, atom: Array) -> Array:
        total = jnp.zeros(())
        for distribution, transform, free in self.family.pieces(atom).values():
            value = transform(free)
            total += (
                distribution.log_prob(value).sum()
                + transform.log_abs_det_jacobian(free, value).sum()
            )
        return total

    def draw_prior(self, key: Key, surrogate: LinearGaussianBase, count: int) -> Array:
        return self.family.draw_atoms(as_jax_key(key), count)

    def start(self, surrogate: LinearGaussianBase, posterior: LinearPosterior) -> Array:
        return self.prior_median

    def _build_distribution(self, atom: Array, inputs: Array) -> dist.Distribution:
        sites, x = self.family.parameters(atom), self.center + self.scale * inputs[:, 1:]
        return _build_batched_distribution(lambda _, row: self.family.likelihood(sites, row), {}, x)

    def log_density(self, atom: Array, inputs: Array, extra: Array, y: Array) -> Array:
        return _log_prob(self._build_distribution(atom, inputs), y)

    def build_components(self, atom: Array, inputs: Array, extra: Array) -> NumPyroComponents:
        return NumPyroComponents.at_rows(
            self._build_distribution(atom, inputs), len(inputs), jnp.arange(len(inputs))
        )


class CustomFamily(Family):
    """Regression defined by a NumPyro prior and likelihood, whose parameters NUTS updates.

    In each cluster::

        params[name] ~ prior[name]
        y | x ~ likelihood(params, x)

    Args:
        prior: A dict from the name of each of a cluster's parameters to its continuous NumPyro
            distribution.
        likelihood: A function of one cluster's parameters, as a dict, and of one row of
            covariates, with shape (num_covariates,) and in the data's units. It returns the
            scalar NumPyro distribution of that row's y.

    Raises:
        TypeError: If `prior` is not a non-empty dict of continuous distributions, or `likelihood`
            is not callable.
        ValueError: If a parameter has a reserved site name, such as "cluster".

    Example:
        >>> family = bnp.CustomFamily(
        ...     prior={"coef": dist.Normal(0, 2).expand([2]), "scale": dist.HalfNormal(1)},
        ...     likelihood=lambda params, x: dist.Gumbel(
        ...         params["coef"][0] + x @ params["coef"][1:], params["scale"]
        ...     ),
        ... )
        >>> list(bnp.EDPMixture(family=family).family.prior)
        ['coef', 'scale']
    """

    def __init__(self, prior: Mapping[str, dist.Distribution], likelihood: Callable) -> None:
        if not isinstance(prior, Mapping) or not prior or not callable(likelihood):
            raise TypeError(
                "CustomFamily takes a non-empty dict of priors and a likelihood function, "
                f"got prior={prior!r} and likelihood={likelihood!r}"
            )
        for name, distribution in prior.items():
            if not isinstance(distribution, dist.Distribution) or distribution.support.is_discrete:
                raise TypeError(
                    f"the prior of {name!r} must be a continuous NumPyro distribution, "
                    f"got {type(distribution).__name__}"
                )
            if name in _MODEL_SITES:
                raise ValueError(f"the models have a site {name!r} already; rename the parameter")
        self.prior, self.likelihood = dict(prior), likelihood
        self._sample_distribution: Any = None

    def _priors(self) -> dict[str, dist.Distribution]:
        # Copied, because JAX must not receive the same NumPy array in both precisions.
        return {
            k: distribution.to_event(len(distribution.batch_shape))
            for k, distribution in copy.deepcopy(self.prior).items()
        }

    def pieces(self, atom: Array) -> dict[str, tuple[dist.Distribution, Any, Array]]:
        """Return each parameter's prior, constraining transform and unconstrained value."""
        pieces, start = {}, 0
        for name, distribution in self._priors().items():
            transform = dist.biject_to(distribution.support)
            shape = transform.inverse_shape(distribution.shape())
            pieces[name] = (
                distribution,
                transform,
                atom[start : start + math.prod(shape)].reshape(shape),
            )
            start += math.prod(shape)
        return pieces

    def parameters(self, atom: Array) -> Sites:
        return {name: transform(free) for name, (_, transform, free) in self.pieces(atom).items()}

    def draw_atoms(self, key: Array, count: int) -> Array:
        distributions = self._priors().values()
        pairs = zip(jax.random.split(key, len(distributions)), distributions, strict=True)
        draws = [
            dist.biject_to(distribution.support).inv(distribution.sample(key, (count,)))
            for key, distribution in pairs
        ]
        return jnp.nan_to_num(jnp.hstack([draw.reshape(count, -1) for draw in draws]).astype(float))

    def _sample_prior(self) -> np.ndarray:
        with jax.ensure_compile_time_eval():
            return np.array(self.draw_atoms(jax.random.key(0), _NUM_PRIOR_DRAWS), float)

    @property
    def is_discrete(self) -> bool:
        return bool(self._sample_distribution.support.is_discrete)

    @property
    def num_classes(self) -> int | None:
        return numpyro_components.count_classes(self._sample_distribution)

    @property
    def is_fitted(self) -> bool:
        return self._sample_distribution is not None

    def description(self) -> dict[str, str]:
        """Return the type and shape of each prior, which identify the family in a saved fit."""
        return {
            k: f"{type(distribution).__name__}{list(distribution.shape())}"
            for k, distribution in self.prior.items()
        }

    def fingerprint(self, training: TrainingSet) -> list[float]:
        """Return log densities at fixed points, to detect a change in `prior` or `likelihood`."""
        x = np.nanmean(training.x, axis=0)[list(training.layout.regressors)]
        y = np.quantile(training.y, [0.1, 0.5, 0.9], method="lower")
        values = []
        for atom in np.sin(np.outer([1, 2, 3], 1 + np.arange(self._sample_prior().shape[1]))):
            sites = self.parameters(jnp.asarray(atom))
            values += [
                distribution.log_prob(sites[name]) for name, distribution in self._priors().items()
            ]
            with dist.distribution.validation_enabled(False):
                distribution = self.likelihood(sites, jnp.asarray(x))
                values += list(_log_prob(distribution, jnp.asarray(y)))
        # Far tails overflow in single precision.
        return np.clip(np.nan_to_num(np.array(values, float), nan=-np.inf), -1e6, 1e6).tolist()

    def reset(self) -> Self:
        """Return an unresolved copy. It is recompiled, so `likelihood` rereads its closure."""
        family = copy.copy(self)
        family._sample_distribution = None
        return family

    def resolve(self, training: TrainingSet) -> Self:
        family = self if self.is_fitted else self.reset()
        family.validate_likelihood(training)
        return family

    def validate_likelihood(self, training: TrainingSet) -> None:
        """Call `likelihood` at prior draws, to record its distribution and to validate y."""
        x = np.nanmean(training.x, axis=0)[list(training.layout.regressors)]
        with jax.ensure_compile_time_eval():
            sites = jax.vmap(self.parameters)(jnp.asarray(self._sample_prior()))
            distribution = self.likelihood(jax.tree.map(lambda a: a[0], sites), jnp.asarray(x))
            if not isinstance(distribution, dist.Distribution) or distribution.shape():
                found = (
                    f"one of shape {distribution.shape()}"
                    if hasattr(distribution, "event_shape")
                    else repr(distribution)
                )
                raise TypeError(f"likelihood must return a distribution of one number, not {found}")
            distinct, inverse = np.unique(training.y, return_inverse=True)
            holds = jax.vmap(lambda each: self.likelihood(each, jnp.asarray(x)).support(distinct))(
                sites
            )
        rule = f"it lies outside the support of {type(distribution).__name__}"
        training.raise_if_invalid_responses(~np.take(np.asarray(holds).any(0), inverse), rule)
        self._sample_distribution = distribution

    def base(self, scaling: Scaling, max_count: int) -> GenericBase:
        surrogate = Gaussian(rate=0.3 * scaling.scale[-1] ** 2).base(scaling, max_count)
        fixed = surrogate.hyper._replace(learned=np.zeros(surrogate.width, bool))  # type: ignore[arg-type]
        center, scale = scaling.center[:-1].copy(), scaling.scale[:-1].copy()
        fields: Any = center, scale, np.median(self._sample_prior(), axis=0), self
        return GenericBase(surrogate.with_hyper(fixed), CustomLikelihood(*fields))

    def sample_atoms(self, scaling: Scaling, base: GenericBase) -> Sites:
        return {
            name: numpyro.sample(name, distribution)
            for name, distribution in self._priors().items()
        }

    def get_site_values(self, scaling: Scaling, atoms: Array) -> Sites:
        return jax.vmap(self.parameters)(atoms)

    def distribution(self, sites: Sites, x: Array) -> dist.Distribution:
        count = len(next(iter(sites.values())))
        shape = jnp.broadcast_shapes((count,), x.shape[:-1])
        index = jnp.broadcast_to(jnp.arange(count), shape).ravel()
        rows = jnp.broadcast_to(x, (*shape, x.shape[-1])).reshape(len(index), -1)
        distribution = _build_batched_distribution(
            self.likelihood, jax.tree.map(lambda a: a[index], sites), rows
        )
        distribution = jax.tree.map(
            lambda array: array.reshape(*shape, *array.shape[1:]), distribution
        )
        return numpyro_components.with_batch_shape(distribution, shape)
