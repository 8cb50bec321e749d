"""Detection of a model's components, by perturbing its coordinates."""

import numpy as np

from numpyro_bnp.samplers.numpyro_model.analyzer import Arrays, ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.blocks import Block, Level
from numpyro_bnp.samplers.numpyro_model.components import Components, ComponentSite

Dependencies = dict[str, frozenset[str]]  # the coordinates that each term may depend on


def _reshape_along(axis: int, ndim: int, values: np.ndarray) -> np.ndarray:
    return values.reshape([-1 if each == axis else 1 for each in range(ndim)])


def _classify(
    analyzer: ModelStructureAnalyzer,
    labels: tuple[str, ...],
    component_site: ComponentSite,
    found: list[ComponentSite],
) -> ComponentSite | None:
    """Put all rows in one component, perturb the others' parameters, and see which terms change."""
    size, (axis,) = analyzer.site_info[labels[0]].size, component_site.axes
    private = not (component_site.is_sticks or component_site.short)
    weight_terms = {analyzer.site_info[name].site for name in labels} | {component_site.name}
    weight_terms |= {other.name for other in found if not other.private}
    private_axes = {
        other.name: other.axes[0] for other in [*found, component_site] if other.private
    }
    for point, component in zip(analyzer.points, (0, size - 1, size // 2), strict=True):
        point = point | {name: np.full_like(point[name], component) for name in labels}
        others = np.arange(size) != component
        mask = (
            _reshape_along(axis, len(component_site.shape), others)
            if component_site.private
            else True
        )
        for term, moved in analyzer.find_changed_terms(point, component_site.name, mask).items():
            if private_axes.get(term, moved.ndim) < moved.ndim:
                moved = moved & ~_reshape_along(private_axes[term], moved.ndim, others)
            if moved.any():
                private = False
                if term not in weight_terms:
                    return None
    factors = axis < analyzer.terms(analyzer.points[0])[component_site.name].ndim
    return component_site._replace(private=private, drawable=component_site.drawable and factors)


def _find_component_sites(
    analyzer: ModelStructureAnalyzer, labels: tuple[str, ...], used: set[tuple[str, int]]
) -> list[ComponentSite]:
    """Visit sites in reverse, so that a component parameter's hyperparameters can be included."""
    size, found = analyzer.site_info[labels[0]].size, list[ComponentSite]()
    for name in reversed(analyzer.continuous):
        shape, info = analyzer.center[name].shape, analyzer.site_info[name]
        for axis, length in enumerate(shape):
            short = length == size - 1
            if not (short or length == size) or (name, axis) in used:
                continue
            sticks = short and info.is_sticks and axis == len(shape) - 1
            guess = ComponentSite(
                name, shape, (axis,), not short, info.drawable, sticks, short and not sticks
            )
            if component_site := _classify(analyzer, labels, guess, found):
                found.append(component_site)
                break
    return found


def _count_rows(analyzer: ModelStructureAnalyzer, name: str, assignments: Arrays) -> np.ndarray:
    def count(assignment: np.ndarray) -> np.ndarray:
        return np.bincount(assignment[assignment >= 0], minlength=analyzer.center[name].size)

    counts = {term: count(assignment) for term, assignment in assignments.items()}
    matters = sum(counts.values(), np.zeros(analyzer.center[name].size)) > 0
    observed = [counts[term] for term in counts if term in analyzer.observed]
    return np.maximum(np.min(observed, axis=0) if observed else 0, matters).astype(np.float32)


def _nest_sites(
    component_sites: list[ComponentSite], outer: Components
) -> list[ComponentSite] | None:
    """Add the outer components' axis, if every site has one."""
    axes = {m.name: m.axes[0] for m in outer.sites if m.private}
    single = outer.outer is None and len(outer.labels) == 1
    if not (
        single
        and component_sites
        and all(component_site.name in axes for component_site in component_sites)
    ):
        return None
    return [
        component_site._replace(axes=(axes[component_site.name], *component_site.axes))
        for component_site in component_sites
    ]


def find_components(
    analyzer: ModelStructureAnalyzer,
    blocks: tuple[Block, ...],
    assignments: dict[str, Arrays],
    needs: Dependencies,
) -> tuple[Components, ...]:
    """Return the components of every label site that is drawn at once, outer ones first."""
    used: set[tuple[str, int]] = set()

    def build(
        labels: tuple[str, ...],
        component_sites: list[ComponentSite],
        outer: Components | None,
        level: Level,
    ) -> Components:
        used.update(
            (component_site.name, component_site.axes[0]) for component_site in component_sites
        )
        nested = outer and _nest_sites(component_sites, outer)
        component_sites, outer = (nested, outer) if nested else (component_sites, None)
        names = {*labels, *(component_site.name for component_site in component_sites)}
        sticks = [
            component_site
            for component_site in component_sites
            if component_site.is_sticks
            and len(component_site.shape) == len(component_site.axes)
            and needs[component_site.name] & names == {component_site.name}
        ]
        ordered = [
            *labels,
            *(
                component_site.name
                for component_site in component_sites
                if component_site.is_sticks
            ),
        ]
        return Components(
            labels,
            outer.labels[0] if outer else None,
            (outer.grid[1] if outer else 1, level.size),
            tuple(component_sites),
            sticks[0] if sticks else None,
            any(analyzer.site_info[name].truncates for name in ordered),
            level.parent if outer else None,
            np.concatenate([_count_rows(analyzer, name, assignments[name]) for name in labels]),
        )

    found: list[Components] = []
    for block in blocks:
        outer = None
        for level in block:
            if any(level.name in components.labels for components in found):
                continue
            labels: tuple[str, ...] = (level.name,)
            component_sites = _find_component_sites(analyzer, labels, used)
            peers = tuple(top.name for top, *_ in blocks if top.size == level.size)
            if (
                level.name in peers[:1]
                and len(peers) > 1
                and not any(m.private for m in component_sites)
            ):
                shared = _find_component_sites(analyzer, peers, used)
                if any(component_site.private for component_site in shared):
                    labels, component_sites = peers, shared
            found.append(outer := build(labels, component_sites, outer, level))
    return tuple(found)
