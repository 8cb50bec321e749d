"""Base classes of the families with a link from a linear predictor to a probability or mean."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike

from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families import priors
from numpyro_bnp.families.family import Family, compute_linear_predictors
from numpyro_bnp.families.gaussian import Gaussian, to_data_units
from numpyro_bnp.families.linear_likelihood import LinearLikelihood, compute_precision_factors
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.utils.pytrees import build_on_host

MAX_PARAMETERS = 400  # of one cluster
_PRECISION_SHAPE = 2.0


class DataStatistics(NamedTuple):
    """Statistics of the response that determine the default priors and the surrogate."""

    center: float  # the prior mean of the linear predictor
    scale: float = 1.0  # the prior scale of the linear predictor, for a log link
    surrogate_variance: float = 1.0
    class_scores: np.ndarray = np.zeros(0)  # the working response of each class
    shape_mean: np.ndarray = np.zeros(0)
    shape_scale: float = 1.0


@dataclass(frozen=True, eq=False)
class LinkedFamily(Family):
    coef_mean: ArrayLike | None = None
    coef_precision: ArrayLike | None = None
    _statistics: Any = field(default=None, repr=False, kw_only=True)

    likelihood: ClassVar[type[LinearLikelihood]]
    shape_site: ClassVar[str] = ""

    def __post_init__(self) -> None:
        priors.check_numbers(f"{self.name}'s coef_mean", self.coef_mean, 1, positive=False)
        priors.check_numbers(f"{self.name}'s coef_precision", self.coef_precision, 2)

    @abstractmethod
    def compute_statistics(self, training: TrainingSet) -> DataStatistics:
        """Validate the response, and return its statistics."""

    @property
    def num_outputs(self) -> int:
        return 1

    def resolve(self, training: TrainingSet) -> Self:
        statistics = self.compute_statistics(training)
        if self._statistics is None:
            return replace(self, _statistics=statistics)
        if (found := len(statistics.class_scores)) != (known := len(self._statistics.class_scores)):
            raise ValueError(f"y has {found} classes, but the priors were resolved on {known}")
        return self

    def scaling(self, training: TrainingSet) -> Scaling:
        scaling = super().scaling(training)
        scaling.center[-1], scaling.scale[-1] = self._statistics.center, 1.0
        return scaling

    @abstractmethod
    def compute_default_precision(self, num_covariates: int) -> np.ndarray:
        """Return the prior precisions of the intercept and of each standardized slope."""

    @property
    def _learns_precision(self) -> bool:
        """Whether `coef_precision` is learned. With a log link, that would make E[y] infinite."""
        return self.coef_precision is None and self.takes == "class"

    def base(self, scaling: Scaling, max_count: int) -> GenericBase:
        statistics, size = self._statistics, scaling.num_covariates + 1
        if (count := size * self.num_outputs) > MAX_PARAMETERS:
            raise ValueError(
                f"{self.name} would have {count:,} coefficients in each cluster, above the limit "
                f"of {MAX_PARAMETERS}; use fewer covariates or classes"
            )
        shape = 20.0 if self.takes == "class" else 2.0
        normal = Gaussian(
            self.coef_mean, self.coef_precision, shape, shape * statistics.surrogate_variance
        )
        surrogate = normal.base(scaling, max_count)
        values = np.array(surrogate.hyper.value)
        if self.coef_precision is None:
            values[:-1] = self.compute_default_precision(scaling.num_covariates)
        learned = self._learns_precision & (np.arange(size + 1) < size)
        shapes = np.full(size + 1, _PRECISION_SHAPE)
        hyper = build_on_host(
            Hyperparameter, values, shapes, shapes / values, 1e-9 * values, learned
        )
        scales = np.full(len(statistics.shape_mean), statistics.shape_scale)
        arrays: Any = (
            np.array(statistics.center),
            compute_precision_factors(surrogate),
            statistics.shape_mean.copy(),
            scales,
        )
        return GenericBase(surrogate.with_hyper(hyper), self.likelihood(*arrays, self.num_outputs))  # type: ignore[call-arg]

    def list_hyper_sites(self, scaling: Scaling) -> list[priors.HyperSite]:
        return [
            priors.HyperSite("coef_precision", slice(-1), 1.0, self._learns_precision),
            priors.HyperSite("", slice(-1, None), 1.0, False),
        ]

    def sample_atoms(self, scaling: Scaling, base: GenericBase) -> Sites:
        statistics, count = self._statistics, self.num_outputs
        coef_prior: Any = Gaussian().coef_prior(scaling, base.surrogate, jnp.ones(()))
        if count > 1:
            means = jnp.tile(coef_prior.mean[:, None], count)
            coef_prior = dist.MatrixNormal(means, coef_prior.scale_tril, jnp.eye(count))
        sites = {"coef": numpyro.sample("coef", coef_prior)}
        if len(statistics.shape_mean):
            shapes = dist.LogNormal(statistics.shape_mean.copy(), statistics.shape_scale).to_event(
                1
            )
            sites[self.shape_site] = numpyro.sample(self.shape_site, shapes)
        return sites

    def get_site_values(self, scaling: Scaling, atoms: Array) -> Sites:
        coef, shapes = jnp.split(atoms, [(scaling.num_covariates + 1) * self.num_outputs], axis=-1)
        coef = to_data_units(scaling, coef.reshape(len(atoms), -1, self.num_outputs).mT).mT
        sites = {"coef": coef if self.num_outputs > 1 else coef[..., 0]}
        return sites | ({self.shape_site: jnp.exp(shapes)} if shapes.size else {})

    def distribution(self, sites: Sites, x: Array) -> dist.Distribution:
        scores = compute_linear_predictors(
            sites["coef"] if self.num_outputs > 1 else sites["coef"][..., None], x
        )
        shapes = jnp.log(sites[self.shape_site]) if self.shape_site in sites else jnp.zeros(0)
        return self.likelihood.build_distribution(scores, shapes, 0.0)


class ClassFamily(LinkedFamily):
    """A family whose y is a zero-based class index."""

    takes = "class"

    def to_working_response(self, y: Any, exposure: Any) -> Any:
        return y.__array_namespace__().asarray(self._statistics.class_scores.copy())[y.astype(int)]

    def compute_default_precision(self, num_covariates: int) -> np.ndarray:
        return np.append(0.5, np.full(num_covariates, min(num_covariates / 4, 5.0)))


class LogLinkFamily(LinkedFamily):
    """A family whose linear predictor is the log of the mean of y."""

    def compute_default_precision(self, num_covariates: int) -> np.ndarray:
        """Return precisions that keep a new cluster from dominating the predictive mean."""
        return np.append(1, np.full(num_covariates, num_covariates)) / self._statistics.scale**2

    def build_statistics(
        self, training: TrainingSet, variance: float, *shape_prior: float
    ) -> DataStatistics:
        """Build the statistics. `shape_prior` is any log shape's mean and standard deviation."""
        logs = self.to_working_response(training.y, training.exposure)
        center, scale = Scaling.from_data(training.x[:, :0], logs)[:2]
        statistics = DataStatistics(float(center[0]), float(np.clip(scale[0], 0.5, 1.5)), variance)
        if not shape_prior:
            return statistics
        return statistics._replace(shape_mean=np.array(shape_prior[:1]), shape_scale=shape_prior[1])
