"""`PartitionGibbs`: the kernel for NumPyro's `MCMC`."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.samplers.kernel import build_kernel
from numpyro_bnp.samplers.numpyro_model.kernel import StructureWarning
from numpyro_bnp.samplers.numpyro_model.nuts import NutsOptions


class TruncationWarning(UserWarning):
    """The last component of a truncation is often occupied, which affects the posterior."""


def is_often_full(num_full: Any, num_draws: Any) -> Any:
    """Return whether `num_full` exceeds 5 plus a tenth of `num_draws`; fewer are harmless."""
    return num_full > 5 + num_draws // 10


_WARNINGS = (
    TruncationWarning(
        "The truncation is often full, which affects the posterior. Increase the truncation."
    ),
    StructureWarning(
        "Joint updates are often rejected, because the model has dependencies between sites that "
        "were not detected at initialization. The draws are valid, but the chain may mix slowly."
    ),
)


class PartitionGibbsState(NamedTuple):
    """The state of `PartitionGibbs`. Any field may be named in `extra_fields`."""

    z: dict[str, Array]  # the latent and deterministic sites, in the data's units
    num_clusters: Array  # of the outermost label site: response clusters, for the EDP
    num_covariate_clusters: Array  # of the innermost one
    truncation_full: Array
    diverging: Array  # whether a Hamiltonian trajectory diverged
    num_steps: Array  # this and the next describe the step of NUTS
    accept_prob: Array
    checks_passed: Array  # whether the updates that rely on the model's structure were accepted
    num_jumps: Array  # accepted splits, merges, births and deaths, in a user's model
    moves: MoveInfos  # each named move's attempts and acceptances
    i: Array
    warning_counts: Array  # draws with a full truncation, and with a failed check; -1 once reported
    num_warmup: Array
    chain: Any  # the underlying sampler's state
    rng_key: PRNGKeyArray


class PartitionGibbs(MCMCKernel):
    """Gibbs updates of a model's labels, and conjugate draws or NUTS for the other sites.

    Use it as `MCMC(PartitionGibbs(model), ...)`. The target is the model as written, and each chain
    starts from a random number of clusters. A `TruncationWarning` is issued when the last component
    is occupied in more than a tenth of a chain's draws.

    Args:
        model: any NumPyro model, or a built-in one. The joint and conditional models run the moves
            of `bnp.fit`, and ignore the other two options.
        target_accept_prob: the target of NUTS's step size adaptation; increase it if there are
            divergences.
        max_tree_depth: the maximum depth of NUTS's trajectory tree.

    Raises:
        TypeError: if `model` is not a model function or instance, or is a `RestrictedDPMixture`.
        ValueError: if `target_accept_prob` is outside (0, 1), or `max_tree_depth` is below 1.

    Example:
        >>> def model(x, y=None):
        ...     slope = numpyro.sample("slope", dist.Normal(0, 3).expand([2]).to_event(1))
        ...     with numpyro.plate("row", len(x)):
        ...         z = numpyro.sample("z", dist.Categorical(jnp.array([0.5, 0.5])))
        ...         numpyro.sample("y", dist.Normal(slope[z] * x, 0.5), obs=y)
        >>> x = np.linspace(1, 2, 20)
        >>> options = {"num_warmup": 100, "num_samples": 100, "progress_bar": False}
        >>> mcmc = numpyro.infer.MCMC(bnp.PartitionGibbs(model), **options)
        >>> mcmc.run(jax.random.key(0), x, x * np.tile([-2, 2], 10))
        >>> mcmc.get_samples()["z"].shape
        (100, 20)
    """

    sample_field = "z"
    default_fields = ("z", "diverging", "num_clusters", "num_covariate_clusters", "truncation_full")

    def __init__(
        self, model: Callable, *, target_accept_prob: float = 0.8, max_tree_depth: int = 10
    ) -> None:
        if not callable(model) or isinstance(model, type):
            raise TypeError(
                f"model must be a NumPyro model, or one such as bnp.EDPMixture(), not {model!r}"
            )
        if not 0 < target_accept_prob < 1:
            raise ValueError(f"target_accept_prob must lie in (0, 1), not {target_accept_prob}")
        self._options = NutsOptions(
            target_accept_prob, validate_count("max_tree_depth", max_tree_depth)
        )
        self._set_model(model)

    def _set_model(self, model: Callable) -> None:
        self.model = model
        self._kernel = build_kernel(model, self._options)

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: Any = None,
        model_args: tuple = (),
        model_kwargs: dict | None = None,
    ) -> PartitionGibbsState:
        """Return the initial state: of one chain, or of one for each of a batch of keys."""
        starter = self._kernel.build_initializer(init_params, model_args, model_kwargs or {})

        def start(key: PRNGKeyArray, init_params: Any) -> PartitionGibbsState:
            key, start_key = jax.random.split(key)
            report, chain = starter(start_key, init_params)
            counters = jnp.int32(0), jnp.zeros(len(_WARNINGS), jnp.int32), jnp.int32(num_warmup)
            return PartitionGibbsState._make([*report, *counters, chain, key])

        return jax.jit(start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, init_params)

    def sample(
        self, state: PartitionGibbsState, model_args: tuple, model_kwargs: dict | None
    ) -> PartitionGibbsState:
        """Run one sweep from `state`, issue any warning that is due, and return the next state."""

        def step(state: PartitionGibbsState) -> PartitionGibbsState:
            key, step_key = jax.random.split(state.rng_key)
            report, chain = self._kernel.step(
                step_key, state.chain, (state.i, state.num_warmup), model_args, model_kwargs or {}
            )
            warning_flags = jnp.array([report.truncation_full, ~report.checks_passed])
            counted = warning_flags & (state.i >= state.num_warmup) & (state.warning_counts >= 0)
            counters = state.i + 1, state.warning_counts + counted, state.num_warmup
            return PartitionGibbsState._make([*report, *counters, chain, key])

        state = (step if is_prng_key(state.rng_key) else jax.vmap(step))(state)
        num_draws = jnp.maximum(state.i - state.num_warmup, 0)[..., None]
        due = is_often_full(state.warning_counts, num_draws)
        lax.cond(due.any(), partial(jax.debug.callback, _warn, due), lambda: None)
        return state._replace(warning_counts=jnp.where(due, -1, state.warning_counts))

    def refresh(
        self, state: PartitionGibbsState, model_args: tuple, model_kwargs: dict | None
    ) -> PartitionGibbsState:
        """Return `state` unchanged, since it caches nothing that depends on other blocks' sites."""
        return state

    def wrap_model(self, wrapper: Callable) -> Self:
        """Return a copy of this kernel whose model is `wrapper(model)`."""
        kernel = copy.copy(self)
        kernel._set_model(wrapper(self.model))
        return kernel

    def get_diagnostics_str(self, state: PartitionGibbsState) -> str:
        """Return the number of clusters as text for the progress bar."""
        return f"{state.num_clusters} clusters"


def _warn(due: Any) -> None:
    for index, warning in enumerate(_WARNINGS):
        if due[..., index].any():
            warnings.warn(warning, stacklevel=1)
