"""A user's model as a function of the sampler's coordinates.

A *position* holds every coordinate by name. The log density is the sum of *terms*: an array for
each continuous coordinate, label site and observed site.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.primitives import Messenger

from numpyro_bnp.distributions.square_breaking import SquareBreakingLogWeights
from numpyro_bnp.families.numpyro_components import unwrap_distribution
from numpyro_bnp.samplers.numpyro_model.codings import Coding, choose_coding
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import (
    Label,
    build_placeholder,
    compute_elementwise_log_prob,
)

Position = dict[str, Array]
Terms = dict[str, Array]
ValueFunction = Callable[
    [str, Any], Array
]  # from a coordinate's name and distribution to its value


@dataclass
class ModelTrace:
    """The results of one execution of the model, in the model's order."""

    position: Position = field(default_factory=dict)
    priors: dict[str, Any] = field(default_factory=dict)
    terms: Terms = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)  # latent and deterministic sites
    sites: dict[str, dict[str, Any]] = field(default_factory=dict)  # sample sites
    site_of: dict[str, str] = field(default_factory=dict)  # for each coordinate


def check_supported(site: dict[str, Any]) -> None:
    if site["type"] == "control_flow":
        raise ValueError(
            "PartitionGibbs cannot look inside numpyro.contrib.control_flow; write the sites "
            "as arrays, with numpyro.factor for what links their elements"
        )
    if site["type"] == "plate" and site["value"] is None and site["args"][1] is not None:
        size, subsample_size = site["args"]
        if subsample_size != size:
            raise ValueError(f"PartitionGibbs cannot sample the subsampled plate {site['name']!r}")


class _Runner(Messenger):
    def __init__(
        self, program: "Program", get_value: ValueFunction, given: dict[str, Array]
    ) -> None:
        super().__init__()
        self.program, self.get_value, self.given, self.run = program, get_value, given, ModelTrace()
        self.grids: list[tuple[int, int]] = []

    def process_message(self, site: dict[str, Any]) -> None:
        check_supported(site)
        if site["type"] != "sample":
            return
        name, free, key = site["name"], self.program.free_sites, self.program.free_key
        if name in free:
            site["value"] = self.run.values[name] = (
                build_placeholder(site)
                if key is None
                else site["fn"].sample(
                    jax.random.fold_in(key, free.index(name)), site["kwargs"]["sample_shape"]
                )
            )
            return
        if name in self.run.sites:
            raise ValueError(f"the model has two sites named {name!r}")
        self.run.sites[name] = site
        if site["value"] is None:
            self._fill(site, choose_coding(site, self.grids))
        else:
            self.run.terms[name] = compute_elementwise_log_prob(site, site["value"])

    def _fill(self, site: dict[str, Any], coding: Coding) -> None:
        run, name = self.run, site["name"]
        if name in self.given:
            parts = coding.encode(self.given[name])
        else:
            parts = tuple(
                self.get_value(part, coordinate_prior)
                for part, coordinate_prior in coding.priors.items()
            )
        site["value"] = run.values[name] = coding.decode(*parts)
        for (part, coordinate_prior), value in zip(coding.priors.items(), parts, strict=True):
            run.position[part], run.priors[part], run.site_of[part] = value, coordinate_prior, name
            if not isinstance(coordinate_prior, Label):
                run.terms[part] = coordinate_prior.log_prob(value)
        if name not in run.terms:
            run.terms[name] = compute_elementwise_log_prob(site, site["value"])
        base = unwrap_distribution(site["fn"])
        if self.program.splits_labels and isinstance(base, SquareBreakingLogWeights):
            self.grids.append(base.event_shape)

    def postprocess_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "deterministic":
            self.run.values[site["name"]] = site["value"]


class Program(NamedTuple):
    model: Callable
    args: tuple
    kwargs: dict[str, Any]
    splits_labels: bool = True  # whether one label for all of an EDP's weights becomes two
    free_sites: tuple[str, ...] = ()  # these have no coordinates and no terms
    free_key: PRNGKeyArray | None = None  # to draw them with

    def run(self, get_value: ValueFunction, given: dict[str, Array] | None = None) -> ModelTrace:
        """Run the model, choosing each coordinate unless its site's value is `given`."""
        runner = _Runner(self, get_value, given or {})
        with runner:
            self.model(*self.args, **self.kwargs)
        return runner.run

    def at(self, position: Position) -> ModelTrace:
        return self.run(lambda name, _: position[name])

    def terms(self, position: Position) -> Terms:
        return self.at(position).terms

    def given(self, values: dict[str, Array]) -> "Program":
        """Return the program with these sites observed."""
        return self._replace(model=handlers.condition(self.model, values))

    def redraw(
        self,
        key: PRNGKeyArray,
        position: Position,
        masks: dict[str, Array],
        counts: dict[str, tuple[Array, Array]] | None = None,
    ) -> ModelTrace:
        """Draw the masked elements from their priors, and the sticks in `counts` given those.

        A mask covers its coordinate's leading axes.
        """
        counts = counts or {}
        keys = dict(zip(position, jax.random.split(key, len(position)), strict=True))

        def get_value(name: str, coordinate_prior: Any) -> Array:
            if name in counts:
                return coordinate_prior.given(*counts[name]).sample(keys[name])
            if name in masks:
                return where_leading(
                    masks[name], coordinate_prior.sample(keys[name]), position[name]
                )
            return position[name]

        return self.run(get_value)


def where_leading(mask: Array, selected: Array | float, other: Array) -> Array:
    """Select by a mask whose axes line up with the first ones; surplus ones have length one."""
    return jnp.where(mask.reshape((mask.shape + (1,) * other.ndim)[: other.ndim]), selected, other)


def sum_terms(terms: Terms) -> Array:
    return sum((term.sum() for term in terms.values()), jnp.zeros(()))


def subtract_terms(new: Terms, old: Terms) -> Terms:
    """Subtract before summing, which keeps single precision enough for many rows."""
    return {name: jnp.where(new[name] == old[name], 0.0, new[name] - old[name]) for name in new}
