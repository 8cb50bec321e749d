"""ArviZ's container: an `xarray.DataTree`."""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np
import xarray as xr

from numpyro_bnp.mcmc.moves import MoveInfos

MAX_POINTWISE_VALUES = 2**24
DRAWS = "chain", "draw"
_MIN_DRAWS = 25


def sanitize_variable_name(name: str, reserved: Collection[str] = ()) -> str:
    """Replace "/" in `name`, and append "_" while it equals a dimension or a `reserved` name."""
    name = name.replace("/", "_")
    while name in (*DRAWS, "row", "sample", *reserved):  # ArviZ stacks the draws as "sample"
        name += "_"
    return name


def choose_thinning_slice(shape: tuple[int, ...], num_rows: int) -> slice:
    """Thin the draws so that an array with a value for every row stays small."""
    num_chains, num_draws = shape[:2]
    max_draws = max(_MIN_DRAWS, MAX_POINTWISE_VALUES // (num_chains * num_rows))
    return slice(None, None, -(-num_draws // max_draws))


def sum_skipped_draws(counts: Any, retained: slice) -> Any:
    """Thin a pytree of counts, adding those of each skipped draw to the preceding retained one."""

    def reduce(array: np.ndarray) -> np.ndarray:
        starts = np.arange(array.shape[1])[retained]
        return np.add.reduceat(array, starts, axis=1, dtype=array.dtype)

    return jax.tree.map(reduce, counts)


def build_move_statistics(moves: MoveInfos) -> dict[str, np.ndarray]:
    """Return the moves' variables for `sample_stats`. A rate is NaN if there was no attempt."""
    statistics = {}
    for name, (attempts, acceptances, divergences) in moves.items():
        statistics[f"{name}_attempts"] = attempts
        statistics[f"{name}_acceptance_rate"] = acceptances / np.where(attempts, attempts, np.nan)
        if divergences is not None:
            statistics["diverging"] = statistics.get("diverging", False) | (divergences > 0)
    return statistics


def as_arviz(groups: dict[str, xr.Dataset], thinning: int) -> xr.DataTree:
    """Number the dimensions that have no coordinates, and gather the groups."""
    return xr.DataTree.from_dict(
        {
            name: group.assign_coords(
                {
                    dim: np.arange(size)
                    for dim, size in group.sizes.items()
                    if dim not in group.coords
                }
            ).assign_attrs(inference_library="numpyro_bnp", thinning=thinning)
            for name, group in groups.items()
        }
    )
