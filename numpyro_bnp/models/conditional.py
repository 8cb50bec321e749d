"""The base class of the conditional models: their regressions and their NumPyro sites."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.data.columns import Columns
from numpyro_bnp.data.design import Design
from numpyro_bnp.data.layout import take_columns
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import Weights
from numpyro_bnp.families.bases import Basis, validate_basis
from numpyro_bnp.families.custom import CustomFamily
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.priors import get_hyper_values
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import parts
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.conditional_prior import ConditionalPrior
from numpyro_bnp.models.schedules import ConditionalSchedule
from numpyro_bnp.utils.linalg import apply_in_batches
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.weights.process import Named, Parameters, WeightProcess


class ConditionalModel(BuiltInModel):
    """A mixture of regressions with no distribution for x, callable as a NumPyro model."""

    sampler_name = "conditional"

    default_truncation: ClassVar[int]
    schedule: ClassVar[ConditionalSchedule]

    def __init__(
        self, family: Family | None, weights: Weights, basis: str, truncation: int | None
    ) -> None:
        super().__init__(family, weights)
        self.basis = validate_basis("basis", basis)
        if basis != "linear" and isinstance(family, CustomFamily):
            raise ValueError(
                f"basis must be 'linear' with a CustomFamily, got {basis!r}: "
                "a CustomFamily has no linear predictor to add a basis to"
            )
        self.truncation = None if truncation is None else validate_count("truncation", truncation)

    @abstractmethod
    def build_weight_process(self) -> WeightProcess:
        """Return the prior of the weights in the sampler's form."""

    @abstractmethod
    def sample_weights(self, x: Array) -> dist.CategoricalLogits:
        """Sample the weight sites, and return the label distribution at standardized `x`."""

    @abstractmethod
    def get_weight_values(self, parameters: Parameters) -> Sites:
        """Return the values of the weight sites that have a component axis."""

    @abstractmethod
    def get_shared_values(self, shared: Named) -> Sites:
        """Return the values of the weight sites that all components share."""

    @property
    def is_truncated(self) -> bool:
        return self.truncation is not None

    @property
    def num_components(self) -> int:
        return self.truncation or self.default_truncation

    def check_new_rows(self, design: Design, x: np.ndarray) -> None:
        """Accept missing covariates, which prediction imputes from the training rows."""

    def build_schedule(self, num_rows: int) -> ConditionalSchedule:
        return self.schedule

    @property
    def weight_scaling(self) -> Scaling:
        return self.scaling.select_weight_covariates()

    @property
    def columns(self) -> Columns:
        """The covariates on which the weights depend."""
        return Columns.from_scaling(self.weight_scaling)

    @property
    def curve_basis(self) -> Basis:
        return Basis.from_kind(
            self.basis, Columns.from_scaling(self.scaling.select(self.scaling.layout.regressors))
        )

    def target(self, max_count: int) -> ConditionalPrior:
        base = self.family.base(self.scaling.select_regressors(), max_count)
        base = base.with_more_inputs(self.curve_basis.num_features)
        return ConditionalPrior(
            self.build_weight_process(), self.curve_basis, base, self.scaling.layout, self.columns
        )

    def __call__(self, x: Any = None, y: Any = None) -> None:
        """Run the truncated NumPyro model.

        After `with_priors_from`, an omitted `y` is sampled.

        Args:
            x: Covariates of shape (num_rows, num_covariates) or (num_rows,).
            y: Responses of shape (num_rows,), or (num_rows, num_responses).

        Raises:
            ValueError: If the priors are unresolved and `y` is omitted or an argument is traced,
                or if the model has covariates and `x` is omitted.
        """
        model, *arguments = self._with_arguments(x, y)
        model._run(*arguments, sums_labels=False)

    def marginalized(self) -> Any:
        """Return the truncated model with its labels summed out, for NUTS, SVI and `Predictive`.

        Returns:
            A NumPyro model of `(x, y)`, with no sites for the cluster labels.
        """
        return self._marginalized

    def _marginalized(self, x: Any = None, y: Any = None) -> None:
        model, *arguments = self._with_arguments(x, y)
        model._run(*arguments, sums_labels=True)

    def _run(self, *arguments: Any, sums_labels: bool) -> None:
        (x, y, num_rows), scaling, basis = arguments, self.scaling, self.curve_basis
        if x is None:
            raise ValueError(f"{type(self).__name__} has no distribution for x, so x must be given")
        layout, width = scaling.layout, scaling.num_covariates
        standardized = (x - scaling.center[:width]) / scaling.scale[:width]
        labels = self.sample_weights(
            self.columns.bounded(take_columns(standardized, layout.weight_covariates))
        )
        local_scaling, size = scaling.select_regressors(), self.num_components
        atoms = parts.sample_atoms(self.family, local_scaling, "component", (size,))
        features = basis.features(take_columns(standardized, layout.regressors))
        if basis.num_features:
            scale = jnp.sqrt(basis.variances(basis.sample_hyper("basis")))
            shape = len(scale), *atoms["coef"].shape[2:]
            with self.components():
                noise = numpyro.sample("basis_coef", build_standard_normals(*shape))
            curves = (
                noise.reshape(size, len(scale), -1) @ self.family.compute_noise_factor(atoms).mT
            )
            curves = (scale[:, None] * curves).reshape(noise.shape)
            atoms["coef"] = jnp.concatenate([atoms["coef"], curves], axis=1)
        inputs = jnp.column_stack([take_columns(x, layout.regressors), features])
        with numpyro.plate("row", num_rows):
            if sums_labels:
                regressions = self.family.distribution(atoms, inputs[:, None])
                numpyro.sample("y", parts.build_mixture(labels, regressions), obs=y)
            else:
                cluster = numpyro.sample("cluster", labels)
                numpyro.sample("y", self.family.distribution(take(atoms, cluster), inputs), obs=y)

    def components(self) -> numpyro.plate:
        return numpyro.plate("component_0", self.num_components)

    @property
    def _features(self) -> np.ndarray:
        """The indices of the basis features among the regression inputs."""
        return 1 + len(self.scaling.layout.regressors) + np.arange(self.curve_basis.num_features)

    def get_site_values(self, state: Any) -> Sites:
        """Return the latent sites' values at a state of the sampler."""
        hyper, features = (state.hyper, state.basis_hyper, state.parameters.shared), self._features
        local_scaling = self.scaling.select_regressors().with_features(len(features))
        sites = self.family.get_site_values(local_scaling, state.atoms)
        if len(features):
            sites["coef"], curves = jnp.split(sites["coef"], features[:1], axis=1)
            whiteners = apply_in_batches(jnp.linalg.inv, self.family.compute_noise_factor(sites))
            noise = curves.reshape(*curves.shape[:2], -1) @ whiteners.mT
            sites["basis_coef"] = (jnp.sqrt(state.hyper[features, None]) * noise).reshape(
                curves.shape
            )
        sites |= self.get_weight_values(state.parameters) | self.get_hyper_values(
            self.scaling, hyper
        )
        return sites | {"cluster": state.labels}

    def get_hyper_values(self, scaling: Scaling, values: tuple) -> Sites:
        base, basis, shared = values
        coef_hyper = base[..., np.delete(np.arange(base.shape[-1]), self._features)]
        sites = get_hyper_values(
            coef_hyper, self.family.list_hyper_sites(scaling.select_regressors())
        )
        return (
            sites
            | self.curve_basis.get_hyper_values("basis", basis)
            | self.get_shared_values(shared)
        )


def build_standard_normals(*shape: int) -> dist.Distribution:
    return dist.Normal(jnp.zeros(shape), 1.0).to_event(len(shape))
