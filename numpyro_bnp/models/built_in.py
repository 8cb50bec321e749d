"""The base class of the built-in models, which reads data and resolves the default priors."""

import copy
import inspect
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from numpyro_bnp.data.design import Design, describe_missing
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet, Weights, read_training_set
from numpyro_bnp.families.choice import check_extras, choose_default_family
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.gaussian import Gaussian
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import parts


class BuiltInModel(ABC):
    sampler_name: ClassVar[str]  # the directory in `samplers` that fits this model
    needs_rows_to_predict: ClassVar[bool] = False
    concentration: parts.Concentration

    def __init__(self, family: Family | None, weights: Weights = None) -> None:
        if not isinstance(family, Family | None):
            raise TypeError(f"family must be a family such as bnp.Gaussian(), not {family!r}")
        if not isinstance(weights, str | list | tuple | None):
            raise TypeError(f"weights must be a formula or a list of covariates, not {weights!r}")
        self.family: Any = family or Gaussian()
        self.chooses_family, self.weights = family is None, weights
        self.scaling: Any = None

    @property
    def title(self) -> str:
        """The class name, with the string arguments that differ from their defaults."""
        choices = [
            f"{name}={value!r}"
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if isinstance(parameter.default, str)
            and (value := getattr(self, name)) != parameter.default
        ]
        return type(self).__name__ + (f"({', '.join(choices)})" if choices else "")

    @property
    def levels(self) -> tuple[str, str]:
        """The names of the outer and of the inner clusters."""
        return "response", "covariate"

    @property
    @abstractmethod
    def is_truncated(self) -> bool:
        """Whether the user fixed the truncation."""

    @abstractmethod
    def get_hyper_values(self, scaling: Scaling, values: tuple) -> Sites:
        """Return the learned hyperparameters by site name, in the data's units."""

    def list_normal_columns(self) -> list[int]:
        """Return the indices of the covariates to which the model gives a normal distribution."""
        return []

    def read(
        self, x: Any, y: Any, groups: Any = None, exposure: Any = None, censoring: Any = None
    ) -> TrainingSet:
        check_extras(self.family, exposure is not None, censoring is not None)
        response_kind = None if self.chooses_family else self.family.takes
        extras = {"exposure": exposure, "censoring": censoring}
        return read_training_set(
            x, y, groups, response_kind=response_kind, weights=self.weights, **extras
        )

    def resolve_family(self, training: TrainingSet) -> Family:
        return (choose_default_family(training) if self.chooses_family else self.family).resolve(
            training
        )

    def resolve_priors(self, training: TrainingSet) -> Self:
        """Return a copy whose unresolved family and priors are computed from `training`."""
        resolved = copy.copy(self)
        resolved.family, resolved.chooses_family = self.resolve_family(training), False
        if self.scaling is None:
            resolved._resolve(training)
        parts.check_width(resolved.scaling, training.x.shape[1])
        resolved.check_missing(training.design, training.x, training.rows)
        return resolved

    def _resolve(self, training: TrainingSet) -> None:
        self.scaling = self.family.scaling(training)

    def check_missing(self, design: Design, x: np.ndarray, rows: np.ndarray | None = None) -> None:
        if np.isnan(x).any():
            raise ValueError(
                f"{type(self).__name__} has no distribution for x, "
                "so it cannot take missing covariates: "
                f"{describe_missing(design, x, rows)}. EDPMixture and JointDPMixture can"
            )

    def check_new_rows(self, design: Design, x: np.ndarray) -> None:
        self.check_missing(design, x)

    def rows(self, training: TrainingSet) -> np.ndarray:
        """Return the sampler's rows; the model must be resolved."""
        return self.family.rows(
            self.scaling, training.x, training.y, training.exposure, training.bounds
        )

    def with_priors_from(self, x: Any, y: Any) -> Self:
        """Return a copy whose default family and priors are resolved from these data.

        Call it before the NumPyro model is run with traced arguments or without `y`.

        Args:
            x: Covariates of shape (num_rows, num_covariates) or (num_rows,).
            y: Responses of shape (num_rows,), or (num_rows, num_responses).

        Returns:
            A model that keeps these priors, whatever data it is called with later.

        Example:
            >>> x = np.linspace(0, 1, 20)
            >>> bnp.EDPMixture().with_priors_from(x, x > 0.5).family.name
            'Probit'
        """
        unresolved = copy.copy(self)
        unresolved.scaling = None
        return unresolved.resolve_priors(self.read(x, y))

    def resolve_priors_from_arrays(self, x: Any, y: Any) -> Self:
        """Resolve the priors from a NumPyro model's `x` and `y`, which must need no recoding."""
        training = self.read(x, y)
        if len(training.y) < training.num_given or np.isnan(training.x).any():
            raise ValueError("a NumPyro model takes no missing (NaN) values; bnp.fit does")
        if training.classes is not None and (np.ravel(y) != training.y).any():
            raise ValueError("a NumPyro model takes classes as codes 0, 1, ...; bnp.fit takes any")
        return self.resolve_priors(training)

    def _with_arguments(self, x: Any, y: Any) -> tuple[Self, Array | None, Array | None, int]:
        """Return the resolved model, x as a matrix (None if it is sampled), y and the row count."""
        model = self
        if self.scaling is None:
            parts.check_concrete("x, y", y, x)
            model = self.resolve_priors_from_arrays(x, y)
        scaling = model.scaling
        num_rows = next((len(array) for array in (x, y) if array is not None), scaling.num_rows)
        if x is not None or scaling.num_covariates == 0:
            x = parts.as_columns(x, num_rows)
            parts.check_width(scaling, x.shape[1])
        if y is not None:
            y = jnp.asarray(y).astype(int if model.family.is_discrete else float)
            y = y if scaling.num_responses > 1 else y.reshape(num_rows)
        return model, x, y, num_rows
