"""The enriched Dirichlet process over groups of rows (thesis 3.5)."""

import copy
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int

from numpyro_bnp.conjugate.base import Independent
from numpyro_bnp.conjugate.coef_and_noise import split_base
from numpyro_bnp.data.group_scaling import compute_grouped_scaling
from numpyro_bnp.data.groups import Groups
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.gaussian import Gaussian
from numpyro_bnp.families.priors import get_hyper_values, sample_hyper
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import parts
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.nested_prior import Prior, Slots


class _Arguments(NamedTuple):
    scaling: Scaling
    x: Float[Array, "rows covariates"]
    y: Float[Array, " rows"] | None
    codes: Int[Array, " rows"]
    num_groups: int


class _Measure(NamedTuple):
    log_weights: Float[Array, " outer"]
    inner_log_weights: Float[Array, "outer inner"]
    atoms: Sites  # with leading axes (outer, inner)


class GroupedEDP(BuiltInModel):
    r"""Linear regressions for groups of rows, clustered by an EDP (thesis 3.5).

    Groups can share a vector of coefficients (a *line*) and a noise variance:

    .. math::
        y \mid x, g \sim N(\beta_g^\top (1, x), \sigma_g^2), \qquad
        (\beta_g, \sigma_g^2) \sim P, \qquad P \sim \text{EDP}

    Pass the model to `bnp.fit` with `groups=`, or call it as the NumPyro model
    `model(x, y, groups)`.

    Args:
        family: The prior of the coefficients and noise variances: `Gaussian()` (the default),
            `LogNormal()` or `LogitNormal()`.
        outer: With "noise" (the default), groups are clustered by noise variance, and by line
            within those clusters. With "line" the nesting is reversed. A line then has several
            noise variances, so its prior is scaled by the family's rate / shape instead, or by
            the variance of y if the rate is learned.
        concentration: The concentration of the outer clusters: a positive number, or a
            `dist.Gamma` prior; Gamma(1, 1) by default.
        inner_concentration: The concentration of the inner clusters, with the same form and
            default. Each outer cluster draws its own value from a Gamma prior.
        truncation: The number of outer components and of inner components in each, as a pair or
            as one integer for both. If omitted, `fit` samples the untruncated process, and the
            NumPyro model has (20, 30).

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.sin(6 * x)
        >>> groups = np.arange(20) % 4
        >>> model = bnp.GroupedEDP(truncation=(5, 3)).with_priors_from(x, y, groups)
        >>> seeded = numpyro.handlers.seed(model, 0)
        >>> trace = numpyro.handlers.trace(seeded).get_trace(x, groups=groups)
        >>> trace["cluster"]["value"].shape, trace["y"]["value"].shape
        ((4,), (20,))
    """

    sampler_name = "grouped"

    def __init__(
        self,
        *,
        family: Gaussian | None = None,
        outer: Literal["noise", "line"] = "noise",
        concentration: parts.Concentration | None = None,
        inner_concentration: parts.Concentration | None = None,
        truncation: int | tuple[int, int] | None = None,
    ) -> None:
        if outer not in ("noise", "line"):
            raise ValueError(f"outer must be 'noise' or 'line', not {outer!r}")
        super().__init__(family)
        _check_family(self.family)
        self.outer = outer
        self.concentration = parts.validate_concentration("concentration", concentration)
        self.inner_concentration = parts.validate_concentration(
            "inner_concentration", inner_concentration
        )
        self.truncation = parts.validate_nested_truncation(truncation)
        self.group_labels: pd.Index | None = None

    @property
    def levels(self) -> tuple[str, str]:
        return ("noise", "line") if self.outer == "noise" else ("line", "noise")

    @property
    def is_truncated(self) -> bool:
        return self.truncation is not None

    def grid(self) -> Slots:
        outer, inner = self.truncation or parts.DEFAULT_NESTED_TRUNCATION
        return Slots(outer, outer * inner)

    def choose_initial_slots(self, num_groups: int) -> Slots:
        """Return the initial capacity of the untruncated process; num_groups + 1 is sufficient."""
        components = 16 if num_groups < 16 else 64 if num_groups < 256 else 128
        return Slots(min(components, 32) if self.outer == "noise" else components, components)

    def prior(self, scaling: Scaling, max_count: int, num_parents: int) -> Prior:
        """Return the prior in the sampler's form, for clusters of up to `max_count` rows."""
        variance = self.family.get_reference_variance(scaling) / scaling.scale[-1] ** 2
        halves: Any = split_base(
            self.family.base(scaling, max_count), variance if self.outer == "line" else None
        )
        inner, outer = halves if self.outer == "noise" else halves[::-1]
        return Prior(
            Independent((inner,)),
            Independent((outer,)),
            parts.build_concentration_hyper(self.concentration, ()),
            parts.build_concentration_hyper(self.inner_concentration, (num_parents,)),
        )

    def get_hyper_values(self, scaling: Scaling, values: tuple[Array, ...]) -> Sites:
        return get_hyper_values(values[0], self.family.list_hyper_sites(scaling))

    def read(
        self, x: Any, y: Any, groups: Any = None, exposure: Any = None, censoring: Any = None
    ) -> TrainingSet:
        if censoring is not None:
            raise ValueError(_describe_unsupported("censoring"))
        training = super().read(x, y, groups, exposure)
        if training.classes is not None and pd.api.types.is_numeric_dtype(training.classes.labels):
            values = training.classes.labels.to_numpy(float)[training.y.astype(int)]
            return training._replace(y=values, classes=None)
        return training

    def _resolve(self, training: TrainingSet) -> None:
        assert training.groups is not None
        _check_family(self.family)
        self.check_missing(training.design, training.x, training.rows)
        y, (codes, self.group_labels, _) = (
            self.family.to_working_response(training.y, None),
            training.groups,
        )
        self.scaling = compute_grouped_scaling(training.x, y, codes)

    def with_priors_from(self, x: Any, y: Any, groups: Any) -> Self:  # type: ignore[override]
        """Return a copy whose default priors and group labels are resolved from these data.

        Args:
            x: Covariates of shape (num_rows, num_covariates) or (num_rows,).
            y: Responses of shape (num_rows,).
            groups: Group labels of shape (num_rows,).

        Returns:
            A model that keeps these priors and groups, whatever data it is called with later.
        """
        unresolved = copy.copy(self)
        unresolved.scaling = None
        return unresolved.resolve_priors(self.read(x, y, groups))

    def __call__(self, x: Any = None, y: Any = None, groups: Any = None) -> None:
        """Run the truncated NumPyro model.

        Args:
            x: Covariates of shape (num_rows, num_covariates) or (num_rows,).
            y: Responses of shape (num_rows,). After `with_priors_from`, an omitted `y` is sampled.
            groups: Group labels of shape (num_rows,).

        Raises:
            ValueError: If `groups` is omitted, or the priors are unresolved and `y` is omitted or
                an argument is traced.
        """
        scaling, x, y, codes, num_groups = self._arguments(x, y, groups)
        measure = self._sample_measure(scaling)
        with numpyro.plate("group", num_groups):
            outer = numpyro.sample("cluster", dist.Categorical(logits=measure.log_weights))
            inner = numpyro.sample(
                "inner_cluster", dist.Categorical(logits=measure.inner_log_weights[outer])
            )
        with numpyro.plate("row", len(x)):
            atoms = {name: atom[outer[codes], inner[codes]] for name, atom in measure.atoms.items()}
            numpyro.sample("y", self.family.distribution(atoms, x), obs=y)

    def marginalized(self) -> Any:
        """Return the truncated model with its labels summed out, for NUTS and SVI.

        Returns:
            A NumPyro model of `(x, y, groups)`, whose site `y` is a factor for each group. If `y`
            is omitted, the groups are treated as new: it samples their labels, and then `y`.
        """
        return self._marginalized

    def _marginalized(self, x: Any = None, y: Any = None, groups: Any = None) -> None:
        if y is None:
            return self(x, y, groups)
        scaling, x, y, codes, num_groups = self._arguments(x, y, groups)
        measure = self._sample_measure(scaling)
        by_row = self.family.distribution(measure.atoms, x[:, None, None]).log_prob(
            y[:, None, None]
        )
        log_joint = jax.ops.segment_sum(by_row, codes, num_groups)
        log_joint += measure.log_weights[:, None] + measure.inner_log_weights
        with numpyro.plate("group", num_groups):
            numpyro.factor("y", logsumexp(log_joint, axis=(1, 2)))

    def _sample_measure(self, scaling: Scaling) -> _Measure:
        family = self.family
        shape = outer, inner = self.truncation or parts.DEFAULT_NESTED_TRUNCATION
        base = family.base(scaling, 0)
        base = base.with_hyper(sample_hyper(base.hyper, family.list_hyper_sites(scaling)))
        log_weights = parts.sample_sticks("", self.concentration, outer)
        noise = family.noise_prior(scaling, base)
        with numpyro.plate("component", outer):
            inner_log_weights = parts.sample_sticks("inner_", self.inner_concentration, inner)
            if self.outer == "noise":
                variance = numpyro.sample("noise_variance", noise)[:, None]
            else:
                coef_prior = family.coef_prior(
                    scaling, base, family.get_reference_variance(scaling)
                )
                coef = numpyro.sample("coef", coef_prior)[:, None]
        with numpyro.plate_stack("inner_component", shape):
            if self.outer == "noise":
                coef = numpyro.sample("coef", family.coef_prior(scaling, base, variance))
            else:
                variance = numpyro.sample("noise_variance", noise)
        atoms = {
            "coef": jnp.broadcast_to(coef, (*shape, coef.shape[-1])),
            "noise_variance": jnp.broadcast_to(variance, shape),
        }
        return _Measure(log_weights, jnp.asarray(inner_log_weights), atoms)

    def _arguments(self, x: Any, y: Any, groups: Any) -> _Arguments:
        if groups is None:
            raise ValueError("GroupedEDP needs a label for each row: call model(x, y, groups)")
        if self.scaling is None or self.group_labels is None:
            parts.check_concrete("x, y, groups", y, x, groups)
            return self.with_priors_from(x, y, groups)._arguments(x, y, groups)
        num_rows = next(len(array) for array in (x, y, groups) if array is not None)
        x = parts.as_columns(x, num_rows)
        parts.check_width(self.scaling, x.shape[1])
        if isinstance(groups, jax.core.Tracer):
            codes, known = _look_up_labels(groups.reshape(num_rows), self.group_labels)
            # An unknown traced label cannot raise an error, so its rows are set to NaN.
            y = None if y is None else jnp.where(known, jnp.ravel(jnp.asarray(y)), jnp.nan)
            x = jnp.where(known[:, None], x, jnp.nan)
        else:
            codes = jnp.asarray(Groups.read(groups, None, num_rows, self.group_labels).codes)
        y = None if y is None else jnp.asarray(y, float).reshape(num_rows)
        return _Arguments(self.scaling, x, y, codes, len(self.group_labels))


def _check_family(family: Family) -> None:
    if not isinstance(family, Gaussian) or family.is_generic:
        raise TypeError(_describe_unsupported(f"the {family.name} family"))


def _describe_unsupported(what: str) -> str:
    return (
        "GroupedEDP clusters regression coefficients and normal noise variances, "
        f"so it cannot take {what}; "
        "put the group in the formula of another model"
    )


def _look_up_labels(groups: Any, labels: pd.Index) -> tuple[Array, Array]:
    """Return the indices of traced `groups` in `labels`, and a mask of those that were found."""
    if not pd.api.types.is_numeric_dtype(labels):
        raise TypeError(
            "traced groups are numeric, so with_priors_from needs numeric groups too, "
            f"but its groups had dtype {labels.dtype}"
        )
    values = jnp.asarray(labels.to_numpy())
    order = jnp.argsort(values)
    codes = order[jnp.searchsorted(values[order], groups)]
    return codes, values[codes] == groups
