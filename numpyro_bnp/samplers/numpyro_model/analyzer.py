"""A compiled copy of a model's terms, to learn its structure by changing a few values at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from numpyro_bnp.distributions.labels import StickLabels
from numpyro_bnp.families.numpyro_components import unwrap_distribution
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import Label, LogitBeta, is_plain
from numpyro_bnp.samplers.numpyro_model.free_sites import find_free_sites
from numpyro_bnp.samplers.numpyro_model.program import ModelTrace, Program
from numpyro_bnp.utils.log_space import LOG_ZERO

Arrays = dict[str, Any]  # of NumPy arrays, which JAX takes as they are

_NUM_POINTS = 3
_NUM_STARTS = 16
_RELATIVE_DISPERSION = 0.001
# The search for a center: its passes, its doublings of a step, and the log density worth a move.
_MAX_PASSES, _MAX_DOUBLINGS, _MIN_GAIN = 30, 40, 10.0


class SiteInfo(NamedTuple):
    """The properties of a coordinate that its prior gives without any evaluation."""

    site: str
    size: int  # the number of values of a label, or of weights from sticks; otherwise 0
    is_label: bool
    is_sticks: bool
    truncates: bool  # its last value or weight represents infinitely many
    drawable: bool
    masked: bool
    is_gamma: bool


def _build_site_info(run: ModelTrace, name: str) -> SiteInfo:
    distribution, site = run.priors[name], run.sites[run.site_of[name]]
    base = unwrap_distribution(site["fn"], dist.MaskedDistribution)
    size, truncates = 0, False
    if isinstance(distribution, Label):
        size, truncates = distribution.size, isinstance(base, StickLabels)
    elif isinstance(distribution, LogitBeta):
        size, truncates = distribution.shape[-1] + 1, distribution.truncates
    return SiteInfo(
        site["name"],
        size,
        isinstance(distribution, Label),
        isinstance(distribution, LogitBeta),
        truncates,
        is_plain(site),
        isinstance(unwrap_distribution(site["fn"]), dist.MaskedDistribution),
        is_plain(site) and isinstance(base, dist.Gamma | dist.Exponential),
    )


def _compute_dispersion(center: np.ndarray) -> np.ndarray:
    """Return the dispersion of starts and test points: 1, unless rounding would hide it."""
    return np.maximum(np.abs(center) * _RELATIVE_DISPERSION, 1)


class ModelStructureAnalyzer:
    def __init__(self, program: Program, frees_sites: bool = True) -> None:
        self.program, self.rng = program, np.random.default_rng(0)
        self.site_info: dict[str, SiteInfo] = {}
        self.observed: list[str] = []
        try:
            if frees_sites:
                self.program = program._replace(free_sites=find_free_sites(program))
            self.center: Arrays = jax.tree.map(np.asarray, jax.jit(self._inspect_sites)())
        except jax.errors.TracerArrayConversionError as error:
            raise TypeError(
                "PartitionGibbs needs data that are not traced, and a model that JAX can trace: "
                "pass arrays in place of pandas columns, and index jnp arrays with labels"
            ) from error
        self._terms = jax.jit(self.program.terms)
        self._move_center_to_the_data()
        self.starts = self._find_usable_points()
        self.points = self.starts[:_NUM_POINTS]

    def _inspect_sites(self) -> dict[str, jax.Array]:
        run = self.program.run(
            lambda _, distribution: (
                jnp.zeros(distribution.shape, int)
                if isinstance(distribution, Label)
                else distribution.center()
            )
        )
        self.site_info = {name: _build_site_info(run, name) for name in run.priors}
        self.observed = [
            name
            for name, site in run.sites.items()
            if name not in run.priors and not isinstance(unwrap_distribution(site["fn"]), dist.Unit)
        ]
        return run.position

    @property
    def labels(self) -> list[str]:
        return [name for name, info in self.site_info.items() if info.is_label]

    @property
    def continuous(self) -> list[str]:
        return [name for name, info in self.site_info.items() if not info.is_label]

    @property
    def sites(self) -> set[str]:
        """The latent sites."""
        return {info.site for info in self.site_info.values()}

    def get_observed_values(self) -> Arrays:
        def values(position: Arrays) -> dict[str, jax.Array]:
            sites = self.program.at(position).sites
            return {name: sites[name]["value"] for name in self.observed}

        return jax.tree.map(np.array, jax.jit(values)(self.center))

    def terms(self, position: Arrays) -> Arrays:
        return jax.tree.map(np.asarray, self._terms(position))

    def sample_other_values(self, name: str, position: Arrays) -> np.ndarray:
        """Draw values for a coordinate that differ from the position's in every element."""
        center, info = self.center[name], self.site_info[name]
        if info.is_label:
            steps = self.rng.integers(1, max(info.size, 2), center.shape)
            return np.asarray((position[name] + steps) % info.size, center.dtype)
        side = np.where(position[name] > center, -1, 1)
        distance = _compute_dispersion(center) * self.rng.uniform(0.1, 1, center.shape)
        return np.asarray(center + side * distance, center.dtype)

    def _sample_point(self) -> Arrays:
        point = {}
        for name, center in self.center.items():
            if self.site_info[name].is_label:
                value = self.rng.integers(self.site_info[name].size, size=center.shape)
            else:
                value = center + _compute_dispersion(center) * self.rng.uniform(-1, 1, center.shape)
            point[name] = np.asarray(value, center.dtype)
        return point

    def _move_center_to_the_data(self) -> None:
        """Shift whole sites. At a vague prior's mean, no row may tell the atoms apart."""
        point = self._sample_point()
        names = [name for name in self.continuous if not self.site_info[name].is_sticks]
        for _ in range(_MAX_PASSES):
            moved = False
            for name in names:
                if shift := self._find_best_shift(point, name):
                    point[name] = np.asarray(point[name] + shift)
                    self.center[name], moved = np.asarray(self.center[name] + shift), True
            if not moved:
                return

    def _find_best_shift(self, point: Arrays, name: str) -> float:
        def log_density(shift: float) -> float:
            terms = self.terms(point | {name: np.asarray(point[name] + shift)}).values()
            return sum(np.fmax(term, LOG_ZERO).sum(dtype=float) for term in terms)

        best, selected = (here := log_density(0.0)), 0.0
        for sign in 1, -1:
            shift = 2 * sign * float(_compute_dispersion(self.center[name]).max(initial=1))
            for _ in range(_MAX_DOUBLINGS):
                if (value := log_density(shift)) < best - 1:
                    break
                best, selected = max((best, selected), (value, shift), key=lambda pair: pair[0])
                shift *= 2
        return selected if best > here + _MIN_GAIN else 0.0

    def _find_usable_points(self) -> list[Arrays]:
        """Return points with a finite density, or else -inf, which impossible labels give."""
        finite, defined = [], []
        for _ in range(_NUM_STARTS):
            point = self._sample_point()
            terms = self.terms(point)
            undefined = {name: term for name, term in terms.items() if np.isnan(term).any()}
            finite += [point] * all(np.isfinite(term).all() for term in terms.values())
            defined += [point] * (not undefined)
        if defined:
            return (finite or defined) * _NUM_POINTS
        name, term = next(iter(undefined.items()))
        raise ValueError(
            f"the log density of the site {name!r} is NaN at every start, first at element "
            f"{np.isnan(term).argmax()}; look for missing or infinite data"
        )

    def find_changed_terms(
        self, position: Arrays, name: str, mask: np.ndarray | bool = True
    ) -> Arrays:
        """Return which elements of the terms move when the masked elements of a coordinate do."""
        moved = np.where(mask, self.sample_other_values(name, position), position[name])
        before, after = self.terms(position), self.terms(position | {name: moved})
        # Weights that are normalized again move by rounding alone.
        tolerance = 0 if self.site_info[name].is_label else 64 * np.finfo(moved.dtype).eps
        return {
            term: ~np.isclose(after[term], value, tolerance, tolerance, equal_nan=True)
            for term, value in before.items()
        }
