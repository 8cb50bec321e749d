"""Which labels can be drawn at once, and which element of a label site each term depends on."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from numpyro_bnp.samplers.numpyro_model.analyzer import Arrays, ModelStructureAnalyzer
from numpyro_bnp.utils.pytrees import STATIC

MAX_COMBINATIONS = 4096
_UNASSIGNED = -1


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Level:
    """A label coordinate whose elements are independent given everything else."""

    name: str = field(metadata=STATIC)
    size: int = field(metadata=STATIC)
    shape: tuple[int, ...] = field(metadata=STATIC)
    # Whether one element can stand for all, so that the model broadcasts in place of indexing.
    compact: bool = field(metadata=STATIC)
    # For each term, the label element that each entry depends on; None if their first axes agree.
    assignments: dict[str, Array | None]
    # Each element's index in the level above; None at the top, or if their elements agree.
    parent: Int[Array | np.ndarray, " elements"] | None

    @property
    def num_elements(self) -> int:
        return math.prod(self.shape)

    def constant(self, value: Array | int) -> Array:
        return jnp.full((1,) * len(self.shape) if self.compact else self.shape, value, int)

    def from_parent(self, values: Array) -> Array:
        """Give each element its parent's entry."""
        return values if self.parent is None else values[self.parent]


# Label coordinates that are drawn jointly, from the outermost in.
Block = tuple[Level, ...]


def find_term_assignments(analyzer: ModelStructureAnalyzer, name: str) -> Arrays | None:
    """Return the element of `name` that each term's entries depend on, or None if several do.

    Perturbing the elements whose index has a given bit reveals that bit of each entry's assignment.
    """
    index = np.arange(analyzer.center[name].size).reshape(analyzer.center[name].shape)
    ones = {
        name: np.zeros(term.shape, int) for name, term in analyzer.terms(analyzer.points[0]).items()
    }
    zeros = {name: bits.copy() for name, bits in ones.items()}
    for point in analyzer.points:
        for bit in range(max(1, (index.size - 1).bit_length())):
            for value, seen in enumerate((zeros, ones)):
                for term, moved in analyzer.find_changed_terms(
                    point, name, index >> bit & 1 == value
                ).items():
                    seen[term] |= moved.astype(int) << bit
    if any((ones[term] & zeros[term]).any() for term in ones):
        return None
    assigned = {term: (ones[term] | zeros[term]) > 0 for term in ones}
    return {t: np.where(assigned[t], ones[t], _UNASSIGNED) for t in ones if assigned[t].any()}


def _find_parents(outer: Arrays, inner: Arrays, num_inner: int) -> np.ndarray | None:
    """Return the one outer element that shares terms with each inner one, if there is just one."""
    shared = [np.stack([inner[t].ravel(), outer[t].ravel()]) for t in inner if t in outer]
    pairs = np.concatenate([np.empty((2, 0), int), *shared], axis=1)
    child, parent = pairs[:, (pairs != _UNASSIGNED).all(0)]
    parents = np.full(num_inner, _UNASSIGNED)
    parents[child] = parent
    return parents if len(child) and (parents[child] == parent).all() else None


def _find_chains(
    analyzer: ModelStructureAnalyzer, assignments: dict[str, Arrays]
) -> list[dict[str, np.ndarray | None]]:
    """Nest each label under the last of a chain where it can; give each label's parents."""
    chains: list[dict[str, np.ndarray | None]] = []
    for name in sorted(assignments, key=lambda name: analyzer.center[name].size):
        for chain in chains:
            size = analyzer.center[name].size
            parents = _find_parents(assignments[next(reversed(chain))], assignments[name], size)
            combinations = math.prod(analyzer.site_info[label].size for label in [*chain, name])
            if parents is not None and combinations <= MAX_COMBINATIONS:
                chain[name] = parents
                break
        else:
            chains.append({name: None})
    return chains


def is_identity(index: np.ndarray, shape: tuple[int, ...]) -> bool:
    if index.shape[: len(shape)] != shape:
        return False
    rows = index.reshape(math.prod(shape), -1)
    return bool(((rows == np.arange(len(rows))[:, None]) | (rows == _UNASSIGNED)).all())


def _is_compact(analyzer: ModelStructureAnalyzer, names: list[str]) -> bool:
    """Check that the model gives the same terms for one label as for an array of copies."""
    point = analyzer.points[0]
    full = {name: np.full_like(point[name], analyzer.site_info[name].size // 2) for name in names}
    single = {name: value.ravel()[:1].reshape((1,) * value.ndim) for name, value in full.items()}
    expected = analyzer.terms(point | full)
    try:
        found = analyzer.terms(point | single)
    except (TypeError, ValueError, IndexError, AssertionError):
        return False
    return all(
        found[name].shape == term.shape and np.allclose(found[name], term, 1e-4, 1e-4)
        for name, term in expected.items()
    )


def _build_block(
    analyzer: ModelStructureAnalyzer,
    chain: dict[str, np.ndarray | None],
    assignments: dict[str, Arrays],
) -> Block:
    """Assign each entry of a term to the innermost label that it depends on."""
    retained: dict[str, Arrays] = {}
    is_assigned: Arrays = {}
    for name in reversed(chain):
        retained[name] = {}
        for term, assignment in assignments[name].items():
            assignment = np.where(is_assigned.get(term, False), _UNASSIGNED, assignment)
            if (assignment != _UNASSIGNED).any():
                retained[name][term], is_assigned[term] = (
                    assignment,
                    is_assigned.get(term, False) | (assignment != _UNASSIGNED),
                )
    compact, levels, above = _is_compact(analyzer, list(chain)), [], 0
    for name, parents in chain.items():
        shape = analyzer.center[name].shape
        indices = {
            term: None
            if sum(term in terms for terms in retained.values()) == 1
            and is_identity(assignment, shape)
            else assignment.astype(np.int32)
            for term, assignment in retained[name].items()
        }
        if parents is not None:
            same = len(parents) == above and is_identity(parents, parents.shape)
            parents = None if same else parents.clip(0).astype(np.int32)
        levels.append(Level(name, analyzer.site_info[name].size, shape, compact, indices, parents))
        above = math.prod(shape)
    return tuple(levels)


def find_blocks(
    analyzer: ModelStructureAnalyzer, assignments: dict[str, Arrays]
) -> tuple[Block, ...]:
    return tuple(
        _build_block(analyzer, chain, assignments) for chain in _find_chains(analyzer, assignments)
    )
