"""The groups that draws of a user's model export to ArviZ."""

import warnings
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import lax
from jaxtyping import Array

from numpyro_bnp.posterior.export.datatree import (
    DRAWS,
    as_arviz,
    build_move_statistics,
    choose_thinning_slice,
    sanitize_variable_name,
    sum_skipped_draws,
)
from numpyro_bnp.samplers.numpyro_model.analyzer import Arrays, ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.blocks import Block, find_blocks
from numpyro_bnp.samplers.numpyro_model.program import Program
from numpyro_bnp.samplers.numpyro_model.table import log_marginal

_RENAMED = {"num_steps": "n_steps", "accept_prob": "acceptance_rate"}


def _log_likelihood(program: Program, block: Block, response: str, draw: dict[str, Array]) -> Array:
    """Return the response's density given the other observed sites, for each outermost label."""
    terms_at = program.given(draw).terms
    if not block:
        term = terms_at({})[response]
        return term.reshape(*term.shape[:1], -1).sum(-1).ravel()

    def without_response(labels: dict[str, Array]) -> dict[str, Array]:
        return {name: term for name, term in terms_at(labels).items() if name != response}

    return log_marginal(terms_at, block, {}) - log_marginal(without_response, block, {})


def _compute_pointwise(
    analyzer: ModelStructureAnalyzer,
    assignments: dict[str, Arrays | None],
    response: str,
    draws: Arrays,
) -> np.ndarray | None:
    independent = {name: assigned for name, assigned in assignments.items() if assigned is not None}
    blocks = [
        block
        for block in find_blocks(analyzer, independent)
        if any(response in level.assignments for level in block)
    ]
    if len(blocks) > 1 or len(independent) < len(assignments):
        warnings.warn(
            f"The labels {list(assignments)} cannot be summed out a row or a group at a time, "
            "so the export has no log_likelihood.",
            stacklevel=4,
        )
        return None
    block = blocks[0] if blocks else ()
    summed = {level.name for level in block}
    shape = next(iter(draws.values())).shape[:2]
    flat = {k: v.reshape(-1, *v.shape[2:]) for k, v in draws.items() if k not in summed}

    def at(indexed: tuple[Array, dict[str, Array]]) -> Array:
        return _log_likelihood(analyzer.program, block, response, indexed[1])

    values = jax.jit(lambda flat: lax.map(at, (np.arange(np.prod(shape)), flat)))(flat)
    return np.asarray(values).reshape(*shape, -1)


def _build_dataset(variables: Arrays, leading: tuple[str, ...] = DRAWS) -> xr.Dataset:
    def with_dims(name: str, value: np.ndarray) -> tuple[list[str], np.ndarray]:
        return [*leading, *(f"{name}_dim_{i}" for i in range(value.ndim - len(leading)))], value

    named = {sanitize_variable_name(name): value for name, value in variables.items()}
    return xr.Dataset({name: with_dims(name, value) for name, value in named.items()})


def to_arviz(
    analyzer: ModelStructureAnalyzer,
    assignments: dict[str, Arrays | None],
    response: str,
    draws: Arrays,
    statistics: dict[str, Any],
    thinning: int,
) -> Any:
    observed = analyzer.get_observed_values()
    retained = choose_thinning_slice(next(iter(draws.values())).shape, observed[response].size)
    # A switch that all rows share, such as a covariate's inclusion, is a parameter like any other.
    assignments = {
        name: assigned
        for name, assigned in assignments.items()
        if analyzer.center[name].size >= (observed[response].size if assigned is None else 2)
    }
    totals = {name: statistics[name] for name in ("diverging", "moves") if name in statistics}
    draws, statistics = jax.tree.map(lambda array: array[:, retained], (draws, statistics))
    statistics |= sum_skipped_draws(totals, retained)
    statistics = build_move_statistics(statistics.pop("moves", {})) | statistics
    counts = {k: statistics.pop(k) for k in ["num_clusters"] if k in statistics and assignments}
    groups = {
        "posterior": _build_dataset(
            counts | {k: v for k, v in draws.items() if k not in assignments}
        ),
        "sample_stats": _build_dataset({_RENAMED.get(k, k): v for k, v in statistics.items()}),
        "observed_data": _build_dataset(observed, ()),
    }
    latent = {name: value for name, value in draws.items() if name in analyzer.sites}
    if (pointwise := _compute_pointwise(analyzer, assignments, response, latent)) is not None:
        by_row = pointwise.shape[2:] == observed[response].shape[:1]
        name = sanitize_variable_name(response)
        dim = f"{name}_dim_0" if by_row else "group"
        groups["log_likelihood"] = xr.Dataset({name: ((*DRAWS, dim), pointwise)})
    return as_arviz(groups, thinning * retained.step)
