"""All the draws' mixtures at many rows, a chunk of bounded memory at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from numpyro_bnp.data.memory import check_memory
from numpyro_bnp.posterior.intervals import compute_weighted_interval
from numpyro_bnp.posterior.prediction import functionals
from numpyro_bnp.posterior.prediction.functionals import Chunk
from numpyro_bnp.posterior.prediction.mixture import Predictor

_MAX_BLOCK_DRAWS = 32
# The maximum size of a working array: draws x rows x components. With points in place of
# components it may have four times as many, so that a usual grid takes one call.
_CHUNK_SIZE = 2**21
_MAX_POINTS, _FEW_POINTS = 128, 32

Compute = Callable[[Chunk, np.ndarray], Any]


class Chunks:
    def __init__(self, predictor: Predictor, draws: Any, rows: np.ndarray, x64: bool) -> None:
        self._rows, self._draws, self._x64 = rows, draws, x64
        self._cached: list[tuple[np.ndarray, int, Chunk]] = []
        self.draws_shape = jax.tree.leaves(draws)[0].shape[:2]
        self.num_draws = math.prod(self.draws_shape)
        block_size = min(_MAX_BLOCK_DRAWS, _round_up_to_power_of_two(self.num_draws))
        padded = np.arange(-(-self.num_draws // block_size) * block_size)
        index = np.minimum(padded, self.num_draws - 1).reshape(-1, block_size)
        self._valid_mask = (index.ravel() == padded).reshape(index.shape)
        self._index = np.unravel_index(index, self.draws_shape)
        incomplete = np.isnan(rows).reshape(len(rows), -1).any(1)
        self._parts = [(predictor, np.flatnonzero(~incomplete))]
        if incomplete.any():
            self._parts.append((predictor.for_incomplete_rows(), np.flatnonzero(incomplete)))  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self._rows)

    def cache(self) -> None:
        """Keep all the mixtures for later calls, at a cost in memory that grows with the rows."""
        self._cached = list(self)

    def __iter__(self) -> Iterator[tuple[np.ndarray, int, Chunk]]:
        """Yield row indices, padded to reuse compiled code, their unpadded count, and the chunk."""
        if self._cached:
            yield from self._cached
            return
        with jax.enable_x64(self._x64):
            draws = jax.device_put(jax.tree.map(lambda array: array[self._index], self._draws))
        for predictor, row_indices in self._parts:
            max_count = _CHUNK_SIZE // (
                self._valid_mask.size * (predictor.count_max_components(self._draws) + 1)
            )
            size = min(
                _round_down_to_power_of_two(min(max(max_count, 1), 512)),
                _round_up_to_power_of_two(len(row_indices)),
            )
            for start in range(0, len(row_indices), size):
                chunk_rows = row_indices.take(start + np.arange(size), mode="clip")
                with jax.enable_x64(self._x64):
                    chunk = functionals.build_chunk(
                        predictor, draws, self._valid_mask, self._rows[chunk_rows]
                    )
                yield chunk_rows, min(size, len(row_indices) - start), chunk

    def map(self, compute: Compute, points: np.ndarray | None = None) -> np.ndarray:
        """Gather results of shape (points, rows, k) over all chunks, as (m, points, k).

        `points` has shape (1 or m, points).
        """
        points = np.zeros((1, 1)) if points is None else points
        num_points = points.shape[1]
        if num_points == 0:
            raise ValueError("the grid or the list of probabilities is empty")
        self.check_size(num_points)
        points, results = np.broadcast_to(points, (len(self), num_points)), None
        for rows, count, chunk in self:
            max_count = max(1, 4 * _CHUNK_SIZE // (self._valid_mask.size * len(rows)))
            width = _choose_width(num_points, min(max_count, _MAX_POINTS))
            for start in range(0, num_points, width):
                block = points[rows[:, None], np.minimum(start + np.arange(width), num_points - 1)]
                with jax.enable_x64(self._x64):
                    result = np.asarray(compute(chunk, block.T[..., None])).swapaxes(0, 1)
                if results is None:
                    results = np.empty((len(self), num_points, result.shape[-1]))
                results[rows[:count], start : start + width] = result[:count, : num_points - start]
        assert results is not None
        return results

    def check_size(self, per_row: int) -> None:
        what = f"{per_row:,} values for each of {len(self):,} rows"
        check_memory(what, len(self) * per_row, "predict fewer rows at a time, or ask for a band")

    def join_blocks(self, values: Any) -> np.ndarray:
        """Turn (blocks, ..., draws in a block) into (..., draws)."""
        values = np.moveaxis(np.asarray(values), 0, -2)
        return values.reshape(*values.shape[:-2], -1)[..., : self.num_draws]

    def map_draws(self, compute: Compute, points: np.ndarray | None = None) -> np.ndarray:
        self.check_size(self.num_draws * (1 if points is None else points.shape[1]))
        values = self.map(lambda chunk, block: self.join_blocks(compute(chunk, block)), points)
        return np.moveaxis(values.reshape(*values.shape[:2], *self.draws_shape), (0, 1), (2, 3))

    def band(self, compute: Compute, level: float, points: np.ndarray | None = None) -> np.ndarray:
        def interval(chunk: Chunk, block: np.ndarray) -> np.ndarray:
            weights = np.exp(self.join_blocks(chunk.log_draw_weights))
            return compute_weighted_interval(
                self.join_blocks(compute(chunk, block)), weights, level
            )

        return self.map(interval, points)


def sample_given(rng: np.random.Generator, chunk: Chunk, draws: np.ndarray) -> np.ndarray:
    """Draw y from the mixtures of the given draws, which have shape (rows, samples)."""
    mixtures = jax.device_get(chunk.mixtures)
    block, offset = np.divmod(draws, chunk.log_draw_weights.shape[-1])
    row = np.arange(len(draws))[:, None]
    running = np.exp(mixtures.log_weights[block, :, row, offset]).cumsum(-1)
    component = (running <= rng.random((*draws.shape, 1))).sum(-1)
    is_new = component == running.shape[-1]
    old = jax.tree.map(lambda a: a[block, component * ~is_new, row, offset], mixtures.components)
    new = jax.tree.map(lambda a: a[block, row, offset], mixtures.new_integrated)
    return np.where(is_new, new.sample(rng), old.sample(rng))


def _choose_width(num_points: int, max_count: int) -> int:
    """Pad short lists to reuse compiled code. Split grids evenly, since padding costs more."""
    if num_points <= _FEW_POINTS:
        return _round_up_to_power_of_two(min(max_count, num_points))
    return math.ceil(num_points / math.ceil(num_points / max_count))


def _round_down_to_power_of_two(count: int) -> int:
    return 2 ** (count.bit_length() - 1)


def _round_up_to_power_of_two(count: int) -> int:
    return 2 ** (count - 1).bit_length()
