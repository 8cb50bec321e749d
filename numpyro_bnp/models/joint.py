"""The base class of the two joint models: their priors and their NumPyro sites."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from jaxtyping import Array

from numpyro_bnp.conjugate.generic import NUM_OUTCOMES
from numpyro_bnp.conjugate.on_columns import restrict_to_columns
from numpyro_bnp.data.checks import raise_if_invalid_rows
from numpyro_bnp.data.design import Design, describe_missing
from numpyro_bnp.data.layout import take_columns
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet, Weights, find_column_indices
from numpyro_bnp.families.covariates import DiagonalGaussian, FullGaussian
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.mixed import MixedKernel
from numpyro_bnp.families.priors import get_hyper_values
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import parts
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.nested_prior import Prior, Slots
from numpyro_bnp.models.schedules import JointSchedule
from numpyro_bnp.utils.pytrees import take

Covariates = MixedKernel | DiagonalGaussian | FullGaussian


class TruncatedMeasure(NamedTuple):
    """A draw of the truncated measure, with one entry for each (x, y) component."""

    log_weights: Array
    response: Sites
    covariates: Sites


class JointModel(BuiltInModel):
    """A mixture model of (x, y), callable as a NumPyro model."""

    sampler_name = "joint"

    def __init__(
        self,
        family: Family | None,
        covariates: Covariates | None,
        weights: Weights,
        concentration: parts.Concentration | None,
        discount: float,
    ) -> None:
        super().__init__(family, weights)
        if not isinstance(covariates, Covariates | None):
            raise TypeError(
                "covariates must be MixedKernel(), DiagonalGaussian() or FullGaussian(), "
                f"not {covariates!r}"
            )
        self.covariates = covariates or MixedKernel()
        self.concentration = parts.validate_concentration("concentration", concentration)
        self.discount = parts.validate_discount(discount)

    @abstractmethod
    def grid(self) -> Slots:
        """Return the capacity of the truncated model, with equally many components per parent."""

    @abstractmethod
    def choose_initial_slots(self, scaling: Scaling) -> Slots:
        """Return the initial capacity of the untruncated process."""

    @abstractmethod
    def prior(self, scaling: Scaling, max_count: int, num_parents: int) -> Prior:
        """Return the prior in the sampler's form."""

    @abstractmethod
    def sample_mixture(self, scaling: Scaling) -> TruncatedMeasure:
        """Sample the sites of the concentrations, weights, hyperparameters and atoms."""

    @abstractmethod
    def sample_labels(self, mixture: TruncatedMeasure) -> Array:
        """Sample the label sites, and return each row's index into the flattened components."""

    @abstractmethod
    def get_site_values(self, scaling: Scaling, draw: Any) -> Sites:
        """Return the latent sites' values at a `GridDraw` of the sampler."""

    def build_schedule(self, num_rows: int) -> JointSchedule:
        return JointSchedule.default(num_rows, self.scaling.num_covariates, self.family.is_generic)

    def simplify(self) -> "JointModel":
        """Return the simplest model that equals this resolved one."""
        return self

    def _resolve(self, training: TrainingSet) -> None:
        design, layout = training.design, training.layout
        counts = find_column_indices("counts", getattr(self.covariates, "counts", ()), design)
        for column in counts:
            values, rule = training.x[:, column], "a count must be a non-negative integer"
            raise_if_invalid_rows(
                design.names[column], values, (values < 0) | (values % 1 > 0), rule, training.rows
            )
        super()._resolve(training._replace(layout=replace(layout, counts=counts)))

    def check_new_rows(self, design: Design, x: np.ndarray) -> None:
        super().check_new_rows(design, x)
        for column in self.scaling.layout.counts:
            values = x[:, column]
            raise_if_invalid_rows(
                design.names[column], values, values < 0, "a count cannot be negative"
            )

    def check_missing(self, design: Design, x: np.ndarray, rows: np.ndarray | None = None) -> None:
        unmodelled = np.where(
            np.isin(range(x.shape[1]), self.scaling.layout.weight_covariates), 0, x
        )
        if np.isnan(unmodelled).any():
            raise ValueError(
                "only the covariates in weights= have a distribution, so only they may be missing, "
                "and not " + describe_missing(design, unmodelled, rows)
            )

    def kernels(self, scaling: Scaling) -> list[tuple[Any, Scaling]]:
        """Return the covariate kernel, if any, and then the family, each with its scaling."""
        kernels = [(self.family, scaling.select_regressors())]
        if scaling.layout.weight_covariates:
            kernel, local_scaling = self.covariates, scaling.select_weight_covariates()
            kernels.insert(
                0,
                (
                    kernel.for_columns(local_scaling)
                    if isinstance(kernel, MixedKernel)
                    else kernel,
                    local_scaling,
                ),
            )
        return kernels

    def categories(self) -> tuple[tuple[int, ...], ...]:
        """Return the indicator columns of each covariate that has a categorical kernel."""
        layout, is_mixed = self.scaling.layout, isinstance(self.covariates, MixedKernel)
        return tuple(
            each for each in layout.categories if is_mixed and each[0] not in layout.counts
        )

    def list_normal_columns(self) -> list[int]:
        others = sum(self.categories(), self.scaling.layout.counts)
        return [column for column in self.scaling.layout.weight_covariates if column not in others]

    def bases(self, scaling: Scaling, max_count: int) -> tuple:
        """Return the base measures of `kernels`, wrapped to select their columns from full rows."""
        layout, width = (
            scaling.layout,
            1 + len(scaling.center) + NUM_OUTCOMES * self.family.is_generic,
        )
        *covariates, response = (
            kernel.base(local_scaling, max_count) for kernel, local_scaling in self.kernels(scaling)
        )
        covariates = [
            restrict_to_columns(base, (0, *(1 + n for n in layout.weight_covariates)))
            for base in covariates
        ]
        return *covariates, restrict_to_columns(response, layout.regression_columns(width))

    @property
    def _discount(self) -> np.ndarray | None:
        return np.array(self.discount) if self.discount else None

    def __call__(self, x: Any = None, y: Any = None) -> None:
        """Run the truncated NumPyro model.

        After `with_priors_from`, an omitted `x` or `y` is sampled.

        Args:
            x: Covariates of shape (num_rows, num_covariates) or (num_rows,).
            y: Responses of shape (num_rows,), or (num_rows, num_responses).

        Raises:
            ValueError: If the priors are unresolved and `y` is omitted or an argument is traced,
                or if `x` is omitted and has covariates that are not in `weights`.
        """
        self._run(x, y, sums_labels=False)

    def marginalized(self) -> Any:
        """Return the truncated model with its labels summed out, for NUTS, SVI and `Predictive`.

        Returns:
            A NumPyro model of `(x, y)`, with no sites for the cluster labels.
        """
        return self._marginalized

    def _marginalized(self, x: Any = None, y: Any = None) -> None:
        self._run(x, y, sums_labels=True)

    def _run(self, x: Any, y: Any, sums_labels: bool) -> None:
        resolved, x, y, num_rows = self._with_arguments(x, y)
        model, scaling, layout = resolved.simplify(), resolved.scaling, resolved.scaling.layout
        if x is None and len(layout.weight_covariates) < layout.num_covariates:
            raise ValueError(
                "only the covariates in weights= have a distribution, so x must be given"
            )
        log_weights, response, covariates = mixture = model.sample_mixture(scaling)
        logits = log_weights.ravel()
        with numpyro.plate("row", num_rows):
            if not sums_labels:
                response, covariates = take((response, covariates), model.sample_labels(mixture))
            if layout.weight_covariates:
                kernel, local_scaling = model.kernels(scaling)[0]
                distribution = parts_distribution = kernel.distribution(covariates)
                if (factor := kernel.log_rounding_factor(local_scaling, covariates)) is not None:
                    logits += factor if sums_labels else 0
                    numpyro.factor("rounding", logsumexp(logits) if sums_labels else factor)
                if sums_labels:
                    distribution = dist.MixtureSameFamily(
                        dist.Categorical(logits=logits), parts_distribution
                    )
                weight_covariates = numpyro.sample(
                    "x",
                    distribution,
                    obs=None if x is None else take_columns(x, layout.weight_covariates),
                )
                x = weight_covariates if x is None else x
                logits += (
                    parts_distribution.log_prob(weight_covariates[:, None]) if sums_labels else 0
                )
            x = take_columns(x, layout.regressors)
            distribution = model.family.distribution(response, x[:, None] if sums_labels else x)
            if sums_labels:
                distribution = parts.build_mixture(dist.Categorical(logits=logits), distribution)
            numpyro.sample("y", distribution, obs=y)

    def get_hyper_values(self, scaling: Scaling, values: tuple[Array, ...]) -> Sites:
        sites: Sites = {}
        for (kernel, local_scaling), value in zip(self.kernels(scaling), values, strict=True):
            sites |= get_hyper_values(value, kernel.list_hyper_sites(local_scaling))
        return sites
