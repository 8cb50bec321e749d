"""What one chain keeps of its sweeps."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.posterior.draws import concatenate_draws
from numpyro_bnp.samplers.sampler import MAX_STORED_LABELS, ByRow, Record
from numpyro_bnp.utils.pytrees import count_bytes, take


def _align_moves(records: Record, moves: MoveInfos) -> Record:
    """Give restored records the keys of `moves`, with zero counts for those that they lack."""
    zeros = jax.tree.map(lambda _: np.zeros(len(records.truncation_full), np.int32), moves)
    return records._replace(moves={name: records.moves.get(name, zeros[name]) for name in moves})


class Trace:
    """Sweeps are numbered from the first saved one. Per-row values may be thinned further."""

    def __init__(self, stride: int = 1) -> None:
        self._parts: list[tuple[np.ndarray, Record]] = []
        self.by_row: dict[int, ByRow] = {}
        self.stride = stride

    @property
    def sweeps(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, int), *(sweeps for sweeps, _ in self._parts)])

    def add_records(self, sweeps: np.ndarray, records: Record) -> None:
        records = records._replace(draw=records.draw.trim_padding())
        if self._parts and self._parts[0][1].moves.keys() != records.moves.keys():
            self._parts = [(old, _align_moves(part, records.moves)) for old, part in self._parts]
        self._parts.append((sweeps, jax.tree.map(np.array, records)))

    def add_rows(self, sweeps: np.ndarray, values: ByRow) -> None:
        for index, sweep in enumerate(sweeps.tolist()):
            if sweep % self.stride == 0:
                self.by_row[sweep] = jax.tree.map(np.array, take(values, index))
        as_labels = count_bytes(values) // values.labels.itemsize // len(sweeps)
        while len(self.by_row) > max(32, MAX_STORED_LABELS // as_labels):
            self.stride *= 2
            self._keep_rows(lambda sweep: sweep % self.stride == 0)

    def count_bytes_per_draw(self) -> float:
        return count_bytes(self._parts) / len(self.sweeps)

    def _keep_rows(self, should_keep: Callable[[Any], Any]) -> None:
        self.by_row = {sweep: row for sweep, row in self.by_row.items() if should_keep(sweep)}

    def keep(self, should_keep: Callable[[Any], Any]) -> None:
        """Forget the sweeps whose numbers are not `should_keep`."""
        parts = [take(self.concatenate_records(), should_keep(self.sweeps))] if self._parts else []
        self._parts = [part for part in parts if len(part[0])]
        self._keep_rows(should_keep)

    def concatenate_records(
        self, select: Callable[[Record], Any] = lambda records: records
    ) -> tuple:
        """Return the sweeps' numbers, and the selected part of their records."""
        return concatenate_draws([(sweeps, select(records)) for sweeps, records in self._parts])
