"""The joint Dirichlet process mixture (thesis 4.2)."""

from typing import Any

import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.conjugate.base import Independent
from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import Weights
from numpyro_bnp.families.covariates import FullGaussian
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import joint, parts
from numpyro_bnp.models.nested_prior import Prior, Slots
from numpyro_bnp.models.schedules import JointSchedule

DEFAULT_TRUNCATION = 50


class JointDPMixture(joint.JointModel):
    r"""Dirichlet process (DP) mixture of the joint distribution of x and y (thesis 4.2).

    Each cluster has a distribution for x and a regression of y on x:

    .. math::
        f(x, y) = \sum_j w_j K(x; \psi_j) f(y \mid x, \theta_j)

    The w_j are stick-breaking weights. Pass the model to `bnp.fit`, or call it as the NumPyro
    model `model(x, y)`.

    Args:
        family: The regression in each cluster; by default it is chosen from the type of y.
        covariates: The covariate kernel K; `MixedKernel()` by default. With `FullGaussian()` and
            a `Gaussian` family, each cluster is a multivariate normal in (x, y).
        weights: A formula or a list of the covariates that the kernel models, and on which the
            weights therefore depend; by default those of the regressions.
        concentration: A positive number, or a `dist.Gamma` prior; Gamma(1, 1) by default.
        discount: The Pitman-Yor discount, in [0, 1); 0 by default.
        truncation: The number of components. If omitted, `fit` samples the untruncated process,
            and the NumPyro model has 50.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> model = bnp.JointDPMixture(covariates=bnp.FullGaussian(), concentration=2.0)
        >>> model.with_priors_from(x, np.sin(6 * x)).family.name
        'Gaussian'
    """

    def __init__(
        self,
        *,
        family: Family | None = None,
        covariates: joint.Covariates | None = None,
        weights: Weights = None,
        concentration: parts.Concentration | None = None,
        discount: float = 0.0,
        truncation: int | None = None,
    ) -> None:
        super().__init__(family, covariates, weights, concentration, discount)
        self.truncation = None if truncation is None else validate_count("truncation", truncation)

    @property
    def is_truncated(self) -> bool:
        return self.truncation is not None

    def grid(self) -> Slots:
        return Slots(1, self.truncation or DEFAULT_TRUNCATION)

    @property
    def _is_full(self) -> bool:
        return isinstance(getattr(self.covariates, "continuous", self.covariates), FullGaussian)

    def build_schedule(self, num_rows: int) -> JointSchedule:
        num_covariates = self.scaling.num_covariates
        return JointSchedule.default(
            num_rows, num_covariates, self.family.is_generic, self._is_full
        )

    def choose_initial_slots(self, scaling: Scaling) -> Slots:
        # Axis-aligned kernels need many clusters to cover correlated covariates.
        size = 32 if self._is_full or len(scaling.layout.weight_covariates) < 2 else 48
        return Slots(1, size * (1 + (self.discount > 0)))

    def prior(self, scaling: Scaling, max_count: int, num_parents: int) -> Prior:
        return Prior(
            Independent(self.bases(scaling, max_count)),
            Independent(()),
            parts.build_concentration_hyper(1.0, ()),
            parts.build_concentration_hyper(self.concentration, (1,)),
            self._discount,
        )

    def sample_mixture(self, scaling: Scaling) -> joint.TruncatedMeasure:
        shape = (self.grid().components,)
        log_weights = parts.sample_sticks("", self.concentration, *shape, self.discount)
        *covariates, response = (
            parts.sample_atoms(*kernel, "component", shape) for kernel in self.kernels(scaling)
        )
        return joint.TruncatedMeasure(log_weights, response, covariates[0] if covariates else {})

    def sample_labels(self, mixture: joint.TruncatedMeasure) -> Array:
        return numpyro.sample("cluster", dist.Categorical(logits=mixture.log_weights))

    def get_site_values(self, scaling: Scaling, draw: Any) -> Sites:
        prior = draw.state.prior
        sites = {"log_weights": draw.inner_log_weights[0], "cluster": draw.state.labels}
        if isinstance(self.concentration, dist.Gamma):
            sites["concentration"] = prior.inner_concentration.value[0]
        for (kernel, local_scaling), atoms in zip(
            self.kernels(scaling), draw.atoms.components, strict=True
        ):
            sites |= kernel.get_site_values(local_scaling, atoms)
        return sites | self.get_hyper_values(scaling, prior.hyper_values)
