"""The Student-t family: a local linear regression that is robust to outliers."""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.families import priors
from numpyro_bnp.families.gaussian import Gaussian
from numpyro_bnp.families.protocols import Sites

MAX_DF = 100


@dataclass(frozen=True, eq=False)
class StudentT(Gaussian):
    r"""Linear regression with Student-t noise, which is robust to outliers.

    In each cluster, with p covariates:

    .. math::
        y = \beta^\top (1, x) + \sigma \varepsilon, \qquad \varepsilon \sim t_\nu

    The priors are those of `Gaussian`, in the data's units. The family supports `censoring=`.

    Args:
        coef_mean: The prior mean, as a number or with shape (1 + p,). By default the slopes are
            zero, and the intercept is the center of the response.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            Learned by default.
        shape: The shape a of the inverse gamma prior; 1.5 by default.
        rate: The rate b of the inverse gamma prior. Learned by default.
        df: The degrees of freedom nu, in (0, 100]; 4 by default. Keyword only.

    Raises:
        ValueError: If `df` is outside (0, 100], or a prior is invalid as for `Gaussian`.

    Example:
        >>> bnp.EDPMixture(family=bnp.StudentT(df=3.0)).family
        StudentT(coef_mean=None, coef_precision=None, shape=None, rate=None, df=3.0)
    """

    df: float = field(default=4.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        priors.check_numbers("StudentT's df", self.df, 0)
        if self.df > MAX_DF:
            raise ValueError(
                f"StudentT's df must be at most {MAX_DF}, but is {self.df}; "
                "for a larger df, use Gaussian"
            )

    @property
    def _df(self) -> float:
        return float(self.df)

    def distribution(self, sites: Sites, x: Array) -> dist.Distribution:
        return dist.StudentT(
            self.df, self._compute_linear_predictor(sites, x), jnp.sqrt(sites["noise_variance"])
        )
