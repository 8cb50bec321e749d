"""The structure detected in a model. It depends on the data, so it is part of the chain's state."""

from dataclasses import dataclass, field, replace

import jax
from numpyro.ops.provenance import eval_provenance

from numpyro_bnp.samplers.numpyro_model.analyzer import ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.blocks import (
    Block,
    find_blocks,
    find_term_assignments,
)
from numpyro_bnp.samplers.numpyro_model.components import Components, ComponentSite
from numpyro_bnp.samplers.numpyro_model.conjugacy import Conjugates, find_conjugates
from numpyro_bnp.samplers.numpyro_model.membership import find_components
from numpyro_bnp.utils.pytrees import STATIC


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    blocks: tuple[Block, ...]
    components: tuple[Components, ...]
    linked: tuple[tuple[str, int], ...] = field(metadata=STATIC)  # labels drawn one by one
    conjugates: Conjugates = field(metadata=STATIC)
    by_nuts: tuple[str, ...] = field(metadata=STATIC)
    nuts_terms: tuple[str, ...] = field(metadata=STATIC)  # those that depend on `by_nuts`
    masked: tuple[str, ...] = field(metadata=STATIC)
    free_sites: tuple[str, ...] = field(metadata=STATIC)

    @property
    def clusterings(self) -> tuple[Components, ...]:
        """The components that are clusters, and not mere switches, if there are any."""
        clusters = tuple(each for each in self.components if each.sites or each.truncates)
        return clusters or self.components

    def find_site(self, name: str) -> tuple[Components, ComponentSite] | None:
        """Return the components, and the site among them, that a coordinate belongs to."""
        locations = [
            (components, component_site)
            for components in self.components
            for component_site in components.sites
            if component_site.name == name
            and not (component_site.is_sticks or component_site.short)
        ]
        return max(reversed(locations), key=lambda location: location[1].private, default=None)

    def find_components(self, label: str | None) -> Components:
        return next(components for components in self.components if label in components.labels)


def make_plan(analyzer: ModelStructureAnalyzer, given: frozenset[str] = frozenset()) -> Plan:
    """Plan for every site but the `given` ones, which some other kernel updates."""
    labels = [name for name in analyzer.labels if analyzer.site_info[name].site not in given]
    labels = [name for name in labels if analyzer.site_info[name].size > 1]
    found = {name: find_term_assignments(analyzer, name) for name in labels}
    assignments = {name: terms for name, terms in found.items() if terms is not None}
    blocks = find_blocks(analyzer, assignments)
    linked = tuple(
        (name, analyzer.site_info[name].size) for name in labels if name not in assignments
    )
    needs = eval_provenance(lambda **at: analyzer.program.terms(at), **analyzer.center)
    components = find_components(analyzer, blocks, assignments, needs)
    if given:
        components = tuple(replace(each, sites=(), sticks=None) for each in components)
        return Plan(blocks, components, linked, Conjugates((), ()), (), (), (), ())
    conjugates = find_conjugates(analyzer, needs)
    by_nuts = tuple(name for name in analyzer.continuous if name not in conjugates.names)
    nuts_terms = tuple(term for term in needs if needs[term] & set(by_nuts))
    masked = tuple(name for name in by_nuts if analyzer.site_info[name].masked)
    return Plan(
        blocks,
        components,
        linked,
        conjugates,
        by_nuts,
        nuts_terms,
        masked,
        analyzer.program.free_sites,
    )
