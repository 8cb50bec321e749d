"""A built-in model under `PartitionGibbs`: `fit`'s moves, in double precision."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.samplers.numpyro_model.kernel import CustomKernel
from numpyro_bnp.samplers.numpyro_model.nuts import NutsOptions
from numpyro_bnp.samplers.registry import SITE_SAMPLERS
from numpyro_bnp.samplers.report import Report
from numpyro_bnp.samplers.sampler import Setup, SiteSampler
from numpyro_bnp.utils.precision import pack, unpack, wrap_in_double_precision
from numpyro_bnp.utils.variates import split, uniform


@jax.tree_util.register_static
@dataclass(frozen=True)
class ResolvedModel:
    """A resolved model. It compares by what it took from the data, so that chains stack."""

    given: BuiltInModel
    values: tuple
    model: BuiltInModel = field(compare=False)

    @classmethod
    def from_arrays(cls, given: BuiltInModel, x: Any, y: Any) -> Self:
        model = given.resolve_priors_from_arrays(x, y)
        leaves, structure = jax.tree.flatten(
            (model.scaling, getattr(model.family, "_statistics", None))
        )
        return cls(given, (structure, *(np.asarray(leaf).tobytes() for leaf in leaves)), model)

    def copy(self) -> Any:
        """Copy the scaling, since JAX must not trace one NumPy array in both precisions."""
        model = copy.copy(self.model)
        model.scaling = copy.deepcopy(model.scaling)
        return model


class _Chain(NamedTuple):
    state: Any  # packed
    resolved: ResolvedModel


def _set_up(resolved: ResolvedModel, x: Any, y: Any) -> Setup:
    model = resolved.copy()
    x, y = (array.astype(float) for array in unpack((x, y)))
    scaling = model.scaling
    x, y = x.reshape(len(y), scaling.num_covariates), y if scaling.num_responses > 1 else y.ravel()
    return SITE_SAMPLERS[model.sampler_name].set_up_traced(model, model.family.rows(scaling, x, y))


def _start(key_data: Array, resolved: ResolvedModel, x: Any, y: Any) -> _Chain:
    setup = _set_up(resolved, x, y)
    dispersion_key, key = split(lax.bitcast_convert_type(key_data, jnp.uint64))
    prior = jax.tree.map(jnp.asarray, setup.prior)
    state = setup.sampler.initialize_state(
        key, prior, uniform(dispersion_key), setup.capacity, True
    )
    return _Chain(pack(state), resolved)


@dataclass(frozen=True)
class _Step:
    """One sweep, whose sites have this `dtype`. It is hashable, so that its export is reused."""

    dtype: np.dtype

    def __call__(
        self, key_data: Array, chain: _Chain, iteration_info: tuple, x: Any, y: Any
    ) -> tuple:
        setup, key = _set_up(chain.resolved, x, y), lax.bitcast_convert_type(key_data, jnp.uint64)
        sampler, (iteration, num_warmup) = cast(SiteSampler, setup.sampler), iteration_info
        state = sampler.refresh_state(unpack(chain.state))
        state, snapshot, infos = sampler.run_sweep(key, state, iteration, num_warmup, True)
        sites, *counts = sampler.get_sites(setup.model, snapshot, len(y))
        sites = jax.tree.map(
            lambda a: a.astype(self.dtype if a.dtype == float else jnp.int32), sites
        )
        is_full = sampler.is_full(snapshot, True)
        return sites, *counts, is_full, infos, chain._replace(state=pack(state))


class BuiltInKernel:
    def __init__(self, model: BuiltInModel) -> None:
        self.model = model

    def build_initializer(self, init_params: Any, args: tuple, kwargs: dict) -> Callable:
        if init_params is not None:
            raise ValueError(
                f"init_params must be None for {self.model.title}, which draws its initial state, "
                f"got {type(init_params).__name__}"
            )
        x, y = _bind_arguments(*args, **kwargs)
        arguments = ResolvedModel.from_arrays(self.model, x, y), *_pack_arguments(x, y)

        def start(key: PRNGKeyArray, init_params: None) -> tuple[Report, Any]:
            chain = wrap_in_double_precision(_start)(_draw_key_data(key), *arguments)
            # MCMC keeps no draw of the first state, so its sites need only the right shapes.
            shapes = jax.eval_shape(
                lambda: self.step(key, chain, (jnp.int32(0), jnp.int32(0)), args, kwargs)[0]
            )
            return jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes), chain

        return start

    def step(
        self, key: PRNGKeyArray, chain: Any, iteration_info: tuple, args: tuple, kwargs: dict
    ) -> tuple[Report, Any]:
        arguments = _pack_arguments(*_bind_arguments(*args, **kwargs))
        function = wrap_in_double_precision(_Step(jnp.result_type(float)))
        *fields, chain = function(_draw_key_data(key), chain, iteration_info, *arguments)
        return Report.without_nuts(*fields), chain


def build_kernel(model: Callable, options: NutsOptions) -> BuiltInKernel | CustomKernel:
    """Choose the model's `SiteSampler` if it has one, and otherwise the one for any model."""
    sampler_name = model.sampler_name if isinstance(model, BuiltInModel) else None
    if sampler_name == "restricted":
        raise TypeError(
            "model cannot be a RestrictedDPMixture, which has no NumPyro kernel: use bnp.fit"
        )
    if sampler_name in SITE_SAMPLERS:
        return BuiltInKernel(cast(BuiltInModel, model))
    return CustomKernel(model, options)


def _draw_key_data(key: PRNGKeyArray) -> Array:
    return jax.random.bits(key, (2,), jnp.uint32)


def _bind_arguments(x: Any = None, y: Any = None) -> tuple[Any, Any]:
    if y is None:
        raise ValueError("PartitionGibbs needs data: call mcmc.run(key, x, y)")
    return x, y


def _pack_arguments(x: Any, y: Any) -> tuple[Any, Any]:
    """NumPy's doubles reach the sampler whole, unless `jit_model_args` has rounded them."""
    arrays = np.empty((len(y), 0)) if x is None else x, y
    return pack(
        tuple(a.astype(float) if isinstance(a, jax.Array) else np.array(a, float) for a in arrays)
    )
