"""The restricted DP mixture, whose clusters are segments of a covariate (thesis chapter 5)."""

import copy
import numbers
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from numpyro_bnp.conjugate.generic import has_noise_scale
from numpyro_bnp.data import checks
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.distributions.partitions import OrderedPartition
from numpyro_bnp.families.curve_priors import fix_hyperparameters
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import parts
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.utils.pytrees import take

MAX_COLUMNS = 30


class RestrictedDPMixture(BuiltInModel):
    r"""Piecewise linear regression on segments of a sorted covariate (thesis chapter 5).

    Each cluster is a segment of consecutive rows, with its own regression. The number of segments
    k has the same prior as the number of clusters of a DP. For n rows without ties, the segment
    sizes have the `OrderedPartition` prior with concentration alpha:

    .. math::
        P(n_1, \dots, n_k) = \frac{\Gamma(\alpha) \, n!}{\Gamma(\alpha + n)} \,
        \frac{\alpha^k}{k!} \prod_{j=1}^k \frac{1}{n_j}

    Pass the model to `bnp.fit`. It is also a NumPyro model, for tracing and `Predictive`.

    Args:
        order_by: The name or index of the covariate that orders the rows. It may be omitted if
            there is only one covariate. All the covariates enter the regressions.
        family: The regression in each segment; by default it is chosen from the type of y. Priors
            that it omits are fixed at values estimated from the data.
        concentration: A positive number, 1 by default, or a `dist.Gamma` prior.
        ties: "together" (the default) keeps rows with equal values of `order_by` in one segment.
            "divisible" allows a cut between them, by equation (5.21), which needs MCMC.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> frame = bnp.datasets.mcycle()
        >>> model = bnp.RestrictedDPMixture(order_by="times", concentration=dist.Gamma(2.0, 1.0))
        >>> model.with_priors_from(frame[["times"]], frame["accel"]).family.name
        'Gaussian'
    """

    sampler_name = "restricted"
    needs_rows_to_predict = True

    # Set, with `scaling`, when the priors are resolved.
    column: int
    _hyper: Any

    def __init__(
        self,
        *,
        order_by: str | int | None = None,
        family: Family | None = None,
        concentration: parts.Concentration = 1.0,
        ties: str = "together",
    ) -> None:
        super().__init__(family)
        if not isinstance(order_by, str | numbers.Integral | None) or isinstance(order_by, bool):
            raise TypeError(f"order_by must be a covariate's name or index, not {order_by!r}")
        if ties not in ("together", "divisible"):
            raise ValueError(f"ties must be 'together' or 'divisible', not {ties!r}")
        self.concentration = parts.validate_concentration("concentration", concentration)
        self.order_by, self.ties = order_by, ties

    @property
    def is_truncated(self) -> bool:
        return False

    def _column(self, names: Sequence[str]) -> int:
        if not names:
            raise ValueError("RestrictedDPMixture needs a covariate to order the rows by")
        if self.order_by is None and len(names) > 1:
            raise ValueError(f"with several covariates, give order_by=, one of {names}")
        requested = self.order_by or 0
        if isinstance(requested, str) and requested.strip() in names:
            return names.index(requested.strip())
        if isinstance(requested, str) or not 0 <= requested < len(names):
            raise ValueError(f"order_by is {requested!r}, but the covariates are {names}")
        return int(requested)

    def _resolve(self, training: TrainingSet) -> None:
        self.check_missing(training.design, training.x, training.rows)
        self.column = self._column(training.design.names)
        super()._resolve(training)
        if (width := len(self.scaling.center)) > MAX_COLUMNS:
            raise ValueError(f"{width} covariates and responses exceed the limit of {MAX_COLUMNS}")
        rows, order = self.sort_rows(training)
        free = self.family.base(self.scaling, 0)
        surrogate, has_noise = (
            free.surrogate if self.family.is_generic else free,
            has_noise_scale(free),
        )
        self._hyper = fix_hyperparameters(
            surrogate, rows[order, : surrogate.width], 1 + self.column, has_noise
        ).hyper

    def sort_rows(self, training: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
        """Return the standardized rows, and a sort order that is independent of the input order."""
        rows = self.rows(training)
        return rows, np.lexsort([*rows.T, rows[:, 1 + self.column]])

    def base(self, max_count: int) -> Any:
        return self.family.base(self.scaling, max_count).with_hyper(copy.deepcopy(self._hyper))

    def get_hyper_values(self, scaling: Scaling, values: tuple) -> Sites:
        return {}

    def __call__(self, x: Any, y: Any = None) -> None:
        """Run the NumPyro model.

        Args:
            x: Covariates of shape (num_rows, num_covariates) or (num_rows,). They cannot be traced.
            y: The observed responses. After `with_priors_from`, an omitted `y` is sampled.

        Raises:
            ValueError: If `x` is traced, or the priors are unresolved and `y` is omitted or traced.
        """
        parts.check_concrete("x, y", y if self.scaling is None else x, x)
        model, _, y, _ = self._with_arguments(x, y)
        x = checks.as_covariates(x)
        distinct, units = np.unique(x[:, model.column], return_inverse=True)
        size, alpha = len(distinct), self.concentration
        if self.ties == "divisible":
            shuffle = numpyro.sample("tie_order", dist.Uniform(jnp.zeros(len(x)), 1).to_event(1))
            size, units = len(x), jnp.argsort(jnp.lexsort([shuffle, units]))  # type: ignore[assignment]
        if isinstance(alpha, dist.Gamma):
            alpha = numpyro.sample("concentration", alpha)
        cluster = numpyro.sample("run", OrderedPartition(alpha, size))[units]
        with numpyro.plate("component", size):
            atoms = model.family.sample_atoms(model.scaling, model.base(0))
        with numpyro.plate("row", len(x)):
            numpyro.sample("y", model.family.distribution(take(atoms, cluster), x), obs=y)
