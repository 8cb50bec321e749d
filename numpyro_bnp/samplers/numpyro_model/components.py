"""The components that a label site chooses among, and the parameters that belong to each."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.samplers.numpyro_model.codings import to_log_weights, to_logits
from numpyro_bnp.samplers.numpyro_model.program import Position
from numpyro_bnp.utils.pytrees import STATIC


class ComponentSite(NamedTuple):
    """A continuous coordinate with an axis of components."""

    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]  # of the outer components, if nested, and of these
    private: bool  # only a component's own rows depend on its part
    drawable: bool
    is_sticks: bool  # logits along the last axis, one fewer than the weights
    short: bool  # other parameters that the last component lacks

    def _extended(self, array: Array) -> Array:
        if self.is_sticks:
            return to_log_weights(array)
        return jnp.pad(array, self._padding) if self.short else array

    @property
    def _padding(self) -> list[tuple[int, int]]:
        return [(0, int(axis == self.axes[-1])) for axis in range(len(self.shape))]

    def view(self, array: Array) -> Float[Array, "outer components width"]:
        """Lay the coordinate out by component; sticks become log-weights."""
        array = jnp.moveaxis(self._extended(array), self.axes, range(len(self.axes)))
        outer, size = (1, *array.shape[: len(self.axes)])[-2:]
        return array.reshape(outer, size, -1)

    def unview(self, view: Array) -> Array:
        rest = [size for axis, size in enumerate(self.shape) if axis not in self.axes]
        array = view.reshape(*view.shape[2 - len(self.axes) : 2], *rest)
        array = jnp.moveaxis(array, range(len(self.axes)), self.axes)
        return to_logits(array) if self.is_sticks else array[*map(slice, self.shape)]

    def mask(self, cells: Bool[Array, "outer components"]) -> Array:
        """Return a mask that broadcasts against the coordinate."""
        shape = tuple(size if axis in self.axes else 1 for axis, size in enumerate(self.shape))
        return self._replace(shape=shape).unview(cells[..., None])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Components:
    """One set of components, or one for each value of an `outer` label.

    A *cell* is a component of one set. Several label sites may choose among the same components.
    """

    labels: tuple[str, ...] = field(metadata=STATIC)
    outer: str | None = field(metadata=STATIC)
    grid: tuple[int, int] = field(metadata=STATIC)
    sites: tuple[ComponentSite, ...] = field(metadata=STATIC)
    sticks: ComponentSite | None = field(
        metadata=STATIC
    )  # the weights, if they are a single vector
    truncates: bool = field(metadata=STATIC)
    parent: Int[Array | np.ndarray, " elements"] | None  # as for a `Level`
    num_rows: Float[Array | np.ndarray, " elements"]  # that hang on each label; 0 if it is masked

    def outer_labels(self, position: Position) -> Array | int:
        if self.outer is None:
            return 0
        outer = position[self.outer].ravel()
        return outer if self.parent is None else outer[self.parent]

    def get_labels(self, position: Position) -> Int[Array, " elements"]:
        return jnp.concatenate([position[name].ravel() for name in self.labels])

    def cells(self, position: Position) -> Int[Array, " elements"]:
        return self.outer_labels(position) * self.grid[1] + self.get_labels(position)

    def sum_by_cell(
        self, values: ArrayLike, position: Position
    ) -> Float[Array, "outer components"]:
        num_cells = self.grid[0] * self.grid[1]
        return jax.ops.segment_sum(values, self.cells(position), num_cells).reshape(self.grid)

    def counts(self, position: Position) -> Float[Array, "outer components"]:
        return self.sum_by_cell(self.num_rows, position)

    def log_weights(self, position: Position) -> Float[Array, "outer components"]:
        assert self.sticks is not None
        return self.sticks.view(position[self.sticks.name])[..., 0]

    def with_labels(self, position: Position, labels: Array) -> Position:
        ends = np.cumsum([position[name].size for name in self.labels])
        parts = zip(self.labels, jnp.split(labels, ends[:-1]), strict=True)
        return position | {name: part.reshape(position[name].shape) for name, part in parts}

    def permute(self, position: Position, order: Int[Array, "outer components"]) -> Position:
        """Move component `order[g, k]` to index k of set g, and relabel its rows."""
        moved = {
            m.name: m.unview(jnp.take_along_axis(m.view(position[m.name]), order[..., None], 1))
            for m in self.sites
        }
        indices = jnp.argmax(order[..., None] == np.arange(self.grid[1]), axis=1)
        return self.with_labels(position | moved, indices.ravel()[self.cells(position)])
