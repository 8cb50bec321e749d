"""`from_mcmc` and `to_arviz`: predictions, partitions and export for a run of NumPyro's `MCMC`."""

from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC

from numpyro_bnp.models.conditional import ConditionalModel
from numpyro_bnp.models.grouped import GroupedEDP
from numpyro_bnp.models.joint import JointModel
from numpyro_bnp.posterior.prediction.univariate import Prediction
from numpyro_bnp.results.partitions import PartitionMethods
from numpyro_bnp.samplers.numpyro_model import draws as custom_draws
from numpyro_bnp.samplers.numpyro_model.analyzer import ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.blocks import find_term_assignments
from numpyro_bnp.samplers.numpyro_model.plan import Plan, make_plan
from numpyro_bnp.samplers.numpyro_model.program import Program


class MCMCFit(PartitionMethods):
    """The draws of any NumPyro model, with the prediction and partition methods of a `Fit`.

    `bnp.from_mcmc` creates it. The methods on clusters take a label site's name as `level`. As for
    the EDP, "response" means the outermost label and "covariate" the innermost. An inner label's
    clusters are nested in the outer one's, unless they share their atoms.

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
        >>> fit = bnp.from_mcmc(mcmc)
    """

    def __init__(self, mcmc: MCMC, response: str | None = None) -> None:
        if not isinstance(mcmc, MCMC) or mcmc.last_state is None:
            raise ValueError(
                "mcmc must be an MCMC object on which run() has been called, got "
                + ("one with no draws" if isinstance(mcmc, MCMC) else type(mcmc).__name__)
            )
        self.model, args, kwargs = mcmc.sampler.model, mcmc._args, mcmc._kwargs
        built_in = JointModel, ConditionalModel, GroupedEDP
        if isinstance(self.model, built_in) and self.model.scaling is None:
            self.model = self.model.with_priors_from(*args, **kwargs)
        self._draws = jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))
        statistics = mcmc.get_extra_fields(group_by_chain=True).items()
        self._statistics = {
            name: jax.tree.map(np.asarray, value)
            for name, value in statistics
            if name == "moves" or isinstance(value, jax.Array)
        }
        self._thinning = mcmc.thinning
        self._analyzer = analyzer = ModelStructureAnalyzer(
            Program(self.model, args, kwargs, splits_labels=False)
        )
        self._assignments = {
            name: find_term_assignments(analyzer, name) for name in analyzer.labels
        }
        if response not in analyzer.observed and (response is not None or not analyzer.observed):
            raise ValueError(
                f"response must be one of the observed sites, {analyzer.observed}, got {response!r}"
            )
        self.response = response or analyzer.observed[-1]

    def predict(self, *args: Any, **kwargs: Any) -> Prediction:
        """Return the posterior predictive distribution of the response at new rows.

        Each new row's labels are summed out; labels of groups keep their draws. Without arguments,
        the rows are the training rows.

        Args:
            *args: the model's positional arguments for the new rows.
            **kwargs: its keyword arguments.

        Returns:
            A `Prediction`.

        Example:
            >>> fit.predict(np.array([1.0, 2.0])).mean().shape
            (2,)
        """
        program = self._analyzer.program
        if args or kwargs:
            program = program._replace(args=args, kwargs=kwargs)
        labels = self._roles.component_labels | self._roles.other_labels
        needed = self._analyzer.sites - set(labels)
        draws = {k: v for k, v in self._draws.items() if k in needed}
        return custom_draws.predict(program, self._roles, draws)

    @cached_property
    def _roles(self) -> custom_draws.Roles:
        return custom_draws.find_roles(self._analyzer, self._assignments, self.response)

    @cached_property
    def _plan(self) -> Plan:
        return make_plan(self._analyzer)

    @property
    def _levels(self) -> tuple[str, str]:
        return "response", "covariate"

    def _labels(self, level: str | None) -> np.ndarray:
        return np.concatenate(self._get_labels_by_chain(level or "response"))

    def _get_labels_by_chain(self, level: str) -> np.ndarray:
        """Return each draw's partition, with shape (chain, draw, elements)."""
        names = [each.labels[0] for each in self._plan.clusterings] or list(self._assignments)
        if not names:
            raise ValueError("the model has no labels: partitions need a discrete latent site")
        known = {"response": names[0], "covariate": names[-1]} | {k: k for k in self._assignments}
        if level not in known:
            raise ValueError(f"level must be one of {list(known)}, not {level!r}")
        labels = self._get_stored_labels(known[level])
        components = next((c for c in self._plan.components if known[level] in c.labels), None)
        if components is None or components.outer is None:
            return labels
        outer = self._get_stored_labels(components.outer)
        outer = outer if components.parent is None else outer[..., components.parent]
        return outer * components.grid[1] + labels

    def _get_stored_labels(self, name: str) -> np.ndarray:
        if name not in self._draws:
            raise ValueError(f"the run did not keep the labels {name!r}")
        labels = self._draws[name].reshape(*self._draws[name].shape[:2], -1)
        return labels - labels.min()

    def num_clusters(self, level: str = "response") -> np.ndarray:
        """Return the number of occupied clusters in each draw.

        Args:
            level: "response", "covariate" or the name of a label site.

        Returns:
            An integer array of shape (chain, draw).

        Raises:
            ValueError: if `level` is unknown, or the run has no draws of that site.

        Example:
            >>> fit.num_clusters("z").shape
            (1, 100)
        """
        return 1 + np.count_nonzero(np.diff(np.sort(self._get_labels_by_chain(level))), axis=-1)

    def to_arviz(self) -> Any:
        """Export the run for ArviZ, as `bnp.to_arviz` does.

        Returns:
            An `xarray.DataTree`.

        Example:
            >>> "slope" in fit.to_arviz()["posterior"]
            True
        """
        from numpyro_bnp.samplers.numpyro_model.export import to_arviz

        return to_arviz(
            self._analyzer,
            self._assignments,
            self.response,
            self._draws,
            self._statistics,
            self._thinning,
        )


def from_mcmc(mcmc: MCMC, response: str | None = None) -> MCMCFit:
    """Wrap a finished run of NumPyro's `MCMC` with prediction and partition methods.

    Args:
        mcmc: an `MCMC` object on which `run` has been called.
        response: the name of the observed site to predict; by default the last.

    Returns:
        An `MCMCFit`.

    Raises:
        ValueError: if `mcmc` has not been run, or `response` is not an observed site.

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
        >>> bnp.from_mcmc(mcmc).partition().shape
        (20,)
    """
    return MCMCFit(mcmc, response)


def to_arviz(mcmc: MCMC, response: str | None = None) -> Any:
    """Export a finished run of NumPyro's `MCMC` for ArviZ.

    Labels are omitted from the posterior and summed out of the log-likelihood, which is that of
    `response` given any other observed sites. It is by row, or by group if groups share a label.

    Args:
        mcmc: an `MCMC` object on which `run` has been called.
        response: the name of an observed site; by default the last.

    Returns:
        An `xarray.DataTree`.

    Raises:
        ValueError: if `mcmc` has not been run, or `response` is not an observed site.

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
        >>> bnp.to_arviz(mcmc)["log_likelihood"]["y"].shape
        (1, 100, 20)
    """
    return MCMCFit(mcmc, response).to_arviz()
