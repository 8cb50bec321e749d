"""The padded and tiled rows that every move works on, and sums over them by cluster."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.conjugate.generic import NUM_OUTCOMES
from numpyro_bnp.utils.hardware import is_on_cpu
from numpyro_bnp.utils.pytrees import Static
from numpyro_bnp.utils.variates import Key, fold_in

# Passes over the data take this many rows at a time: enough to fill a device, or a CPU's cache.
_TILE_ROWS = 1024
_ACCELERATOR_PRODUCTS = 2**26  # of pairs of columns, in a tile
_STRIP_ROWS = 256
_BLOCK = 8
SHARD_AXIS = "rows"


class Blocks(NamedTuple):
    """The selected slots in fixed-size blocks, so that loops skip the unused slots."""

    slots: Int[Array, "blocks block"]  # filled up with a slot past the end
    num_used: Int[Array, ""]

    @classmethod
    def from_mask(cls, selection_mask: Bool[Array, " slots"]) -> Self:
        size = -(-len(selection_mask) // _BLOCK) * _BLOCK
        rank = jnp.cumsum(selection_mask, dtype=jnp.int32)
        slots = jnp.sum(rank <= jnp.arange(size)[:, None], axis=1, dtype=jnp.int32)
        return cls(slots.reshape(-1, _BLOCK), -(-rank[-1] // _BLOCK))


def compute_padded_size(count: int, tight_padding: bool = False) -> int:
    step = max(32, 2 ** count.bit_length() // (16 if tight_padding else 4))
    return -(-count // step) * step


class Data(NamedTuple):
    """Rows (1, x, y), followed by zeros up to a whole number of tiles."""

    rows: Float[Array, "padded width"]
    tiles: Float[Array, "tiles width tile"]  # the same, transposed for passes over all of them
    num_rows: Int[Array, ""]
    order: Int[Array, " padded"]  # a fixed shuffle of the valid rows, for sequential moves
    num_outcomes: Static = Static()  # last columns that are in no common units
    is_sharded: Static = Static(False)  # whether these rows are one device's shard

    def all_reduce_sum(self, tree: Any) -> Any:
        """Sum `tree` over the shards."""
        return lax.psum(tree, SHARD_AXIS) if self.is_sharded.value else tree

    def all_reduce_max(self, value: Array) -> Array:
        return lax.pmax(value, SHARD_AXIS) if self.is_sharded.value else value

    def get_shard_key(self, key: Key) -> Key:
        return fold_in(key, lax.axis_index(SHARD_AXIS)) if self.is_sharded.value else key

    def is_drawn(self, uniforms: Array) -> Array:
        """Return whether each uniform variate selects this shard."""
        if not self.is_sharded.value:
            return jnp.ones(uniforms.shape, bool)
        return jnp.floor(uniforms * lax.axis_size(SHARD_AXIS)) == lax.axis_index(SHARD_AXIS)

    @property
    def comparable(self) -> np.ndarray:
        """Mark the columns that count in the distance between two rows."""
        return np.arange(self.rows.shape[1]) < self.rows.shape[1] - self.num_outcomes.value

    def with_rows(self, rows: Array) -> Self:
        tiles = rows.reshape(len(self.tiles), -1, rows.shape[1]).swapaxes(1, 2)
        return self._replace(rows=rows, tiles=tiles)

    @property
    def tile_rows(self) -> int:
        return self.tiles.shape[-1]

    @property
    def num_tiles(self) -> Int[Array, ""]:
        """The number of tiles that hold valid rows."""
        return -(-self.num_rows // self.tile_rows)

    def get_shuffled_indices(self, positions: Array) -> Array:
        """Return the rows at these positions of the shuffle, which wraps around."""
        return self.order[positions % self.num_rows]

    @classmethod
    def from_rows(
        cls,
        rows: Float[Array | np.ndarray, "rows width"],
        tight_padding: bool = False,
        is_generic: bool = False,
        capacity: int | None = None,
    ) -> Self:
        """Pad to one of a few sizes, so that data of a similar size share compiled code.

        `tight_padding` pads less, for a sampler that spends as much time on padding as on valid
        rows.
        """
        num_rows = len(rows)
        padded = compute_padded_size(capacity or num_rows, tight_padding)
        tile = min(padded, _TILE_ROWS)
        if tight_padding:
            tile = math.gcd(tile, padded)
        padded = -(-padded // tile) * tile  # alike on every device, so that any can extend a fit
        if not is_on_cpu():
            max_count = 2 ** ((_ACCELERATOR_PRODUCTS // rows.shape[1] ** 2).bit_length() - 1)
            tile = padded if padded <= max_count else math.gcd(padded, max_count)
        numeric = np if isinstance(rows, np.ndarray) else jnp
        rows = numeric.pad(rows, ((0, padded - num_rows), (0, 0)))
        tiles = rows.reshape(-1, tile, rows.shape[1]).swapaxes(1, 2)
        order = np.resize(np.random.default_rng(0).permutation(num_rows), padded)
        outcomes = Static(NUM_OUTCOMES * is_generic)
        return cls(rows, tiles, np.int32(num_rows), numeric.asarray(order, np.int32), outcomes)  # type: ignore[arg-type]


def _sum_over_rows(
    terms: Float[Array, "packed rows"], membership_mask: Bool[Array, "rows slots"]
) -> Array:
    if is_on_cpu():
        return terms @ membership_mask.astype(float)
    # One long, thin product would leave most of a GPU idle.
    strip = math.gcd(len(membership_mask), _STRIP_ROWS)
    strips = (
        terms.reshape(len(terms), -1, strip),
        membership_mask.reshape(-1, strip, membership_mask.shape[1]),
    )
    return jnp.einsum("psr,srk->spk", *strips).sum(0)


def compute_slot_moments(data: Data, labels: Array, num_slots: int) -> Float[Array, "slots packed"]:
    """Sum all rows into their slots' moments, at a cost proportional to the occupied slots."""
    width = data.rows.shape[1]
    moments = jnp.zeros((num_slots, width * (width + 1) // 2))
    tiled = labels.reshape(-1, data.tile_rows)
    valid_labels = jnp.where(jnp.arange(len(labels)) < data.num_rows, labels, num_slots)
    blocks = Blocks.from_mask(jnp.zeros(num_slots, bool).at[valid_labels].set(True, mode="drop"))

    def add_tile(tile: Array, totals: Array) -> Array:
        terms = compute_row_moments(data.tiles[tile], axis=0)

        def add_block(block: Array, totals: Array) -> Array:
            membership_mask = tiled[tile][:, None] == blocks.slots[block]
            return totals.at[block].add(_sum_over_rows(terms, membership_mask))

        return lax.fori_loop(0, blocks.num_used, add_block, totals)

    totals = jnp.zeros((len(blocks.slots), moments.shape[1], _BLOCK))
    totals = lax.fori_loop(0, data.num_tiles, add_tile, totals).swapaxes(1, 2)
    return data.all_reduce_sum(moments.at[blocks.slots].set(totals, mode="drop"))


def sum_by_slot(terms: Float[Array, " rows"], slots: Array, num_slots: int) -> Array:
    if is_on_cpu():
        return jax.ops.segment_sum(terms, slots, num_slots)
    return jnp.where(slots == jnp.arange(num_slots)[:, None], terms, 0).sum(1)


def accumulate_moments(rows: Array, slots: Array, num_slots: int) -> Float[Array, "slots packed"]:
    """Sum rows into the moments of their slots; a slot past the end drops its row."""
    if not is_on_cpu():  # where thousands of threads would queue to add to each slot
        return _sum_over_rows(
            compute_row_moments(rows).T, slots[:, None] == jnp.arange(num_slots)
        ).T
    first, second = np.tril_indices(rows.shape[1])
    squares = jax.ops.segment_sum(rows[:, :, None] * rows[:, None, :], slots, num_slots)
    return squares[:, first, second]
